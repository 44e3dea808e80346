"""Console events and a sleeping child, for the tests of Windows."""

import ctypes

import pytest

import hermes_procid as hp

from .waiting import PATIENCE

every_wrapper = pytest.mark.parametrize(
    "wrap", [hp.supervised, hp.contained], ids=["supervise", "run"]
)

CTRL_C, CTRL_BREAK, CTRL_CLOSE, CTRL_LOGOFF = 0, 1, 2, 5

# For an actor, which is given `flags`.
SPAWN_A_SLEEPER = """
    argv = [sys._base_executable, "-ISc", "import time; print(flush=True); time.sleep(300)"]
    sleeper = subprocess.Popen(argv, stdout=PIPE, creationflags=flags)
    sleeper.stdout.readline() and sleeper.pid
"""


def deliver(event, pid):
    """Give one process a console event as Windows does, on a new thread, and wait for its handlers.

    `GenerateConsoleCtrlEvent` can neither aim at one process nor make a logoff.
    """
    import _winapi

    process = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, pid)
    create = ctypes.WinDLL("kernel32").CreateRemoteThread
    create.argtypes, create.restype = [ctypes.c_void_p] * 7, ctypes.c_void_p
    routine = ctypes.cast(ctypes.WinDLL("kernelbase").CtrlRoutine, ctypes.c_void_p)
    thread = create(process, None, 0, routine, event, 0, None)
    assert _winapi.WaitForSingleObject(thread, int(PATIENCE * 1000)) == _winapi.WAIT_OBJECT_0
    _winapi.CloseHandle(thread)
    _winapi.CloseHandle(process)
