"""`AsyncProcess`: a command until its end, and what a cancellation does to it."""

import contextlib
import signal
import time
import types
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, Self

from .. import Process
from .._loops import Shield, checkpoint, see_through, sleep
from .._outcome import Outcome
from .._running import signals, start
from .._running import steps as blocking
from .._running.client import KeeperClient
from .._running.members import listing
from .._running.options import Options, seconds
from .._running.pipes import Exchange
from .._running.protocol import Cause
from .._running.steps import Steps
from .._running.stop import ask_to_stop, cause_of_interruption, interrupting, killing, stopping
from .turns import SPAWNS, STOPS

if TYPE_CHECKING:
    from .streams import Pipes
else:
    Pipes = Any  # For `typing.get_type_hints`. The real one would import anyio.

_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)
# How long `returncode` waits for a keeper that is about to answer.
_POLL_PATIENCE = 0.005


def _require_anyio() -> None:
    """It is imported only for a call, so that `help()` and `import *` work without it."""
    try:
        import anyio  # noqa: F401
    except ImportError as error:
        remedy = 'pip install "hermes-procid[async]"'
        message = f"run_async and open_process need anyio, from the extra `async`: {remedy}"
        raise ImportError(message, name="anyio") from error


class AsyncProcess:
    """A command that `open_process` has started. It belongs to one event loop.

    stdin, stdout, stderr: anyio byte streams, or None for those that are not pipes.
    """

    __class_getitem__ = classmethod(types.GenericAlias)  # type: ignore[var-annotated]

    stdin: Any = None
    stdout: Any = None
    stderr: Any = None

    def __init__(self, args: Any, pipes: Pipes) -> None:
        self.args, self._client, self._pipes = args, pipes.client, pipes

    def __repr__(self) -> str:
        outcome = self._client.outcome
        return f"<AsyncProcess: pid: {self.pid} returncode: {outcome and outcome.returncode}>"

    @property
    def pid(self) -> int:
        """The command's own PID."""
        return self._client.command().pid

    @property
    def process(self) -> Process:
        """The command, pinned. It is there even if the command has ended."""
        return self._client.process()

    @property
    def outcome(self) -> Outcome | None:
        """How the command ended and what it left. `None` until there is a status."""
        client = self._client
        if not (client.outcome or client.channel.is_idle() or client.is_inherited):
            blocking.take(client.polling(), time.monotonic() + _POLL_PATIENCE)
        return client.outcome

    @property
    def returncode(self) -> int | None:
        """The status, or `None` while the command, its leftovers' end or `cleanup` runs."""
        outcome = self.outcome
        return outcome.returncode if outcome else None

    def _status(self) -> int:
        assert self._client.outcome
        return self._client.outcome.returncode

    async def _take(self, steps: Steps, shield: Shield | None = None) -> None:
        """Without a `shield`, a cancellation drops the steps, which ends nothing."""
        waiter = self._pipes.waiter
        with contextlib.closing(steps):
            for channel, patience in steps:
                if channel is None:
                    waiting = sleep(patience)
                elif channel.is_closed:
                    waiting = checkpoint()
                else:
                    waiting = waiter.wait(channel, patience, (), ())
                await (shield.wait(waiting) if shield else waiting)

    async def wait(self) -> int:
        """Wait for the status and return it. Cancelling this ends nothing."""
        await checkpoint()
        await self._take(self._client.finishing())
        return self._status()

    async def _exchange(self, input: Any) -> Exchange:
        exchange = await self._pipes.communicate(input)
        if self._client.options.is_for_run:
            self._client.take_when_ready()
        await self._take(self._client.finishing())
        return exchange

    async def communicate(self, input: Any = None) -> tuple[Any, Any]:
        """Send `input`, read the output, and wait. Cancelling this ends and loses nothing."""
        await checkpoint()
        exchange = await self._exchange(input)
        stdout, stderr = exchange.results()
        return stdout, stderr

    async def members(self) -> list[Process]:
        """The live command and all its descendants, orphans too, oldest first.

        After the command's exit, that is what was kept. It changes nothing.
        """
        members: list[Process] = []
        await checkpoint()
        await self._take(listing(self._client, members))
        return members

    def send_signal(self, sig: int | str) -> None:
        """Send the command `sig`, a number or a name. After TERM or KILL, what it leaves ends."""
        signals.send_signal(self._client, sig)

    def terminate(self) -> None:
        """Send TERM to the command. What it leaves is ended when it exits."""
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        """Send KILL to the command. What it leaves gets TERM, the grace and KILL."""
        self.send_signal(_KILL)

    async def stop(self, grace: float | None = None) -> int:
        """End the command and all that it has started, daemons too, and return its status.

        The command gets its stop signal, the grace and KILL. What it leaves then gets TERM, the
        grace and KILL. After the command's exit, this ends what was kept. A cancellation
        propagates only after that.

        grace: Seconds before each KILL, in place of those that the command was started with.
        """
        if grace is not None:
            grace = seconds("grace", grace)

        async def stop(shield: Shield) -> None:
            await STOPS.take(shield)
            await self._take(stopping(self._client, "stop", grace), shield)

        await see_through(stop, lambda shield: self._kill_everything("stop", shield))
        return self._status()

    async def _kill_everything(self, cause: Cause, shield: Shield) -> None:
        try:
            await self._take(killing(self._client, cause), shield)
        finally:
            self._client.let_go()

    async def _end_after(self, error: BaseException) -> None:
        client = self._client
        cause = cause_of_interruption(client)

        async def stop(shield: Shield) -> None:
            await STOPS.take(shield)
            self._pipes.discard_output()
            await self._take(interrupting(client, error, cause), shield)

        async def kill(shield: Shield) -> None:
            await self._kill_everything(cause, shield)

        if isinstance(error, GeneratorExit):
            ask_to_stop(
                client, cause
            )  # The event loop may be gone, so that nothing can be awaited.
        await see_through(stop, kill, is_handling_error=True)

    async def _leave_block(self) -> None:
        self._pipes.close(self._pipes.stdin)
        self._pipes.discard_output()
        await self._take(self._client.finishing())

    def _let_go(self) -> None:
        client = self._client
        # Not before the stop, or the command could take half of its input for the whole.
        self._pipes.close_all()
        if client.is_spawned and not client.is_inherited:
            client.let_go()
        if client.options.is_for_run:
            client.channel.close()
        self._pipes.waiter.release()

    @classmethod
    @contextlib.asynccontextmanager
    async def _open(cls, options: Options, keywords: dict[str, Any]) -> AsyncIterator[Self]:
        _require_anyio()
        from .streams import Pipes

        await SPAWNS.take()
        client = KeeperClient(options, may_block=False)
        self = cls(keywords["args"], Pipes(client))
        try:
            start.spawn(client, keywords)
            self.stdin, self.stdout, self.stderr = self._pipes.take_from_child()
            await self._take(start.starting(client))
            yield self
            if not client.is_inherited:
                await self._leave_block()
        except BaseException as error:
            if client.may_be_running():
                await self._end_after(error)
            raise
        finally:
            self._let_go()
