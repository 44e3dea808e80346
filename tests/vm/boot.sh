#!/bin/bash
# What the guest runs, as its first process. /run/shared is a folder of the host's.
set -eu

# Nothing here may run on a real machine, least of all the trap.
grep -qw hermes_procid_guest /proc/cmdline
trap 'sync; /run/busybox poweroff -f' EXIT

cd -P /run/shared/checkout
export PATH=$PWD/.venv/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root TMPDIR=/run/tmp LANG=C.UTF-8

# stage NAME PYTEST_ARGUMENT...
stage() {
    echo "Stage '$1' on Linux $(uname -r)"
    # A test that needs namespaces may not skip under CI=true. Emulation is slow.
    if CI=true setsid --wait python -m pytest --color=no --timeout 1200 "${@:2}" </dev/null; then
        touch "/run/shared/$1.passed"
    fi
}

if [[ ! -e /run/shared/rebooted ]]; then
    mapfile -t arguments < <(grep . /run/shared/arguments)
    # The Hermes tests install it from a registry, and need the network for that.
    stage suite -n 3 --ignore tests/hermes --ignore tests/vm "${arguments[@]}"
    stage clock -v tests/vm/clock_steps.py
    stage before-reboot -v tests/vm/reboot.py -k before
    touch /run/shared/rebooted
    sync
    /run/busybox reboot -f
else
    stage after-reboot -v tests/vm/reboot.py -k after
fi
