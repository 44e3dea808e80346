"""The Python threads that call watches' callbacks. The native module imports this on first use."""

import contextlib
import itertools
import os
import sys
import threading
from collections.abc import Callable

from ._native import Process, _Mailbox

Callback = Callable[[], object]
Address = tuple[_Mailbox, int]


class Courier:
    """Calls callbacks one after another, on a daemon thread that exists while any is pending."""

    def __init__(self) -> None:
        self._mailbox = _Mailbox()
        self._tokens = itertools.count()
        self._pending: dict[int, Callback] = {}
        # Reentrant, since a signal handler or a finalizer may start a watch.
        self._lock = threading.RLock()
        self._running = False

    def expect(self, callback: Callback) -> Address:
        """Return where the watch must post one letter, when it fires or is cancelled."""
        with self._lock:
            if not self._running:
                threading.Thread(target=self._run, name="hermes-procid", daemon=True).start()
                self._running = True
            token = next(self._tokens)
            self._pending[token] = callback
            return self._mailbox, token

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
        callback = self._pending.pop(token)
        try:
            if fired:
                callback()
        except BaseException:
            details = (*sys.exc_info(), threading.current_thread())
            # A broken hook must not cost the other watches their callbacks.
            with contextlib.suppress(BaseException):
                threading.excepthook(threading.ExceptHookArgs(details))


_couriers: dict[str, Courier] = {}
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_couriers.clear)


def on_own_thread(callback: Callback) -> Address:
    """For the parent watch, which must not queue behind a slow callback."""
    return Courier().expect(callback)


def on_shared_thread(callback: Callback) -> Address:
    return _couriers.setdefault("shared", Courier()).expect(callback)


def on_prompt_thread(callback: Callback) -> Address:
    """For our own callbacks, which never block."""
    return _couriers.setdefault("prompt", Courier()).expect(callback)


async def wait_gone_async(process: Process) -> bool:
    import asyncio

    loop = asyncio.get_running_loop()
    gone = asyncio.Event()

    def tell() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(gone.set)

    with process, process._on_exit_promptly(tell):
        return await gone.wait()
