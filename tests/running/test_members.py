"""`Popen.members` lists the tree as it is now."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import psutil
import pytest

import hermes_procid as hp
from support import kernels
from support.commands import FOREVER, python
from support.family import Kept, command, state, wait_until
from support.usage import descriptors

pytestmark = kernels.contained

both_ways = pytest.mark.parametrize("assigned", [False, True], ids=["alone", "assigned"])


def pids(child):
    return [member.pid for member in child.members()]


@both_ways
def test_they_are_listed_oldest_first_before_and_after_the_status(assigned):
    with Kept("a=listen", "a/b", "a/b/c", assigned=assigned, grace=0.5) as family:
        child, (a, b, c) = family.popen, (family[name] for name in ("a", "a/b", "a/b/c"))
        assert child.members() == [hp.Process(a), hp.Process(b), hp.Process(c)]
        family.tell(7)
        wait_until(lambda: pids(child) == [b, c])
        assert child.outcome is None
        assert child.wait() == 7
        before = descriptors()
        child.members()[0].send_signal("KILL")
        wait_until(lambda: pids(child) == [c])
        assert os.name == "nt" or descriptors() <= before
        child.stop()
        assert child.members() == []


@pytest.mark.linux("a subreaper, which adopts every orphan")
def test_a_persistent_shells_jobs_are_listed_though_they_are_orphans_or_spared():
    jobs = "(sleep 600 & echo $!); (setsid sleep 600 & echo $!); read line"
    with hp.Popen(jobs, shell=True, stdin=PIPE, stdout=PIPE, spare_detached=True) as shell:
        started = [int(shell.stdout.readline()) for _ in range(2)]
        wait_until(lambda: pids(shell) == [shell.pid, *started])
        assert shell.process.children(recursive=True) == []
        hp.terminate_trees(shell.members())


@pytest.mark.posix("a POSIX shell")
def test_no_supervisor_and_no_cleanup_is_listed(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    options = {"cleanup": ["cat", "fifo"], "cwd": tmp_path, "stdout": PIPE, "grace": FOREVER}
    nested = ["sh", "-c", '"$@" & wait', "sh", *hp.contained(command("a"))]
    with hp.Popen(nested, **options) as child:
        inner = int(child.stdout.readline().split()[2])
        assert pids(child) == [child.pid, inner]
        child.terminate()
        with open(tmp_path / "fifo", "w"):
            assert pids(child) == []


def test_once_the_keeper_has_gone_they_are_the_leftovers_that_still_live():
    with Kept("a=listen", "a/b", "a/c", grace=0.5) as family:
        child, keeper = family.popen, family.keeper()
        family.tell(0)
        child.wait()
        keeper.kill()
        wait_until(lambda: not state(keeper))
        # On Windows the job ends with its keeper.
        if os.name == "posix":
            psutil.Process(family["a/b"]).kill()
        wait_until(lambda: pids(child) == ([family["a/c"]] if os.name == "posix" else []))


@pytest.mark.posix("stopped processes")
def test_a_stopped_keeper_answers_and_a_stopped_command_stays_so():
    with Kept("a") as family:
        for pid in (family["a"], family.keeper().pid):
            os.kill(pid, signal.SIGSTOP)
        wait_until(family.stopped)
        assert (pids(family.popen), family.stopped()) == ([family["a"]], ["a"])


# A line of 100 processes. All but the last exit in turn, each a moment after its parent.
DOMINOES = """
import os, time
parents_end = 0
for _ in range(100):
    reader, writer = os.pipe()
    if os.fork():
        os.read(parents_end, 1)
        time.sleep(0.005)
        os._exit(0)
    os.close(writer)
    parents_end = reader
print(os.getpid(), flush=True)
time.sleep(600)
"""


@pytest.mark.linux("a subreaper")
def test_a_process_whose_parent_exits_during_the_listing_is_listed():
    with hp.Popen(python(DOMINOES), stdin=PIPE, stdout=PIPE) as child:
        try:
            last = int(child.stdout.readline())
            child.stdin.close()
            while (listed := pids(child)) != [last]:
                assert last in listed
        finally:
            child.stop(0)


def test_threads_may_list_them_while_another_takes_the_status():
    with Kept("a=listen", "a/b", grace=0.5) as family, ThreadPoolExecutor() as pool:
        child, is_done = family.popen, threading.Event()

        def always_has_the_job():
            while not is_done.is_set():
                assert family["a/b"] in pids(child)

        listers = [pool.submit(always_has_the_job) for _ in range(3)]
        family.tell(0)
        child.wait()
        is_done.set()
        assert [lister.result() for lister in listers] == [None] * 3
        child.stop()


@pytest.mark.linux("seccomp")
def test_where_no_keeper_can_be_connected_to_a_later_orphan_is_listed_and_ended(actor):
    """The job starts an orphan after the status was taken, and exits."""
    job = "exec 3<&0; (read line <&3; setsid sleep 600 & echo $!) &"
    code = """
        from support import seccomp
        from support.usage import descriptors
        from support.waiting import wait_until
        seccomp.as_codex()
        before = descriptors()
        with hp.Popen(job, shell=True, stdin=PIPE, stdout=PIPE) as child:
            child.wait()
            child.stdin.close()
            orphan = hp.process_marker(int(child.stdout.readline()))
        wait_until(lambda: child.members() == [hp.Process.from_marker(orphan)])
        child.stop()
        hp.is_gone(orphan), child.members(), descriptors() - before
    """
    assert actor(code, job=job) == (True, [], 0)
