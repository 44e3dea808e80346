"""Our options, checked and turned into arguments of `hermes-procid run`, which has the defaults."""

import math
import os
import signal
from collections.abc import Callable, Iterable

from .. import Process, _executable, _native, _owner_options, _Path, _words
from .._hints import TYPE_CHECKING, Any
from .._process import plain as _plain

if TYPE_CHECKING:
    from typing import TypeVar

    _Documented = TypeVar("_Documented")

_HELP = """\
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
outcome_file: A path that gets the `Outcome` as JSON. `Outcome.read` loads it."""


def takes_options(documented: "_Documented") -> "_Documented":
    """Explain the options after a docstring. It names them too, for editors that run no code."""
    # Before Python 3.13 a docstring keeps its indentation, which its last line shows.
    text, _, indentation = (documented.__doc__ or "").rpartition("\n")
    documented.__doc__ = text.replace("\n" + indentation, "\n") + "\n\n" + _HELP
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


def _size(name: str, value: object) -> int | None:
    size = _plain(value)
    if size is None:
        return None
    if isinstance(size, bool) or not isinstance(size, int | float | str):
        raise _wrong_type(name, 'a number of bytes, or text such as "512M"', value)
    if isinstance(size, float) and math.isfinite(size):
        size = int(size)  # A share of the machine's memory is seldom a whole number.
    return _native._size(name, str(size))


def _policy(name: str, value: object) -> str:
    wanted = '"auto", "keep", "wait" or "end"'
    if not isinstance(value, str):
        raise _wrong_type(name, wanted, value)
    word = value.strip().lower()
    if word not in ("auto", "keep", "wait", "end"):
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
    path = os.fsdecode(value)
    if not path or "\0" in path:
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
    "max_memory": _size,
    "outcome_file": _path,
}


# The words that make this process the owner, by its PID. Its marker never changes.
_as_owner: dict[int, list[str]] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_as_owner.clear)


def _this_process_as_owner() -> list[str]:
    pid = os.getpid()
    words = _as_owner.get(pid) or _owner_options(None, None)
    # Any other answer comes from a doubt, which may pass.
    if words[0] == "--owner":
        _as_owner[pid] = words
    return words


def _given_owner(owner: object, parent_pid: object) -> list[str]:
    for name, value in (("owner", owner), ("parent_pid", parent_pid)):
        if not isinstance(_plain(value), str | bytes | int | float | Process | None):
            raise _wrong_type(name, "a marker or a Process" if name == "owner" else "a PID", value)
    if owner is False and parent_pid is not None:
        raise ValueError("give owner=False or parent_pid, not both")
    return ["--no-owner"] if owner is False else _owner_options(owner, parent_pid)


def _cleanup_words(argv: list[str]) -> list[str]:
    """The list ends with a word that is not in it."""
    end = ";"
    while end in argv:
        end += ";"
    words = ["--cleanup", *argv, end]
    return words if end == ";" else ["--cleanup-end", end, *words]


class Options:
    """Takes our options out of `keywords`. What stays there is for `subprocess`."""

    # The checked values of the options that a client needs too, with the supervisor's defaults.
    timeout: float | None = None
    leftovers = "auto"
    grace = 3.0
    stop_signal: int = signal.SIGTERM
    spare_detached = False
    outcome_file: str | None = None
    max_output: int | None = None
    # They are those of `run` or a relative, which sees its command to the end and raises for it.
    is_for_run = False

    def __init__(self, keywords: dict[str, Any], timeout: object = None, pidfile: object = None):
        if "max_output" in keywords:
            raise TypeError("max_output is an option of run, check_output and run_async only")
        owner, parent_pid = keywords.pop("owner", None), keywords.pop("parent_pid", None)
        if owner is None and parent_pid is None:
            self._owner = _this_process_as_owner()
        else:
            self._owner = _given_owner(owner, parent_pid)
        self._values: dict[str, Any] = {}
        for name in _CHECKS.keys() & keywords.keys():
            self._values[name] = _CHECKS[name](name, keywords.pop(name))
        if timeout is not None:
            self._values["timeout"] = time_limit(timeout)
        if pidfile is not None:
            self._values["pidfile"] = _path("pidfile", pidfile)
        vars(self).update(self._values)

    @classmethod
    def for_run(
        cls, keywords: dict[str, Any], timeout: object, max_output: object = None
    ) -> "Options":
        options = cls(keywords, timeout)
        options.is_for_run = True
        options.max_output = _size("max_output", max_output)
        return options

    def about_streams(self, keywords: dict[str, Any]) -> list[str]:
        """What the keeper cannot tell from the streams that it gets."""
        words = []
        if keywords.get("stdin") is None:
            # The owner's death gives such a command no EOF, so it may count as a launcher.
            words.append("--inherits-stdin")
        if keywords.get("stderr") is not None or self._owner != _this_process_as_owner():
            # The keeper holds only the caller's own stderr, to report the caller's death.
            words.append("--quiet")
        return words

    def argv(self) -> list[str]:
        """The supervisor's argv, up to the command."""
        words = [_executable(), "run", *self._owner]
        for name, value in self._values.items():
            option = "--" + name.replace("_", "-")
            if isinstance(value, list):
                words += _cleanup_words(value)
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
    `spare_detached`, `cleanup`, `max_memory` and `outcome_file`.
    """
    ours = Options(options, timeout, pidfile)
    if options:
        raise TypeError(f"contained() has no option {next(iter(options))!r:.80}")
    return [*ours.argv(), "--", *_words("argv", argv)]
