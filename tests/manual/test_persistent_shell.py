"""The recipe for a persistent shell, with a real bash on a pseudo-terminal."""

import contextlib
import signal

import pytest

from support.commands import needs_program
from support.waiting import wait_until

from .pages import load_recipe

pytestmark = [
    pytest.mark.posix("a terminal"),
    pytest.mark.usefixtures("no_leaked_processes"),
    needs_program("bash"),
    pytest.mark.any_system,
]


@pytest.fixture
def shell():
    with contextlib.closing(load_recipe("A persistent shell").Shell()) as shell:
        yield shell


def start_sleeping(shell, command):
    """Run a command whose last process is a `sleep`, and return once that has the terminal."""

    def is_sleeping():
        with contextlib.suppress(ProcessLookupError):
            return "sleep" in [each.name() for each in shell.jobs(foreground=True)]

    assert shell.run(command, timeout=0) == ("", None)
    wait_until(is_sleeping)


def status_after(shell, answer):
    """The recipe waits 5 s for the prompt, which a loaded machine may need longer for."""
    _, status = answer
    return shell.read()[1] if status is None else status


def test_it_keeps_its_state_and_takes_any_text(shell):
    long = "é" * 5000
    assert shell.run(f"cd /\nword='{long}'\nPS1='(venv) '") == ("", 0)
    assert shell.run('pwd; echo "$word"; (exit 3)') == (f"/\n{long}\n", 3)
    assert shell.run("echo 'unclosed")[1] not in (0, None)
    assert shell.run("cat <<END\na\tb!\nEND") == ("a\tb!\n", 0)


def test_a_command_can_be_answered(shell):
    assert shell.run("read -r name </dev/tty; echo hello $name", timeout=0) == ("", None)
    shell.type("you\n")
    assert shell.read() == ("hello you\n", 0)


def test_an_interrupt_ends_the_foreground_job_alone(shell):
    shell.run("sleep 600 &")
    [job] = shell.jobs()
    start_sleeping(shell, "sleep 600")
    assert shell.jobs() == [job]
    assert status_after(shell, shell.interrupt()) == 128 + signal.SIGINT
    assert shell.jobs() == [job] and shell.run("echo next") == ("next\n", 0)


def test_a_foreground_job_that_ignores_signals_can_be_ended(shell):
    shell.run("sleep 600 &")
    [job] = shell.jobs()
    start_sleeping(shell, "sh -c \"trap '' INT TERM; sleep 600; :\"")
    assert status_after(shell, shell.end_foreground()) == 128 + signal.SIGKILL
    assert shell.jobs() == [job] and shell.run("echo next") == ("next\n", 0)


@pytest.mark.linux("setsid")
def test_detached_jobs_are_listed_and_end_with_a_hang_up(shell):
    shell.run("sleep 600 & (sleep 600 &); (setsid sleep 600 &); nohup sleep 600 &>/dev/null &")
    jobs = shell.jobs()
    start_sleeping(shell, "sleep 600")
    # With TERM, bash would wait out the grace.
    assert shell.bash.stop(grace=600) == -signal.SIGHUP
    assert [job.is_alive() for job in jobs] == [False] * 4


def test_a_flood_gives_a_bounded_answer(shell):
    output, status = shell.run("head -c 1000000 /dev/zero")
    assert len(output) <= 100_000 and status == 0


def test_the_shells_own_exit_gives_its_status(shell):
    shell.run("sleep 600 &")
    assert shell.run("exit 5")[1] == 5
