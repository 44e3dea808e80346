"""Writing a command's input and reading its output on POSIX.

A thread that may block calls `proceed`. An event loop calls `advance`, and does the waiting itself.
"""

import contextlib
import math
import os
import sys
import time
from collections.abc import Collection
from typing import IO, Any

from .keeper import Keeper
from .reading import Reading

if sys.platform == "win32":
    from .channel_windows import write

    # Windows reports a broken pipe as EINVAL.
    _BROKEN_PIPE = OSError
else:
    _BROKEN_PIPE = BrokenPipeError

    def write(fd: int, data: memoryview) -> int:
        os.set_blocking(fd, False)
        return os.write(fd, data)


Stream = IO[Any] | None

_CHUNK = 1 << 16
# The largest that a pipe can be made without privileges.
_WHOLE_PIPE = 1 << 20


class Exchange:
    """The state of `communicate`, which a timeout interrupts and a later call takes up."""

    def __init__(self, keeper: Keeper, stdin: Stream, outputs: list[Stream], input: Any) -> None:
        self._keeper, self._outputs = keeper, outputs
        # What has been read from each output. A client that streams takes it out.
        self.chunks: list[list[bytes]] = [[] for _ in outputs]
        self._texts = [hasattr(stream, "encoding") for stream in outputs]
        self._open = {
            stream.fileno(): chunks
            for stream, chunks in zip(outputs, self.chunks, strict=True)
            if stream and not stream.closed
        }
        self._results: tuple[Any, ...] | None = None
        self.begin_input(stdin, input)
        self.reading = Reading(keeper)

    def begin_input(self, stdin: Stream, input: Any) -> None:
        """`stdin` is closed once `input` is written."""
        self._stdin, self._input = stdin, memoryview(b"")
        if stdin and input and not isinstance(stdin.fileno(), int):
            # A caller's test has put a mock in its place.
            with contextlib.suppress(_BROKEN_PIPE):
                stdin.write(input)
            self._close_stdin()
        elif stdin and input:
            if isinstance(encoding := getattr(stdin, "encoding", None), str):
                input = str.replace(input, "\n", os.linesep)  # As the stream would write it.
                input = str.encode(input, encoding, getattr(stdin, "errors", "strict"))
            view = memoryview(input)
            self._input = view.cast("B") if view.c_contiguous else memoryview(view.tobytes())
            with contextlib.suppress(_BROKEN_PIPE):
                stdin.flush()
        else:
            self._close_stdin()

    def _close_stdin(self) -> None:
        self._input = memoryview(b"")
        if self._stdin:
            with contextlib.suppress(_BROKEN_PIPE):
                self._stdin.close()

    def proceed(self, deadline: float = math.inf) -> bool:
        """Until the pipes are done with. Returns False if the deadline came first."""
        with contextlib.ExitStack() as stack:
            stack.callback(self.reading.close)
            while self._open or self._input:
                if (patience := self._patience()) is None:
                    break
                self._transfer(min(patience, deadline - time.monotonic()), _CHUNK, self._open)
                if time.monotonic() > deadline and (self._open or self._input):
                    stack.pop_all()  # The next call needs the answer to a pending measurement.
                    return False
        return True

    def advance(self, outputs: list[Stream]) -> tuple[float, list[int], list[int]] | None:
        """Write the input and read those outputs, as far as that needs no waiting.

        Returns the arguments of the `Channel.wait` that is due next, or `None` when they are done.
        """
        self._transfer(0, _CHUNK, self.unfinished(outputs))
        if (self.unfinished(outputs) or self._input) and (patience := self._patience()) is not None:
            return patience, self.unfinished(outputs), self._writers()
        if not self._open:
            self.reading.close()
        return None

    def unfinished(self, outputs: list[Stream]) -> list[int]:
        """The descriptors of those outputs that are still being read."""
        fds = (stream.fileno() for stream in outputs if stream and not stream.closed)
        return [fd for fd in fds if fd in self._open]

    def forget(self, stream: Stream) -> None:
        """Stop using a stream that the client is about to close."""
        if stream is self._stdin:
            self._input = memoryview(b"")
        for fd in self.unfinished([stream]):
            del self._open[fd]

    def _writers(self) -> list[int]:
        return [self._stdin.fileno()] if self._stdin and self._input else []

    def _transfer(self, patience: float, size: int, readers: Collection[int]) -> None:
        writers = self._writers()
        for fd in self._keeper.channel.wait(patience, readers, writers):
            try:
                if fd in writers:
                    self._input = self._input[write(fd, self._input) :]
                elif fd not in self._open:
                    continue
                elif chunk := os.read(fd, size):
                    self._open[fd].append(chunk)
                else:
                    del self._open[fd]
            except BrokenPipeError:
                self._input = self._input[:0]
            except BlockingIOError:
                continue
            if fd in writers and not self._input:
                self._close_stdin()
            self.reading.rule.note_progress(time.monotonic())

    def _patience(self) -> float | None:
        """How long to wait for the pipes. `None` means that they have been given up."""
        if (patience := self.reading.patience()) is not None:
            return patience
        # A leftover whose output is still unread is not idle: it may be blocked on a full pipe.
        self._transfer(0, _WHOLE_PIPE, self._open)
        if self.reading.patience() is not None:
            return 0
        self._close_stdin()
        # An EOF may be right behind what was just read.
        self._transfer(0, _WHOLE_PIPE, self._open)
        if self._open:
            self._keeper.give_up_on(list(self._open))
            self._open.clear()
        return None

    def so_far(self) -> list[bytes | None]:
        """For `TimeoutExpired`, which has bytes also in text mode."""
        return [b"".join(chunks) or None for chunks in self.chunks]

    def results(self) -> tuple[Any, ...]:
        """What was read from each pipe, as its stream would give it. The streams are closed."""
        if self._results is None:
            parts = zip(self._outputs, self.chunks, self._texts, strict=True)
            self._results = tuple(_through(*part) for part in parts)
        return self._results


def _through(stream: Stream, chunks: list[bytes], is_text: bool) -> Any:
    """The stream decodes the bytes, after what an earlier `readline` has left in its buffers."""
    if stream is None:
        return None
    if stream.closed:
        return "" if is_text else b""
    binary = getattr(stream, "buffer", stream)
    raw: Any = getattr(binary, "raw", binary)
    unread = [b"".join(chunks)]
    chunks[:] = unread
    raw.read = raw.readall = lambda *_: unread.pop() if unread else b""
    with stream:
        return stream.read()
