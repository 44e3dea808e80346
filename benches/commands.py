"""`run`, `Popen` and the command line, beside `subprocess`, tini and the usual tools."""

import os
import subprocess
import sysconfig
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from subprocess import DEVNULL, PIPE
from typing import Any

import processkit
import psutil
import subjects
from method import elapsed, interleave, timed
from subjects import FLOOD, LARGE, under_tini
from table import OURS, Row

import hermes_procid as hp

TINI, SUBPROCESS, PSUTIL = "tini", "subprocess", "psutil"

Start = Callable[..., "subprocess.Popen[bytes]"]

RUNS: dict[str, Callable[..., Any]] = {
    OURS: hp.run,
    TINI: lambda argv, **options: subprocess.run(under_tini(argv), **options),
    SUBPROCESS: subprocess.run,
}


def _beside(peer: str, title: str, rounds: int, argv: list[str], **options: Any) -> Row:
    probes = {who: elapsed(RUNS[who], argv, check=True, **options) for who in (OURS, peer)}
    return Row(title, "ms", interleave(probes, rounds), peer)


def whole_run() -> list[Row]:
    probes = {who: elapsed(run, ["true"], check=True) for who, run in RUNS.items()}
    probes["processkit"] = elapsed(lambda: processkit.Command("true").run())
    seconds, title = interleave(probes, 600), '`run(["true"])`'
    usual = {"capture_output": True, "text": True, "timeout": 60}
    words = ["true", *map(str, range(10_000))]
    return [
        Row(title, "ms", seconds, TINI, 0.95),
        Row(title, "ms", seconds, SUBPROCESS),
        Row(title, "ms", seconds, "processkit"),
        _beside(TINI, "`run`, with text captured and a timeout", 300, ["echo", "hi"], **usual),
        _beside(TINI, "`run`, with 10,000 arguments", 60, words),
        _beside(TINI, "`run`, with `preexec_fn`", 100, ["true"], preexec_fn=os.getpid),
    ]


def _run_many(run: Callable[..., Any]) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: run(["true"], check=True), range(200)))


def on_threads() -> list[Row]:
    probes = {who: elapsed(_run_many, RUNS[who]) for who in (OURS, TINI)}
    return [Row("200 runs on 8 threads", "ms", interleave(probes, 15), TINI, 1.15)]


def _time_to_terminate(start: Start) -> float:
    with start(["cat"], stdin=PIPE, stdout=PIPE, bufsize=0) as child:
        assert child.stdin and child.stdout
        child.stdin.write(b"?")
        child.stdout.read(1)
        return elapsed(lambda: (child.terminate(), child.wait()))()


def popen() -> list[Row]:
    starts: dict[str, Start] = {
        OURS: hp.Popen,
        SUBPROCESS: subprocess.Popen,
        TINI: lambda argv, **options: subprocess.Popen(under_tini(argv), **options),
    }
    ending = {who: lambda who=who: _time_to_terminate(starts[who]) for who in (OURS, TINI)}
    polls = {who: timed(starts[who](["sleep", "600"]).poll) for who in (OURS, SUBPROCESS)}
    rows = [
        Row("`terminate()` and `wait()`", "ms", interleave(ending, 150), TINI),
        Row("`poll()` of a running command", "µs", interleave(polls, 150), SUBPROCESS, 3),
    ]
    for size in (10, 500):
        child = hp.Popen(subjects.tree_command(size))
        subjects.await_tree(child.pid, size)
        assert len(child.members()) == size + 1
        lists = {
            OURS: elapsed(child.members),
            PSUTIL: elapsed(psutil.Process(child.pid).children, True),
        }
        rows.append(Row(f"`members()` of {size}", "ms", interleave(lists, 30), PSUTIL))
        child.stop()
    return rows


def pipes() -> list[Row]:
    data, lines = bytes(LARGE), ["seq", "1000000"]
    return [
        _beside(SUBPROCESS, "`run`, capturing 100 MB", 9, FLOOD, capture_output=True),
        _beside(SUBPROCESS, "`run`, 100 MB of input", 5, ["cat"], input=data, stdout=DEVNULL),
        _beside(SUBPROCESS, "`run`, a million lines of text", 21, lines, stdout=PIPE, text=True),
    ]


def command_line() -> list[Row]:
    executable = os.path.join(sysconfig.get_path("scripts"), "hermes-procid")
    pid = subjects.sleeper()
    marker = hp.process_marker(pid)
    start_time = ["ps", "-o", "lstart=", "-p", str(pid)]
    cases = {
        "marker": ([str(pid)], start_time),
        "check": ([marker], start_time),
        "signal": (["CONT", marker], ["kill", "-CONT", str(pid)]),
        "run": (["--timeout", "60", "--", "true"], ["timeout", "60", "true"]),
    }
    rows = []
    for name, (arguments, tool) in cases.items():
        argvs = {OURS: [executable, name, *arguments], tool[0]: tool}
        probes = {
            who: elapsed(subprocess.run, argv, stdout=DEVNULL, check=True)
            for who, argv in argvs.items()
        }
        rows.append(Row(f"`hermes-procid {name}`", "ms", interleave(probes, 150), tool[0]))
    return rows
