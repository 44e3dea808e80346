#!/usr/bin/env bash
# test-windows.sh [PYTEST_ARGUMENT...]: run the test suite on Windows CPython under Wine.
# shellcheck source=scripts/rig.sh
source "$(dirname "$0")/rig.sh"

PYTHON=$DOWNLOADS/windows-python-3.11
# tests/distribution/test_install.py reads this variable too.
export WHEELS=.cache/windows/wheel
TOOLS=.cache/windows/tools
# Not in the checkout: a prefix has a link to /, which cargo would follow.
export WINEPREFIX=$DOWNLOADS/wine-prefix
VENV=$WINEPREFIX/drive_c/venv
wine=scripts/wine/run.sh

fetch_python() {
    conda_create --platform win-64 python=3.11 "$1"
    # micromamba unpacks pip here, as on Linux, and Wine would take the folder for Lib.
    rm -r "${1:?}/lib"
}

make_prefix() {
    mkdir -p "$1"
    $wine winecfg -v win10
    $wine "$PYTHON/python.exe" -m venv 'C:\venv'
}

apt_install iproute2 wine wine64 gcc-mingw-w64-x86-64-win32
provide "$PYTHON" fetch_python
provide "$WINEPREFIX" make_prefix
# Every clone installs into the same prefix, so runs take turns.
exec 8<"$WINEPREFIX"
flock 8

# Every Rust program loads this library, so it also carries the stand-ins of stand_ins.c.
x86_64-w64-mingw32-gcc -shared scripts/wine/*.c -lbcrypt -lntdll \
    -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll"

rm -rf "$WHEELS"
WHEEL_PROFILE=${WHEEL_PROFILE:-dev} build_wheel x86_64-pc-windows-gnu "$WHEELS"
packages=("$WHEELS"/*.whl)
# The test tools are installed again only when their list may have changed.
stamp=$VENV/tools.sha256
if ! sha256sum --check --status "$stamp" 2>/dev/null; then
    rm -rf "$TOOLS"
    # Wine has no network. pip reads a dependency's conditions as Linux, so it would miss the last two.
    gevent=$(grep -o 'gevent>=[^"]*' pyproject.toml)
    .cache/cross-tools/bin/python -m pip download --quiet --dest "$TOOLS" --group test \
        "$gevent" cffi colorama --platform win_amd64 --python-version 3.11 --only-binary :all:
    packages+=("$TOOLS"/*.whl)
fi
# Isolated, since pip's variables here hold Linux paths.
$wine "$VENV/Scripts/python.exe" -m pip --isolated install --quiet --no-index --no-deps \
    --force-reinstall --no-warn-script-location "${packages[@]}"
sha256sum pyproject.toml scripts/test-windows.sh >"$stamp"

export WINEPATH='C:\venv\Scripts' PYTHONPATH=Z:$ROOT/scripts/wine
$wine "$VENV/Scripts/python.exe" scripts/wine/with_console.py -m pytest -n 2 -rfEs --timeout 400 \
    -p no:cacheprovider -p wine_gaps "$@"
