"""Real interpreters that a test drives line by line, on every system."""

import ast
import builtins
import contextlib
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

_SCRIPT = Path(__file__).with_name("actor_main.py")

# On Windows a venv's python.exe is a launcher, whose PID is not the interpreter's.
PYTHON = sys._base_executable if sys.platform == "win32" else sys.executable
_VENV = {"__PYVENV_LAUNCHER__": sys.executable} if sys.executable != PYTHON else {}


class Actor:
    """A new interpreter, ready once this returns. `prefix` goes before its argv.

    `actor(code, name=value)` runs the code there and returns the value of its last expression.
    Values cross as literals, and a built-in exception is raised again here. The code has `hp` (the
    library), `os`, `signal`, `subprocess`, `sys`, `threading`, `time`, `PIPE`, `STDOUT`, `DEVNULL`,
    `support`'s modules on its path, and `say(value)`, which any thread may call and `hear()` gets.
    """

    def __init__(self, prefix=(), *, env=None, **options):
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self.popen = subprocess.Popen(
            [*prefix, PYTHON, "-P", str(_SCRIPT)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            env={**os.environ, **_VENV, **(env or {})},
            **options,
        )
        self.pid = self.hear()

    def __call__(self, code, **values):
        self.start(code, _reply=True, **values)
        return self.hear()

    def start(self, code, *, _reply=False, **values):
        """Run the code without waiting for it, and without a reply unless it raises."""
        self.popen.stdin.write(ascii((textwrap.dedent(code), values, _reply)).encode() + b"\n")
        self.popen.stdin.flush()

    def hear(self):
        line = self.popen.stdout.readline()
        if not line:
            raise EOFError(f"the actor has ended: {self.stderr()}")
        error, value = ast.literal_eval(line.decode())
        if error:
            print(self.stderr(), end="", file=sys.stderr)  # pytest shows it if the test fails.
            raise getattr(builtins, error)(value)
        return value

    def hand_over(self):
        """Have the actor spawn another, which takes over the dialogue and `pid`, and wait for it.

        Returns the PID of the one that now only waits. `popen` stays the first of the line.
        """
        parent = self.pid
        self.start("os._exit(subprocess.call(argv, env=os.environ | venv))", **self.successor())
        self.pid = self.hear()
        return parent

    @staticmethod
    def successor():
        """The `argv` of another actor, and the `venv` variables that it needs."""
        return {"argv": [PYTHON, "-P", str(_SCRIPT)], "venv": _VENV}

    def stderr(self):
        self._stderr.seek(0)
        return self._stderr.read().decode(errors="replace")

    def finish(self):
        """Let the interpreter exit in the ordinary way. Returns (status, unread stdout, stderr)."""
        stdout, _ = self.popen.communicate()
        return self.popen.returncode, stdout.decode(), self.stderr()

    def kill(self):
        """Kill and reap the process that the test started."""
        self.popen.kill()
        self.popen.wait()

    def close(self):
        self.kill()
        for file in (self.popen.stdin, self.popen.stdout, self._stderr):
            with contextlib.suppress(OSError):
                file.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
