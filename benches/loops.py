"""The async API beside the subprocesses of asyncio, trio and anyio."""

import asyncio
import contextlib
import functools
import resource
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from subprocess import DEVNULL, PIPE
from typing import Any

import anyio
import psutil
import trio
from method import interleave, privately
from subjects import FLOOD, LARGE, under_tini
from table import OURS, Row

import hermes_procid as hp

ASYNCIO, ANYIO, TINI = "asyncio", "anyio", "tini"
COMMANDS = 500
ROUND_TRIPS = 1000

# Runs a command and captures its output.
Run = Callable[[list[str]], Awaitable[object]]
Job = Callable[[], Awaitable[object]]


async def _by_asyncio(argv: list[str]) -> object:
    child = await asyncio.create_subprocess_exec(*argv, stdout=PIPE, stderr=PIPE)
    return await child.communicate()


RUNS: dict[str, Run] = {
    OURS: functools.partial(hp.run_async, capture_output=True),
    TINI: lambda argv: _by_asyncio(under_tini(argv)),
    ASYNCIO: _by_asyncio,
    ANYIO: anyio.run_process,
}


async def _time_of(job: Job) -> float:
    began = time.perf_counter()
    await job()
    return time.perf_counter() - began


def _on_asyncio(jobs: dict[str, Job], rounds: int) -> dict[str, float]:
    with asyncio.Runner() as runner:
        probes = {who: lambda job=job: runner.run(_time_of(job)) for who, job in jobs.items()}
        return interleave(probes, rounds)


def _on_trio(jobs: dict[str, Job], rounds: int) -> dict[str, float]:
    probes = {who: functools.partial(trio.run, _time_of, job) for who, job in jobs.items()}
    return interleave(probes, rounds)


def whole_run() -> list[Row]:
    jobs = {who: functools.partial(run, ["true"]) for who, run in RUNS.items()}
    seconds = _on_asyncio(jobs, 300)
    by_trio = functools.partial(trio.run_process, capture_stdout=True, capture_stderr=True)
    on_trio = _on_trio({OURS: jobs[OURS], TINI: lambda: by_trio(under_tini(["true"]))}, 150)
    title = '`run_async(["true"], capture_output=True)`'
    return [
        Row(title, "ms", seconds, TINI, 1.3),
        Row(title, "ms", seconds, ASYNCIO),
        Row(f"{title} on trio", "ms", on_trio, TINI),
    ]


async def _round_trips(start: Callable[..., Any]) -> None:
    async with start(["cat"], stdin=PIPE, stdout=PIPE) as child:
        for _ in range(ROUND_TRIPS):
            await child.stdin.send(b"ping")
            assert await child.stdout.receive() == b"ping"


async def _stream(start: Callable[..., Any]) -> None:
    async with start(FLOOD, stdout=PIPE) as child:
        assert sum([len(chunk) async for chunk in child.stdout]) == LARGE


@contextlib.asynccontextmanager
async def _open_by_anyio(argv: list[str], **streams: int) -> AsyncIterator[object]:
    async with await anyio.open_process(argv, stderr=None, **streams) as child:
        yield child


async def _feed_by_asyncio(data: bytes) -> None:
    child = await asyncio.create_subprocess_exec("cat", stdin=PIPE, stdout=DEVNULL)
    await child.communicate(data)


def pipes() -> list[Row]:
    data = bytes(LARGE)
    starts = {OURS: hp.open_process, ANYIO: _open_by_anyio}
    capture = {who: functools.partial(RUNS[who], FLOOD) for who in (OURS, ASYNCIO)}
    feed = {
        OURS: lambda: hp.run_async(["cat"], input=data, stdout=DEVNULL),
        ASYNCIO: lambda: _feed_by_asyncio(data),
    }
    trips = {who: functools.partial(_round_trips, start) for who, start in starts.items()}
    stream = {who: functools.partial(_stream, start) for who, start in starts.items()}
    title = f"`open_process`, {ROUND_TRIPS:,} small round trips"
    return [
        Row("`run_async`, capturing 100 MB", "ms", _on_asyncio(capture, 9), ASYNCIO, 1.1),
        Row("`run_async`, 100 MB of input", "ms", _on_asyncio(feed, 5), ASYNCIO),
        Row(title, "ms", _on_asyncio(trips, 11), ANYIO, 1.1),
        Row(f"{title} on trio", "ms", _on_trio(trips, 7), ANYIO),
        Row("`open_process`, reading 100 MB", "ms", _on_asyncio(stream, 7), ANYIO),
    ]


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
        Row(f"{title}, longest pause of the loop", "ms", pauses, ASYNCIO, most=0.05),
        Row(f"{title}, all cancelled, longest pause", "ms", cancelled, most=0.05),
        Row(f"{title}, added threads", "", threads, ASYNCIO, most=1),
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
    counts = {
        OURS: privately(anyio.run, _left, RUNS[OURS], 0),
        ANYIO: privately(anyio.run, _left, RUNS[ANYIO], 0.1),
    }
    return [Row("Of 4 processes, those left after a cancellation", "", counts, ANYIO, most=0)]
