"""Waiting for a keeper's channel and for pipes on POSIX, with no thread.

anyio can wait for the first of several things only by cancelling the other waits. Under asyncio
that is slow, and older releases of anyio lose a `task.cancel()` that arrives at the same moment.
So each library has a class of its own here.
"""

import abc
import contextlib
import math
import threading
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from .._loops import SHORTEST_TIMER, call_soon_from_any_thread, library, running_trio
from .._running.channel import Channel, is_any_ready

# Takes in what a pipe holds, without blocking. Returns False if there was nothing.
Read = Callable[[int], bool]


class Waiter(abc.ABC):
    """All the waits for one command. An event loop allows one watcher for each descriptor.

    Descriptors stay registered with the loop between waits, since registering one costs more than
    a short read.
    """

    def __init__(self, read: Read) -> None:
        self._read = read
        self._thread = threading.get_ident()
        self._call_soon = call_soon_from_any_thread()
        # The channels that are watched, each with its socket, which must stay open meanwhile.
        self._sockets: dict[Channel, Any] = {}

    @abc.abstractmethod
    def checkpoint(self) -> Awaitable[None]:
        """Let the other tasks run. This one need not find out which library is running."""

    @abc.abstractmethod
    async def wait(
        self, channel: Channel, seconds: float, readers: Collection[int], writers: Collection[int]
    ) -> None:
        """Wait for a reply or for one of those pipes, and read what has come. It may end early."""

    @abc.abstractmethod
    def wake_all(self) -> None:
        """End the `wait` of every task, so that each looks again at what it waits for."""

    def forget(self, fd: int) -> None:
        """Stop watching a pipe that may be closed next."""
        self.wake_all()

    def release(self) -> None:
        """Leave nothing registered with the loop, until the next `wait`."""
        for channel in list(self._sockets):
            self._unwatch(channel)
        self.wake_all()

    @abc.abstractmethod
    def _register(self, channel: Channel, fd: int) -> None: ...

    @abc.abstractmethod
    def _unregister(self, channel: Channel, fd: int) -> None: ...

    def _watch(self, channel: Channel) -> None:
        socket = channel.socket
        if socket and channel not in self._sockets:
            self._register(channel, socket.fileno())
            self._sockets[channel] = socket
            channel.replies.listeners.append(self._on_news)

    def _unwatch(self, channel: Channel) -> None:
        socket = self._sockets.pop(channel)
        channel.replies.listeners.remove(self._on_news)
        self._unregister(channel, socket.fileno())

    def _on_news(self) -> None:
        """Another thread may have received it, in a call such as `terminate`."""
        if threading.get_ident() != self._thread:
            self._call_soon(self._on_news)
            return
        for channel in list(self._sockets):
            if channel.is_closed:
                self._unwatch(channel)
        self.wake_all()


class _AsyncioWaiter(Waiter):
    def __init__(self, read: Read) -> None:
        super().__init__(read)
        self._loop = library().get_running_loop()
        # The future that each waiting task awaits, with the pipes that it wants read.
        self._waits: dict[Any, Collection[int]] = {}
        self._pipes: set[int] = set()
        # One timer serves all waits. It is moved only to an earlier time.
        self._timer: Any = None
        self._timer_ends = math.inf
        self._sleep: Callable[[float], Awaitable[None]] = library().sleep

    def checkpoint(self) -> Awaitable[None]:
        return self._sleep(0)

    async def wait(
        self, channel: Channel, seconds: float, readers: Collection[int], writers: Collection[int]
    ) -> None:
        loop = self._loop
        self._watch(channel)
        for fd in readers:
            if fd not in self._pipes:
                loop.add_reader(fd, self._on_readable, fd)
                self._pipes.add(fd)
        ends = loop.time() + max(seconds, SHORTEST_TIMER)
        if ends < self._timer_ends:
            self._cancel_timer()
            self._timer, self._timer_ends = loop.call_at(ends, self._on_timer), ends
        future = loop.create_future()
        self._waits[future] = readers
        try:
            for fd in writers:
                loop.add_writer(fd, self.wake_all)
            await future
        finally:
            del self._waits[future]
            for fd in writers:
                loop.remove_writer(fd)

    def _on_readable(self, fd: int) -> None:
        futures = [future for future, readers in self._waits.items() if fd in readers]
        if not futures:
            # Reading on would take a fast writer's output into memory without limit.
            self._unregister_pipe(fd)
            return
        try:
            self._read(fd)
        except Exception as error:
            _complete(futures, error)
        else:
            _complete(futures)

    def _on_timer(self) -> None:
        self._cancel_timer()
        self.wake_all()

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_ends = None, math.inf

    def _unregister_pipe(self, fd: int) -> None:
        if fd in self._pipes:
            self._pipes.remove(fd)
            self._loop.remove_reader(fd)

    def wake_all(self) -> None:
        if not self._loop.is_closed():
            _complete(self._waits)

    def forget(self, fd: int) -> None:
        self._unregister_pipe(fd)
        super().forget(fd)

    def release(self) -> None:
        self._cancel_timer()
        for fd in list(self._pipes):
            self._unregister_pipe(fd)
        super().release()

    def _register(self, channel: Channel, fd: int) -> None:
        self._loop.add_reader(fd, channel.receive)

    def _unregister(self, channel: Channel, fd: int) -> None:
        self._loop.remove_reader(fd)


def _complete(futures: Collection[Any], error: Exception | None = None) -> None:
    for future in futures:
        if future.done():
            continue
        if error:
            future.set_exception(error)
        else:
            future.set_result(None)


class _TrioWaiter(Waiter):
    """Each task waits for its own pipes, and a system task for the channel."""

    def __init__(self, read: Read) -> None:
        super().__init__(read)
        self._trio = running_trio()
        # Cancelling one of these ends a wait.
        self._scopes: set[Any] = set()
        self._wakes = 0
        self._channel_tasks: dict[Channel, Any] = {}

    def checkpoint(self) -> Awaitable[None]:
        return self._trio.lowlevel.checkpoint()  # type: ignore[no-any-return]

    async def wait(
        self, channel: Channel, seconds: float, readers: Collection[int], writers: Collection[int]
    ) -> None:
        trio, wakes = self._trio, self._wakes
        self._watch(channel)
        if readers or writers:
            # A busy pipe is often ready after one turn of the loop, which costs less than a wait.
            await self.checkpoint()
            if self._wakes != wakes:
                return
            has_read = self._read_each(readers)
            if has_read or (writers and is_any_ready((), writers, 0)):
                return
        scope = trio.move_on_after(max(seconds, 0))
        self._scopes.add(scope)
        try:
            with scope:
                if writers or len(readers) > 1:
                    await self._wait_for_any(readers, writers)
                elif readers:
                    await trio.lowlevel.wait_readable(*readers)
                else:
                    await trio.sleep_forever()
        finally:
            self._scopes.remove(scope)
        self._read_each(readers)

    def _read_each(self, readers: Collection[int]) -> bool:
        has_read = False
        for fd in readers:
            has_read |= self._read(fd)
        return has_read

    async def _wait_for_any(self, readers: Collection[int], writers: Collection[int]) -> None:
        trio = self._trio

        async def watch(until_ready: Any, fd: int) -> None:
            await until_ready(fd)
            nursery.cancel_scope.cancel()

        try:
            async with trio.open_nursery() as nursery:
                for fd in readers:
                    nursery.start_soon(watch, trio.lowlevel.wait_readable, fd)
                for fd in writers:
                    nursery.start_soon(watch, trio.lowlevel.wait_writable, fd)
        except BaseExceptionGroup as group:
            # The caller has no nursery, so it expects a bare KeyboardInterrupt.
            _, others = group.split(trio.Cancelled)
            raise (others or group).exceptions[0] from None

    def wake_all(self) -> None:
        self._wakes += 1
        for scope in self._scopes:
            scope.cancel()

    def _register(self, channel: Channel, fd: int) -> None:
        spawn = self._trio.lowlevel.spawn_system_task
        self._channel_tasks[channel] = spawn(self._receive_replies, channel, fd)

    async def _receive_replies(self, channel: Channel, fd: int) -> None:
        lowlevel = self._trio.lowlevel
        with contextlib.suppress(self._trio.ClosedResourceError, OSError):
            while self._channel_tasks.get(channel) is lowlevel.current_task():
                await lowlevel.wait_readable(fd)
                channel.receive()

    def _unregister(self, channel: Channel, fd: int) -> None:
        del self._channel_tasks[channel]
        with contextlib.suppress(RuntimeError):  # The event loop has ended.
            self._trio.lowlevel.notify_closing(fd)


def new_waiter(read: Read) -> Waiter:
    return _TrioWaiter(read) if running_trio() else _AsyncioWaiter(read)
