"""The Python threads that call watches' callbacks."""

import contextlib
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator

from ._native import Process, Watch, _Mailbox

Callback = Callable[[], object]


class Courier:
    """Calls callbacks one after another, on a daemon thread that exists while any is pending."""

    def __init__(self) -> None:
        self._mailbox = _Mailbox()
        self._tokens = itertools.count()
        self._pending: dict[int, Callback] = {}
        # Reentrant, since a signal handler or a finalizer may start a watch.
        self._lock = threading.RLock()
        self._running = False

    @contextlib.contextmanager
    def expecting(self, callback: Callback) -> Iterator[tuple[_Mailbox, int]]:
        """Yield the address for a new watch, which posts one letter when it is over."""
        if not callable(callback):
            raise TypeError(f"the callback must be callable, not {callback!r}")
        with self._lock:
            token = next(self._tokens)
            if not self._running:
                threading.Thread(target=self._run, name="hermes-procid", daemon=True).start()
                self._running = True
            self._pending[token] = callback
        try:
            yield self._mailbox, token
        except BaseException:
            self._mailbox.withdraw(token)
            raise

    def _run(self) -> None:
        # A callback that forks and returns leaves a copy of this thread, which gets no letters.
        pid = os.getpid()
        while pid == os.getpid():
            with self._lock:
                if not self._pending:
                    self._running = False
                    return
            self._deliver(*self._mailbox.take())

    def _deliver(self, token: int, fired: bool) -> None:
        callback = self._pending.pop(token, None)
        try:
            if fired and callback is not None:
                callback()
        except BaseException:
            details = (*sys.exc_info(), threading.current_thread())
            # A broken hook must not cost the other watches their callbacks.
            with contextlib.suppress(BaseException):
                threading.excepthook(threading.ExceptHookArgs(details))


_couriers: dict[str, Courier] = {}
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_couriers.clear)


def on_exit(process: Process, callback: Callback, courier: str) -> Watch:
    with _couriers.setdefault(courier, Courier()).expecting(callback) as address:
        return process._watch(address)


async def wait_gone_async(process: Process) -> bool:
    import asyncio

    loop = asyncio.get_running_loop()
    gone = asyncio.Event()

    def tell() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(gone.set)

    # On another thread than users' callbacks, which may be slow.
    with process, on_exit(process, tell, "asyncio"):
        return await gone.wait()
