"""`hermes serve` after the SIGKILL of the process that started it."""

import os
import socket
import urllib.request

import pytest

from support.namespaces import CONTAINER

from .driving import Hermes, ends, environment, kill, open_fifo, read_line
from .installs import both_versions

pytestmark = pytest.mark.isolated


def wait_until_ready(stdout):
    while b"_READY port=" not in read_line(stdout):
        pass


def answers(port):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/api/status") as response:
        return response.status == 200


class Backend:
    def __init__(self, parent, install, home, port, command="serve", prefix=(), **env):
        home.mkdir(exist_ok=True)
        self.home, self._port, self._stdout = home, port, open_fifo(home / "stdout")
        argv = [install.python, "-m", "hermes_cli.main", command, "--no-open", "--port", str(port)]
        self.pid = parent("spawn", [*prefix, *argv], environment(home) | env, home / "stdout")

    def wait_until_ready(self):
        wait_until_ready(self._stdout)

    def answers(self):
        return answers(self._port)

    def port_is_free(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) != 0


def says_why_it_ended(home):
    return "HERMES_DESKTOP=1 ties it to its parent" in (home / "logs/errors.log").read_text()


@both_versions
def test_only_the_desktops_backend_ends_with_its_parent(version, old, new, tmp_path):
    app, desktop = Hermes(new, tmp_path), {"HERMES_DESKTOP": "1"}
    backend = Backend(app, new, tmp_path / "desktop", 9001, **desktop)
    backend.wait_until_ready()  # It has compiled the modules, which the others then need not.
    # Each takes seconds to start, and the condition is the same in both versions.
    if version == "0.18.2":
        others = [
            Backend(app, old, tmp_path / "untouched", 9002, **desktop),
            Backend(app, new, tmp_path / "plain", 9003),
        ]
    else:
        web = desktop | {"HERMES_WEB_DIST": new.tree / "hermes_cli/web_dist"}
        others = [
            Backend(app, new, tmp_path / "nohup", 9002, prefix=["nohup"], **desktop),
            Backend(app, new, tmp_path / "not headless", 9003, "dashboard", **web),
        ]
    for each in others:
        each.wait_until_ready()
    assert not backend.port_is_free()

    app.kill()
    assert ends(backend.pid)
    assert backend.port_is_free()
    assert says_why_it_ended(backend.home)
    assert all(each.answers() and not says_why_it_ended(each.home) for each in others)


def test_serve_from_the_backends_terminal_tool_outlives_its_shell(new, tmp_path):
    app, home = Hermes(new, tmp_path), tmp_path / "desktop"
    serve = f"setsid {new.python} -m hermes_cli.main serve --no-open --port 9002"
    command = f"{serve} >{tmp_path}/stdout 2>&1 & echo $$ >{tmp_path}/shell; wait"
    # A plugin stands in for the model: the backend runs it, and it uses the terminal tool.
    plugin = home / "plugins/shell"
    plugin.mkdir(parents=True)
    (home / "config.yaml").write_text("plugins: {enabled: [shell]}")
    (plugin / "plugin.yaml").write_text("name: shell")
    (plugin / "__init__.py").write_text(
        "import threading\n"
        "from tools.environments.local import LocalEnvironment\n"
        "def register(context):\n"
        f"    command = {f'export HERMES_HOME={tmp_path}; {command}'!r}\n"
        "    threading.Thread(target=LocalEnvironment().execute, args=[command]).start()\n"
    )
    stdout, shell = open_fifo(tmp_path / "stdout"), open_fifo(tmp_path / "shell")
    # The app may give its backend a session of its own, so that says nothing.
    backend = Backend(app, new, home, 9001, prefix=["setsid"], HERMES_DESKTOP="1")
    wait_until_ready(stdout)

    kill(int(read_line(shell)))
    app.kill()
    assert ends(backend.pid)
    assert answers(9002)
    assert not says_why_it_ended(tmp_path)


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
