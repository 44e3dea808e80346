"""Is that still my process? Identity that survives clock steps and PID reuse.

Store `process_marker(pid)`. Act on `is_same_process` and prune on `is_gone`: on doubt, both are
False. `run` and `Popen` start a command that leaves nothing behind by accident.

PYTEST_DONT_REWRITE
"""
# Without that last word, pytest warns if a program has imported this package before pytest starts.

import os
from _collections_abc import Callable, Iterable
from _warnings import warn as _warn

from . import _callbacks, _native
from ._native import (
    AlreadyRunningError,
    Process,
    TreeReport,
    UnverifiedProcessError,
    Verdict,
    Watch,
    __version__,
)
from ._process import ABSENT as _ABSENT
from ._process import plain as _plain
from ._process import terminate_trees
from ._process import whole as _whole

# `typing`, `warnings` or `collections.abc` would each cost more to import than all of this package.
# Without the annotation, editors that use Jedi skip the first branch and do not know `run`.
TYPE_CHECKING: bool = False
if TYPE_CHECKING:
    from typing import Literal

    from ._async import AsyncProcess, open_process, run_async
    from ._outcome import Leftover, Outcome
    from ._records import PidFile, find_tagged, tagged_env
    from ._running import (
        CalledProcessError,
        LimitExceededError,
        Popen,
        TimeoutExpired,
        call,
        check_call,
        check_output,
        contained,
        run,
    )

    _Scope = Literal["tree", "group"]
else:
    _Scope = str

    def __getattr__(name: str) -> object:
        """Import the parts that need `subprocess` or `weakref` on their first use."""
        calls = ("Popen", "call", "check_call", "check_output", "contained", "run")
        if name in calls or name in ("CalledProcessError", "LimitExceededError", "TimeoutExpired"):
            from . import _running as module
        elif name in ("AsyncProcess", "open_process", "run_async"):
            from . import _async as module
        elif name in ("Leftover", "Outcome"):
            from . import _outcome as module
        elif name in ("PidFile", "find_tagged", "tagged_env"):
            from . import _records as module
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "AlreadyRunningError",
    "AsyncProcess",
    "CalledProcessError",
    "Leftover",
    "LimitExceededError",
    "Outcome",
    "PidFile",
    "Popen",
    "Process",
    "TimeoutExpired",
    "TreeReport",
    "UnverifiedProcessError",
    "Verdict",
    "Watch",
    "__version__",
    "call",
    "check",
    "check_call",
    "check_output",
    "contained",
    "find_tagged",
    "getppid_watch",
    "is_gone",
    "is_same_process",
    "open_process",
    "process_marker",
    "run",
    "run_async",
    "stable_start_time",
    "supervised",
    "tagged_env",
    "terminate_trees",
]

_Pid = int | float | str | bytes
_Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]
_Owner = str | bytes | Process | None


def stable_start_time(pid: _Pid) -> int:
    """Return the kernel's own start value for `pid`, which no change of the clock moves.

    It tells processes apart within one boot. To store an identity, use `process_marker`.
    Raises `ProcessLookupError` if there is no such process.
    """
    return _native._stable_start_time(pid if type(pid) is int else _plain(pid))


def process_marker(pid: _Pid | None = None, *, witness: _Path | None = None) -> str:
    """Return the identity of a process, as a string to store or pass on.

    pid: The process, by default this one. If there is none, `ProcessLookupError` is raised.
    witness: A file in which this process holds a lock until it exits or execs. With it, `check`
        can answer from another container.
    """
    return _native._process_marker(_plain(pid), None if witness is None else os.fsdecode(witness))


def check(pid: object, marker: object = _ABSENT, *, witness: _Path | None = None) -> Verdict:
    """Say whether the process that `marker` was taken from is alive, gone or unknown.

    pid, marker: As they were stored. No value makes this raise. A marker holds its PID, so it may
        be given alone. A start time, or psutil's `create_time()`, can stand for the marker.
    witness: The file that was given to `process_marker`.
    """
    path = None if witness is None else os.fsdecode(witness)
    if marker is _ABSENT:
        return _native._check_alone(_plain(pid), path)
    return _native._check(_plain(pid), _plain(marker), path)


def is_same_process(pid: object, marker: object = _ABSENT) -> bool:
    """True only on proof of life: act on this. It is False on doubt too, so never prune on it.

    pid, marker: As for `check`. A marker may be given alone.
    """
    if type(pid) is int and type(marker) is str:
        return _native._is_same_process(pid, marker)
    return check(pid, marker).alive


def is_gone(pid: object, marker: object = _ABSENT, *, witness: _Path | None = None) -> bool:
    """True only on proof that the process has ended: prune on this. It is False on doubt.

    pid, marker, witness: As for `check`. A marker may be given alone.
    """
    return check(pid, marker, witness=witness).gone


def getppid_watch(
    callback: Callable[[], object] | None = None,
    *,
    owner: _Owner = None,
    parent_pid: _Pid | None = None,
    grace: float | None = None,
    exit_code: int = 0,
    tree: bool = False,
) -> Watch:
    """End this process, or call `callback` on a thread, when its owner or parent is gone.

    callback: Called once, without arguments. The process is then ended only if `grace` is given.
    owner: A marker or `Process` to follow. By default the watch follows whoever is the parent now.
    parent_pid: In place of `owner`, the PID that should be the parent. If it is not, the watch
        fires at once.
    grace: Seconds between that death and the forced exit. By default the exit is immediate, with
        one exception on POSIX: without `callback` and `tree`, a process that catches TERM first
        gets TERM and 3 s, so that it can save as it would on `kill`. `grace=0` sends no TERM.
    exit_code: The status of the forced exit, which is as by `os._exit`.
    tree: End this process's descendants before the forced exit.
    """
    options = (*_owner(owner, parent_pid), _plain(grace), _whole(exit_code), bool(tree))

    def start(address: tuple[_native._Mailbox, int] | None) -> tuple[Watch, str | None]:
        return _native._watch_owner(address, *options)

    if callback is None:
        watch, unseen = start(None)
    else:
        # A thread of its own, so that the callback never queues behind a slow one.
        watch, unseen = _callbacks.CallbackThread().serve(callback, start)
    if unseen:
        _warn(f"getppid_watch is inactive. {unseen}", RuntimeWarning, stacklevel=2)
    return watch


def supervised(
    argv: Iterable[_Path],
    *,
    owner: _Owner = None,
    parent_pid: _Pid | None = None,
    grace: float = 3.0,
    scope: _Scope = "tree",
    linger: float = 2.0,
    launcher: bool = False,
) -> list[str]:
    """Return an argv, to spawn or to exec, that runs the server `argv` under the supervisor.

    Everything in `scope` is ended when the command exits or the owner is gone. For anything but a
    server on pipes, use `run`.

    owner: A marker or `Process` whose death ends the server. By default that is this process.
    parent_pid: In place of `owner`, the PID that should be the supervisor's parent.
    grace: Seconds between TERM and KILL.
    scope: "tree" is every descendant, and "group" only the server's process group.
    linger: Seconds to end by itself, after the owner's death, before any signal.
    launcher: If the command exits with 0, what it leaves in `scope` counts as the server, and is
        not ended.
    """
    command = _words("argv", argv)
    options = _owner_options(owner, parent_pid) + _time_options(grace, linger)
    if str.strip(scope) not in ("tree", "group"):
        raise ValueError(f"the scope must be tree or group, not {scope!r:.80}")
    if not isinstance(launcher, bool):
        raise TypeError(f"launcher must be True or False, not {launcher!r:.80}")
    if launcher:
        options.append("--launcher")
    return [_executable(), "supervise", *options, "--scope", scope.strip(), "--", *command]


def _owner(owner: object, parent_pid: object) -> tuple[object, object]:
    return owner.marker if isinstance(owner, Process) else _plain(owner), _plain(parent_pid)


def _owner_options(owner: object, parent_pid: object) -> list[str]:
    return _native._owner_options(*_owner(owner, parent_pid))


def _time_options(grace: float, linger: float) -> list[str]:
    return [
        *("--grace", _native._seconds_word("grace", _plain(grace))),
        *("--linger", _native._seconds_word("linger", _plain(linger))),
    ]


def _words(name: str, argv: Iterable[_Path]) -> list[str]:
    if isinstance(argv, str | bytes):
        raise TypeError(f"{name} must be a list of arguments, not one string: no shell is used")
    words = [os.fsdecode(word) for word in argv]
    if not words:
        raise ValueError(f"{name} must name a command")
    if any("\0" in word for word in words):
        raise ValueError(f"{name} has an embedded null byte")
    return words


_FOLDER = os.path.join(os.path.dirname(_native.__file__), "bin", "")


def _executable() -> str:
    return _FOLDER + ("hermes-procid.exe" if os.name == "nt" else "hermes-procid")
