"""A command's pipes, as anyio streams, and for `communicate`."""

import contextlib
import errno
from collections.abc import Iterator
from typing import IO, Any

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream

from .._loops import checkpoint
from .._running.keeper import Keeper
from .._running.pipes import Exchange
from .._running.popen import close_all
from . import waits


class Pipes:
    """All the pipes of one command. They share an `Exchange`, since one rule ends their reading."""

    def __init__(self, keeper: Keeper) -> None:
        self.keeper, child = keeper, keeper.child
        self.stdin, self.outputs = child.stdin, [child.stdout, child.stderr]
        child.stdin = child.stdout = child.stderr = None
        self._exchange: Exchange | None = None
        self._has_input = False
        self._busy: set[IO[Any]] = set()
        self._closed: set[IO[Any]] = set()

    def streams(self) -> "tuple[Input | None, Output | None, Output | None]":
        stdout, stderr = (Output(self, pipe) if pipe else None for pipe in self.outputs)
        return Input(self, self.stdin) if self.stdin else None, stdout, stderr

    @property
    def exchange(self) -> Exchange:
        """It is made on first use, since it tells the keeper that the output is being read."""
        if not self._exchange:
            self._exchange = Exchange(self.keeper, None, self.outputs, None)
            for pipe in self._closed:
                self._exchange.forget(pipe)
        return self._exchange

    @contextlib.contextmanager
    def using(self, *pipes: IO[Any] | None) -> Iterator[None]:
        """One task at a time may use a pipe, which stays open meanwhile."""
        used = set(filter(None, pipes))
        if used & self._busy:
            raise anyio.BusyResourceError("using")
        self._busy |= used
        try:
            yield
        finally:
            self._busy -= used
            close_all([*used & self._closed])

    def require_open(self, pipe: IO[Any]) -> None:
        if pipe.closed or pipe in self._closed:
            raise anyio.ClosedResourceError

    def close(self, pipe: IO[Any] | None) -> None:
        """A task that is using the pipe is woken, and closes it."""
        if not pipe or pipe.closed:
            return
        self._closed.add(pipe)
        if self._exchange:
            self._exchange.forget(pipe)
        if pipe in self._busy:
            waits.wake_all(self.keeper.channel)
        else:
            close_all([pipe])

    def close_all(self) -> None:
        for pipe in (self.stdin, *self.outputs):
            self.close(pipe)
        if self._exchange:
            self._exchange.reading.close()

    def discard_output(self) -> None:
        """The keeper reads on, so the command neither blocks on a full pipe nor gets SIGPIPE."""
        if self._exchange:
            unread = self._exchange.unfinished(self.outputs)
        else:
            unread = [pipe.fileno() for pipe in self.outputs if pipe and not pipe.closed]
        try:
            if unread and not self.keeper.is_inherited:
                self.keeper.discard(unread)
        finally:
            for pipe in self.outputs:
                self.close(pipe)

    async def communicate(self, input: Any) -> Exchange:
        """After a cancellation, another call goes on from where this one was."""
        if self._has_input and input:
            raise ValueError("Cannot send input after starting communication")
        with self.using(self.stdin, *self.outputs):
            if not self._has_input:
                self.exchange.begin_input(self.stdin, input)
                self._has_input = True
            while due := self.exchange.advance(self.outputs):
                await waits.wait(self.keeper.channel, *due)
        return self.exchange


class _Stream:
    def __init__(self, pipes: Pipes, pipe: IO[Any]) -> None:
        self._pipes, self._pipe = pipes, pipe

    async def aclose(self) -> None:
        """Close our end of the pipe."""
        self._pipes.close(self._pipe)
        await checkpoint()


class Input(_Stream, ByteSendStream):
    """The command's stdin."""

    async def send(self, item: bytes) -> None:
        """Raises `anyio.BrokenResourceError` if nothing reads the pipe any more."""
        pipes, pipe, rest = self._pipes, self._pipe, memoryview(item).cast("B")
        with pipes.using(pipe):
            while True:
                await checkpoint()
                pipes.require_open(pipe)
                try:
                    rest = rest[await waits.write(pipes.keeper.channel, pipe.fileno(), rest) :]
                except OSError as error:
                    # Windows reports a broken pipe as EINVAL.
                    if error.errno in (errno.EPIPE, errno.EINVAL):
                        raise anyio.BrokenResourceError from error
                    raise
                if not rest:
                    return
                pipes.keeper.look()  # A reply that is left unread would end each wait at once.


class Output(_Stream, ByteReceiveStream):
    """The command's stdout or stderr. It ends at EOF, or by the rule for captured pipes."""

    async def receive(self, max_bytes: int = 65536) -> bytes:
        """A cancellation loses no output."""
        if max_bytes < 1:
            raise ValueError("max_bytes must be at least 1")
        pipes, pipe = self._pipes, self._pipe
        with pipes.using(pipe):
            await checkpoint()
            pipes.require_open(pipe)
            exchange = pipes.exchange
            chunks = exchange.chunks[pipes.outputs.index(pipe)]
            while not chunks:
                patience, readers, _ = exchange.advance([pipe]) or (0, [], [])
                if chunks or not readers:
                    break
                await waits.wait(pipes.keeper.channel, patience, readers, ())
                pipes.require_open(pipe)
        if not chunks:
            raise anyio.EndOfStream
        chunk = chunks.pop(0)
        if len(chunk) > max_bytes:
            chunks.insert(0, chunk[max_bytes:])
        return chunk[:max_bytes]
