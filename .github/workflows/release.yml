name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  long:
    strategy:
      fail-fast: false
      matrix:
        part: [moves, sweeps, others, variants, node, node-disks, node-speed, node-others, servers]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # One part installs the binary from this clone, by its git URL.
          fetch-depth: 0
      - uses: ./.github/actions/setup
      - run: sudo e2e/nodelab/install.sh
      - run: make test-long-${{ matrix.part }}

  names:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - id: names
        name: Check that the tag is the version of the crate and the chart
        run: |
          version=${GITHUB_REF_NAME#v}
          expect() { grep -qxF "$2" "$1" || { echo "::error file=$1::The tag needs the line: $2"; exit 1; }; }
          expect Cargo.toml "version = \"$version\""
          expect charts/nfs-provisioner/Chart.yaml "version: $version"
          expect charts/nfs-provisioner/Chart.yaml "appVersion: \"$version\""
          # Registries take lower-case names only.
          printf 'version=%s\nimage=ghcr.io/%s\n' "$version" "${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"

  # The Dockerfile compiles for the machine that it runs on.
  image:
    needs: [ci, long, names]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      TAG: ${{ needs.names.outputs.image }}:${{ needs.names.outputs.version }}-${{ matrix.arch }}
      NODE_TAG: ${{ needs.names.outputs.image }}-node:${{ needs.names.outputs.version }}-${{ matrix.arch }}
      BACKUP_TAG: ${{ needs.names.outputs.image }}-backup:${{ needs.names.outputs.version }}-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ secrets.GITHUB_TOKEN }}
      - run: docker build --tag "$TAG" . && docker push "$TAG"
      - run: docker build --target node --tag "$NODE_TAG" . && docker push "$NODE_TAG"
      - run: docker build --target backup --tag "$BACKUP_TAG" . && docker push "$BACKUP_TAG"

  # The commands, for administrators' workstations.
  command:
    needs: [ci, long, names]
    strategy:
      matrix:
        include:
          - {name: linux-amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, flags: -C target-feature=+crt-static}
          - {name: linux-arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, flags: -C target-feature=+crt-static}
          - {name: darwin-amd64, runner: macos-15, target: x86_64-apple-darwin, flags: ""}
          - {name: darwin-arm64, runner: macos-15, target: aarch64-apple-darwin, flags: ""}
    runs-on: ${{ matrix.runner }}
    env:
      ARCHIVE: nfs-provisioner-${{ needs.names.outputs.version }}-${{ matrix.name }}.tar.gz
      TARGET: ${{ matrix.target }}
      RUSTFLAGS: ${{ matrix.flags }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install stable --target "$TARGET" && rustup default stable
      - run: cargo build --release --locked --target "$TARGET"
      - name: Pack it, with the name by which kubectl finds it
        run: |
          mkdir package
          cp "target/$TARGET/release/nfs-provisioner" LICENSE package
          ln -s nfs-provisioner package/kubectl-nfs
          tar -czf "$ARCHIVE" -C package nfs-provisioner kubectl-nfs LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: command-${{ matrix.name }}
          path: ${{ env.ARCHIVE }}

  release:
    needs: [command, publish]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: command-*
          merge-multiple: true
      - name: Publish the commands with their checksums
        env:
          GH_TOKEN: ${{ secrets.GITHUB_TOKEN }}
        run: |
          sha256sum -- *.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes ./*.tar.gz SHA256SUMS

  publish:
    needs: [names, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    env:
      IMAGE: ${{ needs.names.outputs.image }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: azure/setup-helm@v4
      # Helm uses this login too.
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ secrets.GITHUB_TOKEN }}
      - name: Publish each image for both architectures
        run: |
          for image in "$IMAGE" "$IMAGE-node" "$IMAGE-backup"; do
            docker buildx imagetools create --tag "$image:$VERSION" "$image:$VERSION-amd64" "$image:$VERSION-arm64"
          done
      - name: Publish the chart, with that image as its default
        run: |
          sed -i "s|^  repository: \"\"$|  repository: $IMAGE|; /No image is published/d" charts/nfs-provisioner/values.yaml
          helm package charts/nfs-provisioner
          helm push "nfs-provisioner-$VERSION.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
