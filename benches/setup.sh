#!/usr/bin/env bash
# setup.sh PYTHON: install tini, and leave the floors, processkit and both Hermes watchdogs in
# .cache/bench.
# shellcheck source=scripts/rig.sh
source "$(dirname "$0")/../scripts/rig.sh"

python=$1
out=.cache/bench
script=tools/mcp_stdio_watchdog.py

command -v tini >/dev/null || apt_install tini

PYO3_PYTHON=$python PYO3_BUILD_EXTENSION_MODULE=1 cargo build --quiet --locked --release \
    --manifest-path benches/floor/Cargo.toml --target-dir $out/target
install -D $out/target/release/libfloor.so $out/modules/floor.abi3.so

[[ -d $out/modules/processkit ]] ||
    "$python" -m pip install --quiet --disable-pip-version-check --target $out/modules processkit-py==1.5.0

hermes=$(echo "$("$python" scripts/hermes_env.py 0.18.2)"/lib/python*/site-packages)
install -D "$hermes/$script" $out/original/$script
# Patched first and installed after, so that another run never finds it untouched.
patched=$(mktemp)
trap 'rm "$patched"' EXIT
"$python" -m hermes_procid.adopt "$hermes" 2>$out/adopt.log |
    awk -v name="a/$script" '/^--- a\// { wanted = $2 == name } wanted' |
    patch --quiet --output "$patched" "$hermes/$script"
install -D "$patched" $out/adopted/$script
