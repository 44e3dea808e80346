"""The Python threads that call watches' callbacks.

`threading` and `asyncio` are imported on first use, since each costs more than this whole package.
Nothing else is: a fork during another thread's import leaves the child a lock that is never freed.
"""

import _thread
import os
import sys
from _collections_abc import Callable, Coroutine

from ._native import Process, Watch, _Mailbox

Callback = Callable[[], object]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from concurrent.futures import Future
    from typing import TypeVar

    T = TypeVar("T")

# The flags of a code object that was made by `async def`, without and with `yield`.
_ASYNC = 0x80 | 0x200


def _is_async(callback: object) -> bool:
    """`inspect.iscoroutinefunction`, without the import, and for callable objects too."""
    while hasattr(callback, "func") and hasattr(callback, "keywords"):  # A `functools.partial`.
        callback = callback.func
    codes = (getattr(each, "__code__", None) for each in (callback, type(callback).__call__))
    return any(type(code) is type(_is_async.__code__) and code.co_flags & _ASYNC for code in codes)


def _start_thread(run: Callable[[], None]) -> None:
    import threading

    if type(_thread.start_new_thread).__name__ == "builtin_function_or_method":
        threading.Thread(target=run, name="hermes-procid", daemon=True).start()
        return
    # gevent and eventlet have turned threads into greenlets, which run only while the main thread
    # yields, and would block it while they wait. A new copy of the built-in module is unpatched.
    spec = _thread.__spec__
    assert spec and spec.loader
    unpatched = spec.loader.create_module(spec)
    assert unpatched
    spec.loader.exec_module(unpatched)
    unpatched.start_new_thread(run, ())


def in_thread(work: "Callable[[], T]") -> "Future[T]":
    """Call `work` on a new daemon thread, for an event loop that must not wait for it."""
    from concurrent.futures import Future  # asyncio has imported it already.

    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    _start_thread(run)
    return future


class CallbackThread:
    """Calls callbacks one after another, on a daemon thread that exists while any is pending."""

    def __init__(self) -> None:
        self._mailbox = _Mailbox()
        self._pending: dict[int, Callback] = {}
        self._tokens = iter(range(2**64))
        # Reentrant, since a signal handler or a finalizer may start a watch.
        self._lock = _thread.RLock()
        self._running = False

    def serve(self, callback: Callback, start: "Callable[[tuple[_Mailbox, int]], T]") -> "T":
        """Call `start` with the address to which its watch posts one message when it is over."""
        if not callable(callback):
            raise TypeError(f"the callback must be callable, not {callback!r:.80}")
        if _is_async(callback):
            raise TypeError(
                f"{callback!r:.80} is async, and nothing would await it: see wait_gone_async"
            )
        with self._lock:
            token = next(self._tokens)
            if not self._running:
                _start_thread(self._run)
                self._running = True
            self._pending[token] = callback
        try:
            return start((self._mailbox, token))
        except BaseException:
            self._mailbox.withdraw(token)
            raise

    def _run(self) -> None:
        # A callback that forks and returns leaves a copy of this thread, which gets no messages.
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


def on_exit(self: Process, callback: Callback) -> Watch:
    """Call `callback` once it has ended. All such callbacks share one background thread."""
    return _threads.setdefault("on_exit", CallbackThread()).serve(callback, self._watch)


def wait_gone_async(self: Process) -> Coroutine[object, object, bool]:
    """Return True once it has ended, under asyncio or trio. All waits share one thread."""
    return _wait_gone(self._share())


async def _wait_gone(process: Process) -> bool:
    trio = sys.modules.get("trio")
    if trio and is_in_task(trio.lowlevel.current_task):
        gone, call_soon = trio.Event(), trio.lowlevel.current_trio_token().run_sync_soon
    else:
        import asyncio

        gone, call_soon = asyncio.Event(), asyncio.get_running_loop().call_soon_threadsafe

    def tell() -> None:
        try:
            call_soon(gone.set)
        except RuntimeError:
            return  # The event loop has been closed.

    # On another thread than users' callbacks, which may be slow.
    with process, _threads.setdefault("async", CallbackThread()).serve(tell, process._watch):
        await gone.wait()
    return True


def is_in_task(current_task: Callable[[], object]) -> bool:
    try:
        current_task()
    except RuntimeError:
        return False
    return True
