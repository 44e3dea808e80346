"""The calls that ask about a process: their cost, and how it grows."""

import os
import statistics
import subprocess
import tempfile
from signal import SIGCONT

import floor
import psutil
import subjects
from method import Probe, interleave, timed
from table import FLOOR, OURS, Row

import hermes_procid as hp

PSUTIL = "psutil"
# "No slower", with room for the noise between two medians.
FLAT = 1.1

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
    # The goals beside psutil, and beside the floor.
    goals = {
        "stable_start_time": (1 / 3, 1.25),
        "process_marker": (None, None),
        "is_same_process": (1 / 5, 1.25),
        "is_alive": (1 / 20, None),
    }
    rows = []
    for name, (to_psutil, to_floor) in goals.items():
        figures = interleave(probes[name], 150)
        rows.append(Row(f"`{name}`", "µs", figures, PSUTIL, to_psutil))
        rows.append(Row(f"`{name}`", "µs", figures, FLOOR, to_floor))
    return rows


def process() -> list[Row]:
    """The other calls, each beside the psutil call that answers the same question."""
    pid = subjects.sleeper()
    wordy = subprocess.Popen(["sleep", "600", *["0"] * 10_000]).pid
    subjects.settle([psutil.Process(pid), psutil.Process(wordy)])
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as ended:
        stale = hp.process_marker(ended.pid)
    ours, peer = hp.Process(pid), psutil.Process(pid)
    marker, created = ours.marker, _create_time(pid)
    witness = os.path.join(tempfile.mkdtemp(), "witness")
    calls = {
        "`check(marker)`": [(hp.check, marker), (_create_time, pid)],
        "`check` of psutil's `create_time()`": [(hp.check, pid, created), (_create_time, pid)],
        "`is_gone`, after the exit": [(hp.is_gone, ended.pid, stale), (_is_gone, ended.pid)],
        "`process_marker` with a witness": [
            (lambda: hp.process_marker(witness=witness),),
            (_create_time, os.getpid()),
        ],
        "`Process(pid)`": [(hp.Process, pid), (psutil.Process, pid)],
        "`Process.from_marker`": [(hp.Process.from_marker, marker), (_create_time, pid)],
        "`send_signal`": [(ours.send_signal, SIGCONT), (peer.send_signal, SIGCONT)],
        "`name`": [(ours.name,), (peer.name,)],
        "`parent`": [(ours.parent,), (peer.parent,)],
        "`cmdline`": [(ours.cmdline,), (peer.cmdline,)],
        "`cmdline` of 10,000 words": [
            (hp.Process(wordy).cmdline,),
            (psutil.Process(wordy).cmdline,),
        ],
    }
    return [
        Row(title, "µs", interleave({OURS: timed(*call), PSUTIL: timed(*other)}, 60), PSUTIL)
        for title, (call, other) in calls.items()
    ]


def _is_gone(pid: int) -> bool:
    try:
        _create_time(pid)
    except psutil.NoSuchProcess:
        return True
    return False


def descendants() -> list[Row]:
    with subjects.crowd(1000):
        few = interleave(_probes(subjects.tree(10))["children"], 60)
    many = interleave(_probes(subjects.tree(500))["children"], 20)
    title = "`children`, 10 descendants among 1,000 processes"
    return [
        Row(title, "ms", few, PSUTIL, 1 / 50),
        Row(title, "ms", few, FLOOR),
        Row("`children`, 500 descendants", "ms", many, PSUTIL),
    ]


def among_processes() -> list[Row]:
    def measure() -> dict[str, dict[str, float]]:
        return {name: interleave(probes[name], 7) for name in ("is_same_process", "children")}

    pairs = []
    with subjects.crowd(100):
        probes = _probes(subjects.tree(10))
        for _ in range(5):
            few = measure()
            with subjects.crowd(900):
                pairs.append((few, measure()))
    rows = []
    for name, contenders in pairs[0][0].items():
        growth = {
            who: statistics.median(many[name][who] / few[name][who] for few, many in pairs)
            for who in contenders
        }
        title = f"`{name}`, from 100 to 1,000 other processes"
        rows.append(Row(title, "times", growth, PSUTIL, most=FLAT))
    return rows


def _growth(small: dict[str, Probe], large: dict[str, Probe], rounds: int) -> dict[str, float]:
    both = {(who, size): probes[who] for size, probes in enumerate((small, large)) for who in small}
    medians = interleave(both, rounds)
    return {who: medians[who, 1] / medians[who, 0] for who in small}


def with_threads() -> list[Row]:
    few, many = (_probes(subjects.threaded(threads)) for threads in (100, 1000))
    rows = []
    for name, most in {"stable_start_time": FLAT, "children": None}.items():
        title = f"`{name}`, from 100 to 1,000 threads in the target"
        rows.append(Row(title, "times", _growth(few[name], many[name], 40), PSUTIL, most=most))
    return rows
