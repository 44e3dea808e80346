"""`python -m hermes_procid.selftest` tries the installed package on this system.

It prints a line for each check, and exits with 1 if one of them fails.
"""

import contextlib
import functools
import logging
import os
import platform
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator

import hermes_procid as hp

POSIX = os.name == "posix"
# The seconds after which a wait counts as a failure.
PATIENCE = 20
# On Windows a venv's python.exe is a launcher, which would make each of these two processes.
PYTHON = [getattr(sys, "_base_executable", sys.executable), "-I", "-S", "-c"]

# It ends once the check's folder is gone, so nothing is left even where the package cannot end it.
SLEEP = """
import os, sys, time
for _ in range(1200):
    if os.path.isdir(sys.argv[1]):
        time.sleep(0.05)
"""
# Runs the code in its second argument, once for each further argument, and prints the PIDs.
START = """
import subprocess, sys
argv, null = [sys.executable, "-I", "-S", "-c", sys.argv[2], sys.argv[1]], subprocess.DEVNULL
streams = {"stdin": null, "stdout": null, "stderr": null}
for kind in sys.argv[3:]:
    print(subprocess.Popen(argv, start_new_session=kind == "daemon", **streams).pid, end=" ")
print(flush=True)
"""


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


@contextlib.contextmanager
def child(code: str, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen([*PYTHON, code, *arguments], stdout=subprocess.PIPE) as popen:
        try:
            yield popen
        finally:
            popen.kill()


def first_line(popen: subprocess.Popen[bytes]) -> bytes:
    return popen.stdout.readline() if popen.stdout else b""


def identity(folder: str) -> None:
    with child(SLEEP, folder) as sleeper:
        marker = hp.process_marker(sleeper.pid)
        expect(hp.is_same_process(marker), f"for a live process: {hp.check(marker)}")
        start = hp.stable_start_time(sleeper.pid)
        expect(hp.is_same_process(sleeper.pid, start), "a start time does not match its process")
    expect(hp.is_gone(marker), f"for a killed process: {hp.check(marker)}")


def watch(folder: str) -> None:
    with (
        child(SLEEP, folder) as owner,
        hp.getppid_watch(lambda: None, owner=hp.process_marker(owner.pid)) as watch,
    ):
        expect(not watch.wait(0.1), "it fired while the owner was alive")
        owner.kill()
        expect(watch.wait(PATIENCE), "it did not fire when the owner was killed")


def tree(folder: str) -> None:
    with child(START + SLEEP, folder, SLEEP, "child", "daemon") as root:
        members = [hp.Process(pid) for pid in (root.pid, *map(int, first_line(root).split()))]
        report = members[0].terminate_tree()
        ended = {*report.terminated, *report.killed}
        expect(ended >= {member.pid for member in members}, f"a member is missing from {report}")
        expect(not any(member.is_alive() for member in members), "a member is still alive")


def run_keeping(leftovers: str, folder: str) -> None:
    """What the command leaves runs on, and ends with the owner. Under "auto" a daemon does not."""
    kinds = ["child", "daemon"] if POSIX else ["child"]
    with child(SLEEP, folder) as owner:
        argv, marker = [*PYTHON, START, folder, SLEEP, *kinds], hp.process_marker(owner.pid)
        pids, fates = run(argv, leftovers=leftovers, owner=marker)
        expect(fates == dict.fromkeys(pids, "running"), f"it left {pids}, and reported {fates}")
        plain, *daemons = map(hp.Process, pids)
    expect(plain.wait_gone(PATIENCE), "a leftover outlived the owner")
    for daemon in daemons:
        if leftovers == "auto":
            expect(not daemon.wait_gone(0.2), "a daemon was ended with the owner")
            daemon.terminate_tree()
        expect(daemon.wait_gone(PATIENCE), "a daemon was not ended")


def run_waiting(folder: str) -> None:
    work = "import os, sys, time; time.sleep(0.3); os.mkdir(os.path.join(sys.argv[1], 'done'))"
    [pid], _ = run([*PYTHON, START, folder, work, "child"], leftovers="wait")
    expect(os.listdir(folder) == ["done"], "it returned before the leftover had done its work")
    expect(hp.is_gone(pid, None), "it returned while the leftover was alive")


def run_ending(folder: str) -> None:
    expect_ended(*run([*PYTHON, START, folder, SLEEP, "child", "daemon"], leftovers="end"))


def popen(folder: str) -> None:
    code = "import os; print(os.getpid(), flush=True)" + SLEEP
    with hp.Popen([*PYTHON, code, folder], stdout=subprocess.PIPE) as command:
        own = int(first_line(command))
        command.stop()
    expect(command.pid == own, f"its PID is {own}, and Popen gave {command.pid}")
    expect(command.outcome and command.outcome.reason == "stopped", f"{command.outcome}")


def run_with_an_orphan(folder: str) -> None:
    """On macOS the shell hides its environment, and the orphan's parent is never seen."""
    script = '(while [ -d "$0" ]; do sleep 1 >&-; done >&- 2>&- & echo $!)'
    expect_ended(*run(["/bin/sh", "-c", script, folder], leftovers="end"))


def run_with_a_stop(folder: str) -> None:
    """macOS reports a stop to a parent that has asked only for exits."""
    try:
        run(["/bin/sh", "-c", "kill -STOP $$"], timeout=0.3, grace=PATIENCE)
    except subprocess.TimeoutExpired as error:
        outcome = error.outcome  # type: ignore[attr-defined]
        expect(outcome.returncode == -signal.SIGTERM, f"it did not get TERM: {outcome}")
    else:
        expect(False, "a stop was taken for an exit")


def run_with_a_wide_status(folder: str) -> None:
    """macOS reports more bits of an exit code to the keeper than it does to `subprocess`."""
    for code in (-1, 256):
        argv = [*PYTHON, f"import sys; sys.exit({code})"]
        ours, plain = hp.run(argv, timeout=PATIENCE), subprocess.run(argv)
        statuses = {ours.returncode, ours.outcome.returncode}
        expect(statuses == {plain.returncode}, f"exit({code}) gave {statuses}")


def run(argv: list[str], **options: object) -> tuple[list[int], dict[int, str]]:
    """Return the PIDs that the command prints, and the fate of each leftover that is reported."""
    options = {"timeout": PATIENCE, "linger": 0} | options
    done = hp.run(argv, stdout=subprocess.PIPE, check=True, **options)  # type: ignore[call-overload]
    return [*map(int, done.stdout.split())], {it.pid: it.fate for it in done.outcome.leftovers}


def expect_ended(pids: list[int], fates: dict[int, str]) -> None:
    expect(pids and all(hp.is_gone(pid, None) for pid in pids), "a leftover is still alive")
    reported = all(fates.get(pid) in ("terminated", "killed") for pid in pids)
    expect(reported, f"it ended {pids}, and reported {fates}")


def pid_file(folder: str) -> None:
    path = os.path.join(folder, "selftest.pid")
    hold = f"""
import sys
sys.path = {sys.path!r}
import hermes_procid
hermes_procid.PidFile(sys.argv[2]).acquire()
print(flush=True)
"""
    with child(hold + SLEEP, folder, path) as holder:
        expect(first_line(holder), "the first process could not take it")
        named = hp.PidFile(path).holder()
        expect(named and named.pid == holder.pid, f"the holder is {holder.pid}, not {named}")
        with contextlib.suppress(hp.AlreadyRunningError), hp.PidFile(path):
            expect(False, "two processes held it at once")
    expect(hp.PidFile(path).holder() is None, "a killed process still holds it")
    with hp.PidFile(path):
        pass
    expect(not os.path.exists(path), "it was not removed on release")


CHECKS: dict[str, Callable[[str], None]] = {
    "identity": identity,
    "watch": watch,
    "tree": tree,
    'run, leftovers="auto"': functools.partial(run_keeping, "auto"),
    'run, leftovers="keep"': functools.partial(run_keeping, "keep"),
    'run, leftovers="wait"': run_waiting,
    'run, leftovers="end"': run_ending,
    **({"run, an orphan": run_with_an_orphan, "run, a stop": run_with_a_stop} if POSIX else {}),
    "run, an exit code": run_with_a_wide_status,
    "Popen": popen,
    "PID file": pid_file,
}


def main() -> int:
    print(f"hermes_procid {hp.__version__}, Python {platform.python_version()}, ", end="")
    print(platform.platform(), flush=True)
    # The checks leave processes on purpose, so the warnings about those are no news.
    logging.getLogger("hermes_procid").disabled = True
    status = 0
    for name, check in CHECKS.items():
        try:
            with tempfile.TemporaryDirectory(prefix="hermes-procid-selftest-") as folder:
                check(folder)
            print(f"ok    {name}", flush=True)
        except Exception as error:
            print(f"FAIL  {name}: {type(error).__name__}: {error}", flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
