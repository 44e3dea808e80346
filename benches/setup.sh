#!/usr/bin/env bash
# setup.sh PYTHON: install tini, and leave the floors, processkit and Hermes's watchdog in .cache/bench.
# shellcheck source=scripts/rig.sh
source "$(dirname "$0")/../scripts/rig.sh"

python=$1
out=.cache/bench

command -v tini >/dev/null || apt_install tini

PYO3_PYTHON=$python PYO3_BUILD_EXTENSION_MODULE=1 cargo build --quiet --locked --release \
    --manifest-path benches/floor/Cargo.toml --target-dir $out/target
install -D $out/target/release/libfloor.so $out/modules/floor.abi3.so

[[ -d $out/modules/processkit ]] ||
    "$python" -m pip install --quiet --disable-pip-version-check --target $out/modules processkit-py==1.5.0

hermes=$(echo "$("$python" scripts/hermes_env.py 0.18.2)"/lib/python*/site-packages)
install "$hermes/tools/mcp_stdio_watchdog.py" $out
