"""`run_async` beside `run` and `subprocess.run`, and `open_process` beside `Popen`."""

import os
import subprocess
import sys
import threading
import time
from subprocess import PIPE, STDOUT

import anyio
import psutil
import pytest

import hermes_procid as hp
from hermes_procid import open_process, run_async
from support.commands import FOREVER, in_the_background, python
from support.family import ample_grace
from support.waiting import wait_until

from .scenes import until

in_each_loop = pytest.mark.usefixtures("loop")
posix = pytest.mark.posix

ECHO = python("import sys; sys.stdout.buffer.write(sys.stdin.buffer.read()); sys.exit('no')")
SLEEP = python(f"import time; time.sleep({FOREVER})")


@pytest.fixture
def no_checks(monkeypatch):
    """Each wait also ends after a second, which would hide a wake-up that is lost."""
    for module in ("client", "pipes", "start"):
        monkeypatch.setattr(f"hermes_procid._running.{module}.CHECK_INTERVAL", FOREVER)


def summary(result):
    fields = {name: value for name, value in vars(result).items() if name != "outcome"}
    kind = next(cls for cls in type(result).__mro__ if "hermes_procid" not in cls.__module__)
    return kind, fields, getattr(result, "errno", None), getattr(result, "filename", None)


@in_each_loop
@pytest.mark.parametrize(
    ("args", "options"),
    [
        (ECHO, {"input": bytes(range(256)) * 4000, "capture_output": True}),
        (ECHO, {"input": "é\r\nb", "capture_output": True, "encoding": "utf-8"}),
        (ECHO, {"input": b"", "stdout": PIPE, "stderr": STDOUT, "check": True}),
        (python("pass"), {"input": bytes(1_000_000)}),
        (python("import os; os.write(1, b'\\xff')"), {"stdout": PIPE, "encoding": "utf-8"}),
        ("echo a&& exit 3", {"shell": True, "stdout": PIPE, "text": True}),
        (["no-such-command"], {"capture_output": True}),
        (ECHO, {"cwd": "no-such-folder"}),
        (ECHO, {"input": "text for bytes"}),
        (ECHO, {"input": b"", "stdin": PIPE}),
        (ECHO, {"no_such_option": 1}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
@pytest.mark.any_system
async def test_run_async_gives_what_subprocess_gives(args, options):
    try:
        expected = subprocess.run(args, **options)
    except Exception as error:
        expected = error
    try:
        result = await run_async(args, **options)
    except Exception as error:
        result = error
    assert summary(result) == summary(expected)


@in_each_loop
async def test_our_options_are_checked_as_for_run():
    with pytest.raises(TypeError, match="spare_detached"):
        await run_async(SLEEP, spare_detached=["tmux"])
    with pytest.raises(TypeError, match="pidfile"):
        async with open_process(SLEEP, pidfile="pid"):
            pass


@in_each_loop
@posix("a POSIX shell")
async def test_a_timeout_ends_everything_and_has_the_output_so_far(scene):
    script = scene.script("echo so far; sleep 600 & wait")
    options = {"timeout": ample_grace(), "capture_output": True, "text": True}
    with pytest.raises(subprocess.TimeoutExpired) as raised:
        await run_async(script, **options, **scene.options)
    outcome = raised.value.outcome
    assert (raised.value.stdout, outcome.reason, scene.living()) == (b"so far\n", "timeout", [])
    assert [(each.name, each.fate) for each in outcome.leftovers] == [("sleep", "terminated")]


@in_each_loop
async def test_a_failure_of_the_command_does_not_end_what_is_kept(scene):
    script = in_the_background(python("import time; time.sleep(600)"))
    with pytest.raises(subprocess.CalledProcessError) as raised:
        await run_async(script, check=True, capture_output=True, leftovers="keep", **scene.options)
    outcome = raised.value.outcome
    assert not outcome.output_complete
    assert hp.terminate_trees(outcome.leftovers).terminated == [outcome.leftovers[0].pid]


@in_each_loop
@posix("pipes that an event loop can wait on")
@pytest.mark.any_system
async def test_commands_take_no_thread_and_are_spawned_in_turn():
    threads, spawns_in_a_turn, counts = threading.active_count(), [], []

    async def once():
        async with open_process(["cat"], stdin=PIPE, stdout=PIPE) as child:
            counts.append(threading.active_count())
            assert await child.communicate(b"x") == (b"x", None)

    earlier = set(psutil.Process().children())
    async with anyio.create_task_group() as group:
        for _ in range(30):
            group.start_soon(once)
        for _ in range(3):
            await anyio.sleep(0)
            spawns_in_a_turn.append(len({*psutil.Process().children()} - earlier))
    assert max(counts) <= threads and len(counts) == 30
    assert max(spawns_in_a_turn) <= 3


@in_each_loop
async def test_a_conversation():
    code = "import os; print(os.getpid(), flush=True); print(input()); input()"
    async with open_process(python(code), stdin=PIPE, stdout=PIPE, stderr=PIPE) as child:
        assert (child.returncode, child.outcome, child.process.is_alive()) == (None, None, True)
        line = b""
        while not line.endswith(b"\n"):
            line += await child.stdout.receive(1)
        assert child.pid == child.process.pid and (int(line) == child.pid or os.name == "nt")
        await child.stdin.send(b"hello\n")
        assert await child.stdout.receive(2) == b"he"
        stdout, stderr = await child.communicate()
    assert (stdout.strip(), b"EOFError" in stderr, child.returncode) == (b"llo", True, 1)
    assert isinstance(child, hp.AsyncProcess) and child.outcome.reason == "exited"


@in_each_loop
async def test_the_default_is_to_inherit_and_the_status_arrives_without_a_wait(capfd):
    async with open_process(python("print('inherited')")) as child:
        assert (child.stdin, child.stdout, child.stderr) == (None, None, None)
        await until(lambda: child.returncode == 0)
    assert capfd.readouterr().out.strip() == "inherited"


@in_each_loop
async def test_leaving_the_block_closes_stdin_and_neither_hangs_nor_breaks_a_pipe():
    code = "import sys; sys.stdin.read(); print('x' * 1_000_000)"
    async with open_process(python(code), stdin=PIPE, stdout=PIPE) as child:
        pass
    assert child.returncode == 0
    with pytest.raises(anyio.ClosedResourceError):
        await child.stdout.receive()


@in_each_loop
@pytest.mark.parametrize("how", ["terminate", "kill", "stop"])
async def test_many_tasks_wait_on_one_child(how, no_checks):
    statuses = []

    async def note(call):
        statuses.append(await call())

    async def drain(stream):
        assert [chunk async for chunk in stream] == []

    async with (
        open_process(SLEEP, stdout=PIPE, stderr=PIPE) as child,
        anyio.create_task_group() as group,
    ):
        for stream in (child.stdout, child.stderr):
            group.start_soon(drain, stream)
        for _ in range(3):
            group.start_soon(note, child.wait)
        await anyio.wait_all_tasks_blocked()
        for _ in range(2):
            group.start_soon(note, child.stop) if how == "stop" else getattr(child, how)()
    assert set(statuses) == {child.returncode} and len(statuses) >= 3
    assert child.outcome.reason == "stopped"
    assert os.name == "nt" or child.returncode == (-9 if how == "kill" else -15)


@in_each_loop
async def test_a_cancelled_waiter_hands_on_the_channel(no_checks):
    async with (
        open_process(python("input()"), stdin=PIPE) as child,
        anyio.create_task_group() as others,
    ):
        async with anyio.create_task_group() as first:
            for group in (first, others):
                group.start_soon(child.wait)
                await anyio.wait_all_tasks_blocked()
            first.cancel_scope.cancel()
        await child.stdin.send(b"\n")
    assert child.returncode == 0


@in_each_loop
@posix("a POSIX shell")
async def test_a_reader_learns_of_a_reply_that_another_task_has_received(scene, no_checks):
    async def drain():
        assert [chunk async for chunk in child.stdout] == []

    options = scene.options | {"stdout": PIPE, "leftovers": "keep"}
    async with open_process(scene.script("sleep 600 & hold moment"), **options) as child:
        async with anyio.create_task_group() as group:
            group.start_soon(drain)
            await anyio.wait_all_tasks_blocked()
            scene.release("moment")
            # The loop is held meanwhile, so it never sees the channel readable.
            wait_until(lambda: child._client.look() or child._client.replies.count("ready"))
        await child.stop()


@in_each_loop
async def test_a_cancelled_communicate_can_be_taken_up(tmp_path):
    """The command reads one byte, and the rest only once the call has been cancelled."""
    echoes = python("""if 1:
        import os, sys, time
        first = sys.stdin.buffer.read(1)
        os.mkdir("begun")
        while os.path.exists("begun"): time.sleep(0.01)
        sys.stdout.buffer.write(first + sys.stdin.buffer.read())
    """)
    async with open_process(echoes, stdin=PIPE, stdout=PIPE, stderr=PIPE, cwd=tmp_path) as child:
        data = os.urandom(500_000)
        async with anyio.create_task_group() as group:
            group.start_soon(child.communicate, data)
            await until((tmp_path / "begun").exists)
            group.cancel_scope.cancel()
        (tmp_path / "begun").rmdir()
        with pytest.raises(ValueError, match="Cannot send input"):
            await child.communicate(b"more")
        assert (await child.communicate())[0] == data


@in_each_loop
async def test_stream_errors_are_those_of_anyio(no_checks):
    async def is_closed_under_it():
        with pytest.raises(anyio.ClosedResourceError):
            await child.stdout.receive()

    async with open_process(SLEEP, stdin=PIPE, stdout=PIPE) as child:
        async with anyio.create_task_group() as group:
            group.start_soon(is_closed_under_it)
            await anyio.wait_all_tasks_blocked()
            with pytest.raises(anyio.BusyResourceError):
                await child.stdout.receive()
            await child.stdout.aclose()
        await child.stop()
        with pytest.raises(anyio.BrokenResourceError):
            await child.stdin.send(b"x")


@in_each_loop
@posix("a POSIX shell")
async def test_a_send_rests_while_only_a_leftover_holds_the_pipe(scene):
    script = scene.script("exec 3<&0; sleep 600 <&3 &")
    async with open_process(script, stdin=PIPE, **scene.options) as child:
        began = time.thread_time()
        with anyio.move_on_after(0.3) as limit:
            await child.stdin.send(bytes(1_000_000))
        assert limit.cancelled_caught and time.thread_time() - began < 0.1
        await child.stop()


@in_each_loop
@posix("a POSIX shell")
async def test_a_stream_ends_at_its_eof_and_a_long_wait_is_logged(scene, caplog, monkeypatch):
    monkeypatch.setattr("hermes_procid._running.pipe_rule.WARNING_TIME", 0.05)
    read = {}

    async def drain(stream):
        read[stream] = b"".join([chunk async for chunk in stream])

    script = scene.script("(hold moment; echo late; echo later >&2) &")
    async with (
        open_process(script, stdout=PIPE, stderr=PIPE, **scene.options) as child,
        anyio.create_task_group() as group,
    ):
        group.start_soon(drain, child.stdout)
        group.start_soon(drain, child.stderr)
        group.start_soon(child.wait)
        await until(lambda: caplog.records)
        scene.release("moment")
    assert (read[child.stdout], read[child.stderr]) == (b"late\n", b"later\n")
    [warning] = caplog.messages
    assert child.outcome.output_complete and 'leftovers="keep"' in warning


@in_each_loop
@posix("a POSIX shell")
async def test_output_that_nobody_asks_for_stays_in_its_pipe(scene):
    """The command is blocked on a full stdout, while a task waits for its silent stderr."""
    script = scene.script("head -c 1000000 /dev/zero; reach written")
    async with open_process(script, stdout=PIPE, stderr=PIPE, **scene.options) as child:
        size = len(await child.stdout.receive())
        with anyio.move_on_after(0.3):
            await child.stderr.receive()
        assert not scene.has_reached("written")
        size += sum([len(chunk) async for chunk in child.stdout])
    assert size == 1_000_000


@in_each_loop
async def test_max_output_ends_the_command_and_keeps_exactly_that_much():
    floods = python("import os\nwhile True: os.write(1, b'y' * 999)")
    with pytest.raises(hp.LimitExceededError) as raised:
        await run_async(floods, capture_output=True, max_output="100K", grace=0.5)
    error = raised.value
    assert (error.stdout, error.outcome.reason) == (b"y" * 102400, "output_limit")
    with pytest.raises(TypeError, match="max_output"):
        open_process(floods, stdout=PIPE, max_output=1)


@in_each_loop
@posix("a POSIX shell")
async def test_after_a_timeout_a_flood_adds_at_most_a_mebibyte(scene):
    script = scene.script("trap 'head -c 9000000 /dev/zero; exit' TERM; sleep 600 & wait")
    with pytest.raises(hp.TimeoutExpired) as raised:
        await run_async(script, stdout=PIPE, timeout=ample_grace(), **scene.options)
    assert len(raised.value.stdout) < 2 << 20 and not raised.value.outcome.output_complete


@in_each_loop
@posix("a POSIX shell")
async def test_members_are_listed_before_and_after_the_status(scene):
    script = scene.script("sleep 600 & echo $!; read line")
    async with open_process(script, stdin=PIPE, stdout=PIPE, **scene.options) as child:
        job = int(await child.stdout.receive())
        assert [each.pid for each in await child.members()] == [child.pid, job]
    assert [each.pid for each in await child.members()] == [job]
    await child.stop()
    assert await child.members() == []


@in_each_loop
@posix("a POSIX shell")
async def test_what_is_kept_can_write_on_and_is_ended_by_stop(scene):
    script = "echo started; (hold moment; head -c 1000000 /dev/zero && hold written) &"
    options = scene.options | {"stdout": PIPE, "leftovers": "keep"}
    async with open_process(scene.script(script), **options) as child:
        assert [chunk async for chunk in child.stdout] == [b"started\n"]
    scene.release("moment")
    await scene.reached("written")
    assert (await child.stop(), child.outcome.reason, scene.living()) == (0, "exited", [])


@in_each_loop
@posix("handlers of TERM")
async def test_the_loop_runs_on_while_leftovers_are_ended_without_their_keeper(scene):
    script = "(trap 'hold end; exit' TERM; reach moment; while :; do sleep 0.01; done) &"
    async with open_process(scene.script(script), leftovers="keep", **scene.options) as child:
        await scene.reached("moment")
        keeper = psutil.Process(child.pid).parent()
    keeper.kill()
    await until(lambda: not keeper.is_running())
    async with anyio.create_task_group() as group:
        group.start_soon(child.stop, 30)
        await scene.reached("end")
        scene.release("end")
    assert child.outcome.leftovers[0].fate == "terminated"


@in_each_loop
async def test_a_killed_keeper_is_a_killed_command():
    async with open_process(python("import time; time.sleep(600)"), stdout=PIPE) as child:
        psutil.Process(child.pid).parent().kill()
        assert await child.communicate() == (b"", None)
    assert child.returncode == -9


def test_without_anyio_only_the_two_calls_fail():
    code = """if True:
        import asyncio, pydoc, subprocess, sys
        sys.modules["anyio"] = None
        from hermes_procid import *
        pydoc.render_doc(sys.modules["hermes_procid"])
        with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
            report = asyncio.run(Process(child.pid).terminate_tree_async(0))
        assert child.pid in report.terminated + report.killed
        asyncio.run(run_async(["true"]))
    """
    errors = subprocess.run([sys.executable, "-c", code], stderr=PIPE, text=True).stderr
    assert errors.splitlines()[-1].startswith("ImportError") and "hermes-procid[async]" in errors
