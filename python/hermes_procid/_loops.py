"""Waiting, and the rule of cancellation, under asyncio and trio. Nothing here needs anyio."""

import contextlib
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

from . import _callbacks
from ._native import Process, TreeReport, _Hurry

# uvloop would round a shorter time to zero, and the caller would spin.
SHORTEST_TIMER = 0.001


def running_trio() -> Any:
    """The module trio if the caller is one of its tasks, and else `None`."""
    trio = sys.modules.get("trio")
    return trio if trio and _callbacks.is_in_task(trio.lowlevel.current_task) else None


def library() -> Any:
    """The module of the caller's event loop: trio or asyncio."""
    trio = running_trio()
    if trio:
        return trio
    import asyncio

    return asyncio


async def checkpoint() -> None:
    """Let the other tasks run, and take a cancellation that is due."""
    await library().sleep(0)


async def sleep(seconds: float) -> None:
    """A pause that is too short for a timer is one turn of the loop."""
    await library().sleep(seconds if seconds >= SHORTEST_TIMER else 0)


def call_soon_from_any_thread() -> Callable[[Callable[[], object]], None]:
    """A function that has the caller's event loop run a callback, unless the loop has closed."""
    trio = running_trio()
    if trio:
        schedule = trio.lowlevel.current_trio_token().run_sync_soon
    else:
        schedule = library().get_running_loop().call_soon_threadsafe

    def call_soon(callback: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):
            schedule(callback)

    return call_soon


async def until_done(future: Future[Any]) -> None:
    """Wait for the work of another thread."""
    done = library().Event()
    call_soon = call_soon_from_any_thread()
    future.add_done_callback(lambda _: call_soon(done.set))
    await done.wait()


class Shield:
    """Holds back asyncio's `task.cancel()`, which gets through a shielded cancel scope."""

    cancellation: BaseException | None = None

    def __init__(self) -> None:
        self._held_back = () if running_trio() else library().CancelledError

    async def wait(self, waiting: Awaitable[object]) -> None:
        """A cancellation only ends the wait early, so the caller checks again what it waits for."""
        try:
            await waiting
        except self._held_back as cancellation:
            self.cancellation = cancellation


Ending = Callable[[Shield], Awaitable[object]]


async def see_through(end: Ending, kill: Ending, *, is_handling_error: bool = False) -> None:
    """Await `end`, and let a cancellation propagate only afterwards.

    Libraries repeat a cancellation by themselves, so that hurries nothing. After a
    `KeyboardInterrupt`, `kill` is awaited in place of `end`.
    """
    shield = Shield()
    # Under asyncio there are cancel scopes only if the program has imported anyio.
    scopes = running_trio() or sys.modules.get("anyio")
    with scopes.CancelScope(shield=True) if scopes else contextlib.nullcontext():
        try:
            await end(shield)
        except KeyboardInterrupt:
            await kill(shield)
            raise
    if shield.cancellation:
        raise shield.cancellation
    if not is_handling_error:
        await checkpoint()


async def terminate_tree(
    root: Process, grace: object, stop_signal: object, spare: list[Process]
) -> TreeReport:
    """Ending a tree reads /proc and asks supervisors, which can block, so it gets a thread."""
    hurry = _Hurry()

    def terminate() -> TreeReport:
        with root:
            return Process._terminate_trees([root], grace, stop_signal, spare, hurry)

    ending = _callbacks.in_thread(terminate)

    async def wait(shield: Shield) -> None:
        while not ending.done():
            await shield.wait(until_done(ending))

    async def kill(shield: Shield) -> None:
        hurry.set()
        await wait(shield)

    await see_through(wait, kill)
    return ending.result()
