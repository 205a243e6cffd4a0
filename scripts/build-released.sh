#!/usr/bin/env bash
# Builds the released binary, with fail points, from this repository's history. The tests in e2e/tests/upgrade run it.
set -euo pipefail
cd "$(dirname "$0")/.."
commit=141427c
folder=$PWD/target/released/$commit
[ ! -x "$folder/nfs-provisioner" ] || exit 0

git cat-file -e "$commit^{commit}" || {
  echo "$0: commit $commit is not in this clone: run git fetch --unshallow" >&2
  exit 1
}
rm -rf "$folder"
mkdir -p "$folder/source"
git archive "$commit" | tar -x -C "$folder/source"

# Sharing the build directory reuses the compiled dependencies. Cargo would take the two trees' own packages for one
# and the same, so a harmless change of profile keeps their files apart.
CARGO_BUILD_BUILD_DIR=$PWD/target cargo build --locked --workspace --all-features --bin nfs-provisioner \
  --manifest-path "$folder/source/Cargo.toml" --target-dir "$folder/target" \
  --config profile.dev.package.nfs-provisioner.codegen-units=17
cp "$folder/target/debug/nfs-provisioner" "$folder/nfs-provisioner.part"
mv "$folder/nfs-provisioner.part" "$folder/nfs-provisioner"
rm -rf "$folder/source" "$folder/target"
