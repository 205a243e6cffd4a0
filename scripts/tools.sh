#!/usr/bin/env bash
# Installs sets of pinned programs from conda-forge into .tools/SET/bin. Needs no root.
# Usage: scripts/tools.sh SET...
set -euo pipefail
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
micromamba_release=2.3.3-0

packages_of() {
  case $1 in
    kube) echo etcd=3.4.16 kubernetes-server=1.34.3 kubernetes-client=1.34.3 kubernetes-helm=4.2.0 ;;
    kube-oldest) echo etcd=3.4.16 kubernetes-server=1.24.3 kubernetes-client=1.24.3 kubernetes-helm=3.14.4 ;;
    helm3) echo kubernetes-helm=3.19.0 ;;
    node) echo kubernetes-node=1.34.3 ;;
    backup) echo restic=0.18.1 rclone=1.73.3 minio-server=2025.01.20 ;;
    prometheus) echo prometheus=2.34.0 ;;
    lint) echo shellcheck=0.11.0 actionlint=1.7.12 cargo-deny=0.19.0 ;;
    # A standard library fits only its own compiler. The machine's C compiler links the build scripts.
    macos) echo --no-deps rust=1.96.0 "rust-std-$(uname -m)-unknown-linux-gnu=1.96.0" rust-std-aarch64-apple-darwin=1.96.0 ;;
    *) echo "tools.sh: no set is named '$1'" >&2; return 1 ;;
  esac
}

find_micromamba() {
  command -v micromamba && return
  if [ ! -x "$tools/micromamba" ]; then
    local platform
    case $(uname -m) in
      x86_64) platform=linux-64 ;;
      aarch64) platform=linux-aarch64 ;;
      *) echo "tools.sh: install micromamba yourself; there is no release for $(uname -m)" >&2; return 1 ;;
    esac
    curl -fsSL -o "$tools/micromamba.part" \
      "https://github.com/mamba-org/micromamba-releases/releases/download/$micromamba_release/micromamba-$platform" || return
    chmod +x "$tools/micromamba.part"
    mv "$tools/micromamba.part" "$tools/micromamba"
  fi
  echo "$tools/micromamba"
}

# conda-forge's Prometheus comes without promtool. Debian's or Ubuntu's is unpacked, not installed, and is found
# through package lists of our own, since the machine's may be missing or old and only root can update those.
add_promtool() (
  bin=$tools/prometheus/bin
  if installed=$(command -v promtool); then
    cp "$installed" "$bin"
    return
  fi
  command -v apt-get >/dev/null || { echo "tools.sh: the tests need promtool: put it on PATH" >&2; return 1; }
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch"
  mkdir -p lists/partial
  chmod 755 . # apt, when run by root, downloads as another user
  own=(-o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch")
  apt-get -qq "${own[@]}" update
  # Newer releases have moved it to a package of its own.
  package=$(apt-cache "${own[@]}" search --names-only '^promtool$' | cut -d ' ' -f 1)
  cd lists/partial
  apt-get -qq "${own[@]}" download "${package:-prometheus}"
  dpkg-deb --fsys-tarfile ./*.deb | tar -x -C "$bin" --strip-components=3 ./usr/bin/promtool
)

mkdir -p "$tools"
for set in "$@"; do
  packages=$(packages_of "$set")
  [ "$(cat "$tools/$set/.pins" 2>/dev/null)" != "$packages" ] || continue
  echo "Fetching $packages" >&2
  micromamba=$(find_micromamba)
  rm -rf "${tools:?}/$set"
  # shellcheck disable=SC2086 # one word for each package
  "$micromamba" create -q -y -r "$tools/mamba" -p "$tools/$set" --override-channels -c conda-forge $packages >&2
  [ "$set" != prometheus ] || add_promtool
  echo "$packages" >"$tools/$set/.pins"
done
