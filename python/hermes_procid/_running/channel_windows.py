"""The connection to a keeper on Windows: a named pipe. It has the interface of channel.py."""

import itertools
import os
import subprocess
import sys
import time
from collections.abc import Collection

from .. import _native
from .._hints import Any
from .protocol import Replies, request

assert sys.platform == "win32"  # Tells a type checker on another system to skip the rest.

import msvcrt  # noqa: E402

# Ctrl+C is handled on another thread and ends no wait, so none lasts longer than this.
_LONGEST_WAIT = 0.1


class Channel:
    """Any number of threads, greenlets and signal handlers may use it at once."""

    # Code that closes every descriptor does not touch a handle.
    is_lost = False
    # Our child, until the keeper has connected. If it ends before that, no EOF says so.
    starter: "subprocess.Popen[Any] | None" = None
    # The number in the pipe's name, for a keeper that is still to be spawned.
    _number = 0

    def __init__(self, pipe: _native._Pipe, replies: Replies, keeper: str = "") -> None:
        self.replies = replies
        self._pipe: _native._Pipe | None = pipe
        self._keeper = keeper

    @classmethod
    def for_new_keeper(cls) -> "Channel":
        number = int.from_bytes(os.urandom(4)) >> 1
        channel = cls(_native._Pipe.serve(number), Replies())
        channel._number = number
        return channel

    @classmethod
    def connect(cls, keeper: str, replies: Replies | None = None) -> "Channel | None":
        """`None` if the keeper that has this marker is gone or cannot be reached."""
        pipe = _native._Pipe.connect(keeper)
        return cls(pipe, replies or Replies(), keeper) if pipe else None

    @property
    def is_closed(self) -> bool:
        return self._pipe is None

    def keepers_end(self) -> int:
        """The value of `--channel`."""
        return self._number

    def _connected(self, patience: float = 0) -> _native._Pipe | None:
        """`None` if the keeper has not connected yet, or the channel is closed."""
        pipe, starter = self._pipe, self.starter
        if pipe and starter:
            has_ended = starter.poll() is not None
            has_connected = _blocking(pipe.await_keeper, patience)
            if has_connected:
                self.starter = None
            elif has_ended:
                self.hang_up()
        return None if self.starter else self._pipe

    def send(self, line: bytes, fds: Collection[int] = ()) -> None:
        """A keeper that has gone needs no request, so that is no error.

        Descriptors go only with a request to discard, which has another form here.
        """
        pipe = None
        while not (pipe or self.is_closed):
            pipe = self._connected(_LONGEST_WAIT)
        if not pipe:
            return
        if not fds:
            pipe.send(line)
        for fd in fds:
            copy = self._give_to_keeper(msvcrt.get_osfhandle(fd))
            if copy:
                pipe.send(request("discard_handle", copy))

    def _give_to_keeper(self, handle: int) -> int | None:
        """The number of the keeper's copy. The keeper is known once the command has started."""
        while not (self._keeper or self.replies.keeper or self.is_closed):
            self.wait(_LONGEST_WAIT)
        keeper = self._keeper or self.replies.keeper
        try:
            return _native._give_handle(keeper, handle) if keeper else None
        except PermissionError:
            return None  # The keeper is exiting.

    def receive(self) -> None:
        """Record the replies that have come, without waiting."""
        pipe = self._connected()
        news = pipe.receive(self.replies.log) if pipe else "nothing"
        if news == "eof":
            self.hang_up()

    def follow(self, command: str) -> None:
        """There is no quick check to prepare here."""

    def is_idle(self) -> bool:
        return False

    def hang_up(self) -> None:
        """Close it, and wake the other threads that wait on it."""
        pipe = self._pipe
        self.close()
        if pipe:
            pipe.hang_up()

    def close(self) -> None:
        self._pipe = None

    def wait(self, seconds: float) -> None:
        """Wait for a reply, and record it. It may return early."""
        self.ready_pipes(seconds, (), ())

    def ready_pipes(
        self, seconds: float, readers: Collection[int], writers: Collection[int]
    ) -> set[int]:
        """Wait for a reply, or for one of those pipes. Returns those that are ready.

        It may return early. A writer is always ready, since `write` hands its work to a thread.
        """
        seconds = 0 if writers else min(max(seconds, 0), _LONGEST_WAIT)
        if self.starter and self._pipe:
            self._connected(seconds)
            return set()
        pipe, fds = self._pipe, list(readers)
        if not pipe and not fds:
            return set(writers)
        ready = _blocking(_native._await_pipes, pipe, list(map(msvcrt.get_osfhandle, fds)), seconds)
        self.receive()
        return {*itertools.compress(fds, ready), *writers}


def _blocking(wait: Any, *arguments: Any) -> Any:
    """Call `wait`, whose last argument is its timeout. Under gevent, other greenlets go on."""
    if arguments[-1] and getattr(time.sleep, "__module__", "").startswith("gevent"):
        return sys.modules["gevent"].get_hub().threadpool.apply(wait, arguments)
    return wait(*arguments)


def write(fd: int, data: memoryview) -> int:
    """Takes all of `data` at once. The pipe's reader sees its EOF only after the last byte."""
    _native._write_later(msvcrt.get_osfhandle(fd), bytes(data))
    return len(data)
