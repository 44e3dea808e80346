"""Processes contend for a PID file while a cleaner deletes its files. Only one ever holds it."""

import contextlib
import multiprocessing
import os
import random
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import hermes_procid as procid

CONTENDERS = 6
# In this share of its turns a contender forks a holder that is killed.
CRASHES = 0.05


def clean(folder: Path) -> None:
    while True:
        for file in folder.iterdir():
            file.unlink(missing_ok=True)


def hold(path: Path, seat: Path) -> procid.PidFile:
    """Take the PID file, and prove that nobody else has it: only one can create `seat`."""
    file = procid.PidFile(path).acquire(timeout=random.choice([0, 0, 0.05]))
    seat.mkdir()
    time.sleep(random.uniform(0, 0.001))
    seat.rmdir()
    return file


def crash(path: Path, seat: Path) -> bool:
    """Hold the file in a child that is killed. Returns whether the child got it."""
    if (child := os.fork()) == 0:
        try:
            hold(path, seat)
            os.kill(os.getpid(), signal.SIGKILL)
        except procid.AlreadyRunningError:
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status != 1, "a child has met a second holder, or an error"
    return status != 0


def contend(path: Path, seat: Path, turns: int, seed: float) -> Counter[str]:
    random.seed(seed)
    tally: Counter[str] = Counter(tries=turns)
    for _ in range(turns):
        if random.random() < CRASHES:
            tally["holders that were killed"] += crash(path, seat)
            continue
        with contextlib.suppress(procid.AlreadyRunningError):
            hold(path, seat).release()
            tally["holders that released"] += 1
    return tally


def run(rounds: int) -> Counter[str]:
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "run")).mkdir()
        job = folder / "soak.pid", Path(scratch, "seat"), max(rounds // CONTENDERS, 1)
        cleaner = context.Process(target=clean, args=(folder,))
        cleaner.start()
        try:
            with ProcessPoolExecutor(CONTENDERS, context) as pool:
                tallies = [pool.submit(contend, *job, random.random()) for _ in range(CONTENDERS)]
                tally = sum((each.result() for each in tallies), Counter[str]())
            assert cleaner.is_alive(), "the cleaner has failed"
        finally:
            cleaner.kill()
            cleaner.join()
    assert tally["holders that released"], "nobody ever got the file"
    return tally
