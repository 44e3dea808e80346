"""The recipe for an agent's shell, and what it shares with examples/shell_tool.py."""

import signal
import sys

import pytest

from hermes_procid import Process
from support.checkout import EXAMPLES
from support.commands import needs_program
from support.terminal import Terminal
from support.waiting import wait_until

from .pages import load_recipe, recipe

pytestmark = [
    pytest.mark.posix("a POSIX shell"),
    pytest.mark.any_system,
    pytest.mark.usefixtures("no_leaked_processes"),
]

HEADING = "An agent's shell"
# Each defines `shell(command)` for an agent.
TOOLS = {
    "recipe": f"exec({recipe(HEADING)!r}, tool := {{'__name__': ''}}); shell = tool['shell']",
    "example": f"""
import anyio, runpy
async def answer(command):
    async with runpy.run_path({str(EXAMPLES / "shell_tool.py")!r})["open_shell_tool"](len) as tool:
        return await tool.run(command)
shell = lambda command: anyio.run(answer, command)
""",
}
AGENT = """
import os, shlex, sys, termios
settings = termios.tcgetattr(0)
prompt = shlex.join([sys.executable, "-ISc", "import getpass; getpass.getpass()"])
for command in "kill 0", "kill -KILL 0", "bash --norc -ic 'sleep 0 & wait'", prompt:
    print(shell(command).splitlines()[-1])
print("unharmed:", os.tcgetpgrp(0) == os.getpgrp(), termios.tcgetattr(0) == settings)
print("heard", input())
"""


@pytest.fixture
def tool():
    tool = load_recipe(HEADING)
    yield tool
    for job in tool.jobs():
        tool.stop(job)


@needs_program("bash")
@pytest.mark.isolated
@pytest.mark.parametrize("name", TOOLS)
def test_no_command_harms_the_agent_or_its_terminal(name):
    with Terminal([sys.executable, "-c", TOOLS[name] + AGENT]) as terminal:
        terminal.type("a secret\n")
        for ending in "died of SIGTERM", "died of SIGKILL", "status 0", "status 1":
            assert ending in terminal.expect(r"\[The command .*\]")[0]
        terminal.expect("unharmed: True True")
        terminal.expect("heard a secret")
        assert terminal.popen.wait() == 0


@pytest.mark.isolated
def test_without_its_session_the_recipe_would_kill_the_agent():
    code = TOOLS["recipe"] + "; del tool['OPTIONS']['start_new_session']; shell('kill 0')"
    with Terminal([sys.executable, "-c", code]) as terminal:
        assert terminal.popen.wait() == -signal.SIGTERM


def test_a_flood_gives_a_short_answer(tool):
    answer = tool.shell("yes")
    assert len(answer) < 31_000 and "exceeded its output limit" in answer


def test_a_hog_is_ended(tool):
    tool.OPTIONS["max_memory"] = "30M"
    hog = f"'{sys.executable}' -ISc 'import time; data = b\"x\" * (60 << 20); time.sleep(600)'"
    assert "exceeded its memory limit" in tool.shell(hog)


def test_a_job_is_listed_with_its_orphans_and_logs_after_its_shell_has_exited(tool, tmp_path):
    go = tmp_path / "go"
    job = tool.start(f"(until [ -e '{go}' ]; do sleep 0.01; done; sleep 600 & echo later) &")
    assert tool.started[job][0].wait() == 0
    go.touch()
    wait_until(lambda: tool.log(job) == "later\n" and len(tool.jobs()[job]) == 1)
    with Process(*tool.jobs()[job]) as orphan:
        tool.stop(job)
        assert not orphan.is_alive()
    assert (tool.jobs(), tool.log(job)) == ({job: []}, "later\n")


def test_a_talkative_job_is_not_blocked_and_its_log_is_bounded(tool):
    job = tool.start("head -c 5000000 /dev/zero; echo done; exec sleep 600")
    wait_until(lambda: tool.log(job).endswith("done\n"))
    assert len(tool.log(job)) <= 1 << 20
