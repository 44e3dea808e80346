import sys
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Literal, Self, TypeAlias, final

from typing_extensions import deprecated

from ._process import _Absent

_Pid: TypeAlias = int | float | str | bytes
_Address: TypeAlias = tuple[_Mailbox, int]
_Reason: TypeAlias = Literal[
    "invalid_pid",
    "bad_marker",
    "witness_held",
    "witness_free",
    "rebooted",
    "other_system",
    "other_namespace",
    "exited",
    "no_marker",
    "reused",
    "match",
    "start_time_match",
    "clock_drift",
    "unreadable",
]

__version__: str

@final
class Verdict:
    """Alive, gone or unknown, and the reason."""

    @property
    def alive(self) -> bool:
        """True only on proof that the process is still there."""
    @property
    def gone(self) -> bool:
        """True only on proof that the process has ended."""
    @property
    def unknown(self) -> bool:
        """True if neither could be proved."""
    @property
    def reason(self) -> _Reason:
        """Why, in one word, such as "match", "reused" or "other_namespace"."""
    @property
    def state(self) -> Literal["alive", "gone", "unknown"]:
        """One of the words "alive", "gone" and "unknown"."""
    # Not `NoReturn`, after which a type checker would silently skip the rest of the block.
    @deprecated("it raises TypeError: test .alive, .gone or .unknown")
    def __bool__(self) -> bool: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

class UnverifiedProcessError(OSError):
    """The process may or may not be the one that was meant. `verdict` says why."""

    verdict: Verdict

class InvalidPidError(UnverifiedProcessError, ValueError):
    """No process can have the PID that was given to `Process`."""

class AlreadyRunningError(OSError):
    """Another process holds the PID file. `pid` is its PID, or None if that is not known here."""

    pid: int | None

@final
class Watch:
    """Follows a process until it is gone or `cancel` is called, even if this object is dropped."""

    @property
    def active(self) -> bool:
        """True until it fires or is cancelled. False in a forked child."""
    @property
    def fired(self) -> bool:
        """True once the watch has seen that the process is gone."""
    def wait(self, timeout: float | None = None) -> bool:
        """Wait while it is active, for at most `timeout` seconds, and return `fired`."""
    def cancel(self) -> None:
        """Stop watching, and call off a forced exit that is pending."""
    def _wait(self, timeout: object) -> bool: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class TreeReport:
    """What `terminate_tree` did: three disjoint lists of PIDs."""

    @property
    def terminated(self) -> list[int]:
        """Those that ended within the grace."""
    @property
    def killed(self) -> list[int]:
        """Those that ended after KILL."""
    @property
    def survivors(self) -> list[int]:
        """Those that could not be ended."""
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class Process:
    """Whoever has `pid` now. It never means another process, even after its PID is reused."""

    def __new__(cls, pid: _Pid | _Absent = ...) -> Self: ...
    @staticmethod
    def from_marker(pid: object, marker: object = ...) -> Process:
        """The process that `marker` was taken from, only if `check` gives the reason `match`.

        The marker may be given without `pid`. Gone raises `ProcessLookupError`, and any other
        verdict raises `UnverifiedProcessError`.
        """
    @property
    def pid(self) -> int:
        """Its PID, which another process may have once this one has ended."""
    @property
    def marker(self) -> str:
        """Its identity, as `process_marker` gives it."""
    def is_alive(self) -> bool:
        """False once it has ended, also as a zombie. Doubt raises `UnverifiedProcessError`."""
    def wait_gone(self, timeout: float | None = None) -> bool:
        """Wait at most `timeout` seconds, and return whether it has ended. It is not reaped."""
    def wait_gone_async(self) -> Coroutine[Any, Any, bool]:
        """Return True once it has ended, under asyncio or trio. All waits share one thread."""
    def on_exit(self, callback: Callable[[], object]) -> Watch:
        """Call `callback` once it has ended. All such callbacks share one background thread."""
    def send_signal(self, sig: int | str) -> bool:
        """Send `sig` to this process and never to another. False if it had ended.

        `sig` is a number, or a name in any case, with or without SIG.
        """
    def terminate_tree(
        self,
        grace: float = 3.0,
        *,
        stop_signal: int | str | None = None,
        spare: Iterable[Process] = (),
    ) -> TreeReport:
        """End it and all its descendants, and return once they have ended.

        grace: Seconds between TERM and KILL.
        stop_signal: The process itself gets this signal and a grace first.
        spare: Processes to leave alone, with their descendants.
        """
    def terminate_tree_async(
        self,
        grace: float = 3.0,
        *,
        stop_signal: int | str | None = None,
        spare: Iterable[Process] = (),
    ) -> Coroutine[Any, Any, TreeReport]:
        """`terminate_tree` for asyncio and trio. A cancellation propagates once the tree has ended.

        grace: Seconds between TERM and KILL. Only a `KeyboardInterrupt` cuts them short.
        stop_signal: The process itself gets this signal and a grace first.
        spare: Processes to leave alone, with their descendants.
        """
    def children(self, recursive: bool = False) -> list[Process]:
        """Its live children or, with `recursive`, all its live descendants, parents first."""
    def parent(self) -> Process | None:
        """Its live parent. None if it has none in this PID namespace, or has ended itself."""
    def name(self) -> str:
        """The program's name, for a log."""
    def cmdline(self) -> list[str]:
        """Its arguments, as `os.fsdecode` gives them."""
    def close(self) -> None:
        """Free the descriptor. Methods then raise `ValueError`; watches go on."""
    def _watch(self, address: _Address) -> Watch: ...
    def _share(self) -> Process: ...
    def _is_stopped(self) -> bool: ...
    @staticmethod
    def _open(pid: object) -> Process: ...
    @staticmethod
    def _from_record(pid: object, marker: object) -> Process: ...
    @staticmethod
    def _from_marker_alone(marker: object) -> Process: ...
    @staticmethod
    def _reported(marker: str) -> Process: ...
    def _wait_gone(self, timeout: object) -> bool: ...
    def _send_signal(self, sig: object) -> bool: ...
    @staticmethod
    def _restore(marker: str) -> Process: ...
    @staticmethod
    def _terminate_trees(
        roots: list[Process],
        grace: object,
        stop_signal: object,
        spare: list[Process],
        hurry: _Hurry | None = None,
    ) -> TreeReport: ...
    def _children(self, recursive: bool) -> list[Process]: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class _Hurry:
    def __new__(cls) -> Self: ...
    def set(self) -> None: ...

@final
class _Mailbox:
    def withdraw(self, token: int) -> None: ...
    def take(self) -> tuple[int, bool]: ...

@final
class _PidFileSlot:
    def __new__(cls) -> Self: ...
    def acquire(self, path: str, timeout: object) -> None: ...
    def release(self) -> bool: ...

@final
class _ReplyLog:
    def __new__(cls) -> Self: ...
    def count(self, kind: str) -> int: ...
    def latest(self, kind: str) -> Any: ...

def _stable_start_time(pid: object) -> int: ...
def _process_marker(pid: object, witness: str | None) -> str: ...
def _check(pid: object, marker: object, witness: str | None) -> Verdict: ...
def _check_alone(marker: object, witness: str | None) -> Verdict: ...
def _is_same_process(pid: object, marker: object) -> bool: ...
def _watch_owner(
    address: _Address | None,
    owner: object,
    parent_pid: object,
    grace: object,
    exit_code: int,
    tree: bool,
) -> tuple[Watch, str | None]: ...
def _owner_options(owner: object, parent_pid: object) -> list[str]: ...
def _seconds_word(name: str, seconds: object) -> str: ...
def _signal_word(name: str, signal: object) -> str: ...
def _size(name: str, text: str) -> int: ...
def _pid_file_holder(path: str) -> Process | None: ...
def _tag_variable(tag: bytes) -> str: ...
def _find_tagged(variable: str, orphaned: bool) -> list[Process]: ...
def _forge_marker(pid: object, reason: str) -> str: ...
def _marker_parts(marker: str) -> dict[str, Any]: ...

if sys.platform == "win32":
    @final
    class _Pipe:
        @staticmethod
        def serve(number: int) -> _Pipe: ...
        @staticmethod
        def connect(marker: str) -> _Pipe | None: ...
        def await_keeper(self, seconds: float) -> bool: ...
        def send(self, line: bytes) -> None: ...
        def receive(self, log: _ReplyLog) -> Literal["nothing", "replies", "eof"]: ...
        def hang_up(self) -> None: ...

    def _await_pipes(channel: _Pipe | None, handles: list[int], seconds: float) -> list[bool]: ...
    def _write_later(handle: int, bytes: bytes) -> None: ...
    def _give_handle(marker: str, handle: int) -> int | None: ...
    def _main(argv: list[str]) -> int: ...

else:
    @final
    class _Socket:
        @staticmethod
        def pair() -> _Socket: ...
        @staticmethod
        def connect(marker: str) -> _Socket | None: ...
        def fileno(self) -> int: ...
        def keepers_fd(self) -> int: ...
        def close_keepers_end(self) -> None: ...
        def send(self, line: bytes, fds: list[int]) -> int: ...
        def receive(self, log: _ReplyLog) -> Literal["nothing", "replies", "eof", "lost"]: ...
        def follow(self, command: str) -> None: ...
        def unfollow(self) -> None: ...
        def is_idle(self) -> bool: ...
        def hang_up(self) -> None: ...

    @final
    class _Child:
        def __new__(cls, pid: int) -> Self: ...
        def poll(self) -> int | None: ...
        def wait(self) -> None: ...
        def wake(self) -> None: ...

    def _child_marker(child: int) -> str: ...
    def _die_with_parent() -> None: ...
    def _reap_later(child: int) -> None: ...
    def _has_left_over_memory(keeper: str) -> bool: ...
    def _reap_ended() -> None: ...
