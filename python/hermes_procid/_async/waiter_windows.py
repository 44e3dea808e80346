"""Waiting for a keeper's channel and for pipes on Windows. It has the interface of waiter.py.

An event loop cannot wait for these pipes, so threads do.
"""

import os
import sys
from collections.abc import Callable, Collection
from concurrent.futures import Future

from .._callbacks import in_thread
from .._loops import checkpoint, until_done

assert sys.platform == "win32"  # Tells a type checker on another system to skip the rest.

from .._running.channel_windows import Channel  # noqa: E402

# A thread cannot be woken, so it waits only this long.
_LONGEST_WAIT = 0.05


class Waiter:
    """All the waits for one command."""

    # The latest write to stdin. After a cancellation its thread writes on.
    _writing: Future[None] | None = None

    def __init__(self, read: Callable[[int], bool]) -> None:
        self._read = read

    async def checkpoint(self) -> None:
        await checkpoint()

    async def wait(
        self, channel: Channel, seconds: float, readers: Collection[int], writers: Collection[int]
    ) -> None:
        """Wait for a reply or for one of those pipes, and read what has come. It may end early."""
        from anyio import CapacityLimiter, to_thread

        # With the default limiter, 40 commands would hold up all of the program's other work.
        arguments = (min(seconds, _LONGEST_WAIT), readers, writers)
        ready = await to_thread.run_sync(
            channel.ready_pipes, *arguments, limiter=CapacityLimiter(1)
        )
        for fd in ready:
            self._read(fd)

    async def await_earlier_write(self) -> None:
        """The bytes of a cancelled write must come before those of the next."""
        if self._writing and not self._writing.done():
            await until_done(self._writing)

    async def write(self, fd: int, data: memoryview) -> None:
        """Write all of `data`, through a copy of the descriptor that the thread closes."""
        copy, content = os.dup(fd), bytes(data)
        self._writing = in_thread(lambda: _write_and_close(copy, content))
        await until_done(self._writing)
        self._writing.result()

    def wake_all(self) -> None:
        """Each wait ends soon by itself."""

    def forget(self, fd: int) -> None:
        """Nothing is watched between waits."""

    def release(self) -> None:
        """Nothing is watched between waits."""


def _write_and_close(fd: int, content: bytes) -> None:
    """Not through `open`, which asks for the position and so waits for any blocked write."""
    rest = memoryview(content)
    try:
        while rest:
            rest = rest[os.write(fd, rest) :]
    finally:
        os.close(fd)


def new_waiter(read: Callable[[int], bool]) -> Waiter:
    return Waiter(read)
