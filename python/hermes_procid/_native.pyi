import sys
from collections.abc import Callable, Coroutine, Iterable
from os import PathLike
from typing import Any, Literal, NoReturn, Self, TypeAlias, final

_Pid: TypeAlias = int | float | str | bytes
_Path: TypeAlias = str | bytes | PathLike[str] | PathLike[bytes]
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

def stable_start_time(pid: _Pid) -> int:
    """The kernel's own start value for `pid`, which no change of the clock moves."""

def process_marker(pid: _Pid | None = None, *, witness: _Path | None = None) -> str:
    """The identity of `pid` (by default this process), as a string to store or pass on."""

def check(pid: object, marker: object, *, witness: _Path | None = None) -> Verdict:
    """Alive, gone or unknown. No value of `pid` or `marker` makes it raise."""

def is_same_process(pid: object, marker: object) -> bool:
    """True only on proof of life: act on this. False is no reason to prune."""

def is_gone(pid: object, marker: object, *, witness: _Path | None = None) -> bool:
    """True only on proof that the process has ended: prune on this."""

def getppid_watch(
    callback: Callable[[], object] | None = None,
    *,
    owner: str | bytes | None = None,
    parent_pid: _Pid | None = None,
    grace: float | None = None,
    exit_code: int = 0,
) -> Watch:
    """End this process, or call `callback`, when its owner or parent is gone."""

def supervised(
    argv: Iterable[_Path],
    *,
    owner: str | bytes | None = None,
    parent_pid: _Pid | None = None,
    grace: float = 3.0,
    scope: Literal["tree", "group"] = "tree",
) -> list[str]:
    """An argv that runs `argv` under the native supervisor, to spawn or to exec."""

@final
class Verdict:
    """Alive, gone or unknown, and the reason."""

    @property
    def alive(self) -> bool: ...
    @property
    def gone(self) -> bool: ...
    @property
    def unknown(self) -> bool: ...
    @property
    def reason(self) -> _Reason: ...
    def __bool__(self) -> NoReturn: ...

class UnverifiedProcessError(OSError):
    """The process may or may not be the one that was meant."""

    verdict: Verdict

@final
class Watch:
    """Follows a process until it is gone or `cancel` is called."""

    @property
    def active(self) -> bool: ...
    @property
    def fired(self) -> bool: ...
    def wait(self, timeout: float | None = None) -> bool: ...
    def cancel(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class TreeReport:
    """What `terminate_tree` did: three disjoint lists of PIDs."""

    @property
    def terminated(self) -> list[int]: ...
    @property
    def killed(self) -> list[int]: ...
    @property
    def survivors(self) -> list[int]: ...

@final
class Process:
    """Whoever has `pid` now. It never means another process, even after its PID is reused."""

    def __new__(cls, pid: _Pid) -> Self: ...
    @staticmethod
    def from_marker(pid: object, marker: object) -> Process: ...
    @property
    def pid(self) -> int: ...
    @property
    def marker(self) -> str: ...
    def is_alive(self) -> bool: ...
    def wait_gone(self, timeout: float | None = None) -> bool: ...
    def wait_gone_async(self) -> Coroutine[Any, Any, bool]: ...
    def on_exit(self, callback: Callable[[], object]) -> Watch: ...
    def send_signal(self, sig: int) -> bool: ...
    def terminate_tree(self, grace: float = 3.0) -> TreeReport: ...
    def children(self, recursive: bool = False) -> list[Process]: ...
    def parent(self) -> Process | None: ...
    def cmdline(self) -> list[str]: ...
    def close(self) -> None: ...
    def _on_exit_promptly(self, callback: Callable[[], object]) -> Watch: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class _Mailbox:
    def take(self) -> tuple[int, bool]: ...

def _executable() -> str: ...
def _forge_marker(pid: _Pid, reason: str) -> str: ...
def _marker_parts(marker: str) -> dict[str, Any]: ...

if sys.platform == "win32":
    def _main(arguments: list[str]) -> int: ...
