"""`terminate_tree`."""

import errno
import math
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from hermes_procid import Process
from support import seccomp
from support.commands import FOREVER
from support.family import PATIENCE, Family, ample_grace, state, wait_until
from support.family_actor import become_nobody
from support.forks import in_fork
from support.kernels import contained, every_kernel, kernel  # noqa: F401
from support.namespaces import CONTAINER, mount
from support.usage import spare_descriptors

pytestmark = contained

# Longer than a test may last: whoever waits this grace out fails.


def lists(report):
    return sorted(report.terminated), sorted(report.killed), sorted(report.survivors)


def end(pid, grace):
    return lists(Process(pid).terminate_tree(grace=grace))


@every_kernel
def test_a_branch_ends_whole_and_nothing_else():
    branch = ["a/b", "a/b/c", "a/b/c/d", "a/b/e"]
    with Family("a", "a/sibling", *branch[:-1], "a/b/e=thread") as family:
        # Windows has no TERM for every process, so there the grace is not sure to be used.
        terminated, killed, survivors = end(family["a/b"], 1 if os.name == "nt" else FOREVER)
        assert (sorted(terminated + killed), survivors) == (family.pids(*branch), [])
        assert family.living() == ["a", "a/sibling"]


@every_kernel
def test_an_ended_process_gives_an_empty_report(sleeper):
    process = Process(sleeper.pid)
    sleeper.kill()
    assert process.wait_gone()
    assert lists(process.terminate_tree(FOREVER)) == ([], [], [])
    sleeper.wait()
    assert lists(process.terminate_tree(FOREVER)) == ([], [], [])


def test_the_status_is_left_to_popen(sleeper):
    Process(sleeper.pid).terminate_tree()
    assert sleeper.wait() != 0


@pytest.mark.parametrize("grace", [-1, math.nan])
def test_a_bad_grace_is_refused_before_any_signal(actor, grace):
    with pytest.raises(ValueError):
        Process(actor.pid).terminate_tree(grace)
    assert actor.finish() == (0, "", "")


@pytest.mark.parametrize("grace", [1e300, math.inf])
def test_the_grace_may_be_endless(sleeper, grace):
    assert end(sleeper.pid, grace) == ([sleeper.pid], [], [])


@pytest.mark.posix("handlers of TERM")
@every_kernel
def test_every_member_gets_term_even_if_stopped_or_in_another_session():
    members = ["a=polite,stop", "a/b=polite,setsid", "a/b/c=polite,stop", "a/d=polite,setpgid"]
    with Family(*members) as family:
        assert end(family["a"], FOREVER) == (family.pids(), [], [])
        assert family.living() == []
        assert family.drain() == ["a", "a/b", "a/b/c", "a/d"]


@pytest.mark.posix("handlers of TERM")
@every_kernel
def test_stopping_the_tree_brings_no_hangup_on_its_jobs():
    """The kernel sends HUP to a group that is orphaned while a member of it is stopped."""
    jobs = [f"shell/{number:02}" for number in range(40)]
    with Family("shell=setsid", *(f"{job}=setpgid,polite" for job in jobs)) as family:
        end(family["shell"], FOREVER)
        assert family.drain() == jobs


@pytest.mark.posix("handlers of TERM")
@every_kernel
def test_what_outlasts_the_grace_is_killed_though_its_parent_has_ended():
    with Family("a", "a/b=ignore", "a/b/c", "a/b/c/d=ignore") as family:
        grace, began = ample_grace(), time.monotonic()
        report = end(family["a"], grace)
        assert time.monotonic() - began >= grace
        assert report == (family.pids("a", "a/b/c"), family.pids("a/b", "a/b/c/d"), [])
        assert family.living() == []
        assert family.popen.wait() == -signal.SIGTERM


@pytest.mark.posix("handlers of TERM")
@every_kernel
def test_the_grace_is_for_all_and_term_comes_once():
    with Family("a", "a/b=note,listen") as family, ThreadPoolExecutor(1) as pool:
        ending = pool.submit(end, family["a"], FOREVER)
        assert family.hear() == ("a/b", "term")
        family.popen.wait()
        with pytest.raises(TimeoutError):
            ending.result(0.2)
        family.tell(0)
        assert ending.result() == (family.pids(), [], [])
        assert family.drain() == ["a/b"]


@pytest.mark.posix("handlers of TERM")
def test_no_grace_at_all():
    with Family("a=ignore", "a/b=ignore") as family:
        assert end(family["a"], 0) == ([], family.pids(), [])
        assert family.living() == []


@pytest.mark.posix("handlers of TERM")
@every_kernel
def test_what_was_forked_during_the_grace_is_killed_too():
    with Family("a", "a/b=heir") as family, ThreadPoolExecutor(1) as pool:
        ending = pool.submit(end, family["a"], ample_grace())
        family.drain()
        assert ending.result() == (family.pids("a"), family.pids("a/b", "a/b/heir"), [])


def has_reaped_a_child(pid):
    """Field 11 of `stat` counts the page faults of the children that it has waited for."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[8] != b"0"


@pytest.mark.isolated
@every_kernel
@pytest.mark.parametrize("traits", ["breed", "breed,ignore", "breed,thread"])
def test_a_tree_that_keeps_forking_leaves_nothing(traits):
    for _ in range(3):
        before = set(psutil.pids())
        with Family("a", *(f"a/{number}={traits}" for number in range(4))) as family:
            # Only a member that is already forking fast may be stopped, and so cannot leak.
            for breeder in psutil.Process(family["a"]).children():
                wait_until(lambda pid=breeder.pid: has_reaped_a_child(pid))
            terminated, killed, survivors = end(family["a"], 0.02)
            left = [each for each in psutil.process_iter() if each.pid not in before]
            assert [each for each in left if state(each)] == survivors == []
            assert len({*terminated, *killed}) == len(terminated + killed)


@pytest.mark.isolated
@every_kernel
def test_a_parent_that_cannot_stop_until_its_child_execs(actor, tmp_path):
    """After `vfork` the parent sleeps deaf to STOP, and here the child never gets to its exec."""
    os.mkfifo(tmp_path / "fifo")
    code = "os.posix_spawnp('true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, p, 0, 0)])"
    actor.start(code, p=str(tmp_path / "fifo"))
    parent = psutil.Process(actor.pid)
    wait_until(parent.children)
    members = [parent, *parent.children()]
    assert end(actor.pid, 0.1)[2] == []
    assert not any(map(state, members))


@pytest.mark.isolated
@every_kernel
def test_a_container_inside_the_tree_ends(spawn):
    container = spawn(CONTAINER)
    members = [root := psutil.Process(container.popen.pid), *root.children()]
    terminated, killed, survivors = end(root.pid, 0.1)
    assert (sorted(terminated + killed), survivors) == (sorted(each.pid for each in members), [])
    assert not any(map(state, members))


@every_kernel
def test_an_earlier_orphan_escapes_unreported():
    with Family("a", "a/b=orphan") as family:
        assert end(family["a"], FOREVER) == (family.pids("a"), [], [])
        assert family.living() == ["a/b"]


SPAWN_A_CHILD = "subprocess.Popen([sys._base_executable, '-ISc', 'input()'], stdin=PIPE)"


@every_kernel
@pytest.mark.parametrize("caller_is_root", [True, False])
def test_a_caller_inside_the_tree_is_skipped(actor, caller_is_root):
    root = actor.pid if caller_is_root else actor.hand_over()
    child = actor(f"child = {SPAWN_A_CHILD}; child.pid")
    ended, survivors = actor(
        """
        report = hp.Process(root).terminate_tree()
        report.terminated + report.killed, report.survivors
        """,
        root=root,
    )
    assert (sorted(ended), survivors) == (sorted({root, child} - {actor.pid}), [])
    assert actor("child.poll()") is not None


@every_kernel
def test_two_callers_at_once():
    with Family("a=ignore", "a/b=ignore", "a/b/c") as family, ThreadPoolExecutor(2) as pool:
        pins = [Process(family["a"]) for _ in range(2)]
        reports = list(pool.map(lambda process: process.terminate_tree(0.05), pins))
        assert [report.survivors for report in reports] == [[], []]
        assert family.living() == []


@pytest.mark.isolated
@pytest.mark.parametrize("delay", [0.0005, 0.002, 0.008, 0.2])
@every_kernel
def test_an_interrupt_leaves_nothing_stopped(actor, delay):
    with Family("a=ignore", *(f"a/{number}=ignore" for number in range(50))) as family:
        code = """
            process = hp.Process(pid)
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                process.terminate_tree(600)
            except KeyboardInterrupt:
                interrupted = True
            interrupted
        """
        assert actor(code, pid=family["a"], delay=delay)
        assert family.stopped() == []


@pytest.mark.isolated
@every_kernel
@pytest.mark.parametrize("spare", range(6))
def test_a_lack_of_descriptors_is_an_error_and_leaves_nothing_stopped(spare):
    with Family("a=ignore", "a/b=ignore", "a/b/c=ignore") as family:
        process = Process(family["a"])
        try:
            with spare_descriptors(spare):
                report = process.terminate_tree(0.01)
        except OSError as error:
            assert not isinstance(error, ProcessLookupError)
            assert family.stopped() == []
        else:
            assert (lists(report), family.living()) == (([], family.pids(), []), [])


@pytest.mark.isolated
def test_what_may_not_be_signalled_is_a_survivor():
    def end_without_permission(pid):
        seccomp.refuse("kill", errno.EPERM)
        seccomp.refuse("pidfd_send_signal", errno.EPERM)
        return end(pid, 0.05)

    with Family("a", "a/b") as family:
        assert in_fork(end_without_permission, family["a"]) == ([], [], family.pids())
        assert family.living() == ["a", "a/b"]


@pytest.mark.posix("handlers of TERM")
@every_kernel
def test_two_shells_then_a_server_that_ignores_term():
    def shells(argv):
        return ["sh", "-c", '"$@"; :', "sh"] * 2 + argv

    with Family("server=ignore", wrap=shells, stderr=subprocess.DEVNULL) as family:
        terminated, killed, survivors = end(family.popen.pid, ample_grace())
        assert (len(terminated), killed, survivors) == (2, family.pids(), [])
        assert family.drain() == []


@pytest.mark.isolated
@every_kernel
@pytest.mark.parametrize("hidepid", [0, 2])
def test_another_users_member_survives_and_does_not_save_the_rest(hidepid):
    if Path("/proc/self/uid_map").read_text().split()[2] == "1":
        pytest.skip("a second user needs root")

    def end_as_nobody(pid, grace):
        mount("proc", "/proc", f"hidepid={hidepid}")
        become_nobody()
        return end(pid, grace)

    members = ["a=nobody", "a/sudo", "a/sudo/b=nobody", "a/c=nobody,ignore"]
    with Family(*members) as family:
        terminated, killed, survivors = in_fork(end_as_nobody, family["a"], ample_grace())
        assert (terminated, killed) == (family.pids("a", "a/sudo/b"), family.pids("a/c"))
        assert (survivors, family.living()) == (family.pids("a/sudo"), ["a/sudo"])


@pytest.mark.posix("handlers of TERM")
def test_off_the_main_thread_it_does_not_return_to_python_until_it_is_done(actor):
    """Only the main thread runs signal handlers, and another that asks can crash an exit."""
    with Family("a=note") as family:
        code = """
            import ctypes
            ending = threading.Thread(target=hp.Process(pid).terminate_tree, args=(grace,))
            ending.start()
        """
        actor(code, pid=family["a"], grace=ample_grace())
        assert family.hear() == ("a", "term")
        actor.start("ctypes.PyDLL(None).sleep(600)")  # It keeps the GIL.
        assert family.popen.wait(PATIENCE) == -signal.SIGKILL
