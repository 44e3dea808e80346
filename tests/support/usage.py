"""What a process takes from the system."""

import contextlib
import os
import time
from pathlib import Path

import psutil


def descriptors():
    """How many this process has open: handles, on Windows."""
    own = psutil.Process()
    return own.num_handles() if os.name == "nt" else own.num_fds()


@contextlib.contextmanager
def spare_descriptors(count):
    """Leave this process exactly `count` free descriptors. POSIX only."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    taken = []
    try:
        with contextlib.suppress(OSError):
            while True:
                taken.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(count):
            os.close(taken.pop())
        yield
    finally:
        for descriptor in taken:
            os.close(descriptor)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def falls_asleep(*pids):
    """Whether there comes a stretch of over a second in which none of their threads runs. Linux."""

    def activity():
        threads = [thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir()]
        # A thread that spins is seen by its state, one that wakes by its count of switches.
        lines = [line for each in threads for line in (each / "status").read_text().splitlines()]
        return [line for line in lines if line.startswith("State") or "ctxt_switches" in line]

    for _ in range(10):
        before = activity()
        time.sleep(1.2)
        if activity() == before and "running" not in str(before):
            return True
    return False
