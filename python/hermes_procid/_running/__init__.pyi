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
    max_memory: float | str | None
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

class _OutputOptions(_CallOptions, total=False):
    max_output: float | str | None

class _RunOptions(_OutputOptions, total=False):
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

class TimeoutExpired(subprocess.TimeoutExpired):
    """`subprocess.TimeoutExpired`, with the command's `outcome`.

    After a timeout of `wait` or `communicate`, which ends nothing, `outcome` is `None` unless the
    status was taken earlier.
    """

    # `None` only from `wait` and `communicate`. `Any` lets `error.outcome.reason` pass unchecked.
    outcome: Outcome | Any

class CalledProcessError(subprocess.CalledProcessError):
    """`subprocess.CalledProcessError`, with the command's `outcome`."""

    outcome: Outcome

class LimitExceededError(subprocess.SubprocessError):
    """The command exceeded `max_memory` or `max_output`, and has been ended.

    cmd: The command.
    outcome: Its `reason` names the limit, unless something else had ended the command first.
    stdout, stderr: What was captured until then. As on `TimeoutExpired`, they are bytes also in
        text mode, and `None` if there was nothing.
    """

    cmd: Any
    outcome: Outcome
    stdout: bytes | None
    stderr: bytes | None
    def __init__(
        self, cmd: Any, outcome: Outcome, stdout: bytes | None = None, stderr: bytes | None = None
    ) -> None: ...
    @property
    def output(self) -> bytes | None:
        """Another name for `stdout`, as on the errors of `subprocess`."""
    @property
    def returncode(self) -> int:
        """The command's own status."""

def contained(
    argv: Iterable[_Path],
    *,
    timeout: float | None = None,
    pidfile: _Path | None = None,
    **options: Unpack[_Options],
) -> list[str]:
    """Return an argv that runs `argv` as if directly, and leaves nothing behind by accident.

    It is for code that does its own spawning, and for exec. The PID that such code sees is a
    wrapper's, so prefer `Popen` or `open_process`.

    timeout: End the command after that many seconds. The status is then 124.
    pidfile: Hold that PID file until the end. If it is taken, the status is 125.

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

def call(args: _Args, bufsize: int = -1, **options: Unpack[_TextOptions]) -> int:
    """`subprocess.call`: run the command as `run` does, and return its status.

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

def check_call(args: _Args, bufsize: int = -1, **options: Unpack[_TextOptions]) -> int:
    """`subprocess.check_call`: like `call`, but a failure raises `CalledProcessError`.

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

class Popen(subprocess.Popen[AnyStr]):
    """A `subprocess.Popen` that leaves nothing behind by accident, even if this process is killed.

    It takes every argument of `subprocess.Popen`. `pid` is the command's own. It adds `process`,
    `outcome`, `members` and `stop`.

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
    @property
    def process(self) -> Process:
        """The command, pinned. It is there even if the command has ended."""
    @property
    def outcome(self) -> Outcome | None:
        """How the command ended and what it left. `None` until there is a status."""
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
    def members(self) -> list[Process]:
        """The live command and all its descendants, orphans too, oldest first.

        After the command's exit, that is what was kept. It changes nothing.
        """
    def send_signal(self, sig: int | str) -> None:
        """Send the command `sig`, a number or a name. After TERM or KILL, what it leaves ends."""
    def stop(self, grace: float | None = None) -> int:
        """End the command and all that it has started, daemons too, and return its status.

        The command gets its stop signal, the grace and KILL. What it leaves then gets TERM, the
        grace and KILL. After the command's exit, this ends what was kept.

        grace: Seconds before each KILL, in place of those that the command was started with.
        """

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
) -> _Completed[str]:
    """`subprocess.run`, except that nothing is left behind by accident.

    It takes every argument of `subprocess.run`, such as `input`, `capture_output`, `timeout` and
    `check`. After a timeout or an exception such as Ctrl+C, the command and all that it started
    have ended. The result and the errors have an `outcome`, which says how the command ended and
    what it left.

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
    **options: Unpack[_OutputOptions],
) -> str:
    """`subprocess.check_output`: like `check_call`, but return the command's output.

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
def check_output(
    args: _Args,
    bufsize: int = -1,
    *,
    input: str | None = None,
    text: bool | None = None,
    universal_newlines: Literal[True],
    encoding: str | None = None,
    errors: str | None = None,
    **options: Unpack[_OutputOptions],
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
    **options: Unpack[_OutputOptions],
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
    **options: Unpack[_OutputOptions],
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
    **options: Unpack[_OutputOptions],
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
    **options: Unpack[_OutputOptions],
) -> Any: ...
