"""examples/shell_tool.py."""

import runpy
import subprocess
import sys

import anyio
import pytest

from support.checkout import EXAMPLES
from support.family import ample_grace
from support.waiting import wait_until

from .scenes import until

pytestmark = pytest.mark.posix("a POSIX shell")

EXAMPLE = str(EXAMPLES / "shell_tool.py")
ShellTool = runpy.run_path(EXAMPLE)["ShellTool"]


async def test_output_is_shown_as_it_comes(loop, scene):
    # The two bytes of é come apart.
    command = (
        f"cd '{scene.folder}'; {scene.PRELUDE} printf 'a\\303'; hold moment; printf '\\251' >&2"
    )
    shown = []

    async def release():
        await until(lambda: shown == ["a"])
        scene.release("moment")

    async with anyio.create_task_group() as group:
        group.start_soon(release)
        answer = await ShellTool(shown.append).run(command + "; exit 3")
    assert (shown, answer) == (["a", "é"], "aé\n[The command exited with status 3.]")


async def test_the_model_is_told_what_a_timeout_ended(loop):
    answer = await ShellTool(len).run("echo so far; sleep 600 & wait", timeout=ample_grace())
    assert answer.startswith("so far\n") and "Timed out" in answer
    assert "sleep (" in answer and "was terminated" in answer


async def test_a_job_is_listed_until_it_is_stopped(loop):
    tool = ShellTool(len)
    answer = await tool.run("sleep 600 &")
    [(job, names)] = tool.jobs().items()
    assert len(names) == 1 and f"job {job}" in answer and "is still running" in answer
    assert "was terminated" in await tool.stop(job) and tool.jobs() == {}


def test_a_job_ends_with_the_agent(scene):
    code = f"""if True:
        import asyncio, runpy
        tool = runpy.run_path({EXAMPLE!r})["ShellTool"](len)
        print(asyncio.run(tool.run("sleep 600 &")), flush=True)
        input()
    """
    options = {"env": scene.options["env"], "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=scene.folder, **options) as agent:
        assert b"still running" in agent.stdout.readline() + agent.stdout.readline()
        wait_until(lambda: "sleep" in scene.living())
        agent.kill()
    wait_until(lambda: not scene.living())
