"""`run`, `call`, `check_call` and `check_output`."""

import subprocess
import sys
import time
from typing import Any, TypeVar

from .._outcome import Outcome
from .keeper import Keeper
from .options import Options, takes_options
from .pipes import Exchange
from .popen import QUARTER_SECOND, by_name, close_all, start
from .steps import take

_Result = TypeVar("_Result")


def add_pipes(keywords: dict[str, Any], input: object, capture_output: object) -> None:
    piped = ["stdin"] * (input is not None) + ["stdout", "stderr"] * bool(capture_output)
    for name in piped:
        if keywords.get(name) is not None:
            pair = "stdin and input" if name == "stdin" else "stdout and stderr"
            other = "both be used" if name == "stdin" else "be used with capture_output"
            raise ValueError(f"{pair} arguments may not {other}.")
        keywords[name] = subprocess.PIPE


def _with_outcome(result: _Result, outcome: Outcome | None) -> _Result:
    result.outcome = outcome  # type: ignore[attr-defined]
    return result


def timeout_error(keeper: Keeper, args: Any, timeout: Any, output: list[bytes | None]) -> Exception:
    return _with_outcome(subprocess.TimeoutExpired(args, timeout, *output), keeper.outcome)


def completed(
    keeper: Keeper, args: Any, output: tuple[Any, ...], check: object
) -> "subprocess.CompletedProcess[Any]":
    outcome = keeper.outcome
    assert outcome
    if check and (outcome.returncode or outcome.reason == "owner_gone"):
        error = subprocess.CalledProcessError(outcome.returncode, args, *output)
        if outcome.reason == "owner_gone":
            error.add_note(str(outcome))
        raise _with_outcome(error, outcome)
    return _with_outcome(subprocess.CompletedProcess(args, outcome.returncode, *output), outcome)


def _end_everything(keeper: Keeper, exchange: Exchange | None, error: BaseException) -> None:
    """The output is read meanwhile, so that a full pipe does not keep the command from exiting."""
    try:
        if isinstance(error, KeyboardInterrupt):
            deadline = time.monotonic() + QUARTER_SECOND
            if exchange:
                exchange.proceed(deadline)
            keeper.command().wait_gone(deadline - time.monotonic())
        if exchange:
            exchange.reading.cut_short()
            exchange.proceed()
        take(keeper.stopping())
    except BaseException:
        take(keeper.killing())
        raise


def _complete(
    keywords: dict[str, Any], timeout: Any, check: object, input: Any = None, reads: bool = True
) -> "subprocess.CompletedProcess[Any]":
    has_pipes = reads and subprocess.PIPE in map(keywords.get, ("stdin", "stdout", "stderr"))
    # On Windows the channel is not connected until the keeper has started.
    only_waits = not has_pipes and sys.platform != "win32"
    keeper, exchange = start(Options(keywords, timeout), keywords, only_waits=only_waits), None
    try:
        try:
            if has_pipes:
                child = keeper.child
                exchange = Exchange(keeper, child.stdin, [child.stdout, child.stderr], input)
                exchange.proceed()
                keeper.take_when_ready()
            take(keeper.finishing())
        except BaseException as error:
            if not keeper.is_inherited:
                _end_everything(keeper, exchange, error)
            raise
        if keeper.timed_out:
            raise timeout_error(
                keeper, keywords["args"], timeout, exchange.so_far() if exchange else []
            )
        return completed(keeper, keywords["args"], exchange.results() if exchange else (), check)
    finally:
        close_all([keeper.child.stdout, keeper.child.stderr, keeper.child.stdin])


@takes_options
def run(
    *popenargs: Any,
    input: Any = None,
    capture_output: bool = False,
    timeout: float | None = None,
    check: bool = False,
    **keywords: Any,
) -> "subprocess.CompletedProcess[Any]":
    """`subprocess.run`, except that nothing is left behind by accident.

    It takes every argument of `subprocess.run`, such as `input`, `capture_output`, `timeout` and
    `check`. After a timeout or an exception such as Ctrl+C, the command and all that it started
    have ended. The result, `TimeoutExpired` and `CalledProcessError` have an `outcome`, which says
    how the command ended and what it left.

    It also takes `owner`, `parent_pid`, `grace`, `stop_signal`, `linger`, `leftovers`,
    `spare_detached`, `cleanup` and `outcome_file`.
    """
    keywords = by_name(popenargs, keywords)
    add_pipes(keywords, input, capture_output)
    return _complete(keywords, timeout, check, input)


@takes_options
def call(*popenargs: Any, timeout: float | None = None, **keywords: Any) -> int:
    """`subprocess.call`: run the command as `run` does, and return its status.

    It also takes `owner`, `parent_pid`, `grace`, `stop_signal`, `linger`, `leftovers`,
    `spare_detached`, `cleanup` and `outcome_file`.
    """
    return _complete(by_name(popenargs, keywords), timeout, check=False, reads=False).returncode


@takes_options
def check_call(*popenargs: Any, timeout: float | None = None, **keywords: Any) -> int:
    """`subprocess.check_call`: like `call`, but a failure raises `CalledProcessError`.

    It also takes `owner`, `parent_pid`, `grace`, `stop_signal`, `linger`, `leftovers`,
    `spare_detached`, `cleanup` and `outcome_file`.
    """
    return _complete(by_name(popenargs, keywords), timeout, check=True, reads=False).returncode


@takes_options
def check_output(*popenargs: Any, timeout: float | None = None, **keywords: Any) -> Any:
    """`subprocess.check_output`: like `check_call`, but return the command's output.

    It also takes `owner`, `parent_pid`, `grace`, `stop_signal`, `linger`, `leftovers`,
    `spare_detached`, `cleanup` and `outcome_file`.
    """
    for name in ("stdout", "check"):
        if name in keywords:
            raise ValueError(f"{name} argument not allowed, it will be overridden.")
    if keywords.get("input", ...) is None:
        keywords["input"] = b""
    return run(*popenargs, stdout=subprocess.PIPE, timeout=timeout, check=True, **keywords).stdout
