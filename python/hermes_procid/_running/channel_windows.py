"""The connection to a keeper on Windows: a named pipe. It has the interface of channel.py."""

import _thread
import contextlib
import itertools
import subprocess
import sys
import time
from collections.abc import Collection
from typing import Any

from .. import _native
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

    def __init__(self, pipe: _native._Pipe, replies: Replies | None = None, keeper: str = ""):
        self.replies = replies or Replies()
        self._pipe: _native._Pipe | None = pipe
        self._keeper, self._lock = keeper, _thread.RLock()
        self._unread: list[bytes] = []

    @classmethod
    def connect(cls, keeper: str, replies: Replies | None = None) -> "Channel | None":
        """`None` if the keeper that has this marker is gone or cannot be reached."""
        pipe = _native._Pipe.connect(keeper)
        return pipe and cls(pipe, replies, keeper)

    def _connected(self, patience: float = 0) -> _native._Pipe | None:
        """`None` if the keeper has not connected yet, or the channel is closed."""
        if (pipe := self._pipe) and (starter := self.starter):
            has_ended = starter.poll() is not None
            if _blocking(pipe.await_keeper, patience):
                self.starter = None
            elif has_ended:
                self.hang_up()
        return None if self.starter else self._pipe

    def send(self, name: str, value: object = None, fds: Collection[int] = ()) -> None:
        """A keeper that has gone needs no request, so that is no error."""
        while not (pipe := self._connected(_LONGEST_WAIT)):
            if not self._pipe:
                return
        if not fds:
            pipe.send(request(name, value))
        for handle in map(msvcrt.get_osfhandle, fds):
            with contextlib.suppress(PermissionError):  # The keeper is exiting.
                if (keeper := self._await_name()) and (
                    copy := _native._give_handle(keeper, handle)
                ):
                    pipe.send(request(f"{name}_handle", copy))

    def _await_name(self) -> str:
        """The keeper's marker, which comes once the command has started. Empty if it never does."""
        while not (self._keeper or self.replies.keeper or self.replies.is_over):
            self.wait(_LONGEST_WAIT, (), ())
            self.receive()
        return self._keeper or self.replies.keeper

    def receive(self) -> None:
        """Hand `replies` what has arrived, without waiting."""
        with self._lock:
            if self.replies.is_over or not (pipe := self._connected()):
                return
            # Read and kept in one step, so that Ctrl+C cannot come between the two.
            self._unread.extend(iter(pipe.receive, b""))
            count, is_over = len(self._unread), pipe.is_at_eof
            *lines, unfinished = b"".join(self._unread[:count]).split(b"\n")
            for line in lines:
                self.replies.hear(line)
            self._unread[:count] = [unfinished]
            if is_over or (self.replies.outcome and self.replies.stays):
                self.hang_up()

    def hang_up(self) -> None:
        """End the conversation, and wake everyone who waits for it."""
        self.replies.is_over = True
        if pipe := self._pipe:
            pipe.hang_up()
        self.close()

    def close(self) -> None:
        self._pipe = None

    def wait(self, seconds: float, readers: Collection[int], writers: Collection[int]) -> set[int]:
        """Wait for a reply, or for one of those descriptors. Returns those that are ready.

        It may return early. A writer is always ready, since `write` hands its work to a thread.
        """
        seconds = 0 if writers else min(max(seconds, 0), _LONGEST_WAIT)
        if self.starter and self._pipe:
            self._connected(seconds)
            return set()
        pipe, fds = self._pipe, list(readers)
        if not pipe and not fds:
            time.sleep(seconds)
            return set(writers)
        ready = _blocking(_native._await_pipes, pipe, list(map(msvcrt.get_osfhandle, fds)), seconds)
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
