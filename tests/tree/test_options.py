"""`terminate_tree` with `stop_signal` and `spare`, on many trees, and on a session's leader."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from hermes_procid import Process, _executable, process_marker, terminate_trees
from support import kernels
from support.commands import FOREVER
from support.family import Family, ample_grace, command, state

from .ending import by_command_line, by_python

pytestmark = kernels.contained


both_ways = pytest.mark.parametrize("end", [by_python, by_command_line])


@pytest.mark.posix("handlers of TERM")
@both_ways
@pytest.mark.parametrize("name", [signal.SIGTERM.value, "TERM", "sigterm", " Term\n"])
def test_with_a_stop_signal_a_server_can_drain_its_workers(end, name):
    with Family("a=note,listen", "a/b=polite") as family, ThreadPoolExecutor() as pool:
        ending = pool.submit(end, family["a"], FOREVER, name)
        assert family.hear() == ("a", "term")
        time.sleep(0.1)
        assert family.living() == ["a", "a/b"]
        family.tell(0)
        assert ending.result() == (family.pids(), [], [])
        assert family.drain() == ["a", "a/b"]


@pytest.mark.posix("handlers of TERM")
@both_ways
def test_after_the_stop_signal_comes_kill_and_then_a_new_grace_for_the_rest(end):
    with Family("a=note", "a/b=note", "a/c=polite,setsid") as family:
        grace, began = ample_grace(), time.monotonic()
        assert end(family["a"], grace, "TERM") == (family.pids("a/c"), family.pids("a", "a/b"), [])
        assert time.monotonic() - began >= 2 * grace
        assert family.drain() == ["a", "a/b", "a/c"]


@pytest.mark.posix("stopped processes")
def test_the_stop_signal_is_the_one_that_is_named_and_reaches_a_stopped_process():
    with Family("a=stop") as family:
        by_python(family["a"], FOREVER, signal.SIGUSR1)
        assert family.popen.wait() == -signal.SIGUSR1


@pytest.mark.parametrize("name", ["SIGNOPE", "", 0, -1, 999, 1.5, True, "RTMIN+99", "RTMIN-1"])
def test_an_unknown_stop_signal_is_refused_before_any_signal(actor, name):
    with pytest.raises(ValueError, match="stop_signal"):
        Process(actor.pid).terminate_tree(stop_signal=name)
    argv = [_executable(), "kill", process_marker(actor.pid), "--stop-signal", str(name)]
    assert subprocess.run(argv, capture_output=True).returncode == 2
    assert actor.finish() == (0, "", "")


@both_ways
def test_what_is_spared_is_left_alone_with_its_descendants(end):
    with Family("a", "a/b", "a/b/c", "a/d", "a/d/e") as family:
        terminated, killed, survivors = end(family["a"], 1, spare=family.pids("a/b", "a/d/e"))
        assert (sorted(terminated + killed), survivors) == (family.pids("a", "a/d"), [])
        assert family.living() == ["a/b", "a/b/c", "a/d/e"]


def test_a_spared_root_means_nothing_to_end_and_a_pid_is_no_process(actor):
    assert by_python(actor.pid, 1, spare=[actor.pid]) == ([], [], [])
    with pytest.raises(TypeError):
        Process(actor.pid).terminate_tree(spare=[actor.pid])
    assert actor.finish() == (0, "", "")


@pytest.mark.posix("sessions")
@both_ways
@pytest.mark.parametrize("leads", [True, False])
def test_the_orphans_in_a_session_go_with_its_leader(end, leads):
    members = ["a", "a/b=orphan,polite", "a/b/c=setsid", "a/daemon=orphan,setsid"]
    with Family(*members, start_new_session=leads) as family:
        ended = ["a", "a/b", "a/b/c"] if leads else ["a"]
        assert end(family["a"], FOREVER) == (family.pids(*ended), [], [])
        assert family.living() == ["a/b", "a/b/c"] * (not leads) + ["a/daemon"]


@pytest.mark.posix("handlers of TERM")
def test_many_trees_are_ended_with_one_grace_and_one_report():
    with Family("a", *(f"a/{name}=note,orphan" for name in "bcde"), "a/b/c=polite") as family:
        roots = [Process(family[path]) for path in ("a/b", "a/c", "a/d", "a/e", "a/b/c", "a/b")]
        with ThreadPoolExecutor() as pool:
            ending = pool.submit(terminate_trees, iter(roots), FOREVER)
            assert len({family.hear() for _ in range(5)}) == 5
            for path in ("a/b", "a/c", "a/d", "a/e"):
                os.kill(family[path], signal.SIGKILL)
            assert sorted(ending.result().terminated) == sorted(set(family.pids()) - {family["a"]})
        assert family.living() == ["a"]
        assert terminate_trees(roots) == terminate_trees([])
        with pytest.raises(TypeError, match="Process and Leftover"):
            terminate_trees([Process(family["a"]), family["a"]])
        assert family.living() == ["a"]


@pytest.mark.parametrize("tree", [False, True])
def test_a_watch_ends_its_processs_descendants_only_with_tree(actor, sleeper, tree):
    code = """
        children = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        pids = [int(children.stdout.readline().split()[-1]) for _ in range(2)]
        hp.getppid_watch(owner=hp.Process(owner), tree=tree, exit_code=7)
        pids
    """
    pids = actor(code, argv=command("a", "a/b"), owner=sleeper.pid, tree=tree)
    members = [psutil.Process(pid) for pid in pids]
    sleeper.kill()
    assert actor.popen.wait() == 7
    left = [member for member in members if state(member)]
    for member in left:
        member.kill()
    assert left == ([] if tree else members)


@pytest.mark.posix("handlers of TERM")
@pytest.mark.slow
def test_a_main_thread_that_exits_on_its_childs_end_does_not_cut_the_watch_short(actor, sleeper):
    code = """
        child = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        say(max(int(child.stdout.readline().split()[-1]) for _ in range(2)))
        hp.getppid_watch(owner=owner, tree=True, exit_code=7)
        sys.exit(child.wait())
    """
    actor.start(code, argv=command("a", "a/b=ignore"), owner=process_marker(sleeper.pid))
    stubborn = psutil.Process(actor.hear())
    sleeper.kill()
    assert (actor.popen.wait(), state(stubborn)) == (7, None)
