"""Linux's ptrace, which holds a process at a chosen moment. A CONT does not end that hold."""

import contextlib
import os

from . import libc

_TRACEME, _ATTACH, _DETACH, _SYSCALL, _SEIZE = 0, 16, 17, 24, 0x4206
_STOP_AT_EXIT = 0x40


def trace_me():
    libc.call("ptrace", _TRACEME, 0, 0, 0)


def seize(pid, *, stop_at_exit=False):
    """Trace the process, and let it run."""
    libc.call("ptrace", _SEIZE, pid, 0, _STOP_AT_EXIT * stop_at_exit)


def step(pid):
    """Let a held process run to its next entry or exit of a system call."""
    libc.call("ptrace", _SYSCALL, pid, 0, 0)


def detach(pid):
    libc.call("ptrace", _DETACH, pid, 0, 0)


@contextlib.contextmanager
def held(pid):
    libc.call("ptrace", _ATTACH, pid, 0, 0)
    os.waitpid(pid, 0)
    try:
        yield
    finally:
        detach(pid)
