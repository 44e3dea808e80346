"""An agent's shell tool, for asyncio or trio on POSIX. It needs anyio 4.7 or later.

    async with open_shell_tool(show=print) as tool:
        answer = await tool.run("npm run dev &")

Such a job lives on until it is stopped, the block is left, or the agent ends, even by SIGKILL.
"""

import codecs
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from subprocess import DEVNULL, STDOUT

import anyio
from anyio.abc import TaskGroup

from hermes_procid import AsyncProcess, open_process

MAX_MEMORY = "4G"
MAX_OUTPUT = 10 << 20  # A command that prints more bytes than this is stopped.
LOG_LENGTH = 30_000  # The model gets this many characters from the end of the output.


class Log:
    """Reads a command's pipe for as long as its jobs hold it, and keeps the end of the text."""

    def __init__(self, pipe: int, on_text: Callable[[str], object]) -> None:
        os.set_blocking(pipe, False)
        self.pipe = pipe
        self.on_text: Callable[[str], object] | None = on_text
        self.text = ""
        self.size = 0
        self.has_ended = False
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def catch_up(self) -> None:
        """Take all that is in the pipe now."""
        if self.has_ended:
            return
        try:
            chunk = os.read(self.pipe, 1 << 20)
        except BlockingIOError:
            return
        self.has_ended = not chunk
        self.size += len(chunk)
        text = self.decoder.decode(chunk, final=self.has_ended)
        self.text = (self.text + text)[-LOG_LENGTH:]
        if text and self.on_text:
            self.on_text(text)

    async def follow(self) -> None:
        try:
            while not self.has_ended:
                await anyio.wait_readable(self.pipe)
                self.catch_up()
        finally:
            self.has_ended = True
            os.close(self.pipe)


class ShellTool:
    def __init__(self, readers: TaskGroup, show: Callable[[str], object]) -> None:
        self._readers = readers
        self._show = show
        self._jobs: dict[int, tuple[AsyncProcess[bytes], Log]] = {}
        self._last_job = 0

    async def run(self, command: str, timeout: float = 120) -> str:
        """Return the output, how the command ended and what it left, for the model."""
        limit = anyio.move_on_after(timeout)

        def on_text(text: str) -> None:
            self._show(text)
            if log.size > MAX_OUTPUT:
                limit.cancel()

        # The pipe is ours, since `child.stdout` would drop what a job prints after the command.
        reader, writer = os.pipe()
        log = Log(reader, on_text)
        self._readers.start_soon(log.follow)
        note = ""
        try:
            async with open_process(
                command,
                shell=True,
                stdin=DEVNULL,
                stdout=writer,
                stderr=STDOUT,
                # So `kill 0` misses the agent, and a password prompt finds no terminal.
                start_new_session=True,
                leftovers="keep",
                max_memory=MAX_MEMORY,
            ) as child:
                with limit:
                    await child.wait()
                if limit.cancelled_caught:
                    await child.stop()
                    has_flooded = log.size > MAX_OUTPUT
                    note = "Too much output. " if has_flooded else f"Timed out after {timeout} s. "
            log.catch_up()
        finally:
            log.on_text = None
            os.close(writer)
        if await child.members():
            self._last_job += 1
            self._jobs[self._last_job] = child, log
            note += f"This is now job {self._last_job}. "
        return f"{log.text}\n[{note}{child.outcome}]"

    async def jobs(self) -> dict[int, list[str]]:
        """The names of the processes that each job has now."""
        running: dict[int, list[str]] = {}
        for job, (child, _) in list(self._jobs.items()):
            for member in await child.members():
                with member, contextlib.suppress(ProcessLookupError):
                    name = member.name()
                    running.setdefault(job, []).append(name)
        return running

    def log(self, job: int) -> str:
        """The end of a job's output, also after the job has ended."""
        _, log = self._jobs[job]
        log.catch_up()
        return log.text

    async def stop(self, job: int) -> str:
        """End a job, with all that it has started since, and say what was ended."""
        child, _ = self._jobs[job]
        await child.stop()
        return str(child.outcome)

    async def stop_all(self) -> None:
        async with anyio.create_task_group() as stops:
            for job in self._jobs:
                stops.start_soon(self.stop, job)


@contextlib.asynccontextmanager
async def open_shell_tool(show: Callable[[str], object]) -> AsyncIterator[ShellTool]:
    """`show` gets each command's output as it comes."""
    async with anyio.create_task_group() as readers:
        tool = ShellTool(readers, show)
        try:
            yield tool
        finally:
            with anyio.CancelScope(shield=True):
                await tool.stop_all()
            readers.cancel_scope.cancel()
