"""The connection to a keeper on POSIX: a Unix socket."""

import math
import select
from collections.abc import Collection

from .._native import _Socket
from .protocol import Replies

# `follow` takes a descriptor. Once the channel has this number, a program may have none to spare.
_MANY_DESCRIPTORS = 128


class Channel:
    """Any number of threads, greenlets and signal handlers may use it at once.

    The socket is closed when its last reference goes. So whoever waits on it keeps one meanwhile.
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
                wait_for([], [socket.fileno()], 0.05)

    def receive(self) -> None:
        """Record the replies that have come, without waiting."""
        socket = self.socket
        news = socket.receive(self.replies.log) if socket else "nothing"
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
        self.close()

    def close(self) -> None:
        self.socket = None
        self.replies.tell_listeners()

    def wait(self, seconds: float, readers: Collection[int], writers: Collection[int]) -> set[int]:
        """Wait for a reply, or for one of those descriptors. Returns those that are ready."""
        socket = self.socket
        if socket is None:
            # Another thread may have closed it since the caller last looked.
            return wait_for(readers, writers, seconds) if readers or writers else set()
        try:
            ready = wait_for([*readers, socket.fileno()], writers, seconds)
            if socket.fileno() in ready:
                ready.remove(socket.fileno())
                self.receive()
            return ready
        finally:
            del socket  # A traceback would keep it open.


def wait_for(readers: Collection[int], writers: Collection[int], seconds: float) -> set[int]:
    """`select.poll` is looked up on each call, since gevent replaces it."""
    poller = select.poll()
    for fd in readers:
        poller.register(fd, select.POLLIN)
    for fd in writers:
        poller.register(fd, select.POLLOUT)
    milliseconds = math.ceil(min(max(seconds, 0), 86400) * 1000)
    return {fd for fd, _ in poller.poll(milliseconds)}
