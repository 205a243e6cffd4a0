# shellcheck shell=bash disable=SC2034 # sourced by every script of the lab
set -euo pipefail
HERE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
REPO=$(cd "$HERE/../.." && pwd)
STATE=$(realpath -m "${NODELAB_STATE:-$REPO/.lab}")
RUN=$STATE/run # what belongs to one boot, logs included
BIN=$REPO/.tools/kube/bin
# These addresses exist only in the lab's network namespace.
HOST_IP=10.77.0.1 API_IP=10.96.0.1
# Every guest runs an NFS server, and those that are nodes also a kubelet.
declare -A GUEST_IPS=([node1]=10.77.0.2 [node2]=10.77.0.3 [server]=10.77.0.4)
declare -A POD_RANGES=([node1]=10.88.0.0/24 [node2]=10.88.1.0/24)
NODES=(node1) GUESTS=(node1)
[ -z "${NODELAB_TWO_NODES:-}" ] || NODES=(node1 node2) GUESTS=(node1 node2 server)

say() { echo "nodelab: $* (${SECONDS} s)" >&2; }

debian() { mmdebstrap --quiet --mode=root --keyring=/usr/share/keyrings/debian-archive-keyring.gpg "$@"; }

# guest NAME COMMAND...
guest() { ssh -F "$RUN/ssh_config" "$@"; }

# start NAME COMMAND...: runs in the background, with a log, until the lab ends.
start() {
  local name=$1
  shift
  "$@" </dev/null >"$RUN/$name.log" 2>&1 &
}

# await SECONDS COMMAND...: tries until COMMAND succeeds.
await() {
  local end=$((SECONDS + $1))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || { say "timed out, see the logs in $RUN: $*"; return 1; }
    sleep 1
  done
}
