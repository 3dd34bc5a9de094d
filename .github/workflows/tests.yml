name: tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  pytest:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.10", "3.14"]
        include:
          - {os: ubuntu-24.04-arm, python: "3.13"}
          - {os: macos-15-intel, python: "3.13"}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - name: Keep LF newlines on Windows
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install Graphviz
        if: runner.os == 'Linux'
        run: sudo apt-get update -qq && sudo apt-get install -y -qq graphviz
      - run: python -m pip install --editable ".[fast,dev]"
      - run: python -m tinyrnn backends
      - run: python -m pytest
