"""How closely the limits hold, and what they cost."""

import random
import resource
import statistics
import sys
import time
from subprocess import DEVNULL, PIPE

import psutil
import subjects
from method import elapsed, interleave, privately
from table import OURS, Row

import hermes_procid as hp

MIB = 2**20
MAX_MEMORY = 500 * MIB
MAX_OUTPUT = 10 * MIB
IDLE_SECONDS = 5

# It waits first, so that it starts at any point between two samples. It stops at 2 GiB.
_HOG = """
import sys, time
time.sleep(float(sys.argv[1]))
held = [b"x" * 2**24 for _ in range(128)]
time.sleep(10)
"""
# 1,000 workers share 100 MiB with a parent that keeps waking. They run no Python.
_CROWD = """
import ctypes, signal, time
libc, stack, shared = ctypes.PyDLL(None), ctypes.create_string_buffer(2**16), b"x" * 100 * 2**20
for _ in range(1000):
    libc.clone(libc.pause, ctypes.byref(stack, len(stack)), signal.SIGCHLD, None)
print(flush=True)
while True:
    time.sleep(0.01)
"""


def _peak_of_hog() -> float:
    hog = [sys.executable, "-I", "-S", "-c", _HOG, str(random.uniform(0, 0.3))]
    try:
        hp.run(hog, max_memory=MAX_MEMORY, stderr=DEVNULL)
    except hp.LimitExceededError as error:
        return error.outcome.max_rss
    raise AssertionError("the limit did not hold")


def _share_of_processor() -> float:
    child = hp.Popen(subjects.tree_command(50), max_memory=MAX_MEMORY)
    subjects.await_tree(child.pid, 50)
    keeper = psutil.Process(child.pid).ppid()

    def used() -> float:
        with open(f"/proc/{keeper}/schedstat") as file:
            return int(file.read().split()[0]) / 1e9

    before = used()
    time.sleep(IDLE_SECONDS)
    share = (used() - before) / IDLE_SECONDS
    child.stop()
    return share


def _slowest_answer(max_memory: str | None) -> float:
    """The keeper is asked for its members throughout a few measurements of them."""
    crowd = [sys.executable, "-I", "-S", "-c", _CROWD]
    child = hp.Popen(crowd, stdout=PIPE, max_memory=max_memory)
    assert child.stdout and child.stdout.readline()
    slowest, end = 0.0, time.monotonic() + 5
    while time.monotonic() < end:
        slowest = max(slowest, elapsed(child.members)())
    assert child.poll() is None
    child.stop(0)
    return slowest


def max_memory() -> list[Row]:
    peak = {OURS: max(_peak_of_hog() for _ in range(15))}
    runs = {
        OURS: elapsed(hp.run, ["true"], max_memory=MAX_MEMORY),
        "no limit": elapsed(hp.run, ["true"]),
    }
    share = {OURS: _share_of_processor()}
    answers = {OURS: _slowest_answer("1G"), "no limit": _slowest_answer(None)}
    return [
        Row("Peak of a runaway under `max_memory` of 500 MiB", "MiB", peak, most=1.5 * MAX_MEMORY),
        Row("`max_memory`, processor for 50 idle members", "%", share, most=0.01),
        Row('`run(["true"])` with `max_memory`', "ms", interleave(runs, 400), "no limit"),
        Row("Slowest `members()` of 1,000 with `max_memory`", "ms", answers, "no limit"),
    ]


def _growth_in_flood() -> float:
    hp.run(["true"], capture_output=True)
    before = psutil.Process().memory_info().rss
    try:
        hp.run("trap '' TERM; yes", shell=True, capture_output=True, max_output=MAX_OUTPUT, grace=1)
    except hp.LimitExceededError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    raise AssertionError("the limit did not hold")


def max_output() -> list[Row]:
    growth = {OURS: statistics.median(privately(_growth_in_flood) for _ in range(3))}
    title = "The caller's growth in a flood, under `max_output` of 10 MiB"
    return [Row(title, "MiB", growth, most=2 * MAX_OUTPUT + 5 * MIB)]
