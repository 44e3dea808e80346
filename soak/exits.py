"""Interpreters exit and fork while their watches wait, fire and are cancelled."""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

PATIENCE = 30.0
ACTOR = Path(__file__).with_name("exits_actor.py")


def run(rounds: int) -> Counter[str]:
    tally: Counter[str] = Counter()
    for _ in range(rounds):
        # Python 3.12 warns of every fork in a process that has threads.
        argv = [sys.executable, "-W", "ignore::DeprecationWarning", str(ACTOR)]
        argv += [str(random.getrandbits(32)), str(forks := random.randint(1, 3))]
        actor = subprocess.Popen(
            argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, process_group=0
        )
        try:
            output = actor.communicate(timeout=PATIENCE)[0]
        except subprocess.TimeoutExpired:
            os.killpg(actor.pid, signal.SIGUSR1)  # Each prints its threads' stacks.
            time.sleep(1)
            os.killpg(actor.pid, signal.SIGKILL)
            output = b"it hung\n" + actor.communicate()[0]
        assert (actor.returncode, output) == (0, b""), f"{argv}: {output.decode()}"
        tally.update(interpreters=1, forks=forks)
    return tally
