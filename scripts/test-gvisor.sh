#!/usr/bin/env bash
# test-gvisor.sh [PYTEST_ARGUMENT...]: run the self-test and part of the suite under gVisor, without
# a network. It tests what is installed in .venv, so start it through make.
# shellcheck source=scripts/rig.sh
source "$(dirname "$0")/rig.sh"

GVISOR=$DOWNLOADS/gvisor-debian-13

# Debian 13's runsc is one static file, so it runs on Debian 12 too. The system's sources stay as they are.
fetch_runsc() (
    mkdir -p "$1/lists/partial"
    cd "$1"
    keys=/usr/share/keyrings/debian-archive-keyring.gpg
    echo "deb [signed-by=$keys] http://deb.debian.org/debian trixie main" >sources.list
    apt=(apt-get -qq -o "Dir::Etc::SourceList=$1/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1/lists" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    "${apt[@]}" download runsc
    dpkg-deb --extract runsc_*.deb .
    rm -r lists runsc_*.deb
)

((EUID == 0)) || die "runsc needs root"
[[ -n ${RUNSC:-} ]] || provide "$GVISOR" fetch_runsc

# The sandbox sees this machine's files, and what it writes stays in its memory. The PID namespace
# takes all of gVisor with it when the script is ended.
sandboxed() {
    unshare --net --pid --fork --kill-child --mount-proc "${RUNSC:-$GVISOR/usr/bin/runsc}" \
        --network none --ignore-cgroups 'do' --cwd "$ROOT" "$@" < <(:) 2>&1 | cat
}

sandboxed .venv/bin/hermes-procid doctor
sandboxed .venv/bin/python -m hermes_procid.selftest
(($#)) || set -- tests/{identity,watch,running,pid_file}
sandboxed env "PYTHONPATH=$ROOT/scripts/gvisor" .venv/bin/python -m pytest -n 3 -rfE \
    -p no:cacheprovider -p gvisor_gaps -m "not slow" "$@"
