"""The C library, for the Linux calls that `os` lacks."""

import ctypes
import os

PR_SET_PDEATHSIG, PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 1, 15, 36
_PIDFD_OPEN = 434


def call(name, *args):
    """Call a function that returns -1 and sets errno on failure."""
    words = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args]
    result = getattr(ctypes.CDLL(None, use_errno=True), name)(*words)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def prctl(option, *args):
    return call("prctl", option, *args, *[0] * (4 - len(args)))


def pidfd_open(pid):
    """A CPython that was built against old kernel headers has no `os.pidfd_open`."""
    return call("syscall", _PIDFD_OPEN, pid, 0)
