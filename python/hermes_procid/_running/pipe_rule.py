"""When to stop reading captured pipes. Nothing here does I/O or reads a clock."""

import math

from .._hints import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import Literal

    Advice = Literal["read", "warn", "time_out", "give_up"]
else:
    Advice = str

# How long to read on, where the EOF is not waited for.
LAST_CALL = 0.2
# How long a call waits for its pipes before it logs why.
WARNING_TIME = 10.0
# The least time to read what a command wrote just before it exited, however late that was.
LEAST_READING = 0.05


class PipeRule:
    """Under "auto" and "wait" the pipes are read to their EOF, or until the call's `deadline`.

    Under the other values of `leftovers`, reading stops soon after the command's end.
    """

    def __init__(self, leftovers: str, deadline: float = math.inf) -> None:
        self._waits_for_eof = leftovers in ("auto", "wait")
        self._warning_delay = WARNING_TIME if leftovers == "auto" else math.inf
        self._deadline = deadline
        self._cleaning_since = self._ended_at = math.inf

    def advise(self, now: float, is_cleaning: bool, has_ended: bool) -> tuple[Advice, float]:
        """What to do now, and the time by which to ask again.

        `has_ended` says that the command and its `cleanup` have. Until then, the keeper has the
        timeout.
        """
        if self._ended_at == math.inf:
            if is_cleaning:
                self._cleaning_since = min(self._cleaning_since, now)
            if not has_ended:
                return "read", math.inf
            cleanup_time = max(0, now - self._cleaning_since)
            self._deadline = max(self._deadline + cleanup_time, now + LEAST_READING)
            self._ended_at = now
        if not self._waits_for_eof:
            end = self._ended_at + LAST_CALL
            return ("give_up" if now >= end else "read"), end
        if now >= self._deadline:
            return "time_out", now
        warning_time = self._ended_at + self._warning_delay
        if now >= warning_time:
            self._warning_delay = math.inf
            return "warn", now
        return "read", min(warning_time, self._deadline)
