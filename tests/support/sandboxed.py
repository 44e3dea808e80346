"""Uses each part of the library once, and judges the results. It is run under a filter.

`python -m support.sandboxed FOLDER [SET_UP]` runs the code in SET_UP, and prints a JSON object.
Each trial is "right", "weaker: ..." as `doctor` says, "refused: ..." by a clear error before any
command started, or "WRONG: ...". With `plain` for SET_UP it does the like with `subprocess` alone.

A trial learns whether processes live from the EOF of a pipe that they hold. So the judging needs no
system call that `subprocess` does not make.
"""

import contextlib
import faulthandler
import json
import logging
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
import warnings
from subprocess import PIPE

from . import seccomp

PATIENCE = 30
# Each script first creates the file `started`.
EXITS = ["sh", "-c", ": >started; echo out; exit 7"]
SLEEPS = ["sh", "-c", ": >started; echo ready; exec sleep 600"]
HAS_A_TREE = ["sh", "-c", ": >started; (sleep 600 &); sleep 600 & echo ready; wait"]
LEAVES_A_JOB = ["sh", "-c", ": >started; sleep 600 & echo ready"]
TRIALS = []


def trial(function):
    TRIALS.append(function)
    return function


class Pipe:
    """The stdout of a command and of all that it starts."""

    def __init__(self):
        self.reader, self.writer = os.pipe()

    def _read(self):
        poller = select.poll()
        poller.register(self.reader)
        assert poller.poll(PATIENCE * 1000), "a process was left"
        return os.read(self.reader, 100)

    def await_ready(self):
        os.close(self.writer)
        assert self._read() == b"ready\n", "the command did not start"

    def await_eof(self):
        while self._read():
            pass


@contextlib.contextmanager
def stranger():
    """A process that `subprocess` starts and ends."""
    with subprocess.Popen(["sleep", "600"]) as child:
        try:
            yield child
        finally:
            child.kill()


def start_wrapper(argv, pipe):
    """Returns once its command runs. A wrapper that gives up must say why, and start nothing."""
    wrapper = subprocess.Popen(argv, stdout=pipe.writer, stderr=PIPE)
    try:
        pipe.await_ready()
    except AssertionError:
        raise_if_refused(wrapper.wait(), wrapper.stderr.read())
        raise
    return wrapper


def raise_if_refused(status, stderr):
    if status in (125, 126) and b"hermes-procid: " in stderr:
        raise OSError(stderr.decode().strip())


def plain():
    for preexec_fn in (None, int):
        subprocess.run(EXITS, input=b"", capture_output=True, preexec_fn=preexec_fn)
    with contextlib.suppress(subprocess.TimeoutExpired):
        subprocess.run(["sh", "-c", "sleep 0.01 & wait; exec sleep 600"], timeout=0.2)
    # Any program may start a thread, and the trials make a folder each.
    (thread := threading.Thread(target=tempfile.mkdtemp, kwargs={"dir": "."})).start()
    thread.join()
    os.chdir(".")


@trial
def identity(hp):
    with stranger() as child:
        marker = hp.process_marker(child.pid)
        assert not hp.is_gone(marker) and not hp.is_gone(child.pid, None)
    assert not hp.is_same_process(marker)


@trial
def witness(hp):
    assert not hp.is_gone(hp.process_marker(witness="witness"), witness="witness")


@trial
def watch(hp):
    with stranger() as child, warnings.catch_warnings(action="error", category=RuntimeWarning):
        watch = hp.getppid_watch(int, owner=hp.process_marker(child.pid))
        assert not watch.wait(0.02)
    assert watch.wait(PATIENCE)


@trial
def tags(hp):
    with subprocess.Popen(["cat"], stdin=PIPE, stdout=PIPE, env=hp.tagged_env(os.getcwd())) as cat:
        os.write(cat.stdin.fileno(), b".")
        cat.stdout.read(1)
        assert [found.pid for found in hp.find_tagged(os.getcwd())] == [cat.pid]


@trial
def pid_file(hp):
    with hp.PidFile("service.pid"):
        with contextlib.suppress(hp.AlreadyRunningError):
            hp.PidFile("service.pid").acquire()
            raise AssertionError("it was held twice")
        assert hp.PidFile("service.pid").holder().pid == os.getpid()
    assert hp.PidFile("service.pid").holder() is None


@trial
def terminate_tree(hp):
    pipe = Pipe()
    shell = subprocess.Popen(["sh", "-c", "sleep 600 & echo ready; wait"], stdout=pipe.writer)
    pipe.await_ready()
    assert not hp.Process(shell.pid).terminate_tree().survivors
    pipe.await_eof()


def status_with(hp, **options):
    done = hp.run(EXITS, input=b"", capture_output=True, **options)
    assert (done.returncode, done.stdout, done.outcome.reason) == (7, b"out\n", "exited"), done


@trial
def status(hp):
    status_with(hp)


@trial
def preexec_fn(hp):
    status_with(hp, preexec_fn=int)


@trial
def open_descriptors(hp):
    status_with(hp, close_fds=False)


@trial
def new_session(hp):
    status_with(hp, start_new_session=True)


@trial
def max_memory(hp):
    fills = [sys.executable, "-ISc", "import time; filled = b'.' * (80 << 20); time.sleep(600)"]
    with contextlib.suppress(hp.LimitExceededError):
        argv = ["sh", "-c", ': >started; "$@"; :', "sh", *fills]
        raise AssertionError(hp.run(argv, max_memory="40M", timeout=PATIENCE))


@trial
def cleanup_and_outcome_file(hp):
    status_with(hp, cleanup=["sh", "-c", ": >cleaned"], outcome_file="outcome.json")
    assert os.path.exists("cleaned") and hp.Outcome.read("outcome.json").returncode == 7


@trial
def missing_program(hp):
    for preexec_fn in (None, int):
        with contextlib.suppress(FileNotFoundError):
            raise AssertionError(hp.run(["./missing"], preexec_fn=preexec_fn))
    done = subprocess.run(hp.contained(["./missing"]), stderr=PIPE)
    raise_if_refused(done.returncode, done.stderr)
    assert done.returncode == 127, done


@trial
def timeout(hp):
    pipe = Pipe()
    with contextlib.suppress(subprocess.TimeoutExpired):
        raise AssertionError(hp.run(HAS_A_TREE, stdout=pipe.writer, timeout=0.1))
    os.close(pipe.writer)
    pipe.await_eof()


@trial
def stop(hp):
    pipe = Pipe()
    command = hp.Popen(HAS_A_TREE, stdout=pipe.writer)
    pipe.await_ready()
    assert len(command.members()) == 3
    assert command.stop() == -signal.SIGTERM
    pipe.await_eof()
    assert command.outcome.leftover_count == 2, command.outcome


@trial
def kept_job(hp):
    pipe = Pipe()
    command = hp.Popen(LEAVES_A_JOB, stdout=pipe.writer, leftovers="keep")
    pipe.await_ready()
    assert command.wait() == 0
    assert [leftover.fate for leftover in command.outcome.leftovers] == ["running"]
    assert len(command.members()) == 1
    assert command.stop() == 0
    pipe.await_eof()


@trial
def captured_job(hp):
    done = hp.run(LEAVES_A_JOB, stdout=PIPE, leftovers="keep")
    assert (done.returncode, done.stdout) == (0, b"ready\n"), done
    assert not hp.terminate_trees(done.outcome.leftovers).survivors


@trial
def owner_death(hp):
    pipe = Pipe()
    with stranger() as owner:
        command = hp.Popen(SLEEPS, stdout=pipe.writer, owner=hp.process_marker(owner.pid), linger=0)
        pipe.await_ready()
    pipe.await_eof()
    assert (command.wait(), command.outcome.reason) == (-signal.SIGTERM, "owner_gone")


@trial
def wrapper_status(hp):
    done = subprocess.run(hp.contained(EXITS, pidfile="service.pid"), capture_output=True)
    raise_if_refused(done.returncode, done.stderr)
    assert (done.returncode, done.stdout) == (7, b"out\n"), done


@trial
def wrapper_signal(hp):
    wrapper = start_wrapper(hp.contained(HAS_A_TREE), pipe := Pipe())
    wrapper.terminate()
    assert wrapper.wait() == -signal.SIGTERM, wrapper
    pipe.await_eof()


@trial
def wrapper_killed(hp):
    wrapper = start_wrapper(hp.supervised(HAS_A_TREE, linger=0), pipe := Pipe())
    wrapper.kill()
    pipe.await_eof()


@trial
def supervisor_in_a_tree(hp):
    wrapper = start_wrapper(hp.supervised(HAS_A_TREE), pipe := Pipe())
    os.chdir(tempfile.mkdtemp(dir="."))  # The next call starts nothing, so it may still refuse.
    assert not hp.Process(wrapper.pid).terminate_tree().survivors
    pipe.await_eof()


# Without /proc the supervisor cannot list what its command has started.
NEED_PROC = {timeout, stop, kept_job, captured_job, wrapper_signal}


def can_read_proc(hp):
    doctor = json.loads(subprocess.check_output([hp._executable(), "doctor", "--json"]))
    return doctor["features"]["proc"]["available"]


def judge(function, hp, has_proc):
    if function in NEED_PROC and not has_proc:
        return "weaker: doctor says that /proc cannot be read"
    os.chdir(tempfile.mkdtemp(dir=sys.argv[1]))
    faulthandler.dump_traceback_later(2 * PATIENCE, exit=True)
    try:
        function(hp)
    except (OSError, RuntimeWarning) as error:
        if not os.path.exists("started"):
            return f"refused: {error}"
        return f"WRONG: after the command had started: {traceback.format_exc(-3)}"
    except Exception:
        return f"WRONG: {traceback.format_exc(-3)}"
    return "right"


def main(folder, set_up=""):
    os.chdir(folder)
    if set_up == "plain":
        return plain()
    import hermes_procid as hp

    logging.disable()
    exec(set_up, {"seccomp": seccomp})
    has_proc = can_read_proc(hp)
    print(json.dumps({function.__name__: judge(function, hp, has_proc) for function in TRIALS}))


if __name__ == "__main__":
    main(*sys.argv[1:])
