"""examples/shell_tool.py. tests/manual/test_agents_shell.py runs it on a terminal."""

import subprocess
import sys
import types

import anyio
import pytest

from support.checkout import EXAMPLES
from support.family import ample_grace
from support.waiting import wait_until

from .scenes import until

pytestmark = pytest.mark.posix("a POSIX shell")

SOURCE = (EXAMPLES / "shell_tool.py").read_text("utf-8")
example = types.ModuleType("shell_tool")
exec(SOURCE, vars(example))


def in_scene(scene, script):
    return f"cd '{scene.folder}'; {scene.PRELUDE} {script}"


async def test_output_is_shown_as_it_comes(loop, scene):
    # The two bytes of é come apart.
    command = in_scene(scene, "printf 'a\\303'; hold moment; printf '\\251' >&2; exit 3")
    shown = []

    async def release():
        await until(lambda: shown == ["a"])
        scene.release("moment")

    async with example.open_shell_tool(shown.append) as tool, anyio.create_task_group() as group:
        group.start_soon(release)
        answer = await tool.run(command)
    assert (shown, answer) == (["a", "é"], "aé\n[The command exited with status 3.]")


async def test_the_model_is_told_what_a_timeout_ended(loop):
    async with example.open_shell_tool(len) as tool:
        answer = await tool.run("echo so far; sleep 600 & wait", timeout=ample_grace())
    assert answer.startswith("so far\n") and "Timed out" in answer
    assert "sleep (" in answer and "was terminated" in answer


async def test_a_flood_is_stopped_and_gives_a_short_answer(loop):
    async with example.open_shell_tool(len) as tool:
        answer = await tool.run("yes")
    assert len(answer) < 31_000 and "Too much output" in answer


async def test_a_hog_is_ended(loop, monkeypatch):
    monkeypatch.setattr(example, "MAX_MEMORY", "30M")
    hog = f"'{sys.executable}' -ISc 'import time; data = b\"x\" * (60 << 20); time.sleep(600)'"
    async with example.open_shell_tool(len) as tool:
        assert "exceeded its memory limit" in await tool.run(hog)


async def test_a_job_is_listed_and_read_with_what_it_starts_later(loop, scene):
    shown = []
    async with example.open_shell_tool(shown.append) as tool:
        # More than a pipe holds, so the job would block if nobody read on.
        job = "hold start; sleep 600 & head -c 200000 /dev/zero; echo ready"
        assert "This is now job 1" in await tool.run(in_scene(scene, f"({job}) &"))
        scene.release("start")
        await until(lambda: tool.log(1).endswith("ready\n"))
        while await tool.jobs() != {1: ["sleep"]}:
            await anyio.sleep(0.01)
        await tool.stop(1)
        assert await tool.jobs() == {} and len(tool.log(1)) == example.LOG_LENGTH
    assert shown == []


async def test_leaving_the_block_ends_the_jobs(loop):
    async with example.open_shell_tool(len) as tool:
        await tool.run("sleep 600 &")
        assert list(await tool.jobs()) == [1]
    assert await tool.jobs() == {}


def test_a_job_ends_with_the_agent(scene):
    code = f"""{SOURCE}
async def main():
    async with open_shell_tool(len) as tool:
        print(await tool.run("sleep 600 &"), flush=True)
        input()

anyio.run(main)
"""
    options = {"env": scene.options["env"], "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=scene.folder, **options) as agent:
        assert b"still running" in agent.stdout.readline() + agent.stdout.readline()
        wait_until(lambda: "sleep" in scene.living())
        agent.kill()
    wait_until(lambda: not scene.living())
