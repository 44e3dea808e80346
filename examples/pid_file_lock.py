"""A PID-file lock that is taken over when, and only when, its holder is proved gone.

    with pid_file_lock(Path("gateway.lock")):
        serve()

The lock is a folder that holds one PID file with a name of its own. With a single fixed name, two
processes could both find the file stale, and the slower one would delete the faster one's new lock.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from hermes_procid import check, process_marker


class LockedError(Exception):
    """The holder is alive, or may be."""


@contextlib.contextmanager
def pid_file_lock(lock: Path) -> Iterator[None]:
    # The witness tells a restarted container from a live neighbour on the same volume.
    witness = lock.with_name(lock.name + ".witness")
    record = f"{os.getpid()}\n{process_marker(witness=witness)}\n"
    _clear_if_stale(lock, witness)

    draft = Path(tempfile.mkdtemp(dir=lock.parent))
    name = f"{os.urandom(8).hex()}.pid"
    (draft / name).write_text(record)
    try:
        draft.rename(lock)  # Atomic, and refused if the lock has a PID file in it.
    except OSError as error:
        shutil.rmtree(draft)
        raise LockedError(f"{lock} was taken just now") from error
    try:
        yield
    finally:
        (lock / name).unlink()
        _remove_if_empty(lock)


def _clear_if_stale(lock: Path, witness: Path) -> None:
    with contextlib.suppress(FileNotFoundError):  # There is no lock, or another process cleared it.
        for pid_file in lock.iterdir():
            pid, _, marker = pid_file.read_bytes().partition(b"\n")
            verdict = check(pid, marker, witness=witness)
            if not verdict.gone:
                raise LockedError(f"{lock} is held: {verdict}")
            pid_file.unlink()
    _remove_if_empty(lock)


def _remove_if_empty(lock: Path) -> None:
    with contextlib.suppress(OSError):
        lock.rmdir()
