"""What `run` returns and raises: the classes of `subprocess`, with an `outcome`."""

import subprocess

from .._hints import TYPE_CHECKING, Any
from .._outcome import Outcome
from .client import KeeperClient
from .pipes import Exchange

_Completed = subprocess.CompletedProcess[Any] if TYPE_CHECKING else subprocess.CompletedProcess


class TimeoutExpired(subprocess.TimeoutExpired):
    """`subprocess.TimeoutExpired`, with the command's `outcome`.

    After a timeout of `wait` or `communicate`, which ends nothing, `outcome` is `None` unless the
    status was taken earlier.
    """

    outcome: Outcome | None = None


class CalledProcessError(subprocess.CalledProcessError):
    """`subprocess.CalledProcessError`, with the command's `outcome`."""

    outcome: Outcome | None = None


class LimitExceededError(subprocess.SubprocessError):
    """The command exceeded `max_memory` or `max_output`, and has been ended.

    cmd: The command.
    outcome: Its `reason` names the limit, unless something else had ended the command first.
    stdout, stderr: What was captured until then. As on `TimeoutExpired`, they are bytes also in
        text mode, and `None` if there was nothing.
    """

    def __init__(
        self, cmd: Any, outcome: Outcome, stdout: bytes | None = None, stderr: bytes | None = None
    ) -> None:
        super().__init__(cmd, outcome)
        self.cmd, self.outcome, self.stdout, self.stderr = cmd, outcome, stdout, stderr

    @property
    def output(self) -> bytes | None:
        """Another name for `stdout`, as on the errors of `subprocess`."""
        return self.stdout

    @property
    def returncode(self) -> int:
        """The command's own status."""
        return self.outcome.returncode

    def __str__(self) -> str:
        limit = "max_memory" if self.outcome.reason == "memory_limit" else "max_output"
        return f"Command '{self.cmd}' exceeded {limit}"


# Pickle stores a class by its module and name, and only the package's name is public.
for _error in (TimeoutExpired, CalledProcessError, LimitExceededError):
    _error.__module__ = "hermes_procid"


class CompletedProcess(_Completed):  # type: ignore[valid-type, misc]
    """`subprocess.CompletedProcess`, with the command's `outcome`."""

    outcome: Outcome

    def check_returncode(self) -> None:
        """Raise `CalledProcessError` if the status is not 0, or the owner's death has ended it."""
        lost_owner = self.outcome.reason == "owner_gone"
        if self.returncode or lost_owner:
            error = CalledProcessError(self.returncode, self.args, self.stdout, self.stderr)
            error.outcome = self.outcome
            if lost_owner:
                error.add_note(str(self.outcome))
            raise error


def timeout_error(
    args: Any, timeout: Any, outcome: Outcome | None, exchange: Exchange | None = None
) -> TimeoutExpired:
    output = exchange.so_far() if exchange else []
    error = TimeoutExpired(args, timeout, *output)
    error.outcome = outcome
    return error


def result_of_run(
    client: KeeperClient, exchange: Exchange | None, args: Any, timeout: Any, check: object
) -> CompletedProcess:
    """For a command that has its outcome. Raises for a timeout, a limit and `check`."""
    outcome = client.outcome
    assert outcome
    has_exceeded_output = exchange is not None and exchange.has_exceeded_output
    if outcome.reason == "memory_limit" or (has_exceeded_output and outcome.reason != "timeout"):
        raise LimitExceededError(args, outcome, *(exchange.so_far() if exchange else []))
    if client.timed_out:
        if exchange and exchange.timed_out_on_pipes:
            outcome = outcome.__replace__(_timed_out_on_pipes=True)
        raise timeout_error(args, timeout, outcome, exchange)
    result = CompletedProcess(args, outcome.returncode, *(exchange.results() if exchange else ()))
    result.outcome = outcome
    if check:
        result.check_returncode()
    return result
