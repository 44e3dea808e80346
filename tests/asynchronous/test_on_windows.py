"""What the other files test with shell scripts and handlers of TERM, which Windows lacks."""

import subprocess
from subprocess import PIPE

import anyio
import pytest

from hermes_procid import open_process, run_async
from support.commands import appends, in_the_background, python
from support.family import ample_grace, command

from .scenes import every_way, until

pytestmark = [pytest.mark.windows, pytest.mark.usefixtures("loop")]


@every_way
@pytest.mark.parametrize("moment", ["the spawn", "running", "a leftover is awaited"])
async def test_a_cancellation_waits_for_the_end_and_the_cleanup(scene, cancel, moment):
    argv = (in_the_background if "leftover" in moment else list)(command("a", "a/b"))
    options = scene.options | {"leftovers": "wait", "cleanup": appends("cleaned")}
    reports = scene.folder / "reports"

    async def at_the_moment():
        if moment == "the spawn":
            await until(scene.living)
        else:
            await until(lambda: reports.read_text().count("ready") == 2)

    with reports.open("w") as stdout:
        await cancel(lambda: run_async(argv, stdout=stdout, stderr=PIPE, **options), at_the_moment)
    assert (scene.living(), scene.has_reached("cleaned")) == ([], True)


async def test_a_cancellation_ends_a_send_that_nobody_reads(scene):
    with anyio.move_on_after(0.5) as limit:
        async with open_process(command("a"), stdin=PIPE, stdout=PIPE, **scene.options) as child:
            await child.stdin.send(bytes(1_000_000))
    assert limit.cancelled_caught and scene.living() == []


async def test_a_timeout_ends_everything_and_has_the_output_so_far(scene):
    with pytest.raises(subprocess.TimeoutExpired) as raised:
        await run_async(command("a", "a/b"), timeout=ample_grace(), stdout=PIPE, **scene.options)
    assert (raised.value.stdout.count(b"ready"), scene.living()) == (2, [])


async def test_what_is_kept_can_write_on_and_is_ended_by_stop(scene):
    code = "import os, time\nwhile not os.path.exists('moment.go'): time.sleep(0.01)\n"
    code += "print('.' * 10**6, flush=True); open('written', 'w'); time.sleep(600)"
    options = scene.options | {"stdout": PIPE, "leftovers": "keep"}
    async with open_process(in_the_background(python(code)), **options) as child:
        assert [chunk async for chunk in child.stdout] == []
    scene.release("moment")
    await scene.reached("written")
    assert (await child.stop(), child.outcome.reason, scene.living()) == (7, "exited", [])


async def test_a_send_after_a_cancelled_one_holds_no_loop_and_keeps_the_order(scene):
    code = "import os, sys, time\nwhile not os.path.exists('moment.go'): time.sleep(0.01)\n"
    code += "data = sys.stdin.buffer.read(); print(len(data), data.index(b'!'))"
    async with open_process(python(code), stdin=PIPE, stdout=PIPE, **scene.options) as child:
        with anyio.move_on_after(0.3):
            await child.stdin.send(bytes(1_000_000))
        async with anyio.create_task_group() as group:
            group.start_soon(child.stdin.send, b"!")
            await anyio.sleep(0.1)
            scene.release("moment")
        assert (await child.communicate())[0].split() == [b"1000001", b"1000000"]
