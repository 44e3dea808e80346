"""A keeper's replies, and the rule for captured pipes. Nothing here does I/O or reads a clock.

src/model/message.rs defines the messages.
"""

import json
import math
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any, Literal

from .._outcome import Outcome, from_json


def request(name: str, value: object = None) -> bytes:
    return (f'"{name}"\n' if value is None else json.dumps({name: value}) + "\n").encode()


class Replies:
    """What a keeper has said so far."""

    # The markers of the two processes, once the command has started.
    command = keeper = ""
    failure: dict[str, Any] | None = None
    is_cleaning = False
    # The outcome can be taken.
    is_ready = False
    # A request for the outcome has had no answer yet.
    owes_answer = False
    # The leftovers' processor time, and whether one of them waits for a processor or a disk.
    load: tuple[float, bool] | None = None
    outcome: Outcome | None = None
    timed_out = False
    # The keeper stays with leftovers after it has given the outcome.
    stays = False
    # Nothing more will come.
    is_over = False

    def __init__(self) -> None:
        # Each is called for every reply, since a task may wait for one that another task receives.
        self.listeners: list[Callable[[], None]] = []

    def hear(self, line: bytes) -> None:
        """A line that this release does not know is skipped."""
        try:
            reply = json.loads(line)
        except ValueError:
            return
        match reply:
            case {"started": {"command": command, "keeper": keeper}}:
                self.keeper, self.command = keeper, command
            case {"failed": failure}:
                self.failure = failure
            case "cleaning":
                self.is_cleaning = True
            case "ready":
                self.is_ready = True
            case "not_yet":
                self.is_ready = self.owes_answer = False
            case {"load": {"cpu_time": cpu_time, "busy": busy}}:
                self.load = (cpu_time, busy)
            case {"outcome": {"outcome": outcome, "timed_out": timed_out, "stays": stays}}:
                self.timed_out, self.stays = timed_out, stays
                self.outcome, self.is_ready, self.owes_answer = from_json(outcome), True, False
        for listener in list(self.listeners):
            listener()


def start_error(failure: dict[str, Any], program: object, outcome_file: str | None) -> Exception:
    """What `subprocess` raises for the same failure."""
    number, filename = failure["errno"], {"exec": program, "outcome_file": outcome_file}
    if number == 0:
        return subprocess.SubprocessError("Exception occurred in preexec_fn.")
    if sys.platform == "win32" and number:
        text = failure["message"].partition(". (os error")[0]
        return OSError(0, text, outcome_file if failure["step"] == "outcome_file" else None, number)
    text = failure["message"] if number is None else os.strerror(number)
    return OSError(number, text, filename.get(failure["step"]))


# How long the leftovers must be idle, and the processor time that counts as work within that time.
IDLE_TIME = 2.0
IDLE_CPU_TIME = IDLE_TIME / 20
MEASURE_INTERVAL = 0.25
# How long to read on where the leftovers are not waited for.
LAST_CALL = 0.2
# The least time to read what a command wrote just before it exited, however late that was.
LEAST_READING = 0.05

Advice = Literal["read", "measure", "time_out", "give_up"]


class PipeRule:
    """When to stop reading captured pipes that have not reached their EOF.

    A patient reader stops once a measurement shows that the leftovers have been idle for a while.
    The time alone shows nothing, since the reader may have been stopped or busy. Any other reader
    stops soon after the command's end. `deadline` is that of the call's timeout.
    """

    def __init__(self, is_patient: bool, deadline: float = math.inf) -> None:
        self.is_patient, self._deadline = is_patient, deadline
        self._cleaning_since = self._ended_at = math.inf
        self._active_at = self._measured_at = self._cpu_time = -math.inf
        self._has_answer = False

    def note_progress(self, now: float) -> None:
        self._active_at = now

    def note_load(self, now: float, cpu_time: float, is_busy: bool) -> None:
        self._has_answer = True
        if is_busy or abs(cpu_time - self._cpu_time) >= IDLE_CPU_TIME:
            self._active_at, self._cpu_time = now, cpu_time

    def advise(self, now: float, is_cleaning: bool, has_ended: bool) -> tuple[Advice, float]:
        """What to do now, and the time by which to ask again."""
        if is_cleaning:
            self._cleaning_since = min(self._cleaning_since, now)
        if has_ended and self._ended_at == math.inf:
            self._ended_at, self._measured_at = now, now - MEASURE_INTERVAL + LEAST_READING
            cleanup_time = max(0, now - self._cleaning_since)
            self._deadline = max(self._deadline + cleanup_time, now + LEAST_READING)
        if self._ended_at == math.inf:
            return "read", math.inf
        if not self.is_patient:
            end = self._ended_at + LAST_CALL
            return "give_up" if now >= end else "read", end
        end = max(self._ended_at, self._active_at) + IDLE_TIME
        if now >= self._deadline and end > self._deadline:
            return "time_out", now
        due = self._measured_at + MEASURE_INTERVAL
        if self._measured_at >= end:
            # A keeper that is gone or stopped gives no answer.
            return "give_up" if self._has_answer or now >= due else "read", due
        if now < min(due, end):
            return "read", min(due, end, self._deadline)
        self._measured_at, self._has_answer = now, False
        return "measure", now
