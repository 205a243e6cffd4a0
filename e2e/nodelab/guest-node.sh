#!/bin/bash
# Run on the node: configures containerd and kubelet, and starts containerd.
set -euo pipefail
mkdir -p /etc/cni/net.d
cat >/etc/cni/net.d/lab.conflist <<END
{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "ptp",
 "ipam": {"type": "host-local", "subnet": "$POD_RANGE", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/busybox:lab"
  cni.bin_dir = "/usr/lib/cni"
END
cat >/etc/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
makeIPTablesUtilChains: false
# Nothing outside the lab's namespace can reach it.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
# Spares the emulated processors.
localStorageCapacityIsolation: false
volumeStatsAggPeriod: -1s
END
PATH=/usr/sbin:/usr/bin GOGC=400 setsid -f containerd </dev/null >/var/log/containerd.log 2>&1
