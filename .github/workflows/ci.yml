name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make lint

  wheel:
    name: wheel (${{ matrix.platform }})
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - platform: manylinux-x86_64
            runner: ubuntu-24.04
            target: x86_64-unknown-linux-gnu
            policy: "2014"
          - platform: manylinux-aarch64
            runner: ubuntu-24.04-arm
            target: aarch64-unknown-linux-gnu
            policy: "2014"
          - platform: musllinux-x86_64
            runner: ubuntu-24.04
            target: x86_64-unknown-linux-musl
            policy: musllinux_1_2
          - platform: macos-arm64
            runner: macos-15
            target: aarch64-apple-darwin
          - platform: macos-x86_64
            runner: macos-15
            target: x86_64-apple-darwin
          - platform: windows-x86_64
            runner: windows-2025
            target: x86_64-pc-windows-msvc
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: ${{ matrix.policy }}
          args: --release --locked --out dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist

  # Checks what every wheel holds, and installs from git and from the sdist.
  sdist:
    needs: wheel
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          path: dist/release
          merge-multiple: true
      - run: make test-install WHEELS=dist/release
      - run: .venv/bin/maturin sdist --out dist/release
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/release/*.tar.gz

  test:
    name: test (${{ matrix.system.platform }}, ${{ matrix.python }})
    needs: wheel
    runs-on: ${{ matrix.system.runner }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
        system:
          - { platform: manylinux-x86_64, runner: ubuntu-24.04 }
          - { platform: manylinux-aarch64, runner: ubuntu-24.04-arm }
          - { platform: macos-arm64, runner: macos-15 }
          - { platform: macos-x86_64, runner: macos-15-intel }
          - { platform: windows-x86_64, runner: windows-2025 }
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          name: ${{ matrix.system.platform }}
          path: dist
      - name: Let the runner's user make namespaces
        if: runner.os == 'Linux'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: cargo test --locked
      - run: python scripts/make_venv.py .venv test
      - name: Run the suite on the wheel
        run: |
          # shellcheck source=/dev/null
          source .venv/*/activate
          python -m pip install dist/*.whl
          python -m pytest -n 3
