"""The async API beside the subprocesses of asyncio, trio and anyio."""

import asyncio
import contextlib
import functools
import resource
import time
from collections.abc import Awaitable, Callable

import anyio
import psutil
import trio
from method import interleave, privately
from supervisors import CONTENDERS, TINI
from table import OURS, Row, Target

import hermes_procid as hp

ASYNCIO = "asyncio"
COMMANDS = 500

# Runs a command and captures its output.
Run = Callable[[list[str]], Awaitable[object]]


async def _by_asyncio(argv: list[str]) -> object:
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(*argv, stdout=pipe, stderr=pipe)
    return await child.communicate()


RUNS: dict[str, Run] = {
    OURS: functools.partial(hp.run_async, capture_output=True),
    TINI: lambda argv: _by_asyncio(CONTENDERS[TINI](argv)),
    ASYNCIO: _by_asyncio,
    "anyio": anyio.run_process,
}


async def _time_of(run: Run) -> float:
    began = time.perf_counter()
    await run(["true"])
    return time.perf_counter() - began


def whole_run() -> list[Row]:
    with asyncio.Runner() as runner:
        probes = {who: lambda run=run: runner.run(_time_of(run)) for who, run in RUNS.items()}
        seconds = interleave(probes, 400)
    return [Row('`run_async(["true"], capture_output=True)`', "ms", seconds, [Target(1.3, TINI)])]


async def _crowd(run: Run, cancels: bool) -> tuple[float, float]:
    """The longest pause of the loop, and the most threads that were added."""
    this, pause, threads = psutil.Process(), 0.0, 0
    await run(["true"])
    before, cancel_at = this.num_threads(), time.monotonic() + 3 if cancels else float("inf")
    argv = ["sleep", "600" if cancels else "2"]
    tasks = asyncio.gather(*(run(argv) for _ in range(COMMANDS)), return_exceptions=True)
    while not tasks.done():
        began = time.monotonic()
        if began > cancel_at:
            tasks.cancel()
            cancel_at = float("inf")
        await asyncio.sleep(0.001)
        pause = max(pause, time.monotonic() - began - 0.001)
        threads = max(threads, this.num_threads() - before)
    with contextlib.suppress(asyncio.CancelledError):
        assert not any(isinstance(result, BaseException) for result in tasks.result())
    return pause, threads


def at_once() -> list[Row]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8 * COMMANDS), most))

    def median(who: str, cancels: bool = False) -> tuple[float, float]:
        return sorted(privately(lambda: asyncio.run(_crowd(RUNS[who], cancels))) for _ in "123")[1]

    figures = {who: median(who) for who in (OURS, ASYNCIO)}
    pauses, threads = ({who: pair[at] for who, pair in figures.items()} for at in (0, 1))
    title, cancelled = f"{COMMANDS} commands at once", {OURS: median(OURS, cancels=True)[0]}
    return [
        Row(f"{title}, longest pause of the loop", "ms", pauses, [Target(0.05)]),
        Row(f"{title}, all cancelled, longest pause", "ms", cancelled, [Target(0.05)]),
        Row(f"{title}, added threads", "", threads, [Target(1)]),
    ]


def _living() -> list[str]:
    others = psutil.Process().children(recursive=True)
    return [each.name() for each in others if each.status() != psutil.STATUS_ZOMBIE]


async def _left(run: Run, patience: float) -> float:
    async with anyio.create_task_group() as group:
        group.start_soon(run, ["sh", "-c", "sleep 600 & sleep 600 & setsid sleep 600 & wait"])
        while _living().count("sleep") < 3:
            await anyio.sleep(0.01)
        group.cancel_scope.cancel()
    time.sleep(patience)
    return len(_living())


def left_after_cancellation() -> list[Row]:
    runs = {who: run for who, run in RUNS.items() if who != TINI} | {"trio": trio.run_process}

    def left(who: str) -> float:
        backend = "trio" if who == "trio" else ASYNCIO
        return anyio.run(_left, runs[who], 0 if who == OURS else 0.1, backend=backend)

    counts = {who: privately(left, who) for who in runs}
    return [Row("Processes of 4 left after a cancellation", "", counts, [Target(0)])]
