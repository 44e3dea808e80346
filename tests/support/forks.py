"""Forks of the test's own process. POSIX only."""

import os
import pickle
import select
import signal
import traceback
import warnings

from .namespaces import next_pid


def fork():
    """`os.fork`, without the warning about pytest-xdist's idle thread."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return os.fork()


def in_fork(function, *args, **options):
    """Return `function(*args, **options)` as a forked child computes it."""
    reader, writer = os.pipe()
    if (child := fork()) == 0:
        try:
            try:
                outcome = None, function(*args, **options)
            except BaseException:
                outcome = traceback.format_exc(), None
            with open(writer, "wb") as pipe:
                pickle.dump(outcome, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    try:
        with open(reader, "rb") as pipe:
            error, value = pickle.load(pipe)
    except EOFError:
        error = "the child gave no answer"
    finally:
        os.kill(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert not error, f"{error} (its status is {status})"
    return value


class Decoy:
    """A stranger that records every signal sent to it, from its first instant.

    With `pid` it takes that free PID (in an isolated test). With `leader` it leads a process group.
    """

    def __init__(self, pid=None, *, leader=False):
        (questions, self._ask), (self._answers, answer) = os.pipe(), os.pipe()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        if pid:
            next_pid(pid)
        self.pid = fork()
        if self.pid == 0:
            _answer_with_pending_signals(questions, answer)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.close(questions)
        os.close(answer)
        self._fate = None
        assert pid in (None, self.pid), f"PID {pid} was not free"
        if leader:
            os.setpgid(self.pid, self.pid)

    def signals(self):
        """The numbers of the signals so far, KILL and STOP included."""
        if self._fate is None:
            try:
                os.write(self._ask, b"?")
            except BrokenPipeError:
                self._fate = os.waitpid(self.pid, 0)[1]
        while self._fate is None:
            ready = select.select([self._answers], [], [], 0.05)[0]
            if ready and (answer := os.read(self._answers, 256)):
                return list(answer[1:])
            changed, status = os.waitpid(self.pid, os.WNOHANG | os.WUNTRACED)
            self._fate = status if changed else None
        return [signal.SIGSTOP if os.WIFSTOPPED(self._fate) else os.WTERMSIG(self._fate)]

    def close(self):
        """Kill and reap the decoy, which frees its PID."""
        if self._fate is None or os.WIFSTOPPED(self._fate):
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
        os.close(self._ask)
        os.close(self._answers)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def _answer_with_pending_signals(questions, answer):
    try:
        os.dup2(questions, 0)
        os.dup2(answer, 1)
        os.closerange(3, 4096)
        while os.read(0, 1):
            os.write(1, bytes([0, *sorted(signal.sigpending())]))
    finally:
        os._exit(0)
