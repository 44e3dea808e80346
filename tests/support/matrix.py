"""The survivor matrix: every way to lose a server, against every shape of server. Linux only.

`run_cell` sends signals to process groups, so call it inside a private PID namespace. It works for
any supervisor, and uses nothing of the library, so that it can judge it.
"""

import contextlib
import os
import select
import signal
import subprocess
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import family
from .forks import fork

# The members of each shape, in the actor's notation. The first is the supervised command.
SHAPES = {
    "plain": ["server=listen"],
    "ignores_term": ["server=listen,ignore"],
    "grandchild_ignores_term": ["server=listen", "server/child", "server/child/grandchild=ignore"],
    "setsid": ["server=listen", "server/detached=setsid"],
    "double_fork": ["server=listen", "server/orphan=orphan"],
    "stopped": ["server=listen,stop", "server/child=stop"],
    "keeps_forking": ["server=listen", "server/a=breed,ignore", "server/b=breed,ignore"],
}


@dataclass
class Cast:
    """The processes of a running cell. The owner and the supervisor each lead a session."""

    owner: int
    supervisor: int
    server: int
    owner_stdin: int
    server_stdin: int
    pids: dict[str, int]

    def is_alive(self, name):
        with contextlib.suppress(OSError):
            return b") Z " not in Path(f"/proc/{self.pids[name]}/stat").read_bytes()
        return False


def _exit_command(cast):
    os.write(cast.server_stdin, b"0\n")
    with contextlib.suppress(ProcessLookupError):
        os.kill(cast.server, signal.SIGCONT)


CAUSES = {
    "owner_exits": lambda cast: os.write(cast.owner_stdin, b"x"),
    "owner_term": lambda cast: os.kill(cast.owner, signal.SIGTERM),
    "owner_kill": lambda cast: os.kill(cast.owner, signal.SIGKILL),
    "supervisor_term": lambda cast: os.kill(cast.supervisor, signal.SIGTERM),
    "supervisor_int": lambda cast: os.kill(cast.supervisor, signal.SIGINT),
    "supervisor_hup": lambda cast: os.kill(cast.supervisor, signal.SIGHUP),
    "supervisor_kill": lambda cast: os.kill(cast.supervisor, signal.SIGKILL),
    "owner_group_kill": lambda cast: os.killpg(cast.owner, signal.SIGKILL),
    "supervisor_group_kill": lambda cast: os.killpg(cast.supervisor, signal.SIGKILL),
    "command_exits": _exit_command,
}


@dataclass
class Outcome:
    """`survivors` has a member's path, or "other" for a supervisor or a breeder's child."""

    survivors: list[str]
    eof: bool

    @property
    def clean(self):
        return self.eof and not self.survivors


def run_cell(
    supervise: Callable[[list[str]], list[str]],
    cause: str | Callable[[Cast], None],
    shape: str,
    *,
    settle: float = 30.0,
    spared: tuple[str, ...] = (),
) -> Outcome:
    """Start `shape` under a supervisor, apply `cause`, and report what is left.

    `supervise(command)` returns the supervisor's argv. It is called in the owner, a fork of this
    process. The cell has `settle` seconds to end, and returns as soon as all but the members in
    `spared` have. Whatever is left is then killed.
    """
    members = SHAPES[shape]
    tag = os.urandom(8).hex()
    owner_stdin, server_stdin, stdout = os.pipe(), os.pipe(), os.pipe()
    owner = fork()
    if owner == 0:
        _own(supervise, family.command(*members), tag, owner_stdin, server_stdin, stdout)
    os.close(stdout[1])
    try:
        pids = _read_ready(stdout[0], len(members) + 1)
        for member in members:
            if "stop" in member.partition("=")[2]:
                _wait_stopped(pids[member.partition("=")[0]])
        names = {pid: name for name, pid in pids.items() if name != "supervisor"}
        cast = Cast(
            owner, pids["supervisor"], pids["server"], owner_stdin[1], server_stdin[1], pids
        )
        CAUSES.get(cause, cause)(cast)

        deadline = time.monotonic() + settle
        while True:
            left = sorted(names.get(pid, "other") for pid in _tagged(tag))
            # The tag vanishes from a dying process just before its descriptors do.
            outcome = Outcome(left, _at_eof(stdout[0]))
            done = set(left) <= set(spared) if left else outcome.eof
            if done or time.monotonic() > deadline:
                return outcome
            time.sleep(0.005)
    finally:
        os.kill(owner, signal.SIGKILL)
        os.waitpid(owner, 0)
        while left := _tagged(tag):
            for pid in left:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        for fd in (*owner_stdin, *server_stdin, stdout[0]):
            os.close(fd)


def _own(supervise, command, tag, owner_stdin, server_stdin, stdout):
    """Spawn the supervisor as an MCP client does, then wait to be told to exit."""
    try:
        os.setsid()
        os.close(owner_stdin[1])
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        supervisor = subprocess.Popen(
            supervise(command),
            stdin=server_stdin[0],
            stdout=stdout[1],
            env={**os.environ, "MATRIX_CELL": tag},
            start_new_session=True,
        )
        os.write(stdout[1], f"supervisor ready {supervisor.pid}\n".encode())
        os.close(stdout[1])
        os.read(owner_stdin[0], 1)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _read_ready(fd, count):
    text = b""
    while text.count(b"\n") < count:
        if not select.select([fd], [], [], family.PATIENCE)[0] or not (more := os.read(fd, 4096)):
            raise RuntimeError(f"the cell did not start: {text!r}")
        text += more
    return {name: int(pid) for name, _, pid in map(str.split, text.decode().splitlines())}


def _wait_stopped(pid):
    family.wait_until(lambda: b") T " in Path(f"/proc/{pid}/stat").read_bytes())


def _at_eof(fd):
    return bool(select.select([fd], [], [], 0)[0]) and not os.read(fd, 4096)


def _tagged(tag):
    """The live processes of one cell, known by their environment wherever they were reparented."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if tag.encode() in Path(f"/proc/{pid}/environ").read_bytes():
                found.append(int(pid))
    return found
