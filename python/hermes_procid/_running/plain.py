"""The real `subprocess.Popen`, though a mock or our own class may be assigned to that name."""

import subprocess
from collections.abc import Callable, Iterable
from typing import Any

Spawn = Callable[..., "subprocess.Popen[Any]"]


def _real(classes: Iterable[type]) -> Any:
    names = {("subprocess", "Popen"), ("gevent.subprocess", "Popen")}
    return next((cls for cls in classes if (cls.__module__, cls.__qualname__) in names), None)


def _assigned() -> Any:
    assigned: object = subprocess.Popen
    return _real(assigned.__mro__) if isinstance(assigned, type) else None


# A mock hides the class from its module, but not from the list of all classes.
BASE = _assigned() or _real(object.__subclasses__())


def plain_popen() -> "type[subprocess.Popen[Any]]":
    """That of gevent once it has patched `subprocess`, so that the pipes are cooperative."""
    return _assigned() or BASE  # type: ignore[no-any-return]
