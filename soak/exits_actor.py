"""Set watches going, fork, and exit in the midst of it. Arguments: a seed, the number of forks."""

import faulthandler
import os
import random
import signal
import sys
import threading
import time

from hermes_procid import Process, getppid_watch


def sleeper() -> Process:
    return Process(os.posix_spawnp("sleep", ["sleep", "600"], {}))


def busy_callback() -> None:
    sum(range(random.randrange(100_000)))


def keep_cancelling(process: Process) -> None:
    while True:
        process.on_exit(busy_callback).cancel()


def keep_firing(ended: Process) -> None:
    while True:
        fired = threading.Event()
        ended.on_exit(fired.set)
        fired.wait()


def stir() -> None:
    """Start a random few of the things that can be under way at an exit or a fork."""
    parent, doomed = Process(os.getppid()), sleeper()
    for _ in range(random.randrange(20)):
        doomed.on_exit(busy_callback)
    if random.random() < 0.5:
        getppid_watch(random.choice([None, busy_callback]), exit_code=9)
    jobs = [
        (keep_cancelling, parent),
        (keep_firing, doomed),
        (Process.wait_gone, parent),
        (Process.wait_gone, doomed),
        (lambda process: process.on_exit(busy_callback).wait(), doomed),
    ]
    for job, process in random.sample(jobs, random.randint(0, len(jobs))):
        threading.Thread(target=job, args=(process,), daemon=True).start()
    doomed.send_signal(signal.SIGKILL)
    time.sleep(random.choice([0, 0.002]) * random.random())


def live_as_child() -> None:
    assert not inherited.active
    if random.random() < 0.5:
        inherited.cancel()
    fired = threading.Event()
    with sleeper() as process:
        process.on_exit(fired.set)
        process.send_signal(signal.SIGKILL)
    fired.wait()
    if random.random() < 0.5:
        stir()
    sys.exit()


sys.setswitchinterval(0.0002)
faulthandler.register(signal.SIGUSR1)
seed, forks = map(int, sys.argv[1:])
random.seed(seed)
inherited = getppid_watch(exit_code=9)
for number in range(forks):
    stir()
    child = os.fork()
    if child == 0:
        random.seed(seed + number + 1)
        live_as_child()
    assert os.waitpid(child, 0)[1] == 0
    assert inherited.active
stir()
