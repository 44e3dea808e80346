"""Real steps of the real clock. Only the guest runs this file."""

import os
import subprocess
import threading
import time
from datetime import UTC, datetime, timedelta, timezone

import psutil
import pytest

import hermes_procid as hp
from hermes_procid.testing import sleeping_process

from . import guest

HOUR = 3600
steps = pytest.mark.parametrize("seconds", [1, 4, -HOUR])


@pytest.fixture(autouse=True)
def clock():
    guest.centre_boot_time()
    began = time.monotonic() - time.time()
    yield
    guest.set_clock(time.monotonic() - began)


@steps
def test_a_marker_stays_alive_while_create_time_moves(seconds):
    with sleeping_process() as child:
        pid = child.pid
        marker, start = hp.process_marker(pid), hp.stable_start_time(pid)
        created = psutil.Process(pid).create_time()
        pinned = hp.Process(pid)

        guest.step_clock(seconds)

        assert psutil.Process(pid).create_time() - created == pytest.approx(seconds, abs=0.001)
        assert hp.check(pid, marker).reason == "match"
        assert hp.check(pid, start).reason == "start_time_match"
        assert hp.stable_start_time(pid) == start
        assert pinned.is_alive()
        assert pinned == hp.Process(pid)
        # A record that holds psutil's value is never taken for a dead process's.
        expected = "start_time_match" if abs(seconds) <= 5 else "clock_drift"
        assert hp.check(pid, created).reason == expected
    assert hp.check(pid, marker).reason == "exited"


@steps
def test_the_watch_and_the_supervisor_end_with_the_owner_and_not_before(seconds):
    with sleeping_process() as owner:
        marker = hp.process_marker(owner.pid)
        watches = [hp.getppid_watch(lambda: None, owner=marker)]
        guest.step_clock(seconds)
        watches.append(hp.getppid_watch(lambda: None, owner=marker))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen(hp.supervised(["cat"], owner=marker), **pipes) as server:
            for _ in range(2):
                server.stdin.write(b"echo\n")
                assert server.stdout.readline() == b"echo\n"
                guest.step_clock(seconds)
            assert not any(watch.fired for watch in watches)
            owner.kill()
            assert server.wait() == 143
        assert all(watch.wait() for watch in watches)


@pytest.mark.parametrize("seconds", [HOUR, -HOUR])
def test_a_timeout_is_neither_cut_short_nor_drawn_out(seconds):
    with sleeping_process() as child, hp.Process(child.pid) as process:
        step = threading.Timer(1, guest.step_clock, [seconds])
        began = time.monotonic()
        step.start()
        assert not process.wait_gone(3)
        assert 3 <= time.monotonic() - began < HOUR
        step.join()


def test_a_marker_stays_alive_through_the_repeated_hour():
    zone = os.environ | {"TZ": "EST5EDT,M3.2.0,M11.1.0", "LC_ALL": "C"}
    fall_back = datetime(2025, 11, 2, 6, tzinfo=UTC).timestamp()

    def output(*argv):
        return subprocess.check_output(argv, env=zone, text=True).strip()

    guest.set_clock(fall_back - 20)
    with sleeping_process() as child:
        pid = child.pid
        marker, start = hp.process_marker(pid), hp.stable_start_time(pid)
        assert output("date", "+%H:%M %Z") == "01:59 EDT"
        time.sleep(fall_back + 1 - time.time())
        assert output("date", "+%H:%M %Z") == "01:00 EST"

        assert hp.check(pid, marker).reason == "match"
        assert hp.stable_start_time(pid) == start
        assert output("hermes-procid", "marker", str(pid)) == marker

        # `ps` prints no zone, so a reader on standard time makes the start an hour late.
        local = datetime.strptime(output("ps", "-o", "lstart=", "-p", str(pid)), "%c")
        misread = local.replace(tzinfo=timezone(timedelta(hours=-5))).timestamp()
        assert misread - psutil.Process(pid).create_time() == pytest.approx(HOUR, abs=2)
        assert hp.check(pid, misread).reason == "clock_drift"
