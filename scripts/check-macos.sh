#!/usr/bin/env bash
# Checks that the commands compile for macOS. Nothing is linked or run, so it needs no Apple SDK.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/tools.sh macos
bin=$PWD/.tools/macos/bin
target=aarch64-apple-darwin
# ring's build script would compile C for the target. Saying what it links makes cargo skip it.
ring=$(sed -n '/^name = "ring"$/{n;s/version = "\(.*\)"/\1/;s/\./_/gp}' Cargo.lock)

RUSTC=$bin/rustc CARGO_INCREMENTAL=0 "$bin/cargo" check --locked --target $target --target-dir target/macos \
  --config "target.$target.ring_core_${ring}_.rustc-link-lib = []" \
  --config "target.$(uname -m)-unknown-linux-gnu.linker = 'cc'" \
  --config "target.$target.rustflags = ['-D', 'warnings']"
