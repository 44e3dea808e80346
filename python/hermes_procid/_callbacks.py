"""The Python threads that call watches' callbacks.

`threading` and `asyncio` are imported on first use, since each costs more than this whole package.
Nothing else is: a fork during another thread's import leaves the child a lock that is never freed.
"""

import os
import sys
from _thread import RLock

from ._native import Process, Watch, _Mailbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine
    from typing import Any, TypeVar

    Callback = Callable[[], object]
    T = TypeVar("T")


class CallbackThread:
    """Calls callbacks one after another, on a daemon thread that exists while any is pending."""

    def __init__(self) -> None:
        self._mailbox = _Mailbox()
        self._pending: dict[int, Callback] = {}
        self._tokens = iter(range(2**64))
        # Reentrant, since a signal handler or a finalizer may start a watch.
        self._lock = RLock()
        self._running = False

    def serve(self, callback: "Callback", start: "Callable[[tuple[_Mailbox, int]], T]") -> "T":
        """Call `start` with the address to which its watch must post one letter when it is over."""
        import threading

        if not callable(callback):
            raise TypeError(f"the callback must be callable, not {callback!r}")
        with self._lock:
            token = next(self._tokens)
            if not self._running:
                threading.Thread(target=self._run, name="hermes-procid", daemon=True).start()
                self._running = True
            self._pending[token] = callback
        try:
            return start((self._mailbox, token))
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
        import threading

        callback = self._pending.pop(token, None)
        try:
            if fired and callback is not None:
                callback()
        except BaseException:
            details = (*sys.exc_info(), threading.current_thread())
            try:
                threading.excepthook(threading.ExceptHookArgs(details))
            except BaseException:
                return  # A broken hook must not cost the other watches their callbacks.


_threads: dict[str, CallbackThread] = {}
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_threads.clear)


def on_exit(self: Process, callback: "Callback") -> Watch:
    """Call `callback` once it has ended. All such callbacks share one background thread."""
    return _threads.setdefault("on_exit", CallbackThread()).serve(callback, self._watch)


def wait_gone_async(self: Process) -> "Coroutine[Any, Any, bool]":
    """Return True once it has ended. It can be cancelled, and takes no thread for each process."""
    return _wait_gone(self._copy())


async def _wait_gone(process: Process) -> bool:
    import asyncio

    loop = asyncio.get_running_loop()
    gone = asyncio.Event()

    def tell() -> None:
        try:
            loop.call_soon_threadsafe(gone.set)
        except RuntimeError:
            return  # The loop has been closed.

    # On another thread than users' callbacks, which may be slow.
    with process, _threads.setdefault("asyncio", CallbackThread()).serve(tell, process._watch):
        return await gone.wait()
