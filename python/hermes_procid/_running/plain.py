"""The real `subprocess.Popen`, though a mock or our own class may be assigned to that name."""

import functools
import subprocess
from collections.abc import Callable, Iterable

from .._hints import Any

Spawn = Callable[..., "subprocess.Popen[Any]"]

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
