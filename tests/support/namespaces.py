"""Private Linux namespaces, and the faults that can be staged only inside them."""

import os
import re
import shutil
import socket
import struct
import tempfile
from pathlib import Path

from . import libc

NEWTIME, NEWNS, NEWUSER, NEWPID, NEWNET = 0x80, 0x20000, 0x10000000, 0x20000000, 0x40000000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1

# A prefix for an argv: the command is PID 1 of a container, and dies with the prefix's process.
CONTAINER = ("unshare", "--pid", "--fork", "--mount-proc", "--kill-child")
BOOT_ID = "/proc/sys/kernel/random/boot_id"

_scratch = None
_real_stat = None


def unshare():
    """Leave the machine's namespaces. The next child is PID 1, and calls `furnish`."""
    uid, gid = os.geteuid(), os.getegid()
    libc.call("unshare", NEWNS | NEWPID | NEWNET | (NEWUSER if uid else 0))
    if uid:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {uid} 1")
        Path("/proc/self/gid_map").write_text(f"0 {gid} 1")
    libc.call("mount", None, b"/", None, _MS_REC | _MS_PRIVATE, None)


def furnish(folder):
    """Give the new namespaces a /proc and a loopback. Fake files are kept in `folder`."""
    global _scratch, _real_stat
    _scratch = folder
    mount("proc", "/proc")
    _real_stat = Path("/proc/stat").read_text()
    with socket.socket() as any_socket:
        request = struct.pack("16sH22x", b"lo", _IFF_UP)
        libc.call("ioctl", any_socket.fileno(), _SIOCSIFFLAGS, request)


def mount(kind, target, options=""):
    """Mount a new file system, such as "proc" or "tmpfs", over `target`."""
    _require_isolation()
    libc.call("mount", b"none", os.fsencode(target), kind.encode(), 0, options.encode())


def overlay(target):
    """Mount an overlayfs over `target`, whose present files become the lower layer."""
    layers = Path(tempfile.mkdtemp(dir=scratch()))
    mount("tmpfs", layers)
    for name in ("lower", "upper", "work"):
        (layers / name).mkdir()
    for name in os.listdir(target):
        shutil.move(Path(target, name), layers / "lower")
    mount(
        "overlay", target, f"lowerdir={layers}/lower,upperdir={layers}/upper,workdir={layers}/work"
    )


def bind(source, target):
    _require_isolation()
    libc.call("mount", os.fsencode(source), os.fsencode(target), None, _MS_BIND | _MS_REC, None)


def fake_file(path, text):
    """Make the existing file `path` read as `text`."""
    with tempfile.NamedTemporaryFile("w", dir=scratch(), delete=False) as fake:
        fake.write(text)
    os.chmod(fake.name, 0o644)
    bind(fake.name, path)


def shift_btime(seconds):
    """Show the boot time `seconds` away from the true one, as a step of the clock does."""
    _require_isolation()
    shifted = re.sub(r"(?m)(?<=^btime )\d+", lambda old: str(int(old[0]) + seconds), _real_stat)
    fake_file("/proc/stat", shifted)


def next_pid(pid):
    """Give `pid`, which must be free, to the next process or thread."""
    _require_isolation()
    Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))


def scratch():
    """A folder that is removed after the test, from outside the test's mounts."""
    _require_isolation()
    return _scratch


def _require_isolation():
    assert _scratch, "this would change the whole machine: mark the test `isolated`"
