"""Races that are too narrow to meet by chance, each made to happen."""

import contextlib
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor, wait
from subprocess import PIPE

import psutil
import pytest

from hermes_procid import Process, check, process_marker, supervised
from support import libc, seccomp
from support.family import Family, state, wait_until
from support.forks import Decoy
from support.kernels import refuse_pidfd
from support.namespaces import bind, fake_file, mount, scratch

pytestmark = [pytest.mark.linux("`children` files, staged by mounts"), pytest.mark.isolated]

MNT_DETACH = 2


def children_file(pid):
    return f"/proc/{pid}/task/{pid}/children"


def answer_once(path, text):
    """Stand in for `path`. The function returned waits for its next reader, and gives it `text`."""
    fifo = os.path.join(scratch(), "fifo")
    os.mkfifo(fifo)
    bind(fifo, path)

    def answer():
        with open(fifo, "w") as reader:
            libc.call("umount2", os.fsencode(path), MNT_DETACH)
            reader.write(text)

    return answer


def test_without_unique_numbers_a_marker_still_sees_a_reuse_within_its_tick():
    refuse_pidfd()
    for _ in range(50):
        with Decoy(500):
            marker = process_marker(500)
        with Decoy(500):
            assert check(500, marker).reason == "reused"


def test_a_child_that_the_kernel_skips_after_a_reaped_one_is_found():
    with Family("a", "a/b") as family, ThreadPoolExecutor() as pool:
        answered = pool.submit(answer_once(children_file(family["a"]), "9999 "))
        assert [child.pid for child in Process(family["a"]).children()] == [family["a/b"]]
        answered.result()


def test_a_stranger_that_took_a_listed_childs_pid_is_left_out():
    with Family("a") as family, Decoy() as decoy:
        fake_file(children_file(family["a"]), f"{decoy.pid} ")
        assert Process(family["a"]).children() == []
        assert Process(family["a"]).terminate_tree().terminated == [family["a"]]
        assert decoy.signals() == []


def test_a_child_forked_during_the_grace_is_waited_for_after_its_parent_has_ended():
    with Family("a=heir") as family, ThreadPoolExecutor() as pool:
        ending = pool.submit(Process(family["a"]).terminate_tree, grace=600)
        wait_until(lambda: psutil.Process(family["a"]).children())
        [heir] = psutil.Process(family["a"]).children()
        answer_once(children_file(heir.pid), "")()
        os.kill(family["a"], signal.SIGKILL)
        with pytest.raises(TimeoutError):
            ending.result(0.2)
        heir.kill()
        assert ending.result().survivors == []


def test_the_front_spares_the_children_that_it_had_before_the_exec():
    script = 'sleep 600 >/dev/null & exec "$@"'
    with Family("a", wrap=lambda argv: ["sh", "-c", script, "sh", *supervised(argv)]) as family:
        keeper = psutil.Process(family["a"]).parent()
        [earlier] = [child for child in keeper.parent().children() if child != keeper]
        keeper.kill()
        family.popen.wait()
        assert family.living() == []
        assert Process(earlier.pid).is_alive()


def test_a_group_that_has_emptied_is_not_signalled_even_without_proc():
    """Its number is free by then, for any stranger."""
    mount("tmpfs", "/proc")
    seccomp.forbid("kill", second_argument=signal.SIGTERM)
    script = "mkfifo left; setsid sh -c 'echo >left; exec sleep 600' & read line <left; exit 7"
    assert subprocess.call(supervised(["sh", "-c", script], linger=0), cwd=scratch()) == 7


@pytest.mark.parametrize("age", [0, 1.1], ids=["just started", "long idle"])
def test_a_process_that_begins_to_fork_after_it_was_listed_leaves_nothing(age):
    """The call is held at the last member's list, while an earlier member starts a child."""
    script = "exec 3<&0; (read _; sleep 600 & echo $!; wait) <&3 & sleep 600; :"
    with subprocess.Popen(["sh", "-c", script], stdin=PIPE, stdout=PIPE) as root:
        wait_until(lambda: len(psutil.Process(root.pid).children()) == 2)
        late, last = sorted(psutil.Process(root.pid).children(), key=lambda each: each.pid)
        wait_until(lambda: state(late) == "sleeping")
        time.sleep(age)
        os.mkfifo(fifo := os.path.join(scratch(), "fifo"))
        bind(fifo, children_file(last.pid))
        with ThreadPoolExecutor() as pool:
            ending = pool.submit(Process(root.pid).terminate_tree)
            with open(fifo, "w"):
                libc.call("umount2", os.fsencode(children_file(last.pid)), MNT_DETACH)
                os.write(root.stdin.fileno(), b"\n")
                child = int(root.stdout.readline())
            assert child in ending.result().terminated


def test_a_fork_that_sleeps_in_the_kernel_when_its_parent_is_stopped_leaves_nothing(actor):
    """The parent has three young children, and the first of them keeps its next fork asleep."""
    try:
        actor("from support.held_fork import hold_forks; fd = hold_forks()")
    except OSError as error:
        pytest.skip(f"userfaultfd is unavailable: {error}")
    began, parent = time.monotonic(), psutil.Process(actor.pid)
    holder = actor("""
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
        young = [subprocess.Popen(["sleep", "600"], pass_fds=fds) for fds in ([fd], [], [])]
        os.close(fd)
        young[0].pid
    """)
    actor.start("os.fork() or time.sleep(600)")
    wait_until(lambda: state(parent) == psutil.STATUS_DISK_SLEEP)
    with ThreadPoolExecutor() as pool:
        ending = pool.submit(Process(actor.pid).terminate_tree)
        wait([ending], timeout=0.3)
        with contextlib.suppress(ProcessLookupError):
            os.kill(holder, signal.SIGKILL)
        wait_until(lambda: state(parent) != psutil.STATUS_DISK_SLEEP)
        if time.monotonic() - began > 0.9:
            pytest.skip("the machine stalled, so the parent no longer counts as forking fast")
        assert ending.result().survivors == []
    assert [each.pid for each in psutil.process_iter() if state(each)] == [1, os.getpid()]
