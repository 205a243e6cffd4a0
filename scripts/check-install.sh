#!/usr/bin/env bash
# Installs the binary with `cargo install`, from a packaged crate and from a git URL of the last commit.
# Each then binds a claim, under the chart as `helm package` makes it.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# Apart from the tests' own binary, which has fail points.
target=$PWD/target/install

# binds NAME SOURCE...
binds() {
  cargo install --quiet --debug --locked --target-dir "$target" --root "$scratch/$1" "${@:2}"
  NFS_PROVISIONER_BIN=$scratch/$1/bin/nfs-provisioner cargo test --quiet --locked --workspace --all-features \
    --test chart -- the_packaged_chart_binds_a_claim | tee "$scratch/log"
  # A filter that matches no test succeeds too.
  grep -q ' 1 passed' "$scratch/log"
  echo "Installed from $1, and bound a claim."
}

scripts/tools.sh kube
rm -rf "$target/package"
cargo package --quiet --locked --allow-dirty --no-verify --package nfs-provisioner --target-dir "$target"
tar -x -C "$scratch" -f "$target"/package/nfs-provisioner-*.crate
binds crate --path "$scratch"/nfs-provisioner-*
binds git --git "file://$PWD" --rev "$(git rev-parse HEAD)" nfs-provisioner
