"""examples/service.sh, and the demo."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hermes_procid import PidFile, _executable
from support.kernels import contained
from support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("no_leaked_processes")

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.posix
@contained
def test_the_service_script_starts_reports_and_stops_also_after_a_crash(tmp_path):
    path = tmp_path / "a service.pid"
    env = os.environ | {"PATH": os.pathsep.join([os.path.dirname(_executable()), os.defpath])}

    def service(action, *command):
        argv = [EXAMPLES / "service.sh", action, path, *command]
        done = subprocess.run(argv, env=env, capture_output=True, text=True)
        return done.returncode, done.stderr

    assert [service("status")[0], service("stop")[0], service("restart")[0]] == [1, 0, 2]
    for end in ("crash", "stop"):
        assert service("start", "sleep", "600") == service("status") == (0, "")
        status, message = service("start", "sleep", "600")
        assert status == 1 and "is held by process" in message
        if end == "crash":
            os.kill(int(path.read_text()), signal.SIGKILL)
            wait_until(lambda: not PidFile(path).holder())
    assert [service("stop")[0], service("status")[0]] == [0, 1]


def run_demo(**options):
    demo = EXAMPLES.with_name("scripts") / "demo.py"
    return subprocess.check_output([sys.executable, demo], input="", text=True, **options)


@pytest.mark.isolated
def test_demo_shows_both_faults():
    shown = run_demo()
    assert len(re.findall(r"WRONG +alive \(match\)", shown)) == 3
    assert re.search(r"\d+ times +0 times\n.* gone \(reused\)", shown)


@pytest.mark.posix
def test_demo_says_when_it_has_no_namespace():
    shown = run_demo(env=os.environ | {"PATH": ""})
    assert "Cannot make a private namespace" in shown
    assert re.search(r"not reaped +is_running\(\): True +gone \(exited\)", shown)
