"""One PID changes hands without pause, while other processes check, pin and signal its holders.

Holder number N is only ever sent `signal_of(N)`, and blocks it. So each holder is the decoy for
those before it: any other signal found pending when it has ended was meant for a predecessor.
"""

import contextlib
import ctypes
import mmap
import multiprocessing
import os
import re
import signal
import time
from collections import Counter
from pathlib import Path

from hermes_procid import Process, check, process_marker
from support import libc
from support.namespaces import next_pid

PID = 5000
CHECKERS = 2
SLOTS, SLOT_SIZE = 64, 256
CLONE_VM, PAUSE, STACK = 0x100, ctypes.CDLL(None).pause, ctypes.create_string_buffer(1 << 16)


class Board:
    """What the checkers may know, in shared memory. Each counter is a holder's number."""

    def __init__(self) -> None:
        self.born, self.doomed, self.reaped, self.closed = (
            multiprocessing.RawValue("q") for _ in range(4)
        )
        self._markers = mmap.mmap(-1, SLOTS * SLOT_SIZE)

    def post(self, number: int, marker: str) -> None:
        self._markers[self._slot(number)] = marker.ljust(SLOT_SIZE).encode()
        self.born.value = number

    def marker(self, number: int) -> str | None:
        """None if the slot may have been overwritten meanwhile."""
        marker = self._markers[self._slot(number)].decode().strip()
        return marker if self.born.value + 1 < number + SLOTS else None

    @staticmethod
    def _slot(number: int) -> slice:
        start = number % SLOTS * SLOT_SIZE
        return slice(start, start + SLOT_SIZE)


def signal_of(number: int) -> int:
    return signal.SIGRTMIN + number % 29


def pending_signals() -> set[int]:
    [mask] = re.findall(r"ShdPnd:\s(\w+)", Path(f"/proc/{PID}/status").read_text())
    return {number for number in range(1, 65) if int(mask, 16) >> (number - 1) & 1}


def pin_and_signal(number: int, marker: str) -> bool:
    with contextlib.suppress(ProcessLookupError), Process.from_marker(PID, marker) as process:
        return process.send_signal(signal_of(number))
    return False


def judge(board: Board, number: int, tally: Counter[str], *, signalling: bool) -> None:
    """Ask about one holder. Only an answer that was false for the whole call is a fault."""
    if (marker := board.marker(number)) is None:
        return
    was_reaped = board.reaped.value >= number
    verdict = check(PID, marker)
    answers = [verdict.alive, *([pin_and_signal(number, marker)] if signalling else [])]
    still_lives = board.doomed.value < number
    assert not verdict.unknown, f"holder {number}: {verdict}"
    assert not (was_reaped and any(answers)), f"a stranger passed for holder {number}: {answers}"
    assert all(answers) or not still_lives, f"live holder {number} was called gone: {answers}"
    tally["concurrent checks"] += 1
    tally["of them on a live holder"] += still_lives
    tally["of them while the holder was being ended"] += not was_reaped and not still_lives


def keep_checking(board: Board, results: "multiprocessing.SimpleQueue[Counter[str]]") -> None:
    tally: Counter[str] = Counter()
    newest = calls = 0
    while not board.closed.value:
        # Real-time signals queue, so a holder that lasts is sent only its first few.
        calls = calls + 1 if newest == board.born.value else 0
        newest = board.born.value
        for number in range(max(newest - 1, 1), newest + 1):
            judge(board, number, tally, signalling=calls < 100 or number < newest)
        if calls > 2:
            time.sleep(0.0001)  # Let the PID change hands, and wake in the middle of that.
    results.put(tally)


def spawn_holder() -> None:
    """It only pauses, in our own memory: so quick that most reuses fall within one clock tick."""
    next_pid(PID)
    pid = libc.call("clone", PAUSE, ctypes.byref(STACK, len(STACK)), CLONE_VM | signal.SIGCHLD, 0)
    assert pid == PID, f"the new holder got PID {pid}"


def run(rounds: int) -> Counter[str]:
    tally: Counter[str] = Counter()
    board = Board()
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    checkers = [
        context.Process(target=keep_checking, args=(board, results), daemon=True)
        for _ in range(CHECKERS)
    ]
    for checker in checkers:
        checker.start()

    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # For the holders.
    previous = None
    for number in range(1, rounds + 2):
        spawn_holder()
        holder = Process(PID)
        board.post(number, process_marker(PID))
        if previous:
            with previous:
                assert check(PID, previous.marker).reason == "reused"
                assert not previous.is_alive()
                assert not previous.send_signal(signal_of(number - 1))
            tally["reuses"] += 1
        assert holder.send_signal(signal_of(number))
        if number % 10 == 0:
            time.sleep(0.0002)  # On few cores, the checkers would seldom meet a live holder.
        board.doomed.value = number
        os.kill(PID, signal.SIGKILL)
        os.waitid(os.P_PID, PID, os.WEXITED | os.WNOWAIT)
        pending = pending_signals() - {signal.SIGKILL}
        assert pending == {signal_of(number)}, f"holder {number} was sent {pending}"
        os.waitpid(PID, 0)
        board.reaped.value = number
        previous = holder
        assert all(checker.is_alive() for checker in checkers), "a checker found a fault"

    board.closed.value = True
    for checker in checkers:
        checker.join()
        assert checker.exitcode == 0, "a checker found a fault"
        tally.update(results.get())
    return tally
