"""An owner is killed at a random moment, from before it spawns to the steady state."""

import os
import random
import select
import signal
import subprocess
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable
from typing import Any

import psutil

from hermes_procid import contained, process_marker, supervised

PATIENCE = 60.0

WATCHER = """
import time, hermes_procid
hermes_procid.getppid_watch({})
print("ready", flush=True)
time.sleep(600)
"""
# A plain child, one in a new session, one forked twice and one that ignores TERM.
SERVER = """
sleep 600 &
setsid sleep 600 &
(sleep 600 &)
(trap '' TERM; echo ready; exec sleep 600) &
wait
"""
CLEANUP = ["echo", "cleaned"]


def watcher_argv() -> list[str]:
    owner = random.choice([f"owner={process_marker()!r}", f"parent_pid={os.getpid()}"])
    how = random.choice(["", ", grace=0.002", ", callback=lambda: None, grace=0.002"])
    return [sys.executable, "-c", WATCHER.format(owner + how)]


def any_owner() -> dict[str, Any]:
    return random.choice([{}, {"owner": process_marker()}, {"parent_pid": os.getpid()}])


def supervisor_argv() -> list[str]:
    return supervised(["sh", "-c", SERVER], grace=0.01, linger=0.002, **any_owner())


def contained_argv() -> list[str]:
    argv = ["sh", "-c", f"echo started; {SERVER}"]
    return contained(argv, grace=0.01, linger=0.002, cleanup=CLEANUP, **any_owner())


def own(make_argv: Callable[[], list[str]], pipe: int) -> None:
    try:
        argv = make_argv()
        os.write(pipe, b"spawning\n")
        subprocess.Popen(argv, stdout=pipe, stderr=pipe, start_new_session=random.random() < 0.5)
        os.close(pipe)
        time.sleep(600)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def read(pipe: int, seconds: float, until: bytes | None = None) -> tuple[bytes, bool]:
    """What arrives within `seconds`, and whether the pipe reached its end."""
    text, deadline = b"", time.monotonic() + seconds
    while not (until and until in text):
        if not select.select([pipe], [], [], max(deadline - time.monotonic(), 0))[0]:
            break
        if not (more := os.read(pipe, 4096)):
            return text, True
        text += more
    return text, False


def kill_once(make_argv: Callable[[], list[str]], delay: float | None) -> tuple[str, float]:
    """Kill after `delay`, or in the steady state if None. Gives the phase and the time waited."""
    others = set(psutil.pids())
    pipe, write_end = os.pipe()
    owner = os.fork()
    if owner == 0:
        own(make_argv, write_end)
    os.setpgid(owner, owner)
    os.close(write_end)
    began = time.monotonic()
    before, ended = read(pipe, PATIENCE, b"ready") if delay is None else read(pipe, delay)
    waited = time.monotonic() - began
    if delay is None:
        assert b"ready" in before, f"it did not start: {before!r}"
        more, ended = read(pipe, random.uniform(0, 0.02))
        before += more
    assert not ended, f"it ended while its owner lived: {before!r}"

    # The group may hold the supervisor's front. A watcher in it would have nothing left to do.
    whole_group = make_argv is not watcher_argv and random.random() < 0.3
    (os.killpg if whole_group else os.kill)(owner, signal.SIGKILL)
    reap_first = random.random() < 0.5
    if reap_first:
        os.waitpid(owner, 0)
    after, ended = read(pipe, PATIENCE)
    if not reap_first:
        os.waitpid(owner, 0)
    os.close(pipe)
    output = (before + after).decode()
    assert ended, f"survivors {set(psutil.pids()) - others} hold the pipe: {output!r}"
    expected = ("spawning", "ready", "hermes-procid: ", "Terminated", "started", "cleaned")
    # A command can be ended before it has said that it started.
    assert output.splitlines().count("started") <= output.count("cleaned") <= 1, output
    assert all(line.startswith(expected) for line in output.splitlines()), output

    deadline = time.monotonic() + PATIENCE
    while left := set(psutil.pids()) - others:
        assert time.monotonic() < deadline, f"survivors: {left}"
        time.sleep(0.001)
    if b"ready" in before:
        return "once ready", waited
    return "during start-up" if "spawning" in output else "before the spawn", waited


def kill_many(make_argv: Callable[[], list[str]], rounds: int) -> Counter[str]:
    tally: Counter[str] = Counter()
    start_up = 0.0
    for number in range(rounds):
        # Every fifth round measures the start-up anew, since the load changes. The square favours
        # the early moments, when most happens.
        delay = start_up * random.random() ** 2 if number % 5 else None
        phase, waited = kill_once(make_argv, delay)
        if delay is None:
            start_up = waited
        tally.update(["kills", phase])
    return tally


def run_watch(rounds: int) -> Counter[str]:
    return kill_many(watcher_argv, rounds)


def run_supervisor(rounds: int) -> Counter[str]:
    return kill_many(supervisor_argv, rounds)


def run_contained(rounds: int) -> Counter[str]:
    return kill_many(contained_argv, rounds)
