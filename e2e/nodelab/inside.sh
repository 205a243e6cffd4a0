#!/usr/bin/env bash
# PID 1 of the lab's namespaces: brings the lab up and runs the command.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/env.sh"
(($$ == 1)) || { echo "$0: use run.sh" >&2; exit 2; }
rm -rf "$RUN"
mkdir "$RUN"
export KUBECONFIG=$RUN/admin.conf KUBECACHEDIR=$RUN/cache PATH=$BIN:$PATH
export NODELAB_SSH_CONFIG=$RUN/ssh_config NFS_PROVISIONER_BIN=$STATE/images/nfs-provisioner

"$HERE/boot.sh"
"$HERE/cluster.sh"
status=0
"$@" || status=$?
timeout 30 ssh -F "$NODELAB_SSH_CONFIG" node1 'tar -C /var/log -c kubelet.log containerd.log pods' | tar -C "$RUN" -x || true
((status == 0)) || say "the command failed; the logs are in $RUN"
exit "$status"
