#!/usr/bin/env bash
# build-wheels.sh: every wheel and the sdist, into dist/release, on x86_64 Linux.
# shellcheck source=scripts/rig.sh
source "$(dirname "$0")/rig.sh"

out=dist/release
rm -rf "$out"

for processor in x86_64 aarch64; do
    build_wheel $processor-unknown-linux-gnu "$out" --zig --compatibility manylinux2014
    build_wheel $processor-apple-darwin "$out" --zig
done
build_wheel x86_64-unknown-linux-musl "$out" --zig --compatibility musllinux_1_2
apt_install gcc-mingw-w64-x86-64-win32
build_wheel x86_64-pc-windows-gnu "$out"
.venv/bin/maturin sdist --out "$out"
