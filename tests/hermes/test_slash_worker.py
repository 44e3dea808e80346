"""The real slash worker, spawned by the TUI gateway's own code."""

import contextlib
import json
import os
import signal
import time
from pathlib import Path

import pytest
from support.namespaces import shift_btime

from .driving import Hermes, ends, read_line
from .installs import both_versions

pytestmark = pytest.mark.isolated


class Pipes(contextlib.ExitStack):
    """Our own ends of a worker's pipes, so that no EOF tells it of its gateway's death."""

    def __init__(self, pid):
        super().__init__()
        self.stdin, self.stdout, _ = (
            self.enter_context(Path(f"/proc/{pid}/fd/{fd}").open(mode, buffering=0))
            for fd, mode in enumerate(["wb", "rb", "rb"])
        )

    def send(self, command):
        self.stdin.write(json.dumps({"id": 0, "command": command}).encode() + b"\n")

    def answer(self):
        return json.loads(read_line(self.stdout))["output"]


def start_worker(gateway):
    pid = gateway("start_worker")
    gateway("run_in_worker", "")
    return pid


def define_command(home, script):
    config = {"quick_commands": {"script": {"type": "exec", "command": script}}}
    (home / "config.yaml").write_text(json.dumps(config))


def test_worker_lives_through_drift_and_dies_with_its_gateway(old, new, tmp_path):
    control = Hermes(old, tmp_path / "old", HERMES_SLASH_WATCHDOG_POLL_S="0.05")
    gateway = Hermes(new, tmp_path / "new")
    worker = start_worker(gateway)

    for seconds in (+1, +4, -2):
        victim = start_worker(control)
        shift_btime(seconds)
        assert ends(victim)
        gateway("run_in_worker", "")

    with Pipes(worker):
        gateway.kill()
        assert ends(worker, within=4), "an idle worker does not wait out the grace"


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


@pytest.mark.parametrize("finishes", [True, False])
def test_command_in_flight_gets_five_seconds(new, tmp_path, finishes):
    for name in ("started", "release"):
        os.mkfifo(tmp_path / name)
    define_command(tmp_path, 'echo >started; cat release; echo "[$HERMES_SLASH_WORKER_OWNER]"')
    gateway = Hermes(new, tmp_path)
    worker = gateway("start_worker")
    pipes = Pipes(worker)
    pipes.send("/script")
    (tmp_path / "started").read_text()

    killed_at = time.monotonic()
    gateway.kill()
    if finishes:
        assert not ends(worker, within=0.5)
        (tmp_path / "release").write_text("")
        assert "[]" in pipes.answer(), "the worker's children do not inherit its owner"
    assert ends(worker, within=15)
    assert (time.monotonic() - killed_at >= 5) != finishes


def test_worker_of_an_old_gateway_follows_its_parent(old, new, tmp_path):
    gateway = Hermes(old, tmp_path)
    gateway("spawn_workers_with", new.python)
    worker = start_worker(gateway)
    shift_btime(+1)
    assert not ends(worker, within=2.5), "an untouched worker looks every 2 s"

    with Pipes(worker):
        gateway.kill()
        assert ends(worker)
