#!/usr/bin/env bash
# test-vm.sh [PYTEST_ARGUMENT...]: tests on kernel 6.1, then real clock steps and a reboot.
#
# The guest has no network. Its root is in memory, and tests/vm/init.sh says what it runs.
# shellcheck source=scripts/rig.sh
source "$(dirname "$0")/rig.sh"

GUEST=$DOWNLOADS/guest
UNUSED=(.venv/bin/{maturin,ruff} 'site-packages/*mypy*' site-packages/{debugpy,jedi,pip} '*.opt-?.pyc')

# The whole suite is too slow under emulation. These files are the ones that depend on telling
# processes apart, which this kernel must do without pidfs. The tests that restrict a kernel further
# are left out, and arguments replace the whole choice.
(($#)) || set -- -k "not no_pidfd and not no_children_files and not 30_seconds" \
    tests/identity/test_{containers,machine_id,pid_reuse,verdicts}.py \
    tests/process/test_{no_signal_to_strangers,pinning,races,tags}.py \
    tests/running/test_wrapper.py tests/supervise/test_supervised.py \
    tests/tree/test_terminate_tree.py tests/watch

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

# Print the paths of all that the guest needs from this machine, but for shared libraries.
list_files() {
    dpkg --listfiles bash coreutils dash e2fsprogs grep gzip mount procps util-linux |
        grep '^/.*bin/'
    printf '%s\n' /etc/{passwd,group,mke2fs.conf} /usr/lib/locale/C.utf8 "$ROOT/.venv"
    git ls-files | sed "s|^|$ROOT/|"
    find "$ROOT/tests" -name __pycache__
    .venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))' |
        xargs -I {} find {} -mindepth 1 -maxdepth 1 \
            ! -name site-packages ! -name test ! -name 'config-*'
    find "$(sed -n 's/^home = //p' .venv/pyvenv.cfg)" -maxdepth 1 -name 'python*'
}

# make_root FOLDER: the guest's files, at the paths that they have here.
make_root() (
    mkdir -p "$1"/{usr/{bin,sbin,lib,lib64},dev,proc,sys,root,run/{disk,shared},tmp}
    chmod 1777 "$1/tmp"
    ln --symbolic --target-directory "$1" usr/{bin,sbin,lib,lib64}
    # Unpacking is slow under emulation, so the large tools that no test there uses stay behind.
    list_files | cut -c 2- |
        tar --create --directory / "${UNUSED[@]/#/--exclude=}" --files-from - |
        tar --extract --keep-directory-symlink --directory "$1"
    list_files | xargs -I {} find {} -type f '(' -executable -o -name '*.so' ')' |
        { xargs --delimiter '\n' ldd 2>/dev/null || true; } |
        grep -oP '/\S+(?= \(0x)' | xargs realpath --no-symlinks | sed 's|^/lib|/usr/lib|' |
        sort --unique | xargs cp --force --parents --target-directory "$1"
    printf '%032d\n' 7 >"$1/etc/machine-id"
    install tests/vm/init.sh "$1/init"
    install "$GUEST/bin/busybox" "$1/busybox"
    ln --symbolic "$ROOT" "$1/run/checkout"
    cd "$GUEST"
    cp --recursive --parents --target-directory "$1/usr" \
        lib/modules/*/kernel/{drivers/{virtio,block/{loop,virtio_blk}.ko},net/9p} \
        lib/modules/*/kernel/{crypto/crc32c_generic.ko,lib/crc16.ko} \
        lib/modules/*/kernel/fs/{9p,ext4,fscache,jbd2,mbcache.ko,netfs,overlayfs}
)

provide "$GUEST" unpack_guest

run=$(mktemp --directory)
trap 'rm -rf "$run"' EXIT
# Compiling the tests is far quicker here.
.venv/bin/python -m pytest --collect-only --ignore tests/hermes >"$run/collected" ||
    die "$(tail -n 30 "$run/collected")"
make_root "$run/root"
(cd "$run/root" && find . | ./busybox cpio -o -H newc 2>/dev/null) >"$run/initramfs.cpio"
PATH=$PATH:/usr/sbin mkfs.ext4 -q "$run/disk" 16M >/dev/null
mkdir "$run/shared"
printf '%s\n' "$@" >"$run/shared/arguments"

libraries=$GUEST/usr/lib/x86_64-linux-gnu
LD_LIBRARY_PATH=$libraries:$GUEST/lib/x86_64-linux-gnu QEMU_MODULE_DIR=$libraries/qemu \
    timeout --foreground 3h "$GUEST/usr/bin/qemu-system-x86_64" \
    -L "$GUEST/usr/share/qemu" -L "$GUEST/usr/share/seabios" \
    -accel tcg -cpu Nehalem -smp 2 -m 8G -nodefaults -nic none -display none -serial stdio \
    -kernel "$GUEST"/boot/vmlinuz-* -initrd "$run/initramfs.cpio" \
    -append "console=ttyS0 loglevel=1 mitigations=off hermes_procid_guest=1" \
    -drive "file=$run/disk,format=raw,if=virtio" \
    -virtfs "local,path=$run/shared,mount_tag=shared,security_model=none" </dev/null

for stage in suite clock before-reboot after-reboot; do
    [[ -e $run/shared/$stage.passed ]] || die "the stage '$stage' did not pass in the guest"
done
echo "Every stage passed in the guest."
