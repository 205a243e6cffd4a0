#!/usr/bin/env bash
# Unpacks Debian's PostgreSQL as the files of an image, unless that has been done.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/env.sh"
[ ! -d "$STATE/postgresql" ] || exit 0
root=$STATE/postgresql.new
rm -rf --one-file-system "$root"
debian --variant=extract --include=postgresql-15,busybox-static bookworm "$root"

# The emulated node takes long to load an image, and only the compiler of queries needs most of this one.
rm -rf "$root"/usr/lib/x86_64-linux-gnu/{libLLVM*,libz3*,perl*,gconv} "$root"/usr/lib/postgresql/15/lib/{bitcode,llvmjit*} \
  "$root"/usr/share/{doc,i18n,locale,man,perl}
mkdir "$root/busybox"
chroot "$root" /bin/busybox --install -s /busybox
ln -sf busybox "$root/bin/sh"
install -d -m1777 "$root/tmp"
printf '%s::/tmp:/bin/sh\n' postgres:x:1000:1000 official:x:999:999 >"$root/etc/passwd"
mv "$root" "$STATE/postgresql"
