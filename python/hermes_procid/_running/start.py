"""Starting a command, and the reasons why that fails."""

import contextlib
import os
import signal
import sys
import time

from .. import _native
from .._hints import Any
from .child import Child
from .client import KILL, KeeperClient
from .plain import Spawner
from .protocol import start_error
from .steps import CHECK_INTERVAL, Steps

if sys.platform == "win32":
    from .launch_windows import call_off, launch
else:
    from .launch import call_off, launch

# A keeper that dies of one of these has crashed. Any other signal was sent to it.
_CRASHES = ("SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV", "SIGSYS", "SIGTRAP")


def spawn(client: KeeperClient, keywords: dict[str, Any], spawner: Spawner | None = None) -> None:
    """`keywords` are those of `subprocess.Popen`."""
    spawner = spawner or Spawner()
    try:
        client.log.program = launch(
            client.options, keywords, client.channel, spawner, with_front=client.with_front
        )
        client.child = Child(spawner.popen)
        client.is_spawned = True
    except BaseException:
        call_off(client.channel, spawner)
        raise
    client.child.disown_popen()


def starting(client: KeeperClient) -> Steps:
    """Raises what `subprocess` raises for a command that cannot be started."""
    replies = client.replies
    check_time = time.monotonic() + CHECK_INTERVAL
    while not (replies.command or replies.count("failed") or client.channel.is_closed):
        yield client.channel, CHECK_INTERVAL
        if not replies.command and time.monotonic() >= check_time:
            client.look()
            client.check_on_silence()
    if not replies.command:
        yield from _explaining_failure(client)


def _explaining_failure(client: KeeperClient) -> Steps:
    """A signal to the caller's group reaches our child too, until that has blocked it.

    Under `subprocess` it would have ended the command, so that is what the caller then sees.
    """
    marker = ""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            marker = _native._child_marker(client.child.pid)
    yield from client.childs_exit()
    client.channel.close()
    status, failure = client.child.status or 0, client.replies.log.latest("failed")
    crashes = [getattr(signal, name, None) for name in _CRASHES]
    was_signalled = status < 0 and -status not in crashes
    # With CHLD ignored the status is lost. A keeper that exits by itself says why.
    if marker and (was_signalled or (status == 0 and not failure)):
        client.replies.assume_started(marker)
        _remove_older_outcome_file(client)
        client.settle(status or -KILL)
    elif failure:
        raise start_error(failure, client.log.program, client.options.outcome_file)
    else:
        raise ChildProcessError(f"hermes-procid ended with {status} at start-up")


def _remove_older_outcome_file(client: KeeperClient) -> None:
    if client.options.outcome_file:
        with contextlib.suppress(OSError):
            os.unlink(client.options.outcome_file)
