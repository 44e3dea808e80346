"""Waiting for a keeper's channel and for pipes, in an event loop. Only this differs by system."""

import contextlib
import math
import os
import sys
from collections.abc import Collection
from typing import Any, Literal

from .._loops import Alarm, checkpoint
from .._running.steps import Channel, Steps

# An event loop's timers count in milliseconds, so a shorter pause is one turn of the loop.
_SHORTEST_TIMER = 0.001

# For each kind of work, the `RunVar` that holds each event loop's lock.
_queues: dict[str, Any] = {}


async def take_turn(work: Literal["spawn", "stop"]) -> None:
    """Let one task begin that work in each turn of the loop.

    Either holds the loop for up to a millisecond, and hundreds of tasks may want to do it at once.
    """
    import anyio.lowlevel

    queue = _queues.get(work) or _queues.setdefault(work, anyio.lowlevel.RunVar(work))
    if not (lock := queue.get(None)):
        queue.set(lock := anyio.Lock())
    await lock.acquire()  # It yields to the loop even if the lock is free.
    lock.release()


async def take(steps: Steps) -> None:
    """Take the steps in a task. A cancellation drops them, which ends nothing."""
    with contextlib.closing(steps):
        for channel, patience in steps:
            if channel:
                await wait(channel, patience, (), ())
            else:
                await (checkpoint() if patience < _SHORTEST_TIMER else Alarm().wait(patience))


if sys.platform == "win32":
    from .._callbacks import in_thread
    from .._loops import until_done

    # An event loop cannot wait for these pipes, so threads do. A thread cannot be woken, so it
    # waits only this long.
    _LONGEST_WAIT = 0.05

    async def wait(
        channel: Channel, seconds: float, readers: Collection[int], writers: Collection[int]
    ) -> None:
        """`Channel.wait` for a task. It may return early."""
        from anyio import CapacityLimiter, to_thread

        # With the default limiter, 40 commands would hold up all of the program's other work.
        arguments = (min(seconds, _LONGEST_WAIT), readers, writers)
        await to_thread.run_sync(channel.wait, *arguments, limiter=CapacityLimiter(1))

    async def write(channel: Channel, fd: int, data: memoryview) -> int:
        """Write all of `data`. After a cancellation the thread writes on, through its own copy."""
        file = open(os.dup(fd), "wb")  # noqa: SIM115

        def write_all() -> int:
            with file:
                return file.write(data)

        await until_done(writing := in_thread(write_all))
        return writing.result()

else:
    # The channels that a task is watching. An event loop allows one watcher for each descriptor.
    _watched: set[Channel] = set()

    async def wait(
        channel: Channel, seconds: float, readers: Collection[int], writers: Collection[int]
    ) -> None:
        """`Channel.wait` for a task. It may return early.

        The first task watches the channel, and wakes the others when it stops doing so.
        """
        alarm, listeners = Alarm(), channel.replies.listeners
        with channel.borrowed() as fd:
            if fd is None and not channel.replies.is_over:
                return await checkpoint()
            if is_watcher := fd is not None and channel not in _watched:
                _watched.add(channel)
                readers = [*readers, fd]
            listeners.append(alarm.ring)
            try:
                await alarm.wait(seconds, readers, writers)
            finally:
                listeners.remove(alarm.ring)
                if is_watcher:
                    _watched.remove(channel)
                    wake_all(channel)

    async def write(channel: Channel, fd: int, data: memoryview) -> int:
        """Write what fits, or else wait for room. Returns how many bytes were written."""
        os.set_blocking(fd, False)
        try:
            return os.write(fd, data)
        except BlockingIOError:
            await wait(channel, math.inf, (), [fd])
            return 0


def wake_all(channel: Channel) -> None:
    """End the `wait` of every task, so that each looks again at what it waits for."""
    for ring in list(channel.replies.listeners):
        ring()
