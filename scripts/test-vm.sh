#!/usr/bin/env bash
# test-vm.sh [PYTEST_ARGUMENT...]: the suite on kernel 6.1, then real clock steps and a reboot.
#
# The guest has no network. It sees this machine's files read-only, under a layer in memory.
# tests/vm/init.sh mounts them, and tests/vm/boot.sh says what runs at each boot.
# shellcheck source=scripts/rig.sh
source "$(dirname "$0")/rig.sh"

GUEST=$DOWNLOADS/guest

# QEMU is unpacked, not installed: apt would remove a newer qemu-utils to make room for it.
unpack_guest() {
    local kernel missing deb
    ((EUID != 0)) || apt-get update -qq
    kernel=$(apt-cache depends linux-image-amd64 | grep -om1 'linux-image-6\.1\..*') ||
        die "the guest's kernel comes from Debian 12, and apt does not offer it"
    mapfile -t missing < <(apt-get --simulate install --no-install-recommends qemu-system-x86 |
        awk '/^Inst/ { print $2 }')
    mkdir -p "$1/debs"
    cd "$1/debs"
    apt-get -qq -o APT::Sandbox::User=root download "$kernel" busybox-static seabios \
        qemu-system-{x86,common,data} "${missing[@]}"
    for deb in *.deb; do
        dpkg --extract "$deb" "$1"
    done
    rm -r "$1/debs"
}

# make_initramfs FOLDER: print an archive of busybox, init.sh and the modules that it loads.
make_initramfs() (
    install -D tests/vm/init.sh "$1/init"
    install -D "$GUEST/bin/busybox" "$1/bin/busybox"
    cd "$GUEST"
    cp --recursive --parents --target-directory "$1" \
        lib/modules/*/kernel/{drivers/{virtio,block/virtio_blk.ko},net/9p} \
        lib/modules/*/kernel/{crypto/crc32c_generic.ko,lib/crc16.ko} \
        lib/modules/*/kernel/fs/{9p,ext4,fscache,jbd2,mbcache.ko,netfs,overlayfs}
    cd "$1"
    find . | bin/busybox cpio -o -H newc 2>/dev/null
)

provide "$GUEST" unpack_guest

run=$(mktemp --directory)
trap 'rm -rf "$run"' EXIT
make_initramfs "$run/initramfs" >"$run/initramfs.cpio"
PATH=$PATH:/usr/sbin mkfs.ext4 -q "$run/disk" 16M >/dev/null
mkdir "$run/shared"
ln -s "$ROOT" "$run/shared/checkout"
printf '%s\n' "$@" >"$run/shared/arguments"

libraries=$GUEST/usr/lib/x86_64-linux-gnu
LD_LIBRARY_PATH=$libraries:$GUEST/lib/x86_64-linux-gnu QEMU_MODULE_DIR=$libraries/qemu \
    timeout --foreground 3h "$GUEST/usr/bin/qemu-system-x86_64" \
    -L "$GUEST/usr/share/qemu" -L "$GUEST/usr/share/seabios" \
    -accel tcg -cpu Nehalem -smp 2 -m 6G -nodefaults -nic none -display none -serial stdio \
    -kernel "$GUEST"/boot/vmlinuz-* -initrd "$run/initramfs.cpio" \
    -append "console=ttyS0 loglevel=1 mitigations=off hermes_procid_guest" \
    -drive "file=$run/disk,format=raw,if=virtio" \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -virtfs "local,path=$run/shared,mount_tag=shared,security_model=none" </dev/null

for stage in suite clock before-reboot after-reboot; do
    [[ -e $run/shared/$stage.passed ]] || die "the stage '$stage' did not pass in the guest"
done
echo "Every stage passed in the guest."
