"""A cancellation propagates only when everything has ended and `cleanup` has run."""

import asyncio
import contextlib
import logging
import os
import random
import signal
import subprocess
import sys
import time
from subprocess import PIPE

import anyio
import pytest

from hermes_procid import Process, open_process, run_async
from support.commands import FOREVER
from support.usage import spare_descriptors
from support.waiting import wait_until

from .scenes import IDLE, WAYS, by_cancel_scope, every_way, on_asyncio, until, with_loop

pytestmark = [pytest.mark.posix("handlers of TERM"), pytest.mark.usefixtures("loop")]

# For each moment of a command's life: a script that stays there, and further options.
# `hold end` is a clean-up that lasts until the test releases it.
SLOW_TO_END = "trap 'hold end; exit' TERM"
MOMENTS = {
    "running": (f"{SLOW_TO_END}; sleep 600 & reach moment; wait", {}),
    "leftover holds the pipe": (f"({SLOW_TO_END}; reach moment; {IDLE}) &", {}),
    "leftover is awaited": (f"({SLOW_TO_END}; reach moment; {IDLE}) &", {"leftovers": "wait"}),
    "leftover lingers": (
        f"({SLOW_TO_END}; reach moment; {IDLE}) &",
        {"leftovers": "end", "linger": FOREVER},
    ),
    "grace": (f"trap 'reach moment; hold end; exit' TERM; kill $$; {IDLE}", {}),
    "cleanup": ("", {"cleanup": "reach moment; hold end; reach cleaned"}),
}


def after_turns(count):
    async def moment():
        for _ in range(count):
            await anyio.sleep(0)

    return moment


def noting_the_end(scene, work, seen):
    """Notes what there is at the instant when the cancellation propagates."""

    async def noted():
        try:
            await work()
        except anyio.get_cancelled_exc_class():
            seen.append((scene.living(), scene.has_reached("cleaned")))
            raise

    return noted


@every_way
@pytest.mark.parametrize("moment", MOMENTS)
async def test_at_each_moment(scene, cancel, moment):
    script, options = MOMENTS[moment]
    options = scene.options | options
    options["cleanup"] = scene.script(options.get("cleanup", "reach cleaned"))
    seen, is_due = [], anyio.Event()

    async def work():
        await run_async(scene.script(script), capture_output=True, **options)

    async def at_the_moment():
        await scene.reached("moment")
        is_due.set()

    async def release():
        await is_due.wait()
        await scene.reached("end")
        for _ in range(20):
            await anyio.sleep(0)
        assert seen == []
        scene.release("end")

    async with anyio.create_task_group() as group:
        group.start_soon(release)
        await cancel(noting_the_end(scene, work, seen), at_the_moment)
    assert seen == [([], True)]


@pytest.mark.any_system
@every_way
async def test_at_each_turn_of_the_loop_from_the_call_on(scene, cancel):
    for turns in range(1, 9):
        seen = []

        async def work():
            async with open_process(scene.script("exec sleep 600"), stdout=PIPE, **scene.options):
                await anyio.sleep_forever()

        await cancel(noting_the_end(scene, work, seen), after_turns(turns))
        assert [living for living, _ in seen] == [[]]


@every_way
async def test_while_a_start_fails(cancel):
    async def work():
        with contextlib.suppress(FileNotFoundError):
            await run_async(["no-such-command"], capture_output=True)

    # An earlier test may have left a child, such as the resource tracker of multiprocessing.
    before = set(Process().children())
    for turns in range(1, 6):
        await cancel(work, after_turns(turns))
        assert set(Process().children()) <= before


async def test_without_a_free_descriptor(scene):
    with contextlib.ExitStack() as shortage, anyio.CancelScope() as scope:
        async with open_process(["sleep", "600"], stdout=PIPE, **scene.options) as child:
            shortage.enter_context(spare_descriptors(0))
            scope.cancel()
    assert (child.returncode, scene.living()) == (-signal.SIGTERM, [])


async def test_with_the_command_and_its_keeper_stopped(scene):
    with anyio.CancelScope() as scope:
        async with open_process(["sleep", "600"], **scene.options) as child:
            with child.process.parent() as keeper:
                assert keeper.send_signal("STOP") and child.process.send_signal("STOP")
            scope.cancel()
    assert (child.returncode, scene.living()) == (-signal.SIGTERM, [])


@every_way
async def test_with_full_pipes_the_command_can_still_say_goodbye(scene, cancel):
    flood = "head -c 1000000 /dev/zero"
    script = f"trap '{flood} && {flood} >&2 && exit 7' TERM; {flood} & reach moment; {IDLE}"
    children = []

    async def work():
        pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
        async with open_process(scene.script(script), **pipes, **scene.options) as child:
            children.append(child)
            await child.stdin.send(bytes(1_000_000))

    await cancel(work, lambda: until(lambda: children and scene.has_reached("moment")))
    [child] = children
    assert (child.returncode, child.outcome.reason, scene.living()) == (7, "stopped", [])


async def test_half_of_the_input_is_not_passed_off_as_the_whole(scene):
    script = "trap '' TERM; reach moment; cat >/dev/null; reach eof"
    with pytest.raises(LookupError):
        options = scene.options | {"grace": 0.1}
        async with open_process(scene.script(script), stdin=PIPE, **options) as child:
            await scene.reached("moment")
            raise LookupError
    assert (child.returncode, scene.has_reached("eof")) == (-signal.SIGKILL, False)


async def test_a_scope_that_is_cancelled_already_starts_nothing(scene):
    with anyio.CancelScope() as scope:
        scope.cancel()
        await run_async(["true"], cleanup=scene.script("reach cleaned"), **scene.options)
    assert scope.cancelled_caught and not scene.has_reached("cleaned")


async def test_a_cancel_scope_counts_once_and_the_loop_rests_meanwhile(scene):
    script = "trap 'sleep 0.3; exit 7' TERM; reach moment; sleep 600 & wait"
    with anyio.CancelScope() as scope:
        async with open_process(scene.script(script), **scene.options) as child:
            await scene.reached("moment")
            scope.cancel()
            began = time.thread_time()
    assert (scope.cancelled_caught, child.returncode) == (True, 7)
    assert time.thread_time() - began < 0.1


def saves_on_term(scene):
    return scene.script(f"trap 'hold end; reach saved; exit 7' TERM; reach moment; {IDLE}")


@on_asyncio
@pytest.mark.parametrize("failure", [None, LookupError])
async def test_a_storm_of_cancels_hurries_nothing(scene, failure):
    async def work():
        options = scene.options | {"cleanup": scene.script("reach cleaned")}
        async with open_process(saves_on_term(scene), **options):
            await scene.reached("moment")
            if failure:
                raise failure

    task = asyncio.create_task(work())
    await scene.reached("end" if failure else "moment")
    cancels_in_the_grace = 0
    while task.cancel():
        await asyncio.sleep(0)
        cancels_in_the_grace += scene.has_reached("end")
        if cancels_in_the_grace == 100:
            scene.release("end")
    assert task.cancelled() and scene.living() == []
    assert scene.has_reached("saved") and scene.has_reached("cleaned")


@on_asyncio
async def test_a_cancel_scope_around_gather_lets_each_command_save(scene):
    """anyio repeats its cancellation in each turn of the loop, and `gather` passes each one on."""
    script = f"trap 'sleep 0.1; reach saved$0; exit' TERM; reach moment$0; {IDLE}"

    async def work():
        runs = [run_async([*scene.script(script), str(it)], **scene.options) for it in range(6)]
        await asyncio.gather(*runs, return_exceptions=True)

    await by_cancel_scope(work, lambda: until(lambda: len([*scene.folder.glob("moment*")]) == 6))
    assert (len([*scene.folder.glob("saved*")]), scene.living()) == (6, [])


@every_way
async def test_cancelling_wait_alone_ends_nothing(scene, cancel):
    async with open_process(scene.script("hold moment; exit 3"), **scene.options) as child:
        await cancel(child.wait, lambda: scene.reached("moment"))
        scene.release("moment")
    assert (child.returncode, child.outcome.reason) == (3, "exited")


@every_way
async def test_a_cancelled_stop_is_seen_through(scene, cancel):
    script = "trap 'reach asked; sleep 0.05; exit 7' TERM; reach moment; sleep 600 & wait"
    async with open_process(scene.script(script), **scene.options) as child:
        await scene.reached("moment")
        await cancel(child.stop, lambda: scene.reached("asked"))
        assert (scene.living(), child.returncode) == ([], 7)


async def test_closing_an_async_generator_stops_its_command(scene):
    async def chunks():
        async with open_process(["yes"], stdout=PIPE, **scene.options) as child:
            async for chunk in child.stdout:
                yield chunk

    generator = chunks()
    assert await anext(generator)
    await generator.aclose()
    assert scene.living() == []


@pytest.mark.any_system
async def test_at_random_moments(scene, loop, caplog):
    seed = int(os.environ.get("HERMES_PROCID_SEED", "19"))
    chance = random.Random(f"{seed} {loop}")
    # Under "wait", a command that ends before its cancellation leaves nothing either.
    scripts = ["exit 3", "exec yes", "cat", "sleep 600 & sleep 600", "sleep 600 & sleep 0.005"]

    async def once(number):
        folder = scene.folder / str(number)
        folder.mkdir()
        own, cancel = type(scene)(folder), chance.choice(WAYS[loop])
        delay, argv = chance.uniform(0, 0.04), own.script(chance.choice(scripts))
        # A short grace, since a shell can lose a TERM that comes as it forks.
        options = own.options | {"leftovers": "wait", "grace": 0.2, "outcome_file": folder / "end"}
        options["cleanup"] = own.script("sleep 0.005; reach cleaned")

        async def work():
            await run_async(argv, input=bytes(200_000), capture_output=True, **options)

        await cancel(work, lambda: anyio.sleep(delay))
        assert own.living() == [], (seed, number)
        assert own.has_reached("cleaned") == own.has_reached("end"), (seed, number)

    for batch in range(0, 60, 3):
        async with anyio.create_task_group() as group:
            for number in range(batch, batch + 3):
                group.start_soon(once, number)
    assert [each for each in caplog.records if each.levelno >= logging.WARNING] == []


def test_ctrl_c_stops_the_command(scene, loop):
    script = scene.script("trap 'exit 7' TERM; sleep 600 & reach moment; wait")
    code = f"""if True:
        import {loop}, hermes_procid as hp
        async def main():
            await hp.run_async({script!r}, cleanup=["touch", "cleaned"])
        try:
            {loop}.run(main if {loop == "trio"} else main())
        except KeyboardInterrupt:
            import os
            print(os.path.exists("cleaned"), hp.Process().children())
    """
    options = {"cwd": scene.folder, "stdout": PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **options) as caller:
        wait_until(lambda: scene.has_reached("moment"))
        caller.send_signal(signal.SIGINT)
        assert caller.communicate()[0] == "True []\n"


@pytest.mark.parametrize("loop", [with_loop("trio")], indirect=True)
@pytest.mark.parametrize("call", ["run_async", "terminate_tree_async"])
def test_under_trio_a_further_ctrl_c_kills_everything(scene, loop, call):
    script = scene.script(f"trap 'reach asked' TERM; reach moment; {IDLE}")
    code = f"""if True:
        import os, subprocess, trio, hermes_procid as hp
        async def run_async():
            await hp.run_async({script!r}, grace={FOREVER})
        async def terminate_tree_async():
            child = subprocess.Popen({script!r})
            while not os.path.exists("moment"):
                await trio.sleep(0.01)
            await hp.Process(child.pid).terminate_tree_async({FOREVER})
        try:
            trio.run({call})
        except KeyboardInterrupt:
            print(hp.Process().children())
    """
    options = {"cwd": scene.folder, "stdout": PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **options) as caller:
        for moment in ("moment", "asked") if call == "run_async" else ("asked",):
            wait_until(lambda moment=moment: scene.has_reached(moment))
            caller.send_signal(signal.SIGINT)
        assert caller.communicate()[0] == "[]\n"
