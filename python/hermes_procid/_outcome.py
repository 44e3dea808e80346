"""How a command ended, and what it left. docs/running.md specifies the stored form."""

import dataclasses
import json
import os
import signal
from collections.abc import Iterable
from typing import Any, Literal, get_args

from . import _Path

Reason = Literal["exited", "signalled", "timeout", "stopped", "owner_gone"]
Fate = Literal["running", "terminated", "killed", "survived"]

_VERSION = 1
_MOST_NAMED = 8
_CAUSES = {
    "exited": "",
    "signalled": "",
    "timeout": "ran out of time and ",
    "stopped": "was stopped and ",
    "owner_gone": "lost its owner and ",
}
_FATES = {
    "running": "is still running",
    "terminated": "was terminated",
    "killed": "was killed",
    "survived": "could not be ended",
}


@dataclasses.dataclass(frozen=True, slots=True)
class Leftover:
    """A process that outlived a command. `terminate_trees` takes it.

    pid, marker: Its identity, for `check` or `Process.from_marker`.
    name: The program's name, without its arguments.
    fate: "running", "terminated", "killed", or "survived" if it could not be ended.
    """

    pid: int
    marker: str
    name: str
    fate: Fate

    def __str__(self) -> str:
        return f"{_label(self)} {_FATES[self.fate]}."


@dataclasses.dataclass(frozen=True, slots=True)
class Outcome:
    """How a command ended, and what it left. `str()` gives that in words.

    reason: The first cause: "exited", "signalled", "timeout", "stopped" or "owner_gone".
    returncode: The command's own status, also after a timeout.
    leftovers: The processes that outlived the command, oldest first and at most 1,000.
    leftover_count: How many there were, whatever that limit.
    output_complete: False if the call stopped reading a pipe before its EOF.
    cleanup_returncode: The status of the `cleanup`, or None without one.
    cpu_time: Seconds of processor time of the command and its descendants that have ended.
    max_rss: The peak memory of the largest of those, in bytes.
    """

    reason: Reason
    returncode: int
    leftovers: tuple[Leftover, ...] = ()
    leftover_count: int = 0
    output_complete: bool = True
    cleanup_returncode: int | None = None
    cpu_time: float = 0.0
    max_rss: int = 0

    @staticmethod
    def read(path: _Path) -> "Outcome":
        """Load the `outcome_file` at `path`. A damaged or later one is a `ValueError`."""
        with open(os.fspath(path), "rb") as file:
            content = file.read()
        try:
            return from_json(json.loads(content))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"cannot read the outcome file {os.fsdecode(path)}: {error}") from None

    def __str__(self) -> str:
        parts = [f"The command {_CAUSES[self.reason]}{_ending(self.returncode)}"]
        if count := self.leftover_count:
            shown = [str(each).removesuffix(".") for each in self.leftovers[:_MOST_NAMED]]
            shown += [f"and {count - len(shown)} more"] * (count > len(shown))
            parts.append(f"it left {count} process{'es' * (count > 1)}: {', '.join(shown)}")
        if not self.output_complete:
            parts.append("its output was not read to the end, since a process still held the pipe")
        if self.cleanup_returncode:
            parts.append(f"its cleanup {_ending(self.cleanup_returncode)}")
        return "; ".join(parts) + "."


# Pickle stores a class by its module and name, and only the package's name is public.
Leftover.__module__ = Outcome.__module__ = "hermes_procid"


def _label(leftover: Leftover) -> str:
    """A program chooses its own name, which must not break a log's lines."""
    name = leftover.name if leftover.name.isprintable() else ascii(leftover.name)
    return f"{name or 'a process'} ({leftover.pid})"


def _ending(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    names = {each.value: each.name for each in signal.Signals}
    return f"died of {names.get(-returncode, f'signal {-returncode}')}"


def _field(record: object, name: str, kind: Any) -> Any:
    """`kind` is a type, or a `Literal` of the values that are allowed."""
    if not isinstance(record, dict):
        raise ValueError(f"it has {record!r:.40} where a JSON object belongs")
    if name not in record:
        raise ValueError(f'"{name}" is missing')
    value = record[name]
    if type(value) is kind or (type(kind) is not type and value in get_args(kind)):
        return value
    # JSON tools rewrite 5.0 as 5, and the reverse.
    if {kind, type(value)} == {int, float} and value % 1 == 0 and abs(value) < 2**64:
        return kind(value)
    raise ValueError(f'"{name}" cannot be {value!r:.40}')


def from_json(record: Any) -> Outcome:
    """Fields that this release does not know are skipped."""
    if (version := _field(record, "version", int)) != _VERSION:
        remedy = ": upgrade hermes-procid" if version > _VERSION else ""
        raise ValueError(f"its version is {version}, and this release reads {_VERSION}{remedy}")
    kinds = {"pid": int, "marker": str, "name": str, "fate": Fate}
    has_no_cleanup = record.get("cleanup_returncode", 0) is None
    return Outcome(
        reason=_field(record, "reason", Reason),
        returncode=_field(record, "returncode", int),
        leftovers=tuple(
            Leftover(**{name: _field(each, name, kind) for name, kind in kinds.items()})
            for each in _field(record, "leftovers", list)
        ),
        leftover_count=_field(record, "leftover_count", int),
        cleanup_returncode=None if has_no_cleanup else _field(record, "cleanup_returncode", int),
        cpu_time=_field(record, "cpu_time", float),
        max_rss=_field(record, "max_rss", int),
    )


def fates(leftovers: Iterable[Leftover]) -> set[Fate]:
    return {leftover.fate for leftover in leftovers}


def log(name: str, outcome: Outcome, *, was_asked: bool, expects_eof: bool) -> bool:
    """Log what the caller would not expect, and return whether that was a warning.

    `was_asked` says that the caller has ended the command, and so knows that its leftovers end.
    """
    met = fates(outcome.leftovers)
    is_own_end = outcome.reason in ("exited", "signalled") and not was_asked
    is_surprise = bool(
        (is_own_end and met & {"terminated", "killed"})
        or "survived" in met
        or (expects_eof and not outcome.output_complete)
        or outcome.cleanup_returncode
    )
    if is_surprise or "running" in met:
        import logging

        level = logging.WARNING if is_surprise else logging.INFO
        logging.getLogger("hermes_procid").log(level, "%s: %s", name, outcome)
    return is_surprise
