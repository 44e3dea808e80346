"""Start Hermes processes and watch what they start, by other means than the library under test."""

import json
import os
import select
import signal
import subprocess
from pathlib import Path

from support import libc
from support.namespaces import CONTAINER

ACTORS = Path(__file__).parent / "actors"
PATIENCE = 60  # Seconds. Only a failing test waits this long.


def environment(home):
    return {"PATH": os.defpath, "HOME": str(home), "HERMES_HOME": str(home), "LANG": "C.UTF-8"}


def read_line(stream):
    """Return the next line of an unbuffered binary stream."""
    assert select.select([stream], [], [], PATIENCE)[0], "no answer came"
    return stream.readline()


def ends(pid, within=PATIENCE):
    """Whether the process has ended, or does within so many seconds."""
    try:
        pidfd = libc.pidfd_open(pid)
    except ProcessLookupError:
        return True
    try:
        return bool(select.select([pidfd], [], [], within)[0])
    finally:
        os.close(pidfd)


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    assert ends(pid)


def open_fifo(path):
    os.mkfifo(path)
    return path.open("r+b", buffering=0)


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


class Hermes:
    """A process of one installation, which calls the functions that we name (actors/remote.py).

    With `gateway` its command line is a gateway's. With `container` it is PID 1 of a PID namespace
    of its own.
    """

    def __init__(self, install, home, *, gateway=False, container=False, **env):
        home.mkdir(exist_ok=True)
        argv = [install.python, ACTORS / "remote.py"]
        if gateway:
            argv += ["hermes", "gateway", "run"]
        if container:
            argv = [*CONTAINER, *argv]
        self.install = install
        self._container = container
        self._process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            cwd=home,
            env=environment(home) | env,
        )

    def __call__(self, function, /, *args, **kwargs):
        request = json.dumps([function, args, kwargs], default=str)
        self._process.stdin.write(request.encode() + b"\n")
        answer = json.loads(read_line(self._process.stdout))
        assert "error" not in answer, answer["error"]
        return answer["value"]

    @property
    def pid(self):
        """The PID in the test's namespace."""
        pid = self._process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text()) if self._container else pid

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        self._process.wait()

    def server(self, *args, script="quick_server.py", **config):
        """Return the configuration of a stdio MCP server."""
        argv = [ACTORS / script, *args]
        return {"command": self.install.python, "args": argv, "timeout": PATIENCE} | config

    def connect(self, name, *args, **options):
        self("tools.mcp_tool:register_mcp_servers", {name: self.server(*args, **options)})

    def ask(self, server, tool="pid", **arguments):
        """Call a tool that answers with a PID."""
        answer = self("call_tool", server, tool, **arguments)
        assert "result" in answer, answer
        return int(answer["result"])
