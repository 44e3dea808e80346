"""The streams whose far ends are outside the caller: pipes, sockets, ptys and locked files."""

import contextlib
import fcntl
import os
import re
import select
import socket
import termios
import tty
import zlib

NAMES = ("stdin", "stdout", "stderr")
_WARNING = re.compile(rb"hermes-procid: [^\n]*\n")


def digest(data):
    """The length, and a checksum of the command's own bytes, between which others may write."""
    if data is None:
        return None
    data = data.encode() if isinstance(data, str) else data
    checksum = 0
    for start in range(0, len(data), 1 << 20):  # A caller may lack the memory for a whole copy.
        checksum = zlib.crc32(data[start : start + (1 << 20)].translate(None, b"xyz"), checksum)
    return [len(data), checksum]


def without_warnings(data):
    """Also returns whether there were any."""
    rest, count = _WARNING.subn(b"", data) if b"hermes-procid: " in data else (data, 0)
    return rest, count > 0


def _high(fd):
    """Keep the low numbers free for the caller's own descriptors."""
    moved = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 300)
    os.close(fd)
    return moved


def pipe():
    return tuple(map(_high, os.pipe()))


class Stream:
    """`near` is for the caller to pass on. `far` stays outside, and is `None` for a file."""

    def __init__(self, kind, name):
        self.kind, self.is_input, self._path = kind, name.endswith("stdin"), f"{name}.file"
        self._data, self._has_ended = b"", False
        if kind == "file":
            with open(self._path, "wb") as file:
                file.write(b"0123456789" * self.is_input)
            self.near, self.far = _high(os.open(self._path, os.O_RDWR)), None
            fcntl.flock(self.near, fcntl.LOCK_EX)
        elif kind == "socket":
            self.near, self.far = (_high(end.detach()) for end in socket.socketpair())
        elif kind == "pty":
            self.far, self.near = map(_high, os.openpty())
            tty.setraw(self.near)
            modes = termios.tcgetattr(self.near)
            modes[tty.LFLAG] |= termios.ISIG | termios.NOFLSH
            termios.tcsetattr(self.near, termios.TCSANOW, modes)
        else:
            self.near, self.far = pipe() if self.is_input else pipe()[::-1]
        status = os.fstat(self.near)
        self.inode = status.st_dev, status.st_ino
        if self.far is not None:
            os.set_blocking(self.far, False)

    @property
    def is_readable(self):
        is_write_end = self.is_input and self.kind == "os.pipe"
        return self.far is not None and not (self._has_ended or is_write_end)

    def drain(self):
        """Returns whether any bytes came."""
        chunks = []
        while self.is_readable:
            try:
                chunk = os.read(self.far, 1 << 18)
            except BlockingIOError:
                break
            except OSError:  # A pty's EOF is EIO, and that of a socket with unread input a reset.
                chunk = b""
            chunks.append(chunk)
            self._has_ended = not chunk
        self._data += b"".join(chunks)
        return any(chunks)

    def feed(self, data):
        if self.far is not None:
            with contextlib.suppress(OSError):
                os.write(self.far, data)

    def hang_up(self):
        if self.far is not None:
            os.close(self.far)
            self.far = None

    def look(self):
        """The bytes so far, whether anyone still holds the near end, and whether we warned."""
        if self.kind == "file":
            with open(self._path, "rb", buffering=0) as file:
                self._data, is_held = file.read(), _is_locked(file)
        elif self.is_readable or self.far is None or self._has_ended:
            is_held = self.is_readable
        else:
            poller = select.poll()
            poller.register(self.far, select.POLLERR)
            is_held = not poller.poll(0)
        data, has_warning = without_warnings(self._data)
        return digest(data), is_held, has_warning


def _is_locked(file):
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def make(scenario):
    """The streams of a run by name. Two names may share one, as they share a pty."""
    streams, pty = {}, None
    terminal = Stream("pty", "terminal") if scenario.get("terminal") else None
    for name in NAMES:
        kind = scenario.get(name)
        if terminal or kind is None:
            streams[f"caller's {name}"] = terminal or Stream("os.pipe", name)
        if kind == "pty":
            streams[name] = pty = pty or Stream(kind, name)
        elif kind in ("file", "os.pipe", "socket"):
            streams[name] = Stream(kind, name)
    if "extra" in scenario:
        streams["extra"] = Stream("os.pipe", "extra")
    return streams
