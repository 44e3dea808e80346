"""The marks and fixtures of the whole suite."""

import contextlib
import os
import signal
import sys

import psutil
import pytest

from hermes_procid import process_marker
from support import isolation, libc
from support.actors import Actor
from support.target import LINUX, MACOS

pytest_plugins = ["hermes_procid.testing"]

# For each mark: whether its tests run here, and what it means.
MARKS = {
    "linux": (LINUX, "tests a mechanism of Linux"),
    "macos": (MACOS, "tests a mechanism of macOS"),
    "posix": (os.name == "posix", "tests a mechanism of POSIX"),
    "windows": (sys.platform == "win32", "tests a mechanism of Windows"),
    "isolated": (sys.platform == "linux", "runs in private Linux PID, mount and net namespaces"),
}


def pytest_configure(config):
    for name, (_, meaning) in MARKS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    # Under `nohup` or `&` the suite inherits ignored signals, and would pass that on to its actors.
    for name in ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTSTP", "SIGTTIN", "SIGTTOU"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_IGN:
            is_interrupt = number == signal.SIGINT
            signal.signal(number, signal.default_int_handler if is_interrupt else signal.SIG_DFL)
    if sys.platform == "linux":
        libc.stop_ignoring_reserved_signals()


def pytest_collection_modifyitems(items):
    # A slow test that started last would leave the other workers idle.
    items.sort(key=lambda item: not item.get_closest_marker("slow"))
    for item in items:
        for name, (runs_here, meaning) in MARKS.items():
            if not runs_here and (mark := item.get_closest_marker(name)):
                item.add_marker(pytest.mark.skip(reason=": ".join([meaning, *mark.args])))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    if not item.get_closest_marker("isolated") or item.get_closest_marker("skip"):
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for report in isolation.run(item):
        item.ihook.pytest_runtest_logreport(report=report)
    item.session._setupstate.teardown_exact(nextitem)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


def pytest_runtest_setup():
    # psutil caches processes by PID. After a reuse, or in a new PID namespace, an earlier test's
    # entry would make a live process look ended.
    psutil.process_iter.cache_clear()


@pytest.fixture
def spawn():
    """Start an `Actor` that is killed after the test."""
    with contextlib.ExitStack() as actors:
        yield lambda *args, **options: actors.enter_context(Actor(*args, **options))


@pytest.fixture
def actor(spawn):
    return spawn()


@pytest.fixture
def owner(sleeper):
    """The marker of `sleeper`."""
    return process_marker(sleeper.pid)


@pytest.fixture
def follow():
    """Gives the `psutil.Process` of a PID, and kills it after the test."""
    followed = []
    yield lambda pid: followed.append(psutil.Process(pid)) or followed[-1]
    for process in followed:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
