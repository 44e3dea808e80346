#!/usr/bin/env bash
# build-manylinux.sh PROCESSOR FOLDER [MATURIN_ARGUMENT...]: the wheel that most Linux users get.
# shellcheck source=scripts/rig.sh
source "$(dirname "$0")/rig.sh"

processor=$1
gcc=$DOWNLOADS/gcc-$processor

# fetch_gcc FOLDER: a GCC that links against glibc 2.17.
fetch_gcc() {
    local platform=linux-${processor#x86_}
    conda_create "gcc_impl_$platform" "sysroot_$platform=2.17" "$1"
    # As packaged, it writes its own folder into the search path of all that it links.
    sed --in-place "s|-rpath $1/lib||" "$1"/lib/gcc/*/*/specs
}

scripts/build-executable.sh "$processor"
export HERMES_PROCID_EXECUTABLE=dist/static/$processor/hermes-procid

# Not zig, which links an unwinder of its own. At exit CPython ends daemon threads through
# pthread_exit, which unwinds with libgcc_s, and the extension's frames must use the same one.
provide "$gcc" fetch_gcc
export "CARGO_TARGET_${processor^^}_UNKNOWN_LINUX_GNU_LINKER=$gcc/bin/$processor-conda-linux-gnu-gcc"
build_wheel "$processor-unknown-linux-gnu" "$2" --compatibility manylinux2014 "${@:3}"
