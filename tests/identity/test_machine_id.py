"""Which machine id counts: a host's, a container image's, and what stands in for one on WSL."""

import os
import subprocess
from pathlib import Path

import pytest

import hermes_procid as hp
from support import libc, namespaces
from support.forks import in_fork

pytestmark = [pytest.mark.linux("/etc/machine-id"), pytest.mark.isolated]

WSL = "5.15.167.4-microsoft-standard-WSL2\n"


def booted(boot, furnish, function, *args):
    """Call `function` in a fork that has this boot id, and the mounts that `furnish` makes."""

    def there():
        libc.call("unshare", namespaces.NEWNS)
        namespaces.fake_file(namespaces.BOOT_ID, boot * 32)
        furnish()
        return function(*args)

    return in_fork(there)


def after_a_reboot(writer, reader):
    marker = booted("1", writer, hp.process_marker, os.getpid())
    return booted("2", reader, lambda pid: hp.check(pid, marker).reason, os.getpid())


def mount_at(kind, target):
    """Mount an empty file system of that kind."""
    options = ""
    if kind == "overlay":
        namespaces.mount("tmpfs", target)
        layers = [Path(target, name) for name in ("lower", "upper", "work")]
        for layer in layers:
            layer.mkdir()
        options = "lowerdir={},upperdir={},workdir={}".format(*layers)
    namespaces.mount(kind, target, options)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("tmpfs", "rebooted"), ("overlay", "other_system"), ("ramfs", "other_system")],
)
def test_in_a_container_an_id_counts_only_on_a_local_file_system(kind, expected):
    def same_id():
        mount_at(kind, "/etc")
        Path("/etc/machine-id").write_text("a" * 32 + "\n")

    assert after_a_reboot(same_id, same_id) == expected


@pytest.fixture
def root(tmp_path):
    """Make a root file system, and return the function that enters it as a kernel of `release`."""

    def make(name, kind, release=WSL):
        (folder := tmp_path / name).mkdir()
        if kind == "ext4":
            image = tmp_path / f"{name}.img"
            subprocess.run(["/sbin/mkfs.ext4", "-q", image, "1M"], capture_output=True, check=True)
            if subprocess.run(["mount", "-o", "loop", image, folder]).returncode:
                pytest.skip("a disk image can be mounted only by the real root, with a loop device")
        else:
            mount_at(kind, folder)
        (folder / "proc").mkdir()

        def enter():
            namespaces.fake_file("/proc/sys/kernel/osrelease", release)
            namespaces.bind("/proc", folder / "proc")
            os.chroot(folder)

        return enter

    return make


def test_a_wsl_distribution_without_an_id_knows_its_own_earlier_boot(root):
    ubuntu, debian = root("ubuntu", "ext4"), root("debian", "ext4")
    assert after_a_reboot(ubuntu, ubuntu) == "rebooted"
    assert after_a_reboot(ubuntu, debian) == "other_system"


@pytest.mark.parametrize(("kind", "release"), [("overlay", WSL), ("tmpfs", WSL), ("ext4", "6.1.0")])
def test_no_other_root_stands_in_for_a_machine_id(root, kind, release):
    system = root("root", kind, release)
    assert after_a_reboot(system, system) == "other_system"
