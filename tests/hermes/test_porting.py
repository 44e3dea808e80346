"""The diffs that docs/hermes.md shows for the terminal tool and kanban, applied to 0.19.0."""

import os
import signal
import subprocess

import pytest

from support.namespaces import next_pid

from . import installs
from .driving import Hermes, ends, kill, open_fifo, read_line

pytestmark = [pytest.mark.isolated, installs.last_version]

# Starts three processes outside the shell's process group. The last one ignores TERM.
ESCAPES = """
: >pids
(setsid sh -c 'echo $$ >>pids; exec sleep 600' &)
timeout 600 sh -c 'echo $$ >>pids; exec sleep 600' &
set -m; sh -c 'trap "" TERM; echo $$ >>pids; exec sleep 600' & set +m
until [ "$(wc -l <pids)" = 3 ]; do sleep 0.01; done
echo so far; : >started; sleep 600
"""
SWEEPS = ["release_stale_claims", "reclaim_task", "detect_stale_running", "enforce_max_runtime"]


@pytest.fixture
def ported(old, new):
    return installs.ported(old, new.env.with_name("ported"))


@pytest.mark.parametrize(("how", "status"), [("timeout", 124), ("/stop", 130)])
def test_command_that_is_cut_short_leaves_nothing(old, ported, tmp_path, how, status):
    left = []
    for install, home in {old: tmp_path / "old", ported: tmp_path / "ported"}.items():
        hermes = Hermes(install, home)
        os.mkfifo(home / "started")
        answer = hermes("ported:cut_short", ESCAPES, how)
        assert answer["returncode"] == status
        assert "so far" in answer["output"]
        left.append([not ends(int(pid), within=0) for pid in (home / "pids").read_text().split()])
    assert left == [[True] * 3, [False] * 3]


def test_background_server_survives_its_call_and_ends_with_hermes(ported, tmp_path):
    hermes = Hermes(ported, tmp_path)
    requests, replies = open_fifo(tmp_path / "requests"), open_fifo(tmp_path / "replies")
    server = "while read line; do seq 100000 || exit; echo $line >replies; done <requests"
    # The server also holds the call's input, which is more than a pipe takes, and never reads it.
    answer = hermes("ported:execute", f"sh -c '{server}' <&0 & echo $!", stdin_data="x" * 100000)
    pid = int(answer["output"])
    assert hermes("ported:execute", "cat; exit 7", stdin_data="next")["returncode"] == 7

    for request in (b"one\n", b"two\n"):  # Each makes it log more than a pipe holds.
        requests.write(request)
        assert read_line(replies) == request
    hermes.kill()
    assert ends(pid)


@pytest.mark.parametrize("sweep", [*SWEEPS, "detect_crashed_workers"])
def test_stranger_with_a_workers_pid_gets_no_signal(old, ported, tmp_path, sweep):
    results = []
    for install, home in {old: tmp_path / "old", ported: tmp_path / "ported"}.items():
        hermes = Hermes(install, home)
        task, pid = hermes("ported:start_task")
        kill(pid)
        hermes("hermes_cli.kanban_db:reap_worker_zombies")
        next_pid(pid)
        stranger = subprocess.Popen(["sleep", "600"])
        assert stranger.pid == pid
        status = hermes("ported:sweep", sweep, task)
        stranger.send_signal(signal.SIGUSR1)  # An earlier fatal signal would be its status.
        results.append((status, stranger.wait() == -signal.SIGUSR1))
    untouched = ("ready", False) if sweep in SWEEPS else ("running", True)
    assert results == [untouched, ("ready", True)]


def test_overdue_worker_is_still_ended(ported, tmp_path):
    hermes = Hermes(ported, tmp_path)
    for sweep in SWEEPS:
        task, pid = hermes("ported:start_task")
        assert hermes("ported:sweep", "detect_crashed_workers", task) == "running"
        assert hermes("ported:sweep", sweep, task) == "ready"
        assert ends(pid)


def test_worker_from_before_the_upgrade_is_still_ended(old, ported, tmp_path):
    task, pid = (dispatcher := Hermes(old, tmp_path))("ported:start_task")
    dispatcher.kill()
    assert Hermes(ported, tmp_path)("ported:sweep", "enforce_max_runtime", task) == "ready"
    assert ends(pid)
