"""Commands that a test can hold at any moment of their life, and the ways to cancel a task."""

import asyncio
import contextlib
import sys

import anyio
import psutil
import pytest

from hermes_procid import find_tagged, tagged_env
from support.commands import FOREVER
from support.target import MACOS
from support.waiting import PATIENCE

IDLE = "while :; do sleep 0.01; done"


def with_loop(loop, *others):
    """A test's parameters. One loop is enough for a second system's supervisor."""
    return pytest.param(loop, *others, marks=[] if loop == "asyncio" else pytest.mark.any_system)


on_asyncio = pytest.mark.parametrize(
    "loop", [*map(with_loop, ["asyncio", "uvloop"])], indirect=True
)


async def until(condition):
    with anyio.fail_after(PATIENCE):
        while not condition():
            await anyio.sleep(0.002)


class Scene:
    """Shell scripts in a folder. `reach NAME` marks a moment, and `hold NAME` also waits there."""

    PRELUDE = """
        reach() { : > "$1"; }
        hold() { reach "$1"; until [ -e "$1.go" ]; do sleep 0.01; done; }
    """

    def __init__(self, folder):
        self.folder, self.tag = folder, str(folder)
        self.options = {"cwd": folder, "env": tagged_env(self.tag), "grace": FOREVER}

    def script(self, text):
        return ["sh", "-c", self.PRELUDE + text]

    def has_reached(self, name):
        return (self.folder / name).exists()

    async def reached(self, name):
        await until(lambda: self.has_reached(name))

    def release(self, name):
        (self.folder / f"{name}.go").touch()

    def living(self):
        """The names of the scene's processes, but for our supervisors."""
        if MACOS:  # It hides the tag of a shell, so the folder stands in for that.
            found = [process.info for process in psutil.process_iter(["name", "cwd"])]
            names = [each["name"] for each in found if each["cwd"] == str(self.folder)]
            return [name for name in names if name != "hermes-procid"]
        names = []
        for process in find_tagged(self.tag):
            with process, contextlib.suppress(ProcessLookupError):
                names.append(process.name())
        return names


# Each way runs `work()`, cancels it once `moment()` has returned, and returns when it has ended.


async def by_task_cancel(work, moment):
    task = asyncio.create_task(work())
    await moment()
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


async def by_timeout(work, moment):
    async def expire():
        await moment()
        limit.reschedule(0)

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None) as limit:
            trigger = asyncio.create_task(expire())
            try:
                await work()
            finally:
                trigger.cancel()


class SiblingError(Exception):
    pass


async def by_task_group(work, moment):
    async def fail():
        await moment()
        raise SiblingError

    with pytest.RaisesGroup(SiblingError):
        if is_trio():
            async with anyio.create_task_group() as group:
                group.start_soon(work)
                group.start_soon(fail)
        else:
            async with asyncio.TaskGroup() as group:
                group.create_task(work())
                group.create_task(fail())


async def by_cancel_scope(work, moment):
    async with anyio.create_task_group() as group:
        group.start_soon(work)
        await moment()
        group.cancel_scope.cancel()


def is_trio():
    return "trio" in sys.modules and sys.modules["trio"].lowlevel.in_trio_task()


WAYS = {
    "asyncio": [by_task_cancel, by_timeout, by_task_group, by_cancel_scope],
    "trio": [by_task_group, by_cancel_scope],
}
WAYS["uvloop"] = WAYS["asyncio"]
every_way = pytest.mark.parametrize(
    ("loop", "cancel"),
    [with_loop(loop, way) for loop in WAYS for way in WAYS[loop]],
    indirect=["loop"],
)
