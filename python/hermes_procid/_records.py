"""What a crash leaves for the next start: a PID file, and processes that carry a tag."""

import os
import weakref
from collections.abc import Mapping
from typing import Self

from . import Process, _native, _Path, process_marker

# The PID files that this process holds, by path, and the object that acquired each.
_held: dict[str, tuple[_native._HeldPidFile, "weakref.ref[PidFile]"]] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_held.clear)


class PidFile:
    """A PID file that is never stale, because a kernel lock in `PATH.lock` decides who holds it.

    It is held until `release`, exit or exec, whether or not this object is kept.
    """

    def __init__(self, path: _Path) -> None:
        if not (name := os.fsdecode(path)) or "\0" in name:
            raise ValueError(f"a PID file needs a path, not {path!r}")
        # Not `abspath`, which would resolve `link/..` without looking at the link.
        self.path = name if os.path.isabs(name) else os.path.join(os.getcwd(), name)

    def acquire(self) -> Self:
        """Take the file, without waiting. If it is held, raise `AlreadyRunningError`."""
        _held[self.path] = _native._HeldPidFile(self.path), weakref.ref(self)
        return self

    def release(self) -> None:
        """Remove the file and free the lock. Does nothing for one who does not hold it."""
        held, acquirer = _held.get(self.path, (None, lambda: None))
        # An object whose own `acquire` has failed must not release what another still holds.
        if held and acquirer() in (self, None) and _held.pop(self.path, None):
            held.release()

    def holder(self) -> Process | None:
        """The file's holder. One in another container is an `UnverifiedProcessError`."""
        return _native._pid_file_holder(self.path)

    def __enter__(self) -> Self:
        return self.acquire()

    def __exit__(self, *_exception: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return f"PidFile({self.path!r})"


def _variable(tag: str) -> str:
    if not isinstance(tag, str):
        raise TypeError(f"a tag must be text, not {tag!r}")
    if not tag:
        raise ValueError("a tag must not be empty")
    return _native._tag_variable(str.encode(tag, "utf-8", "surrogatepass"))


def tagged_env(tag: str, env: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return a copy of `env` (by default `os.environ`) that carries `tag`, with us as its owner."""
    return {**(os.environ if env is None else env), _variable(tag): process_marker()}


def find_tagged(tag: str, *, orphaned: bool = False) -> list[Process]:
    """Return this user's live processes that carry `tag`, oldest first. No signal is sent.

    With `orphaned`, only those whose owner is proved gone. Never the caller or its ancestors.
    """
    return _native._find_tagged(_variable(tag), bool(orphaned))
