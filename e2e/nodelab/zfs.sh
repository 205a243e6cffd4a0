#!/usr/bin/env bash
# Builds Debian's ZFS for the guest's kernel, as an archive of its modules and programs, unless that is up to date.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/env.sh"
kernel=$(grep -aom1 '[0-9][0-9.-]*-cloud-amd64' "$STATE/machine/vmlinuz" | head -1)
recipe=$(cat "$0" - <<<"$kernel" | sha256sum)
[ "$(cat "$STATE/zfs/recipe" 2>/dev/null)" != "$recipe" ] || exit 0
rm -rf --one-file-system "$STATE/zfs"
mkdir "$STATE/zfs"
cd "$STATE/zfs"

say "building ZFS for Linux $kernel, which takes a while"
debian --variant=essential --components=main,contrib --dpkgopt=force-unsafe-io \
  --include="linux-headers-$kernel,zfs-dkms,zfsutils-linux" bookworm root
mkdir files
# The guest has the other libraries that the programs load.
chroot root sh -c 'dpkg -L zfsutils-linux libzfs4linux libzpool5linux libnvpair3linux libuutil3linux' |
  sed -nE 's,^/((sbin|lib/x86_64-linux-gnu)/.+),usr/\1,p' | tar -C root -c --no-recursion -T - | tar -C files -x
install -D -t "files/usr/lib/modules/$kernel/updates" "root/usr/lib/modules/$kernel"/updates/dkms/*.ko
tar -C files -cf zfs.tar usr
rm -rf --one-file-system root files
echo "$recipe" >recipe
say "built ZFS"
