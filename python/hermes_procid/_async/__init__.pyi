from contextlib import AbstractAsyncContextManager
from typing import Any, AnyStr, Generic, Literal, Unpack, overload

from anyio.abc import ByteReceiveStream, ByteSendStream
from typing_extensions import Buffer

from .._native import Process
from .._outcome import Outcome
from .._running import _Args, _Completed, _PopenOptions, _RunOptions

class AsyncProcess(Generic[AnyStr]):
    args: _Args
    stdin: ByteSendStream | None
    stdout: ByteReceiveStream | None
    stderr: ByteReceiveStream | None
    @property
    def pid(self) -> int: ...
    @property
    def process(self) -> Process: ...
    @property
    def returncode(self) -> int | None: ...
    @property
    def outcome(self) -> Outcome | None: ...
    def send_signal(self, sig: int | str) -> None: ...
    def terminate(self) -> None: ...
    def kill(self) -> None: ...
    async def wait(self) -> int: ...
    async def stop(self, grace: float | None = None) -> int: ...
    async def communicate(self, input: AnyStr | None = None) -> tuple[AnyStr, AnyStr]: ...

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
) -> _Completed[str]: ...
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
) -> AbstractAsyncContextManager[AsyncProcess[str]]: ...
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
