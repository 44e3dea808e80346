"""Each cell of the README's comparison is what a real run gives."""

import contextlib
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from support.checkout import ROOT
from support.family import state
from support.namespaces import next_pid, shift_btime
from support.waiting import wait_until

pytest.importorskip("trio")
pytestmark = [pytest.mark.linux, pytest.mark.isolated, pytest.mark.slow]

README = (ROOT / "README.md").read_text("utf-8")

# Each runs `argv` with captured output and a `timeout`, in the way that its own manual shows.
CALLS = {
    "`subprocess`": """
import subprocess
with contextlib.suppress(subprocess.TimeoutExpired):
    subprocess.run(argv, capture_output=True, timeout=timeout)
""",
    "psutil": """
import psutil, subprocess
child = psutil.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
try:
    child.communicate(timeout=timeout)
except subprocess.TimeoutExpired:
    tree = [child, *child.children(recursive=True)]
    for process in tree:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
    for process in psutil.wait_procs(tree, timeout=3)[1]:
        process.kill()
""",
    "trio": """
import trio
async def main():
    with trio.move_on_after(timeout):
        await trio.run_process(argv, capture_stdout=True, capture_stderr=True, check=False)
trio.run(main)
""",
    "Ours": """
import hermes_procid, subprocess
with contextlib.suppress(subprocess.TimeoutExpired):
    hermes_procid.run(argv, capture_output=True, timeout=timeout)
""",
}
THREE = "trap ': >asked; exit' TERM; sleep 600 & (setsid sleep 600 &); : >ready; wait"


def table(corner):
    """The README's table with that first heading, as {row: {column: cell}}."""
    lines = README[README.index(f"| {corner} |") :].partition("\n\n")[0].splitlines()
    (_, *columns), _, *rows = ([cell.strip() for cell in it.split("|")[1:-1]] for it in lines)
    return {row: dict(zip(columns, cells, strict=True)) for row, *cells in rows}


def call(code, folder, script, timeout=600):
    """Start a caller, and return it once its command is ready."""
    setup = f"import contextlib; argv, timeout = ['sh', '-c', {script!r}], {timeout}"
    caller = subprocess.Popen([sys.executable, "-c", setup + code], cwd=folder)
    wait_until((folder / "ready").exists)
    return caller


def running_in(folder):
    """The processes of the command that was started there."""
    found = psutil.process_iter(["cwd", "name"])
    found = [each for each in found if each.info["cwd"] == str(folder) and state(each)]
    return [each for each in found if each.info["name"] in ("sh", "setsid", "sleep")]


def keepers_of(caller):
    return [each for each in psutil.Process(caller.pid).children() if each.name() != "sh"]


def yes_or_no(answer):
    return "yes" if answer else "no"


def left_after_a_timeout(code, folder):
    assert call(code, folder, THREE, timeout=2).wait() == 0
    return str(len(running_in(folder)))


def gets_term(code, folder):
    assert call(code, folder, THREE, timeout=2).wait() == 0
    return yes_or_no((folder / "asked").exists())


def runs_its_trap_beside_a_foreground_child(code, folder):
    script = "trap ': >asked; exit' TERM; : >ready; sleep 600; :"
    assert call(code, folder, script, timeout=2).wait() == 0
    return yes_or_no((folder / "asked").exists())


def left_after_the_callers_death(code, folder):
    caller = call(code, folder, THREE)
    keepers = keepers_of(caller)
    caller.kill()
    caller.wait()
    wait_until(lambda: not any(map(state, keepers)))
    return str(len(running_in(folder)))


def with_a_server_on_the_pipe(code, folder):
    caller = call(code, folder, "sleep 600 & : >ready")
    with contextlib.suppress(subprocess.TimeoutExpired):
        assert caller.wait(4) == 0
        return "returns"
    [server] = running_in(folder)
    server.kill()
    assert caller.wait() == 0
    return "waits"


def daemon_lives_on(code, folder):
    script = "setsid sh -c ': >ready; exec sleep 600' >/dev/null 2>&1 & cat fifo"
    os.mkfifo(folder / "fifo")
    caller = call(code, folder, script)
    keepers = keepers_of(caller)
    (folder / "fifo").write_text("")
    assert caller.wait() == 0
    wait_until(lambda: not any(map(state, keepers)))
    return yes_or_no(running_in(folder))


def extra_processes(code, folder):
    below = psutil.Process(call(code, folder, ": >ready; exec sleep 600").pid)
    return str(len(below.children(recursive=True)) - 1)


def is_the_callers_child(code, folder):
    return yes_or_no(not keepers_of(call(code, folder, THREE)))


COMMANDS = {
    "Processes left after a timeout, of 3": left_after_a_timeout,
    "Processes left after the caller is killed, of 3": left_after_the_callers_death,
    "On a timeout, the command gets TERM first": gets_term,
    "On a timeout, a shell with a foreground child runs its TERM trap": (
        runs_its_trap_beside_a_foreground_child
    ),
    "The call, after `server &` with captured output": with_a_server_on_the_pipe,
    "The daemon of a command that has exited outlives the caller": daemon_lives_on,
    "The command is the caller's own child": is_the_callers_child,
    "Extra processes for each command": extra_processes,
}


@pytest.mark.parametrize("row", table("Running a command"))
def test_running_a_command(row, tmp_path):
    def measure(column):
        (folder := tmp_path.resolve() / column.strip("`")).mkdir()
        return COMMANDS[row](CALLS[column], folder)

    with ThreadPoolExecutor(len(CALLS)) as pool:
        measured = dict(zip(CALLS, pool.map(measure, CALLS), strict=True))
    assert measured == table("Running a command")[row]


RECORDS = {
    "psutil's `create_time()`": "__import__('psutil').Process(pid).create_time()",
    "Our marker": "hp.process_marker(pid)",
}
IS_SAME = {
    "psutil's `create_time()`": "__import__('psutil').Process(pid).create_time() == stored",
    "Our marker": "hp.is_same_process(pid, stored)",
}


def step_the_clock(child):
    shift_btime(1)
    return child


def kill_and_do_not_reap(child):
    child.kill()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    return child


def reuse_the_pid(child):
    child.kill()
    child.wait()
    time.sleep(0.02)  # psutil cannot tell two starts within one tick of 10 ms apart.
    next_pid(child.pid)
    return subprocess.Popen(["sleep", "600"])


EVENTS = {
    "The clock is stepped by 1 s, and the process lives": step_the_clock,
    "The process has died, and is not yet reaped": kill_and_do_not_reap,
    "Another process has the PID": reuse_the_pid,
}


@pytest.mark.parametrize("row", table("Is it the same process?"))
def test_a_stored_identity(row, spawn):
    child, writer = subprocess.Popen(["sleep", "600"]), spawn()
    stored = {column: writer(code, pid=child.pid) for column, code in RECORDS.items()}
    assert EVENTS[row](child).pid == child.pid
    reader, is_right = spawn(), {True: "right", False: "wrong"}
    lives = EVENTS[row] is step_the_clock
    measured = {
        column: is_right[reader(code, pid=child.pid, stored=stored[column]) == lives]
        for column, code in IS_SAME.items()
    }
    assert measured == table("Is it the same process?")[row]
