"""The caller of `terminate_tree` meets a mishap at a random moment, and nothing is left stopped."""

import os
import random
import signal
import subprocess
import sys
from collections import Counter
from subprocess import PIPE

import psutil

from support.family import state

# Two levels of shells whose children are all young, so that each counts as forking fast. They
# ignore TERM, so those that a call does not get to kill are still there to be looked at.
TREE = """
trap '' TERM
branch() { for _ in 1 2 3 4; do sleep 600 & done; echo; wait; }
branch & branch & branch & wait
"""

CALLER = """
import contextlib, os, resource, signal, sys, threading, time
import hermes_procid

process, mishap, delay = hermes_procid.Process(sys.argv[1]), sys.argv[2], float(sys.argv[3])

def end():
    with contextlib.suppress(OSError, KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, delay if mishap == "is interrupted" else 0)
        # With no grace, the rounds of TERM and of KILL follow each other at once.
        process.terminate_tree(0)
        signal.setitimer(signal.ITIMER_REAL, 0)

if mishap == "is interrupted":
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    end()
elif mishap == "exits":
    # The call begins as the interpreter starts to exit, which takes some milliseconds.
    threading.Thread(target=end, daemon=True).start()
    time.sleep(delay / 4)
else:
    (ending := threading.Thread(target=end)).start()
    time.sleep(delay)
    if mishap == "is ended by its watch":
        hermes_procid.getppid_watch(parent_pid=os.getpid())
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
    ending.join()
"""
MISHAPS = ["exits", "is interrupted", "runs out of descriptors", "is ended by its watch"]
LONGEST_DELAY = 0.004


def run(rounds: int) -> Counter[str]:
    tally: Counter[str] = Counter()
    for _ in range(rounds):
        mishap, delay = random.choice(MISHAPS), random.uniform(1e-6, LONGEST_DELAY)
        with subprocess.Popen(["sh", "-c", TREE], stdout=PIPE, start_new_session=True) as root:
            assert root.stdout and root.stdout.read(3) == b"\n" * 3
            members = [top := psutil.Process(root.pid), *top.children(recursive=True)]
            argv = [sys.executable, "-c", CALLER, str(root.pid), mishap, str(delay)]
            subprocess.run(argv, check=True)
            states = Counter(state(member) for member in members)
            os.killpg(root.pid, signal.SIGKILL)
        assert not states["stopped"], f"the caller {mishap} after {delay} s: {states}"
        tally.update(["calls", f"the caller {mishap}"])
        tally["cut short before their end"] += bool(states["sleeping"])
    return tally
