#!/usr/bin/env bash
# Makes QEMU, a kernel and the node's disk from Debian's packages, unless they are up to date.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/env.sh"
recipe=$(cat "$0" "$HERE/guest-init.sh" "$REPO/.tools/node/.pins" | sha256sum)
[ "$(cat "$STATE/machine/recipe" 2>/dev/null)" != "$recipe" ] || exit 0
rm -rf --one-file-system "$STATE/machine"
mkdir "$STATE/machine"
cd "$STATE/machine"

# Unpacked with its own libraries and not installed, so that it is the same on any host and disturbs none.
# QEMU before 8.1 can run stale code while the kernel patches itself, which locks the guest up. Bookworm has 7.2.
debian --variant=extract --include=qemu-system-x86 trixie qemu
debian --variant=extract --include=linux-image-cloud-amd64 bookworm linux
kernel=$(ls linux/lib/modules)
cp "linux/boot/vmlinuz-$kernel" vmlinuz

debian --variant=essential --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' \
  --include=nfs-kernel-server,nfs-common,containerd,runc,containernetworking-plugins,dnsmasq-base \
  --include=iptables,iproute2,kmod,mount,procps,netbase,dropbear-bin,busybox-static,e2fsprogs,xfsprogs,acl \
  --include=sqlite3,rsync,btrfs-progs,nfs-ganesha,nfs-ganesha-vfs bookworm root
mv linux/lib/modules root/usr/lib/
chroot root depmod "$kernel"

ssh-keygen -q -t ed25519 -N '' -C nodelab -f id
install -D -m600 id.pub root/root/.ssh/authorized_keys
mkdir -p root/etc/dropbear
chroot root dropbearkey -t ed25519 -f /etc/dropbear/dropbear_ed25519_host_key >/dev/null 2>&1
install "$REPO/.tools/node/bin/kubelet" root/usr/local/bin/
install "$HERE/guest-init.sh" root/init
echo "127.0.0.1 localhost node1 node2 server" >root/etc/hosts
: >root/etc/resolv.conf # mmdebstrap copied the host's
cp root/bin/busybox .
mke2fs -q -t ext4 -O ^has_journal -d root disk.img 8G >/dev/null
rm -rf --one-file-system root linux
echo "$recipe" >recipe
say "made the node's disk, with Linux $kernel"
