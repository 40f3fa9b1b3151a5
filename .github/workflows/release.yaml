# Publishes the image, the chart and the packages of a tag such as v0.1.0. See docs/packages.md.
name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

concurrency: release

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: write
      packages: write
    env:
      # HOST/NAMESPACE, from the repository's variables.
      REGISTRY: ${{ vars.REGISTRY }}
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

      # The packages are for Debian 12, so they are made where the image's programs are.
      - name: Build the image and the packages
        run: |
          docker build -f deploy/Dockerfile --target build -t gpuslice-build .
          docker build -f deploy/Dockerfile -t "$REGISTRY/gpuslice:$VERSION" .
          docker run --rm -e GPUSLICE_IMAGE="$REGISTRY/gpuslice" -v "$RUNNER_TEMP/packages:/out" \
            gpuslice-build sh -c 'scripts/install-deps package && scripts/package build /out'

      - name: Try them
        run: |
          try=(gpuslice run --simulate 1x8Gi --memory 1Gi -- true)
          docker run --rm "$REGISTRY/gpuslice:$VERSION" "${try[@]}"
          docker run --rm -v "$RUNNER_TEMP/packages:/packages:ro" debian:12-slim \
            sh -c 'apt-get update && apt-get install -y /packages/*.deb && "$@"' sh "${try[@]}"

      - name: Push the image and the chart
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          for tool in docker "helm registry"; do
            $tool login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin \
              <<<"$REGISTRY_PASSWORD"
          done
          docker push "$REGISTRY/gpuslice:$VERSION"
          helm push "$RUNNER_TEMP/packages/gpuslice-$VERSION.tgz" "oci://$REGISTRY/charts"

      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes "$RUNNER_TEMP"/packages/*
