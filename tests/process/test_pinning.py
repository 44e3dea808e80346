"""`Process`: what it pins, and what it says about it."""

import errno
import os
import signal
import subprocess
import threading

import psutil
import pytest

from hermes_procid import (
    Process,
    UnverifiedProcessError,
    _native,
    check,
    process_marker,
    stable_start_time,
)
from support import seccomp
from support.commands import python
from support.family import Family, wait_until
from support.forks import Decoy, in_fork
from support.kernels import contained, every_kernel, kernel  # noqa: F401
from support.usage import descriptors, spare_descriptors


def pids(processes):
    return sorted(process.pid for process in processes)


@every_kernel
def test_identity(sleeper):
    process = Process(sleeper.pid)
    assert process.pid == sleeper.pid
    assert check(process.pid, process.marker).reason == "match"
    same = [Process(sleeper.pid), Process.from_marker(sleeper.pid, process_marker(sleeper.pid))]
    same += [child for child in Process(os.getpid()).children() if child.pid == sleeper.pid]
    assert same == [process] * 3
    assert len({process, *same}) == 1
    assert process != Process(os.getpid())
    assert process != sleeper.pid


def test_identity_outlasts_the_process_and_the_descriptor(sleeper):
    process, twin = Process(sleeper.pid), Process(sleeper.pid)
    identity = process.pid, process.marker, hash(process)
    sleeper.kill()
    sleeper.wait()
    process.close()
    assert (process.pid, process.marker, hash(process)) == identity
    assert process == twin


def test_a_witness_does_not_make_it_another_process(actor, tmp_path):
    marker = actor("hp.process_marker(witness=path)", path=str(tmp_path / "witness"))
    assert len({Process(actor.pid), Process.from_marker(actor.pid, marker)}) == 1


def test_from_marker_takes_values_as_a_record_holds_them(sleeper):
    marker = process_marker(sleeper.pid)
    assert Process.from_marker(f" {sleeper.pid}\n", f" {marker}\n".encode()).pid == sleeper.pid


@every_kernel
def test_a_zombie_cannot_be_pinned(zombie):
    with pytest.raises(ProcessLookupError, match=str(zombie.pid)):
        Process(zombie.pid)


@every_kernel
def test_an_ended_process_cannot_be_pinned(sleeper):
    marker = process_marker(sleeper.pid)
    sleeper.kill()
    sleeper.wait()
    with pytest.raises(ProcessLookupError, match=str(sleeper.pid)):
        Process(sleeper.pid)
    with pytest.raises(ProcessLookupError, match=str(sleeper.pid)):
        Process.from_marker(sleeper.pid, marker)


@pytest.mark.parametrize("reason", ["reused", "rebooted"])
def test_from_marker_refuses_what_is_gone(sleeper, reason):
    with pytest.raises(ProcessLookupError):
        Process.from_marker(sleeper.pid, _native._forge_marker(sleeper.pid, reason))


SHORT_OF_A_MATCH = {
    "start_time_match": stable_start_time,
    "no_marker": lambda pid: None,
    "bad_marker": lambda pid: process_marker(pid)[:-1],
    "other_namespace": lambda pid: _native._forge_marker(pid, "other_namespace"),
    "other_system": lambda pid: _native._forge_marker(pid, "other_system"),
}


@pytest.mark.parametrize("reason", SHORT_OF_A_MATCH)
def test_from_marker_refuses_anything_short_of_a_match(sleeper, reason):
    with pytest.raises(UnverifiedProcessError) as refusal:
        Process.from_marker(sleeper.pid, SHORT_OF_A_MATCH[reason](sleeper.pid))
    assert isinstance(refusal.value, OSError)
    assert not isinstance(refusal.value, ProcessLookupError)
    assert refusal.value.verdict.reason == reason


@every_kernel
def test_is_alive_until_it_has_ended_reaped_or_not():
    with Family("a=listen") as family:
        process = Process(family["a"])
        assert process.is_alive() is True
        family.tell(7)
        wait_until(lambda: not family.living())
        assert process.wait_gone()
        assert process.is_alive() is False
        assert family.popen.wait() == 7
        assert process.is_alive() is False


@pytest.mark.posix("stopped processes")
@every_kernel
def test_a_stopped_process_is_alive():
    with Family("a=stop") as family:
        process = Process(family["a"])
        assert process.is_alive()
        assert not process.wait_gone(0)


@pytest.mark.posix("exec")
@every_kernel
def test_the_pin_follows_an_exec(actor):
    process = Process(actor.pid)
    actor.start("os.execv(argv[0], [*argv, 'second life'])", **actor.successor())
    assert actor.hear() == process.pid
    assert process.is_alive()
    assert process.cmdline()[-1] == "second life"
    assert process == Process(actor.pid)


@pytest.mark.posix("fork")
@every_kernel
def test_the_pin_works_in_a_forked_child(sleeper):
    process = Process(sleeper.pid)
    assert in_fork(lambda: process.send_signal(signal.SIGKILL) and process.wait_gone())
    assert not process.is_alive()


@pytest.mark.isolated
@every_kernel
def test_doubt_is_raised_and_not_taken_for_an_end(sleeper):
    [child] = Process(os.getpid()).children()
    with spare_descriptors(0), pytest.raises(UnverifiedProcessError) as doubt:
        child.is_alive()
    assert doubt.value.verdict.reason == "unreadable"
    assert child.is_alive()


@every_kernel
def test_send_signal_says_whether_it_was_in_time(sleeper):
    process = Process(sleeper.pid)
    assert process.send_signal(signal.SIGTERM) is True
    assert process.wait_gone()
    assert process.send_signal(signal.SIGTERM) is False
    assert sleeper.wait() != 0
    assert process.send_signal(signal.SIGTERM) is False


def test_signal_zero_only_asks(actor):
    assert Process(actor.pid).send_signal(0) is True
    assert actor.finish() == (0, "", "")


@pytest.mark.posix("signals")
@every_kernel
def test_send_signal_sends_that_signal_alone():
    with Decoy() as decoy:
        assert Process(decoy.pid).send_signal(signal.SIGUSR1)
        assert decoy.signals() == [signal.SIGUSR1]


@pytest.mark.linux("real-time signals")
@every_kernel
def test_send_signal_takes_real_time_signals():
    with Decoy() as decoy:
        assert Process(decoy.pid).send_signal(signal.SIGRTMIN + 3)
        assert decoy.signals() == [signal.SIGRTMIN + 3]


@pytest.mark.parametrize("number", [-1, 1000, 2**32 + 9])
def test_what_is_no_signal_is_refused(actor, number):
    with pytest.raises((ValueError, OverflowError, OSError)):
        Process(actor.pid).send_signal(number)
    assert actor.finish() == (0, "", "")


@pytest.mark.isolated
def test_a_refused_signal_is_an_error_and_not_an_end(sleeper):
    process = Process(sleeper.pid)

    def refused():
        seccomp.refuse("kill", errno.EPERM)
        seccomp.refuse("pidfd_send_signal", errno.EPERM)
        with pytest.raises(PermissionError):
            process.send_signal(signal.SIGTERM)

    in_fork(refused)


@every_kernel
def test_children_and_parent():
    with Family("a", "a/b", "a/b/c", "a/b/c/d", "a/e=thread", "a/e/f=thread") as family:
        root = Process(family["a"])
        assert pids(root.children()) == family.pids("a/b", "a/e")
        descendants = root.children(recursive=True)
        assert pids([root, *descendants]) == family.pids()
        assert all(check(each.pid, each.marker).reason == "match" for each in descendants)
        assert [child.parent() for child in root.children()] == [root, root]
        assert Process(family["a/b/c/d"]).children(recursive=True) == []
        assert root.parent() == Process(os.getpid())


@every_kernel
def test_a_child_outlasts_the_thread_that_spawned_it(actor):
    child = actor("""
        spawned = []
        argv = [sys._base_executable, "-c", "input()"]
        thread = threading.Thread(target=lambda: spawned.append(subprocess.Popen(argv, stdin=PIPE)))
        thread.start()
        thread.join()
        spawned[0].pid
    """)
    assert pids(Process(actor.pid).children()) == [child]


@every_kernel
def test_a_zombie_is_no_child():
    with Family("a", "a/b=listen", "a/c") as family:
        ending = Process(family["a/b"])
        family.tell(0)
        assert ending.wait_gone()
        assert pids(Process(family["a"]).children(recursive=True)) == family.pids("a/c")


@every_kernel
def test_an_ended_process_has_no_relatives_and_is_nobodys_parent():
    with Family("a=listen", "a/b") as family:
        root, orphan = Process(family["a"]), Process(family["a/b"])
        family.tell(0)
        assert root.wait_gone()
        assert (root.children(), root.parent()) == ([], None)
        assert orphan.parent() != root


@pytest.mark.isolated
@every_kernel
def test_the_first_process_has_no_parent():
    assert Process(os.getpid()).parent().pid == 1
    assert Process(1).parent() is None


@pytest.mark.isolated
@pytest.mark.linux("pidfds")
def test_relatives_take_a_descriptor_only_on_first_use():
    with Family("a", *(f"a/{number}" for number in range(20))) as family:
        root = Process(family["a"])
        root.children()
        before = descriptors()
        relatives = [*root.children(), root.parent()]
        assert (len(relatives), descriptors()) == (21, before)
        assert relatives[0].is_alive() and relatives[0].is_alive()
        assert descriptors() == before + 1


@pytest.mark.isolated
@every_kernel
def test_a_lack_of_descriptors_never_shortens_the_list():
    with Family("a", "a/b", "a/b/c", "a/d=thread", "a/d/e") as family:
        root = Process(family["a"])
        answers = []
        for spare in range(8):
            with spare_descriptors(spare):
                try:
                    answers.append(pids([root, *root.children(recursive=True)]))
                except OSError as error:
                    assert not isinstance(error, ProcessLookupError)
        assert 0 < len(answers) < 8
        assert all(answer == family.pids() for answer in answers)


@pytest.mark.isolated
@every_kernel
def test_no_child_is_skipped_while_its_siblings_come_and_go(actor):
    """The kernel's list of children loses its place when an entry that it has given goes away."""
    steady = actor("""
        def child():
            return os.posix_spawnp("sleep", ["sleep", "86400"], {})
        passing, steady = zip(*[(child(), child()) for _ in range(100)])
        steady
    """)
    root, finished = Process(actor.pid), threading.Event()
    actor.start("for pid in passing: os.kill(pid, 9); os.waitpid(pid, 0); time.sleep(0.001)")
    threading.Thread(target=lambda: (actor("0"), finished.set())).start()
    while not finished.is_set():
        assert set(steady) <= set(pids(root.children()))


ARGUMENTS = {
    "plain": ["one", "two words", 'a "quote"', "back\\slash\\", "naïve ☃"],
    "empty": ["", "middle", "", ""],
    "long": ["x" * 10_000, "end"],
    "not_utf8": pytest.param(["a\udcff"], marks=pytest.mark.posix("arguments that are bytes")),
}


@pytest.mark.parametrize("arguments", ARGUMENTS.values(), ids=ARGUMENTS)
def test_cmdline(arguments):
    argv = python("import sys; print(flush=True); sys.stdin.read()", *arguments)
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        # A framework build on macOS puts its own path first.
        assert Process(child.pid).cmdline()[1:] == argv[1:]


def test_the_name_is_psutils(actor):
    assert Process(actor.pid).name() == psutil.Process(actor.pid).name()


@pytest.mark.linux("the name of a script, in /proc")
@pytest.mark.parametrize("name", ["a) b", "a-name-that-the-kernel-would-cut", "a\udcff"])
def test_the_name_of_a_script_is_whole_and_has_no_arguments(tmp_path, name):
    (script := tmp_path / name).write_text("#!/bin/sh\necho; read line\n")
    script.chmod(0o755)
    argv = [script, "secret"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        assert Process(child.pid).name() == name


@every_kernel
@pytest.mark.parametrize("method", [Process.cmdline, Process.name])
def test_an_ended_process_has_no_cmdline_or_name(sleeper, method):
    process = Process(sleeper.pid)
    sleeper.kill()
    assert process.wait_gone()
    with pytest.raises(ProcessLookupError):
        method(process)
    sleeper.wait()
    with pytest.raises(ProcessLookupError):
        method(process)


@pytest.mark.isolated
@every_kernel
@pytest.mark.linux("a main thread that ends before its process")
def test_a_process_whose_main_thread_has_ended_is_whole(actor):
    child = actor("subprocess.Popen(['sleep', '100']).pid")
    process = Process(actor.pid)
    argv = process.cmdline()
    actor.start("""
        import ctypes
        threading.Thread(target=time.sleep, args=(100,)).start()
        ctypes.CDLL(None).syscall({"x86_64": 60, "aarch64": 93}[os.uname().machine], 0)
    """)
    with open(f"/proc/{actor.pid}/stat", "rb", buffering=0) as stat:
        wait_until(lambda: b") Z " in os.pread(stat.fileno(), 100, 0))
    assert process.is_alive() and not process.wait_gone(0)
    assert pids(process.children()) == [child]
    assert process.cmdline() == argv
    assert sorted(process.terminate_tree(grace=600).terminated) == [actor.pid, child]


USES = {
    "is_alive": (),
    "wait_gone": (0,),
    "on_exit": (print,),
    "send_signal": (0,),
    "terminate_tree": (),
    "children": (),
    "parent": (),
    "name": (),
    "cmdline": (),
}


@contained
@pytest.mark.parametrize("method", USES)
def test_a_closed_process_refuses(sleeper, method):
    with Process(sleeper.pid) as process:
        assert process.is_alive()
    process.close()
    with pytest.raises(ValueError):
        getattr(process, method)(*USES[method])
    assert sleeper.poll() is None


def test_closing_or_dropping_frees_the_descriptor(actor, sleeper):
    counts = actor(
        """
        from support.usage import descriptors
        hp.Process(pid).close()
        counts = [descriptors()]
        closed, dropped = hp.Process(pid), hp.Process(pid)
        closed.close()
        del dropped
        [*counts, descriptors()]
        """,
        pid=sleeper.pid,
    )
    assert counts[0] == counts[1]


@pytest.mark.isolated
@every_kernel
def test_children_inherit_no_descriptor(sleeper):
    def inherited():
        return subprocess.check_output(["ls", "/proc/self/fd"], close_fds=False)

    before = inherited()
    with Process(sleeper.pid) as process, process.on_exit(print):
        assert inherited() == before


@contained
@pytest.mark.posix("signals")
@pytest.mark.parametrize("name", ["USR1", "sigusr1", " Usr1\n", b"USR1"])
def test_send_signal_takes_a_name(name):
    with Decoy() as decoy:
        with pytest.raises(ValueError, match="USR9"):
            Process(decoy.pid).send_signal("USR9")
        assert Process(decoy.pid).send_signal(name) and decoy.signals() == [signal.SIGUSR1]


def test_the_refusal_of_a_bare_start_time_gives_the_reason_and_the_remedy(sleeper):
    with pytest.raises(UnverifiedProcessError, match=r"refused.*reboot.*process_marker") as raised:
        Process.from_marker(sleeper.pid, stable_start_time(sleeper.pid))
    assert "alive" not in str(raised.value) and raised.value.verdict.reason == "start_time_match"
