"""Commands get random requests at random phases, and leftovers are kept by the thousand."""

import contextlib
import faulthandler
import logging
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE
from typing import Any

import psutil
from leaks import usage_at_rest

import hermes_procid as procid

PATIENCE = 60.0
POLICIES = ["auto", "keep", "wait", "end"]
# A plain child, one in a new session, and one that notes each TERM and goes on.
COMMAND = """
sleep 600 &
setsid sleep 600 &
(trap 'echo >>terms' TERM; while :; do sleep 600 & wait; done) &
sleep "$0"
exit "$1"
"""
Child = procid.Popen[bytes]


def timed_out(wait: Callable[..., object]) -> None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        wait(timeout=random.uniform(0, 0.01))


def requests(
    child: Child, keeper: procid.Process, owner: procid.Process
) -> list[list[Callable[[], object]]]:
    """For each of two threads. Only one may read the pipes."""
    command = procid.Process._restore(child.process.marker)
    shared: list[Callable[[], object]] = [
        child.poll,
        child.terminate,
        child.kill,
        child.members,
        lambda: timed_out(child.wait),
        lambda: child.stop(random.choice([None, 0, 0.01])),
        lambda: child.send_signal(random.choice(["STOP", "CONT", "WINCH", "INT"])),
        lambda: keeper.send_signal(random.choice(["STOP", "TERM"])),
        lambda: owner.send_signal("KILL"),
        lambda: ends_whole(command),
        lambda: ends_whole(keeper),
    ]
    return [[*shared, lambda: timed_out(child.communicate)], shared]


def ends_whole(root: procid.Process) -> None:
    report = root.terminate_tree(0.01)
    assert not report.survivors, report


def make_some(choices: list[Callable[[], object]]) -> int:
    for _ in range(count := random.randrange(5)):
        time.sleep(0.03 * random.random() ** 2)
        random.choice(choices)()
    return count


def one_command(folder: Path, pool: ThreadPoolExecutor) -> Counter[str]:
    for file in folder.iterdir():
        file.unlink()
    status, plain = random.choice([0, 7, 143]), subprocess.Popen
    owner = subprocess.Popen(["sleep", "600"])
    options: dict[str, Any] = {
        "owner": procid.process_marker(owner.pid),
        "leftovers": random.choice(POLICIES),
        "grace": 0.01,
        "linger": random.choice([0, 0.01]),
        "cleanup": ["sh", "-c", "sleep 0.005; echo >>cleaned"],
        "outcome_file": folder / "outcome",
        "preexec_fn": random.choice([None, None, int]),
        "max_memory": random.choice([None, "1G"]),
        "start_new_session": random.random() < 0.3,
    }
    argv = ["sh", "-c", COMMAND, random.choice(["0", "0.02", "600"]), str(status)]
    subprocess.Popen = random.choice([plain, procid.Popen])  # type: ignore[misc]
    try:
        child = procid.Popen(argv, cwd=folder, stdout=PIPE, stderr=subprocess.DEVNULL, **options)
    finally:
        subprocess.Popen = plain  # type: ignore[misc]
    keeper = procid.Process._restore(child._client.replies.keeper)  # type: ignore[attr-defined]
    with child:
        made = sum(pool.map(make_some, requests(child, keeper, procid.Process(owner.pid))))
        child.stop()
    owner.kill()
    owner.wait()

    outcome, ends = child.outcome, {status, -signal.SIGTERM, -signal.SIGKILL, -signal.SIGINT}
    assert outcome and outcome.returncode in ends and outcome.cleanup_returncode == 0, outcome
    assert {each.fate for each in outcome.leftovers} <= {"terminated", "killed"}, outcome
    assert procid.Outcome.read(folder / "outcome").returncode == outcome.returncode
    assert (folder / "cleaned").read_text() == "\n"
    assert not (folder / "terms").exists() or len((folder / "terms").read_text()) <= 1, "TERM twice"
    return Counter({"commands": 1, "requests": made, outcome.reason: 1})


def await_only(others: set[int]) -> None:
    """A zombie counts as a process here."""
    deadline = time.monotonic() + PATIENCE
    while left := set(psutil.pids()) - others:
        assert time.monotonic() < deadline, f"left: {[psutil.Process(pid) for pid in left]}"
        time.sleep(0.001)


def repeat(rounds: int, work: Callable[[], Counter[str]]) -> Counter[str]:
    logging.getLogger("hermes_procid").disabled = True
    others, before, tally = set(psutil.pids()), usage_at_rest(), Counter[str]()
    for _ in range(rounds):
        faulthandler.dump_traceback_later(2 * PATIENCE, exit=True)
        tally += work()
        await_only(others)
    faulthandler.cancel_dump_traceback_later()
    assert usage_at_rest()["descriptors"] == before["descriptors"]
    return tally


def run_requests(rounds: int) -> Counter[str]:
    def work() -> Counter[str]:
        with ThreadPoolExecutor(2) as pool:
            return one_command(Path(folder), pool)

    with tempfile.TemporaryDirectory() as folder:
        return repeat(rounds, work)


def run_kept(rounds: int) -> Counter[str]:
    def work() -> Counter[str]:
        descriptors, kept = len(os.listdir("/proc/self/fd")), []
        for leftovers in random.choices(["auto", "keep"], k=9):
            done = procid.run("sleep 600 >&- &", shell=True, stdout=PIPE, leftovers=leftovers)
            kept += done.outcome.leftovers
        kept += procid.run(
            "sleep 600 &", shell=True, stdout=PIPE, leftovers="keep"
        ).outcome.leftovers
        assert len(os.listdir("/proc/self/fd")) == descriptors
        # This thread, that of `faulthandler`, the reaper, and one that may be just exiting.
        assert psutil.Process().num_threads() <= 4
        assert len(procid.terminate_trees(kept).terminated) == 10
        return Counter({"leftovers kept": 10})

    return repeat(max(rounds // 10, 1), work)
