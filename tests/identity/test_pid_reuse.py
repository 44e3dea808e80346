"""PIDs that are given, by force, to a stranger."""

import os
import signal
import threading

import psutil
import pytest

import hermes_procid as hp
from support.forks import Decoy
from support.namespaces import next_pid
from support.systems import has_pidfs, on_system

pytestmark = pytest.mark.isolated

PID = 5000


def occupy():
    next_pid(PID)
    assert os.posix_spawn("/bin/sleep", ["sleep", "600"], {}) == PID


def vacate():
    os.kill(PID, signal.SIGKILL)
    os.waitpid(PID, 0)


@pytest.mark.timeout(900)
@pytest.mark.slow
def test_no_marker_is_taken_for_the_next_process(record_property):
    fooled = 0
    occupy()
    for _ in range(2000):
        marker, created = hp.process_marker(PID), psutil.Process(PID).create_time()
        assert hp.is_same_process(PID, marker)
        vacate()
        occupy()
        assert hp.check(PID, marker).reason == "reused"
        fooled += psutil.Process(PID).create_time() == created
    record_property("psutil_fooled", fooled)
    # Without unique numbers, taking a marker outlasts the tick, which protects psutil here too.
    assert fooled > 0 or not has_pidfs()


def test_the_stranger_on_a_reused_pid_gets_no_signal():
    occupy()
    marker = hp.process_marker(PID)
    vacate()
    with Decoy(PID) as decoy:
        assert hp.check(PID, marker).reason == "reused"
        assert hp.is_same_process(PID, hp.process_marker(PID))
        assert hp.getppid_watch(lambda: None, owner=marker).wait()
        with pytest.raises(ProcessLookupError):
            hp.Process.from_marker(PID, marker)
        assert decoy.signals() == []


@pytest.mark.linux("threads that have PIDs")
def test_a_pid_that_is_now_a_thread_is_gone():
    occupy()
    records = hp.process_marker(PID), hp.stable_start_time(PID), psutil.Process(PID).create_time()
    vacate()
    next_pid(PID)
    thread = threading.Thread(target=threading.Event().wait, daemon=True)
    thread.start()
    assert thread.native_id == PID
    os.kill(PID, 0)  # The control: the usual test of life is fooled.
    assert [hp.check(PID, record).reason for record in records] == ["reused"] * 3
    assert hp.check(PID, None).reason == "no_marker"
    with pytest.raises(ProcessLookupError):
        hp.Process.from_marker(PID, records[0])


def test_a_pid_that_is_now_only_a_group_number_has_exited(spawn):
    leader = spawn(start_new_session=True)
    marker, pid = hp.process_marker(leader.pid), leader.hand_over()
    leader.kill()
    os.killpg(pid, 0)
    assert [hp.check(pid, record).reason for record in (marker, 12345, None)] == ["exited"] * 3


def test_the_same_pid_and_ticks_after_a_reboot_get_no_signal():
    def try_to_end(pid, marker):
        with pytest.raises(ProcessLookupError):
            hp.Process.from_marker(pid, marker).terminate_tree()
        return hp.check(pid, marker).reason

    with Decoy() as decoy:
        marker = on_system(hp.process_marker, decoy.pid, boot="1", machine="a")
        assert on_system(try_to_end, decoy.pid, marker, boot="2", machine="a") == "rebooted"
        assert decoy.signals() == []
