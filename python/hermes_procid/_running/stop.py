"""Cutting a command short."""

from .client import KeeperClient
from .kept import ending_kept
from .options import seconds
from .protocol import Cause, stop_request
from .steps import Steps

# As in `subprocess`: the command has had the same Ctrl+C, and gets this long to exit.
QUARTER_SECOND = 0.25


def ask_to_stop(client: KeeperClient, cause: Cause, grace: float | None = None) -> None:
    client.was_stopped = True
    if not client.limit_met and (cause == "timeout" or cause == "output_limit"):
        client.limit_met = cause
    if not client.replies.count("outcome"):
        client.send(stop_request(cause, grace))


def stopping(client: KeeperClient, cause: Cause, grace: float | None = None) -> Steps:
    """Until everything has ended, also what was kept after the command's exit."""
    if grace is not None:
        grace = seconds("grace", grace)
    ask_to_stop(client, cause, grace)
    if client.channel.is_lost and client.replies.command:
        # Other code has closed the channel, and a sandbox refuses a new one.
        client.try_to_signal(client.options.stop_signal)
        yield from client.commands_end(client.options.grace if grace is None else grace)
        yield from client.killing_command()
    yield from client.finishing()
    yield from ending_kept(client, cause, grace)


def cause_of_interruption(client: KeeperClient) -> Cause:
    """Ask as soon as an exception has come, before any more replies are recorded.

    Daemons are spared only if the command had done its job by then. A server that exits with 0
    because of the same Ctrl+C has not.
    """
    count = client.replies.count
    has_exited = count("cleaning") or count("ready") or count("outcome")
    return "interrupt" if has_exited else "stop"


def interrupting(client: KeeperClient, error: BaseException, cause: Cause) -> Steps:
    """End everything, since the caller's call or block is left by `error`."""
    if isinstance(error, KeyboardInterrupt) and client.replies.command:
        yield from client.commands_end(QUARTER_SECOND)
    yield from stopping(client, cause)


def killing(client: KeeperClient, cause: Cause) -> Steps:
    """Kill everything at once, and do not wait for the `cleanup`."""
    count = client.replies.count
    for wait in stopping(client, cause, 0):
        if count("cleaning") and not (count("ready") or count("outcome")):
            client.let_go()
            return
        yield wait
