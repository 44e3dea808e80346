"""The real slash worker, spawned by the TUI gateway's own code."""

import io
import json
import os
import signal
import time
from pathlib import Path

import pytest

from support.namespaces import shift_btime

from .driving import Hermes, ends, read_line
from .installs import both_versions, last_version

pytestmark = pytest.mark.isolated


class Pipes:
    """Our own ends of a worker's pipes, so that no EOF tells it of its gateway's death."""

    def __init__(self, pid):
        self.stdin, self.stdout, self._stderr = (
            io.FileIO(f"/proc/{pid}/fd/{fd}", mode) for fd, mode in enumerate("wrr")
        )

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        for pipe in (self.stdin, self.stdout, self._stderr):
            pipe.close()

    def send(self, command):
        self.stdin.write(json.dumps({"id": 0, "command": command}).encode() + b"\n")

    def answer(self):
        return json.loads(read_line(self.stdout))["output"]


def start_worker(gateway):
    pid = gateway("start_worker")
    gateway("run_in_worker", "")
    return pid


def test_worker_lives_through_drift_and_dies_with_its_gateway(old, new, tmp_path):
    control = Hermes(old, tmp_path / "old", HERMES_SLASH_WATCHDOG_POLL_S="0.05")
    # An idle worker does not wait out the grace.
    gateway = Hermes(new, tmp_path / "new", HERMES_SLASH_WATCHDOG_GRACE_S="600")
    worker = start_worker(gateway)

    victim = start_worker(control)
    for seconds in (+1, +4, -2):
        shift_btime(seconds)
        assert ends(victim)
        gateway("run_in_worker", "")

    with Pipes(worker):
        gateway.kill()
        assert ends(worker)


@both_versions
def test_worker_notices_a_death_during_its_imports(old, new, tmp_path):
    workers = []
    for name, install in {"old": old, "new": new}.items():
        gateway = Hermes(install, tmp_path / name)
        pid = gateway("start_worker", stopped=True)
        workers.append((pid, Pipes(pid)))
        gateway.kill()
        os.kill(pid, signal.SIGCONT)
    (_, control), (worker, _) = workers

    assert ends(worker)
    control.send("")
    assert control.answer() == ""


@last_version
def test_idle_worker_runs_its_exit_handlers_when_its_gateway_is_killed(old, new, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import atexit, os, time\n"
        "atexit.register(lambda: (time.sleep(0.7), os.mkdir('cleaned up')))\n"
    )
    for name, install in {"old": old, "new": new}.items():
        # The long interval stages the usual case, a death between two of the old worker's polls.
        env = {"PYTHONPATH": str(tmp_path), "HERMES_SLASH_WATCHDOG_POLL_S": "600"}
        gateway = Hermes(install, tmp_path / name, **env)
        worker = start_worker(gateway)
        gateway.kill()
        assert ends(worker)
        assert (tmp_path / name / "cleaned up").exists()


def start_command(gateway, home):
    """Start a worker on a command that runs until the FIFO `release` has been written."""
    for name in ("started", "release"):
        os.mkfifo(home / name)
    script = 'echo >started; cat release; echo "[$HERMES_SLASH_WORKER_OWNER]"'
    config = {"quick_commands": {"script": {"type": "exec", "command": script}}}
    (home / "config.yaml").write_text(json.dumps(config))
    worker = gateway("start_worker")
    pipes = Pipes(worker)
    pipes.send("/script")
    (home / "started").read_text()
    return worker, pipes


def test_command_in_flight_may_finish(new, tmp_path):
    gateway = Hermes(new, tmp_path, HERMES_SLASH_WATCHDOG_GRACE_S="600")
    worker, pipes = start_command(gateway, tmp_path)
    gateway.kill()
    assert not ends(worker, within=0.5)
    (tmp_path / "release").write_text("")
    assert "[]" in pipes.answer(), "the worker's children do not inherit its owner"
    assert ends(worker)


def test_command_in_flight_gets_five_seconds(new, tmp_path):
    gateway = Hermes(new, tmp_path)
    worker, pipes = start_command(gateway, tmp_path)
    killed_at = time.monotonic()
    gateway.kill()
    assert ends(worker)
    assert time.monotonic() - killed_at >= 5
    assert pipes.stdout.read() == b"", "the command did not end by its own time limit"


def test_worker_of_an_old_gateway_follows_its_parent(old, new, tmp_path):
    gateway = Hermes(old, tmp_path)
    gateway("spawn_with", new.python)
    worker = start_worker(gateway)
    assert Path(f"/proc/{worker}/cmdline").read_text().startswith(new.python)

    with Pipes(worker):
        gateway.kill()
        assert ends(worker)


def test_worker_that_cannot_verify_its_owner_follows_its_parent(new, tmp_path):
    gateway = Hermes(new, tmp_path)
    gateway("forge_own_marker", "other_namespace")
    worker = start_worker(gateway)
    with Pipes(worker):
        gateway.kill()
        assert ends(worker)
