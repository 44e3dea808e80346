#!/usr/bin/env bash
# build-wheels.sh: every wheel and the sdist, into dist/release, on x86_64 Linux.
# shellcheck source=scripts/rig.sh
source "$(dirname "$0")/rig.sh"

# fetch_gcc PLATFORM FOLDER: a GCC that links against glibc 2.17.
fetch_gcc() {
    conda_create "gcc_impl_$1" "sysroot_$1=2.17" "$2"
    # As packaged, it writes its own folder into the search path of all that it links.
    sed --in-place "s|-rpath $2/lib||" "$2"/lib/gcc/*/*/specs
}

# Not zig, which links an unwinder of its own. At exit CPython ends daemon threads through
# pthread_exit, which unwinds with libgcc_s, and the extension's frames must use the same one.
# build_manylinux PROCESSOR PLATFORM
build_manylinux() (
    local gcc=$DOWNLOADS/gcc-$1
    provide "$gcc" fetch_gcc "$2"
    export "CARGO_TARGET_${1^^}_UNKNOWN_LINUX_GNU_LINKER=$gcc/bin/$1-conda-linux-gnu-gcc"
    build_wheel "$1-unknown-linux-gnu" "$out" --compatibility manylinux2014
)

out=dist/release
rm -rf "$out"

build_manylinux x86_64 linux-64
build_manylinux aarch64 linux-aarch64
build_wheel x86_64-apple-darwin "$out" --zig
build_wheel aarch64-apple-darwin "$out" --zig
build_wheel x86_64-unknown-linux-musl "$out" --zig --compatibility musllinux_1_2
apt_install gcc-mingw-w64-x86-64-win32
build_wheel x86_64-pc-windows-gnu "$out"
.venv/bin/maturin sdist --out "$out"
