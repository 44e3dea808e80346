"""Waiting for a pinned process: blocking, in asyncio, and by callback."""

import asyncio
import math
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hermes_procid import Process
from support.family import Family, command, wait_until
from support.kernels import contained, every_kernel, kernel, model_without  # noqa: F401
from support.usage import descriptors, falls_asleep


@every_kernel
def test_wait_gone_leaves_the_status_to_popen():
    with Family("a=listen") as family:
        process = Process(family["a"])
        family.tell(7)
        assert process.wait_gone() is True
        assert process.wait_gone(0) is True
        assert family.popen.wait() == 7
        assert process.wait_gone() is True


@every_kernel
def test_wait_gone_on_someone_elses_child():
    with Family("a", "a/b=listen") as family:
        process = Process(family["a/b"])
        family.tell(0)
        assert process.wait_gone()
        assert family.living() == ["a"]


@every_kernel
@pytest.mark.parametrize("timeout", [-1, 0, 0.0004, 0.1])
def test_wait_gone_times_out_and_not_early(sleeper, timeout):
    process = Process(sleeper.pid)
    began = time.perf_counter()
    assert process.wait_gone(timeout) is False
    # Windows counts its waits in ticks of 16 ms.
    assert time.perf_counter() - began >= timeout - (0.016 if os.name == "nt" else 0)


@pytest.mark.parametrize("timeout", [None, 2**32 / 1000, 1e18, 1e300, math.inf])
def test_a_long_wait_lets_other_threads_run(sleeper, timeout):
    process = Process(sleeper.pid)
    threading.Timer(0.05, sleeper.kill).start()
    assert process.wait_gone(timeout=timeout)


def test_a_timeout_must_be_a_number(sleeper):
    with pytest.raises(ValueError):
        Process(sleeper.pid).wait_gone(math.nan)


@every_kernel
def test_many_threads_wait_on_one_object(sleeper):
    process = Process(sleeper.pid)
    with ThreadPoolExecutor(4) as pool:
        waits = [pool.submit(process.wait_gone) for _ in range(4)]
        assert not process.wait_gone(0.05)
        assert process.send_signal(signal.SIGTERM)
    assert [wait.result() for wait in waits] == [True] * 4


def test_closing_does_not_end_another_threads_wait_with_a_wrong_answer(sleeper):
    process = Process(sleeper.pid)
    with ThreadPoolExecutor(1) as pool:
        began = threading.Event()

        def wait_gone():
            began.set()
            return process.wait_gone(0.3)

        # With this interval, the other thread keeps the GIL from `set` until its wait has begun.
        interval = sys.getswitchinterval()
        sys.setswitchinterval(60)
        try:
            wait = pool.submit(wait_gone)
            began.wait()
        finally:
            sys.setswitchinterval(interval)
        assert not process.wait_gone(0.05)
        process.close()
        # Always readable, and on POSIX it takes the number that has just been freed.
        with open(os.devnull):
            assert wait.result() is False


@every_kernel
@pytest.mark.parametrize("wait", ["wait_gone()", "on_exit(print).wait()"])
def test_a_wait_answers_ctrl_c(actor, sleeper, wait):
    code = f"""
        process = hp.Process(pid)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupt():
            # Windows handles Ctrl+C on another thread, and its `os.kill` would terminate us.
            signal.raise_signal(2) if os.name == "nt" else os.kill(os.getpid(), signal.SIGINT)
        try:
            threading.Timer(0.05, interrupt).start()
            process.{wait}
        except KeyboardInterrupt:
            interrupted = True
        interrupted
    """
    assert actor(code, pid=sleeper.pid)


@pytest.mark.posix("signal handlers")
@every_kernel
def test_handled_signals_neither_end_nor_restart_a_wait(actor, sleeper):
    code = """
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        began = time.monotonic()
        hp.Process(pid).wait_gone(0.2), time.monotonic() - began >= 0.2
    """
    assert actor(code, pid=sleeper.pid) == (False, True)


@every_kernel
def test_wait_gone_async_leaves_the_status_to_asyncio():
    async def main():
        child = await asyncio.create_subprocess_exec(
            *command("a=listen"), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
        )
        process = Process(child.pid)
        waits = [asyncio.ensure_future(process.wait_gone_async()) for _ in range(3)]
        assert not (await asyncio.wait(waits, timeout=0.05))[0]
        child.stdin.write(b"7\n")
        assert await asyncio.gather(*waits) == [True] * 3
        assert await process.wait_gone_async() is True
        child.stdin.close()
        assert await child.wait() == 7

    asyncio.run(main())


@every_kernel
def test_cancelling_one_async_wait_leaves_the_others(sleeper):
    async def main():
        process = Process(sleeper.pid)
        patient = asyncio.ensure_future(process.wait_gone_async())
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(process.wait_gone_async(), 0.05)
        sleeper.kill()
        assert await patient

    asyncio.run(main())


@contained
def test_cancelled_async_waits_hold_nothing(sleeper):
    async def main():
        for _ in range(50):
            with Process(sleeper.pid) as process, pytest.raises(TimeoutError):
                await asyncio.wait_for(process.wait_gone_async(), 0.001)

    before = descriptors()
    asyncio.run(main())
    wait_until(lambda: descriptors() < before + 5)


def test_an_exit_after_the_loop_has_closed_is_quiet(actor, sleeper):
    code = """
        import asyncio
        process = hp.Process(pid)
        async def main():
            waiting = asyncio.ensure_future(process.wait_gone_async())
            await asyncio.wait([waiting], timeout=0.01)
        asyncio.run(main())
        process.send_signal(signal.SIGTERM)
        process.on_exit(int).wait()
    """
    assert actor(code, pid=sleeper.pid)
    assert actor.finish() == (0, "", "")


def test_a_closed_process_refuses_an_async_wait(sleeper):
    async def main():
        with Process(sleeper.pid) as process:
            pass
        await process.wait_gone_async()

    with pytest.raises(ValueError):
        asyncio.run(main())


@every_kernel
def test_on_exit_calls_back_once_on_another_thread():
    calls = queue.SimpleQueue()
    with Family("a=listen") as family:
        process = Process(family["a"])
        watch = process.on_exit(lambda *args: calls.put((args, threading.current_thread())))
        assert (watch.active, watch.fired, watch.wait(0.02)) == (True, False, False)
        family.tell(7)
        args, thread = calls.get()
        assert args == () and thread is not threading.current_thread()
        assert (watch.wait(), watch.active, watch.fired) == (True, False, True)
        assert family.popen.wait() == 7
        process.on_exit(lambda: calls.put("after the end"))
        assert calls.get() == "after the end"
        assert calls.empty()


@every_kernel
def test_a_watch_outlasts_its_process_object_and_its_own(sleeper):
    fired = threading.Event()
    with Process(sleeper.pid) as process:
        process.on_exit(fired.set)
    del process
    assert not fired.wait(0.02)
    sleeper.kill()
    fired.wait()


@every_kernel
def test_cancelling_one_watch_leaves_the_others(sleeper):
    calls = queue.SimpleQueue()
    process = Process(sleeper.pid)
    with process.on_exit(lambda: calls.put("cancelled")) as cancelled:
        process.on_exit(lambda: calls.put("kept"))
    sleeper.kill()
    assert calls.get() == "kept"
    assert (cancelled.active, cancelled.fired, cancelled.wait()) == (False, False, False)
    assert calls.empty()


def test_a_failing_callback_is_reported_and_stops_no_other(actor, sleeper):
    code = """
        threading.excepthook = lambda failure: say(failure.exc_type.__name__)
        hp.Process(pid).on_exit(lambda: 1 / 0)
        hp.Process(pid).on_exit(lambda: say("called"))
        None
    """
    actor(code, pid=sleeper.pid)
    sleeper.kill()
    assert {actor.hear(), actor.hear()} == {"ZeroDivisionError", "called"}
    assert actor.finish() == (0, "", "")


def test_a_callback_may_watch_and_wait_in_its_turn(sleeper):
    process, fired = Process(sleeper.pid), threading.Event()
    process.on_exit(lambda: process.on_exit(int).wait() and fired.set())
    sleeper.kill()
    assert fired.wait(30)


def test_on_exit_needs_a_callable(sleeper):
    with pytest.raises(TypeError):
        Process(sleeper.pid).on_exit(None)


@pytest.mark.isolated
@pytest.mark.slow
def test_idle_watches_never_wake(spawn, sleeper, monkeypatch):
    model_without(monkeypatch, "kqueue_close")
    actor = spawn()
    code = """
        import asyncio
        process = hp.Process(pid)
        process.on_exit(print)
        say("waiting")
        asyncio.run(process.wait_gone_async())
    """
    actor.start(code, pid=sleeper.pid)
    actor.hear()
    assert falls_asleep(actor.pid)


@pytest.mark.posix("fork")
def test_a_fork_during_another_threads_first_watch_leaves_the_child_able_to_watch(actor):
    """A module that is being imported at a fork stays locked in the child for ever."""
    code = """
        process, forking_time = hp.Process(pid), threading.Event()
        def dawdle_in_imports(event, _):
            if event == "exec" and threading.current_thread().name == "first":
                forking_time.set()
                time.sleep(0.05)
        sys.addaudithook(dawdle_in_imports)
        def first_watch():
            process.on_exit(int)
            forking_time.set()
        threading.Thread(target=first_watch, name="first").start()
        forking_time.wait()
        if (child := os.fork()) == 0:
            signal.alarm(20)
            os._exit(not process.on_exit(int).active)
        os.waitpid(child, 0)[1]
    """
    assert actor(code, pid=os.getpid()) == 0
