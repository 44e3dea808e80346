"""How every figure is taken: interleaved, as a median, in private namespaces."""

import random
import signal
import statistics
import tempfile
import time
import timeit
from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import Any, TypeVar

from support import libc, namespaces
from support.forks import in_fork

Key = TypeVar("Key")
Result = TypeVar("Result")
Probe = Callable[[], float]

ROOT = Path(__file__).resolve().parent.parent
PREPARED = ROOT / ".cache" / "bench"
BATCH_SECONDS = 0.002


def interleave(
    probes: Mapping[Key, Probe], rounds: int, *, slow: Container[Key] = ()
) -> dict[Key, float]:
    """Each probe's median. The order is new each round, and `slow` ones run in 1 round of 8."""
    samples = defaultdict(list)
    for number in range(rounds):
        for key in random.sample(list(probes), len(probes)):
            if key not in slow or number % 8 == 0:
                samples[key].append(probes[key]())
    return {key: statistics.median(samples[key]) for key in probes}


def timed(function: Callable[..., Any], *arguments: Any) -> Probe:
    """A probe for the processor time of one call, the kernel's included. It must not block."""
    names = {f"a{index}": argument for index, argument in enumerate(arguments)}
    call = f"f({', '.join(names)})"
    timer = timeit.Timer(call, timer=time.thread_time, globals={"f": function, **names})
    calls = max(1, int(BATCH_SECONDS / min(timer.repeat(5, 1))))
    return lambda: timer.timeit(calls) / calls


def elapsed(function: Callable[..., Any], *arguments: Any, **options: Any) -> Probe:
    """A probe for the time that passes during one call."""

    def probe() -> float:
        began = time.perf_counter()
        function(*arguments, **options)
        return time.perf_counter() - began

    return probe


def privately(job: Callable[..., Result], *arguments: Any) -> Result:
    """Run `job` as PID 1 of new PID, mount and network namespaces. What it leaves dies with it."""

    def enter(scratch: str) -> Result:
        libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
        namespaces.furnish(scratch)
        return job(*arguments)

    def leave(scratch: str) -> Result:
        namespaces.unshare()
        libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
        return in_fork(enter, scratch)

    with tempfile.TemporaryDirectory() as scratch:
        return in_fork(leave, scratch)
