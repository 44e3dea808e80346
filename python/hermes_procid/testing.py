"""Real processes and stale markers, for testing code that is written on hermes_procid.

Nothing here needs root. The helpers suit any test runner. This module is also a pytest plugin,
which pytest finds by itself. It adds three fixtures and no hook.
"""

import contextlib
import importlib.util
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Literal

from . import Process, _native, find_tagged, tagged_env
from ._process import plain

__all__ = ["assert_no_leaked_processes", "sleeping_process", "stale_marker", "zombie_process"]

_SLEEP = "import os; os.write(1, b'.'); os.read(0, 1)"


@contextlib.contextmanager
def sleeping_process() -> Iterator[subprocess.Popen[bytes]]:
    """Give a child that has finished starting and does nothing. It is killed on the way out."""
    # On Windows a venv's python.exe is a launcher, which would make this two processes.
    python = getattr(sys, "_base_executable", sys.executable)
    argv = [python, "-I", "-S", "-c", _SLEEP]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        try:
            if not (child.stdout and child.stdout.read(1)):
                raise ChildProcessError(f"{python} exited with status {child.wait()} at start-up")
            yield child
        finally:
            child.kill()


@contextlib.contextmanager
def zombie_process() -> Iterator[subprocess.Popen[bytes]]:
    """Give a child that was killed and is not yet reaped. ``poll()`` or ``wait()`` reaps it."""
    with sleeping_process() as child:
        with Process(child.pid) as process:
            child.kill()
            process.wait_gone()
        yield child


def stale_marker(
    pid: int, reason: Literal["reused", "rebooted", "other_namespace", "other_system"]
) -> str:
    """Return a marker for the live ``pid`` to which ``check`` answers with ``reason``."""
    return _native._forge_marker(plain(pid), reason)


@contextlib.contextmanager
def assert_no_leaked_processes(within: float = 2.0) -> Iterator[None]:
    """Kill the descendants that the block leaves running, and raise ``AssertionError`` for them.

    They have ``within`` seconds to end by themselves. Orphans count too: they are known by a tag
    that is added to ``os.environ`` for the length of the block.
    """
    before = _descendants()
    tag = f"leak check {os.urandom(8).hex()}"
    [(variable, owner)] = tagged_env(tag, {}).items()
    os.environ[variable] = owner
    try:
        yield
    finally:
        os.environ.pop(variable, None)
        deadline = time.monotonic() + within
        leaked = []
        for process in sorted({*_descendants(), *find_tagged(tag)} - before, key=lambda p: p.pid):
            with process:
                if not process.wait_gone(deadline - time.monotonic()):
                    leaked.append((process.pid, process.marker, _command(process)))
        # Only now, since ending one tree would hide its members from the report.
        for _, marker, _ in leaked:
            with contextlib.suppress(ProcessLookupError), Process.from_marker(marker) as tree:
                tree.terminate_tree(grace=0)
    if leaked:
        lines = [f"  {pid}: {command}" for pid, _, command in leaked]
        raise AssertionError("\n".join(["processes were left running:", *lines]))


def _descendants() -> set[Process]:
    with Process() as this:
        return set(this.children(recursive=True))


def _command(process: Process) -> str:
    try:
        return repr(process.cmdline())
    except OSError as error:
        return str(error)


if importlib.util.find_spec("pytest"):
    import pytest

    @pytest.fixture
    def sleeper() -> Iterator[subprocess.Popen[bytes]]:
        """A live child that does nothing."""
        with sleeping_process() as child:
            yield child

    @pytest.fixture
    def zombie() -> Iterator[subprocess.Popen[bytes]]:
        """A child that has ended and is not yet reaped."""
        with zombie_process() as child:
            yield child

    @pytest.fixture
    def no_leaked_processes() -> Iterator[None]:
        """Fail the test if it leaves descendants running, and kill them."""
        with assert_no_leaked_processes():
            yield
