"""The rule for captured pipes, applied to a running command."""

import time

from .keeper import Keeper
from .protocol import PipeRule
from .steps import CHECK_INTERVAL, Channel


class Reading:
    """Applies the rule for captured pipes while a client reads them."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper, self._is_cut_short = keeper, False
        self.rule = PipeRule(keeper.options.leftovers == "auto", keeper.deadline)
        self._checked = time.monotonic()
        # Once the status is taken, the leftovers are measured over a connection of its own.
        self._second: Channel | None = None
        if keeper.options.outcome_file:
            keeper.channel.send("reading")

    def cut_short(self, *, timed_out: bool = False) -> None:
        """Stop the command, and read only until everything has ended."""
        self._keeper.ask_to_stop(timed_out=timed_out)
        if not self._is_cut_short:
            self._is_cut_short, self.rule = True, PipeRule(is_patient=False)
            self._keeper.waiters.append(None)

    def patience(self) -> float | None:
        """The longest wait for a pipe or the channel before the next call. `None`: stop reading."""
        keeper, replies, now = self._keeper, self._keeper.replies, time.monotonic()
        keeper.look()
        if now >= self._checked + CHECK_INTERVAL:
            self._checked = now
            keeper.check_on_silence()
        if self._second:
            self._second.receive()
        measured = self._second.replies if self._second else replies
        if load := measured.load:
            measured.load = None
            self.rule.note_load(now, *load)
        has_ended = replies.is_over or (replies.is_ready and not self._is_cut_short)
        advice, again = self.rule.advise(now, replies.is_cleaning, has_ended)
        if advice == "time_out":
            self.cut_short(timed_out=True)
        elif advice == "measure":
            if replies.is_over and replies.stays and not self._second:
                self._second = Channel.connect(replies.keeper)
            (self._second or keeper.channel).send("measure")
        return None if advice == "give_up" else min(again - now, CHECK_INTERVAL)

    def close(self) -> None:
        if self._second:
            self._second.close()
            self._second = None
