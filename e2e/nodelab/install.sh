#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages that the lab needs, and any others that it is given. Run it as root.
set -euo pipefail
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends --no-upgrade \
  buildah debian-archive-keyring e2fsprogs iproute2 mmdebstrap openssh-client openssl "$@" >/dev/null
