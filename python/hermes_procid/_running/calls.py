"""`run`, `call`, `check_call` and `check_output`."""

import subprocess
import sys

from .._hints import Any
from . import start
from .client import KeeperClient
from .options import Options, takes_options
from .pipes import Exchange, close_all, open_descriptors
from .popen import by_name, new_client
from .results import CompletedProcess, result_of_run
from .steps import take
from .stop import cause_of_interruption, interrupting, killing


def add_pipes(
    keywords: dict[str, Any], input: object, capture_output: object, max_output: object
) -> None:
    if input is not None:
        if keywords.get("stdin") is not None:
            raise ValueError("stdin and input arguments may not both be used.")
        keywords["stdin"] = subprocess.PIPE
    if capture_output:
        if keywords.get("stdout") is not None or keywords.get("stderr") is not None:
            raise ValueError("stdout and stderr arguments may not be used with capture_output.")
        keywords["stdout"] = keywords["stderr"] = subprocess.PIPE
    is_captured = subprocess.PIPE in (keywords.get("stdout"), keywords.get("stderr"))
    if max_output is not None and not is_captured:
        raise ValueError("max_output limits what is captured: pass capture_output=True or a PIPE")


def _end_everything(client: KeeperClient, error: BaseException) -> None:
    """Its stdin stays open meanwhile, or the command could take half of its input for the whole."""
    popen, cause = client.child.popen, cause_of_interruption(client)
    try:
        # The keeper reads on, so that a full pipe does not keep the command from exiting.
        client.discard(open_descriptors([popen.stdout, popen.stderr]))
        take(interrupting(client, error, cause))
    except BaseException:
        take(killing(client, cause))
        raise


def _see_to_the_end(
    client: KeeperClient, keywords: dict[str, Any], input: Any, reads: bool
) -> Exchange | None:
    """Returns what was read, if there are pipes."""
    start.spawn(client, keywords)
    popen = client.child.popen
    has_pipes = reads and bool(popen.stdin or popen.stdout or popen.stderr)
    # On Windows the channel is not connected until the keeper has started.
    if not has_pipes and sys.platform != "win32":
        client.take_when_ready()
    take(start.starting(client))
    exchange = None
    if has_pipes:
        exchange = Exchange(client, [popen.stdout, popen.stderr])
        exchange.begin_input(popen.stdin, input)
        exchange.proceed()
        client.take_when_ready()
    take(client.finishing())
    return exchange


def _complete(
    keywords: dict[str, Any],
    timeout: Any,
    check: object,
    *,
    input: Any = None,
    max_output: object = None,
    reads: bool = True,
) -> CompletedProcess:
    client = new_client(Options.for_run(keywords, timeout, max_output))
    try:
        try:
            exchange = _see_to_the_end(client, keywords, input, reads)
        except BaseException as error:
            if client.may_be_running():
                _end_everything(client, error)
            raise
        return result_of_run(client, exchange, keywords["args"], timeout, check)
    finally:
        client.channel.close()
        if client.is_spawned:
            popen = client.child.popen
            close_all([popen.stdout, popen.stderr, popen.stdin])


@takes_options
def run(
    *popenargs: Any,
    input: Any = None,
    capture_output: bool = False,
    timeout: float | None = None,
    check: bool = False,
    max_output: int | str | None = None,
    **keywords: Any,
) -> "subprocess.CompletedProcess[Any]":
    """`subprocess.run`, except that nothing is left behind by accident.

    It takes every argument of `subprocess.run`, such as `input`, `capture_output`, `timeout` and
    `check`. After a timeout or an exception such as Ctrl+C, the command and all that it started
    have ended. The result and the errors have an `outcome`, which says how the command ended and
    what it left.

    max_output: If the captured streams together exceed this size, end the command and raise
        `LimitExceededError`. It is a number of bytes, or text such as "1M".

    It also takes `owner`, `parent_pid`, `grace`, `stop_signal`, `linger`, `leftovers`,
    `spare_detached`, `cleanup`, `max_memory` and `outcome_file`.
    """
    keywords = by_name(popenargs, keywords)
    add_pipes(keywords, input, capture_output, max_output)
    return _complete(keywords, timeout, check, input=input, max_output=max_output)


@takes_options
def call(*popenargs: Any, timeout: float | None = None, **keywords: Any) -> int:
    """`subprocess.call`: run the command as `run` does, and return its status.

    It also takes `owner`, `parent_pid`, `grace`, `stop_signal`, `linger`, `leftovers`,
    `spare_detached`, `cleanup`, `max_memory` and `outcome_file`.
    """
    result = _complete(by_name(popenargs, keywords), timeout, check=False, reads=False)
    return result.outcome.returncode


@takes_options
def check_call(*popenargs: Any, timeout: float | None = None, **keywords: Any) -> int:
    """`subprocess.check_call`: like `call`, but a failure raises `CalledProcessError`.

    It also takes `owner`, `parent_pid`, `grace`, `stop_signal`, `linger`, `leftovers`,
    `spare_detached`, `cleanup`, `max_memory` and `outcome_file`.
    """
    result = _complete(by_name(popenargs, keywords), timeout, check=True, reads=False)
    return result.outcome.returncode


@takes_options
def check_output(*popenargs: Any, timeout: float | None = None, **keywords: Any) -> Any:
    """`subprocess.check_output`: like `check_call`, but return the command's output.

    max_output: If the captured streams together exceed this size, end the command and raise
        `LimitExceededError`. It is a number of bytes, or text such as "1M".

    It also takes `owner`, `parent_pid`, `grace`, `stop_signal`, `linger`, `leftovers`,
    `spare_detached`, `cleanup`, `max_memory` and `outcome_file`.
    """
    for name in ("stdout", "check"):
        if name in keywords:
            raise ValueError(f"{name} argument not allowed, it will be overridden.")
    if keywords.get("input", ...) is None:
        keywords["input"] = b""
    return run(*popenargs, stdout=subprocess.PIPE, timeout=timeout, check=True, **keywords).stdout
