"""Is that still my process? Identity that survives clock steps and PID reuse.

Act on `is_same_process` and prune on `is_gone`. On doubt, both are False.
"""

import os
from _warnings import warn as _warn

from . import _callbacks, _native
from ._native import (
    Process,
    TreeReport,
    UnverifiedProcessError,
    Verdict,
    Watch,
    __version__,
    is_same_process,
    stable_start_time,
)

# `typing` or `warnings` would each cost more to import than all of this package.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Literal

__all__ = [
    "Process",
    "TreeReport",
    "UnverifiedProcessError",
    "Verdict",
    "Watch",
    "__version__",
    "check",
    "getppid_watch",
    "is_gone",
    "is_same_process",
    "process_marker",
    "stable_start_time",
    "supervised",
]

_Pid = int | float | str | bytes
_Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def process_marker(pid: _Pid | None = None, *, witness: _Path | None = None) -> str:
    """Return the identity of `pid` (by default this process), as a string to store or pass on.

    With `witness`, this process holds a lock in that file until it exits or execs.
    """
    return _native._process_marker(pid, None if witness is None else os.fsdecode(witness))


def check(pid: object, marker: object, *, witness: _Path | None = None) -> Verdict:
    """Say whether the process that `marker` was taken from is alive, gone or unknown.

    No value of `pid` or `marker` makes it raise.
    """
    return _native._check(pid, marker, None if witness is None else os.fsdecode(witness))


def is_gone(pid: object, marker: object, *, witness: _Path | None = None) -> bool:
    """True only on proof that the process has ended: prune on this. It is False on doubt."""
    return check(pid, marker, witness=witness).gone


def getppid_watch(
    callback: "Callable[[], object] | None" = None,
    *,
    owner: str | bytes | None = None,
    parent_pid: _Pid | None = None,
    grace: float | None = None,
    exit_code: int = 0,
) -> Watch:
    """End this process, or call `callback` on a thread, when its owner or parent is gone.

    With a callback, the process is ended only if `grace` is given, that many seconds later.
    """

    def start(address: "tuple[_native._Mailbox, int] | None") -> tuple[Watch, str | None]:
        return _native._watch_owner(address, owner, parent_pid, grace, exit_code)

    # A thread of its own, so that the callback never queues behind a slow one.
    watch, unseen = (
        start(None) if callback is None else _callbacks.CallbackThread().serve(callback, start)
    )
    if unseen:
        _warn(f"getppid_watch is inactive. {unseen}", RuntimeWarning, stacklevel=2)
    return watch


def supervised(
    argv: "Iterable[_Path]",
    *,
    owner: str | bytes | None = None,
    parent_pid: _Pid | None = None,
    grace: float = 3.0,
    scope: "Literal['tree', 'group']" = "tree",
    linger: float = 0,
) -> list[str]:
    """Return an argv, to spawn or to exec, that runs `argv` under the native supervisor.

    Everything in `scope` is ended when the command exits or the owner is gone. By default the
    owner is the process that makes this call.
    """
    if isinstance(argv, str | bytes):
        raise TypeError("argv must be a list of arguments, not one string: no shell is used")
    command = [os.fsdecode(word) for word in argv]
    if not command:
        raise ValueError("argv must name a command")
    options = _native._supervisor_options(owner, parent_pid, grace, scope, linger)
    return [_executable(), "supervise", *options, "--", *command]


def _executable() -> str:
    name = "hermes-procid.exe" if os.name == "nt" else "hermes-procid"
    return os.path.join(os.path.dirname(_native.__file__), "bin", name)


# These run Python code, which the native module must not call. A subclass would slow the rest.
Process.on_exit = _callbacks.on_exit  # type: ignore[method-assign]
Process.wait_gone_async = _callbacks.wait_gone_async  # type: ignore[method-assign]
