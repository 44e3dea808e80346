"""Ending a tree, beside psutil and the floor."""

import asyncio
import functools
import time
from collections.abc import Callable

import floor
import psutil
import subjects
from method import elapsed, interleave
from table import FLOOR, OURS, Row

import hermes_procid as hp

PSUTIL, ASYNC = "psutil", "async"


def _by_psutil(pid: int) -> None:
    root = psutil.Process(pid)
    members = [root, *root.children(recursive=True)]
    for member in members:
        member.terminate()
    psutil.wait_procs(members)


CONTENDERS: dict[str, Callable[[int], object]] = {
    OURS: lambda pid: hp.Process(pid).terminate_tree(),
    PSUTIL: _by_psutil,
    FLOOR: floor.terminate_tree,
    ASYNC: lambda pid: asyncio.run(hp.Process(pid).terminate_tree_async()),
}


def _time_to_end(who: str, size: int, age: float) -> float:
    root = subjects.tree(size)
    time.sleep(age)
    seconds = elapsed(CONTENDERS[who], root)()
    subjects.reap_all()
    return seconds


def _measure(contenders: list[str], size: int, age: float, rounds: int) -> dict[str, float]:
    probes = {who: functools.partial(_time_to_end, who, size, age) for who in contenders}
    return interleave(probes, rounds)


def terminate_tree() -> list[Row]:
    # A second after its last fork, no member of a tree counts as forking fast.
    quiet = _measure([OURS, PSUTIL, FLOOR], 200, age=1, rounds=11)
    small = _measure([OURS, PSUTIL, ASYNC], 10, age=0, rounds=21)
    large = _measure([OURS, PSUTIL], 500, age=0, rounds=7)
    return [
        Row("`terminate_tree` of 200", "ms", quiet, PSUTIL, 1 / 2),
        Row("`terminate_tree` of 200", "ms", quiet, FLOOR, 1.4),
        Row("`terminate_tree` of 10, just forked", "ms", small, PSUTIL),
        Row(
            "`terminate_tree_async` of 10, just forked", "ms", small | {OURS: small[ASYNC]}, PSUTIL
        ),
        Row("`terminate_tree` of 500, just forked", "ms", large, PSUTIL),
    ]
