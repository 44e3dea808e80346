"""A program closes every descriptor, ours too, as a daemon does, and opens files of its own."""

import pytest

from support.kernels import contained, every_kernel, kernel  # noqa: F401
from support.waiting import wait_until

pytestmark = [pytest.mark.posix("closing every descriptor"), contained]

# What then takes the numbers that were ours.
SUCCESSORS = {
    "nothing": "[]",
    "files": "[open(path, 'a+b') for _ in range(8)]",
    "quiet pipes": "[os.pipe() for _ in range(4)]",
    "our other objects": "[hp.Process(other) for _ in range(8)]",
}
every_successor = pytest.mark.parametrize("successors", SUCCESSORS.values(), ids=SUCCESSORS)
STATE = "[os.fstat(fd).st_ino if os.path.exists(f'/dev/fd/{fd}') else None for fd in range(3, 11)]"


@pytest.fixture
def daemon(spawn, tmp_path):
    """An actor, in which `target` and `other` are the PIDs of two more."""
    daemon = spawn()
    daemon.target, daemon.other, daemon.path = spawn(), spawn(), tmp_path / "file"
    daemon.path.touch()
    daemon("None", target=daemon.target.pid, other=daemon.other.pid, path=str(daemon.path))
    return daemon


@every_kernel
@every_successor
def test_a_process_object_still_means_its_process(daemon, successors):
    daemon(
        f"held = [hp.Process(target) for _ in range(4)]; os.closerange(3, 1024); new = {successors}"
    )
    assert daemon("held[0].is_alive(), held[1].wait_gone(0.01)") == (True, False)
    assert daemon("held[2].send_signal(signal.SIGTERM)") is True
    assert daemon.target.popen.wait() == -15
    assert daemon("held[3].is_alive(), held[1].wait_gone()") == (False, True)
    assert daemon.other.finish() == (0, "", "")


@every_successor
@pytest.mark.parametrize("drop", ["held.close()", "del held"])
def test_dropping_it_closes_nothing_of_anothers(daemon, successors, drop):
    before = daemon(
        f"held = hp.Process(target); os.closerange(3, 1024); new = {successors}; {STATE}"
    )
    assert daemon(f"{drop}; {STATE}") == before


@pytest.mark.linux("pidfds")
def test_the_programs_own_pidfd_of_the_same_process_is_not_closed(daemon):
    daemon("from support.libc import pidfd_open")
    daemon("held = hp.Process(target); os.closerange(3, 1024); own = pidfd_open(target); del held")
    daemon("os.close(own)")


@every_successor
def test_old_and_new_watches_fire_and_nothing_is_written(daemon, successors):
    code = f"""
        process = hp.Process(target)
        old, cancelled = process.on_exit(int), hp.Process(other).on_exit(int)
        old.wait(0.02)
        os.closerange(3, 1024)
        new = {successors}
        fresh = process.on_exit(int)
        cancelled.cancel()
        old.wait(0.3), fresh.wait(0.01)
    """
    assert daemon(code) == (False, False)
    daemon.target.kill()
    assert daemon("old.wait(20), fresh.wait(20)") == (True, True)
    assert daemon.path.read_bytes() == b""


@every_successor
def test_the_only_watch_can_be_cancelled(daemon, successors):
    code = f"""
        watch = hp.Process(target).on_exit(int)
        watch.wait(0.02)
        os.closerange(3, 1024)
        new = {successors}
        before = {STATE}
        watch.cancel()
        time.sleep(0.3)
        before == {STATE}
    """
    assert daemon(code)
    assert daemon.path.read_bytes() == b""


def test_a_watch_from_before_still_ends_the_daemon(daemon):
    daemon("hp.getppid_watch(owner=hp.process_marker(target), exit_code=7).wait(0.02)")
    daemon("os.closerange(3, 1024)")
    daemon.target.kill()
    wait_until(lambda: daemon.popen.poll() == 7, 20)
