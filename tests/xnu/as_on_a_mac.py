"""A pytest plugin that takes from a test what only Linux has.

Under the model, Python, psutil and the programs are still Linux's. A test could pass by them, and
fail on a Mac. Tests that are marked `isolated` never run on a Mac, so they keep everything.
"""

import errno
import fcntl
import os
import re
import resource
import select
import signal
import socket
import sys

import psutil
import pytest

from support import actors, kernels

# What CPython 3.11 and psutil lack on macOS.
MISSING = {
    os: "pipe2 pidfd_open memfd_create eventfd waitid setresuid setresgid getresuid splice O_PATH "
    "sched_getaffinity sched_setaffinity",
    signal: "sigtimedwait sigwaitinfo pidfd_send_signal SIGRTMIN SIGRTMAX SIGPWR SIGSTKFLT",
    fcntl: "F_GETPIPE_SZ F_SETPIPE_SZ F_SETLEASE",
    resource: "prlimit",
    select: "POLLRDHUP",
    socket: "SO_PEERCRED SO_PASSCRED",
    psutil.Process: "rlimit cpu_affinity cpu_num ionice io_counters memory_maps",
}
_PATHS = r"(?<![\w.])(/proc/|/dev/shm|/dev/full|/bin/true|/bin/false)"
_NAMES = "|".join(" ".join(MISSING.values()).split())
LINUX_ONLY = re.compile(rf"{_PATHS}|\.({_NAMES})\b|RLIMIT_AS\b")

_TESTS = os.path.dirname(os.path.dirname(__file__))
_is_as_on_a_mac = False


def refuse_linux(text):
    asks_first = "psutil.LINUX" in str(text) or "hasattr(" in str(text)
    if not asks_first and (found := LINUX_ONLY.search(str(text))):
        pytest.fail(f"macOS has no {found[0]}: do without it, or mark the test `linux`")


def audit(event, arguments):
    if not _is_as_on_a_mac:
        return
    if event == "subprocess.Popen":
        refuse_linux(arguments[1])
    elif event in ("open", "os.listdir", "os.scandir") and is_called_by_a_test():
        refuse_linux(arguments[0])


def is_called_by_a_test():
    frame = sys._getframe(2)
    while frame and "pathlib" in frame.f_code.co_filename:
        frame = frame.f_back
    name = frame.f_code.co_filename if frame else ""
    return name.startswith(_TESTS) and name != __file__


sys.addaudithook(audit)


def never_sleeping(status):
    """xnu never sets the state `SSLEEP`, so psutil calls a waiting process "running"."""
    awake = dict.fromkeys([psutil.STATUS_SLEEPING, psutil.STATUS_DISK_SLEEP], psutil.STATUS_RUNNING)
    return lambda process: awake.get(found := status(process), found)


def is_zombie(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def blind_to_zombies(ask):
    """`getsid` and `getpgid` use `proc_find`, which does not find a zombie."""

    def as_xnu(pid):
        if pid and is_zombie(pid):
            raise ProcessLookupError(errno.ESRCH, os.strerror(errno.ESRCH))
        return ask(pid)

    return as_xnu


def checking_code(start):
    def checked(actor, code, **values):
        refuse_linux(code)
        start(actor, code, **values)

    return checked


def runs_on_a_mac(item):
    return all(mark == kernels.contained.mark for mark in item.iter_markers("isolated"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if not runs_on_a_mac(item):
        return (yield)
    with pytest.MonkeyPatch.context() as patch:
        for owner, names in MISSING.items():
            for name in names.split():
                patch.delattr(owner, name, raising=False)
        patch.setattr(psutil.Process, "status", never_sleeping(psutil.Process.status))
        patch.setattr(os, "getsid", blind_to_zombies(os.getsid))
        patch.setattr(os, "getpgid", blind_to_zombies(os.getpgid))
        patch.setattr(actors.Actor, "start", checking_code(actors.Actor.start))
        patch.setitem(globals(), "_is_as_on_a_mac", True)
        return (yield)
