"""Calls and watches by the thousand leave descriptors, threads and memory where they were."""

import contextlib
import itertools
import os
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable

import psutil

import hermes_procid as procid

CALLS_PER_WATCH = 100
# In a whole run, a leak of 32 bytes in any one kind of call, or in each watch, exceeds this.
MEMORY_SLACK = 256 * 1024


def kinds_of_call(
    live: procid.Process, ended: procid.Process, witness: str
) -> list[Callable[[], object]]:
    pid, marker, start = live.pid, live.marker, procid.stable_start_time(live.pid)
    own = procid.Process(os.getpid())

    def raising(call: Callable[..., object], *arguments: object) -> None:
        with contextlib.suppress(ProcessLookupError, procid.UnverifiedProcessError):
            call(*arguments)

    return [
        lambda: procid.stable_start_time(pid),
        lambda: procid.process_marker(pid),
        lambda: procid.process_marker(witness=witness),
        lambda: str(procid.check(pid, marker, witness=witness)),
        lambda: procid.check(pid, "damaged").reason,
        lambda: procid.is_same_process(pid, start),
        lambda: procid.is_gone(ended.pid, ended.marker),
        lambda: procid.Process(pid).is_alive(),
        lambda: procid.Process.from_marker(pid, marker).close(),
        lambda: raising(procid.Process, ended.pid),
        lambda: raising(procid.Process.from_marker, pid, start),
        lambda: [child.is_alive() for child in own.children(recursive=True)],
        lambda: live.send_signal(0),
        lambda: live.wait_gone(0),
        lambda: ended.terminate_tree(),
        lambda: procid.supervised(["true"]),
        live.cmdline,
        live.parent,
    ]


def watch_and_cancel(live: procid.Process, ended: procid.Process, number: int) -> None:
    with live.on_exit(print) if number % 2 else procid.getppid_watch() as watch:
        assert watch.active
        fired = threading.Event()
        ended.on_exit(fired.set)
        assert fired.wait(60)


def usage_at_rest() -> dict[str, int]:
    """Threads end on their own time once nothing is watched, so wait for that."""
    own, deadline = psutil.Process(), time.monotonic() + 60
    while own.num_threads() > 1:
        assert time.monotonic() < deadline, f"{own.num_threads()} threads are left"
        time.sleep(0.01)
    return {"descriptors": own.num_fds(), "bytes": own.memory_info().rss}


def run(rounds: int) -> Counter[str]:
    children = [subprocess.Popen(["sleep", "86400"]) for _ in range(2)]
    live, ended = (procid.Process(child.pid) for child in children)
    children[1].kill()
    children[1].wait()

    def work(count: int) -> None:
        for number, call in zip(range(count), itertools.cycle(calls)):
            call()
            if number % CALLS_PER_WATCH == 0:
                watch_and_cancel(live, ended, number // CALLS_PER_WATCH)

    with tempfile.NamedTemporaryFile() as witness:
        calls = kinds_of_call(live, ended, witness.name)
        work(20_000)  # Allocators and caches reach their working size.
        before = usage_at_rest()
        work(rounds)
        growth = {name: amount - before[name] for name, amount in usage_at_rest().items()}
    assert growth["descriptors"] == 0 and growth["bytes"] <= MEMORY_SLACK, growth
    watches = len(range(0, rounds, CALLS_PER_WATCH))
    tally = Counter({"calls": rounds, "watches cancelled": watches, "watches fired": watches})
    tally.update({f"more {name}": amount for name, amount in growth.items()})
    return tally
