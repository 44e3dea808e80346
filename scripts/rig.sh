# shellcheck shell=bash
# Sourced by the scripts that build for other systems or run on them.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Downloads are kept outside the checkout, so that every clone shares them.
DOWNLOADS=${XDG_CACHE_HOME:-$HOME/.cache}/hermes-procid
cd "$ROOT"
mkdir -p "$DOWNLOADS" .cache

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# provide FOLDER COMMAND...: have `COMMAND... FOLDER` make FOLDER, unless an earlier run did.
provide() (
    local folder=$1
    shift
    exec 9>"$folder.lock"
    flock 9
    if [[ ! -e $folder/.complete ]]; then
        rm -rf "$folder"
        "$@" "$folder" >&2 9>&-
        touch "$folder/.complete"
    fi
)

# conda_create ARGUMENT... FOLDER
conda_create() {
    command -v micromamba >/dev/null || die "install micromamba, which fetches the toolchains"
    micromamba create --yes --quiet --root-prefix "$DOWNLOADS/mamba" --channel conda-forge \
        "${@:1:$#-1}" --prefix "${!#}" || die "micromamba could not install ${*:1:$#-1}"
}

# apt_install PACKAGE...: install those Debian packages that are missing.
apt_install() {
    dpkg --status "$@" >/dev/null 2>&1 && return
    ((EUID == 0)) || die "install these Debian packages first: $*"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}

# One release for which conda-forge has the standard library of all of these targets.
CROSS_RUST_VERSION=1.93.1
CROSS_RUST=$DOWNLOADS/rust-$CROSS_RUST_VERSION
PREBUILT_TARGETS=(
    {x86_64,aarch64}-unknown-linux-gnu {x86_64,aarch64}-apple-darwin
    x86_64-pc-windows-msvc aarch64-linux-android
)

# with_rust_for TARGET COMMAND...: run COMMAND with a toolchain that can compile for TARGET.
with_rust_for() (
    local target=$1 packages=(rust rust-src "${PREBUILT_TARGETS[@]/#/rust-std-}")
    shift
    provide "$CROSS_RUST" conda_create --no-deps "${packages[@]/%/=$CROSS_RUST_VERSION}"
    export PATH=$CROSS_RUST/bin:$PATH CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$ROOT/.cache/cross}
    unset PYO3_PYTHON
    if [[ ! -d $CROSS_RUST/lib/rustlib/$target ]]; then
        export RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std,panic_abort
    fi
    "$@"
)

# with_cross_tools COMMAND...: run COMMAND with maturin, and a python3 that has zig, on PATH.
with_cross_tools() {
    local tools=$ROOT/.cache/cross-tools
    if [[ ! $tools/stamp -nt pyproject.toml ]]; then
        python3 scripts/make_venv.py "$tools" cross
        touch "$tools/stamp"
    fi
    PATH=$tools/bin:$PATH "$@"
}

# build_wheel TARGET FOLDER [MATURIN_ARGUMENT...]: a release build, unless WHEEL_PROFILE is set.
build_wheel() {
    with_cross_tools with_rust_for "$1" \
        maturin build --profile "${WHEEL_PROFILE:-release}" --locked --target "$1" --out "${@:2}"
}
