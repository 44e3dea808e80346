"""A PID file whose files, or whose folder, are deleted under a live holder."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from hermes_procid import (
    AlreadyRunningError,
    PidFile,
    Process,
    UnverifiedProcessError,
    _executable,
    process_marker,
)
from support import kernels, namespaces
from support.family import Family
from support.pid_files import TRY, can_be_taken, lock_of, status, takes
from support.target import LINUX

pytestmark = kernels.contained


def clean(folder):
    for file in folder.iterdir():
        file.unlink()


@pytest.mark.posix("deleting a file that is open")
@pytest.mark.parametrize("files", [[Path], [lock_of], [Path, lock_of]], ids=["pid", "lock", "both"])
def test_a_second_start_is_refused_until_the_holder_ends(actor, path, files):
    assert takes(actor, path)
    for file in files:
        file(path).unlink()
    left = os.listdir(path.parent)
    assert not can_be_taken(path) and status("run", path, "--", "true") == 125
    if LINUX or lock_of not in files:
        assert PidFile(path).holder() == Process(actor.pid)
    else:
        with pytest.raises(UnverifiedProcessError, match=f"deleted.*{actor.pid}"):
            PidFile(path).holder()
    assert os.listdir(path.parent) == left and can_be_taken(path.with_name("another.pid"))
    actor.kill()
    assert PidFile(path).holder() is None and can_be_taken(path)


@pytest.mark.windows
def test_the_lock_file_cannot_be_deleted(actor, path):
    assert takes(actor, path)
    with pytest.raises(PermissionError):
        lock_of(path).unlink()
    assert PidFile(path).holder() == Process(actor.pid)


@pytest.mark.posix("deleting a file that is open")
def test_release_removes_the_pid_file_that_has_lost_its_lock_file(actor, path):
    with PidFile(path):
        lock_of(path).unlink()
    assert os.listdir(path.parent) == [] and takes(actor, path)


@pytest.mark.posix("fork")
def test_a_forked_child_that_exits_leaves_the_files_in_a_sticky_folder(actor, path):
    path.parent.chmod(0o1777)
    assert takes(actor, path)
    assert actor("os.wait()[1] if os.fork() else sys.exit()") == 0
    assert path.exists() and lock_of(path).exists()


@pytest.mark.posix("deleting a file that is open")
def test_every_path_to_the_folder_leads_to_the_same_holder(actor, path, monkeypatch):
    assert takes(actor, path)
    clean(path.parent)
    (link := path.parent.with_name("link")).symlink_to(path.parent)
    monkeypatch.chdir(path.parent)
    assert not can_be_taken(link / path.name) and status("run", path.name, "--", "true") == 125


@pytest.mark.posix("deleting a file that is open")
@pytest.mark.parametrize("mode", [0o755, 0o1777], ids=oct)
def test_after_the_loss_of_the_folder_release_leaves_the_next_holders_files(actor, path, mode):
    with PidFile(path):
        shutil.rmtree(path.parent)
        path.parent.mkdir()
        path.parent.chmod(mode)
        assert takes(actor, path)
    assert path.read_text() == f"{actor.pid}\n" and lock_of(path).exists()


@pytest.mark.linux("PID namespaces")
def test_release_leaves_the_file_of_a_holder_that_has_the_same_pid_elsewhere(spawn, path):
    first, second = spawn(namespaces.CONTAINER), spawn(namespaces.CONTAINER)
    assert takes(first, path)
    shutil.rmtree(path.parent)
    path.parent.mkdir()
    assert takes(second, path) and first.pid == second.pid
    first("hp.PidFile(path).release()")
    assert path.exists()


@pytest.mark.linux("PID namespaces")
@pytest.mark.parametrize("file_system", ["disk", "overlayfs"])
def test_a_holder_in_another_container_is_doubt_and_keeps_it(spawn, path, file_system):
    if file_system == "overlayfs":
        (path.parent / "folder").mkdir()
        namespaces.overlay(path.parent)
        path = path.parent / "folder" / path.name
    assert takes(spawn(namespaces.CONTAINER), path)
    clean(path.parent)
    with pytest.raises(AlreadyRunningError, match="deleted") as refusal:
        PidFile(path).acquire()
    with pytest.raises(UnverifiedProcessError):
        PidFile(path).holder()
    assert (refusal.value.pid, status("kill", path)) == (None, 3)


@pytest.mark.linux("/proc/PID/fdinfo, which proves who has a lock")
def test_a_service_can_still_be_stopped(path):
    start = [_executable(), "run", "--no-owner", "--pidfile", str(path), "--"]
    with Family("a", wrap=lambda argv: start + argv) as family:
        clean(path.parent)
        assert (status("check", path), status("kill", path), family.living()) == (0, 0, [])
        assert can_be_taken(path)


@pytest.mark.posix("deleting a file that is open")
def test_the_keeper_keeps_it_after_the_wrappers_kill(path, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    start = [_executable(), "run", "--pidfile", str(path), "--cleanup", "cat", str(fifo), ";"]
    with Family("a", wrap=lambda argv: start + argv) as family:
        keeper = Process(psutil.Process(family["a"]).ppid())
        clean(path.parent)
        os.kill(family.popen.pid, signal.SIGKILL)
        with open(fifo, "w"):
            assert not can_be_taken(path)
        assert keeper.wait_gone() and can_be_taken(path)


CLEANER = """
import contextlib, os, sys
while True:
    for name in os.listdir(sys.argv[1]):
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(sys.argv[1], name))
"""


@pytest.mark.slow
@pytest.mark.any_system
def test_of_four_starters_exactly_one_wins_while_a_cleaner_deletes_without_pause(spawn, path):
    starters = [spawn() for _ in range(4)]
    with contextlib.ExitStack() as stack:
        cleaner = stack.enter_context(
            subprocess.Popen([sys.executable, "-c", CLEANER, path.parent])
        )
        stack.callback(cleaner.kill)
        for _ in range(200):
            for starter in starters:
                starter.start(TRY, path=str(path))
            [winner] = [starter for starter in starters if starter.hear()]
            winner("hp.PidFile(path).release()")


@pytest.mark.linux("the witness")
def test_a_witness_has_the_signs_that_make_a_cleaner_spare_it(tmp_path):
    import fcntl

    namespaces.mount("tmpfs", tmp_path)
    process_marker(witness=(witness := tmp_path / "witness"))
    assert witness.stat().st_mode & 0o1000
    with open(witness) as file, pytest.raises(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
