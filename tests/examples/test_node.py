"""examples/node/procid.mjs under real Node, and the way that it finds the executable."""

import json
import os
import shutil
import subprocess
import sys

import psutil
import pytest

from hermes_procid import Process, __version__, process_marker
from hermes_procid.testing import stale_marker
from support.checkout import EXAMPLES
from support.kernels import contained

MODULE = EXAMPLES / "node/procid.mjs"

pytestmark = pytest.mark.any_system

# Prints its own PID, a child's and a daemon's, and goes on running.
BACKEND = """
import os, subprocess, sys, time
sleep = [sys.executable, "-c", "import time; time.sleep(600)"]
children = [subprocess.Popen(sleep, start_new_session=detach) for detach in (False, True)]
print(os.getpid(), *(child.pid for child in children), flush=True)
time.sleep(600)
"""


@pytest.fixture
def node():
    """Gives the argv of a script that has `hp` and `args`."""
    if not shutil.which("node"):
        pytest.skip("Node is not installed")
    if sys.prefix == sys.base_prefix:
        pytest.skip("the library is not in a venv")

    def argv(script, *args):
        start = f"import {{ procid }} from {json.dumps(MODULE.as_uri())};"
        start += f"const hp = procid({json.dumps(sys.prefix)}), args = {json.dumps(args)};"
        return ["node", "--input-type=module", "--eval", start + script]

    return argv


def output(argv, **env):
    return subprocess.check_output(argv, env=os.environ | env, text=True).strip()


def family(parent):
    return [Process(int(pid)) for pid in parent.stdout.readline().split()]


def test_python_prints_the_path_of_the_executable():
    path = output([sys.executable, "-m", "hermes_procid", "--executable"])
    assert os.path.isabs(path)
    assert output([path, "--version"]) == f"hermes-procid {__version__}"


def test_another_time_zone_changes_no_verdict(node, actor):
    marker = output(node("console.log(hp.marker(args[0]))", actor.pid), TZ="Europe/Berlin")
    check = node("console.log(hp.check(args[0]))", marker)
    assert [output(check, TZ=zone) for zone in ("UTC", "America/Los_Angeles")] == ["alive"] * 2
    actor.kill()
    assert output(check, TZ="Asia/Kolkata") == "gone"


def test_what_is_no_marker_is_unknown(node):
    records = ["", "--help", "1", process_marker()[:-2], None]
    script = "console.log(args.map(hp.check).join())"
    assert output(node(script, *records)) == ",".join(["unknown"] * len(records))


@contained
def test_kill_tree_ends_only_the_process_of_the_marker(node):
    script = "console.log(await hp.killTree(args[0]).then(() => 'gone', () => 'refused'))"
    with subprocess.Popen([sys.executable, "-c", BACKEND], stdout=subprocess.PIPE) as backend:
        processes = family(backend)
        assert output(node(script, stale_marker(backend.pid, "reused"))) == "gone"
        assert output(node(script, stale_marker(backend.pid, "other_system"))) == "refused"
        assert [process.is_alive() for process in processes] == [True] * 3
        assert output(node(script, process_marker(backend.pid))) == "gone"
        assert [process.is_alive() for process in processes] == [False] * 3


@pytest.mark.posix("sessions")
@contained
@pytest.mark.parametrize("ours", [True, False], ids=["spawnBackend", "plain spawn"])
def test_force_quit_app_leaves_no_backend(node, follow, ours):
    plain = "(await import('node:child_process')).spawn(args[0], args.slice(1), options)"
    spawn = "hp.spawnBackend(args, options)" if ours else plain
    argv = node(f"const options = {{ stdio: 'inherit' }}; {spawn}", sys.executable, "-c", BACKEND)
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as app:
        backend, child, daemon = processes = family(app)
        for process in processes:
            follow(process.pid)
        descendants = [Process(each.pid) for each in psutil.Process(app.pid).children(True)]
        app.kill()
    if ours:
        assert all(process.wait_gone(60) for process in descendants if process != daemon)
    assert [backend.is_alive(), child.is_alive(), daemon.is_alive()] == [not ours, not ours, True]
