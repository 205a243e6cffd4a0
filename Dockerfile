# Builds for the platform that it runs on: docker buildx build --platform linux/amd64,linux/arm64 .
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# glibc has its hosts-file and DNS resolvers built in, so names resolve in a static binary.
# Naming the target keeps the flag away from procedural macros, which cannot be static.
RUN target=$(rustc --print host-tuple) \
 && RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --locked --target "$target" \
 && cp "target/$target/release/nfs-provisioner" /nfs-provisioner

# Debian's NFS client, e2fsprogs and dmsetup, with the libraries that they load and nothing else: the node plugin is privileged.
FROM docker.io/library/debian:bookworm-slim AS tools
RUN apt-get update -qq \
 && apt-get install -qq -y --no-install-recommends nfs-common e2fsprogs dmsetup netbase >/dev/null
# Each package's entry and copyright come along, so that scanners know what is in the image.
RUN programs='/sbin/mount.nfs /sbin/mke2fs /sbin/resize2fs /sbin/e2fsck /sbin/dmsetup' \
 && files="$programs $(ldd $programs | grep -o '/[^ ]* ' | sort -u)" \
 && mkdir -p /out/run /out/var/lib/dpkg/status.d \
 && cp -L --parents $files /etc/mke2fs.conf /etc/netconfig /etc/protocols /etc/rpc /etc/services /etc/os-release /out \
 && for file in $files; do dpkg -S "*${file#/usr}"; done | cut -d: -f1 | sort -u | while read -r package; do \
      dpkg -s "$package" >"/out/var/lib/dpkg/status.d/$package" \
      && cp -L --parents "/usr/share/doc/$package/copyright" /out || exit 1; \
    done

# The node plugin: docker buildx build --target node .
FROM scratch AS node
LABEL org.opencontainers.image.title="nfs-provisioner-node" org.opencontainers.image.licenses="Apache-2.0 AND GPL-2.0-only"
COPY --from=tools /out /
COPY LICENSE /LICENSE
COPY --from=build /nfs-provisioner /usr/local/bin/nfs-provisioner
ENV PATH=/usr/local/bin:/sbin
ENTRYPOINT ["/usr/local/bin/nfs-provisioner"]
CMD ["node"]

# The backup worker, on the image of restic's makers: docker buildx build --target backup .
FROM docker.io/restic/restic:0.18.1 AS backup
LABEL org.opencontainers.image.title="nfs-provisioner-backup"
COPY LICENSE /LICENSE
COPY --from=build /nfs-provisioner /usr/local/bin/nfs-provisioner
ENTRYPOINT ["/usr/local/bin/nfs-provisioner"]
CMD ["backup-worker"]

# The controller. It is last, and so the default target.
FROM scratch
LABEL org.opencontainers.image.title="nfs-provisioner" org.opencontainers.image.licenses="Apache-2.0"
COPY LICENSE /LICENSE
COPY --from=build /nfs-provisioner /usr/local/bin/nfs-provisioner
ENV PATH=/usr/local/bin
# No USER: an ordinary export belongs to root, and only root can act as each file's owner. The binary runs under any uid.
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/nfs-provisioner"]
