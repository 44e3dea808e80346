"""Our options, checked and turned into arguments of `hermes-procid run`, which has the defaults."""

import inspect
import os
import subprocess
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from .. import Process, _executable, _native, _owner_options, _Path, _words
from .._process import plain as _plain

_HELP = """
    owner: A marker or `Process` whose death ends the command. By default that is this process.
        False follows nobody.
    parent_pid: In place of `owner`, the PID that should be the supervisor's parent.
    grace: Seconds between a request to end and KILL (3).
    stop_signal: The request to end, as a number or a name (TERM).
    linger: Seconds to end by itself before any signal, as after the owner's death (2).
    leftovers: What becomes of the processes that the command leaves when it exits by itself.
        "auto": they end with the owner, but daemons live on. This is the default.
        "keep": they end with the owner, daemons too.
        "wait": they count as the command.
        "end": they are ended now.
    spare_detached: Never end a descendant that has left the command's session (False).
    cleanup: An argv that is run once when the command has ended, whatever the cause.
    outcome_file: A path that gets the `Outcome` as JSON. `Outcome.read` loads it.
    """

_Documented = TypeVar("_Documented")


def takes_options(documented: _Documented) -> _Documented:
    """Explain the options after a docstring. It names them too, for editors that run no code."""
    documented.__doc__ = "\n\n".join(map(inspect.cleandoc, [documented.__doc__ or "", _HELP]))
    return documented


def _wrong_type(name: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {value!r:.80}")


def seconds(name: str, value: object) -> float:
    return float(_native._seconds_word(name, _plain(value)))


def time_limit(timeout: object) -> float | None:
    """A timeout below zero is no error, since callers compute it as the time that is left."""
    timeout = _plain(timeout)
    is_past = isinstance(timeout, int | float) and timeout < 0
    return None if timeout is None else seconds("timeout", 0 if is_past else timeout)


def signal_number(name: str, value: object) -> int:
    return int(_native._signal_word(name, _plain(value)))


def _policy(name: str, value: object) -> str:
    wanted = '"auto", "keep", "wait" or "end"'
    if not isinstance(value, str):
        raise _wrong_type(name, wanted, value)
    if (word := value.strip().lower()) not in ("auto", "keep", "wait", "end"):
        raise ValueError(f"{name} must be {wanted}, not {value!r:.80}")
    return word


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, int | None):
        raise _wrong_type(name, "True or False", value)
    return bool(value)


def _path(name: str, value: object) -> str | None:
    """It is made absolute here, since the supervisor starts in the command's `cwd`."""
    if value is None:
        return None
    if not isinstance(value, str | bytes | os.PathLike):
        raise _wrong_type(name, "a path", value)
    if not (path := os.fsdecode(value)) or "\0" in path:
        raise ValueError(f"{name} must name a file, not {value!r:.80}")
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def _argv(name: str, value: object) -> list[str] | None:
    if not isinstance(value, Iterable | None):
        raise _wrong_type(name, "a list of arguments", value)
    return None if value is None else _words(name, value)


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "grace": seconds,
    "stop_signal": signal_number,
    "linger": seconds,
    "leftovers": _policy,
    "spare_detached": _flag,
    "cleanup": _argv,
    "outcome_file": _path,
}


# The words that make this process the owner, by its PID. Its marker never changes.
_as_owner: dict[int, list[str]] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_as_owner.clear)


def _owner(owner: object, parent_pid: object) -> list[str]:
    if owner is None and parent_pid is None:
        words = _as_owner.get(os.getpid()) or _owner_options(None, None)
        # Any other answer comes from a doubt, which may pass.
        return _as_owner.setdefault(os.getpid(), words) if words[0] == "--owner" else words
    for name, value in (("owner", owner), ("parent_pid", parent_pid)):
        if not isinstance(_plain(value), str | bytes | int | float | Process | None):
            raise _wrong_type(name, "a marker or a Process" if name == "owner" else "a PID", value)
    if owner is False and parent_pid is not None:
        raise ValueError("give owner=False or parent_pid, not both")
    return ["--no-owner"] if owner is False else _owner_options(owner, parent_pid)


class Options:
    """Takes our options out of `keywords`. What stays there is for `subprocess`."""

    timeout: float | None = None
    # The checked values of the options that a client needs too, with the supervisor's defaults.
    leftovers = "auto"
    grace = 3.0
    spare_detached = False
    cleanup: list[str] | None = None
    outcome_file: str | None = None

    def __init__(self, keywords: dict[str, Any], timeout: object = None, pidfile: object = None):
        owner = keywords.pop("owner", None)
        self._owner = _owner(owner, keywords.pop("parent_pid", None))
        self._values: dict[str, Any] = {}
        for name in _CHECKS.keys() & keywords.keys():
            self._values[name] = _CHECKS[name](name, keywords.pop(name))
        if timeout is not None:
            self._values["timeout"] = time_limit(timeout)
        if pidfile is not None:
            self._values["pidfile"] = _path("pidfile", pidfile)
        vars(self).update(self._values)
        # Whether the supervisor may have something to write there while the caller lives.
        self._needs_stderr = bool(owner or self.cleanup or self.outcome_file)

    def quiet(self, keywords: dict[str, Any]) -> list[str]:
        """The option by which the supervisor lets go of a stderr that the caller captures."""
        stderr = keywords.get("stderr")
        stderr = keywords.get("stdout") if stderr == subprocess.STDOUT else stderr
        return ["--quiet"] * (stderr == subprocess.PIPE and not self._needs_stderr)

    def argv(self) -> list[str]:
        """The supervisor's argv, up to the command."""
        words = [_executable(), "run", *self._owner]
        for name, value in self._values.items():
            option = "--" + name.replace("_", "-")
            if isinstance(value, list):
                end = ";"
                while end in value:
                    end += ";"
                words += [*(["--cleanup-end", end] if end != ";" else []), option, *value, end]
            elif value is True:
                words.append(option)
            elif value is not None and value is not False:
                words += [option, str(value)]
        return words


@takes_options
def contained(
    argv: Iterable[_Path],
    *,
    timeout: float | None = None,
    pidfile: _Path | None = None,
    **options: Any,
) -> list[str]:
    """Return an argv that runs `argv` as if directly, and leaves nothing behind by accident.

    It is for code that does its own spawning, and for exec. The PID that such code sees is a
    wrapper's, so prefer `Popen` or `open_process`.

    timeout: End the command after that many seconds. The status is then 124.
    pidfile: Hold that PID file until the end. If it is taken, the status is 125.

    It also takes `owner`, `parent_pid`, `grace`, `stop_signal`, `linger`, `leftovers`,
    `spare_detached`, `cleanup` and `outcome_file`.
    """
    ours = Options(options, timeout, pidfile)
    if options:
        raise TypeError(f"contained() has no option {next(iter(options))!r:.80}")
    return [*ours.argv(), "--", *_words("argv", argv)]
