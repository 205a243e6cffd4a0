# Builds for the platform that it runs on: docker buildx build --platform linux/amd64,linux/arm64 .
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# glibc has its hosts-file and DNS resolvers built in, so names resolve in a static binary.
# Naming the target keeps the flag away from procedural macros, which cannot be static.
RUN target=$(rustc --print host-tuple) \
 && RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --locked --target "$target" \
 && cp "target/$target/release/nfs-provisioner" /nfs-provisioner

FROM scratch
LABEL org.opencontainers.image.title="nfs-provisioner" org.opencontainers.image.licenses="Apache-2.0"
COPY LICENSE /LICENSE
COPY --from=build /nfs-provisioner /usr/local/bin/nfs-provisioner
ENV PATH=/usr/local/bin
# No USER: an ordinary export belongs to root. The binary needs no capability and runs under any uid.
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/nfs-provisioner"]
