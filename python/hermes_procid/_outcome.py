"""How a command ended, and what it left. docs/running.md specifies the stored form."""

import os
import signal
import stat

from . import _Path
from ._frozen import Frozen
from ._hints import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing import Literal

    Reason = Literal[
        "exited", "signalled", "timeout", "stopped", "owner_gone", "memory_limit", "output_limit"
    ]
    Fate = Literal["running", "terminated", "killed", "survived"]
else:
    Reason = Fate = str

_VERSION = 1
# A file with 1,000 leftovers has about 0.3 MiB.
_LARGEST_FILE = 4 << 20
_MOST_NAMED = 8
_CAUSES = {
    "exited": "",
    "signalled": "",
    "timeout": "ran out of time and ",
    "stopped": "was stopped and ",
    "owner_gone": "lost its owner and ",
    "memory_limit": "exceeded its memory limit and ",
    "output_limit": "exceeded its output limit and ",
}
_FATES = {
    "running": "is still running",
    "terminated": "was terminated",
    "killed": "was killed",
    "survived": "could not be ended",
}
# What to do about a background process that keeps a call waiting.
PIPE_REMEDY = 'to return without waiting for it, pass leftovers="keep" or redirect its streams'


class Leftover(Frozen):
    """A process that outlived a command. `terminate_trees` takes it.

    pid, marker: Its identity, for `check` or `Process.from_marker`.
    name: The program's name, without its arguments.
    fate: "running", "terminated", "killed", or "survived" if it could not be ended.
    """

    pid: int
    marker: str
    name: str
    fate: Fate

    __match_args__ = ("pid", "marker", "name", "fate")

    def __init__(self, pid: int, marker: str, name: str, fate: Fate) -> None:
        vars(self).update(pid=pid, marker=marker, name=name, fate=fate)

    def __str__(self) -> str:
        # A program chooses its own name, which must not break a log's lines.
        name = self.name if self.name.isprintable() else ascii(self.name)
        return f"{name or 'a process'} ({self.pid}) {_FATES[self.fate]}."


class Outcome(Frozen):
    """How a command ended, and what it left. `str()` gives that in words.

    reason: The first cause: "exited", "signalled", "timeout", "stopped", "owner_gone",
        "memory_limit" or "output_limit".
    returncode: The command's own status, also after a timeout.
    leftovers: The processes that outlived the command, oldest first and at most 1,000.
    leftover_count: How many there were, whatever that limit.
    output_complete: False if the call stopped reading a pipe before its EOF, dropped some of the
        output, or gave up on writing the input.
    cleanup_returncode: The status of the `cleanup`, or None without one.
    cpu_time: Seconds of processor time of the command and its descendants that have ended.
    max_rss: The peak memory of the largest of those, in bytes.
    """

    reason: Reason
    returncode: int
    leftovers: tuple[Leftover, ...]
    leftover_count: int
    output_complete: bool
    cleanup_returncode: int | None
    cpu_time: float
    max_rss: int

    __match_args__ = (
        "reason",
        "returncode",
        "leftovers",
        "leftover_count",
        "output_complete",
        "cleanup_returncode",
        "cpu_time",
        "max_rss",
    )
    # The time ran out after the command's own exit. It changes only the sentence.
    _timed_out_on_pipes = False

    def __init__(
        self,
        reason: Reason,
        returncode: int,
        leftovers: tuple[Leftover, ...] = (),
        leftover_count: int = 0,
        output_complete: bool = True,
        cleanup_returncode: int | None = None,
        cpu_time: float = 0.0,
        max_rss: int = 0,
    ) -> None:
        vars(self).update(
            reason=reason,
            returncode=returncode,
            leftovers=leftovers,
            leftover_count=leftover_count,
            output_complete=output_complete,
            cleanup_returncode=cleanup_returncode,
            cpu_time=cpu_time,
            max_rss=max_rss,
        )

    @staticmethod
    def read(path: _Path) -> "Outcome":
        """Load the `outcome_file` at `path`.

        It is a `ValueError` if the file is damaged, of a later version, over 4 MiB, or no regular
        file.
        """
        import json

        name = os.fsdecode(path)
        try:
            return from_json(json.loads(_content_of(name)))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"cannot read the outcome file {name}: {error}") from None

    def __str__(self) -> str:
        if self._timed_out_on_pipes:
            parts = [
                f"The command {_ending(self.returncode)}, but the time ran out while another "
                f"process held its pipes open ({PIPE_REMEDY})"
            ]
        else:
            parts = [f"The command {_CAUSES[self.reason]}{_ending(self.returncode)}"]
        if self.leftover_count:
            parts.append(self._what_it_left())
        if not self.output_complete:
            parts.append("its output was not read to the end")
        if self.cleanup_returncode:
            parts.append(f"its cleanup {_ending(self.cleanup_returncode)}")
        return "; ".join(parts) + "."

    def _what_it_left(self) -> str:
        count = self.leftover_count
        shown = [str(each).removesuffix(".") for each in self.leftovers[:_MOST_NAMED]]
        if count > len(shown):
            shown.append(f"and {count - len(shown)} more")
        noun = "process" if count == 1 else "processes"
        return f"it left {count} {noun}: {', '.join(shown)}"


# Pickle stores a class by its module and name, and only the package's name is public.
Leftover.__module__ = Outcome.__module__ = "hermes_procid"


def _ending(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    names = {each.value: each.name for each in signal.Signals}
    return f"died of {names.get(-returncode, f'signal {-returncode}')}"


def _content_of(path: str) -> bytes:
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise ValueError("it is no regular file")
    # A FIFO may have taken the file's place since we looked, and opening that would block.
    flags = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
    with open(os.open(path, flags), "rb") as file:
        content = file.read(_LARGEST_FILE + 1) or b""
    if len(content) > _LARGEST_FILE:
        raise ValueError("it is over 4 MiB")
    return content


def _field(record: object, name: str, kind: Any) -> Any:
    """`kind` is a type, or a table whose keys are the words that are allowed."""
    if not isinstance(record, dict):
        raise ValueError(f"it has {record!r:.40} where a JSON object belongs")
    if name not in record:
        raise ValueError(f'"{name}" is missing')
    value = record[name]
    if type(value) is kind:
        return value
    if isinstance(kind, dict):
        if isinstance(value, str) and value in kind:
            return value
    # JSON tools rewrite 5.0 as 5, and the reverse.
    elif {kind, type(value)} == {int, float} and value % 1 == 0 and abs(value) < 2**64:
        return kind(value)
    raise ValueError(f'"{name}" cannot be {value!r:.40}')


def _leftover_from_json(record: object) -> Leftover:
    return Leftover(
        pid=_field(record, "pid", int),
        marker=_field(record, "marker", str),
        name=_field(record, "name", str),
        fate=_field(record, "fate", _FATES),
    )


def from_json(record: Any) -> Outcome:
    """Fields that this release does not know are skipped."""
    version = _field(record, "version", int)
    if version != _VERSION:
        remedy = ": upgrade hermes-procid" if version > _VERSION else ""
        raise ValueError(f"its version is {version}, and this release reads {_VERSION}{remedy}")
    has_no_cleanup = record.get("cleanup_returncode", 0) is None
    return Outcome(
        reason=_field(record, "reason", _CAUSES),
        returncode=_field(record, "returncode", int),
        leftovers=tuple(map(_leftover_from_json, _field(record, "leftovers", list))),
        leftover_count=_field(record, "leftover_count", int),
        cleanup_returncode=None if has_no_cleanup else _field(record, "cleanup_returncode", int),
        cpu_time=_field(record, "cpu_time", float),
        max_rss=_field(record, "max_rss", int),
    )


def fates(outcome: Outcome) -> set[Fate]:
    return {leftover.fate for leftover in outcome.leftovers}
