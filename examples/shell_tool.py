"""An agent's shell tool, for asyncio or trio. It needs `hermes-procid[async]`.

A job such as `npm run dev &` lives on until it is stopped or the agent ends, even by SIGKILL.
"""

import codecs
from collections.abc import Callable
from subprocess import DEVNULL, PIPE, STDOUT

import anyio

from hermes_procid import AsyncProcess, is_gone, open_process


class ShellTool:
    def __init__(self, show: Callable[[str], object]) -> None:
        self.show = show  # Gets the output as it comes.
        self.children: dict[int, AsyncProcess] = {}

    async def run(self, command: str, timeout: float = 120) -> str:
        """Return the output, how the command ended and what it left, for the model."""
        decoder, output, note = codecs.getincrementaldecoder("utf-8")("replace"), "", ""
        streams = {"stdin": DEVNULL, "stdout": PIPE, "stderr": STDOUT}
        async with open_process(command, shell=True, leftovers="keep", **streams) as child:
            with anyio.move_on_after(timeout) as limit:
                async for chunk in child.stdout:
                    self.show(text := decoder.decode(chunk))
                    output = (output + text)[-30_000:]
                await child.wait()
            if limit.cancelled_caught:
                await child.stop()
                note = f"Timed out after {timeout} s. "
        if any(each.fate == "running" for each in child.outcome.leftovers):
            self.children[child.pid] = child
            note = f"This is now job {child.pid}. "
        return f"{output}\n[{note}{child.outcome}]"

    def jobs(self) -> dict[int, list[str]]:
        """The names of each job's processes that still run."""
        left = {job: child.outcome.leftovers for job, child in self.children.items()}
        names = {job: [it.name for it in left[job] if not is_gone(it.marker)] for job in left}
        return {job: running for job, running in names.items() if running}

    async def stop(self, job: int) -> str:
        """End a job, with all that it has started since, and say what was ended."""
        await (child := self.children.pop(job)).stop()
        return " ".join(map(str, child.outcome.leftovers)) or "It had already ended."
