"""Plays one scenario through one form, as PID 1 of private namespaces, and returns its trace.

No two steps race: the next is ordered only when every process is asleep. Where a timer of ours may
be running, the stage also waits until nothing has happened for longer than any such timer. So load
makes a run slower, and does not change what is seen.
"""

import collections
import contextlib
import json
import os
import resource
import select
import signal
import time
import traceback
from typing import NamedTuple

from support import namespaces

from . import callers, processes, streams
from .scenarios import MEMBERS, script

PUPPETS = (*MEMBERS, "neighbour")
# Longer than the 2 s in which a command counts as a launcher.
PAUSE = 2.5
# How long processes may run without ever all sleeping.
PATIENCE = 120


class Times(NamedTuple):
    """In seconds. A repeat of a run takes a slower pace, which stretches them all."""

    grace: float
    linger: float
    # Longer than the grace, and than the 0.25 s for which the command stays a zombie.
    rest: float
    # Longer than `linger`, or the quarter second after Ctrl+C, and the grace together.
    long_rest: float
    timeout: float | None

    @classmethod
    def of(cls, steps, pace):
        verbs, timeout = [step[1] for step in steps], None
        if "time_out" in verbs:
            before = steps[: verbs.index("time_out")]
            outside = sum(step[0] == "outside" or step[1] in ("exit", "raise") for step in before)
            timeout = pace * (0.5 + 0.1 * len(before) + 1.5 * outside)
            timeout += PAUSE * sum(step[1] == "pause" for step in before)
        return cls(0.3 * pace, 0.3 * pace, 0.45 * pace, 0.9 * pace, timeout)


class TooSlow(Exception):
    """The call's timeout has come before its step, so the run must be repeated at a slower pace."""


class Stage:
    def __init__(self, scenario, form, folder, pace):
        self.scenario, self.form, self.folder = scenario, form, folder
        self.steps = script(scenario)
        is_call = form in (*callers.CALLS, "subprocess.run")
        self.times = Times.of(self.steps, pace)
        if not is_call:
            self.times = self.times._replace(timeout=None)
        self.deadline = None
        self.entries, self.said, self.child = [], [], None
        # For each actor, the orders that it has not done yet.
        self.pending = collections.Counter()

    def play(self):
        self._furnish()
        trace = []
        for step in self.steps:
            began = time.monotonic()
            was_taken = self._take(*step)
            trace.append(self._look(step, began) if was_taken else None)
        # Whatever is ours must leave once the tree has, and the caller's last call must return.
        for entry in self.entries:
            if entry.name in (*MEMBERS, "twin") and entry.is_alive:
                self._signal(entry.pid, signal.SIGKILL)
                self._rest(self.times.rest)
            elif entry.pid == self.child and entry.state == "T" and self._may_stay_stopped():
                self._signal(entry.pid, signal.SIGCONT)
                self._rest(self.times.rest)
        return [*trace, self._look(None, time.monotonic())]

    def _may_stay_stopped(self):
        """Whether a wrapper may need CONT from outside: STOP to it is not passed on."""
        has_sent_stop = ["caller", "send_signal", signal.SIGSTOP] in self.steps
        return has_sent_stop or self._is_wrapper_left_stopped()

    def _is_wrapper_left_stopped(self):
        """A wrapper stops with its command, and only its keeper continues it."""
        return ["outside", "kill_keeper"] in self.steps

    def _furnish(self):
        namespaces.mount("tmpfs", self.folder)
        os.chdir(self.folder)
        os.mkdir("home")
        os.mkdir("work")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        self.log = os.open("log", os.O_RDONLY | os.O_CREAT)
        self.streams = streams.make(self.scenario)
        distinct = set(self.streams.values())
        callers_orders, orders = streams.pipe()
        if (pid := os.fork()) == 0:
            try:
                for fd in {orders, *(stream.far for stream in distinct)} - {None}:
                    os.close(fd)
                ends = {name: stream.near for name, stream in self.streams.items()}
                caller = callers.make(self.scenario, self.form, ends, self.folder, self.times)
                caller.serve(callers_orders)
            except BaseException:
                with open(f"{self.folder}/log", "a") as log:
                    log.write(f"caller crashed {json.dumps(traceback.format_exc())}\n")
            finally:
                os._exit(1)
        self.caller, self.orders = pid, {"caller": orders}
        for stream in distinct:
            os.close(stream.near)
        for name in PUPPETS:
            os.mkfifo(name)
            self.orders[name] = os.open(name, os.O_RDWR)
        self._settle()

    # Waiting.

    def _settle(self):
        """Until two looks in a row find the same processes, all asleep, and no output."""
        began, before, pause = time.monotonic(), None, 0.005
        while True:
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
            has_output = False
            for stream in self.streams.values():
                has_output |= stream.drain()
            now = None if has_output else processes.at_rest()
            if now is not None and now == before:
                break
            if now is None:
                assert time.monotonic() < began + PATIENCE, "a process never sleeps"
                readable = [each.far for each in self.streams.values() if each.is_readable]
                select.select(readable, [], [], pause)
                pause = min(pause * 2, 0.1)
            before = now
        self.entries = now
        for line in os.read(self.log, 1 << 16).decode().splitlines():
            actor, what, value = line.split(" ", 2)
            self.said.append((actor, what, json.loads(value)))
            self.pending[actor] -= what == "done"

    def _happenings(self):
        return [(entry.pid, entry.state) for entry in self.entries], len(self.said)

    def _rest(self, seconds):
        """Until nothing has happened for `seconds`."""
        self._settle()
        before = None
        while before != self._happenings():
            before = self._happenings()
            time.sleep(seconds)
            self._settle()

    # Steps.

    def _alive(self, name):
        return next((each for each in self.entries if each.name == name and each.is_alive), None)

    def _is_caller_alive(self):
        return any(each.pid == self.caller and each.is_alive for each in self.entries)

    def _is_caller_busy(self):
        return bool(self.pending["caller"]) and self._is_caller_alive()

    def _order(self, actor, verb, *arguments):
        self.pending[actor] += 1
        if actor == "caller":
            line = json.dumps([verb, *arguments])
        else:
            line = " ".join(map(str, [verb, *arguments])).ljust(32)
        os.write(self.orders[actor], line.encode())

    def _take(self, actor, verb, *arguments):
        """Returns whether the step could be taken."""
        had_caller, living = self._is_caller_alive(), self._living()
        if actor == "outside":
            was_taken = getattr(self, f"_{verb}")(*arguments)
            if not was_taken:
                return False
        elif self.pending[actor] or not (had_caller if actor == "caller" else self._alive(actor)):
            return False
        else:
            self._order(actor, verb, *arguments)
        time.sleep(0.005)
        self._settle()
        has_lost_caller = had_caller and not self._is_caller_alive()
        if has_lost_caller or verb in ("interrupt", "time_out", "abort", "kill_keeper"):
            self._rest(self.times.long_rest)
        elif verb in _MAY_START_A_TIMER or not living <= self._living():
            self._rest(self.times.rest)
        if self.deadline and self.pending["caller"] and time.monotonic() > self.deadline - 0.05:
            raise TooSlow
        if self.deadline and any("TimeoutExpired" in str(value) for *_, value in self.said):
            raise TooSlow
        return True

    def _living(self):
        return {entry.pid for entry in self.entries if entry.is_alive}

    def _signal(self, pid, number):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)

    # The steps from outside. Each returns whether it could be taken.

    def _start(self, *eager):
        for step in eager:
            self._order(*step)
        self.began = time.monotonic()
        self.deadline = self.times.timeout and self.began + self.times.timeout
        self._order("caller", "start")
        time.sleep(0.01)
        self._settle()
        self.started_by = time.monotonic()
        while "interrupted_starts" in self.scenario and not self._alive("command"):
            if not self.pending["caller"] or time.monotonic() > self.began + PATIENCE:
                break
            self._rest(self.times.rest)
        return True

    def _stream(self, name):
        is_inherited = name not in self.scenario
        return self.streams.get(f"caller's {name}" if is_inherited else name)

    def _feed(self, size):
        stream = self._stream("stdin")
        if not stream:
            return False
        stream.feed(callers.payload(size))
        return True

    def _hang_up(self, name):
        stream = self._stream(name)
        if not stream or stream.far is None:
            return False
        stream.hang_up()
        return True

    def _pause(self):
        time.sleep(PAUSE)
        return True

    def _time_out(self):
        was_due, self.deadline = self.deadline, None
        if not (was_due and self._is_caller_busy()):
            return False
        time.sleep(max(self.started_by + self.times.timeout - time.monotonic(), 0))
        return True

    def _abort(self):
        if not self._is_caller_busy():
            return False
        self._signal(self.caller, callers.ABORT)
        return True

    def _interrupt(self):
        terminal = self.streams["caller's stdin"] if self.scenario.get("terminal") else None
        if terminal and terminal.far is not None and self._is_caller_alive():
            terminal.feed(b"\x03")
            return True
        return self._signal_callers_group(signal.SIGINT)

    def _signal_callers_group(self, number):
        if not self._is_caller_alive():
            return False
        self._signal(-self.caller, number)
        return True

    def _kill_caller(self):
        if not self._is_caller_alive():
            return False
        self._signal(self.caller, signal.SIGKILL)
        return True

    def _kill_caller_and_exit(self, code):
        """The command exits just after its owner, as a launcher on a script's last line does."""
        was_killed = self._kill_caller()
        self._settle()
        if was_killed and self._alive("command") and not self.pending["command"]:
            self._order("command", "exit", code)
        return was_killed

    def _kill_keeper(self):
        command = self._alive("command")
        if not (command and self._is_caller_alive()):
            return False
        if command.parent not in (1, self.caller):
            self._signal(command.parent, signal.SIGKILL)
        return True

    def _kill_with_children(self):
        """As GitPython's timeout does: KILL to `.pid`, and then to the children that it had."""
        if not (self.child and self._alive("command")):
            return False
        children = [entry.pid for entry in self.entries if entry.parent == self.child]
        for pid in children:
            self._signal(pid, signal.SIGSTOP)  # So that none can act on its parent's death.
        for pid in [self.child, *children]:
            self._signal(pid, signal.SIGKILL)
        return True

    # What is seen.

    def _look(self, step, began):
        """`seen` is compared. The rest is for the judge to know what may differ."""
        living = [entry for entry in self.entries if entry.is_alive]
        members = {entry.name: entry for entry in living if entry.name in PUPPETS}
        names = {entry.pid: entry.name for entry in self.entries}
        seen = {"folders": processes.busy_folders(living), "caller lives": self._is_caller_alive()}
        has_warning = False
        for name, entry in members.items():
            seen[f"{name} is"] = "stopped" if entry.state == "T" else "alive"
        for actor, what, value in self.said:
            if what == "pid":
                self.child = value
                if "command" in members:
                    seen[".pid is the command's"] = members["command"].pid == value
            elif what == "warned":
                has_warning = True
            else:
                seen.setdefault(f"{actor} {what}", []).append(value)
        self.said = []
        for name, stream in self.streams.items():
            seen[f"{name} has"], seen[f"{name} is held"], warned = stream.look()
            has_warning |= warned
        if step and step[1] == "start" and "command" in members:
            inodes = {stream.inode: name for name, stream in self.streams.items()}
            view = processes.view(members["command"], self.caller, inodes)
            seen |= {f"view: {name}": value for name, value in view.items()}
        return {
            "seen": seen,
            "has_warning": has_warning,
            "age": [began - self.started_by, time.monotonic() - self.began],
            "caller": self.caller,
            "child": self.child,
            "is_caller_busy": self._is_caller_busy(),
            "others": [
                [entry.name, entry.state]
                for entry in self.entries
                if entry.name not in (*PUPPETS, "twin") and entry.pid != self.caller
            ],
            "members": {
                name: {
                    "pid": entry.pid,
                    "parent": names.get(entry.parent),
                    "group": entry.group,
                    "session": entry.session,
                    "ignores_hup": entry.ignores_hup,
                    "hears_term": entry.hears_term,
                }
                for name, entry in members.items()
            },
        }


_MAY_START_A_TIMER = {
    *("start", "poll", "wait", "communicate", "leave", "drop", "hang_up"),
    *("terminate", "kill", "stop", "send_signal", "killpg", "signal_callers_group", "signal_group"),
}
