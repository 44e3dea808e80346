"""A decoy takes over a PID or a group's number, and must be sent nothing."""

import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest

from hermes_procid import Process, process_marker, supervised
from hermes_procid.testing import stale_marker
from support.family import Family, ample_grace, wait_until
from support.forks import Decoy
from support.kernels import every_kernel, kernel  # noqa: F401
from support.namespaces import next_pid

pytestmark = pytest.mark.isolated


def let_a_tick_pass():
    """Without unique numbers, a marker tells two holders of a PID apart by their start alone."""
    time.sleep(1.5 / os.sysconf("SC_CLK_TCK"))


def replace(child, **options):
    let_a_tick_pass()
    child.kill()
    child.wait()
    return Decoy(child.pid, **options)


def replace_orphan(pid, **options):
    """Take the PID of a process that someone else is to reap."""
    let_a_tick_pass()
    wait_until(lambda: not psutil.pid_exists(pid))
    return Decoy(pid, **options)


def kill_command(pid, marker):
    return subprocess.call([supervised(["any"])[0], "kill", str(pid), marker])


def assert_means_nobody(process):
    assert not process.send_signal(signal.SIGUSR1)
    report = process.terminate_tree(0)
    assert report.terminated == report.killed == report.survivors == []
    assert not process.is_alive() and process.wait_gone(0) and process.on_exit(int).wait()
    assert (process.children(), process.parent()) == ([], None)
    with pytest.raises(ProcessLookupError):
        process.cmdline()


@every_kernel
@pytest.mark.parametrize("leader", [False, True])
@pytest.mark.parametrize("origin", ["pid", "marker", "children"])
def test_a_pin_never_passes_to_the_next_holder(sleeper, origin, leader):
    process = {
        "pid": lambda: Process(sleeper.pid),
        "marker": lambda: Process.from_marker(sleeper.pid, process_marker(sleeper.pid)),
        "children": lambda: Process(os.getpid()).children()[0],
    }[origin]()
    with replace(sleeper, leader=leader) as decoy:
        assert_means_nobody(process)
        assert process != Process(decoy.pid)
        with pytest.raises(ProcessLookupError):
            Process.from_marker(decoy.pid, process.marker)
        assert decoy.signals() == []


def test_a_pin_holds_though_the_pid_is_reused_within_one_tick():
    decoy = Decoy(500)
    for _ in range(50):
        process = Process(decoy.pid)
        decoy.close()
        decoy = Decoy(500)
        assert_means_nobody(process)
        assert decoy.signals() == []


@every_kernel
def test_the_next_holders_children_are_not_ours(sleeper):
    process = Process(sleeper.pid)
    let_a_tick_pass()
    sleeper.kill()
    sleeper.wait()
    next_pid(process.pid)
    with Family("a", "a/b") as strangers:
        assert strangers["a"] == process.pid
        assert_means_nobody(process)
        assert (strangers.living(), strangers.stopped()) == (["a", "a/b"], [])


@every_kernel
def test_an_orphan_is_no_child_of_the_next_holder_of_its_parents_pid():
    with Family("a", "a/b") as family, replace(family.popen) as decoy:
        assert Process(family["a/b"]).parent().pid == 1
        assert Process(decoy.pid).terminate_tree(0).killed == [decoy.pid]
        assert family.living() == ["a/b"]


@every_kernel
def test_a_thread_on_the_pid_brings_no_signal_on_its_process(sleeper, actor):
    process = Process(sleeper.pid)
    actor("signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); None")
    replace(sleeper).close()
    next_pid(process.pid)
    thread = "thread = threading.Thread(target=time.sleep, args=(600,)); thread.start()"
    assert actor(f"{thread}; thread.native_id") == process.pid
    assert_means_nobody(process)
    with pytest.raises(ProcessLookupError):
        Process(process.pid)
    assert kill_command(process.pid, process.marker) == 0
    assert actor("len(signal.sigpending())") == 0


@every_kernel
def test_a_wait_in_progress_does_not_pass_to_the_next_holder(sleeper):
    process, fired = Process(sleeper.pid), threading.Event()
    process.on_exit(fired.set)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(process.wait_gone)
        assert not process.wait_gone(0.02)
        with replace(sleeper):
            assert waiting.result() and fired.wait()


@pytest.mark.parametrize("pid", [0, -1, -2, 2**31, 2**32 + 3, 2**64 + 3])
def test_what_is_no_pid_is_refused(pid):
    with Decoy(3) as decoy:
        marker = process_marker(decoy.pid)
        with pytest.raises(ValueError):
            Process(pid)
        with pytest.raises(OSError) as refusal:
            Process.from_marker(pid, marker)
        assert refusal.value.verdict.reason == "invalid_pid"
        assert kill_command(pid, marker) in (2, 3)
        assert decoy.signals() == []


@every_kernel
@pytest.mark.parametrize("leader", [False, True])
def test_kill_spares_the_next_holder(sleeper, leader):
    marker = process_marker(sleeper.pid)
    with replace(sleeper, leader=leader) as decoy:
        assert kill_command(decoy.pid, marker) == 0
        assert decoy.signals() == []


@pytest.mark.parametrize(
    ("reason", "status"), [("rebooted", 0), ("other_namespace", 3), ("other_system", 3)]
)
def test_kill_spares_the_same_pid_and_start_from_elsewhere(reason, status):
    with Decoy() as decoy:
        assert kill_command(decoy.pid, stale_marker(decoy.pid, reason)) == status
        assert decoy.signals() == []


@every_kernel
def test_terminate_tree_spares_a_pid_that_is_reused_during_the_grace():
    with Family("a", "a/b=note", "a/c=setsid") as family, ThreadPoolExecutor(1) as pool:
        ending = pool.submit(Process(family["a"]).terminate_tree, ample_grace())
        family.popen.wait()
        with replace_orphan(family["a/c"], leader=True) as member, Decoy(family["a"]) as root:
            assert ending.result().killed == [family["a/b"]]
            assert member.signals() == root.signals() == []


@every_kernel
@pytest.mark.parametrize("scope", ["tree", "group"])
def test_the_supervisor_spares_a_pid_that_is_reused_during_the_grace(scope):
    wrap = partial(supervised, grace=ample_grace(), scope=scope)
    with Family("a=note", "a/b=orphan", wrap=wrap) as family:
        family.popen.terminate()
        assert family.hear() == ("a", "term")
        with replace_orphan(family["a/b"], leader=True) as decoy:
            assert family.popen.wait() == 143
            assert decoy.signals() == []


@every_kernel
@pytest.mark.parametrize("scope", ["tree", "group"])
@pytest.mark.parametrize("keeper_dies", [False, True])
def test_the_supervisor_spares_the_next_group_with_the_commands_number(scope, keeper_dies):
    """The front is held while the command's number changes hands, and acts only afterwards."""

    wrap = partial(supervised, grace=600 if keeper_dies else 0.05, linger=0, scope=scope)
    with Family("a=listen", "a/b=setsid,ignore", wrap=wrap) as family:
        keeper = psutil.Process(family["a"]).parent()
        family.popen.send_signal(signal.SIGSTOP)
        family.tell(0)
        wait_until(lambda: "a" not in family.living())
        if keeper_dies:
            keeper.kill()
        # If the leader's zombie is still held, the number is safe, and nobody can take it.
        # A keeper stays for as long as a process outside its scope does.
        if keeper_dies or scope == "tree":
            wait_until(lambda: keeper.status() == psutil.STATUS_ZOMBIE)
        let_a_tick_pass()
        held = psutil.pid_exists(family["a"])
        with Decoy(None if held else family["a"], leader=True) as decoy:
            if "a/b" in family.living():
                os.kill(family["a/b"], signal.SIGKILL)
            family.popen.send_signal(signal.SIGCONT)
            family.popen.wait()
            assert decoy.signals() == []


@every_kernel
def test_the_supervisor_does_not_follow_the_next_holder_of_its_owners_pid(sleeper):
    marker = process_marker(sleeper.pid)
    wrap = partial(supervised, owner=marker, linger=0)
    with Family("a", wrap=wrap) as family, replace(sleeper) as decoy:
        assert family.popen.wait() == 143
        assert subprocess.call(wrap(["no-such-command"])) == 143
        assert decoy.signals() == []


@pytest.mark.parametrize("scope", ["tree", "group"])
def test_the_supervisor_spares_the_group_that_it_was_spawned_in(scope):
    with Decoy(leader=True) as decoy:
        wrap = partial(supervised, grace=0.05, scope=scope)
        with Family("a=ignore", wrap=wrap, process_group=decoy.pid) as family:
            family.popen.terminate()
            assert family.popen.wait() == 143
        assert decoy.signals() == []
