"""What the logger `hermes_procid` is told about one command."""

import os

from .._hints import Any
from .._outcome import PIPE_REMEDY, Outcome, fates

# The levels of `logging`, which is imported only when there is something to say.
_INFO, _WARNING = 20, 30


class Log:
    """Says each thing once, whichever thread comes to it."""

    program: Any = ""

    def __init__(self) -> None:
        self._said: dict[str, object] = {}

    def outcome(self, outcome: Outcome, *, was_stopped: bool) -> None:
        """`was_stopped` says that the caller has ended the command, and so its leftovers."""
        if not (outcome.leftovers or outcome.cleanup_returncode):
            return
        met = fates(outcome)
        is_own_end = outcome.reason in ("exited", "signalled") and not was_stopped
        has_ended_leftovers = "terminated" in met or "killed" in met
        if (is_own_end and has_ended_leftovers) or "survived" in met or outcome.cleanup_returncode:
            self._say("surprise", _WARNING, outcome)
        elif "running" in met:
            self._say("kept", _INFO, outcome)

    def memory_limit(self, outcome: Outcome) -> None:
        self._say("memory", _WARNING, outcome)

    def long_wait_for_pipes(self, seconds: float) -> None:
        message = (
            f"The command has exited, but another process has held its pipes open for {seconds:g} "
            f"s, and the call goes on waiting; {PIPE_REMEDY}."
        )
        self._say("pipes", _WARNING, message)

    def _say(self, topic: str, level: int, message: object) -> None:
        ticket = object()
        first_ticket = self._said.setdefault(topic, ticket)
        if first_ticket is ticket:
            import logging

            name = os.path.basename(os.fsdecode(self.program))
            logging.getLogger("hermes_procid").log(level, "%s: %s", name, message)
