"""Interpreters exit and fork while their watches wait, fire and are cancelled."""

import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

ACTOR = Path(__file__).with_name("exits_actor.py")


def run(rounds: int) -> Counter[str]:
    tally: Counter[str] = Counter()
    for _ in range(rounds):
        # Python 3.12 warns of every fork in a process that has threads.
        argv = [sys.executable, "-W", "ignore::DeprecationWarning", str(ACTOR)]
        argv += [str(random.getrandbits(32)), str(forks := random.randint(1, 3))]
        done = subprocess.run(argv, capture_output=True, timeout=60)
        assert (done.returncode, done.stdout, done.stderr) == (0, b"", b""), done
        tally.update(interpreters=1, forks=forks)
    return tally
