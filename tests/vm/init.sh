#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: it mounts the host's files as the root and hands over to boot.sh.
set -eu
export PATH=/bin

# Nothing here may run on a real machine, least of all the trap.
[ $$ = 1 ]
/bin/busybox --install -s /bin
trap 'poweroff -f' EXIT

mkdir -p /proc /host /layer /new
mount -t proc proc /proc
depmod
for module in virtio_pci virtio_blk 9pnet_virtio 9p overlay crc32c_generic ext4; do
    modprobe $module
done

virtio=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $virtio,ro,cache=loose host /host
mount -t tmpfs tmpfs /layer
mkdir /layer/upper /layer/work
mount -t overlay -o lowerdir=/host,upperdir=/layer/upper,workdir=/layer/work overlay /new

# Not chroot: the kernel gives no user namespace to a process inside one.
cd /new
mount --move /proc proc
mount -t sysfs sysfs sys
mount -t devtmpfs devtmpfs dev
ln -s /proc/self/fd dev/fd
mkdir dev/shm
mount -t tmpfs tmpfs dev/shm
mount -t tmpfs tmpfs run
mkdir -m 1777 run/tmp run/shared run/disk
mount -t 9p -o $virtio shared run/shared
mount -t ext4 dev/vda run/disk
cp /bin/busybox run/
ip link set lo up
exec switch_root /new /bin/bash /run/shared/checkout/tests/vm/boot.sh
