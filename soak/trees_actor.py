"""A server that uses the library when it gets TERM, and its worker. See trees.py.

Each writes what it has seen to a file of its own name in the current folder.
"""

import json
import os
import signal
import sys
import time

# Longer than a round may take, so that nothing needs KILL.
GRACE = 600
CLEANUP = ["sh", "-c", "echo >>cleaned"]


def await_term() -> list[int]:
    """Says that this process is ready. Returns the TERMs so far, to which later ones are added."""
    terms: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: terms.append(number))
    print(flush=True)
    while not terms:
        time.sleep(0.002)
    return terms


def note(name: str, **seen: object) -> None:
    with open(name, "w") as file:
        json.dump(seen, file)
    os._exit(0)  # An interpreter that exits takes its handlers back, and a late TERM would kill it.


def work() -> None:
    os.posix_spawnp("sleep", ["sleep", "600"], os.environ)
    terms = await_term()
    time.sleep(0.02)
    note("worker", terms=len(terms))


def serve(habit: str) -> None:
    import subprocess

    import hermes_procid as procid

    argv = [sys.executable, "-IS", __file__, "work"]
    worker = procid.Popen(argv, stdout=subprocess.PIPE, grace=GRACE, cleanup=CLEANUP)
    assert worker.stdout and worker.stdout.readline()
    terms, outcome = await_term(), None
    if habit == "runs a command":
        outcome = procid.run(["sleep", "0.01"]).outcome
    elif habit == "runs a command that times out":
        try:
            procid.run(["sleep", "600"], timeout=0.01, grace=GRACE)
        except procid.TimeoutExpired as error:
            outcome = error.outcome
    if habit == "terminates its worker":
        worker.terminate()
        status = worker.wait()
    else:
        status = worker.stop()
    ran = outcome and [outcome.reason, outcome.returncode]
    note("server", terms=len(terms), workers_status=status, ran=ran)


if sys.argv[1] == "work":
    work()
else:
    serve(sys.argv[1])
