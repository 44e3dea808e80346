"""The conversation with one keeper, and the command's status.

Whatever takes time is a generator of steps: see steps.py.
"""

import contextlib
import math
import os
import signal
import time
from collections.abc import Collection, Generator

from .. import Process, is_gone
from .._outcome import Outcome, Reason
from .child import Child
from .log import Log
from .options import Options
from .protocol import Replies, request
from .steps import ANSWER_TIME, CHECK_INTERVAL, Channel, Steps, Wait, pauses, wake

KILL: int = getattr(signal, "SIGKILL", 9)
# As in the keeper: a command that outlasts KILL by this long is given up.
_KILL_PATIENCE = 5.0


class KeeperClient:
    """One command under its keeper, from the spawn to the outcome."""

    child: Child
    is_spawned = False
    outcome: Outcome | None = None
    # The caller has asked for the command's end.
    was_stopped = False
    # The first limit that the client has enforced itself, which the keeper may not live to hear.
    limit_met: Reason | None = None
    _output_complete = True
    _process: Process | None = None
    # How often the keeper had said "ready" and "not_yet" when we last asked for the outcome.
    _readies_answered = 0
    _refusals_before_asking = -1

    def __init__(self, options: Options, *, with_front: bool = False, may_block: bool = True):
        """Nothing runs until `start.spawn`, so the caller can enter its `try` first."""
        self.options, self.with_front, self.may_block = options, with_front, may_block
        self._caller = os.getpid()
        self.deadline = math.inf if options.timeout is None else time.monotonic() + options.timeout
        self.channel = Channel.for_new_keeper()
        self.replies = self.channel.replies
        self.log = Log()

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child of the process that started the command."""
        return os.getpid() != self._caller

    @property
    def is_over(self) -> bool:
        """Whether the keeper has said all that it will say unasked."""
        if self.channel.is_closed:
            return True
        report = self.replies.report
        return report is not None and report.stays

    @property
    def timed_out(self) -> bool:
        report = self.replies.report
        return self.limit_met == "timeout" or (report is not None and report.timed_out)

    def command(self) -> Process:
        """It holds no descriptor until it is used."""
        return Process._reported(self.replies.command)

    def process(self) -> Process:
        """The same object each time, until there is an outcome. That frees its descriptor."""
        process = self._process or self.command()
        self._process = process
        return process

    def may_be_running(self) -> bool:
        """After an exception: whether there may be anything for this process to end."""
        if not self.is_spawned or self.is_inherited:
            return False
        return bool(self.replies.command) or self.child.status is None

    # Talking to the keeper

    def look(self) -> None:
        """Record the replies that have come."""
        self.channel.receive()
        if self.channel.is_lost and self.replies.keeper:
            again = Channel.connect(self.replies.keeper, self.replies)
            if again:
                self._readies_answered = -1  # A "ready" may have been lost with the old channel.
                self.channel = again

    def _wake_keeper(self) -> None:
        if self.replies.keeper:
            wake(self.replies.keeper)
        else:
            self.child.wake()

    def send(self, line: bytes) -> None:
        self.look()
        if not self.channel.is_closed:
            self._wake_keeper()
            self.channel.send(line)

    def check_on_silence(self) -> None:
        if self.is_over:
            return
        childs_status = None if self.with_front else self.child.poll()
        if childs_status is not None:
            # A process that the caller forked at the wrong moment holds the keeper's end open.
            self.look()
            self.channel.hang_up()
            return
        command = self.replies.command
        is_due = self.was_stopped or time.monotonic() > self.deadline
        if is_due or not command or is_gone(command):
            self._wake_keeper()

    def _later_channel(self) -> Channel | None:
        """A channel to the keeper for one request, at any time. `None` if the keeper has left."""
        self.look()
        if not self.channel.is_closed:
            return self.channel
        report = self.replies.report
        return Channel.connect(self.replies.keeper) if report and report.stays else None

    def _release(self, channel: Channel) -> None:
        """After the use of a `_later_channel`."""
        if channel is not self.channel:
            channel.close()

    def asking(self, kind: str, *lines: bytes) -> Generator[Wait, None, Replies | None]:
        """Send those requests, before or after the status, and wait for a reply of that kind.

        Returns the replies that include it, or `None` if the keeper has left.
        """
        channel = self._later_channel()
        while channel:
            try:
                has_answered = yield from self._asking_on(channel, kind, lines)
            finally:
                self._release(channel)
            if has_answered:
                return channel.replies
            # Another thread may have taken the status meanwhile, and closed the first channel.
            channel = self._later_channel() if channel is self.channel else None
        return None

    def _asking_on(
        self, channel: Channel, kind: str, lines: Collection[bytes]
    ) -> Generator[Wait, None, bool]:
        channel.receive()
        before = channel.replies.count(kind)
        for line in lines:
            channel.send(line)
        patience = ANSWER_TIME
        while channel.replies.count(kind) == before and not channel.is_closed:
            self._wake_keeper()
            yield channel, patience
            channel.receive()
            patience = min(patience * 2, CHECK_INTERVAL)
        return channel.replies.count(kind) > before

    # Taking the status

    def take_when_ready(self) -> None:
        """For a caller who will wait to the end. It saves a round trip after the command's exit."""
        self.channel.send(request("await"))

    def take_if_ready(self) -> None:
        """Ask for the outcome once for each time that the keeper has offered it."""
        if self.replies.count("ready") != self._readies_answered:
            self._ask_for_outcome()

    def _ask_for_outcome(self) -> None:
        readies = self.replies.count("ready")
        if not self.replies.count("outcome"):
            self._refusals_before_asking = self.replies.count("not_yet")
            self.channel.send(request("take"))
        self._readies_answered = readies

    def _is_answering(self) -> bool:
        """Whether the keeper owes an answer, or has given the outcome and is exiting."""
        count = self.replies.count
        return count("not_yet") == self._refusals_before_asking or count("outcome") > 0

    def finishing(self) -> Steps:
        """Until there is an outcome."""
        if self.outcome:
            return
        checked = time.monotonic()
        self.look()
        while not self.is_over:
            self.take_if_ready()
            patience = ANSWER_TIME if self._is_answering() else CHECK_INTERVAL
            yield self.channel, patience
            self.look()
            if time.monotonic() >= checked + patience:
                self.check_on_silence()
                checked = time.monotonic()
        yield from self._settling()

    def polling(self) -> Steps:
        """Like `finishing`, but only for as long as the keeper may have the outcome at hand."""
        self.look()
        if not (self.is_over or self.replies.count("ready") or is_gone(self.replies.command)):
            self.channel.follow(self.replies.command)
            return
        self._ask_for_outcome()
        for channel, patience in self.finishing():
            # The front of a keeper that was killed has yet to end the rest, which takes a grace.
            is_coming = not self.with_front if self.is_over else self._is_answering()
            if not (is_coming or self.replies.report):
                return
            # Another thread may take the reply that this one waits for.
            yield channel, min(patience, ANSWER_TIME / 5)

    def childs_exit(self) -> Steps:
        is_exiting = self.channel.is_closed and not (self.with_front or self.channel.is_lost)
        if is_exiting and self.may_block and self.replies.report:
            self.child.await_exit()
        wake_time = time.monotonic() + ANSWER_TIME
        growing_pauses = pauses(math.inf)
        status = self.child.poll()
        while status is None:
            if time.monotonic() > wake_time:
                self._wake_keeper()  # The front may still be waiting for its own reply.
            yield next(growing_pauses)
            status = self.child.poll()

    def _settling(self) -> Steps:
        report = self.replies.report
        if report and report.stays and not self.with_front:
            self.child.leave_to_reaper()
        else:
            yield from self.childs_exit()
        status = self.child.status or 0
        if self._has_lost_keeper() or (self.channel.is_lost and status < 0 and not report):
            status = -KILL
            yield from self.killing_command()
        self.settle(status)

    def _has_lost_keeper(self) -> bool:
        """Whether the keeper was killed, so that nothing supervises the command any more."""
        has_died = self.channel.is_closed and not (self.channel.is_lost or self.replies.report)
        return has_died and bool(self.replies.command) and not (self.with_front or self.outcome)

    def kill_command_if_keeper_is_lost(self) -> None:
        if self._has_lost_keeper():
            self.try_to_signal(KILL)

    def try_to_signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            self.command().send_signal(number)

    def commands_end(self, patience: float) -> Steps:
        for pause in pauses(patience):
            if is_gone(self.replies.command):
                return
            yield pause

    def killing_command(self) -> Steps:
        self.try_to_signal(KILL)
        yield from self.commands_end(_KILL_PATIENCE)

    def settle(self, status: int) -> None:
        """Fix the outcome. `status` stands in for it if the keeper has given none."""
        report = self.replies.report
        if report:
            outcome = report.outcome
        elif self.was_stopped:
            outcome = Outcome(self.limit_met or "stopped", status)
        else:
            outcome = Outcome("signalled" if status < 0 else "exited", status)
        if self.limit_met and outcome.reason in ("exited", "signalled"):
            outcome = outcome.__replace__(reason=self.limit_met)
        if not self._output_complete:
            outcome = outcome.__replace__(output_complete=False)
        if not self.outcome:
            self.outcome, self._process = outcome, None
        # Only now, or another thread could take the closed channel for the keeper's death.
        if not self._must_keep_channel():
            self.channel.hang_up()
        if outcome.reason == "memory_limit" and not self.options.is_for_run:
            self.log.memory_limit(outcome)
        self.log.outcome(outcome, was_stopped=self.was_stopped)

    def _must_keep_channel(self) -> bool:
        """A sandbox may refuse a new connection, which `stop` and `members` would need later."""
        report = self.replies.report
        if self.channel.is_closed or not (report and report.stays):
            return False
        try:
            return Channel.connect(self.replies.keeper) is None
        except OSError:
            return False  # We lack a descriptor now, and may have one then.

    def let_go(self) -> None:
        """Stop waiting for the outcome. The keeper finishes what it was asked to do."""
        if not self.outcome:
            self.child.leave_to_reaper()
            self.settle(-KILL)

    # Pipes

    def discard(self, pipes: Collection[int]) -> None:
        """Have the keeper read on from pipes that we close, so that no writer gets SIGPIPE."""
        # A sandbox's refusal, or a lack of descriptors, must not fail a call whose command has run.
        with contextlib.suppress(OSError):
            channel = self._later_channel() if pipes else None
            if channel:
                channel.send(request("discard"), pipes)
                self._release(channel)

    def note_incomplete_output(self) -> None:
        self._output_complete = False
        if self.outcome:
            self.outcome = self.outcome.__replace__(output_complete=False)
