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

    A patient reader stops once the leftovers have been idle for a while. Any other stops soon after
    the command's end. `deadline` is that of the call's timeout.
    """

    def __init__(self, is_patient: bool, deadline: float = math.inf) -> None:
        self.is_patient, self._deadline = is_patient, deadline
        self._cleaning_since = self._ended_at = math.inf
        self._active_at = self._measured_at = -math.inf
        self._cpu_time: float | None = None

    def note_progress(self, now: float) -> None:
        self._active_at = now

    def note_load(self, now: float, cpu_time: float, is_busy: bool) -> None:
        if self._cpu_time is None:
            self._cpu_time = cpu_time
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
        if now >= min(end, self._deadline):
            return "give_up" if end <= self._deadline else "time_out", now
        is_due = now >= self._measured_at + MEASURE_INTERVAL
        self._measured_at = now if is_due else self._measured_at
        again = min(end, self._deadline, self._measured_at + MEASURE_INTERVAL)
        return "measure" if is_due else "read", again
