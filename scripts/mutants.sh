#!/usr/bin/env bash
# mutants.sh [CARGO_MUTANTS_ARGUMENT...]: break the code that decides, in a copy, one change at a
# time. Fails if the unit tests miss one. .cargo/mutants.toml names the files and the exceptions.
# shellcheck source=scripts/rig.sh
source "$(dirname "$0")/rig.sh"

tool=$DOWNLOADS/cargo-mutants-27.1.0
provide "$tool" cargo install --quiet --locked --debug cargo-mutants@27.1.0 --root
PATH=$tool/bin:$PATH

# In a shared target folder, a mutant would replace the real build.
unset CARGO_TARGET_DIR
CARGO_PROFILE_TEST_DEBUG=none cargo mutants --output .cache "$@"
