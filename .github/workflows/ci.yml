name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        target: [lint, test-race, ci-targets]
    env:
      CGO_ENABLED: "0"
    steps:
      - uses: actions/checkout@v6
        with:
          # The version comes from tags, and one test clones the repository.
          fetch-depth: 0
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/micromamba/micromamba
      - run: make ${{ matrix.target }}
