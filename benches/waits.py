"""How soon each way of waiting reports an exit, beside psutil's `wait`."""

import asyncio
import functools
import os
import random
import subprocess
import threading
import time
from collections.abc import Callable

import psutil
from method import interleave
from table import OURS, Row

import hermes_procid as hp

PSUTIL = "psutil"


def _by_callback(pid: int) -> None:
    has_ended = threading.Event()
    hp.Process(pid).on_exit(has_ended.set)
    has_ended.wait()


def _delay(wait: Callable[[int], object]) -> float:
    """From the EOF that ends `cat` until `wait` returns."""
    closed_at = []

    def close() -> None:
        closed_at.append(time.perf_counter())
        os.close(writing)

    reading, writing = os.pipe()
    with subprocess.Popen(["cat"], stdin=reading) as child:
        os.close(reading)
        threading.Timer(random.uniform(0.01, 0.02), close).start()
        wait(child.pid)
        return time.perf_counter() - closed_at[0]


def waits() -> list[Row]:
    with asyncio.Runner() as runner:
        ways = {
            "wait_gone": lambda pid: hp.Process(pid).wait_gone(60),
            "wait_gone_async": lambda pid: runner.run(hp.Process(pid).wait_gone_async()),
            "on_exit": _by_callback,
            PSUTIL: lambda pid: psutil.Process(pid).wait(60),
        }
        delays = interleave({who: functools.partial(_delay, it) for who, it in ways.items()}, 50)
    return [
        Row(f"`{name}`, delay after the exit", "ms", delays | {OURS: delays[name]}, PSUTIL)
        for name in ways
        if name != PSUTIL
    ]
