#!/usr/bin/env bash
# Makes a stand-in for the Dockerfile's Debian base, unless it is up to date. Its apt has one source: a folder with the
# packages that the Dockerfile installs.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/env.sh"
packages=$(grep -oP -- '--no-install-recommends \K[^>]*' "$NODELAB_SOURCE/Dockerfile" || true)
recipe=$(cat "$0" - <<<"$packages" | sha256sum)
[ "$(cat "$STATE/debian/recipe" 2>/dev/null)" != "$recipe" ] || exit 0
rm -rf --one-file-system "$STATE/debian"
mkdir -p "$STATE/debian/packages"
cd "$STATE/debian"

debian --variant=apt --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/'{man,locale}'/*' \
  --customize-hook="APT_CONFIG=\$MMDEBSTRAP_APT_CONFIG apt-get install -qq -y --download-only \
    -o Dir::Cache::archives='$PWD/packages' $packages" bookworm root
for package in packages/*.deb; do
  dpkg-deb --field "$package"
  printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "${package#*/}" "$(wc -c <"$package")" "$(sha256sum <"$package" | cut -c-64)"
done >packages/Packages
mv packages root/
rm -rf root/dev/* root/etc/apt/sources.list.d/*
echo 'deb [trusted=yes] file:/packages ./' >root/etc/apt/sources.list
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin root/usr/sbin/policy-rc.d # as in the real base, no service starts
echo "$recipe" >recipe
say "made the stand-in for Debian's image"
