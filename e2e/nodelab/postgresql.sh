#!/usr/bin/env bash
# Unpacks Debian's PostgreSQL as the files of an image, unless they are up to date.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/env.sh"
root=$STATE/postgresql recipe=$(sha256sum <"$0")
[ "$(cat "$root/recipe" 2>/dev/null)" != "$recipe" ] || exit 0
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

# Emulated, initdb takes minutes. So /seed has a data folder to copy. It lacks the templates, and so two thirds of the files.
install -d -o 1000 "$root/seed"
chroot --userspec=1000:1000 "$root" /busybox/env -i PATH=/usr/lib/postgresql/15/bin:/busybox TZ=UTC sh -e >/dev/null <<END
initdb --no-sync --wal-segsize=1 --auth=trust -D /seed
echo "update pg_database set datistemplate = false
  drop database template0
  drop database template1
  checkpoint" | postgres --single -D /seed -F -c exit_on_error=on -c log_checkpoints=off -c min_wal_size=2 -c max_wal_size=2 postgres
chmod -R a+rX /seed
END
echo "$recipe" >"$root/recipe"
