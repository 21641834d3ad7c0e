# A tag such as v0.2.0 makes a draft release, with a wheel and an archive of the binary for each platform.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: 2_28
          args: --release --out dist
      - name: Install the wheel and run it
        run: |
          pip install --no-index dist/*.whl
          if [ "$GITHUB_REF_TYPE" = tag ]; then
            test "$(vdiag --version)" = "vdiag ${GITHUB_REF_NAME#v}"
          fi
          vdiag doctor
          vdiag activations probes/images/red-circle.png --model tests/fixtures/tiny/qwen2_5_vl
      - name: Pack the same binary by itself
        env:
          TARGET: ${{ matrix.target }}
        run: |
          python -m zipfile --extract dist/*.whl unpacked
          mkdir "vdiag-$TARGET"
          install unpacked/*.data/scripts/vdiag* "vdiag-$TARGET"
          cp LICENSE "vdiag-$TARGET"
          tar -czf "dist/vdiag-$TARGET.tar.gz" "vdiag-$TARGET"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum vdiag-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" vdiag-* SHA256SUMS --repo "$GITHUB_REPOSITORY" --draft --generate-notes
