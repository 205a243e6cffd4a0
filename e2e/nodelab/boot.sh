#!/usr/bin/env bash
# Boots the guests. Their disk writes are thrown away.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/env.sh"
ip link set lo up
ip link add lab type bridge
ip addr add "$HOST_IP/24" dev lab
ip link set lab up

cat >"$RUN/ssh_config" <<END
User root
IdentityFile "$STATE/machine/id"
BatchMode yes
LogLevel ERROR
StrictHostKeyChecking no
UserKnownHostsFile /dev/null
END

qemu=$STATE/machine/qemu arch=x86_64-linux-gnu
for name in "${GUESTS[@]}"; do
  address=${GUEST_IPS[$name]}
  ip tuntap add "$name" mode tap
  ip link set "$name" master lab up
  printf 'Host %s\n  HostName %s\n' "$name" "$address" >>"$RUN/ssh_config"
  # Emulated, because a nested /dev/kvm may open and yet never boot this kernel.
  # NVMe is built into the kernel, so it needs no initramfs.
  # Left to itself the kernel distrusts the emulated TSC, and each look at the clock becomes a costly device access.
  start "qemu-$name" env QEMU_MODULE_DIR="$qemu/usr/lib/$arch/qemu" TMPDIR="$RUN" \
    "$qemu/usr/lib/$arch/ld-linux-x86-64.so.2" --library-path "$qemu/usr/lib/$arch" \
    "$qemu/usr/bin/qemu-system-x86_64" -L "$qemu/usr/share/qemu" -L "$qemu/usr/share/seabios" \
    -machine q35,accel=tcg -cpu qemu64 -smp 2 -m 3072 -nodefaults -display none \
    -serial "file:$RUN/console-$name.log" \
    -drive "file=$STATE/machine/disk.img,format=raw,if=none,id=disk,snapshot=on" -device nvme,drive=disk,serial=root \
    -netdev "tap,id=net,ifname=$name,script=no,downscript=no" \
    -device "virtio-net-pci,netdev=net,romfile=,mac=52:54:00:00:00:0${address##*.}" \
    -kernel "$STATE/machine/vmlinuz" \
    -append "root=/dev/nvme0n1 rootwait rw init=/init console=ttyS0 quiet mitigations=off \
      tsc=reliable init_on_alloc=0 apparmor=0 NAME=$name HOST_IP=$HOST_IP NODE_IP=$address API_IP=$API_IP"
done

for name in "${GUESTS[@]}"; do await 300 grep -q 'guest ready' "$RUN/console-$name.log"; done
[ -z "${NODELAB_ZFS:-}" ] || guest node1 'tar -C / -x && /sbin/depmod' <"$STATE/zfs/zfs.tar"
say "booted ${GUESTS[*]}"
