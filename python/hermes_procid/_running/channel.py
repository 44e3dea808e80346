"""The connection to a keeper on POSIX: a Unix socket."""

import _socket
import _thread
import array
import contextlib
import errno
import fcntl
import math
import os
import select
import time
from collections.abc import Collection, Iterator

from .. import _native
from .protocol import Replies, request

# Where Python lacks this flag, the socket has an option for the same.
_NO_SIGPIPE: int = getattr(_socket, "MSG_NOSIGNAL", 0)
_SO_NOSIGPIPE = 0x1022


def socket_pair() -> tuple[int, int]:
    """Neither end is 0, 1 or 2, which a child's own streams would replace."""
    ends = _socket.socketpair()
    try:
        for end in ends:
            end.setblocking(True)  # Whatever `socket.setdefaulttimeout` says.
        moved = (fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 3) for end in ends)
        if min(end.fileno() for end in ends) > 2:
            return ends[0].detach(), ends[1].detach()
        return next(moved), next(moved)
    finally:
        for end in ends:
            end.close()


def _identity(fd: int) -> tuple[int, int] | None:
    try:
        found = os.fstat(fd)
    except OSError:
        return None
    return found.st_dev, found.st_ino


class Channel:
    """Any number of threads, greenlets and signal handlers may use it at once."""

    def __init__(self, fd: int, replies: Replies | None = None) -> None:
        self.replies = replies or Replies()
        # Other code has closed the descriptor, as a daemon does, and its number is not ours.
        self.is_lost = False
        self._fd, self._identity = fd, _identity(fd)
        self._lock = _thread.RLock()
        self._users, self._is_closing = 0, False
        self._unread: list[bytes] = []
        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, fd)
        self._socket.setblocking(False)
        if not _NO_SIGPIPE:
            # macOS refuses every option once the other end has closed.
            with contextlib.suppress(OSError):
                self._socket.setsockopt(_socket.SOL_SOCKET, _SO_NOSIGPIPE, 1)

    @classmethod
    def connect(cls, keeper: str, replies: Replies | None = None) -> "Channel | None":
        """`None` if the keeper that has this marker is gone or cannot be reached."""
        fd = _native._connect(keeper)
        return None if fd is None else cls(fd, replies)

    def _is_usable(self) -> bool:
        if self._socket.fileno() >= 0 and _identity(self._fd) != self._identity:
            self.is_lost = True
            self._socket.detach()
        return self._socket.fileno() >= 0

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[int | None]:
        """The descriptor to wait on, which stays open meanwhile. `None` once it is closed."""
        with self._lock:
            self._users += 1
        try:
            yield self._fd if self._socket.fileno() >= 0 and not self._is_closing else None
        finally:
            with self._lock:
                self._users -= 1
                if self._is_closing:
                    self.close()

    def send(self, name: str, value: object = None, fds: Collection[int] = ()) -> None:
        """A keeper that has gone needs no request, so that is no error."""
        passed = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, array.array("i", fds))] if fds else []
        line = request(name, value)
        with self._lock:
            while line and self._is_usable():
                try:
                    line = line[self._socket.sendmsg([line], passed, _NO_SIGPIPE) :]
                except BlockingIOError:
                    wait_for([], [self._fd], 0.05)
                except OSError as error:
                    # macOS gives ENOTCONN if the other end closes during the call.
                    if isinstance(error, ConnectionError) or error.errno == errno.ENOTCONN:
                        return
                    raise

    def receive(self) -> None:
        """Hand `replies` what has arrived, without waiting."""
        with self._lock:
            if self.replies.is_over or not self._is_usable():
                return
            is_over = False
            try:
                while not is_over:
                    # Read and kept in one step, so that Ctrl+C cannot come between the two.
                    self._unread.extend(map(self._socket.recv, [1 << 16]))
                    is_over = self._unread[-1] == b""
            except OSError as error:
                is_over = not isinstance(error, BlockingIOError)
            count = len(self._unread)
            *lines, unfinished = b"".join(self._unread[:count]).split(b"\n")
            for line in lines:
                self.replies.hear(line)
            self._unread[:count] = [unfinished]
            if is_over or (self.replies.outcome and self.replies.stays):
                self.hang_up()

    def hang_up(self) -> None:
        """End the conversation, and wake everyone who waits for it."""
        with self._lock:
            self.replies.is_over = True
            if self._is_usable():
                with contextlib.suppress(OSError):
                    self._socket.shutdown(_socket.SHUT_RDWR)
            self.close()

    def close(self) -> None:
        self._is_closing = True
        if not self._users and self._is_usable():
            self._socket.close()

    def __del__(self) -> None:
        # While the interpreter exits, this module's names may be gone. The descriptor then stays.
        try:
            self.close()
        except Exception:
            if hasattr(self, "_socket"):
                self._socket.detach()

    def wait(self, seconds: float, readers: Collection[int], writers: Collection[int]) -> set[int]:
        """Wait for a reply, or for one of those descriptors. Returns those that are ready."""
        with self.borrowed() as fd:
            # Another thread may have ended the conversation since the caller last looked.
            if fd is None and not (self.replies.is_over and (readers or writers)):
                return set()
            return wait_for([*readers] if fd is None else [*readers, fd], writers, seconds)


def wait_for(readers: Collection[int], writers: Collection[int], seconds: float) -> set[int]:
    """`select.poll` and `time.sleep` are looked up on each call, since gevent replaces them."""
    seconds = min(max(seconds, 0), 86400)
    if not readers and not writers:
        time.sleep(seconds)
        return set()
    poller = select.poll()
    for fd in readers:
        poller.register(fd, select.POLLIN)
    for fd in writers:
        poller.register(fd, select.POLLOUT)
    return {fd for fd, _ in poller.poll(math.ceil(seconds * 1000))}
