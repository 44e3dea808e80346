"""The library's calls: their cost, and how it grows."""

import functools
import os
import statistics
import time
from collections.abc import Callable

import floor
import psutil
import subjects
from method import Probe, interleave, timed
from table import FLOOR, OURS, Row, Target

import hermes_procid as hp

PSUTIL = "psutil"
NEAR_FLOOR = Target(1.25, FLOOR)
# "No slower", with room for the noise between two medians.
FLAT = Target(1.1)

Probes = dict[str, dict[str, Probe]]


def _create_time(pid: int) -> float:
    return psutil.Process(pid).create_time()


def _probes(pid: int) -> Probes:
    """Each call on `pid`, by each contender, once they are seen to agree."""
    marker, inode = hp.process_marker(pid), floor.inode(pid)
    ours, peer, held = hp.Process(pid), psutil.Process(pid), floor.Held(pid)
    assert hp.stable_start_time(pid) == floor.start_time(pid)
    assert hp.is_same_process(pid, marker) and floor.is_same(pid, inode)
    assert ours.is_alive() and peer.is_running() and held.is_alive()
    family = {child.pid for child in peer.children(True)}
    assert family == {child.pid for child in ours.children(True)} == {*dict(floor.descendants(pid))}
    calls = {
        "stable_start_time": [
            (hp.stable_start_time, pid),
            (_create_time, pid),
            (floor.start_time, pid),
        ],
        "process_marker": [(hp.process_marker, pid), (_create_time, pid), (floor.identity, pid)],
        "is_same_process": [
            (hp.is_same_process, pid, marker),
            (_create_time, pid),
            (floor.is_same, pid, inode),
        ],
        "is_alive": [(ours.is_alive,), (peer.is_running,), (held.is_alive,)],
        "children": [(ours.children, True), (peer.children, True), (floor.descendants, pid)],
    }
    return {
        name: {who: timed(*call) for who, call in zip((OURS, PSUTIL, FLOOR), each, strict=True)}
        for name, each in calls.items()
    }


def identity() -> list[Row]:
    probes = _probes(subjects.tree(10))
    targets = {
        "stable_start_time": [Target(1 / 3, PSUTIL), NEAR_FLOOR],
        "process_marker": [],
        "is_same_process": [Target(1 / 5, PSUTIL), NEAR_FLOOR],
        "is_alive": [Target(1 / 20, PSUTIL)],
    }
    return [
        Row(f"`{name}`", "µs", interleave(probes[name], 300), targets[name]) for name in targets
    ]


def descendants() -> list[Row]:
    with subjects.crowd(1000):
        figures = interleave(_probes(subjects.tree(10))["children"], 150)
    return [Row("10 descendants among 1,000 processes", "µs", figures, [Target(1 / 50, PSUTIL)])]


def among_processes() -> list[Row]:
    def measure() -> dict[str, dict[str, float]]:
        return {name: interleave(each, 7) for name, each in probes.items()}

    pairs = []
    with subjects.crowd(100):
        probes = _probes(subjects.tree(10))
        for _ in range(9):
            few = measure()
            with subjects.crowd(900):
                pairs.append((few, measure()))
    return [
        Row(
            f"`{name}`, from 100 to 1,000 other processes",
            "times",
            {
                who: statistics.median(many[name][who] / few[name][who] for few, many in pairs)
                for who in contenders
            },
            [FLAT],
        )
        for name, contenders in probes.items()
    ]


def _growth(small: dict[str, Probe], large: dict[str, Probe], rounds: int) -> dict[str, float]:
    both = {(who, size): probes[who] for size, probes in enumerate((small, large)) for who in small}
    medians = interleave(both, rounds)
    return {who: medians[who, 1] / medians[who, 0] for who in small}


def with_threads() -> list[Row]:
    few, many = (_probes(subjects.threaded(threads)) for threads in (100, 1000))
    title = "`{}`, from 100 to 1,000 threads in the target"
    return [
        Row(title.format(name), "times", _growth(few[name], many[name], 60), [FLAT]) for name in few
    ]


def _psutil_terminate_tree(pid: int) -> None:
    root = psutil.Process(pid)
    members = [root, *root.children(recursive=True)]
    for member in members:
        member.terminate()
    psutil.wait_procs(members)


def _time_to_end(end: Callable[[int], object], size: int, age: float = 0) -> float:
    root = subjects.tree(size)
    time.sleep(age)
    began = time.perf_counter()
    end(root)
    seconds = time.perf_counter() - began
    subjects.reap_all()
    return seconds


def terminate_tree() -> list[Row]:
    contenders = {
        OURS: lambda pid: hp.Process(pid).terminate_tree(),
        PSUTIL: _psutil_terminate_tree,
        FLOOR: floor.terminate_tree,
    }

    def measure(*subject: float) -> dict[str, float]:
        probes = {
            who: functools.partial(_time_to_end, end, *subject) for who, end in contenders.items()
        }
        return interleave(probes, 11)

    # A second after its last fork, no member of a tree counts as forking fast.
    quiet, middle, small, new = measure(500, 1), measure(200, 1), measure(50), measure(500)
    growth = {who: new[who] / small[who] for who in contenders}
    return [
        Row("`terminate_tree`, 500 quiet descendants", "ms", quiet, [Target(1.4, FLOOR)]),
        Row("`terminate_tree`, 200 quiet descendants", "ms", middle, [Target(1 / 2.2, PSUTIL)]),
        Row("`terminate_tree`, 500 just forked", "ms", new),
        Row("`terminate_tree`, from 50 to 500", "times", growth, [Target(10 * FLAT.limit)]),
    ]


def _psutil_find_tagged(name: str) -> list[int]:
    return [
        each.pid
        for each in psutil.process_iter(["environ"])
        if name in (each.info["environ"] or ())
    ]


def tags() -> list[Row]:
    [name] = hp.tagged_env("browser", {})
    tagged = [
        os.posix_spawnp("sleep", ["sleep", "600"], hp.tagged_env("browser")) for _ in range(5)
    ]
    calls = {
        OURS: (hp.find_tagged, "browser"),
        PSUTIL: (_psutil_find_tagged, name),
        FLOOR: (floor.find_tagged, name),
    }
    with subjects.crowd(995):
        assert [each.pid for each in hp.find_tagged("browser")] == tagged
        assert _psutil_find_tagged(name) == [*dict(floor.find_tagged(name))] == tagged
        figures = interleave({who: timed(*call) for who, call in calls.items()}, 40)
    return [
        Row(
            "`find_tagged`, 5 among 1,000 processes",
            "ms",
            figures,
            [Target(1 / 2, PSUTIL), NEAR_FLOOR],
        )
    ]
