#!/usr/bin/env bash
# Checks that the commands compile for macOS. Nothing is linked or run, so it needs no Apple SDK.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/tools.sh macos
bin=$PWD/.tools/macos/bin
target=aarch64-apple-darwin

# Some crates compile C for the target, which only linking would need. `true` stands in for that compiler.
CC_aarch64_apple_darwin=true AR_aarch64_apple_darwin=true RUSTC=$bin/rustc CARGO_INCREMENTAL=0 \
  "$bin/cargo" check --locked --target $target --target-dir target/macos \
  --config "target.$(uname -m)-unknown-linux-gnu.linker = 'cc'" \
  --config "target.$target.rustflags = ['-D', 'warnings']"
