"""The porting table's row for a stored PID, beside 0.19.0's kanban and `google_meet`.

The other rows are code of the patch, and have the tests of their areas.
"""

import signal
import subprocess

import pytest

from support.namespaces import next_pid

from .driving import Hermes, ends, kill, open_fifo, read_line
from .installs import last_version

pytestmark = [pytest.mark.isolated, last_version]

KANBAN, MEET = "hermes_cli.kanban_db", "plugins.google_meet.process_manager"
SWEEPS = ["release_stale_claims", "reclaim_task", "detect_stale_running", "enforce_max_runtime"]
# It needs its child to leave the call, as the real one needs its browser.
BOT = """#!/bin/sh
sleep 600 & browser=$!
trap 'sleep 0.2; kill $browser && : >left; exit' TERM
echo >joined
wait
"""


@pytest.fixture(params=[False, True], ids=["untouched", "ported"])
def is_ported(request):
    return request.param


@pytest.fixture
def hermes(old, new, is_ported, tmp_path):
    """The patch leaves both modules alone, but brings the library."""
    return Hermes(new if is_ported else old, tmp_path)


def replace_by_a_stranger(hermes, pid):
    kill(pid)
    hermes(f"{KANBAN}:reap_worker_zombies")
    next_pid(pid)
    stranger = subprocess.Popen(["sleep", "600"])
    assert stranger.pid == pid
    return stranger


def got_no_signal(stranger):
    stranger.send_signal(signal.SIGUSR1)  # An earlier fatal signal would be its status.
    return stranger.wait() == -signal.SIGUSR1


def test_kanban(hermes, is_ported):
    def start_task():
        task, pid = hermes("ported:start_task")
        if is_ported:
            hermes("ported:port", KANBAN, pid)
        return task, pid

    for sweep in SWEEPS:
        task, worker = start_task()
        assert hermes("ported:sweep", "detect_crashed_workers", task) == "running"
        assert hermes("ported:sweep", sweep, task) == "ready"
        assert ends(worker)

        task, worker = start_task()
        stranger = replace_by_a_stranger(hermes, worker)
        assert hermes("ported:sweep", sweep, task) == "ready"
        assert got_no_signal(stranger) == is_ported

    task, worker = start_task()
    replace_by_a_stranger(hermes, worker)
    status = hermes("ported:sweep", "detect_crashed_workers", task)
    assert status == ("ready" if is_ported else "running")


def test_google_meet(hermes, is_ported, tmp_path):
    bot, joined = tmp_path / "bot", open_fifo(tmp_path / "joined")
    bot.write_text(BOT)
    bot.chmod(0o755)

    def join():
        pid = hermes("ported:join_meeting", bot)
        read_line(joined)
        if is_ported:
            hermes("ported:port", MEET, pid)
        return pid

    pid = join()
    assert hermes(f"{MEET}:stop")["ok"]
    assert ends(pid)
    assert (tmp_path / "left").exists()

    bot.write_text("#!/bin/sh\necho >joined; exec sleep 600")  # No child keeps its PID from reuse.
    stranger = replace_by_a_stranger(hermes, join())
    assert hermes(f"{MEET}:stop")["ok"]
    assert got_no_signal(stranger) == is_ported
