"""The supervisor beside tini and Hermes's watchdog. The server is `cat`."""

import contextlib
import functools
import itertools
import multiprocessing
import os
import random
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor

import psutil
import subjects
from method import PREPARED, interleave, privately
from table import FLOOR, OURS, Row

import hermes_procid as hp
from support import matrix
from support.family import wait_until

TINI, HERMES = "tini", "Hermes"
RIVALS = (OURS, TINI, HERMES)
HERMES_POLLS_EVERY = 2.0
IDLE_SECONDS = 10
# Hermes needs its poll and then 3 s of grace.
SETTLE_SECONDS = 7.0
SERVER = ["cat"]

# Called in the owner: from a command to the argv that supervises it.
Wrap = Callable[[list[str]], list[str]]


def _watchdog(command: list[str]) -> list[str]:
    script = PREPARED / "mcp_stdio_watchdog.py"
    owner = ["--ppid", str(os.getpid()), "--create-time", repr(psutil.Process().create_time())]
    return [sys.executable, str(script), *owner, "--", *command]


def _parent_watch(command: list[str]) -> list[str]:
    code = "import hermes_procid, subprocess, sys; hermes_procid.getppid_watch()"
    return [sys.executable, "-c", code + "; subprocess.run(sys.argv[1:])", *command]


CONTENDERS: dict[str, Wrap] = {
    OURS: functools.partial(hp.supervised, linger=0),
    TINI: subjects.under_tini,
    HERMES: _watchdog,
    FLOOR: lambda command: [str(PREPARED / "target" / "release" / "floor-supervisor"), *command],
}


def _time_to_answer(wrap: Wrap) -> float:
    argv = wrap(SERVER)
    began = time.perf_counter()
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as server:
        assert server.stdin and server.stdout
        server.stdin.write(b"?")
        assert server.stdout.read(1) == b"?"
        return time.perf_counter() - began


def start_up() -> list[Row]:
    wraps = {**CONTENDERS, "contained": hp.contained, "bare": list}
    probes = {who: functools.partial(_time_to_answer, wrap) for who, wrap in wraps.items()}
    seconds = interleave(probes, 300, slow={HERMES})
    added = {who: seconds[who] - seconds["bare"] for who in wraps}
    title = "`supervised`, added start-up"
    return [
        Row(title, "ms", added, HERMES, 1 / 15),
        Row(title, "ms", added, TINI, 1.5),
        Row(title, "ms", added, FLOOR),
        Row("`contained`, added start-up", "ms", added | {OURS: added["contained"]}, TINI),
    ]


@contextlib.contextmanager
def _serving(wrap: Wrap) -> Iterator[tuple[int, list[psutil.Process], psutil.Process]]:
    """An idle owner, supervisor and server. The owner is small, so that it dies quickly."""
    (questions, ask), (answers, answer) = os.pipe(), os.pipe()
    if (owner := os.fork()) == 0:
        try:
            streams = {"stdin": questions, "stdout": answer, "stderr": subprocess.DEVNULL}
            subprocess.Popen(wrap(SERVER), start_new_session=True, **streams)
            os.execvp("sleep", ["sleep", "600"])
        finally:
            os._exit(1)
    os.close(questions)
    os.close(answer)
    os.write(ask, b"?")
    assert os.read(answers, 1) == b"?"
    wait_until(lambda: psutil.Process(owner).name() == "sleep")
    *supervisor, server = family = psutil.Process(owner).children(recursive=True)
    assert server.cmdline() == SERVER
    subjects.settle([psutil.Process(owner), *family])
    yield owner, supervisor, server
    os.close(ask)
    os.close(answers)
    os.kill(owner, signal.SIGKILL)
    for process in [psutil.Process(owner), *supervisor]:
        process.wait()


def _proportional_size(wrap: Wrap) -> float:
    with _serving(wrap) as (_, supervisor, _):
        return sum(process.memory_full_info().pss for process in supervisor)


def memory() -> list[Row]:
    probes = {who: functools.partial(_proportional_size, CONTENDERS[who]) for who in RIVALS}
    sizes, title = interleave(probes, 9), "Memory of a lone supervisor"
    return [Row(title, "KiB", sizes, HERMES, 1 / 9), Row(title, "KiB", sizes, TINI)]


def _size_of_ten(start: Callable[..., "subprocess.Popen[bytes]"]) -> float:
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        for server in [stack.enter_context(start(SERVER, **pipes)) for _ in range(10)]:
            assert server.stdin and server.stdout
            server.stdin.write(b"?")
            assert server.stdout.read(1) == b"?"
        subjects.settle(supervisors := psutil.Process().children())
        assert len(supervisors) == 10
        return sum(process.memory_full_info().pss for process in supervisors) / 10


def memory_of_ten() -> list[Row]:
    starts = {
        OURS: hp.Popen,
        TINI: lambda argv, **options: subprocess.Popen(CONTENDERS[TINI](argv), **options),
    }
    probes = {who: functools.partial(_size_of_ten, start) for who, start in starts.items()}
    return [Row("Memory of each of ten keepers", "KiB", interleave(probes, 9), TINI, 1.1)]


def _time_to_end(who: str) -> float:
    with _serving(CONTENDERS[who]) as (owner, _, server), open(os.pidfd_open(server.pid)) as ending:
        # A death comes at any point of a polling interval.
        time.sleep(random.uniform(0, HERMES_POLLS_EVERY) if who == HERMES else 0.005)
        began = time.perf_counter()
        os.kill(owner, signal.SIGKILL)
        assert select.select([ending], [], [], 30)[0]
        return time.perf_counter() - began


def delay() -> list[Row]:
    probes = {who: functools.partial(_time_to_end, who) for who in CONTENDERS}
    seconds, title = interleave(probes, 72, slow={HERMES}), "From the owner's death to the server's"
    return [
        Row(title, "ms", seconds, HERMES),
        Row(title, "ms", seconds, TINI, 2),
        Row(title, "ms", seconds, FLOOR),
    ]


def _switches(processes: list[psutil.Process]) -> int:
    threads = [psutil.Process(thread.id) for process in processes for thread in process.threads()]
    return sum(sum(thread.num_ctx_switches()) for thread in threads)


def idle() -> list[Row]:
    wraps = {who: CONTENDERS[who] for who in RIVALS} | {"watch": _parent_watch}
    with contextlib.ExitStack() as stack:
        running = {who: stack.enter_context(_serving(wrap))[1] for who, wrap in wraps.items()}
        time.sleep(1)
        before = {who: _switches(processes) for who, processes in running.items()}
        time.sleep(IDLE_SECONDS)
        woken = {who: float(_switches(running[who]) - before[who]) for who in running}
    title = f"wake-ups in {IDLE_SECONDS} idle seconds"
    return [
        Row(f"`supervised`, {title}", "", woken, TINI, most=0),
        Row(f"`getppid_watch`, {title}", "", woken | {OURS: woken["watch"]}, HERMES, most=0),
    ]


def _leaks(who: str, cause: str, shape: str) -> bool:
    cell = functools.partial(matrix.run_cell, CONTENDERS[who], cause, shape, settle=SETTLE_SECONDS)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    return not privately(cell).clean


def survivors() -> list[Row]:
    cells = list(itertools.product(matrix.CAUSES, matrix.SHAPES))
    # Most of a cell is waiting, so several run at a time.
    with ProcessPoolExecutor(20, multiprocessing.get_context("fork")) as pool:
        runs = [(who, pool.submit(_leaks, who, *cell)) for cell in cells for who in RIVALS]
    leaks = dict.fromkeys((who for who, _ in runs), 0.0)
    for who, run in runs:
        leaks[who] += run.result()
    title = f"Of {len(cells)} ways to lose a server, those that leave a process"
    return [Row(title, "", leaks, peer, most=0) for peer in (TINI, HERMES)]
