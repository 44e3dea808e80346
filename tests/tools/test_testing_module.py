"""`hermes_procid.testing`, judged by psutil and by a real run of pytest."""

import os
import subprocess
import sys

import psutil
import pytest

from hermes_procid import Process, check, is_gone, process_marker
from hermes_procid.testing import (
    assert_no_leaked_processes,
    sleeping_process,
    stale_marker,
    zombie_process,
)


def test_sleeping_process_is_one_live_child_until_the_block_ends():
    with sleeping_process() as child:
        assert child.poll() is None
        assert psutil.Process(child.pid).ppid() == os.getpid()
        assert not [each for each in psutil.Process(child.pid).children() if "py" in each.name()]
    assert child.returncode is not None


def test_sleeping_process_ends_with_a_killed_test_run(actor):
    pid = actor("""
        from hermes_procid.testing import sleeping_process
        (held := sleeping_process()).__enter__().pid
    """)
    with Process(pid) as child:
        actor.kill()
        assert child.wait_gone()


def test_zombie_has_ended_and_is_not_reaped():
    with zombie_process() as child:
        assert child.returncode is None
        if os.name == "posix":
            assert psutil.Process(child.pid).status() == psutil.STATUS_ZOMBIE
        assert child.wait() != 0


@pytest.mark.parametrize("reason", ["reused", "rebooted", "other_namespace", "other_system"])
def test_stale_marker_gives_its_reason(sleeper, reason):
    assert check(sleeper.pid, stale_marker(sleeper.pid, reason)).reason == reason


def test_stale_marker_needs_a_live_pid_and_a_known_reason(zombie):
    with pytest.raises(ProcessLookupError):
        stale_marker(zombie.pid, "reused")
    with pytest.raises(ValueError, match="match"):
        stale_marker(os.getpid(), "match")


def test_leaks_are_named_and_killed_and_older_children_are_spared(sleeper, spawn):
    with pytest.raises(AssertionError) as failure, assert_no_leaked_processes(within=0):
        line = spawn()
        pids = [line.hand_over(), line.pid]
        markers = [process_marker(pid) for pid in pids]
    assert all(f" {pid}: " in str(failure.value) for pid in pids)
    assert "actor_main.py" in str(failure.value)
    assert all(map(is_gone, pids, markers))
    assert sleeper.poll() is None


def test_an_orphan_is_a_leak(spawn):
    with pytest.raises(AssertionError) as failure, assert_no_leaked_processes(within=0):
        line = spawn()
        line.hand_over()
        marker = process_marker(line.pid)
        line.kill()
    assert f" {line.pid}: " in str(failure.value)
    assert is_gone(line.pid, marker)


def test_a_child_that_ends_in_time_is_no_leak(spawn):
    environment = dict(os.environ)
    with assert_no_leaked_processes(within=100):
        child = spawn()
        child.start("time.sleep(0.2); os._exit(5)")
    assert child.popen.wait() == 5
    assert dict(os.environ) == environment


def test_an_error_in_the_block_is_not_replaced(spawn):
    with pytest.raises(KeyError), assert_no_leaked_processes(within=0):
        child = spawn()
        raise KeyError
    assert child.popen.wait() != 0


@pytest.mark.slow
@pytest.mark.any_system
@pytest.mark.parametrize(
    ("conftest", "options"),
    [
        ("", []),
        ("pytest_plugins = ['hermes_procid.testing']", []),
        ("", ["-p", "hermes_procid.testing"]),
    ],
    ids=["by itself", "pytest_plugins", "-p"],
)
def test_fixtures_work_as_a_plugin(tmp_path, conftest, options):
    (tmp_path / "conftest.py").write_text(conftest)
    (tmp_path / "test_user.py").write_text("""
from hermes_procid.testing import sleeping_process
leak = sleeping_process()
def test_tidy(no_leaked_processes, sleeper, zombie):
    assert sleeper.pid != zombie.pid
def test_leaky(no_leaked_processes):
    leak.__enter__()
""")
    argv = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options]
    run = subprocess.run(argv, cwd=tmp_path, input="", capture_output=True, text=True)
    assert "2 passed, 1 error" in run.stdout
    assert "ERROR test_user.py::test_leaky" in run.stdout


@pytest.mark.slow
@pytest.mark.any_system
def test_the_plugin_does_not_disturb_a_run_that_does_not_use_it(tmp_path):
    (tmp_path / "test_user.py").write_text("""
import pytest, sys
@pytest.fixture
def sleeper():
    return "my own"
def test_it(sleeper, pytestconfig):
    assert sleeper == "my own"
    plugins = pytestconfig.pluginmanager
    assert plugins.get_hookcallers(plugins.get_plugin("hermes_procid.testing")) == []
    assert "hermes_procid._running" not in sys.modules
""")
    # A program that has imported the package already gets no warning from pytest about that.
    code = "import hermes_procid, pytest; raise SystemExit(pytest.main())"
    argv = [sys.executable, "-c", code, "-q", "-p", "no:cacheprovider", "-W", "error"]
    run = subprocess.run(argv, cwd=tmp_path, input="", capture_output=True, text=True)
    assert run.returncode == 0 and "1 passed in" in run.stdout, run.stdout + run.stderr


def test_is_not_imported_by_the_library_and_needs_no_pytest(actor):
    assert not actor("'hermes_procid.testing' in sys.modules")
    assert actor("""
        sys.modules["pytest"] = None
        from hermes_procid import testing
        with testing.zombie_process() as child:
            gone = hp.is_gone(child.pid, None)
        gone and not hasattr(testing, "sleeper")
    """)
