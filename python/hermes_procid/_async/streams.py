"""A command's pipes, as anyio streams, and for `communicate`."""

import errno
import math
import os
import sys
from collections.abc import Iterable
from typing import IO, Any

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream

from .._loops import checkpoint
from .._running.client import KeeperClient
from .._running.pipes import Exchange, close_all, open_descriptors

if sys.platform == "win32":
    from .waiter_windows import new_waiter
else:
    from .waiter import new_waiter

Pipe = IO[Any]


class Pipes:
    """All the pipes of one command. They share an `Exchange`, since one rule ends their reading."""

    stdin: Pipe | None = None
    _exchange: Exchange | None = None
    _has_input = False

    def __init__(self, client: KeeperClient) -> None:
        self.client = client
        self.waiter = new_waiter(self._read)
        self.outputs: list[Pipe | None] = [None, None]
        # The pipes that a task is using, and those that are to be closed once it has stopped.
        self._busy: set[Pipe] = set()
        self._closed: set[Pipe] = set()

    def take_from_child(self) -> "tuple[Input | None, Output | None, Output | None]":
        """Returns the three streams."""
        popen = self.client.child.popen
        self.stdin, self.outputs = popen.stdin, [popen.stdout, popen.stderr]
        popen.stdin = popen.stdout = popen.stderr = None
        if sys.platform != "win32":
            for fd in open_descriptors([self.stdin, *self.outputs]):
                os.set_blocking(fd, False)
        stdout, stderr = (Output(self, pipe) if pipe else None for pipe in self.outputs)
        return Input(self, self.stdin) if self.stdin else None, stdout, stderr

    @property
    def exchange(self) -> Exchange:
        """It is made on first use, since it tells the keeper that the output is being read."""
        if not self._exchange:
            self._exchange = Exchange(self.client, self.outputs, self.waiter.forget)
            for fd in open_descriptors(self._closed):
                self._exchange.finish(fd)
        return self._exchange

    def _read(self, fd: int) -> bool:
        return self.exchange.read(fd)

    def acquire(self, pipes: Iterable[Pipe]) -> None:
        """One task at a time may use a pipe, which stays open until `release`."""
        if not self._busy.isdisjoint(pipes):
            raise anyio.BusyResourceError("using")
        self._busy.update(pipes)

    def release(self, pipes: Iterable[Pipe]) -> None:
        self._busy.difference_update(pipes)
        if self._closed:
            close_all(self._closed.intersection(pipes))

    def require_open(self, pipe: Pipe) -> None:
        if pipe.closed or pipe in self._closed:
            raise anyio.ClosedResourceError

    def close(self, pipe: Pipe | None) -> None:
        """A task that is using the pipe is woken, and closes it."""
        if not pipe or pipe.closed:
            return
        self._closed.add(pipe)
        if self._exchange and pipe is self.stdin:
            self._exchange.drop_input()
        elif self._exchange:
            self._exchange.finish(pipe.fileno())
        if pipe in self._busy:
            self.waiter.wake_all()
        else:
            close_all([pipe])

    def close_all(self) -> None:
        for pipe in (self.stdin, *self.outputs):
            self.close(pipe)

    def discard_output(self) -> None:
        """The keeper reads on, so the command neither blocks on a full pipe nor gets SIGPIPE."""
        if self._exchange:
            unread = list(self._exchange.unfinished)
        else:
            unread = open_descriptors(self.outputs)
        self.client.discard(unread)
        for pipe in self.outputs:
            self.close(pipe)

    async def communicate(self, input: Any) -> Exchange:
        """After a cancellation, another call goes on from where this one was."""
        if self._has_input and input:
            raise ValueError("Cannot send input after starting communication")
        used = [pipe for pipe in (self.stdin, *self.outputs) if pipe]
        self.acquire(used)
        try:
            await self._communicate(input)
        finally:
            self.release(used)
        return self.exchange

    async def _communicate(self, input: Any) -> None:
        exchange = self.exchange
        if not self._has_input:
            if sys.platform == "win32":
                await self.waiter.await_earlier_write()
            exchange.begin_input(self.stdin, input)
            self._has_input = True
        exchange.write_input()
        while not exchange.is_done():
            patience = exchange.patience()
            if patience is None:
                return
            readers, writers = list(exchange.unfinished), exchange.writers()
            await self.waiter.wait(self.client.channel, patience, readers, writers)
            exchange.write_input()


class _Stream:
    def __init__(self, pipes: Pipes, pipe: Pipe) -> None:
        self._pipes, self._pipe = pipes, pipe
        self._fd = pipe.fileno()

    async def aclose(self) -> None:
        """Close our end of the pipe."""
        self._pipes.close(self._pipe)
        await checkpoint()


class Input(_Stream, ByteSendStream):
    """The command's stdin."""

    async def send(self, item: bytes) -> None:
        """Raises `anyio.BrokenResourceError` if nothing reads the pipe any more."""
        data, used = memoryview(item).cast("B"), (self._pipe,)
        self._pipes.acquire(used)
        try:
            await self._pipes.waiter.checkpoint()
            await self._write(data)
        except OSError as error:
            # Windows reports a broken pipe as EINVAL.
            if error.errno in (errno.EPIPE, errno.EINVAL):
                raise anyio.BrokenResourceError from error
            raise
        finally:
            self._pipes.release(used)

    if sys.platform == "win32":

        async def _write(self, data: memoryview) -> None:
            await self._pipes.waiter.await_earlier_write()
            self._pipes.require_open(self._pipe)
            await self._pipes.waiter.write(self._fd, data)

    else:

        async def _write(self, data: memoryview) -> None:
            pipes = self._pipes
            while True:
                pipes.require_open(self._pipe)
                try:
                    count = os.write(self._fd, data)
                except BlockingIOError:
                    count = 0
                if count == len(data):
                    return
                data = data[count:]
                await pipes.waiter.wait(pipes.client.channel, math.inf, (), [self._fd])


class Output(_Stream, ByteReceiveStream):
    """The command's stdout or stderr. It ends at EOF, or by the rule for captured pipes."""

    async def receive(self, max_bytes: int = 65536) -> bytes:
        """A cancellation loses no output."""
        if max_bytes < 1:
            raise ValueError("max_bytes must be at least 1")
        pipes, used = self._pipes, (self._pipe,)
        exchange = pipes.exchange
        capture = exchange.captures[pipes.outputs.index(self._pipe)]
        pipes.acquire(used)
        try:
            if capture.is_finished or capture.buffer.tell():
                await pipes.waiter.checkpoint()
            while not (capture.is_finished or capture.buffer.tell()):
                patience = exchange.patience()
                if patience is not None:
                    await pipes.waiter.wait(pipes.client.channel, patience, (self._fd,), ())
            pipes.require_open(self._pipe)
        finally:
            pipes.release(used)
        chunk = capture.take(max_bytes)
        if not chunk:
            raise anyio.EndOfStream
        return chunk
