name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  publish:
    needs: ci
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: azure/setup-helm@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3

      - name: Check that the tag is the version of the crate and the chart
        run: |
          version=${GITHUB_REF_NAME#v}
          expect() { grep -qxF "$2" "$1" || { echo "::error file=$1::The tag needs the line: $2"; exit 1; }; }
          expect Cargo.toml "version = \"$version\""
          expect charts/nfs-provisioner/Chart.yaml "version: $version"
          expect charts/nfs-provisioner/Chart.yaml "appVersion: \"$version\""
          # Registries take lower-case names only.
          {
            echo "VERSION=$version"
            echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}"
            echo "CHARTS=oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
          } >>"$GITHUB_ENV"

      - name: Log in
        env:
          TOKEN: ${{ secrets.GITHUB_TOKEN }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"

      - name: Publish the image
        run: docker buildx build --platform linux/amd64,linux/arm64 --tag "$IMAGE:$VERSION" --push .

      - name: Publish the chart, with that image as its default
        run: |
          sed -i "s|^  repository: \"\"$|  repository: $IMAGE|; /No image is published/d" charts/nfs-provisioner/values.yaml
          helm package charts/nfs-provisioner
          helm push "nfs-provisioner-$VERSION.tgz" "$CHARTS"
