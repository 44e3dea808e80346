"""Listing the descriptors that a child of this process would inherit."""

import os
from collections.abc import Iterable

# Where the system gives no list, numbers are tried up to this one. A limit can be a billion.
_MOST_TRIED = 1 << 16


def inheritable_descriptors() -> list[int]:
    """All but the standard streams."""
    return [fd for fd in _possibly_open() if fd > 2 and _is_inheritable(fd)]


def _possibly_open() -> Iterable[int]:
    for folder in ("/proc/self/fd", "/dev/fd"):
        try:
            return map(int, os.listdir(folder))
        except OSError:
            continue
    limit = os.sysconf("SC_OPEN_MAX")
    return range(limit if 0 < limit < _MOST_TRIED else _MOST_TRIED)


def _is_inheritable(fd: int) -> bool:
    try:
        return os.get_inheritable(fd)
    except OSError:
        return False
