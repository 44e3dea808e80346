"""Trees are ended whose members use the library meanwhile, by calls that overlap or are cut off."""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil
from commands import PATIENCE, repeat

import hermes_procid as procid
from support.family import state

ACTOR = Path(__file__).with_name("trees_actor.py")
# What the server does on TERM, and the outcome of the command that it runs then.
HABITS = {
    "stops its worker": None,
    "terminates its worker": None,
    "runs a command": ["exited", 0],
    "runs a command that times out": ["timeout", -signal.SIGTERM],
}
# How the server is started. Under "Popen" the tree begins at the command, below its keeper.
STARTS: dict[str, Callable[..., "subprocess.Popen[bytes]"]] = {
    "plain": subprocess.Popen,
    "Popen": lambda argv, **how: procid.Popen(argv, grace=PATIENCE, **how),
    "contained": lambda argv, **how: subprocess.Popen(
        procid.contained(argv, grace=PATIENCE), **how
    ),
}
LONGEST_DELAY = 0.03


def any_delay() -> float:
    return LONGEST_DELAY * random.random() ** 3 + 1e-6


def end(root: procid.Process, stop_signal: str | None, delay: float = 0) -> procid.TreeReport:
    time.sleep(delay)
    report = root.terminate_tree(PATIENCE, stop_signal=stop_signal)
    assert not (report.killed or report.survivors), report
    return report


def one_call(root: procid.Process, stop_signal: str | None) -> None:
    members = [root, *root.children(recursive=True)]
    command_pids = {each.pid for each in members if "procid" not in each.name()}
    report = end(root, stop_signal)
    assert not [each for each in members if each.pid in command_pids and each.is_alive()], report
    assert set(report.terminated) & command_pids, report


def overlapping_calls(root: procid.Process, stop_signal: str | None) -> None:
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(end, root, stop_signal, delay) for delay in (0, any_delay())]
    for call in calls:
        call.result()


def call_in_a_child(root: procid.Process, stop_signal: str | None, mishap: int) -> int:
    """The child gets the signal `mishap` at a random moment of its call."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            os.close(writer)
            end(root, stop_signal)
            status = 0
        except KeyboardInterrupt:
            status = 0
        finally:
            os._exit(status)
    os.close(writer)
    os.read(reader, 1)
    os.close(reader)
    time.sleep(any_delay())
    os.kill(child, mishap)
    return child


def interrupted_call(root: procid.Process, stop_signal: str | None) -> None:
    members = psutil.Process(root.pid).children(recursive=True)
    child = call_in_a_child(root, stop_signal, random.choice([signal.SIGINT, signal.SIGKILL]))
    os.waitpid(child, 0)
    assert "stopped" not in [state(each) for each in members]
    end(root, stop_signal)


def stopped_call(root: procid.Process, stop_signal: str | None) -> None:
    """Nobody waits for a caller that is stopped: a server that has got TERM ends meanwhile."""
    child = call_in_a_child(root, stop_signal, signal.SIGSTOP)
    if Path("worker").exists():
        deadline = time.monotonic() + PATIENCE
        while not Path("cleaned").exists():
            assert time.monotonic() < deadline, "the worker's keeper waits for the stopped caller"
            time.sleep(0.001)
    time.sleep(any_delay())
    os.kill(child, signal.SIGCONT)
    assert os.waitpid(child, 0)[1] == 0, "the call failed, or its report is not true"


ENDINGS = [one_call, one_call, overlapping_calls, interrupted_call, stopped_call]


def one_tree() -> Counter[str]:
    for file in Path().iterdir():
        file.unlink()
    habit, start = random.choice(list(HABITS)), random.choice(list(STARTS))
    ending, stop_signal = random.choice(ENDINGS), random.choice([None, "TERM"])
    story = f"{ending.__name__}, {stop_signal=}: a {start} server that {habit}"
    try:
        with STARTS[start]([sys.executable, ACTOR, habit], stdout=subprocess.PIPE) as server:
            assert server.stdout and server.stdout.readline()
            with procid.Process(server.pid) as root:
                ending(root, stop_signal)
        assert server.returncode == 0
        is_one_call = ending in (one_call, stopped_call)
        check_notes(habit, is_supervised=start != "plain", is_one_call=is_one_call)
    except Exception as error:
        error.add_note(story)
        raise
    return Counter(["trees", ending.__name__.replace("_", " ")])


def check_notes(habit: str, *, is_supervised: bool, is_one_call: bool) -> None:
    server: dict[str, Any] = json.loads(Path("server").read_text())
    worker: dict[str, Any] = json.loads(Path("worker").read_text())
    assert server["workers_status"] == 0 and Path("cleaned").read_text() == "\n", server
    # Only its keeper sends TERM to a supervised process, however many ask for it.
    assert server["terms"] <= (1 if is_supervised or is_one_call else 2), server
    assert worker["terms"] <= (2 if habit == "terminates its worker" else 1), worker
    if is_one_call:  # A second call may find the command that the server has started meanwhile.
        assert server["ran"] == HABITS[habit], server


def run(rounds: int) -> Counter[str]:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        return repeat(rounds, one_tree)
