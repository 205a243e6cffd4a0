#!/usr/bin/env bash
# Starts a control plane and joins the nodes to it.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/env.sh"
cd "$RUN"
# There is no kube-proxy: the API server itself has the address of the `kubernetes` Service.
ip addr add "$API_IP/32" dev lo
for node in "${NODES[@]}"; do ip route add "${POD_RANGES[$node]}" via "${GUEST_IPS[$node]}"; done

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7 -subj /CN=lab -keyout api.key -out api.crt \
  -addext "subjectAltName=IP:$API_IP,DNS:kubernetes.default.svc" -addext basicConstraints=critical,CA:FALSE 2>/dev/null
openssl ecparam -name prime256v1 -genkey -noout -out sa.key

# kubeconfig FILE USER GROUP
kubeconfig() {
  local token
  token=$(openssl rand -hex 16)
  echo "$token,$2,$2,$3" >>tokens.csv
  install -m600 /dev/stdin "$1" <<END
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
clusters: [{name: lab, cluster: {server: "https://$API_IP", certificate-authority-data: "$(base64 -w0 api.crt)"}}]
users: [{name: lab, user: {token: "$token"}}]
END
}
kubeconfig admin.conf admin system:masters
for node in "${NODES[@]}"; do kubeconfig "$node.conf" "system:node:$node" system:nodes; done

start etcd etcd --data-dir etcd --listen-peer-urls http://127.0.0.1:2380 \
  --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
start apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 \
  --bind-address "$API_IP" --secure-port 443 --advertise-address "$HOST_IP" --endpoint-reconciler-type none \
  --service-cluster-ip-range 10.96.0.0/24 --tls-cert-file api.crt --tls-private-key-file api.key \
  --token-auth-file tokens.csv --authorization-mode Node,RBAC --kubelet-preferred-address-types InternalIP \
  --service-account-issuer https://kubernetes.default.svc --allow-privileged \
  --service-account-key-file sa.key --service-account-signing-key-file sa.key

for node in "${NODES[@]}"; do
  guest "$node" 'cat >/etc/kubelet.conf' <"$node.conf"
  guest "$node" "POD_RANGE=${POD_RANGES[$node]} bash -s" <"$HERE/guest-node.sh"
done
await 180 kubectl get --raw /readyz
# An emulated node on a busy machine is slow, not dead.
start controller-manager kube-controller-manager --kubeconfig admin.conf --secure-port 0 --leader-elect=false \
  --root-ca-file api.crt --service-account-private-key-file sa.key --flex-volume-plugin-dir "$RUN/flex" \
  --node-monitor-grace-period 10m --pvclaimbinder-sync-period 5s
start scheduler kube-scheduler --kubeconfig admin.conf --secure-port 0 --leader-elect=false

join() {
  local node=$1 image taint=
  # Only a pod that names the second node runs there.
  [ "$node" = node1 ] || taint=--register-with-taints=lab=apart:NoSchedule
  await 180 guest "$node" ctr version
  for image in "$STATE"/images/*.tar; do guest "$node" ctr -n k8s.io images import - <"$image" >/dev/null; done
  guest "$node" "PATH=/usr/local/bin:/usr/sbin:/usr/bin GOGC=400 setsid -f kubelet --config /etc/kubelet.yaml $taint \
    --housekeeping-interval 1m --kubeconfig /etc/kubelet.conf --node-ip ${GUEST_IPS[$node]} \
    </dev/null >/var/log/kubelet.log 2>&1"
}
for node in "${NODES[@]}"; do join "$node"; done
for node in "${NODES[@]}"; do await 300 kubectl wait --for=condition=Ready "node/$node"; done
await 60 kubectl get serviceaccount default
say "Ready: ${NODES[*]}"
