"""Sending a signal to the command."""

import errno
import os
import signal
import sys

from .. import is_gone
from .._hints import Any
from .._process import plain as _plain
from .client import KILL, KeeperClient
from .options import signal_number
from .protocol import request

if sys.platform == "win32":
    from .launch_windows import signal_command


def send_signal(client: KeeperClient, sig: int | str) -> None:
    if client.outcome or client.is_inherited:
        return
    number: Any = signal_number("sig", sig) if isinstance(sig, str | bytes) else _plain(sig)
    if number in (signal.SIGTERM, KILL):
        client.was_stopped = True
        # The notice says that the command's exit is our doing. Under "wait", a command that has
        # exited by itself leaves the signal to its oldest leftover.
        if is_gone(client.replies.command):
            client.send(request("signal", int(number)))
            return
        client.send(request("terminating"))
    try:
        was_delivered = _signal_command(client, number)
    except PermissionError:
        raise
    except OSError as error:
        if error.errno == errno.EINVAL:
            raise
        # We lack a descriptor, or cannot verify the command. Its parent needs neither.
        was_delivered = False
    if number and not was_delivered:
        client.send(request("signal", number))


def _signal_command(client: KeeperClient, number: int) -> bool:
    """False if the command has ended."""
    command = client.command()
    if sys.platform == "win32":
        leader = client.child.pid if client.with_front else command.pid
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
