#!/bin/bash
# PID 1 of a guest: mounts, network, NFS server, DNS and ssh. Its name and addresses come from the kernel's command line.
export PATH=/usr/local/bin:/usr/sbin:/usr/bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mkdir -p /dev/pts /dev/shm
ln -s /proc/self/fd /dev/fd
mount -t devpts pts /dev/pts
mount -t tmpfs shm /dev/shm
mount -t tmpfs run /run
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --make-rshared /
modprobe -a virtio_pci virtio_net overlay loop xfs nfsd nfsv3 nfsv4

echo "$NAME" >/proc/sys/kernel/hostname
ip link set lo up
ip addr add "$NODE_IP/24" dev eth0
ip link set eth0 up
ip route add "$API_IP" via "$HOST_IP" # there is no default route

# Knows one name, nfs.test, and asks nobody else.
dnsmasq --no-resolv --no-hosts --local=/#/ --bind-interfaces --listen-address="$NODE_IP" --host-record="nfs.test,$NODE_IP"
echo "nameserver $NODE_IP" >/etc/resolv.conf

# Tests add their own exports. The short grace time keeps restarts quick.
mkdir -p /export /run/rpc_pipefs /run/rpcbind
: >/etc/exports
ln -sf /proc/mounts /etc/mtab # mountd crashes without it on an export with crossmnt
printf '[general]\npipefs-directory=/run/rpc_pipefs\n[nfsd]\nthreads=8\ngrace-time=10\nlease-time=10\n' >/etc/nfs.conf
mount -t nfsd nfsd /proc/fs/nfsd
mount -t rpc_pipefs pipefs /run/rpc_pipefs
rpcbind
rpc.statd --no-notify
nfsdcld
exportfs -r
rpc.mountd
rpc.nfsd

dropbear -s -p "$NODE_IP:22"
echo "guest ready"
while :; do sleep 3600 & wait; done # bash reaps orphans while it waits
