"""The real `subprocess.Popen`, though a mock or our own class may be assigned to that name."""

import functools
import subprocess
from collections.abc import Iterable

from .._hints import Any

_REAL = {("subprocess", "Popen"), ("gevent.subprocess", "Popen")}


def assigned_class() -> type:
    """The class that a call of `subprocess.Popen` makes. `object` if that cannot be told."""
    assigned: object = subprocess.Popen
    while isinstance(assigned, functools.partial):
        assigned = assigned.func
    return assigned if isinstance(assigned, type) else object


def _real_among(classes: Iterable[type]) -> Any:
    for cls in classes:
        if (cls.__module__, cls.__qualname__) in _REAL:
            return cls
    return None


# A mock hides the class from its module, but not from the list of all classes.
BASE = _real_among(assigned_class().__mro__) or _real_among(object.__subclasses__())


def plain_popen() -> "type[subprocess.Popen[Any]]":
    """That of gevent once it has patched `subprocess`, so that the pipes are cooperative."""
    return _real_among(assigned_class().__mro__) or BASE  # type: ignore[no-any-return]


class Spawner:
    """Starts one process with the plain `Popen`.

    The object exists before its `__init__` runs, so an exception in that does not lose the PID.
    """

    def __init__(self, ours: Any = None) -> None:
        """`ours` is our own `Popen`. It then does the work, since a subclass may hook into that."""
        self.popen: subprocess.Popen[Any] = object.__new__(plain_popen())
        is_usable = ours is not None and type(self.popen).__module__ == "subprocess"
        self._starter: Any = ours if is_usable else self.popen

    def spawn(self, argv: list[Any], keywords: dict[str, Any]) -> None:
        if self._starter is self.popen:
            type(self.popen).__init__(self.popen, argv, **keywords)
            return
        self._starter._initialise_base(argv, keywords)
        # Our `Popen` gives the command's `pid`, so the child needs an object of its own.
        vars(self.popen).update(vars(self._starter), returncode=None, _client=None)

    def abandon(self) -> int | None:
        """After an exception: the PID of a child that is ours to reap, if one is known."""
        pid: int | None = getattr(self._starter, "pid", None)
        is_reaped = getattr(self._starter, "returncode", None) is not None
        if is_reaped or type(self.popen).__module__ != "subprocess":
            return None
        self.popen.returncode = 0  # Or it would warn and reap when it is dropped.
        return pid
