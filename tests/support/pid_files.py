"""Helpers for the tests of PID files."""

import os
import subprocess
from pathlib import Path

from hermes_procid import AlreadyRunningError, PidFile, _executable

# For an actor.
TRY = """
    try: taken = bool(hp.PidFile(path).acquire())
    except hp.AlreadyRunningError: taken = False
    say(taken)
"""


def lock_of(path):
    return Path(f"{path}.lock")


def takes(actor, path):
    """Whether the actor gets the file, which it then keeps."""
    actor.start(TRY, path=str(path))
    return actor.hear()


def can_be_taken(path):
    try:
        with PidFile(path):
            return path.read_bytes() == b"%d\n" % os.getpid()
    except AlreadyRunningError:
        return False


def with_pidfile(command, path, *words):
    """Run a subcommand of the executable with `--pidfile`."""
    argv = [_executable(), command, "--pidfile", str(path), *words]
    return subprocess.run(argv, capture_output=True, text=True)


def status(command, path, *words):
    return with_pidfile(command, path, *words).returncode
