# For a tag such as v0.2.0: builds the packages of both architectures, tries them, and attaches them to a draft release.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  packages:
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: The tag names the version
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: cargo xtask package --arch amd64
      - run: cargo xtask package --arch arm64
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: |
            target/syshold[-_]*
            target/SHA256SUMS
          if-no-files-found: error

  demo:
    needs: packages
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: packages
      - run: sha256sum --check SHA256SUMS
      - run: sudo apt-get install ./syshold_*_"$(dpkg --print-architecture)".deb
      - run: syshold demo

  draft:
    needs: demo
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: packages
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --repo "$GITHUB_REPOSITORY" --notes "" ./*
        env:
          GH_TOKEN: ${{ github.token }}
