# Publishes the image, the chart and the packages of a tag such as v0.1.0. See docs/packages.md.
name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

concurrency: release

env:
  # HOST/NAMESPACE, from the repository's variables.
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Check the registry and the version
        run: |
          [[ $REGISTRY == ?*/?* ]] ||
            { echo "::error::set the repository variable REGISTRY to HOST/NAMESPACE"; exit 1; }
          version=${GITHUB_REF_NAME#v}
          grep -qF "project(gpuslice VERSION $version " CMakeLists.txt ||
            { echo "::error::the tag is not the version in CMakeLists.txt"; exit 1; }
          echo "VERSION=$version" >>"$GITHUB_ENV"

      - name: Build the image and the packages
        run: |
          docker build -f deploy/Dockerfile --target build -t gpuslice-build .
          docker build -f deploy/Dockerfile -t "$REGISTRY/gpuslice:$VERSION-$ARCH" .
          docker run --rm -e GPUSLICE_IMAGE="$REGISTRY/gpuslice" -v "$RUNNER_TEMP/packages:/out" \
            gpuslice-build sh -c 'scripts/install-deps package && scripts/package build /out'

      - name: Try them
        run: |
          try=(gpuslice run --simulate 1x8Gi --memory 1Gi -- true)
          docker run --rm "$REGISTRY/gpuslice:$VERSION-$ARCH" "${try[@]}"
          for system in debian:12-slim ubuntu:22.04 ubuntu:24.04; do
            docker run --rm -v "$RUNNER_TEMP/packages:/packages:ro" "$system" \
              sh -c 'dpkg -i /packages/*.deb && "$@"' sh "${try[@]}"
          done

      - name: Push the image
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker push "$REGISTRY/gpuslice:$VERSION-$ARCH"

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: ${{ runner.temp }}/packages

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/download-artifact@v4

      - name: Push the image for both processors, and the chart
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          for tool in docker "helm registry"; do
            $tool login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin \
              <<<"$REGISTRY_PASSWORD"
          done
          image=$REGISTRY/gpuslice:${GITHUB_REF_NAME#v}
          docker buildx imagetools create -t "$image" "$image-amd64" "$image-arm64"
          helm push amd64/*.tgz "oci://$REGISTRY/charts"

      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          mv arm64/*.deb arm64/*.tar.gz amd64
          cd amd64
          sha256sum gpuslice* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*
