"""What a caller does with a keeper. Whatever takes time is a generator of steps: see steps.py."""

import contextlib
import errno
import math
import os
import signal
import sys
import time
from collections.abc import Collection

from .. import Process, _native, is_gone
from .._hints import Any
from .._outcome import Outcome, Reason, fates
from .._process import plain as _plain
from . import kept
from .child import Child
from .log import Log
from .options import Options, seconds, signal_number
from .plain import Spawner
from .protocol import Cause, request, start_error, stop_request
from .steps import ANSWER_TIME, CHECK_INTERVAL, Channel, Steps, pauses, wake

if sys.platform == "win32":
    from .launch_windows import call_off, launch, signal_command

    KILL = 9
else:
    from .launch import call_off, launch

    KILL = signal.SIGKILL

# As in `subprocess`: the command has had the same Ctrl+C, and gets this long to exit.
QUARTER_SECOND = 0.25
# As in the keeper: a command that outlasts KILL by this long is given up.
_KILL_PATIENCE = 5.0
# A keeper that dies of one of these has crashed. Any other signal was sent to it.
_CRASHES = ("SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV", "SIGSYS", "SIGTRAP")


class KeeperClient:
    """One command under its keeper, from the spawn to the outcome."""

    child: Child
    is_spawned = False
    outcome: Outcome | None = None
    # The caller has asked for the command's end.
    _was_stopped = False
    # The first limit that the client has enforced itself, which the keeper may not live to hear.
    limit_met: Reason | None = None
    _output_complete = True
    _process: Process | None = None
    # How often the keeper had said "ready" and "not_yet" when we last asked for the outcome.
    _readies_answered = 0
    _refusals_before_asking = -1

    def __init__(self, options: Options, *, with_front: bool = False, may_block: bool = True):
        """Nothing runs until `spawn`, so the caller can enter its `try` first."""
        self.options, self.with_front, self._may_block = options, with_front, may_block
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

    # Starting

    def spawn(self, keywords: dict[str, Any], spawner: Spawner | None = None) -> None:
        """`keywords` are those of `subprocess.Popen`."""
        spawner = spawner or Spawner()
        try:
            self.log.program = launch(
                self.options, keywords, self.channel, spawner, with_front=self.with_front
            )
            self.child = Child(spawner.popen)
            self.is_spawned = True
        except BaseException:
            call_off(self.channel, spawner)
            raise
        self.child.disown_popen()

    def starting(self) -> Steps:
        """Raises what `subprocess` raises for a command that cannot be started."""
        replies = self.replies
        check_time = time.monotonic() + CHECK_INTERVAL
        while not (replies.command or replies.count("failed") or self.channel.is_closed):
            yield self.channel, CHECK_INTERVAL
            if not replies.command and time.monotonic() >= check_time:
                self.look()
                self.check_on_silence()
        if not replies.command:
            yield from self._explaining_failure()

    def _explaining_failure(self) -> Steps:
        """A signal to the caller's group reaches our child too, until that has blocked it.

        Under `subprocess` it would have ended the command, so that is what the caller then sees.
        """
        marker = ""
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                marker = _native._child_marker(self.child.pid)
        yield from self._childs_exit()
        self.channel.close()
        status, failure = self.child.status or 0, self.replies.log.latest("failed")
        crashes = [getattr(signal, name, None) for name in _CRASHES]
        was_signalled = status < 0 and -status not in crashes
        # With CHLD ignored the status is lost. A keeper that exits by itself says why.
        if marker and (was_signalled or (status == 0 and not failure)):
            self.replies.assume_started(marker)
            self._remove_older_outcome_file()
            self.settle(status or -KILL)
        elif failure:
            raise start_error(failure, self.log.program, self.options.outcome_file)
        else:
            raise ChildProcessError(f"hermes-procid ended with {status} at start-up")

    def _remove_older_outcome_file(self) -> None:
        if self.options.outcome_file:
            with contextlib.suppress(OSError):
                os.unlink(self.options.outcome_file)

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

    def _request(self, line: bytes) -> None:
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
        is_due = self._was_stopped or time.monotonic() > self.deadline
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

    def _childs_exit(self) -> Steps:
        is_exiting = self.channel.is_closed and not (self.with_front or self.channel.is_lost)
        if is_exiting and self._may_block and self.replies.report:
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
            yield from self._childs_exit()
        status = self.child.status or 0
        if self._has_lost_keeper() or (self.channel.is_lost and status < 0 and not report):
            status = -KILL
            yield from self._killing_command()
        self.settle(status)

    def _has_lost_keeper(self) -> bool:
        """Whether the keeper was killed, so that nothing supervises the command any more."""
        has_died = self.channel.is_closed and not (self.channel.is_lost or self.replies.report)
        return has_died and bool(self.replies.command) and not (self.with_front or self.outcome)

    def kill_command_if_keeper_is_lost(self) -> None:
        if self._has_lost_keeper():
            self._try_to_signal(KILL)

    def _try_to_signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            self.command().send_signal(number)

    def _commands_end(self, patience: float) -> Steps:
        for pause in pauses(patience):
            if is_gone(self.replies.command):
                return
            yield pause

    def _killing_command(self) -> Steps:
        self._try_to_signal(KILL)
        yield from self._commands_end(_KILL_PATIENCE)

    def settle(self, status: int) -> None:
        """Fix the outcome. `status` stands in for it if the keeper has given none."""
        report = self.replies.report
        if report:
            outcome = report.outcome
        elif self._was_stopped:
            outcome = Outcome(self.limit_met or "stopped", status)
        else:
            outcome = Outcome("signalled" if status < 0 else "exited", status)
        if self.limit_met and outcome.reason in ("exited", "signalled"):
            outcome = outcome.__replace__(reason=self.limit_met)
        if not self._output_complete:
            outcome = outcome.__replace__(output_complete=False)
        if not self._must_keep_channel():
            self.channel.hang_up()
        if not self.outcome:
            self.outcome, self._process = outcome, None
        if outcome.reason == "memory_limit" and not self.options.is_for_run:
            self.log.memory_limit(outcome)
        self.log.outcome(outcome, was_stopped=self._was_stopped)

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

    # Signals and stopping

    def send_signal(self, sig: int | str) -> None:
        if self.outcome or self.is_inherited:
            return
        number: Any = signal_number("sig", sig) if isinstance(sig, str | bytes) else _plain(sig)
        if number in (signal.SIGTERM, KILL):
            self._was_stopped = True
            self._request(request("terminating"))
        try:
            was_delivered = self._signal_command(number)
        except PermissionError:
            raise
        except OSError as error:
            if error.errno == errno.EINVAL:
                raise
            # We lack a descriptor, or cannot verify the command. Its parent needs neither.
            was_delivered = False
        if number and not was_delivered:
            self._request(request("signal", number))

    def _signal_command(self, number: int) -> bool:
        """False if the command has ended."""
        command = self.command()
        if sys.platform == "win32":
            leader = self.child.pid if self.with_front else command.pid
            return signal_command(command, leader, number)
        try:
            was_delivered = command.send_signal(number)
        except ValueError:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL)) from None
        # A stopped command cannot handle TERM. A CONT from the keeper could come late, and undo the
        # caller's next STOP.
        if was_delivered and number == signal.SIGTERM and command._is_stopped():
            command.send_signal(signal.SIGCONT)
        return was_delivered

    def ask_to_stop(self, cause: Cause, grace: float | None = None) -> None:
        self._was_stopped = True
        if not self.limit_met and (cause == "timeout" or cause == "output_limit"):
            self.limit_met = cause
        if not self.replies.count("outcome"):
            self._request(stop_request(cause, grace))

    def stopping(self, cause: Cause, grace: float | None = None) -> Steps:
        """Until everything has ended, also what was kept after the command's exit."""
        if grace is not None:
            grace = seconds("grace", grace)
        self.ask_to_stop(cause, grace)
        if self.channel.is_lost and self.replies.command:
            # Other code has closed the channel, and a sandbox refuses a new one.
            self._try_to_signal(self.options.stop_signal)
            yield from self._commands_end(self.options.grace if grace is None else grace)
            yield from self._killing_command()
        yield from self.finishing()
        yield from self._ending_kept(cause, grace)

    def _ending_kept(self, cause: Cause, grace: float | None) -> Steps:
        """The keeper may have given the outcome before it had our request."""
        assert self.outcome
        channel = self._later_channel()
        if channel:
            try:
                later = yield from kept.ending_by_keeper(channel, self.replies.keeper, cause, grace)
            finally:
                self._release(channel)
            if later:
                self._update(later)
        # Under "auto", what still runs after an interruption is a daemon that is to be spared.
        spares_daemons = cause != "stop" and self.options.leftovers == "auto"
        if "running" in fates(self.outcome) and not spares_daemons:
            later = yield from kept.ending_without_keeper(
                self.outcome,
                self.options.grace if grace is None else grace,
                spare_detached=self.options.spare_detached,
                may_block=self._may_block,
            )
            self._update(later)

    def _update(self, later: Outcome) -> None:
        """Take the leftovers' fates from `later`. The reason and the status stay as they were."""
        assert self.outcome
        self.outcome = outcome = self.outcome.__replace__(
            leftovers=later.leftovers,
            leftover_count=later.leftover_count,
            cpu_time=later.cpu_time,
            max_rss=later.max_rss,
        )
        if "survived" in fates(outcome):
            self.log.outcome(outcome, was_stopped=True)

    def cause_of_interruption(self) -> Cause:
        """Ask as soon as an exception has come, before any more replies are recorded.

        Daemons are spared only if the command had done its job by then. A server that exits with 0
        because of the same Ctrl+C has not.
        """
        count = self.replies.count
        has_exited = count("cleaning") or count("ready") or count("outcome")
        return "interrupt" if has_exited else "stop"

    def interrupting(self, error: BaseException, cause: Cause) -> Steps:
        """End everything, since the caller's call or block is left by `error`."""
        if isinstance(error, KeyboardInterrupt) and self.replies.command:
            yield from self._commands_end(QUARTER_SECOND)
        yield from self.stopping(cause)

    def killing(self, cause: Cause) -> Steps:
        """Kill everything at once, and do not wait for the `cleanup`."""
        count = self.replies.count
        for wait in self.stopping(cause, 0):
            if count("cleaning") and not (count("ready") or count("outcome")):
                self.let_go()
                return
            yield wait

    # Members and pipes

    def listing(self, members: list[Process]) -> Steps:
        """Fills `members`."""
        channel = None if self.is_inherited else self._later_channel()
        while channel:
            try:
                listed = yield from kept.members_by_keeper(channel, self.replies.keeper)
            finally:
                self._release(channel)
            if listed is not None:
                members += listed
                return
            # Another thread may have taken the status meanwhile, and closed that channel.
            channel = self._later_channel() if channel is self.channel else None
        members += self._members_without_keeper()

    def _members_without_keeper(self) -> list[Process]:
        report = self.replies.report
        outcome = self.outcome or (report.outcome if report else None)
        if self.is_inherited:
            return []
        if outcome:
            return [Process._reported(each.marker) for each in kept.still_alive(outcome)]
        self.kill_command_if_keeper_is_lost()
        return [] if is_gone(self.replies.command) else [self.command()]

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
