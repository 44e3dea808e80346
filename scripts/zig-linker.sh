#!/usr/bin/env bash
# The linker of build-executable.sh: zig, which brings musl for every processor.
exec python3 -m ziglang cc -target "$ZIG_TARGET" "$@"
