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
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make lint-toolchain lint

  macos-model:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Let the runner's user make namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test-macos-model

  # The static executables that every Linux wheel holds, built as `make wheels` builds them.
  static:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - uses: mamba-org/setup-micromamba@v2
      - run: scripts/build-executable.sh x86_64 aarch64
      # An artifact does not keep the modes of its files.
      - run: tar --create --file static.tar dist/static
      - uses: actions/upload-artifact@v7
        with:
          name: static
          path: static.tar

  wheel:
    name: wheel (${{ matrix.system.platform }}, ${{ matrix.abi }})
    needs: static
    runs-on: ${{ matrix.system.runner }}
    strategy:
      fail-fast: false
      matrix:
        # Free-threaded CPython cannot load an abi3 wheel, so each release of it has its own.
        abi: [abi3, 3.14t, 3.15t]
        system:
          - platform: manylinux-x86_64
            runner: ubuntu-24.04
            target: x86_64-unknown-linux-gnu
            executable: dist/static/x86_64/hermes-procid
            policy: "2014"
          - platform: manylinux-aarch64
            runner: ubuntu-24.04-arm
            target: aarch64-unknown-linux-gnu
            executable: dist/static/aarch64/hermes-procid
            policy: "2014"
          - platform: musllinux-x86_64
            runner: ubuntu-24.04
            target: x86_64-unknown-linux-musl
            executable: dist/static/x86_64/hermes-procid
            policy: musllinux_1_2
          - platform: musllinux-aarch64
            runner: ubuntu-24.04-arm
            target: aarch64-unknown-linux-musl
            executable: dist/static/aarch64/hermes-procid
            policy: musllinux_1_2
          - platform: macos-arm64
            runner: macos-15
            target: aarch64-apple-darwin
          - platform: macos-x86_64
            runner: macos-15-intel
            target: x86_64-apple-darwin
          - platform: windows-x86_64
            runner: windows-2025
            target: x86_64-pc-windows-msvc
          - platform: windows-arm64
            runner: windows-11-arm
            target: aarch64-pc-windows-msvc
        exclude:
          # Python's Alpine images have no free-threaded build to test it on.
          - { abi: 3.14t, system: { policy: musllinux_1_2 } }
          - { abi: 3.15t, system: { policy: musllinux_1_2 } }
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.abi == 'abi3' && '3.11' || matrix.abi }}
      - uses: actions/download-artifact@v8
        if: matrix.system.executable
        with:
          name: static
      - run: tar --extract --file static.tar
        if: matrix.system.executable
      - uses: PyO3/maturin-action@v1
        with:
          # The Linux wheels are built in a container.
          docker-options: --env HERMES_PROCID_EXECUTABLE=${{ matrix.system.executable }}
          target: ${{ matrix.system.target }}
          manylinux: ${{ matrix.system.policy }}
          args: >-
            --release --locked --out wheels
            ${{ matrix.abi != 'abi3' && format('-i python{0}', matrix.abi) || '' }}
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.system.platform }}-${{ matrix.abi }}
          path: wheels

  # Checks what every wheel holds, and installs from git and from the sdist.
  sdist:
    needs: wheel
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v8
        with:
          pattern: wheel-*
          path: dist/release
          merge-multiple: true
      - run: make build
      - run: .venv/bin/maturin sdist --out dist/release
      - run: make test-install WHEELS=dist/release
      - uses: actions/upload-artifact@v7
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
        python: ["3.11", "3.12", "3.13", "3.14", "3.14t", "3.15", "3.15t"]
        system:
          - { platform: manylinux-x86_64, runner: ubuntu-24.04 }
          - { platform: manylinux-aarch64, runner: ubuntu-24.04-arm }
          - { platform: macos-arm64, runner: macos-15 }
          - { platform: macos-x86_64, runner: macos-15-intel }
          - { platform: windows-x86_64, runner: windows-2025 }
          - { platform: windows-arm64, runner: windows-11-arm }
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v8
        with:
          name: wheel-${{ matrix.system.platform }}-${{ endsWith(matrix.python, 't') && matrix.python || 'abi3' }}
          path: dist
      - name: Let the runner's user make namespaces
        if: runner.os == 'Linux'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run the selftest, with no other package installed
        run: |
          python -m venv "$RUNNER_TEMP/bare"
          # shellcheck source=/dev/null
          source "$RUNNER_TEMP"/bare/*/activate
          python -m pip install --no-index dist/*.whl
          python -m hermes_procid.selftest
      - run: cargo test --locked
      - run: python scripts/make_venv.py .venv test
      - name: Install the programs that host the library, where they all have wheels
        if: ${{ !endsWith(matrix.python, 't') && matrix.system.platform != 'windows-arm64' }}
        run: python scripts/make_venv.py .venv hosts
      - name: Run the suite on the wheel
        env:
          # The releases of Hermes that the tests install refuse CPython 3.14 and later.
          PYTEST_ADDOPTS: ${{ !contains('3.11 3.12 3.13', matrix.python) && '--ignore tests/hermes' || '' }}
        run: |
          # shellcheck source=/dev/null
          source .venv/*/activate
          python -m pip install dist/*.whl
          python -m pytest -n 3

  # A bare Alpine has no libgcc_s, so this also shows that the wheel needs nothing beside it.
  test-musl:
    name: test (${{ matrix.system.platform }}, ${{ matrix.python }})
    needs: wheel
    runs-on: ${{ matrix.system.runner }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.15"]
        system:
          - { platform: musllinux-x86_64, runner: ubuntu-24.04 }
          - { platform: musllinux-aarch64, runner: ubuntu-24.04-arm }
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v8
        with:
          name: wheel-${{ matrix.system.platform }}-abi3
          path: dist
      - name: Run the tests that need no private namespace, in Alpine
        run: |
          docker run --init --volume "$PWD:/checkout" --workdir /checkout \
            python:${{ matrix.python }}-alpine sh -ec '
              python scripts/make_venv.py /venv test
              . /venv/bin/activate
              python -m pip install dist/*.whl
              python -m hermes_procid.selftest
              python -m pytest tests/distribution/test_install.py
              apk add bash coreutils procps util-linux
              python -m pytest -n 3 -m "not isolated and not slow" --ignore tests/hermes
            '

  publish:
    if: github.event_name == 'push' && startsWith(github.ref, 'refs/tags/v')
    needs: [lint, macos-model, sdist, test, test-musl]
    runs-on: ubuntu-24.04
    # Trusted publishing: the index trusts this workflow and environment, so no token is stored.
    environment: release
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v6
      - name: Refuse a tag that is not the version in Cargo.toml
        run: |
          version=$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[0].version')
          echo "The tag is $GITHUB_REF_NAME and the version is $version."
          test "$GITHUB_REF_NAME" = "v$version"
      - uses: actions/download-artifact@v8
        with:
          pattern: "{wheel-*,sdist}"
          path: dist
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1

  # For callers that have no Python. It is a job of its own, so that `publish` cannot write here.
  executables:
    needs: publish
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v8
        with:
          pattern: wheel-*-abi3
          path: dist
          merge-multiple: true
      - run: python3 scripts/extract_executables.py dist executables
      - name: Attach them to a release
        env:
          GH_TOKEN: ${{ github.token }}
        run: >-
          gh release create "$GITHUB_REF_NAME" executables/* --verify-tag
          --notes "The changes are in CHANGELOG.md." --prerelease=${{ contains(github.ref_name, '-') }}
