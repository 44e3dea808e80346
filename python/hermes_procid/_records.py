"""What a crash leaves for the next start: a PID file, and processes that carry a tag."""

import os
import weakref
from collections.abc import Mapping
from typing import Self

from . import Process, _native, _Path, process_marker
from ._process import plain

# The PID files that this process holds or is acquiring: each one's path, and the object that asked.
_slots: dict[_native._PidFileSlot, tuple[str, "weakref.ref[PidFile]"]] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_slots.clear)


class PidFile:
    """A PID file that is never stale, because kernel locks decide who holds it.

    It is held until `release`, exit or exec, whether or not this object is kept.
    """

    # What `acquire` has taken, until a `with` takes it over.
    _unentered: _native._PidFileSlot | None = None

    def __init__(self, path: _Path) -> None:
        if not (name := os.fsdecode(path)) or "\0" in name:
            raise ValueError(f"a PID file needs a path, not {path!r:.80}")
        # Not `abspath`, which would resolve `link/..` without looking at the link.
        self.path = name if os.path.isabs(name) else os.path.join(os.getcwd(), name)

    def acquire(self, timeout: float | None = 0) -> Self:
        """Take the file, and return this object.

        If the file is held, wait up to `timeout` seconds (`None`: for ever) for its holder to go,
        and then raise `AlreadyRunningError`.
        """
        slot = _native._PidFileSlot()
        try:
            _slots[slot] = self.path, weakref.ref(self)
            slot.acquire(self.path, plain(timeout))
            self._unentered = slot
            return self
        except BaseException:
            # A signal handler may have raised this just after the file was taken.
            slot.release()
            _slots.pop(slot, None)
            raise

    def release(self) -> None:
        """Remove the file and free the locks. Does nothing for one who does not hold it."""
        for slot, (path, acquirer) in _slots.copy().items():
            # An object whose own `acquire` has failed must not release what another still holds.
            if path == self.path and acquirer() in (self, None) and slot.release():
                _slots.pop(slot, None)

    def holder(self) -> Process | None:
        """The file's pinned holder, or None.

        Raises `UnverifiedProcessError` for a holder that cannot be verified, such as one in
        another container, and for another program's file.
        """
        return _native._pid_file_holder(self.path)

    def __enter__(self) -> Self:
        # In `with PidFile(path).acquire(timeout=10):` the file has just been taken.
        if self._unentered not in _slots:
            self.acquire()
        self._unentered = None
        return self

    def __exit__(self, *_exception: object) -> None:
        self.release()

    def __repr__(self) -> str:
        return f"PidFile({self.path!r})"


def _variable(tag: str) -> str:
    if not isinstance(tag, str):
        raise TypeError(f"a tag must be text, not {tag!r:.80}")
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
