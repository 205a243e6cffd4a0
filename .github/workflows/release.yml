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
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The tests build the released binary from the history.
          fetch-depth: 0
      - uses: ./.github/actions/setup
      - run: make test-long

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
      - name: Publish one image for both architectures
        run: docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
      - name: Publish the chart, with that image as its default
        run: |
          sed -i "s|^  repository: \"\"$|  repository: $IMAGE|; /No image is published/d" charts/nfs-provisioner/values.yaml
          helm package charts/nfs-provisioner
          helm push "nfs-provisioner-$VERSION.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
