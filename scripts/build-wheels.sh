#!/usr/bin/env bash
# build-wheels.sh: the sdist and the wheels that x86_64 Linux can build, into dist/release, and
# their bare executables into dist/executables.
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
# build_manylinux PROCESSOR PLATFORM [MATURIN_ARGUMENT...]
build_manylinux() (
    local gcc=$DOWNLOADS/gcc-$1
    provide "$gcc" fetch_gcc "$2"
    export "CARGO_TARGET_${1^^}_UNKNOWN_LINUX_GNU_LINKER=$gcc/bin/$1-conda-linux-gnu-gcc"
    build_wheel "$1-unknown-linux-gnu" "$out" --compatibility manylinux2014 "${@:3}"
)

# The standard library for musl is compiled here, so it lacks the C start-up files that rustc would
# link into a static executable. zig has its own.
build_musllinux() {
    RUSTFLAGS=-Clink-self-contained=no \
        build_wheel "$1-unknown-linux-musl" "$out" --zig --compatibility musllinux_1_2
}

out=dist/release
rm -rf "$out" dist/executables

build_manylinux x86_64 linux-64
build_manylinux x86_64 linux-64 --interpreter python3.14t
build_manylinux x86_64 linux-64 --interpreter python3.15t
build_manylinux aarch64 linux-aarch64
build_wheel x86_64-apple-darwin "$out" --zig
build_wheel aarch64-apple-darwin "$out" --zig
build_musllinux x86_64
build_musllinux aarch64
apt_install gcc-mingw-w64-x86-64-win32
build_wheel x86_64-pc-windows-gnu "$out"
.venv/bin/maturin sdist --out "$out"
python3 scripts/extract_executables.py "$out" dist/executables
