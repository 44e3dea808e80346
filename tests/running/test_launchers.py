"""A command that has done its job keeps its daemon, though the caller dies or gives up."""

import os
import shlex
import signal
import subprocess
import time
from subprocess import DEVNULL, PIPE

import pytest

import hermes_procid as hp
from support import kernels
from support.commands import FOREVER, SLEEPS, beside_subprocess, cli_run
from support.family import Family, ample_grace, command, state, wait_until
from support.terminal import CTRL_C, Shell

pytestmark = [pytest.mark.posix("sessions and nohup"), kernels.contained]

# It exits once its caller has died, and says who its daemon and its parent are.
LAUNCHES = 'nohup sleep 600 >/dev/null 2>&1 & echo $! $PPID; read line <"$0"; exit 0'


@pytest.mark.parametrize(
    ("start", "is_launcher"),
    [
        ("subprocess.Popen(argv, stdout=PIPE)", True),
        ("hp.Popen(argv, stdout=PIPE)", True),
        ("hp.Popen(argv, stdout=PIPE, stdin=DEVNULL)", True),
        ("subprocess.Popen(hp.contained(argv), stdout=PIPE, stdin=DEVNULL)", True),
        ("hp.Popen(argv, stdout=PIPE, stdin=PIPE)", False),
        ("hp.Popen(argv, stdout=PIPE, stdin=os.openpty()[1])", False),
        ("hp.Popen(argv, stdout=PIPE, leftovers='keep')", False),
        ("subprocess.Popen(hp.contained(argv), stdout=PIPE, stdin=PIPE)", False),
    ],
)
def test_a_scripts_last_line_can_launch_a_job(spawn, follow, tmp_path, start, is_launcher):
    os.mkfifo(gate := tmp_path / "gate")
    code = f"""
        began = time.monotonic()
        child = {start}
        began, [int(word) for word in child.stdout.readline().split()]
    """
    caller = spawn()
    began, pids = caller(code, argv=["sh", "-c", LAUNCHES, str(gate)])
    job, keeper = map(follow, pids)
    caller.kill()
    with open(gate, "w"):
        pass
    wait_until(lambda: not state(keeper))
    has_lived = bool(state(job))
    if is_launcher and not has_lived and time.monotonic() - began > 2:
        pytest.skip("the machine was too slow to exit within a launcher's 2 s")
    assert has_lived == is_launcher


@beside_subprocess
def test_a_timeout_after_the_commands_exit_spares_its_daemon(module, follow, tmp_path):
    os.mkfifo(ready := tmp_path / "ready")
    daemon = shlex.join(command("daemon=setsid"))
    script = f'{daemon} >"$0" & read line <"$0"; echo $line; sleep 600 & echo job ready $!'
    with pytest.raises(subprocess.TimeoutExpired) as raised:
        module.run(["sh", "-c", script, ready], stdout=PIPE, timeout=ample_grace())
    daemon, job = map(int, raised.value.stdout.split()[2::3])
    assert state(follow(daemon))
    assert hp.is_gone(job, None) if module is hp else state(follow(job))


def test_a_typed_ctrl_c_under_the_wrapper_ends_a_scripts_background_job(follow):
    """A shell without job control has its background jobs ignore INT."""
    script = 'trap "exit 130" INT; "$@" & wait'
    with Shell() as shell:
        shell.enter(cli_run("--", "sh", "-c", script, "sh", *SLEEPS))
        job = follow(int(shell.expect(r"ready (\d+)")[1]))
        shell.type(CTRL_C)
        assert (shell.status(), state(job)) == (130, None)


@pytest.mark.parametrize(("status", "living"), [(0, ["a/server"]), (1, [])])
def test_the_server_that_a_supervised_launcher_leaves_lives_until_term(status, living):
    wrap = lambda argv: hp.supervised(argv, launcher=True, linger=0, grace=FOREVER)  # noqa: E731
    with Family("a=listen", "a/server=polite", wrap=wrap, stderr=DEVNULL) as family:
        family.tell(status)
        wait_until(lambda: "a" not in family.living())
        try:
            family.popen.wait(0.3 if living else None)
        except subprocess.TimeoutExpired:
            assert family.living() == living
            family.popen.terminate()
        assert (family.popen.wait(), family.drain()) == (143 if living else 1, ["a/server"])


def test_the_server_that_a_supervised_launcher_leaves_stops_and_continues_with_its_supervisor():
    wrap = lambda argv: hp.supervised(argv, launcher=True)  # noqa: E731
    with Family("a=listen", "a/server", wrap=wrap, process_group=0) as family:
        family.tell(0)
        wait_until(lambda: "a" not in family.living())
        family.popen.send_signal(signal.SIGTSTP)
        assert os.WIFSTOPPED(os.waitpid(family.popen.pid, os.WUNTRACED)[1])
        wait_until(lambda: family.stopped() == ["a/server"])
        family.popen.send_signal(signal.SIGCONT)
        wait_until(lambda: family.stopped() == [])


@pytest.mark.parametrize("call", ["hp.run(argv)", "asyncio.run(hp.run_async(argv))"])
def test_a_caller_that_cannot_run_has_not_taken_the_status(actor, follow, tmp_path, call):
    """It may be dying of the signal that has ended its command, whose daemon must then end too."""
    os.mkfifo(gate := tmp_path / "gate")
    script = 'nohup sleep 600 >/dev/null 2>&1 & echo $! $$ >"$0"; read line <"$0"; exit 3'
    actor.start(f"import asyncio; say({call}.returncode)", argv=["sh", "-c", script, str(gate)])
    daemon, shell = (follow(int(pid)) for pid in gate.read_text().split())
    caller = follow(actor.pid)
    # Time for the caller to say that it waits to the end.
    time.sleep(0.2)
    caller.suspend()
    wait_until(lambda: state(caller) == "stopped")
    gate.write_text("\n")
    wait_until(lambda: not state(shell))
    time.sleep(0.05)
    assert shell.status() == "zombie"
    caller.resume()
    assert (actor.hear(), bool(state(daemon))) == (3, True)
