# A tag such as v1.2.3 publishes the binary as a release, and the runner image as ghcr.io/OWNER/REPOSITORY:1.2.3.
name: Release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]
permissions: {}
defaults:
  run:
    shell: bash
jobs:
  # The dependencies' build scripts run here, so this job may write nothing.
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Check that the tag is the crate's version
        run: |
          version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "The tag is $GITHUB_REF_NAME, but Cargo.toml has version $version." >&2
            exit 1
          fi
      # Compiled on Debian 12, the binary also runs outside the image on hosts with that glibc.
      - name: Build the runner image
        run: |
          docker build --tag rocstack --build-arg BUILD_IMAGE=rust:1-slim-bookworm \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" .
          mkdir dist
          docker save --output dist/image.tar rocstack
      - name: Pack the image's binary
        run: |
          docker cp "$(docker create rocstack):/usr/local/bin/rocstack" rocstack
          ./rocstack --version
          archive=rocstack-$GITHUB_REF_NAME-x86_64-linux.tar.gz
          tar --owner=0 --group=0 -czf "dist/$archive" rocstack README.md CHANGELOG.md LICENSE-*
          cd dist
          sha256sum "$archive" >SHA256SUMS
      - uses: actions/upload-artifact@v7
        with:
          name: dist
          path: dist
          if-no-files-found: error
          retention-days: 1

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
      - name: Push the runner image
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker load --input image.tar
          docker tag rocstack "$image"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$image"
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --title "rocstack ${GITHUB_REF_NAME#v}" \
            --notes "CHANGELOG.md, in the archive, lists the changes." rocstack-*.tar.gz SHA256SUMS
