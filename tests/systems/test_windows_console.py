"""The supervisor and its console: the events that it gets, and those that it sends.

Each test makes a console of its own, so that no event can reach the test runner.
"""

import subprocess
import time
from subprocess import DEVNULL, PIPE

import pytest

import hermes_procid as hp
from support.commands import FOREVER, python
from support.family import ample_grace, state
from support.windows import (
    CTRL_BREAK,
    CTRL_C,
    CTRL_CLOSE,
    CTRL_LOGOFF,
    SPAWN_A_SLEEPER,
    deliver,
    every_wrapper,
)

pytestmark = pytest.mark.windows

# CREATE_NO_WINDOW, CREATE_NEW_PROCESS_GROUP and DETACHED_PROCESS.
OWN_CONSOLE, OWN_GROUP, NO_CONSOLE = 0x8000000, 0x200, 0x8
ENDED_BY_CTRL_C = 0xC000013A

# Python's own handlers would wait for the main thread, which is reading stdin.
ON_EVENT = """
    import ctypes
    kernel32 = ctypes.WinDLL("kernel32")
    @ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_ulong)
    def handler(event):
        say(event)
        return 1
    kernel32.SetConsoleCtrlHandler(handler, True)
"""
HEAR_CTRL_C = "import ctypes; ctypes.WinDLL('kernel32').SetConsoleCtrlHandler(None, False)"


def prefix(wrap, **options):
    return wrap(["-"], **options)[:-1]


@pytest.fixture
def below_a_caller(spawn):
    """Gives an actor that runs behind `words`, spawned by a caller that shares their console.

    The actor has the wrapper's PID as `wrapper`. The caller says each console event that it gets,
    and at last the wrapper's status.
    """

    def start(words, flags=0):
        actor = spawn(creationflags=OWN_CONSOLE)
        actor(HEAR_CTRL_C)
        actor(ON_EVENT.replace("say(event)", "say(('caller', event))"))
        code = """
            child = subprocess.Popen([*words, *argv], env=os.environ | venv, creationflags=flags)
            say(child.pid)
            say(("status", child.wait()))
        """
        actor.start(code, words=words, flags=flags, **actor.successor())
        pids = {actor.hear(), actor.hear()}
        actor.pid = actor("os.getpid()")
        [actor.wrapper] = pids - {actor.pid}
        return actor

    return start


@pytest.mark.parametrize(("event", "status"), [(CTRL_C, 130), (CTRL_BREAK, 149), (CTRL_CLOSE, 129)])
def test_a_console_event_ends_a_supervisors_scope(below_a_caller, follow, event, status):
    server = below_a_caller(prefix(hp.supervised, grace=FOREVER))
    command = follow(server.pid)
    deliver(event, server.wrapper)
    assert server.hear() == ("status", status)
    assert not state(command)


@pytest.mark.parametrize(("event", "flags"), [(CTRL_C, OWN_GROUP), (CTRL_LOGOFF, 0)])
def test_a_shielded_ctrl_c_and_a_logoff_end_nothing(below_a_caller, event, flags):
    server = below_a_caller(prefix(hp.supervised), flags)
    deliver(event, server.wrapper)
    server.start("os._exit(7)")
    assert server.hear() == ("status", 7)


def test_under_run_ctrl_c_is_the_commands_own_business(below_a_caller, follow):
    command = below_a_caller(prefix(hp.contained, linger=FOREVER))
    leftover = follow(command(SPAWN_A_SLEEPER, flags=OWN_GROUP))
    command(ON_EVENT)
    for pid in {command.wrapper, command("os.getppid()"), command.pid}:
        deliver(CTRL_C, pid)
    assert command.hear() == CTRL_C
    command.start("os._exit(status)", status=ENDED_BY_CTRL_C - 2**32)
    assert command.hear() == ("status", ENDED_BY_CTRL_C)
    assert not state(leftover)


@pytest.mark.parametrize(
    ("wrap", "options"),
    [
        (hp.supervised, {}),
        (hp.contained, {"stop_signal": "BREAK"}),
        (hp.contained, {"stop_signal": "INT"}),
    ],
)
def test_the_command_gets_ctrl_break_and_the_grace_and_its_caller_nothing(
    below_a_caller, sleeper, wrap, options
):
    owner = hp.process_marker(sleeper.pid)
    server = below_a_caller(prefix(wrap, owner=owner, linger=0, grace=FOREVER, **options))
    server(ON_EVENT)
    sleeper.kill()
    assert server.hear() == CTRL_BREAK
    assert server("'saved'") == "saved"
    server.start("os._exit(7)")
    assert server.hear() == ("status", 143 if wrap is hp.supervised else 7)
    assert server.finish()[:2] == (0, "")


@pytest.mark.parametrize("assigned", [False, True])
def test_ctrl_break_to_a_popens_group_reaches_the_command(spawn, assigned):
    code = """
        subprocess.Popen = hp.Popen if assigned else subprocess.Popen
        child = hp.Popen(argv, stdout=PIPE, creationflags=flags)
        child.stdout.readline()
        child.send_signal(signal.CTRL_BREAK_EVENT)
        child.wait()
    """
    script = """if 1:
        import ctypes, os, time
        handler = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_ulong)(lambda _: os._exit(7))
        ctypes.WinDLL("kernel32").SetConsoleCtrlHandler(handler, True)
        print(flush=True)
        time.sleep(300)
    """
    caller = spawn(creationflags=OWN_CONSOLE)
    assert caller(code, argv=python(script), flags=OWN_GROUP, assigned=assigned) == 7


def test_run_sends_no_ctrl_break_that_would_reach_its_caller(below_a_caller, sleeper):
    owner = hp.process_marker(sleeper.pid)
    command = below_a_caller(prefix(hp.contained, owner=owner, linger=0, grace=FOREVER))
    command(ON_EVENT)
    sleeper.kill()
    assert command.hear() == ("status", 15)
    assert command.finish()[:2] == (0, "")


def test_no_ctrl_break_reaches_a_process_that_has_broken_away(below_a_caller, follow, sleeper):
    owner = hp.process_marker(sleeper.pid)
    server = below_a_caller(prefix(hp.supervised, owner=owner, scope="group", grace=FOREVER))
    browser = follow(server(SPAWN_A_SLEEPER, flags=subprocess.CREATE_BREAKAWAY_FROM_JOB))
    server(ON_EVENT)
    sleeper.kill()
    assert server.hear() == ("status", 143)
    assert state(browser)


@every_wrapper
def test_alone_on_its_console_a_command_is_asked_and_then_terminated(spawn, sleeper, wrap):
    grace, owner = ample_grace(), hp.process_marker(sleeper.pid)
    server = spawn(prefix(wrap, owner=owner, linger=0, grace=grace), creationflags=OWN_CONSOLE)
    server(ON_EVENT)
    began = time.monotonic()
    sleeper.kill()
    assert server.hear() == CTRL_C
    assert server.popen.wait() == (143 if wrap is hp.supervised else 15)
    assert time.monotonic() - began >= grace


@pytest.mark.parametrize(
    ("stop_signal", "flags", "last_words"),
    [
        ("TERM", OWN_CONSOLE, b"saved"),
        ("INT", OWN_CONSOLE | OWN_GROUP, b"saved"),
        ("BREAK", OWN_CONSOLE, b""),
    ],
)
def test_ctrl_c_lets_python_run_its_finally(stop_signal, flags, last_words):
    script = """if 1:
        import time
        try:
            print(flush=True)
            time.sleep(300)
        finally:
            print(end="saved")
    """
    options = {"creationflags": flags, "stop_signal": stop_signal, "grace": FOREVER}
    with hp.Popen(python(script), stdout=PIPE, stderr=DEVNULL, **options) as child:
        child.stdout.readline()
        child.stop()
        assert child.stdout.read() == last_words


@every_wrapper
def test_terminate_tree_lets_a_supervisor_ask_its_command(spawn, actor, wrap):
    server = spawn(prefix(wrap, grace=FOREVER), creationflags=OWN_CONSOLE)
    server(ON_EVENT)
    code = "report = hp.Process(pid).terminate_tree(600); say(report.killed + report.survivors)"
    actor.start(code, pid=server.popen.pid)
    assert server.hear() == CTRL_C
    assert server.finish()[0] == 0
    assert actor.hear() == []


def test_terminate_tree_has_no_event_sent_that_would_reach_a_spared_process(spawn):
    server = spawn(prefix(hp.contained, grace=FOREVER), creationflags=OWN_CONSOLE)
    with hp.Process(server(SPAWN_A_SLEEPER, flags=0)) as spared:
        hp.Process(server.pid).terminate_tree(FOREVER, spare=[spared])
        assert server.popen.wait() == 15 and spared.send_signal("KILL")


@every_wrapper
def test_a_detached_supervisor_opens_no_console_and_waits_out_no_grace(spawn, sleeper, wrap):
    owner = hp.process_marker(sleeper.pid)
    server = spawn(prefix(wrap, owner=owner, linger=0, grace=FOREVER), creationflags=NO_CONSOLE)
    server(ON_EVENT)
    assert server("kernel32.GetConsoleProcessList((ctypes.c_ulong * 9)(), 9)") == 0
    sleeper.kill()
    assert server.popen.wait() == (143 if wrap is hp.supervised else 15)
