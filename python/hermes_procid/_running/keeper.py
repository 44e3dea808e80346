"""What a client does with a keeper. Whatever takes time is a generator of steps: see steps.py."""

import contextlib
import dataclasses
import errno
import math
import os
import signal
import sys
import time
from collections.abc import Collection
from typing import Any

from .. import Process, _native, _outcome, is_gone
from .._outcome import Outcome
from .._process import plain as _plain
from .kept import ending_by_keeper, ending_without_keeper
from .options import Options, seconds, signal_number
from .plain import Spawn, plain_popen
from .protocol import start_error
from .steps import ANSWER_TIME, CHECK_INTERVAL, Channel, Steps, wake

if sys.platform == "win32":
    from .launch_windows import launch, signal_command
else:
    from .launch import launch


class Keeper:
    """A command under its keeper. `keywords` are those of `subprocess.Popen`."""

    outcome: Outcome | None = None
    # The client's own timeout has cut the command short.
    _timed_out = False
    _was_asked = _has_warned = False
    _output_complete = True

    def __init__(
        self,
        options: Options,
        keywords: dict[str, Any],
        *,
        with_front: bool = False,
        may_block: bool = True,
        spawn: Spawn | None = None,
    ) -> None:
        self.options, self._with_front, self._may_block = options, with_front, may_block
        self._caller = os.getpid()
        # One entry for each caller who waits for the status.
        self.waiters: list[None] = []
        # Emptied by the one caller who settles the outcome.
        self._unsettled = [None]
        timeout = options.timeout
        self.deadline = math.inf if timeout is None else time.monotonic() + timeout
        self.child, self.channel, self._program = launch(
            options, keywords, spawn or plain_popen(), with_front=with_front
        )
        self.replies = self.channel.replies

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child of the process that started the command."""
        return os.getpid() != self._caller

    @property
    def timed_out(self) -> bool:
        return self._timed_out or self.replies.timed_out

    def command(self) -> Process:
        """It holds no descriptor until it is used."""
        return Process._reported(self.replies.command)

    def starting(self) -> Steps:
        """Raises what `subprocess` raises for a command that cannot be started."""
        replies = self.replies
        while not (replies.command or replies.failure or replies.is_over):
            yield self.channel, CHECK_INTERVAL
            self.look()
        if replies.command:
            return
        yield from self._childs_exit()
        self.channel.hang_up()
        if replies.failure:
            raise start_error(replies.failure, self._program, self.options.outcome_file)
        raise ChildProcessError(f"hermes-procid ended with {self.child.returncode} at start-up")

    def look(self) -> None:
        """Take the replies that have come, and ask for the outcome if someone waits for it."""
        self.channel.receive()
        if self.channel.is_lost and not self.replies.is_over:
            # The keeper may have said that it is ready. If it is not, it says so when asked.
            self.replies.is_ready, self.replies.owes_answer = True, False
            again = self.replies.keeper and Channel.connect(self.replies.keeper, self.replies)
            self.channel, self.replies.is_over = again or self.channel, not again
        if self.waiters and self.replies.is_ready:
            self._ask_for_outcome()

    def _ask_for_outcome(self) -> None:
        if not (self.replies.owes_answer or self.replies.outcome):
            self.replies.owes_answer = True
            self.channel.send("take")

    def take_when_ready(self) -> None:
        """For a caller who will wait to the end. It saves a round trip after the command's exit."""
        self.channel.send("await")

    def _request(self, name: str, value: object = None) -> None:
        self.look()
        wake(self.replies.keeper)
        self.channel.send(name, value)

    def check_on_silence(self) -> None:
        if self.replies.is_over:
            return
        if not self._with_front and self.child.poll() is not None:
            # A process that the caller forked at the wrong moment holds the keeper's end open.
            self.look()
            self.channel.hang_up()
        elif self._was_asked or time.monotonic() > self.deadline or is_gone(self.replies.command):
            wake(self.replies.keeper)

    def finishing(self) -> Steps:
        """Until there is an outcome."""
        self.waiters.append(None)
        try:
            checked = time.monotonic()
            self.look()
            while not self.replies.is_over:
                is_due = self.replies.owes_answer or self.replies.outcome
                patience = ANSWER_TIME if is_due else CHECK_INTERVAL
                yield self.channel, patience
                self.look()
                if time.monotonic() >= checked + patience:
                    self.check_on_silence()
                    checked = time.monotonic()
        finally:
            self.waiters.pop()
        if self.outcome is None:
            yield from self._settling()

    def polling(self) -> Steps:
        """Like `finishing`, but only for as long as the keeper may have the outcome at hand."""
        self.look()
        if not (self.replies.is_over or self.replies.is_ready or is_gone(self.replies.command)):
            return
        self._ask_for_outcome()
        with contextlib.closing(self.finishing()) as steps:
            for channel, patience in steps:
                is_taking_over = self.replies.is_over and self._with_front
                if not self.replies.outcome and (is_taking_over or not self._is_answering()):
                    return
                # Another thread may take the reply that this one waits for.
                yield channel, min(patience, ANSWER_TIME / 5)

    def _is_answering(self) -> bool:
        return self.replies.owes_answer or self.replies.is_over

    def _childs_exit(self) -> Steps:
        is_exiting = self.replies.is_over and not (self._with_front or self.channel.is_lost)
        if is_exiting and self._may_block:
            self.child.wait()
        pause = 0.0001
        while self.child.poll() is None:
            yield None, (pause := min(pause * 2, ANSWER_TIME))
            if pause == ANSWER_TIME:
                wake(self.replies.keeper)  # The front may still be waiting for its own reply.

    def _settling(self) -> Steps:
        outcome = self.replies.outcome
        if outcome and self.replies.stays and not self._with_front:
            self.leave_to_reaper()
        else:
            yield from self._childs_exit()
        status = outcome.returncode if outcome else self.child.returncode
        was_running = self.replies.command and not outcome
        if was_running and not self._with_front and (status < 0 or not self.channel.is_lost):
            # The keeper was killed, and nothing could supervise the command any more.
            status = -getattr(signal, "SIGKILL", 9)
            with contextlib.suppress(OSError), self.command() as command:
                command.send_signal("KILL")
                for _ in range(500):
                    if command.is_alive():
                        yield None, 0.01
        self.settle(status)

    def settle(self, status: int) -> None:
        """Fix the outcome. `status` stands in for it if the keeper has given none."""
        own: _outcome.Reason = "signalled" if status < 0 else "exited"
        outcome = self.replies.outcome or Outcome("stopped" if self._was_asked else own, status)
        if not self._output_complete:
            outcome = dataclasses.replace(outcome, output_complete=False)
        self.outcome = self.outcome or outcome
        with contextlib.suppress(IndexError):
            self._unsettled.pop()
            self._log()

    def _log(self) -> None:
        outcome = self.outcome
        is_plain = outcome and not (outcome.leftovers or outcome.cleanup_returncode)
        if outcome and not (self._has_warned or (is_plain and outcome.output_complete)):
            name = os.path.basename(os.fsdecode(self._program))
            expects_eof = self.options.leftovers == "auto" and not self._was_asked
            self._has_warned = _outcome.log(
                name, outcome, was_asked=self._was_asked, expects_eof=expects_eof
            )

    def leave_to_reaper(self) -> None:
        """Have our child reaped whenever it exits. gevent does that for its own."""
        if self.child.returncode is None and type(self.child).__module__ == "subprocess":
            self.child.returncode = 0
            if sys.platform != "win32":
                with contextlib.suppress(OSError):
                    _native._reap_later(self.child.pid)

    def send_signal(self, sig: int | str) -> None:
        if self.outcome or self.is_inherited:
            return
        number = signal_number("sig", sig) if isinstance(sig, str | bytes) else _plain(sig)
        if number in (signal.SIGTERM, getattr(signal, "SIGKILL", 9)):
            self._was_asked = True
            self._request("terminating")
        try:
            if sys.platform == "win32":
                leader = self.child if self._with_front else self.command()
                if signal_command(self.command(), leader.pid, number):
                    return
            elif (command := self.command()).send_signal(sig):
                # A stopped command cannot handle TERM. A CONT from the keeper could come late, and
                # undo the caller's next STOP.
                if number == signal.SIGTERM and command._is_stopped():
                    command.send_signal(signal.SIGCONT)
                return
        except ValueError:
            if sys.platform == "win32":
                raise
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL)) from None
        except PermissionError:
            raise
        except OSError:
            pass  # We lack a descriptor, or cannot verify the command. Its parent needs neither.
        if number:
            self._request("signal", number)

    def ask_to_stop(self, grace: float | None = None, *, timed_out: bool = False) -> None:
        grace = None if grace is None else seconds("grace", grace)
        self._was_asked, self._timed_out = True, self._timed_out or timed_out
        self._request("stop", {"grace": grace, "timeout": timed_out})

    def stopping(self, grace: float | None = None) -> Steps:
        """Until everything has ended, also what was kept after the command's exit."""
        self.ask_to_stop(grace)
        yield from self.finishing()
        assert self.outcome
        before, grace = self.outcome, None if grace is None else seconds("grace", grace)
        if self.replies.stays:
            later = yield from ending_by_keeper(self.replies.keeper, self.outcome, grace)
            self.outcome, self.replies.stays = later or self.outcome, False
        if "running" in _outcome.fates(self.outcome.leftovers):
            self.outcome = yield from ending_without_keeper(
                self.outcome,
                self.options.grace if grace is None else grace,
                spare_detached=self.options.spare_detached,
                may_block=self._may_block,
            )
        if self.outcome != before and "survived" in _outcome.fates(self.outcome.leftovers):
            self._log()

    def killing(self) -> Steps:
        """Kill everything at once, and do not wait for the `cleanup`."""
        with contextlib.closing(self.stopping(0)) as steps:
            for wait in steps:
                if self.replies.is_cleaning and not self.replies.is_ready:
                    self.channel.hang_up()
                    return self.leave_to_reaper()
                yield wait

    def discard(self, pipes: Collection[int]) -> None:
        """Have the keeper read on from pipes that we close, so that no writer gets SIGPIPE."""
        self.look()
        if not self.replies.is_over:
            self.channel.send("discard", fds=pipes)
        elif self.replies.stays and (channel := Channel.connect(self.replies.keeper)):
            with contextlib.closing(channel):
                channel.send("discard", fds=pipes)

    def give_up_on(self, pipes: Collection[int]) -> None:
        self.discard(pipes)
        self._output_complete = False
        if self.outcome:
            self.outcome = dataclasses.replace(self.outcome, output_complete=False)
            self._log()
