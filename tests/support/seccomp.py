"""Seccomp filters. One lasts for the calling thread and all that it starts, so use it in an
isolated test, a fork or an actor."""

import ctypes
import errno
import os
import struct

from . import libc

_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _MODE_FILTER = 22, 38, 2
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_KILL_PROCESS, _ERRNO, _ALLOW = 0x80000000, 0x50000, 0x7FFF0000

# On x86_64 and on aarch64.
_NUMBERS = {
    "accept": (43, 202),
    "accept4": (288, 242),
    "bind": (49, 200),
    "connect": (42, 203),
    "fcntl": (72, 25),
    "fstatfs": (138, 44),
    "getpeername": (52, 205),
    "getsockname": (51, 204),
    "getsockopt": (55, 209),
    "kcmp": (312, 272),
    "kill": (62, 129),
    "listen": (50, 201),
    "pidfd_open": (434, 434),
    "pidfd_send_signal": (424, 424),
    "prctl": (157, 167),
    "ptrace": (101, 117),
    "recvmmsg": (299, 243),
    "sendmmsg": (307, 269),
    "sendto": (44, 206),
    "setsockopt": (54, 208),
    "shutdown": (48, 210),
}


def refuse(call, error, *, first_argument=None, second_argument=None):
    """Make the system call, a name or a number, fail: always, or only with those arguments."""
    _install(call, _ERRNO | error, [first_argument, second_argument])


def forbid(call, *, second_argument=None):
    """Make the system call kill its caller with SIGSYS, as old Android does."""
    _install(call, _KILL_PROCESS, [None, second_argument])


def as_codex():
    """What Codex's sandbox refuses when it allows no network, even on a socket pair."""
    calls = "connect accept accept4 bind listen getpeername getsockname shutdown sendto sendmmsg "
    for call in (calls + "recvmmsg getsockopt setsockopt ptrace").split():
        refuse(call, errno.EPERM)


def as_lambda():
    """What AWS Lambda refuses."""
    for option in (libc.PR_SET_CHILD_SUBREAPER, libc.PR_SET_PDEATHSIG):
        refuse("prctl", errno.EPERM, first_argument=option)


def _install(call, action, arguments):
    if isinstance(call, str):
        call = _NUMBERS[call][["x86_64", "aarch64"].index(os.uname().machine)]
    # Pairs of an offset in `struct seccomp_data` and the value that must be there.
    conditions = [(0, call)]
    conditions += [(16 + 8 * at, value) for at, value in enumerate(arguments) if value is not None]
    program = []
    for offset, value in conditions:
        program += [(_LOAD, 0, 0, offset), (_JUMP_IF_EQUAL, 1, 0, value), (_RETURN, 0, 0, _ALLOW)]
    program.append((_RETURN, 0, 0, action))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1)
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    libc.prctl(_PR_SET_SECCOMP, _MODE_FILTER, header)
