import subprocess
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from os import PathLike
from typing import IO, Any, AnyStr, Literal, TypeAlias, TypedDict, Unpack, overload

from typing_extensions import Buffer

from ._native import Process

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
    cleanup: Iterable[_Path] | None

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

class _RunOptions(_PopenOptions, total=False):
    capture_output: bool
    timeout: float | None
    check: bool

def contained(argv: Iterable[_Path], **options: Unpack[_Options]) -> list[str]:
    """Return an argv that runs `argv` as if directly, and leaves nothing of it behind."""

class Popen(subprocess.Popen[AnyStr]):
    """A `subprocess.Popen` whose command leaves nothing behind, even if this process is killed."""

    process: Process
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
    def stop(self) -> int:
        """Send the command its stop signal, and KILL after the grace. Returns the status."""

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
) -> subprocess.CompletedProcess[str]: ...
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
) -> subprocess.CompletedProcess[str]: ...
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
) -> subprocess.CompletedProcess[str]: ...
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
) -> subprocess.CompletedProcess[str]: ...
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
) -> subprocess.CompletedProcess[bytes]: ...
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
) -> subprocess.CompletedProcess[Any]: ...
