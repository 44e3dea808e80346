"""The process that we have spawned: the keeper, or else a wrapper's front."""

import contextlib
import subprocess
import sys

from .. import _native
from .._hints import Any


class Child:
    """Reaps it. On Windows, and under gevent, the plain `Popen` does that."""

    # Set once it is reaped, or has been left to others.
    status: int | None = None

    def __init__(self, popen: "subprocess.Popen[Any]") -> None:
        self.popen, self.pid = popen, popen.pid
        self.is_gevents = type(popen).__module__ != "subprocess"
        self._reaper: Any = popen
        if sys.platform != "win32" and not self.is_gevents:
            self._reaper = _native._Child(popen.pid)

    def disown_popen(self) -> None:
        """Keep the plain `Popen` from warning and reaping when it is dropped."""
        if self._reaper is not self.popen:
            self.popen.returncode = 0

    def poll(self) -> int | None:
        status = self._reaper.poll() if self.status is None else self.status
        if status is not None:
            self.status = status
        return status

    def await_exit(self) -> None:
        """For a keeper that is exiting. It may return early, and the status may then be 0."""
        if self.status is None:
            self._reaper.wait()

    def wake(self) -> None:
        """Continue it, in case someone has stopped it."""
        if self.status is None and self._reaper is not self.popen:
            self._reaper.wake()

    def leave(self, status: int = 0) -> None:
        """Other code reaps it, or has done so."""
        self.status = status
        if not self.is_gevents:
            self.popen.returncode = status

    def leave_to_reaper(self) -> None:
        """Have it reaped whenever it exits. gevent does that for its own children."""
        if self.status is not None or self.is_gevents:
            return
        if sys.platform != "win32" and self.poll() is None:
            with contextlib.suppress(OSError):
                _native._reap_later(self.pid)
        self.leave()
