#!/usr/bin/env bash
# cross-lint.sh [TARGET...]: clippy, with warnings denied, for other systems.
# shellcheck source=scripts/rig.sh
source "$(dirname "$0")/rig.sh"

(($#)) || set -- {aarch64,x86_64}-apple-darwin {aarch64,x86_64}-pc-windows-msvc \
    x86_64-unknown-linux-musl aarch64-linux-android

for target; do
    echo "clippy for $target"
    # Not the `wheel` feature: it links the executable, which needs that system's linker.
    with_rust_for "$target" cargo-clippy clippy --target "$target" \
        --all-targets --features python -- -D warnings
done
