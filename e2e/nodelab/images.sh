#!/usr/bin/env bash
# Builds the node's images, with no registry and no network, as archives in $STATE/images, unless they are up to date.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/env.sh"
recipe=$(
  cd "$NODELAB_SOURCE"
  {
    cat "$HERE/images.sh" "$REPO/.tools/backup/.pins" "$STATE"/{machine,debian}/recipe ${NODELAB_POSTGRESQL:+"$STATE/postgresql/recipe"}
    find Dockerfile .dockerignore Cargo.{toml,lock} LICENSE charts/*/keys.yaml src -type f -exec sha256sum {} + | sort
    env | sed -n '/^CARGO_PROFILE_RELEASE_/p' | sort
    echo "$NODELAB_SYSROOT"
  } | sha256sum
)
[ "$(cat "$STATE/images/recipe" 2>/dev/null)" != "$recipe" ] || exit 0
work=$STATE/buildah
rm -rf --one-file-system "$work" "$STATE/images"
mkdir -p "$work"/{busybox/bin,rust/{usr,etc,tmp},restic/usr/bin} "$STATE"/{images,target}

bld() { BUILDAH_ISOLATION=chroot buildah --root "$work/root" --runroot "$work/run" --storage-driver vfs "$@"; }

# image_of FOLDER NAME OPTION...: an image of one layer.
image_of() {
  local container
  container=$(bld from scratch)
  bld copy -q "$container" "$1" /
  bld config "${@:3}" "$container"
  bld commit -q --rm "$container" "$2" >/dev/null
}

cp "$STATE/machine/busybox" "$work/busybox/bin/"
chroot "$work/busybox" /bin/busybox --install -s /bin
image_of "$work/busybox" localhost/busybox:lab --env PATH=/bin --cmd 'sleep 2147483647'
names=(busybox nfs-provisioner nfs-provisioner-node nfs-provisioner-backup)
if [ -n "${NODELAB_POSTGRESQL:-}" ]; then
  image_of "$STATE/postgresql" localhost/postgresql:lab --env PATH=/usr/lib/postgresql/15/bin:/busybox
  names+=(postgresql)
fi

# base_of STAGE: the image on which the Dockerfile builds that stage.
base_of() { awk -v stage="$1" '$1 == "FROM" && $4 == stage {print $2}' "$NODELAB_SOURCE/Dockerfile"; }

# The Dockerfile's steps run unchanged. Its Rust base is a nearly empty stand-in, which borrows this machine's compilers and
# crates, and a target folder that outlasts the build.
for folder in bin lib lib64; do ln -s "usr/$folder" "$work/rust/$folder"; done
settings=(--env PATH=/rust/bin:/usr/bin --env CARGO_HOME=/cargo --env CARGO_NET_OFFLINE=true --env CARGO_TERM_QUIET=true)
for name in "${!CARGO_PROFILE_RELEASE_@}"; do settings+=(--env "$name=${!name}"); done
image_of "$work/rust" "$(base_of build)" "${settings[@]}"
image_of "$STATE/debian/root" "$(base_of tools)" --env PATH=/usr/sbin:/usr/bin --env DEBIAN_FRONTEND=noninteractive
# The makers' image has a stand-in too, with the restic of the other tests and its loader.
cp "$REPO/.tools/backup/bin/restic" "$work/restic/usr/bin/"
cp -L --parents /lib64/ld-linux-x86-64.so.2 "$work/restic"
image_of "$work/restic" "$(base_of backup)" --env PATH=/usr/local/bin:/usr/bin

# The borrowed /usr would hide Debian's, so the stage that needs it is built first, and then given to the others.
bld bud -q --pull-never --target build -t localhost/build -v /usr:/usr:ro -v /etc/alternatives:/etc/alternatives:ro \
  -v "$NODELAB_SYSROOT:/rust:ro" -v "$CARGO_HOME:/cargo:ro" -v "$STATE/target:/src/target" "$NODELAB_SOURCE" >/dev/null
sed '/ AS build$/,/^$/c FROM localhost/build AS build' "$NODELAB_SOURCE/Dockerfile" >"$work/Dockerfile"
bld bud -q --pull-never -f "$work/Dockerfile" -t localhost/nfs-provisioner:lab "$NODELAB_SOURCE" >/dev/null
for target in node backup; do
  bld bud -q --pull-never -f "$work/Dockerfile" -t "localhost/nfs-provisioner-$target:lab" --target $target "$NODELAB_SOURCE" >/dev/null
done

for name in "${names[@]}"; do
  bld push -q "localhost/$name:lab" "docker-archive:$STATE/images/$name.tar:localhost/$name:lab"
done
cp "$(bld mount "$(bld from --pull-never localhost/nfs-provisioner:lab)")/usr/local/bin/nfs-provisioner" "$STATE/images/"
rm -rf --one-file-system "$work"
echo "$recipe" >"$STATE/images/recipe"

megabytes() { wc -c | numfmt --to=si --format=%.1f --suffix=B; }
for image in "$STATE"/images/nfs-provisioner*.tar; do
  say "built $(basename "$image" .tar): $(megabytes <"$image"), $(gzip <"$image" | megabytes) compressed"
done
