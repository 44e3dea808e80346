#!/usr/bin/env bash
# fuzz.sh [SECONDS [TARGET...]]: run each fuzz target for SECONDS (60). The corpus is kept.
# shellcheck source=scripts/rig.sh
source "$(dirname "$0")/rig.sh"

seconds=${1:-60}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "SECONDS is a whole number from 1 up, not '$seconds'"
tool=$DOWNLOADS/cargo-fuzz-0.13.2
provide "$tool" cargo install --quiet --locked --debug cargo-fuzz@0.13.2 --root
PATH=$tool/bin:$PATH

# The parsers are safe Rust, so no sanitizer is needed, and without one no nightly compiler.
options=(--sanitizer none --codegen-units 16 --target-dir .cache/fuzz/target)
cargo fuzz build "${options[@]}"

targets=("${@:2}")
((${#targets[@]})) || mapfile -t targets < <(cargo fuzz list)
for target in "${targets[@]}"; do
    log=.cache/fuzz/$target.log
    mkdir -p ".cache/fuzz/corpus/$target"
    if ! cargo fuzz run "${options[@]}" "$target" ".cache/fuzz/corpus/$target" -- \
        -max_total_time="$seconds" -max_len=4200 -timeout=30 -use_value_profile=1 2>"$log"; then
        tail -n 60 "$log" >&2
        die "$target failed; the whole log is in $log"
    fi
    echo "$target: $(grep '^Done' "$log")"
done
