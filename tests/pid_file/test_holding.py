"""`PidFile`, and `--pidfile` on the command line."""

import errno
import gc
import itertools
import os
import pickle
import re
import shutil
import signal
import threading
from pathlib import Path

import psutil
import pytest

import hermes_procid as hp
from hermes_procid import AlreadyRunningError, PidFile, Process, UnverifiedProcessError
from support import kernels, libc, namespaces, ptrace, seccomp
from support.family import Family
from support.forks import Decoy, fork, in_fork
from support.pid_files import TRY, can_be_taken, lock_of, status, takes, with_pidfile
from support.systems import become_stranger, on_system

pytestmark = kernels.contained


def test_it_holds_the_pid_and_a_newline_until_it_is_released(path):
    assert PidFile(path).holder() is None and os.listdir(path.parent) == []
    with PidFile(path) as held:
        assert path.read_bytes() == b"%d\n" % os.getpid()
        assert held.holder() == PidFile(os.fsencode(path)).holder() == Process()
    assert set(os.listdir(path.parent)) <= {"gateway.pid.lock"} and held.holder() is None
    held.release()
    assert can_be_taken(path)


def test_a_refusal_names_the_file_and_the_holder_and_survives_pickle(actor, path):
    assert takes(actor, path)
    with pytest.raises(AlreadyRunningError, match=r"gateway\.pid") as raised:
        PidFile(path).acquire()
    error = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(error, OSError) and (error.pid, str(error)) == (actor.pid, str(raised.value))
    PidFile(path).release()
    assert path.read_text() == f"{actor.pid}\n"


def test_a_second_acquire_in_the_holder_fails_and_frees_nothing(actor, path):
    with PidFile(path) as first:
        for again in (first, second := PidFile(path)):
            with pytest.raises(AlreadyRunningError) as raised:
                again.acquire()
            assert raised.value.pid == os.getpid()
        second.release()
        assert not takes(actor, path)
    assert takes(actor, path)


def test_one_with_block_takes_over_from_acquire(actor, path):
    with PidFile(path).acquire(timeout=1) as pid_file:
        with pytest.raises(AlreadyRunningError), pid_file:
            pass
        assert not takes(actor, path)
    assert can_be_taken(path)
    pid_file.acquire().release()
    with pid_file:
        assert not takes(actor, path)


def test_it_is_held_whether_or_not_the_object_is_kept(actor, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    PidFile(path.name).acquire()
    monkeypatch.chdir(path.parent.parent)
    gc.collect()
    assert not takes(actor, path)
    PidFile(path).release()
    assert takes(actor, path)


def test_reading_copying_or_deleting_frees_nothing_and_a_copy_is_free(actor, path, tmp_path):
    with PidFile(path):
        shutil.copytree(path.parent, tmp_path / "copy")
        path.unlink()
        assert not takes(actor, path) and PidFile(path).holder() == Process()
        assert PidFile(tmp_path / "copy" / path.name).holder() is None
        assert takes(actor, tmp_path / "copy" / path.name)


@pytest.mark.parametrize("end", ["os._exit(0)", "sys.exit()", "hp.Process().send_signal(9)"])
def test_it_is_free_after_any_end(actor, path, end):
    assert takes(actor, path)
    actor.start(end)
    actor.popen.wait()
    assert PidFile(path).holder() is None and can_be_taken(path)


@pytest.mark.posix("exec")
def test_it_is_free_after_an_exec(actor, path):
    assert takes(actor, path)
    actor.start("os.execv(argv[0], argv)", **actor.successor())
    assert actor.hear() == actor.pid
    assert PidFile(path).holder() is None and can_be_taken(path)


@pytest.mark.posix("fork")
def test_a_forked_child_neither_frees_it_nor_keeps_it(actor, path):
    code = """
        held = hp.PidFile(path).acquire()
        if os.fork() == 0:
            held.release()
            say(os.getpid())
            os.read(0, 1), os._exit(0)
        time.sleep(600)
    """
    actor.start(code, path=str(path))
    child = Process(actor.hear())
    assert not can_be_taken(path) and path.exists()
    actor.kill()
    assert child.is_alive() and can_be_taken(path)


@pytest.mark.posix("closing every descriptor")
def test_closing_every_descriptor_does_not_free_it_and_release_closes_no_other(actor, path):
    code = "held = hp.PidFile(path).acquire(); os.closerange(3, 1024); own = os.open('/', 0)"
    actor(code, path=str(path))
    assert not can_be_taken(path)
    actor("held.release(); os.close(own)")
    assert not path.exists() and can_be_taken(path)


def test_a_timeout_waits_for_the_holder_to_go(actor, path):
    assert takes(actor, path)
    with pytest.raises(AlreadyRunningError) as raised:
        PidFile(path).acquire(timeout=0.05)
    assert raised.value.pid == actor.pid
    actor.start("time.sleep(0.1); hp.PidFile(path).release()")
    PidFile(path).acquire(timeout=100).release()
    assert takes(actor, path)
    threading.Timer(0.1, actor.kill).start()
    PidFile(path).acquire(None).release()


@pytest.mark.parametrize(("timeout", "error"), [("5", TypeError), (float("nan"), ValueError)])
def test_a_bad_timeout_takes_nothing(path, timeout, error):
    with pytest.raises(error, match="timeout"):
        PidFile(path).acquire(timeout)
    assert os.listdir(path.parent) == []


@pytest.mark.posix("signal handlers")
def test_an_exception_from_a_signal_handler_ends_the_wait(actor, path):
    code = """
        signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        hp.PidFile(path).acquire(None)
    """
    with PidFile(path), pytest.raises(ZeroDivisionError):
        actor(code, path=str(path))
    assert can_be_taken(path)


@pytest.mark.posix("signal handlers")
def test_an_exception_from_a_signal_handler_leaves_it_free_or_releasable(actor, path):
    code = """
        signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
        file, stuck = hp.PidFile(path), 0
        for step in range(1, 300):
            try:
                signal.setitimer(signal.ITIMER_REAL, step * 2e-6)
                file.acquire().release()
                while True: pass
            except ZeroDivisionError:
                file.release()
            stuck += file.holder() is not None
        stuck
    """
    assert actor(code, path=str(path)) == 0


@pytest.mark.slow
@pytest.mark.any_system
def test_of_five_starters_exactly_one_wins_while_another_asks_for_the_holder(spawn, path):
    starters, asker = [spawn() for _ in range(5)], spawn()
    code = """
        def ask():
            while True:
                holder = hp.PidFile(path).holder()
                assert holder is None or holder.pid in pids
                time.sleep(0.0005)
        threading.Thread(target=ask, daemon=True).start()
    """
    asker(code, path=str(path), pids=[each.pid for each in starters])
    for _ in range(500):
        for starter in starters:
            starter.start(TRY, path=str(path))
        [winner] = [starter for starter in starters if starter.hear()]
        assert path.read_text() == f"{winner.pid}\n"
        winner("hp.PidFile(path).release()")
    assert asker.stderr() == ""


DAMAGED = [
    b"",
    b"\n",
    b"0",
    b"-1\n",
    b"\0" * 4096,
    b"\xff\xfe\xfd",
    b'{"pid": 1}',
    b"9" * 10**6,
]


@pytest.mark.parametrize(
    "content", [*DAMAGED, "a live marker"], ids=lambda content: ascii(content)[:16]
)
def test_a_damaged_file_is_not_held_and_is_replaced(sleeper, path, content):
    content = hp.process_marker(sleeper.pid).encode() if isinstance(content, str) else content
    for file in (path, lock_of(path), Path(f"{path}.lock.new")):
        file.write_bytes(content)
    assert PidFile(path).holder() is None and can_be_taken(path)
    assert set(os.listdir(path.parent)) <= {"gateway.pid.lock"}


@pytest.mark.parametrize("content", DAMAGED[::3], ids=lambda content: ascii(content)[:16])
def test_a_lock_file_that_is_damaged_while_it_is_held_is_doubt(actor, path, content):
    assert takes(actor, path)
    with open(lock_of(path), "r+b") as file:
        file.truncate(file.write(content))
    with pytest.raises(UnverifiedProcessError, match="names no live process"):
        PidFile(path).holder()
    with pytest.raises(AlreadyRunningError) as raised:
        PidFile(path).acquire()
    assert raised.value.pid is None


@pytest.mark.parametrize("which", [Path, lock_of], ids=["the PID file", "the lock file"])
@pytest.mark.parametrize(
    "make",
    [
        os.mkdir,
        pytest.param(lambda at: os.mkfifo(at), marks=pytest.mark.posix("FIFOs and symbolic links")),
        pytest.param(
            lambda at: os.symlink("target", at), marks=pytest.mark.posix("FIFOs and symbolic links")
        ),
        pytest.param(
            lambda at: os.symlink(os.devnull, at),
            marks=pytest.mark.posix("FIFOs and symbolic links"),
        ),
    ],
)
def test_a_path_that_is_no_regular_file_is_refused_and_left_alone(path, make, which):
    make(which(path))
    for call in (PidFile(path).acquire, PidFile(path).holder):
        with pytest.raises(OSError, match=r"not a regular file.*choose another path"):
            call()
    assert os.listdir(path.parent) == [which(path).name]


def test_a_missing_folder_is_named_and_holds_nothing(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere.*Create its folder"):
        PidFile(tmp_path / "nowhere" / "x.pid").acquire()
    assert PidFile(tmp_path / "nowhere" / "x.pid").holder() is None


@pytest.mark.parametrize("name", ["", "a\0b"])
def test_an_impossible_path_is_a_value_error(name):
    with pytest.raises(ValueError):
        PidFile(name)


def error_of(call):
    with pytest.raises(OSError) as raised:
        call()
    return type(raised.value), str(raised.value)


@pytest.mark.isolated
def test_a_file_in_another_users_folder_can_be_asked_about_and_not_taken(actor, path):
    def as_stranger(call):
        namespaces.bind(path.parent, "/mnt")
        become_stranger()
        return call(PidFile(f"/mnt/{path.name}"))

    assert takes(actor, path)
    lock_of(path).chmod(0o444)
    assert in_fork(as_stranger, lambda file: file.holder().pid) == actor.pid
    assert in_fork(as_stranger, lambda file: error_of(file.acquire))[0] is AlreadyRunningError
    actor.kill()
    path.parent.chmod(0o555)
    kind, message = in_fork(as_stranger, lambda file: error_of(file.acquire))
    assert kind is PermissionError and "Run as the user who owns it" in message


@pytest.mark.isolated
def test_a_read_only_folder_and_a_file_system_without_locks_are_named(path):
    seccomp.refuse("fcntl", errno.ENOLCK, second_argument=37)  # F_OFD_SETLK
    assert "local file system" in error_of(PidFile(path).acquire)[1] and not path.exists()
    namespaces.mount("tmpfs", path.parent, "ro")
    assert "can be written to" in error_of(PidFile(path).acquire)[1]


@pytest.mark.isolated
@pytest.mark.parametrize("free_pages", [0, 1])
def test_a_full_disk_leaves_nothing_that_blocks_the_next(actor, path, free_pages):
    namespaces.mount("tmpfs", path.parent, f"nr_blocks={free_pages + 1}")
    (path.parent / "ballast").write_text("x")
    assert "Free some space" in error_of(PidFile(path).acquire)[1]
    assert PidFile(path).holder() is None and not path.exists()
    libc.call("mount", None, bytes(path.parent), None, 0x20, b"nr_blocks=9")  # MS_REMOUNT
    assert takes(actor, path)


def die_at_system_call(count, path):
    """Take and release the file in a child that is killed at its `count`th entry or exit of a call.

    Returns whether the child got to its end first."""
    if (child := fork()) == 0:
        file = PidFile(path)
        ptrace.trace_me()
        os.kill(os.getpid(), signal.SIGSTOP)
        file.acquire().release()
        os._exit(0)
    for _ in range(count):
        if not os.WIFSTOPPED(os.waitpid(child, 0)[1]):
            return True
        ptrace.step(child)
    status = os.waitpid(child, 0)[1]
    if os.WIFSTOPPED(status):
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    return not os.WIFSTOPPED(status)


@pytest.mark.linux("ptrace")
@pytest.mark.slow
def test_a_holder_that_is_killed_at_any_point_blocks_nobody(path):
    for count in itertools.count():
        finished = die_at_system_call(count, path)
        assert not path.exists() or re.fullmatch(r"\d+\n", path.read_text())
        assert PidFile(path).holder() is None and can_be_taken(path)
        if finished:
            break
    assert count > 40


@pytest.mark.isolated
def test_after_a_crash_a_stranger_on_the_pid_and_another_boot_hold_nothing(actor, path):
    assert takes(actor, path)
    actor.kill()
    with Decoy(actor.pid) as decoy:
        assert status("kill", path) == 0 and PidFile(path).holder() is None
        assert on_system(can_be_taken, path, boot="7", machine=None)
        assert decoy.signals() == []


@pytest.mark.isolated
@pytest.mark.linux("PID namespaces")
@pytest.mark.parametrize("file_system", ["disk", "overlayfs"])
def test_a_live_container_keeps_it_and_is_never_signalled_and_its_restart_takes_it(
    spawn, path, file_system
):
    if file_system == "overlayfs":
        lock_of(path).write_text("from the image")
        namespaces.overlay(path.parent)
    neighbour = spawn(namespaces.CONTAINER)
    assert takes(neighbour, path)
    with pytest.raises(AlreadyRunningError) as refusal:
        PidFile(path).acquire()
    with pytest.raises(UnverifiedProcessError) as doubt:
        PidFile(path).holder()
    assert (refusal.value.pid, doubt.value.verdict.reason) == (None, "other_namespace")
    assert (status("check", path), status("kill", path)) == (0, 3)
    [inside] = Process(neighbour.popen.pid).children()
    assert inside.send_signal(signal.SIGKILL) and inside.wait_gone()
    assert takes(spawn(namespaces.CONTAINER), path)


def test_start_status_and_stop_on_the_command_line(path):
    start = [hp._executable(), "run", "--no-owner", "--pidfile", str(path), "--"]
    assert (status("check", path), status("kill", path)) == (1, 0)
    with Family("a", "a/b", wrap=lambda argv: start + argv) as family:
        assert path.read_text() == f"{family.popen.pid}\n"
        assert (status("check", path), status("run", path, "--", "no-such-command")) == (0, 125)
        assert (status("kill", path), family.living(), status("check", path)) == (0, [], 1)
        assert not path.exists()
    assert (status("run", path, "--", "no-such-command"), path.exists()) == (127, False)
    assert (status("check", path, "1"), status("check", path.parent)) == (2, 3)


def test_the_command_line_speaks_of_the_file(actor, path):
    def said():
        return with_pidfile("check", path).stdout + with_pidfile("signal", path, "TERM").stdout

    assert said().count(f"{path} is missing") == 2 and status("signal", path, "TERM") == 1
    assert takes(actor, path)
    assert (
        with_pidfile("check", path).stdout
        == f"alive (match): {path} is held by process {actor.pid}.\n"
    )
    assert status("signal", path, "kill") == 0 and actor.popen.wait() != 0
    assert (
        said().count(f"{path} is not held") == 2
        and "is not held" in with_pidfile("kill", path).stdout
    )


@pytest.mark.posix("named FIFOs")
@pytest.mark.parametrize(
    "victim",
    [
        "front",
        pytest.param("keeper", marks=pytest.mark.linux("a subreaper, which adopts the `cleanup`")),
    ],
)
def test_run_holds_it_until_cleanup_has_ended_even_after_a_kill(path, victim):
    os.mkfifo(fifo := path.parent / "fifo")
    start = [hp._executable(), "run", "--pidfile", str(path), "--cleanup", "cat", str(fifo), ";"]
    with Family("a", wrap=lambda argv: start + argv) as family:
        halves = {"keeper": psutil.Process(family["a"]).ppid(), "front": family.popen.pid}
        os.kill(halves.pop(victim), signal.SIGKILL)
        with open(fifo, "w"):
            holder = PidFile(path).holder()
            assert [holder.pid] == list(halves.values()) and not can_be_taken(path)
        assert holder.wait_gone() and not path.exists() and can_be_taken(path)
