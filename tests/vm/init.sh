#!/bin/bash
# The guest's first process. /run/shared is a folder of the host's, and /run/disk outlasts a reboot.
set -eu

# Nothing here may run on a real machine, least of all the trap.
[[ $$ == 1 && -v hermes_procid_guest ]]
trap 'sync; /busybox poweroff -f' EXIT

cd -P /run/checkout
export PATH=$PWD/.venv/bin:/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
ln -s /proc/self/fd /dev/fd
mkdir -m 1777 /dev/shm
mkdir /dev/pts
mount -t devpts devpts /dev/pts
/busybox depmod
/busybox modprobe -a virtio_pci virtio_blk 9pnet_virtio 9p crc32c_generic ext4 loop overlay
mount -t 9p -o trans=virtio shared /run/shared
mount -t ext4 /dev/vda /run/disk
/busybox ip link set lo up

# stage NAME PYTEST_ARGUMENT...
stage() {
    echo "Stage '$1' on Linux $(uname -r)"
    # A test that needs namespaces may not skip under CI=true. Emulation is slow.
    if CI=true setsid --wait python -m pytest --color=no --timeout 1200 "${@:2}" </dev/null; then
        touch "/run/shared/$1.passed"
    fi
}

if [[ ! -e /run/disk/rebooted ]]; then
    mapfile -t arguments < <(grep . /run/shared/arguments)
    # The Hermes tests install it from a registry, and need the network for that.
    stage suite -n 2 --ignore tests/hermes --ignore tests/vm "${arguments[@]}"
    stage clock -v tests/vm/clock_steps.py
    stage before-reboot -v tests/vm/reboot.py -k before
    touch /run/disk/rebooted
    sync
    /busybox reboot -f
else
    stage after-reboot -v tests/vm/reboot.py -k after
fi
