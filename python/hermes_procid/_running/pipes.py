"""Writing a command's input and reading its output.

A thread that may block calls `proceed`. An event loop asks for the `patience`, does the waiting
itself, and calls `read` and `write_input`.
"""

import contextlib
import io
import math
import os
import sys
import time
from collections.abc import Callable, Iterable

from .._hints import TYPE_CHECKING, Any
from . import pipe_rule
from .client import KeeperClient
from .pipe_rule import PipeRule
from .protocol import request
from .steps import CHECK_INTERVAL
from .stop import ask_to_stop

if TYPE_CHECKING:
    from typing import IO

    Stream = IO[Any] | None
else:
    Stream = Any

if sys.platform == "win32":
    from .channel_windows import write

    # Windows reports a broken pipe as EINVAL.
    _BROKEN_PIPE = OSError
else:
    from os import write

    _BROKEN_PIPE = BrokenPipeError

_CHUNK = 1 << 16
# The largest that a pipe can be made without privileges.
_WHOLE_PIPE = 1 << 20
# How much more of each output `run` keeps once it has cut its command short.
_AFTER_THE_CUT = 1 << 20


def close_all(streams: Iterable[Stream]) -> None:
    for stream in streams:
        if stream:
            with contextlib.suppress(OSError):
                stream.close()


def open_descriptors(streams: Iterable[Stream]) -> list[int]:
    return [stream.fileno() for stream in streams if stream and not stream.closed]


class Capture:
    """What has been read from one output."""

    # How many more bytes may be kept.
    room: float = math.inf
    # Nothing more will be read.
    is_finished = True
    # Its EOF came before the command was cut short.
    has_ended_by_itself = False

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        # It grows in place and gives its bytes without a copy. Joining chunks would need twice the
        # memory.
        self.buffer = io.BytesIO()

    def take(self, most: int) -> bytes:
        """Remove bytes from the start, for a caller who streams."""
        data = self.buffer.getvalue()
        self.buffer = io.BytesIO()
        if len(data) <= most:
            return data
        self.buffer.write(data[most:])
        return data[:most]

    def result(self) -> Any:
        """The stream decodes the bytes, after what an earlier `readline` has left in it."""
        stream = self.stream
        if stream is None:
            return None
        if stream.closed:
            return "" if hasattr(stream, "encoding") else b""
        binary = getattr(stream, "buffer", stream)
        raw: Any = getattr(binary, "raw", binary)
        unread = [self.buffer.getvalue()]
        raw.read = raw.readall = lambda *_: unread.pop() if unread else b""
        return stream.read()


class Exchange:
    """The state of `communicate`, which a timeout interrupts and a later call takes up."""

    # The call's timeout has ended a wait for the pipes alone.
    timed_out_on_pipes = False
    has_exceeded_output = False
    _is_cut_short = False
    _results: tuple[Any, ...] | None = None
    _stdin: Stream = None
    _input = memoryview(b"")

    def __init__(
        self,
        client: KeeperClient,
        outputs: list[Stream],
        on_finished: Callable[[int], None] | None = None,
    ) -> None:
        """`on_finished` is told each descriptor that will not be read again."""
        self._client, self._on_finished = client, on_finished
        self.captures = [Capture(stream) for stream in outputs]
        # The outputs that are still being read, by their descriptors.
        self.unfinished: dict[int, Capture] = {}
        for capture in self.captures:
            for fd in open_descriptors([capture.stream]):
                self.unfinished[fd] = capture
                capture.is_finished = False
        options = client.options
        self._output_left = options.max_output or math.inf
        self._is_limited = options.max_output is not None
        self._rule = PipeRule(options.leftovers, client.deadline)
        self._check_time = time.monotonic() + CHECK_INTERVAL
        if options.outcome_file and not client.outcome:
            client.channel.send(request("reading"))

    # The input

    def begin_input(self, stdin: Stream, input: Any) -> None:
        """`stdin` is closed once `input` is written."""
        self._stdin = stdin
        if not (stdin and input):
            self._close_stdin()
        elif not isinstance(stdin.fileno(), int):
            # A caller's test has put a mock in its place.
            with contextlib.suppress(_BROKEN_PIPE):
                stdin.write(input)
            self._close_stdin()
        else:
            self._input = _as_bytes(input, stdin)
            with contextlib.suppress(_BROKEN_PIPE):
                stdin.flush()
            if sys.platform != "win32":
                os.set_blocking(stdin.fileno(), False)

    def _close_stdin(self) -> None:
        if self._stdin:
            with contextlib.suppress(_BROKEN_PIPE):
                self._stdin.close()
        self.drop_input()

    def drop_input(self) -> None:
        """Write no more, and leave stdin to the caller."""
        self._input, self._stdin = memoryview(b""), None

    def writers(self) -> list[int]:
        return open_descriptors([self._stdin])

    def write_input(self) -> None:
        """Write as much as the pipe takes now."""
        stdin = self._stdin
        if not stdin or stdin.closed:
            return
        try:
            count = write(stdin.fileno(), self._input)
        except BlockingIOError:
            return
        except BrokenPipeError:
            count = len(self._input)
        self._input = self._input[count:]
        if not self._input:
            self._close_stdin()

    # The outputs

    def read(self, fd: int, size: int = _CHUNK) -> bool:
        """For a descriptor that is readable or does not block. False if there was nothing yet."""
        capture = self.unfinished.get(fd)
        if capture is None:
            return True
        try:
            chunk = os.read(fd, size)
        except BlockingIOError:
            return False
        if not chunk:
            capture.has_ended_by_itself = not self._is_cut_short
            self.finish(fd)
        elif self._is_limited:
            self._keep_within_limits(capture, chunk)
        else:
            capture.buffer.write(chunk)
        return True

    def _keep_within_limits(self, capture: Capture, chunk: bytes) -> None:
        size = len(chunk)
        is_too_much = size > self._output_left
        if is_too_much or size > capture.room:
            size = int(min(capture.room, self._output_left))
            chunk = chunk[:size]
            self._client.note_incomplete_output()
        capture.buffer.write(chunk)
        capture.room -= size
        self._output_left -= size
        if is_too_much and not self.has_exceeded_output:
            self.has_exceeded_output = True
            ask_to_stop(self._client, "output_limit")
            self._note_cut()

    def finish(self, fd: int) -> None:
        """Stop reading that descriptor."""
        capture = self.unfinished.pop(fd, None)
        if capture is None:
            return
        capture.is_finished = True
        if self._on_finished:
            self._on_finished(fd)

    def _note_cut(self) -> None:
        """The command is being ended, and what it still writes must not fill the memory."""
        if not self._is_cut_short:
            self._is_cut_short = self._is_limited = True
            self._rule = PipeRule("end")
            for capture in self.captures:
                capture.room = _AFTER_THE_CUT

    # Waiting

    def is_done(self) -> bool:
        return not (self.unfinished or self.writers())

    def proceed(self, deadline: float = math.inf) -> None:
        """Block until the pipes are done with, or the deadline has come."""
        # The caller may have closed a stream since the last call, and its number may be reused.
        for fd, capture in list(self.unfinished.items()):
            if capture.stream and capture.stream.closed:
                self.finish(fd)
        while not self.is_done():
            patience = self.patience()
            if patience is None:
                return
            self._transfer(min(patience, deadline - time.monotonic()), _CHUNK)
            if time.monotonic() > deadline:
                return

    def _transfer(self, patience: float, size: int) -> None:
        """Returns early once there is a reply, a pipe is done with, or the output is too much."""
        readers, writers = list(self.unfinished), self.writers()
        was_cut_short = self._is_cut_short
        for fd in self._client.channel.ready_pipes(patience, readers, writers):
            if fd in writers:
                self.write_input()
                is_done_with = not self._stdin or self._stdin.closed
            else:
                self.read(fd, size)
                is_done_with = fd not in self.unfinished
            # With no patience there is only one round, in which each pipe is to have its turn.
            if patience > 0 and (is_done_with or self._is_cut_short != was_cut_short):
                return

    def patience(self) -> float | None:
        """The longest wait for a pipe or the channel. `None` if the pipes have been given up."""
        client, count = self._client, self._client.replies.count
        now = time.monotonic()
        if now >= self._check_time:
            self._check_time = now + CHECK_INTERVAL
            client.look()
            client.check_on_silence()
        if client.options.is_for_run and count("cut_short"):
            self._note_cut()
        has_ended = client.is_over
        if has_ended:
            client.kill_command_if_keeper_is_lost()
        elif self._is_cut_short:
            # An earlier "ready" says nothing about the leftovers that are being ended now.
            client.take_if_ready()
        else:
            has_ended = count("ready") > 0
        advice, ask_again = self._rule.advise(now, count("cleaning") > 0, has_ended)
        if advice == "give_up":
            self._give_up()
            return None
        if advice == "warn":
            client.log.long_wait_for_pipes(pipe_rule.WARNING_TIME)
        elif advice == "time_out":
            self.timed_out_on_pipes = not client.timed_out
            ask_to_stop(client, "timeout")
            self._note_cut()
        return min(ask_again - now, CHECK_INTERVAL)

    def _give_up(self) -> None:
        """Take what the pipes hold now, and leave the rest to the keeper."""
        self._transfer(0, _WHOLE_PIPE)
        has_unwritten_input = bool(self.writers())
        self._close_stdin()
        # An EOF may be right behind what was just read.
        self._transfer(0, _WHOLE_PIPE)
        if self.unfinished or has_unwritten_input:
            self._client.note_incomplete_output()
        self._client.discard(list(self.unfinished))
        for fd in list(self.unfinished):
            self.finish(fd)

    # The results

    def so_far(self) -> list[bytes | None]:
        """For `TimeoutExpired`, which has bytes also in text mode.

        As in `subprocess`, an output is `None` until a read has returned data or its EOF.
        """
        outputs: list[bytes | None] = []
        for capture in self.captures:
            data = capture.buffer.getvalue()
            outputs.append(data if data or capture.has_ended_by_itself else None)
        return outputs

    def results(self) -> tuple[Any, ...]:
        """What was read from each pipe, as its stream would give it. The streams are closed."""
        try:
            if self._results is None:
                self._results = tuple([capture.result() for capture in self.captures])
        except ValueError:  # The output is not in its encoding.
            self._release_outputs()
            raise
        self._release_outputs()
        return self._results

    def _release_outputs(self) -> None:
        for capture in self.captures:
            capture.buffer = io.BytesIO()
            close_all([capture.stream])


def _as_bytes(input: Any, stdin: Stream) -> memoryview:
    """As the stream would write it."""
    encoding = getattr(stdin, "encoding", None)
    if isinstance(encoding, str):
        text = str.replace(input, "\n", os.linesep)
        input = text.encode(encoding, getattr(stdin, "errors", "strict"))
    view = memoryview(input)
    return view.cast("B") if view.c_contiguous else memoryview(view.tobytes())
