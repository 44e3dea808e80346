"""`hermes serve` after the SIGKILL of the process that started it."""

import os
import socket
import urllib.request

import pytest

from support.namespaces import CONTAINER

from .driving import Hermes, ends, environment, read_line
from .installs import both_versions

pytestmark = pytest.mark.isolated


class Backend:
    def __init__(self, parent, install, home, port, command="serve", prefix=(), **env):
        home.mkdir()
        os.mkfifo(home / "stdout")
        self._stdout = (home / "stdout").open("r+b", buffering=0)
        self._port = port
        argv = [install.python, "-m", "hermes_cli.main", command, "--no-open", "--port", str(port)]
        self.pid = parent("spawn", [*prefix, *argv], environment(home) | env, home / "stdout")

    def wait_until_ready(self):
        while b"_READY port=" not in read_line(self._stdout):
            pass

    def answers(self):
        with urllib.request.urlopen(f"http://127.0.0.1:{self._port}/api/status") as response:
            return response.status == 200

    def port_is_free(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) != 0


def says_why_it_ended(home):
    return "HERMES_DESKTOP=1 ties it to its parent" in (home / "logs/errors.log").read_text()


@both_versions
def test_only_the_desktops_backend_ends_with_its_parent(version, old, new, tmp_path):
    app = Hermes(new, tmp_path)
    desktop = Backend(app, new, tmp_path / "desktop", 9001, HERMES_DESKTOP="1")
    others = [Backend(app, old, tmp_path / "control", 9002, HERMES_DESKTOP="1")]
    # Each takes seconds to start, and the condition is the same in both versions.
    if version == "0.18.2":
        others.append(Backend(app, new, tmp_path / "plain", 9003))
    else:
        web = {"HERMES_DESKTOP": "1", "HERMES_WEB_DIST": new.tree / "hermes_cli/web_dist"}
        others.append(Backend(app, new, tmp_path / "not headless", 9003, "dashboard", **web))
    for backend in (desktop, *others):
        backend.wait_until_ready()
    assert not desktop.port_is_free()

    app.kill()
    assert ends(desktop.pid)
    assert desktop.port_is_free()
    assert all(backend.answers() for backend in others)
    assert says_why_it_ended(tmp_path / "desktop")


@both_versions
def test_nohup_survives_a_shell_that_inherited_the_variable(old, new, tmp_path):
    shell = Hermes(new, tmp_path)
    backends = [
        Backend(shell, install, tmp_path / str(port), port, prefix=["nohup"], HERMES_DESKTOP="1")
        for port, install in {9001: old, 9002: new}.items()
    ]
    for backend in backends:
        backend.wait_until_ready()
    shell.kill()
    assert not ends(backends[1].pid, within=3.5)
    assert all(backend.answers() for backend in backends)


def test_backend_that_is_pid_1_of_a_container_runs(new, tmp_path):
    """Its parent's PID reads as 0."""
    app = Hermes(new, tmp_path)
    backend = Backend(app, new, tmp_path / "home", 9001, prefix=CONTAINER, HERMES_DESKTOP="1")
    backend.wait_until_ready()
    assert backend.answers()


def test_backend_notices_a_death_during_its_imports(new, tmp_path):
    # Hold the backend at one of its first imports until the gate is closed.
    gate = tmp_path / "gate"
    os.mkfifo(gate)
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "def hold(event, args):\n"
        "    if event == 'import' and args[0] == 'hermes_cli.subcommands.cron':\n"
        f"        open({str(gate)!r}).read()\n"
        "sys.addaudithook(hold)\n"
    )
    app = Hermes(new, tmp_path)
    backend = Backend(app, new, tmp_path / "home", 9001, HERMES_DESKTOP="1", PYTHONPATH=tmp_path)
    with gate.open("w"):
        app.kill()
    assert ends(backend.pid)
    assert says_why_it_ended(tmp_path / "home")
