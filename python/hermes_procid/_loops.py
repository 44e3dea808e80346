"""Waiting, and the rule of cancellation, under asyncio and trio. Nothing here needs anyio.

anyio can wait for the first of several things only by cancelling the other waits. Under asyncio
that is slow, and older releases of anyio lose a `task.cancel()` that arrives at the same moment.
So `Alarm` uses each library's own calls.
"""

import contextlib
import math
import sys
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import Future
from typing import Any

from . import _callbacks
from ._native import Process, TreeReport, _Hurry


def _trio() -> Any:
    """The module trio, if the caller is one of its tasks."""
    trio = sys.modules.get("trio")
    return trio if trio and _callbacks.is_in_task(trio.lowlevel.current_task) else None


def _asyncio() -> Any:
    import asyncio

    return asyncio


async def checkpoint() -> None:
    """Let the other tasks run, and take a cancellation that is due."""
    await (_trio() or _asyncio()).sleep(0)


class Alarm:
    """One wait, which any thread may end early with `ring`."""

    def __init__(self) -> None:
        if trio := _trio():
            self._scope = trio.CancelScope()
            self._call_soon = trio.lowlevel.current_trio_token().run_sync_soon
        else:
            self._loop = _asyncio().get_running_loop()
            self._rung, self._call_soon = (
                self._loop.create_future(),
                self._loop.call_soon_threadsafe,
            )
        self._trio = trio

    def ring(self) -> None:
        with contextlib.suppress(RuntimeError):  # The event loop has been closed.
            self._call_soon(self._end)

    def _end(self) -> None:
        if self._trio:
            self._scope.cancel()
        elif not self._rung.done():
            self._rung.set_result(None)

    def wait(
        self,
        seconds: float = math.inf,
        readers: Collection[int] = (),
        writers: Collection[int] = (),
    ) -> Awaitable[None]:
        """Until it rings, the time is up or a descriptor is ready. Those are this task's alone."""
        # uvloop would round a shorter time to zero, and the caller would spin.
        seconds = max(seconds, 0.001)
        return (self._under_trio if self._trio else self._under_asyncio)(seconds, readers, writers)

    async def _under_asyncio(
        self, seconds: float, readers: Collection[int], writers: Collection[int]
    ) -> None:
        loop = self._loop
        timer = loop.call_later(seconds, self._end) if seconds < math.inf else None
        try:
            for fd in readers:
                loop.add_reader(fd, self._end)
            for fd in writers:
                loop.add_writer(fd, self._end)
            await self._rung
        finally:
            if timer:
                timer.cancel()
            for fd in readers:
                loop.remove_reader(fd)
            for fd in writers:
                loop.remove_writer(fd)

    async def _under_trio(
        self, seconds: float, readers: Collection[int], writers: Collection[int]
    ) -> None:
        trio = self._trio

        async def watch(until_ready: Callable[[int], Awaitable[None]], fd: int) -> None:
            await until_ready(fd)
            self._end()

        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    for fd in readers:
                        nursery.start_soon(watch, trio.lowlevel.wait_readable, fd)
                    for fd in writers:
                        nursery.start_soon(watch, trio.lowlevel.wait_writable, fd)
                    await trio.sleep(seconds)
                    self._end()
        except BaseExceptionGroup as group:
            # The caller has no nursery, so it expects a bare KeyboardInterrupt.
            _, others = group.split(trio.Cancelled)
            raise (others or group).exceptions[0] from None


async def until_done(future: Future[Any]) -> None:
    alarm = Alarm()
    future.add_done_callback(lambda _: alarm.ring())
    await alarm.wait()


async def see_through(
    end: Callable[[], Awaitable[object]],
    kill: Callable[[], Awaitable[object]],
    cause: BaseException | None = None,
) -> None:
    """Await `end()`, and let a cancellation propagate only afterwards.

    After a second cancellation `kill()` is awaited in its place, and a third waits for nothing.
    `cause`, which the caller is handling, may be the first. Ctrl+C counts as one, and a cancel
    scope only once.
    """
    trio = _trio()
    kinds = (KeyboardInterrupt, trio.Cancelled if trio else _asyncio().CancelledError)
    count, latest = int(isinstance(cause, kinds)), None
    # Under asyncio there are cancel scopes only if the program has imported anyio.
    scopes = trio or sys.modules.get("anyio")
    with scopes.CancelScope(shield=True) if scopes else contextlib.nullcontext():
        while count < 3:
            try:
                await (end if count < 2 else kill)()
                break
            except kinds as error:
                count, latest = count + 1, error
    if latest:
        raise latest
    if cause is None:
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

    async def kill() -> None:
        hurry.set()
        await until_done(ending)

    await see_through(lambda: until_done(ending), kill)
    return ending.result()
