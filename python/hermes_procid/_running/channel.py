"""The connection to a keeper on POSIX: a Unix socket."""

import math
import select
import time
from collections.abc import Collection, Iterator

from .._native import _Socket
from .protocol import Replies

# `follow` takes a descriptor. Once the channel has this number, a program may have none to spare.
_MANY_DESCRIPTORS = 128


class Channel:
    """Any number of threads, greenlets and signal handlers may use it at once.

    The socket is closed when its last reference goes. So whoever waits on it keeps one meanwhile.
    A method deletes its reference before a traceback, such as a cancellation's, can keep that.
    """

    # Other code has closed the descriptor, as a daemon does, and its number is no longer ours.
    is_lost = False

    def __init__(self, socket: _Socket, replies: Replies) -> None:
        self.socket: _Socket | None = socket
        self.replies = replies

    @classmethod
    def for_new_keeper(cls) -> "Channel":
        return cls(_Socket.pair(), Replies())

    @classmethod
    def connect(cls, keeper: str, replies: Replies | None = None) -> "Channel | None":
        """`None` if the keeper that has this marker is gone or cannot be reached."""
        socket = _Socket.connect(keeper)
        return cls(socket, replies or Replies()) if socket else None

    @property
    def is_closed(self) -> bool:
        return self.socket is None

    def keepers_end(self) -> int:
        """The value of `--channel`."""
        assert self.socket
        return self.socket.keepers_fd()

    def after_spawn(self) -> None:
        """Close our copy of the keeper's end, which would hold back the EOF."""
        if self.socket:
            self.socket.close_keepers_end()

    def send(self, line: bytes, fds: Collection[int] = ()) -> None:
        """A keeper that has gone needs no request, so that is no error."""
        socket = self.socket
        while socket and line:
            count = socket.send(line, list(fds))
            line = line[count:]
            if line:
                is_any_ready([], [socket.fileno()], 0.05)

    def receive(self) -> None:
        """Record the replies that have come, without waiting."""
        socket = self.socket
        if socket is None:
            return
        news = socket.receive(self.replies.log)
        del socket
        if news == "lost":
            self.is_lost = True
        if news in ("eof", "lost"):
            self.close()
        elif news == "replies":
            self.replies.tell_listeners()

    def follow(self, command: str) -> None:
        """Prepare `is_idle` for the command that has this marker."""
        socket = self.socket
        if socket and socket.fileno() < _MANY_DESCRIPTORS:
            socket.follow(command)

    def is_idle(self) -> bool:
        """A quick check that the command still runs and no reply has come. False proves nothing."""
        socket = self.socket
        return socket is not None and socket.is_idle()

    def hang_up(self) -> None:
        """Close it, and wake the other threads that wait on it."""
        socket = self.socket
        if socket:
            socket.hang_up()
            del socket
            self.close()

    def close(self) -> None:
        self.socket = None
        self.replies.tell_listeners()

    def wait(self, seconds: float) -> None:
        """Wait for a reply, and record it. It may return early."""
        socket = self.socket
        try:
            # Another thread may have closed the channel since the caller last looked.
            has_news = socket and is_any_ready([socket.fileno()], (), seconds)
        finally:
            del socket
        if has_news:
            self.receive()

    def ready_pipes(
        self, seconds: float, readers: Collection[int], writers: Collection[int]
    ) -> Iterator[int]:
        """Each of those pipes whenever it is ready, until the time is up or a reply has come."""
        socket = self.socket
        try:
            own = [socket.fileno()] if socket else []
            poller = _poller([*readers, *own], writers)
            deadline = time.monotonic() + seconds
            has_news = False
            while True:
                for fd, _ in poller.poll(_milliseconds(seconds)):
                    if fd in own:
                        has_news = True
                    else:
                        yield fd
                seconds = deadline - time.monotonic()
                if has_news or seconds <= 0:
                    break
        finally:
            del socket
        if has_news:
            self.receive()


def is_any_ready(readers: Collection[int], writers: Collection[int], seconds: float) -> bool:
    return bool(_poller(readers, writers).poll(_milliseconds(seconds)))


def _poller(readers: Collection[int], writers: Collection[int]) -> "select.poll":
    """`select.poll` is looked up on each call, since gevent replaces it."""
    poller = select.poll()
    for fd in readers:
        poller.register(fd, select.POLLIN)
    for fd in writers:
        poller.register(fd, select.POLLOUT)
    return poller


def _milliseconds(seconds: float) -> int:
    """Rounded up, or the end of a wait would spin. No wait here is longer than a second."""
    return math.ceil(seconds * 1000) if seconds > 0 else 0
