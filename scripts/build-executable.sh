#!/usr/bin/env bash
# build-executable.sh PROCESSOR...: the executable of the Linux wheels, into
# dist/static/PROCESSOR/hermes-procid. It is linked statically with musl, so it runs on any Linux.
# shellcheck source=scripts/rig.sh
source "$(dirname "$0")/rig.sh"

# Most of a keeper's memory is its code, and it only waits on system calls. So the code is small.
export CARGO_PROFILE_RELEASE_OPT_LEVEL=s CARGO_PROFILE_RELEASE_PANIC=abort
# The standard library is compiled here. This list leaves out its reader of debug information,
# for which a stripped executable has no use.
export CARGO_UNSTABLE_BUILD_STD_FEATURES=optimize_for_size
flags=(
    # At a fixed address there is nothing to relocate, so all keepers share those pages too.
    -Crelocation-model=static
    -Cforce-unwind-tables=no
    -Clink-self-contained=no "-Clinker=$ROOT/scripts/zig-linker.sh"
)
CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}")
export CARGO_ENCODED_RUSTFLAGS

for processor; do
    target=$processor-unknown-linux-musl
    ZIG_TARGET=$processor-linux-musl with_cross_tools with_rust_for "$target" \
        cargo build --release --locked --bin hermes-procid --target "$target" --target-dir .cache/static
    install -D --compare {.cache/static/"$target"/release,dist/static/"$processor"}/hermes-procid
done
