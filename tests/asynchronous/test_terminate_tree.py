"""`Process.terminate_tree_async`."""

import asyncio
import contextlib
import subprocess

import anyio
import pytest

from hermes_procid import Process
from support.commands import FOREVER

from .scenes import IDLE, every_way, on_asyncio

pytestmark = pytest.mark.usefixtures("loop")


@contextlib.asynccontextmanager
async def tree(scene, script):
    options = {name: scene.options[name] for name in ("cwd", "env")}
    with subprocess.Popen(scene.script(script), **options) as child, Process(child.pid) as root:
        try:
            await scene.reached("moment")
            yield child, root
        finally:
            root.terminate_tree(0)


async def test_it_reports_and_raises_as_terminate_tree_does(sleeper):
    with Process(sleeper.pid) as process:
        with pytest.raises(ValueError, match="grace"):
            await process.terminate_tree_async(-1)
        assert (await process.terminate_tree_async(spare=[process])).terminated == []
        ending = process.terminate_tree_async(0.5)
    report = await ending
    assert sleeper.pid in report.terminated + report.killed and report.survivors == []


@pytest.mark.posix("handlers of TERM")
async def test_the_loop_runs_on_during_the_grace(scene):
    script = f"trap 'hold end; exit 7' USR1; sleep 600 & reach moment; {IDLE}"

    async def release():
        await scene.reached("end")
        scene.release("end")

    async with tree(scene, script) as (child, root), anyio.create_task_group() as group:
        group.start_soon(release)
        await root.terminate_tree_async(30, stop_signal="USR1")
        assert (child.poll(), scene.living()) == (7, [])


@pytest.mark.posix("handlers of TERM")
@every_way
async def test_a_cancellation_waits_for_the_end(scene, cancel):
    script = f"trap 'reach asked; sleep 0.1; exit 7' TERM; reach moment; {IDLE}"
    async with tree(scene, script) as (child, root):
        await cancel(lambda: root.terminate_tree_async(FOREVER), lambda: scene.reached("asked"))
        assert (child.poll(), scene.living()) == (7, [])


@pytest.mark.posix("handlers of TERM")
@on_asyncio
async def test_further_cancels_hurry_nothing(scene):
    script = f"trap 'hold end; exit 7' USR1; reach moment; {IDLE}"
    async with tree(scene, script) as (child, root):
        task = asyncio.create_task(root.terminate_tree_async(FOREVER, stop_signal="USR1"))
        await scene.reached("end")
        for _ in range(5):
            task.cancel()
            assert (await asyncio.wait([task], timeout=0.02))[1]
        scene.release("end")
        await asyncio.wait([task])
        assert task.cancelled() and (child.poll(), scene.living()) == (7, [])
