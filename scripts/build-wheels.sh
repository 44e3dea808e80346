#!/usr/bin/env bash
# build-wheels.sh: the sdist and the wheels that x86_64 Linux can build, into dist/release, and
# their bare executables into dist/executables.
# shellcheck source=scripts/rig.sh
source "$(dirname "$0")/rig.sh"

build_musllinux() {
    scripts/build-executable.sh "$1"
    HERMES_PROCID_EXECUTABLE=dist/static/$1/hermes-procid \
        build_wheel "$1-unknown-linux-musl" "$out" --zig --compatibility musllinux_1_2
}

out=dist/release
rm -rf "$out" dist/executables

scripts/build-manylinux.sh x86_64 "$out"
scripts/build-manylinux.sh x86_64 "$out" --interpreter python3.14t
scripts/build-manylinux.sh x86_64 "$out" --interpreter python3.15t
scripts/build-manylinux.sh aarch64 "$out"
build_wheel x86_64-apple-darwin "$out" --zig
build_wheel aarch64-apple-darwin "$out" --zig
build_musllinux x86_64
build_musllinux aarch64
apt_install gcc-mingw-w64-x86-64-win32
build_wheel x86_64-pc-windows-gnu "$out"
.venv/bin/maturin sdist --out "$out"
python3 scripts/extract_executables.py "$out" dist/executables
