import subprocess
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from os import PathLike
from typing import IO, Any, AnyStr, Literal, TypeAlias, TypedDict, Unpack, overload, type_check_only

from typing_extensions import Buffer

from .._native import Process
from .._outcome import Outcome

_Path: TypeAlias = str | bytes | PathLike[str] | PathLike[bytes]
_Args: TypeAlias = _Path | Sequence[_Path]
_File: TypeAlias = int | IO[Any] | None

class _Options(TypedDict, total=False):
    owner: str | bytes | Process | Literal[False] | None
    parent_pid: int | float | str | bytes | None
    grace: float
    stop_signal: int | str
    linger: float
    spare_detached: bool
    leftovers: Literal["auto", "keep", "wait", "end"]
    cleanup: Iterable[_Path] | None
    outcome_file: _Path | None

class _PopenOptions(_Options, total=False):
    executable: _Path | None
    stdin: _File
    stdout: _File
    stderr: _File
    preexec_fn: Callable[[], object] | None
    close_fds: bool
    shell: bool
    cwd: _Path | None
    env: Mapping[str, _Path] | Mapping[bytes, _Path] | None
    startupinfo: Any
    creationflags: int
    restore_signals: bool
    start_new_session: bool
    pass_fds: Collection[int]
    user: str | int | None
    group: str | int | None
    extra_groups: Iterable[str | int] | None
    umask: int
    pipesize: int
    process_group: int | None

class _CallOptions(_PopenOptions, total=False):
    timeout: float | None

class _RunOptions(_CallOptions, total=False):
    capture_output: bool
    check: bool

class _TextOptions(_CallOptions, total=False):
    text: bool | None
    universal_newlines: bool | None
    encoding: str | None
    errors: str | None

@type_check_only
class _Completed(subprocess.CompletedProcess[AnyStr]):
    outcome: Outcome

def contained(
    argv: Iterable[_Path],
    *,
    timeout: float | None = None,
    pidfile: _Path | None = None,
    **options: Unpack[_Options],
) -> list[str]: ...
def call(args: _Args, bufsize: int = -1, **options: Unpack[_TextOptions]) -> int: ...
def check_call(args: _Args, bufsize: int = -1, **options: Unpack[_TextOptions]) -> int: ...

class Popen(subprocess.Popen[AnyStr]):
    @property
    def process(self) -> Process: ...
    @property
    def outcome(self) -> Outcome | None: ...
    @overload
    def __init__(
        self: Popen[str],
        args: _Args,
        bufsize: int = -1,
        *,
        text: Literal[True],
        universal_newlines: bool | None = None,
        encoding: str | None = None,
        errors: str | None = None,
        **options: Unpack[_PopenOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: Popen[str],
        args: _Args,
        bufsize: int = -1,
        *,
        text: bool | None = None,
        universal_newlines: Literal[True],
        encoding: str | None = None,
        errors: str | None = None,
        **options: Unpack[_PopenOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: Popen[str],
        args: _Args,
        bufsize: int = -1,
        *,
        text: bool | None = None,
        universal_newlines: bool | None = None,
        encoding: str,
        errors: str | None = None,
        **options: Unpack[_PopenOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: Popen[str],
        args: _Args,
        bufsize: int = -1,
        *,
        text: bool | None = None,
        universal_newlines: bool | None = None,
        encoding: str | None = None,
        errors: str,
        **options: Unpack[_PopenOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: Popen[bytes],
        args: _Args,
        bufsize: int = -1,
        *,
        text: Literal[False] | None = None,
        universal_newlines: Literal[False] | None = None,
        encoding: None = None,
        errors: None = None,
        **options: Unpack[_PopenOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: Popen[Any],
        args: _Args,
        bufsize: int = -1,
        *,
        text: bool | None = None,
        universal_newlines: bool | None = None,
        encoding: str | None = None,
        errors: str | None = None,
        **options: Unpack[_PopenOptions],
    ) -> None: ...
    def send_signal(self, sig: int | str) -> None: ...
    def stop(self, grace: float | None = None) -> int: ...

@overload
def run(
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
def run(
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
def run(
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
def run(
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
def run(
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
def run(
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
def check_output(
    args: _Args,
    bufsize: int = -1,
    *,
    input: str | None = None,
    text: Literal[True],
    universal_newlines: bool | None = None,
    encoding: str | None = None,
    errors: str | None = None,
    **options: Unpack[_CallOptions],
) -> str: ...
@overload
def check_output(
    args: _Args,
    bufsize: int = -1,
    *,
    input: str | None = None,
    text: bool | None = None,
    universal_newlines: Literal[True],
    encoding: str | None = None,
    errors: str | None = None,
    **options: Unpack[_CallOptions],
) -> str: ...
@overload
def check_output(
    args: _Args,
    bufsize: int = -1,
    *,
    input: str | None = None,
    text: bool | None = None,
    universal_newlines: bool | None = None,
    encoding: str,
    errors: str | None = None,
    **options: Unpack[_CallOptions],
) -> str: ...
@overload
def check_output(
    args: _Args,
    bufsize: int = -1,
    *,
    input: str | None = None,
    text: bool | None = None,
    universal_newlines: bool | None = None,
    encoding: str | None = None,
    errors: str,
    **options: Unpack[_CallOptions],
) -> str: ...
@overload
def check_output(
    args: _Args,
    bufsize: int = -1,
    *,
    input: Buffer | None = None,
    text: Literal[False] | None = None,
    universal_newlines: Literal[False] | None = None,
    encoding: None = None,
    errors: None = None,
    **options: Unpack[_CallOptions],
) -> bytes: ...
@overload
def check_output(
    args: _Args,
    bufsize: int = -1,
    *,
    input: str | Buffer | None = None,
    text: bool | None = None,
    universal_newlines: bool | None = None,
    encoding: str | None = None,
    errors: str | None = None,
    **options: Unpack[_CallOptions],
) -> Any: ...
