"""A real pseudo-terminal, and an interactive bash on it. POSIX only."""

import contextlib
import os
import re
import select
import shlex
import struct
import subprocess
import time

from .waiting import PATIENCE

CTRL_C, CTRL_Z, CTRL_BACKSLASH = "\x03", "\x1a", "\x1c"


def _log_in(argv, terminal, **options):
    return subprocess.Popen(argv, preexec_fn=lambda: os.login_tty(terminal), **options)


class Terminal:
    """Runs `argv` as the leader of a session whose controlling terminal this is."""

    def __init__(self, argv, start=_log_in, **options):
        self.master, slave = os.openpty()
        self.popen = start(argv, slave, **options)
        os.close(slave)
        self._unread = ""

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, pattern):
        """Read until `pattern` is found, and return its match. What follows it is kept."""
        deadline = time.monotonic() + PATIENCE
        while not (match := re.search(pattern, self._unread)):
            ready = select.select([self.master], [], [], max(deadline - time.monotonic(), 0))[0]
            more = b""
            with contextlib.suppress(OSError):  # EIO, once nobody has the other side open.
                more = os.read(self.master, 4096) if ready else b""
            assert more, f"{pattern!r} never came after {self._unread!r}"
            self._unread += more.decode(errors="replace")
        self._unread = self._unread[match.end() :]
        return match

    def resize(self, rows, columns):
        import fcntl
        import termios

        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def hang_up(self):
        if self.master is not None:
            os.close(self.master)
        self.master = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()
        self.popen.kill()
        self.popen.wait()


class Shell(Terminal):
    """An interactive bash, waiting at its prompt."""

    def __init__(self, **options):
        env = os.environ | {"PS1": "<status $?>", "TERM": "dumb", "HISTFILE": ""}
        super().__init__(["bash", "--norc", "--noprofile", "--noediting", "-i"], env=env, **options)
        self.status()

    def enter(self, *parts):
        """Type a line. A list among its `parts` is an argv, and is quoted."""
        self.type(" ".join(it if isinstance(it, str) else shlex.join(it) for it in parts) + "\n")

    def status(self):
        """Wait for the next prompt, and return the last command's status."""
        return int(self.expect(r"<status (\d+)>")[1])
