name: checks

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: checks-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    # The scripts install Debian's packages, as root. The linters' findings depend on Rust's version.
    container:
      image: rust:1.95-bookworm
      # Without an init, a server that a test has ended would stay behind as a zombie.
      options: --init
    timeout-minutes: 180
    env:
      VDIAG_CI_CACHE: /var/cache/vdiag-ci
      HF_HOME: /var/cache/vdiag-ci/huggingface
    steps:
      - uses: actions/checkout@v5
        with:
          # .ci/full builds the last release from the history.
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: /var/cache/vdiag-ci
          key: ci-${{ hashFiles('Cargo.lock', '.ci/setup', 'matrices/rig/*') }}
          restore-keys: ci-
      - run: rustup component add clippy rustfmt
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
      - if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
        run: .ci/full

  other-systems:
    strategy:
      fail-fast: false
      matrix:
        runner: [windows-2025, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: cargo test --locked --workspace --no-fail-fast
