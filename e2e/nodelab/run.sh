#!/usr/bin/env bash
# Runs a command beside a one-node cluster with kernel NFS, whose node has the project's images.
# Usage: e2e/nodelab/run.sh COMMAND...    (`bash` to look around)
#        e2e/nodelab/run.sh --prepare     (builds the disk and the images, and boots nothing)
#
# The command gets KUBECONFIG, kubectl and helm on its PATH, the image's binary as NFS_PROVISIONER_BIN, and a root
# shell on the node by `ssh -F "$NODELAB_SSH_CONFIG" node1`.
# NODELAB_TWO_NODES=1 also boots `node2`, and `server`, which is an NFS server apart from both.
# NODELAB_STATE is the folder for the disk, the build cache and the logs (.lab).
# NODELAB_POSTGRESQL=1 also gives the node an image of Debian's PostgreSQL.
# NODELAB_ZFS=1 also gives the node Debian's ZFS. Its modules are compiled the first time.
# NODELAB_SOURCE is the tree to build the image from (this one). CARGO_PROFILE_RELEASE_* reach that build.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/env.sh"
(($#)) || { echo "usage: $0 COMMAND..." >&2; exit 2; }
[ "$(uname -m)" = x86_64 ] || { echo "$0: the lab's node is x86_64, and runs what this machine builds" >&2; exit 1; }

# What belongs to the user is done before becoming root.
if [ -z "${NODELAB_SYSROOT:-}" ]; then
  export NODELAB_SOURCE=${NODELAB_SOURCE:-$REPO} CARGO_HOME=${CARGO_HOME:-$HOME/.cargo}
  NODELAB_SYSROOT=$(rustc --print sysroot)
  export NODELAB_SYSROOT
  "$REPO/scripts/tools.sh" kube node backup
  cargo fetch --quiet --locked --manifest-path "$NODELAB_SOURCE/Cargo.toml"
fi
((EUID == 0)) || exec sudo --preserve-env "$0" "$@"

for program in mmdebstrap buildah ip ssh mke2fs openssl; do
  command -v $program >/dev/null || { echo "$0: $program is missing: run $HERE/install.sh" >&2; exit 1; }
done
mkdir -p "$STATE"
exec 9>"$STATE/lock"
flock --nonblock 9 || { echo "$0: another lab is using $STATE: wait, or set NODELAB_STATE" >&2; exit 1; }

unshare --mount "$HERE/disk.sh"
unshare --mount "$HERE/debian.sh"
[ -z "${NODELAB_POSTGRESQL:-}" ] || unshare --mount "$HERE/postgresql.sh"
[ -z "${NODELAB_ZFS:-}" ] || unshare --mount "$HERE/zfs.sh"
unshare --mount --net "$HERE/images.sh"
[ "$1" != --prepare ] || exit 0
# The namespaces have no name to clash and no route out. However this process ends, the kernel ends all that is in them.
exec unshare --net --pid --mount-proc --kill-child "$HERE/inside.sh" "$@"
