"""Real process trees, judged by psutil and not by the library."""

import contextlib
import subprocess
import time
from pathlib import Path

import psutil

import hermes_procid

from .actors import PYTHON
from .target import MACOS
from .waiting import PATIENCE, wait_until  # noqa: F401

ACTOR = Path(__file__).with_name("family_actor.py")


def command(*members):
    """The argv that grows `members`, whose notation is in family_actor.py."""
    return [PYTHON, "-I", "-S", str(ACTOR), *members]


def ample_grace():
    """A grace to be waited out, in which a willing process can end however slow the machine is."""
    began = time.monotonic()
    subprocess.check_call([PYTHON, "-ISc", ""])
    return min(max(25 * (time.monotonic() - began), 2), 30)


def state(process):
    """The status of a `psutil.Process`, or None once it has ended, reaped or not."""
    with contextlib.suppress(psutil.NoSuchProcess):
        if process.is_running() and (status := process.status()) != psutil.STATUS_ZOMBIE:
            return None if status == psutil.STATUS_DEAD else status
    return None


def is_waiting(process):
    """Whether a `psutil.Process` is blocked. On macOS psutil calls that "running", so ask `ps`."""
    if not MACOS:
        return state(process) == psutil.STATUS_SLEEPING
    asked = subprocess.run(["ps", "-o", "state=", "-p", str(process.pid)], capture_output=True)
    return asked.stdout.strip()[:1] in (b"S", b"I")


class Family:
    """A tree whose members are all ready. `family[path]` is a member's PID.

    `wrap` turns the command into the argv to spawn, and `options` go to the class `popen`.
    """

    def __init__(self, *members, wrap=list, popen=None, **options):
        self.popen = (popen or subprocess.Popen)(
            wrap(command(*members)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options
        )
        self._members = {}
        # This also has those that had ended by the time that their report was read.
        self._pids = {}
        self.terms = []
        traits = {path: traits for path, _, traits in (word.partition("=") for word in members)}
        for _ in members:
            assert self.hear(), "the family did not start"
        for path in traits:
            if "stop" in traits[path]:
                wait_until(lambda path=path: path in self.stopped())

    def __getitem__(self, path):
        return self._pids[path]

    def pids(self, *paths):
        """The PIDs of these members, or of all, sorted."""
        return sorted(self[path] for path in paths or self._members)

    def hear(self):
        """Take in the next report, as (path, event). None at the end of stdout."""
        if not (line := self.popen.stdout.readline()):
            return None
        path, event, pid = line.decode().split()
        if event == "term":
            self.terms.append(path)
        else:
            self._pids[path] = int(pid)
            with contextlib.suppress(psutil.NoSuchProcess):
                self._members[path] = psutil.Process(int(pid))
        return path, event

    def drain(self):
        """Read until nobody holds stdout. Returns the members that reported TERM, sorted."""
        while self.hear():
            pass
        return sorted(self.terms)

    def tell(self, status):
        """Have the member that listens exit with `status`."""
        self.popen.stdin.write(b"%d\n" % status)
        self.popen.stdin.flush()

    def living(self):
        return sorted(path for path, member in self._members.items() if state(member))

    def stopped(self):
        return sorted(path for path, member in self._members.items() if state(member) == "stopped")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.popen.kill()
        for member in self._members.values():
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        self.popen.__exit__(*exception)


class Kept(Family):
    """A family that our `Popen` has started. With `assigned`, it starts the wrapper."""

    def __init__(self, *members, assigned=False, **options):
        ours, plain = hermes_procid.Popen, subprocess.Popen
        subprocess.Popen = ours if assigned else plain
        try:
            super().__init__(*members, popen=ours, **options)
        finally:
            subprocess.Popen = plain

    def keeper(self):
        return psutil.Process(self.popen.process.pid).parent()

    def fates(self):
        """The outcome's leftovers, by their paths."""
        paths = {member.pid: path for path, member in self._members.items()}
        return {paths[each.pid]: each.fate for each in self.popen.outcome.leftovers}
