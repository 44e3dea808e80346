"""The C library, for the Linux calls that `os` lacks."""

import ctypes
import os
import signal
import sys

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


def stop_ignoring_reserved_signals():
    """GNU make starts its children with signals 32 and 33 ignored, which hides a death by them.

    The C library reserves both and refuses to change them, so this is the raw system call.
    """
    rt_sigaction = {"x86_64": 13, "aarch64": 134}[os.uname().machine]
    for number in (32, 33):
        action = ctypes.create_string_buffer(32)
        call("syscall", rt_sigaction, number, None, action, 8)
        if int.from_bytes(action.raw[:8], sys.byteorder) == signal.SIG_IGN:
            call("syscall", rt_sigaction, number, bytes(32), None, 8)
