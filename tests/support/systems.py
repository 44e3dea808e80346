"""Run a function as another Linux system, or a more restricted one, would. For isolated tests."""

import ctypes
import os
import struct
from pathlib import Path

from . import libc, namespaces
from .forks import in_fork
from .isolation import unavailable

NOBODY = 65534
_CAPABILITY_VERSION_3 = 0x20080522
_PID_FS_MAGIC = 0x50494446


def on_system(function, *args, boot, machine, **options):
    """Call `function` in a fork that sees this boot id and machine id: a hex digit, or None."""

    def there():
        libc.call("unshare", namespaces.NEWNS)
        if boot:
            namespaces.fake_file(namespaces.BOOT_ID, "-".join(boot * n for n in (8, 4, 4, 4, 12)))
        else:
            hide(Path(namespaces.BOOT_ID).parent)
        hide("/etc")
        if machine:
            Path("/etc/machine-id").write_text(machine * 32 + "\n")
        return function(*args, **options)

    return in_fork(there)


def hide(folder):
    namespaces.mount("tmpfs", folder)


def shift_boot_clock(nanoseconds):
    """Put the caller's future children in a time namespace. The caller stays where it is."""
    libc.call("unshare", namespaces.NEWTIME)
    Path("/proc/self/timens_offsets").write_text(
        "boottime {} {}".format(*divmod(nanoseconds, 10**9))
    )


def require_time_namespaces():
    if not os.path.exists("/proc/self/ns/time"):
        unavailable("this kernel has no time namespaces")


def become_stranger():
    """Lose the right to inspect or signal the test's other processes, as far as that can be done.

    Root becomes another user. A user namespace has only one user, who drops every capability: that
    is enough for `hidepid`, and leaves signals allowed.
    """
    try:
        os.setresuid(NOBODY, NOBODY, NOBODY)
    except OSError:
        libc.call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))


def has_pidfs():
    """Whether pidfds have unique inodes, found without the library."""
    try:
        pidfd = libc.pidfd_open(os.getpid())
    except OSError:
        return False
    statfs = ctypes.create_string_buffer(256)
    libc.call("fstatfs", pidfd, statfs)
    os.close(pidfd)
    return struct.unpack_from("l", statfs)[0] == _PID_FS_MAGIC
