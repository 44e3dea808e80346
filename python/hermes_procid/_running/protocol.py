"""Requests to a keeper, and its replies. src/model/message.rs defines them."""

import os
import subprocess
import sys
from collections.abc import Callable

from .. import _native
from .._hints import TYPE_CHECKING, Any
from .._outcome import from_json

if TYPE_CHECKING:
    from typing import Literal

    # Why a client stops a command. Only "stop" ends the daemons of a command that has exited.
    Cause = Literal["stop", "timeout", "interrupt", "output_limit"]
else:
    Cause = str


def request(name: str, number: int | None = None) -> bytes:
    line = f'"{name}"\n' if number is None else f'{{"{name}":{number:d}}}\n'
    return line.encode()


def stop_request(cause: Cause, grace: float | None) -> bytes:
    seconds = "null" if grace is None else repr(grace)
    return f'{{"stop":{{"grace":{seconds},"cause":"{cause}"}}}}\n'.encode()


class Report:
    """The reply that has the outcome."""

    def __init__(self, reply: dict[str, Any]) -> None:
        self.outcome = from_json(reply["outcome"])
        self.timed_out: bool = reply["timed_out"]
        # The keeper does not exit next, since it has leftovers or reads a discarded pipe.
        self.stays: bool = reply["stays"]


class Replies:
    """What a keeper has said so far.

    To wait for the answer to a request, note the `count` of that kind of reply, send the request,
    and wait until the count has grown.
    """

    _markers = ("", "")
    # The count of outcomes, and the latest of them.
    _report: tuple[int, Report | None] = (0, None)

    def __init__(self) -> None:
        self.log = _native._ReplyLog()
        self.count = self.log.count
        # Each is called on any news, since a task may wait for a reply that another task receives.
        self.listeners: list[Callable[[], None]] = []

    def tell_listeners(self) -> None:
        for listener in self.listeners.copy():
            listener()

    def _started(self) -> tuple[str, str]:
        if not self._markers[0] and self.count("started"):
            started = self.log.latest("started")
            self._markers = (started["command"], started["keeper"])
        return self._markers

    def assume_started(self, marker: str) -> None:
        """Let the process that has this marker stand for both the command and its keeper."""
        self._markers = (marker, marker)

    @property
    def command(self) -> str:
        """The command's marker. It is empty until the command has started."""
        return self._started()[0]

    @property
    def keeper(self) -> str:
        """The keeper's marker. It is empty until the command has started."""
        return self._started()[1]

    @property
    def report(self) -> Report | None:
        count = self.count("outcome")
        if count != self._report[0]:
            self._report = (count, Report(self.log.latest("outcome")))
        return self._report[1]


def start_error(failure: dict[str, Any], program: object, outcome_file: str | None) -> Exception:
    """What `subprocess` raises for the same failure."""
    number, step, message = failure["errno"], failure["step"], failure["message"]
    if number == 0:
        return subprocess.SubprocessError("Exception occurred in preexec_fn.")
    filename = outcome_file if step == "outcome_file" else None
    if number is None:
        return OSError(None, message, filename) if filename else OSError(message)
    if sys.platform == "win32":
        return OSError(0, message.partition(". (os error")[0], filename, number)
    return OSError(number, os.strerror(number), program if step == "exec" else filename)
