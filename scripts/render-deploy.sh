#!/usr/bin/env bash
# Renders deploy/nfs-provisioner.yaml from the chart. With --check, fails if that would change it.
set -euo pipefail
cd "$(dirname "$0")/.."
manifest=deploy/nfs-provisioner.yaml

render() {
  cat <<'HEADER'
# Rendered from charts/nfs-provisioner by scripts/render-deploy.sh.
# Replace nfs.example.com, /srv/nfs and registry.example.com in a copy, or set them in kustomization.yaml.
# Every name is made from the word nfsdir. UPGRADING? If your class is nfs-client, replace that word with nfs.
HEADER
  # Helm's labels would claim a release that doesn't exist. kustomize cannot copy an empty list, hence `hard`.
  # The names differ from those of the README's Helm install, and deploy/names.yaml relies on their form.
  .tools/kube/bin/helm template nfsdir-provisioner charts/nfs-provisioner --namespace default --no-hooks \
    --set fullnameOverride=nfsdir-provisioner,storageClass.name=nfsdir-client \
    --set nfs.server=nfs.example.com,nfs.path=/srv/nfs,nfs.mountOptions=hard \
    --set image.repository=registry.example.com/nfs-provisioner |
    sed -e '/^# Source: /d' -e '/helm\.sh\/chart: /d' -e '/^$/d'
}

scripts/tools.sh kube
rendered=$(render)
case ${1-} in
  "") echo "$rendered" >"$manifest" ;;
  --check)
    diff -u "$manifest" - <<<"$rendered" || {
      echo "$manifest differs from the chart: run scripts/render-deploy.sh" >&2
      exit 1
    }
    ;;
  *) echo "Usage: scripts/render-deploy.sh [--check]" >&2; exit 2 ;;
esac
