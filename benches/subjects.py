"""The processes that are measured against. Only for a job that runs `privately`."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator

import psutil

from support.family import wait_until

LARGE = 100_000_000
FLOOD = ["head", "-c", str(LARGE), "/dev/zero"]

_THREADS = """
import sys, threading
for _ in range(int(sys.argv[1]) - 1):
    threading.Thread(target=threading.Event().wait).start()
print(flush=True)
threading.Event().wait()
"""
_TREE = """
branch() { for _ in 1 2 3 4 5 6 7 8 9; do sleep 600 & done; wait; }
for _ in $(seq "$1"); do branch & done
wait
"""


def under_tini(command: list[str]) -> list[str]:
    """As a subreaper that signals the command's group, and ends it with its own parent."""
    return ["tini", "-s", "-g", "-p", "SIGTERM", "--", *command]


def sleeper() -> int:
    return os.posix_spawnp("sleep", ["sleep", "600"], os.environ)


def settle(processes: list[psutil.Process]) -> None:
    for process in processes:
        wait_until(lambda process=process: process.status() == psutil.STATUS_SLEEPING)


@contextlib.contextmanager
def crowd(size: int) -> Iterator[None]:
    """Unrelated, sleeping processes."""
    pids = [sleeper() for _ in range(size)]
    settle([psutil.Process(pid) for pid in pids])
    yield
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def threaded(threads: int) -> int:
    argv = [sys.executable, "-I", "-S", "-c", _THREADS, str(threads)]
    process = subprocess.Popen(argv, stdout=subprocess.PIPE)
    assert process.stdout and process.stdout.readline()
    return process.pid


def tree_command(descendants: int) -> list[str]:
    """A tree in branches of ten: a shell and its nine children."""
    return ["sh", "-c", _TREE, "sh", str(descendants // 10)]


def tree(descendants: int) -> int:
    root = os.posix_spawnp("sh", tree_command(descendants), os.environ)
    await_tree(root, descendants)
    return root


def await_tree(pid: int, descendants: int) -> None:
    root = psutil.Process(pid)

    def is_grown() -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            names = [member.name() for member in root.children(recursive=True)]
            return names.count("sleep") == descendants * 9 // 10
        return False

    wait_until(is_grown)
    settle(root.children(recursive=True))


def reap_all() -> None:
    """Wait for every process in the namespace."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
