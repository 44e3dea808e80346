"""The library inside programs that patch, fork, exit and check types in their own ways."""

import decimal
import fractions
import functools
import importlib.util
import multiprocessing
import os
import re
import subprocess
import sys
import textwrap
import types
import typing
from subprocess import DEVNULL, PIPE

import pytest

import hermes_procid
from hermes_procid import Process, getppid_watch
from support.commands import run_python


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")


@pytest.mark.parametrize("call", ["terminate_tree(5).survivors == []", "wait_gone(0.01) is False"])
def test_blocking_calls_work_in_a_finalizer_at_exit(sleeper, call):
    code = f"""
        import os, sys, hermes_procid
        class Server:
            process = hermes_procid.Process(sys.argv[1])
            def __del__(self, write=os.write):
                write(1, b"done" if self.process.{call} else b"wrong")
        server = Server()
    """
    assert run_python(code, sleeper.pid) == (0, "done", "")


@needs("gevent")
@pytest.mark.parametrize("imported_first", [True, False])
@pytest.mark.parametrize(
    "watch", ["hp.Process(pid).on_exit(call)", "hp.getppid_watch(call, owner=hp.Process(pid))"]
)
@pytest.mark.any_system
def test_callbacks_are_called_under_gevent(sleeper, watch, imported_first):
    code = f"""
        {"import hermes_procid" * imported_first}
        from gevent import monkey; monkey.patch_all()
        import sys, time, hermes_procid as hp
        pid, called = int(sys.argv[1]), []
        call = lambda: called.append(True)
        watch = {watch}
        time.sleep(0.02)  # Other greenlets still run.
        hp.Process(pid).send_signal(15)
        watch.wait()
        for _ in range(10**9):  # And the callback needs no turn of theirs.
            if called: break
        print(called)
    """
    assert run_python(code, sleeper.pid) == (0, "[True]\n", "")


@needs("gevent")
@pytest.mark.parametrize("module", ["subprocess", "hermes_procid"])
@pytest.mark.any_system
def test_run_works_under_gevent(module):
    code = f"""
        from gevent import monkey; monkey.patch_all()
        from subprocess import TimeoutExpired
        from {module} import run
        from subprocess import PIPE
        print(run("echo early", shell=True, stdout=PIPE, text=True, timeout=60).stdout, end="")
        try:
            run([{sys._base_executable!r}, "-ISc", "import time; time.sleep(600)"], timeout=0.05)
        except TimeoutExpired:
            print("late")
    """
    assert run_python(code) == (0, "early\nlate\n", "")


@needs("trio")
def test_wait_gone_async_runs_under_trio_and_can_be_cancelled(sleeper):
    import trio

    async def main():
        process = Process(sleeper.pid)
        with trio.move_on_after(0.05) as scope:
            await process.wait_gone_async()
        sleeper.kill()
        return scope.cancelled_caught, await process.wait_gone_async()

    assert trio.run(main) == (True, True)


async def _coroutine():
    pass


class _AsyncCallable:
    async def __call__(self):
        pass


@pytest.mark.parametrize("callback", [_coroutine, functools.partial(_coroutine), _AsyncCallable()])
def test_an_async_callback_is_refused(callback):
    for start in (Process().on_exit, getppid_watch):
        with pytest.raises(TypeError, match="async"):
            start(callback)


@pytest.mark.posix("fork")
@pytest.mark.parametrize("wait", ["wait_gone(30)", "on_exit(int).wait(30)"])
def test_a_signal_handler_may_fork_during_a_wait(actor, sleeper, wait):
    code = f"""
        def handler(*_):
            if (child := os.fork()) == 0:
                raise SystemExit
            os.waitpid(child, 0)
            say("forked")
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        began = time.monotonic()
        say((hp.Process(pid).{wait}, time.monotonic() - began < 25))
    """
    actor.start(code, pid=sleeper.pid)
    assert actor.hear() == "forked"
    sleeper.kill()
    assert actor.hear() == (True, True)


SLOW_CALLS = [
    "hp.check(slow, slow)",
    "hp.is_same_process(slow, slow)",
    "hp.stable_start_time(slow)",
    "hp.process_marker(slow)",
    "hp.Process(slow)",
    "hp.Process().wait_gone(slow)",
    "hp.Process().terminate_tree(slow)",
    "hp.supervised(['x'], grace=slow)",
    "hp.Process(Repr())",
]


@pytest.mark.parametrize("call", SLOW_CALLS)
def test_daemon_threads_that_pass_slow_objects_do_not_abort_the_exit(call):
    code = f"""
        import threading, time, hermes_procid as hp
        inside = threading.Event()
        def stall(self):
            inside.set()
            while True: time.sleep(0.0001)
        slow = type("Slow", (), {{"__float__": stall}})()
        Repr = type("Repr", (), {{"__repr__": stall}})
        def work():
            try: {call}
            except OSError: inside.set()
        class Late:  # Keeps the interpreter finalizing while the threads wake.
            def __del__(self, sleep=time.sleep): sleep(0.02)
        import sys; sys.late = Late()
        for _ in range(4): threading.Thread(target=work, daemon=True).start()
        inside.wait()
    """
    assert run_python(code) == (0, "", "")


def test_numbers_of_other_types_count_as_their_value():
    pid, start = os.getpid(), hermes_procid.stable_start_time(os.getpid())
    for kind in (
        decimal.Decimal,
        fractions.Fraction,
        type("Int", (int,), {}),
        type("Text", (str,), {}),
    ):
        assert hermes_procid.is_same_process(kind(pid), kind(start))
        assert Process(kind(pid)) == Process()
    assert not Process().wait_gone(decimal.Decimal("0.001"))


@pytest.mark.any_system
def test_type_hints_can_be_read_at_run_time():
    public = [getattr(hermes_procid, name) for name in hermes_procid.__all__]
    methods = [each for cls in public if isinstance(cls, type) for each in vars(cls).values()]
    functions = [each for each in public + methods if isinstance(each, types.FunctionType)]
    # `dataclasses`, and CPython 3.14 for a class's annotations, make functions without hints.
    unhinted = [each.__name__ for each in functions if not typing.get_type_hints(each)]
    assert len(functions) > 20 and [name for name in unhinted if name[0] != "_"] == []


@needs("mypy")
@pytest.mark.slow
@pytest.mark.any_system
def test_mypy_sees_what_users_write(tmp_path):
    code = """
        import hermes_procid as hp
        if hp.check(1, 2):
            reveal_type("after bool")
        reveal_type(hp.run(["x"], capture_output=True, text=True, timeout=1, grace=1).stdout)
        reveal_type(hp.run("x", shell=True, cleanup=["y"]).stdout)
        reveal_type(hp.Popen(["x"], encoding="utf-8", owner=False).communicate()[0])
        reveal_type(hp.Popen(["x"]).process.pid)
        hp.run(["x"], grase=1)
        hp.supervised(["x"], scope="world")
        async def main() -> None:
            reveal_type((await hp.run_async(["x"], text=True, timeout=1)).stdout)
            async with hp.open_process(["x"], leftovers="keep") as child:
                reveal_type((await child.communicate())[0])
            hp.open_process(["x"], timeout=1)
    """
    (tmp_path / "user.py").write_text(textwrap.dedent(code))
    argv = [sys.executable, "-m", "mypy", "--strict", "user.py"]
    output = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True).stdout
    revealed = re.findall(r'Revealed type is "(?:builtins\.)?(.*)"', output)
    expected = ["Literal['after bool']?", "str", "bytes", "str", "int", "str", "bytes"]
    assert revealed == expected, output
    assert set(re.findall(r"user.py:(\d+): error", output)) == {"9", "10", "15"}, output


@needs("_testcapi")
def test_an_import_in_a_subinterpreter_does_not_break_the_main_one(sleeper):
    code = """
        import _testcapi, sys, threading, hermes_procid as hp
        _testcapi.run_in_subinterp("try: import hermes_procid\\nexcept ImportError: pass")
        process, called = hp.Process(sys.argv[1]), threading.Event()
        process.on_exit(called.set)
        process.terminate_tree()
        print(called.wait(20))
    """
    assert run_python(code, sleeper.pid) == (0, "True\n", "")


POOL = """
import functools, multiprocessing, os, sys
from concurrent.futures import ProcessPoolExecutor
from hermes_procid import getppid_watch, process_marker

if __name__ == "__main__":
    watch = functools.partial(getppid_watch, owner=process_marker(), tree=True)
    initializer = watch if sys.argv[2] == "watched" else None
    pool = ProcessPoolExecutor(1, multiprocessing.get_context(sys.argv[1]), initializer)
    print(pool.submit(os.getpid).result(), flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
@pytest.mark.parametrize("kind", ["plain", "watched"])
@pytest.mark.any_system
def test_a_pools_workers_end_with_the_application_only_if_watched(tmp_path, method, kind):
    (script := tmp_path / "pool.py").write_text(POOL)
    argv = [sys.executable, script, method, kind]
    with subprocess.Popen(argv, stdin=PIPE, stdout=PIPE, stderr=DEVNULL) as app:
        worker = Process(int(app.stdout.readline()))
        app.kill()
    ended = worker.wait_gone(20 if kind == "watched" else 0.2)
    worker.terminate_tree(0)
    assert ended == (kind == "watched")
