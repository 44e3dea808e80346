"""A PID file that another program or another user has written."""

import os
import time
from functools import partial
from pathlib import Path

import pytest

from hermes_procid import (
    AlreadyRunningError,
    PidFile,
    Process,
    UnverifiedProcessError,
    process_marker,
)
from support import kernels
from support.forks import Decoy
from support.pid_files import can_be_taken, lock_of, status, takes, with_pidfile
from support.systems import NOBODY

pytestmark = kernels.contained

SPELLINGS = {
    "plain": lambda pid: f"{pid}\n".encode(),
    "no newline": lambda pid: f"{pid}".encode(),
    "CRLF and a byte order mark": lambda pid: f"{pid}\r\n".encode("utf-8-sig"),
    "PowerShell": lambda pid: f"{pid}\r\n".encode("utf-16"),
    "UUCP": lambda pid: f"{pid:10}\n".encode(),
    "PostgreSQL": lambda pid: f"{pid}\n/var/lib/postgresql\n1783705305\n5432\n".encode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_live_program_keeps_its_file_until_it_ends(sleeper, path, spelling):
    path.write_bytes(content := SPELLINGS[spelling](sleeper.pid))
    with pytest.raises(AlreadyRunningError, match=r"another program.*delete the file") as refusal:
        PidFile(path).acquire()
    assert refusal.value.pid == sleeper.pid
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], content)
    sleeper.kill()
    sleeper.wait()
    assert PidFile(path).holder() is None and can_be_taken(path)


@pytest.mark.posix("signals")
def test_another_programs_file_is_doubt_and_causes_no_signal(path):
    assert can_be_taken(path)
    with Decoy() as decoy:
        path.write_text(f"{decoy.pid}\n")
        with pytest.raises(UnverifiedProcessError, match="another program"):
            PidFile(path).holder()
        for command, *words in (["check"], ["kill"], ["signal", "HUP"], ["run", "--", "true"]):
            done = with_pidfile(command, path, *words)
            assert done.returncode == (125 if command == "run" else 3)
            assert f"{path} is another program's" in done.stdout + done.stderr
        assert decoy.signals() == []


def test_a_process_that_is_younger_than_the_file_does_not_hold_it(sleeper, path):
    path.write_text(f"{sleeper.pid}\n")
    os.utime(path, (an_hour_ago := time.time() - 3600, an_hour_ago))
    assert PidFile(path).holder() is None and can_be_taken(path)


def test_the_caller_and_its_ancestors_do_not_hold_it(spawn, path):
    (actor := spawn()).hand_over()
    for pid in (actor.pid, actor.popen.pid, os.getpid()):
        lock_of(path).unlink(missing_ok=True)
        path.write_text(f"{pid}\n")
        assert takes(actor, path)
        actor("hp.PidFile(path).release()")


LOCKS = {
    "flock": pytest.param(
        "import fcntl; fcntl.flock(file, 2)", marks=pytest.mark.posix("fcntl locks")
    ),
    "lockf": pytest.param(
        "import fcntl; fcntl.lockf(file, 2)", marks=pytest.mark.posix("fcntl locks")
    ),
    "locking": pytest.param(
        "import msvcrt; msvcrt.locking(file.fileno(), 1, 1)", marks=pytest.mark.windows
    ),
}


@pytest.mark.parametrize("lock", LOCKS.values(), ids=LOCKS)
@pytest.mark.parametrize("content", ["99996\n", ""], ids=["a PID of elsewhere", "truncated"])
def test_a_program_that_has_locked_its_file_keeps_it(actor, path, lock, content):
    path.write_text(content)
    actor(f"file = open(path, 'r+'); {lock}", path=str(path))
    with pytest.raises(AlreadyRunningError, match=r"another program.*locked.*Stop") as refusal:
        PidFile(path).acquire()
    assert (refusal.value.pid, status("kill", path)) == (None, 3)
    actor("file.close()")
    assert can_be_taken(path)


# A holder that follows the documented format of the lock file, and has no claim on the folder, as
# one on another host has none here.
FORMAT_HOLDER = """
    import fcntl
    lock = open(path + ".lock", "a+")
    fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 2**30)
    lock.truncate(0), print(hp.process_marker(), file=lock, flush=True)
    fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 2**30 + 2)
    with open(path, "w") as file: print(os.getpid(), file=file)
"""


def test_another_programs_file_is_doubt_and_its_process_lives_on(path, sleeper):
    path.write_text(f"{sleeper.pid}\n")
    with pytest.raises(UnverifiedProcessError, match="another program"):
        PidFile(path).holder()
    assert (with_pidfile("kill", path).returncode, can_be_taken(path), sleeper.poll()) == (
        3,
        False,
        None,
    )


@pytest.mark.posix("fcntl locks")
def test_a_holder_by_the_documented_format_and_ours_exclude_and_find_each_other(actor, path):
    with PidFile(path):
        assert lock_of(path).read_text() == f"{process_marker()}\n"
        with pytest.raises(BlockingIOError):
            actor(FORMAT_HOLDER, path=str(path))
    actor(FORMAT_HOLDER)
    assert not can_be_taken(path) and PidFile(path).holder() == Process(actor.pid)
    # Its locks are gone and its files stay, as after an exec or a crash.
    actor("lock.close()")
    assert PidFile(path).holder() is None and can_be_taken(path)


@pytest.mark.linux("file leases")
@pytest.mark.parametrize("file", [Path, lock_of], ids=["pid", "lock"])
def test_a_lease_on_a_file_is_waited_for(actor, path, file):
    code = """
        import fcntl
        file = open(name, "w")
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    """
    actor(code, name=str(file(path)))
    actor.start("signal.sigwait([signal.SIGIO]); file.close()")
    assert can_be_taken(path)


@pytest.mark.isolated
@pytest.mark.parametrize(
    ("mode", "owner", "end"),
    [
        (0o1777, 0, "release"),
        (0o777, 0, "release"),
        (0o1777, 0, "exit"),
        (0o777, 0, "exit"),
        (0o700, NOBODY, "release"),
        (0o700, NOBODY, "crash"),
        (0o1777, NOBODY, "crash"),
    ],
)
def test_a_run_as_root_blocks_no_later_user(spawn, path, as_nobody, mode, owner, end):
    path.parent.chmod(mode)
    os.chown(path.parent, owner, owner)
    root = spawn(umask=0o077)
    assert takes(root, path)
    assert not as_nobody(can_be_taken)
    assert as_nobody(lambda path: PidFile(path).holder().pid) == root.pid
    release = partial(root, "hp.PidFile(path).release()")
    {"release": release, "exit": root.finish, "crash": root.kill}[end]()
    assert as_nobody(can_be_taken) and can_be_taken(path)


@pytest.mark.isolated
def test_roots_holder_without_a_claim_blocks_only_while_it_lives(spawn, path, as_nobody):
    def refusal(path):
        with pytest.raises(AlreadyRunningError):
            PidFile(path).acquire()

    os.chown(path.parent, NOBODY, NOBODY)
    (root := spawn(umask=0o022))(FORMAT_HOLDER, path=str(path))
    as_nobody(refusal)
    root.kill()
    assert as_nobody(can_be_taken)


@pytest.mark.isolated
def test_roots_crash_in_a_shared_folder_is_an_error_with_a_remedy(actor, path, as_nobody):
    def refusal(path):
        with pytest.raises(PermissionError, match=r"gateway\.pid\.lock.*remove it"):
            PidFile(path).acquire()

    path.parent.chmod(0o1777)
    assert takes(actor, path)
    actor.kill()
    as_nobody(refusal)
    assert can_be_taken(path) and as_nobody(can_be_taken)


@pytest.mark.isolated
def test_a_lock_file_that_cannot_be_read_is_an_error_with_a_remedy(path, as_nobody):
    def refusal(path):
        with pytest.raises(PermissionError, match=r"gateway\.pid\.lock.*remove it"):
            PidFile(path).acquire()

    os.chown(path.parent, NOBODY, NOBODY)
    lock_of(path).touch(0o600)
    as_nobody(refusal)
