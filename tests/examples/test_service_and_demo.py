"""examples/service.sh, and the demo."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hermes_procid import PidFile, _executable
from support.checkout import EXAMPLES
from support.kernels import contained
from support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("no_leaked_processes")


@pytest.fixture
def service(tmp_path):
    """Runs the script on the PID file `service.path`, and gives its status and stderr."""
    env = os.environ | {"PATH": os.pathsep.join([os.path.dirname(_executable()), os.defpath])}

    def call(action, *command):
        argv = [EXAMPLES / "service.sh", action, call.path, *command]
        done = subprocess.run(argv, env=env, capture_output=True, text=True)
        return done.returncode, done.stderr

    call.path = tmp_path / "a service.pid"
    return call


@pytest.mark.posix("a POSIX shell")
@contained
def test_the_service_script_starts_reports_and_stops_also_after_a_crash(service):
    statuses = [service(action)[0] for action in ("status", "reload", "stop", "restart", "start")]
    assert statuses == [1, 1, 0, 2, 2]
    for end in ("crash", "stop"):
        assert service("start", "sleep", "600") == service("status") == (0, "")
        status, message = service("start", "sleep", "600")
        assert status == 1 and "is held by process" in message
        if end == "crash":
            os.kill(int(service.path.read_text()), signal.SIGKILL)
            wait_until(lambda: not PidFile(service.path).holder())
    assert [service("stop")[0], service("status")[0]] == [0, 1]


@pytest.mark.posix("a POSIX shell")
@contained
@pytest.mark.parametrize("form", ["{}", "({}) &"], ids=["foreground", "background"])
def test_the_service_script_reloads_and_stops_a_server(service, form):
    # A shell cannot trap a signal that it has inherited as ignored.
    server = "trap 'echo reloaded' HUP; echo ready; while :; do sleep 600 & wait; done"
    log = Path(f"{service.path}.log")
    assert service("start", "sh", "-c", form.format(server)) == (0, "")
    wait_until(lambda: log.read_text() == "ready\n")
    assert service("reload") == (0, "")
    wait_until(lambda: log.read_text() == "ready\nreloaded\n")
    assert [service(action)[0] for action in ("status", "stop", "status")] == [0, 0, 1]


@pytest.mark.posix("a POSIX shell")
@contained
@pytest.mark.parametrize("command", ["no-such-command", os.devnull, "false"])
def test_the_service_script_fails_if_the_command_does_not_start(service, command):
    status, message = service("start", command)
    assert (status, service("status")[0]) == (1, 1) and command in message


def run_demo(**options):
    demo = EXAMPLES.with_name("scripts") / "demo.py"
    return subprocess.check_output([sys.executable, demo], input="", text=True, **options)


@pytest.mark.isolated
def test_demo_shows_both_faults():
    shown = run_demo()
    assert len(re.findall(r"WRONG +alive \(match\)", shown)) == 3
    assert re.search(r"\d+ times +0 times\n.* gone \(reused\)", shown)


@pytest.mark.posix("a POSIX shell")
def test_demo_says_when_it_has_no_namespace():
    shown = run_demo(env=os.environ | {"PATH": ""})
    assert "Cannot make a private namespace" in shown
    assert re.search(r"not reaped +is_running\(\): True +gone \(exited\)", shown)
