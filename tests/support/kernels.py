"""Runs a test on this system as it is, and again on kernels that offer less.

Import `kernel` into the test module, and put `every_kernel` on the test.
"""

import contextlib
import ctypes
import errno
import os
import socket
import struct
import sys

import pytest

from . import libc, seccomp
from .forks import fork

# For tests that are meant for every system, but whose signals must not get out on Linux.
contained = (
    pytest.mark.isolated("and without them on other systems")
    if sys.platform == "linux"
    else pytest.mark.skipif(False, reason="")
)
every_kernel = pytest.mark.usefixtures("kernel")

_SECCOMP = {"x86_64": 317, "aarch64": 277}
# The calls that look a path up, each with the place of the path among its arguments.
_PATH_ARGUMENT = {
    "x86_64": {2: 0, 4: 0, 21: 0, 257: 1, 262: 1, 269: 1, 332: 1, 439: 1},
    "aarch64": {48: 1, 56: 1, 79: 1, 291: 1, 439: 1},
}
_SET_FILTER, _NEW_LISTENER, _NOTIFY, _GO_ON = 1, 8, 0x7FC00000, 1
_LOAD, _IS, _RETURN, _ALLOW = 0x20, 0x15, 0x06, 0x7FFF0000
_RECEIVE, _SEND = 0xC0502100, 0xC0182101


def refuse_pidfd():
    seccomp.refuse("pidfd_open", errno.ENOSYS)
    seccomp.refuse("pidfd_send_signal", errno.ENOSYS)


def hide_children_files():
    """From now on no file named `children` exists, for this process and all that it starts.

    No mount can hide a file of every future process, so seccomp asks a judge about each path.
    """
    machine = os.uname().machine
    calls = _PATH_ARGUMENT[machine]
    tests = [step for number in calls for step in [(_IS, 0, 1, number), (_RETURN, 0, 0, _NOTIFY)]]
    steps = [(_LOAD, 0, 0, 0), *tests, (_RETURN, 0, 0, _ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    header = struct.pack("HP", len(steps), ctypes.addressof(code))
    # The judge is forked before the filter exists. Under it, the judge would wait for its own
    # answer whenever its interpreter looked up a path, as a free-threaded one's allocator does.
    ours, judges = socket.socketpair()
    with ours, judges:
        if (child := fork()) == 0:
            try:
                os.setsid()
                if fork() == 0:
                    _judge_paths(socket.recv_fds(judges, 1, 1)[1][0], calls)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        listener = libc.call("syscall", _SECCOMP[machine], _SET_FILTER, _NEW_LISTENER, header)
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))
        ours.sendmsg([b"."], [rights])
    os.close(listener)
    assert not os.path.exists("/proc/thread-self/children")


def _judge_paths(listener, calls):
    while True:
        request, path = ctypes.create_string_buffer(80), ctypes.create_string_buffer(256)
        with contextlib.suppress(FileNotFoundError):  # The asker was interrupted, or has died.
            libc.call("ioctl", listener, _RECEIVE, request)
            ticket, pid, number, *arguments = struct.unpack("QI4xi12x6Q", request)
            here = struct.pack("PN", ctypes.addressof(path), 255)
            there = struct.pack("PN", arguments[calls[number]], 255)
            with contextlib.suppress(OSError):
                libc.call("process_vm_readv", pid, here, 1, there, 1, 0)
            hidden = os.path.basename(path.value) == b"children"
            answer = (-errno.ENOENT, 0) if hidden else (0, _GO_ON)
            libc.call("ioctl", listener, _SEND, struct.pack("Q8xiI", ticket, *answer))


RESTRICTIONS = {"no_pidfd": refuse_pidfd, "no_children_files": hide_children_files}
_REPEATED = [
    pytest.mark.linux("pidfds and `children` files"),
    pytest.mark.isolated,
    pytest.mark.slow,
]


def model_without(monkeypatch, *calls):
    """Have the model of macOS refuse these calls, to this process and all that it starts."""
    monkeypatch.setenv("XNU_WITHOUT", ",".join(calls))


@pytest.fixture(
    params=[
        "as_is",
        *(pytest.param(name, marks=_REPEATED) for name in RESTRICTIONS),
        pytest.param("sandboxed_macos", marks=[pytest.mark.macos, pytest.mark.isolated]),
    ]
)
def kernel(request, monkeypatch):
    if request.param == "sandboxed_macos":
        model_without(monkeypatch, "kern.proc.all", "proc_pidinfo")
    if request.param in RESTRICTIONS:
        RESTRICTIONS[request.param]()
