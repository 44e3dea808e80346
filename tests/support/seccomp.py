"""Seccomp filters. One lasts for the calling thread and all that it starts, so use it in an
isolated test, a fork or an actor."""

import ctypes
import os
import struct

from . import libc

_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _MODE_FILTER = 22, 38, 2
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_KILL_PROCESS, _ERRNO, _ALLOW = 0x80000000, 0x50000, 0x7FFF0000

_NUMBERS = {
    "fcntl": {"x86_64": 72, "aarch64": 25},
    "fstatfs": {"x86_64": 138, "aarch64": 44},
    "kill": {"x86_64": 62, "aarch64": 129},
    "pidfd_open": {"x86_64": 434, "aarch64": 434},
    "pidfd_send_signal": {"x86_64": 424, "aarch64": 424},
}


def refuse(name, error, *, second_argument=None):
    """Make the system call fail with `error`: always, or only with that second argument."""
    _install(name, _ERRNO | error, second_argument)


def forbid(name, *, second_argument=None):
    """Make the system call kill its caller with SIGSYS, as old Android does."""
    _install(name, _KILL_PROCESS, second_argument)


def _install(name, action, second_argument):
    # Pairs of an offset in `struct seccomp_data` and the value that must be there.
    conditions = [(0, _NUMBERS[name][os.uname().machine])]
    if second_argument is not None:
        conditions.append((24, second_argument))
    program = []
    for offset, value in conditions:
        program += [(_LOAD, 0, 0, offset), (_JUMP_IF_EQUAL, 1, 0, value), (_RETURN, 0, 0, _ALLOW)]
    program.append((_RETURN, 0, 0, action))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1)
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    libc.prctl(_PR_SET_SECCOMP, _MODE_FILTER, header)
