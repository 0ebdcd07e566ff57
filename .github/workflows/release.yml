name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  checks:
    uses: ./.github/workflows/checks.yml

  wheels:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -r requirements/release.txt
      - run: cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: dist/*.whl

  sdist-and-binaries:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends qemu-user
      - run: make check-release
      - name: The tag is the version
        run: test -f "dist/ultar_dataloader-${GITHUB_REF_NAME#v}.tar.gz"
      - run: .ci/try-install python dist/*.tar.gz
      - run: cp dist/*.tar.gz LICENSE NOTICE zig-out/binaries/
      - uses: actions/upload-artifact@v4
        with:
          name: sdist-and-binaries
          path: zig-out/binaries/*

  publish:
    needs: [checks, wheels, sdist-and-binaries]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: files
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" files/* --generate-notes
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
