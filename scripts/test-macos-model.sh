#!/usr/bin/env bash
# test-macos-model.sh [PYTEST_ARGUMENT...]: run the test suite on the macOS code, on Linux, with the
# model in tests/xnu for a kernel. The tools come from .venv, so start it through make.
# shellcheck source=scripts/rig.sh
source "$(dirname "$0")/rig.sh"

VENV=$ROOT/.cache/xnu-venv
BUILT=tests/xnu/target/debug
site_packages() { "$1/bin/python" -c 'import site; print(site.getsitepackages()[0])'; }

cargo build --manifest-path tests/xnu/Cargo.toml --workspace --features python

# The files are put where a wheel would put them, so that no wheel of the model ever exists.
.venv/bin/python -m venv --clear --without-pip "$VENV"
package=$(site_packages "$VENV")/hermes_procid
cp -r python/hermes_procid "$package"
"$VENV/bin/python" -m compileall -q "$package"
echo "import site; site.addsitedir('$(site_packages .venv)')" >"$package/../tools.pth"
printf 'Name: hermes-procid\nVersion: 0.0.0\n' |
    install -D /dev/stdin "$package-0.0.0.dist-info/METADATA"
cp "$BUILT/libhermes_procid.so" "$package/_native.abi3.so"
install -D "$BUILT/hermes-procid" "$package/bin/hermes-procid"
install "$BUILT/hermes-procid" "$VENV/bin"

# The tests find only programs that macOS has too, and their `sh` is bash, as it is there.
PROGRAMS=$VENV/programs
mkdir "$PROGRAMS"
IFS=: read -ra folders <<<"$PATH"
for folder in "${folders[@]}"; do
    cp --symbolic-link --no-clobber "$folder"/* "$PROGRAMS" 2>/dev/null || true
done
rm -f "$PROGRAMS"/{flock,nproc,nsenter,pidof,prlimit,runuser,setpriv,setsid,strace,tac,taskset,timeout}
ln -sf "$(command -v bash)" "$PROGRAMS/sh"

XNU_PARENTS=$(mktemp -d)
export XNU_PARENTS
trap 'rm -r "$XNU_PARENTS"' EXIT
# The tests of Hermes are for Linux, and those in tests/distribution are about the wheel.
PATH=$PROGRAMS LD_PRELOAD=$ROOT/$BUILT/libxnu_preload.so "$VENV/bin/python" -m pytest -n 4 \
    -p xnu.as_on_a_mac --ignore tests/hermes --ignore tests/distribution \
    -m "not from_source and not any_system" "$@"
