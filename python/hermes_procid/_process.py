"""The methods of `Process` and `Watch` that take the caller's own objects.

Such an object may run Python code when it is converted (`__float__`, `__iter__`), which must not
happen under a call into the native module: src/bindings/mod.rs says why. So these methods convert
first. They are set on the native classes, since a subclass would slow all the others.
"""

import os
import sys
from _collections_abc import Coroutine, Iterable

import hermes_procid  # For annotations: it imports `Leftover` only when one is evaluated.

from . import _callbacks
from ._native import Process, TreeReport, Watch

_PLAIN = frozenset({int, float, str, bytes, bool, type(None)})


class _Absent:
    """An argument that was left out. `None` would not do: it is what a damaged record holds."""

    def __repr__(self) -> str:
        return "<absent>"


ABSENT = _Absent()


def plain(value: object) -> object:
    """Return `value` as the built-in type that it stands for, or unchanged if there is none."""
    if type(value) in _PLAIN:
        return value
    try:
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, bytes | bytearray):
            return bytes(memoryview(value))
        if hasattr(value, "__index__"):
            return whole(value)
        return float(value) if hasattr(value, "__float__") else value
    except Exception:
        return value


def whole(value: object) -> int:
    """`operator.index`, without the import."""
    return range(value).stop  # type: ignore[call-overload, no-any-return]


def __new__(cls: type[Process], pid: object = ABSENT) -> Process:
    return Process._open(os.getpid() if pid is ABSENT else plain(pid))


def from_marker(pid: object, marker: object = ABSENT) -> Process:
    """The process that `marker` was taken from, only if `check` gives the reason `match`.

    The marker may be given without `pid`. Gone raises `ProcessLookupError`, and any other
    verdict raises `UnverifiedProcessError`.
    """
    if marker is ABSENT:
        return Process._from_marker_alone(plain(pid))
    return Process._from_record(plain(pid), plain(marker))


def wait_gone(self: Process, timeout: float | None = None) -> bool:
    """Wait at most `timeout` seconds, and return whether it has ended. It is not reaped."""
    return self._wait_gone(plain(timeout))


def send_signal(self: Process, sig: int | str) -> bool:
    """Send `sig` to this process and never to another. False if it had ended.

    `sig` is a number, or a name in any case, with or without SIG.
    """
    return self._send_signal(plain(sig) if isinstance(sig, str | bytes) else whole(sig))


def terminate_tree(
    self: Process,
    grace: float = 3.0,
    *,
    stop_signal: int | str | None = None,
    spare: Iterable[Process] = (),
) -> TreeReport:
    """End it and all its descendants, and return once they have ended.

    grace: Seconds between TERM and KILL.
    stop_signal: The process itself gets this signal and a grace first.
    spare: Processes to leave alone, with their descendants.
    """
    return Process._terminate_trees([self], plain(grace), plain(stop_signal), list(spare))


def terminate_tree_async(
    self: Process,
    grace: float = 3.0,
    *,
    stop_signal: int | str | None = None,
    spare: Iterable[Process] = (),
) -> Coroutine[object, object, TreeReport]:
    """`terminate_tree` for asyncio and trio. A cancellation propagates once the tree has ended.

    grace: Seconds between TERM and KILL. Only a `KeyboardInterrupt` cuts them short.
    stop_signal: The process itself gets this signal and a grace first.
    spare: Processes to leave alone, with their descendants.
    """
    from . import _loops

    return _loops.terminate_tree(self._share(), plain(grace), plain(stop_signal), list(spare))


def terminate_trees(
    processes: "Iterable[Process | hermes_procid.Leftover]",
    grace: float = 3.0,
    *,
    stop_signal: int | str | None = None,
    spare: Iterable[Process] = (),
) -> TreeReport:
    """End many processes and their descendants, with one grace and one report.

    processes: `Process` objects, or an outcome's `Leftover`s. Those that are gone are skipped.
    grace: Seconds between TERM and KILL.
    stop_signal: The processes themselves get this signal and a grace first.
    spare: Processes to leave alone, with their descendants.
    """
    roots = [_as_process(each) for each in processes]
    return Process._terminate_trees(roots, plain(grace), plain(stop_signal), list(spare))


def _as_process(value: object) -> Process:
    if isinstance(value, Process):
        return value
    marker = getattr(value, "marker", None)
    if not isinstance(marker, str):
        raise TypeError(f"terminate_trees takes Process and Leftover objects, not {value!r:.80}")
    return Process._restore(marker)


def children(self: Process, recursive: bool = False) -> list[Process]:
    """Its live children or, with `recursive`, all its live descendants, parents first."""
    return self._children(bool(recursive))


def wait(self: Watch, timeout: float | None = None) -> bool:
    """Wait while it is active, for at most `timeout` seconds, and return `fired`."""
    return self._wait(plain(timeout))


def _add_methods(cls: type, *methods: object) -> None:
    for method in methods:
        function = getattr(method, "__func__", method)
        # So that pickle finds `Process.terminate_tree`, and errors name it so.
        function.__qualname__ = f"{cls.__name__}.{function.__name__}"  # type: ignore[attr-defined]
        setattr(cls, function.__name__, method)  # type: ignore[attr-defined]


# A subinterpreter shares the native classes with the main one. Its functions would die with it.
if hasattr(Process, "_interpreter") and Process._interpreter != id(sys):
    raise ImportError("hermes_procid can be imported in only one interpreter of a process")
Process._interpreter = id(sys)  # type: ignore[attr-defined]

_add_methods(Watch, wait)
_add_methods(
    Process,
    *(staticmethod(__new__), staticmethod(from_marker)),
    *(wait_gone, send_signal, terminate_tree, terminate_tree_async, children),
    *(_callbacks.on_exit, _callbacks.wait_gone_async),
)
