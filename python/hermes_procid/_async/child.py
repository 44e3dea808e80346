"""`AsyncProcess`: a command until its end, and what a cancellation does to it."""

import contextlib
import signal
import time
import types
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, Self

from .. import Process, is_gone
from .._loops import Alarm, checkpoint, see_through
from .._outcome import Outcome
from .._running import steps as blocking
from .._running.keeper import Keeper
from .._running.options import Options
from .._running.pipes import Exchange
from .._running.popen import QUARTER_SECOND
from .waits import take, take_turn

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

    def __init__(self, args: Any, pipes: Pipes) -> None:
        self.args, self._keeper, self._pipes = args, pipes.keeper, pipes
        self.stdin, self.stdout, self.stderr = pipes.streams()
        self._process: tuple[bool, Process] | None = None

    def __repr__(self) -> str:
        outcome = self._keeper.outcome
        return f"<AsyncProcess: pid: {self.pid} returncode: {outcome and outcome.returncode}>"

    @property
    def pid(self) -> int:
        """The command's own PID."""
        return self._keeper.command().pid

    @property
    def process(self) -> Process:
        """The command, pinned. It is there even if the command has ended."""
        if not self._process or self._process[0] != bool(self._keeper.outcome):
            self._process = (bool(self._keeper.outcome), self._keeper.command())
        return self._process[1]

    @property
    def outcome(self) -> Outcome | None:
        """How the command ended and what it left. `None` until there is a status."""
        keeper = self._keeper
        if not (keeper.outcome or keeper.is_inherited):
            blocking.take(keeper.polling(), time.monotonic() + _POLL_PATIENCE)
        return keeper.outcome

    @property
    def returncode(self) -> int | None:
        """The status, or `None` while the command, its leftovers' end or `cleanup` runs."""
        return outcome.returncode if (outcome := self.outcome) else None

    def _status(self) -> int:
        assert self._keeper.outcome
        if self._process and not self._process[0]:
            self._process = None  # This lets go of its descriptor.
        return self._keeper.outcome.returncode

    async def wait(self) -> int:
        """Wait for the status and return it. Cancelling this ends nothing."""
        await checkpoint()
        await take(self._keeper.finishing())
        return self._status()

    async def _exchange(self, input: Any) -> Exchange:
        exchange = await self._pipes.communicate(input)
        await take(self._keeper.finishing())
        return exchange

    async def communicate(self, input: Any = None) -> tuple[Any, Any]:
        """Send `input`, read the output, and wait. Cancelling this ends and loses nothing."""
        await checkpoint()
        stdout, stderr = (await self._exchange(input)).results()
        self._status()
        return stdout, stderr

    def send_signal(self, sig: int | str) -> None:
        """Send the command `sig`, a number or a name. After TERM or KILL, what it leaves ends."""
        self._keeper.send_signal(sig)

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

        async def stop() -> None:
            await take_turn("stop")
            await take(self._keeper.stopping(grace))

        await see_through(stop, self._kill_everything)
        return self._status()

    async def _kill_everything(self) -> None:
        try:
            await take(self._keeper.killing())
        finally:
            self._let_go()

    def _let_go(self) -> None:
        """Stop waiting for the outcome. The keeper finishes what it was asked to do."""
        keeper = self._keeper
        if not keeper.outcome:
            keeper.channel.hang_up()
            keeper.leave_to_reaper()
            keeper.settle(-_KILL)

    async def _end_after(self, error: BaseException) -> None:
        keeper = self._keeper
        # As in `subprocess`: the command has had the same Ctrl+C, and may exit by itself.
        patient_until = time.monotonic() + QUARTER_SECOND * isinstance(error, KeyboardInterrupt)

        async def stop() -> None:
            await take_turn("stop")
            with contextlib.suppress(OSError):  # Lacking a descriptor must not prevent the stop.
                self._pipes.discard_output()
            while time.monotonic() < patient_until and not is_gone(keeper.replies.command):
                await Alarm().wait(0.01)
            await take(keeper.stopping())

        if isinstance(error, GeneratorExit):
            keeper.ask_to_stop()  # The event loop may be gone, so that nothing can be awaited.
        await see_through(stop, self._kill_everything, error)

    @classmethod
    @contextlib.asynccontextmanager
    async def _open(cls, keywords: dict[str, Any], timeout: object = None) -> AsyncIterator[Self]:
        _require_anyio()
        from .streams import Pipes

        await take_turn("spawn")
        keeper = Keeper(Options(keywords, timeout), keywords, may_block=False)
        self = cls(keywords["args"], pipes := Pipes(keeper))
        try:
            await take(keeper.starting())
            yield self
            if not keeper.is_inherited:
                pipes.close(pipes.stdin)
                pipes.discard_output()
                await take(keeper.finishing())
        except BaseException as error:
            has_failed = not keeper.replies.command and keeper.child.returncode is not None
            if not (has_failed or keeper.is_inherited):
                await self._end_after(error)
            raise
        finally:
            # Not before the stop, or the command could take half of its input for the whole.
            pipes.close_all()
            if not keeper.is_inherited:
                self._let_go()
                self._status()
