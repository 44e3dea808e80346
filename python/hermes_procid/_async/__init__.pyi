from contextlib import AbstractAsyncContextManager
from typing import Any, AnyStr, Generic, Literal, Unpack, overload

from anyio.abc import ByteReceiveStream, ByteSendStream
from typing_extensions import Buffer

from .._native import Process
from .._outcome import Outcome
from .._running import _Args, _Completed, _PopenOptions, _RunOptions

class AsyncProcess(Generic[AnyStr]):
    """A command that `open_process` has started. It belongs to one event loop.

    stdin, stdout, stderr: anyio byte streams, or None for those that are not pipes.
    """

    args: _Args
    stdin: ByteSendStream | None
    stdout: ByteReceiveStream | None
    stderr: ByteReceiveStream | None
    @property
    def pid(self) -> int:
        """The command's own PID."""
    @property
    def process(self) -> Process:
        """The command, pinned. It is there even if the command has ended."""
    @property
    def returncode(self) -> int | None:
        """The status, or `None` while the command, its leftovers' end or `cleanup` runs."""
    @property
    def outcome(self) -> Outcome | None:
        """How the command ended and what it left. `None` until there is a status."""
    def send_signal(self, sig: int | str) -> None:
        """Send the command `sig`, a number or a name. After TERM or KILL, what it leaves ends."""
    def terminate(self) -> None:
        """Send TERM to the command. What it leaves is ended when it exits."""
    def kill(self) -> None:
        """Send KILL to the command. What it leaves gets TERM, the grace and KILL."""
    async def wait(self) -> int:
        """Wait for the status and return it. Cancelling this ends nothing."""
    async def members(self) -> list[Process]:
        """The live command and all its descendants, orphans too, oldest first.

        After the command's exit, that is what was kept. It changes nothing.
        """
    async def stop(self, grace: float | None = None) -> int:
        """End the command and all that it has started, daemons too, and return its status.

        The command gets its stop signal, the grace and KILL. What it leaves then gets TERM, the
        grace and KILL. After the command's exit, this ends what was kept. A cancellation
        propagates only after that.

        grace: Seconds before each KILL, in place of those that the command was started with.
        """
    async def communicate(self, input: AnyStr | None = None) -> tuple[AnyStr, AnyStr]:
        """Send `input`, read the output, and wait. Cancelling this ends and loses nothing."""

@overload
async def run_async(
    args: _Args,
    bufsize: int = -1,
    *,
    input: str | None = None,
    text: Literal[True],
    universal_newlines: bool | None = None,
    encoding: str | None = None,
    errors: str | None = None,
    **options: Unpack[_RunOptions],
) -> _Completed[str]:
    """`run` for asyncio, uvloop and trio, with the same arguments, result and errors.

    It takes every argument of `subprocess.run`. A cancellation stops the command, and propagates
    once all that it started has ended and `cleanup` has run. It needs anyio, from the extra
    `async`.

    max_output: If the captured streams together exceed this size, end the command and raise
        `LimitExceededError`. It is a number of bytes, or text such as "1M".

    It also takes `owner`, `parent_pid`, `grace`, `stop_signal`, `linger`, `leftovers`,
    `spare_detached`, `cleanup`, `max_memory` and `outcome_file`.

    owner: A marker or `Process` whose death ends the command. By default that is this process.
        False follows nobody.
    parent_pid: In place of `owner`, the PID that should be the supervisor's parent.
    grace: Seconds between a request to end and KILL (3).
    stop_signal: The request to end, as a number or a name (TERM).
    linger: Seconds to end by itself before any signal, as after the owner's death (2).
    leftovers: What becomes of the processes that the command leaves when it exits by itself.
        "auto": they end with the owner, but daemons live on. This is the default.
        "keep": they end with the owner, daemons too. Captured pipes are not read to their EOF.
        "wait": they count as the command.
        "end": they are ended now.
    spare_detached: Never end a descendant that has left the command's session (False).
    cleanup: An argv that is run once when the command has ended, whatever the cause.
    max_memory: Kill the command and all its descendants if together they use more memory than
        this. It is a number of bytes, or text such as "512M" or "1.5 GiB".
    outcome_file: A path that gets the `Outcome` as JSON. `Outcome.read` loads it.
    """

@overload
async def run_async(
    args: _Args,
    bufsize: int = -1,
    *,
    input: str | None = None,
    text: bool | None = None,
    universal_newlines: Literal[True],
    encoding: str | None = None,
    errors: str | None = None,
    **options: Unpack[_RunOptions],
) -> _Completed[str]: ...
@overload
async def run_async(
    args: _Args,
    bufsize: int = -1,
    *,
    input: str | None = None,
    text: bool | None = None,
    universal_newlines: bool | None = None,
    encoding: str,
    errors: str | None = None,
    **options: Unpack[_RunOptions],
) -> _Completed[str]: ...
@overload
async def run_async(
    args: _Args,
    bufsize: int = -1,
    *,
    input: str | None = None,
    text: bool | None = None,
    universal_newlines: bool | None = None,
    encoding: str | None = None,
    errors: str,
    **options: Unpack[_RunOptions],
) -> _Completed[str]: ...
@overload
async def run_async(
    args: _Args,
    bufsize: int = -1,
    *,
    input: Buffer | None = None,
    text: Literal[False] | None = None,
    universal_newlines: Literal[False] | None = None,
    encoding: None = None,
    errors: None = None,
    **options: Unpack[_RunOptions],
) -> _Completed[bytes]: ...
@overload
async def run_async(
    args: _Args,
    bufsize: int = -1,
    *,
    input: str | Buffer | None = None,
    text: bool | None = None,
    universal_newlines: bool | None = None,
    encoding: str | None = None,
    errors: str | None = None,
    **options: Unpack[_RunOptions],
) -> _Completed[Any]: ...
@overload
def open_process(
    args: _Args,
    bufsize: int = -1,
    *,
    text: Literal[True],
    universal_newlines: bool | None = None,
    encoding: str | None = None,
    errors: str | None = None,
    **options: Unpack[_PopenOptions],
) -> AbstractAsyncContextManager[AsyncProcess[str]]:
    """`Popen` for asyncio, uvloop and trio: `async with open_process(args) as child`.

    It takes every argument of `subprocess.Popen`. Leaving the block closes stdin, discards the
    output that is still unread, and waits. After an exception or a cancellation, it stops the
    command and waits until everything has ended. It needs anyio, from the extra `async`.

    It also takes `owner`, `parent_pid`, `grace`, `stop_signal`, `linger`, `leftovers`,
    `spare_detached`, `cleanup`, `max_memory` and `outcome_file`.

    owner: A marker or `Process` whose death ends the command. By default that is this process.
        False follows nobody.
    parent_pid: In place of `owner`, the PID that should be the supervisor's parent.
    grace: Seconds between a request to end and KILL (3).
    stop_signal: The request to end, as a number or a name (TERM).
    linger: Seconds to end by itself before any signal, as after the owner's death (2).
    leftovers: What becomes of the processes that the command leaves when it exits by itself.
        "auto": they end with the owner, but daemons live on. This is the default.
        "keep": they end with the owner, daemons too. Captured pipes are not read to their EOF.
        "wait": they count as the command.
        "end": they are ended now.
    spare_detached: Never end a descendant that has left the command's session (False).
    cleanup: An argv that is run once when the command has ended, whatever the cause.
    max_memory: Kill the command and all its descendants if together they use more memory than
        this. It is a number of bytes, or text such as "512M" or "1.5 GiB".
    outcome_file: A path that gets the `Outcome` as JSON. `Outcome.read` loads it.
    """

@overload
def open_process(
    args: _Args,
    bufsize: int = -1,
    *,
    text: bool | None = None,
    universal_newlines: Literal[True],
    encoding: str | None = None,
    errors: str | None = None,
    **options: Unpack[_PopenOptions],
) -> AbstractAsyncContextManager[AsyncProcess[str]]: ...
@overload
def open_process(
    args: _Args,
    bufsize: int = -1,
    *,
    text: bool | None = None,
    universal_newlines: bool | None = None,
    encoding: str,
    errors: str | None = None,
    **options: Unpack[_PopenOptions],
) -> AbstractAsyncContextManager[AsyncProcess[str]]: ...
@overload
def open_process(
    args: _Args,
    bufsize: int = -1,
    *,
    text: bool | None = None,
    universal_newlines: bool | None = None,
    encoding: str | None = None,
    errors: str,
    **options: Unpack[_PopenOptions],
) -> AbstractAsyncContextManager[AsyncProcess[str]]: ...
@overload
def open_process(
    args: _Args,
    bufsize: int = -1,
    *,
    text: Literal[False] | None = None,
    universal_newlines: Literal[False] | None = None,
    encoding: None = None,
    errors: None = None,
    **options: Unpack[_PopenOptions],
) -> AbstractAsyncContextManager[AsyncProcess[bytes]]: ...
@overload
def open_process(
    args: _Args,
    bufsize: int = -1,
    *,
    text: bool | None = None,
    universal_newlines: bool | None = None,
    encoding: str | None = None,
    errors: str | None = None,
    **options: Unpack[_PopenOptions],
) -> AbstractAsyncContextManager[AsyncProcess[Any]]: ...
