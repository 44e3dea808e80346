"""The mechanisms of Windows: handles, access lists, stale parent PIDs, launchers and jobs."""

import contextlib
import ctypes
import os
import signal
import subprocess
import time

import psutil
import pytest

import hermes_procid as hp
from support.actors import PYTHON, Actor
from support.family import PATIENCE, Family, state

pytestmark = pytest.mark.windows

CONT, STOP = 18, 19
CREATE_SUSPENDED = 4
STILL_ACTIVE = 259

SPAWN_A_SLEEPER = """
    argv = [python, "-I", "-S", "-c", "import time; time.sleep(300)"]
    subprocess.Popen(argv, creationflags=flags).pid
"""


@pytest.fixture
def follow():
    """Gives the `psutil.Process` of a PID, and kills it after the test."""
    followed = []
    yield lambda pid: followed.append(psutil.Process(pid)) or followed[-1]
    for process in followed:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.mark.parametrize("low_bits", [1, 2, 3])
def test_a_pid_with_low_bits_is_not_its_neighbour(actor, low_bits):
    assert hp.check(actor.pid + low_bits, hp.stable_start_time(actor.pid)).reason == "exited"
    with pytest.raises(ProcessLookupError):
        hp.Process(actor.pid + low_bits)


def test_the_exit_code_that_means_running_is_an_exit(actor):
    with hp.Process(actor.pid) as process:
        actor.start("os._exit(status)", status=STILL_ACTIVE)
        assert actor.popen.wait() == STILL_ACTIVE
        assert not process.is_alive()
        assert hp.check(actor.pid, process.marker).reason == "exited"


def test_no_number_becomes_a_console_event(spawn):
    actor = spawn(creationflags=subprocess.CREATE_NEW_PROCESS_GROUP)
    with hp.Process(actor.pid) as process:
        assert process.send_signal(signal.CTRL_C_EVENT)
        for number in (signal.CTRL_BREAK_EVENT, signal.SIGINT, signal.SIGBREAK):
            with pytest.raises(ValueError):
                process.send_signal(number)
    assert actor.finish() == (0, "", "")


@pytest.mark.parametrize("number", [9, 15])
def test_term_and_kill_end_at_once_with_their_number(actor, number):
    actor("_ = signal.signal(signal.SIGTERM, lambda *_: say('handled'))")
    with hp.Process(actor.pid) as process:
        assert process.send_signal(number)
    assert actor.finish() == (number, "", "")


def test_a_suspended_process_is_alive_and_can_go_on(actor):
    with hp.Process(actor.pid) as process:
        assert process.send_signal(STOP)
        assert hp.is_same_process(actor.pid, process.marker)
        assert suspensions(actor.popen) == 1
        assert process.send_signal(CONT)
    assert actor("6 * 7") == 42


def suspensions(popen):
    """How often the main thread is suspended."""
    kernel32, suspend_resume = ctypes.WinDLL("kernel32"), 2
    thread = kernel32.OpenThread(suspend_resume, False, psutil.Process(popen.pid).threads()[0].id)
    count = kernel32.SuspendThread(thread)
    kernel32.ResumeThread(thread)
    kernel32.CloseHandle(thread)
    return count


def refuse_everyone(popen):
    """Give the process an empty access list. Handles that are already open go on working."""
    advapi32, size = ctypes.WinDLL("advapi32"), 64
    descriptor, empty = ctypes.create_string_buffer(size), ctypes.create_string_buffer(size)
    assert advapi32.InitializeSecurityDescriptor(descriptor, 1)
    assert advapi32.InitializeAcl(empty, size, 2)
    assert advapi32.SetSecurityDescriptorDacl(descriptor, True, empty, False)
    assert advapi32.SetKernelObjectSecurity(int(popen._handle), 4, descriptor)


def test_a_process_that_refuses_a_handle_is_known_and_followed(spawn):
    guarded, observer = spawn(), spawn()
    start, marker = hp.stable_start_time(guarded.pid), hp.process_marker(guarded.pid)
    refuse_everyone(guarded.popen)
    observer(
        """
        import ctypes
        debug_privilege, was = 20, ctypes.c_bool()
        ctypes.WinDLL("ntdll").RtlAdjustPrivilege(debug_privilege, False, False, ctypes.byref(was))
        process = hp.Process.from_marker(pid, marker)
        watch = process.on_exit(lambda: None)
        """,
        pid=guarded.pid,
        marker=marker,
    )
    assert observer("hp.stable_start_time(pid), process.parent().pid") == (start, os.getpid())
    for forbidden in ("process.send_signal(15)", "process.cmdline()"):
        with pytest.raises(PermissionError):
            observer(forbidden)
    assert observer("process.terminate_tree(0).survivors") == [guarded.pid]
    assert observer("process.is_alive(), watch.fired") == (True, False)
    guarded.kill()
    assert observer("process.wait_gone(), watch.wait()") == (True, True)
    # Until the last handle is closed it refuses and is not listed, as a hidden process would.
    assert observer("hp.check(pid, marker).reason") == "unreadable"


def orphan(actor, follow):
    """Hand the dialogue to a child and end its parent, whose PID is returned and may be reused."""
    actor.hand_over()
    parent = actor.hand_over()
    follow(actor.pid)
    with hp.Process(parent) as process:
        process.send_signal(signal.SIGTERM)
        process.wait_gone()
    actor.popen.wait()
    return parent


def draw_number():
    """Start and end a thread. Threads draw from the same numbers as processes, and cost less."""
    kernel32, number = ctypes.WinDLL("kernel32"), ctypes.c_ulong()
    thread = kernel32.CreateThread(None, 0, kernel32.GetTickCount, None, 0, ctypes.byref(number))
    kernel32.WaitForSingleObject(thread, -1)
    kernel32.CloseHandle(thread)
    return number.value


@contextlib.contextmanager
def stranger_at(pid):
    """Free numbers come round in turn, so spawn just after the one that last came before `pid`."""
    deadline = time.monotonic() + 60
    number = herald = None
    while time.monotonic() < deadline:
        previous, number = number, draw_number()
        if number == pid:
            herald = previous
        if number != herald:
            continue
        with subprocess.Popen([PYTHON], creationflags=CREATE_SUSPENDED) as stranger:
            try:
                if stranger.pid == pid:
                    yield stranger
                    return
            finally:
                stranger.kill()
        del stranger  # Its handle keeps the number out of use.
    pytest.skip("Windows and Wine lack a way to ask for a PID, and this one did not come round")


def assert_has_no_parent(actor, recorded):
    assert actor("os.getppid()") == recorded
    assert actor("hp.Process(os.getpid()).parent()") is None
    assert actor("hp.getppid_watch(lambda: None, parent_pid=os.getppid()).wait(0)")


def test_a_dead_parent_is_detected(actor, follow):
    assert_has_no_parent(actor, orphan(actor, follow))


def test_a_stranger_on_the_parents_pid_is_no_relative(actor, follow):
    parent = orphan(actor, follow)
    with stranger_at(parent), hp.Process(parent) as stranger:
        assert_has_no_parent(actor, parent)
        assert stranger.children() == []
        assert stranger.terminate_tree().terminated == [parent]
    assert actor("6 * 7") == 42


def test_the_venv_launcher_does_not_hide_the_owner(spawn, follow, tmp_path):
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", tmp_path], check=True)
    launcher = str(tmp_path / "Scripts" / "python.exe")
    library = os.path.dirname(os.path.dirname(hp.__file__))
    owner = spawn(env={"PYTHONPATH": library})
    argv = [launcher, *Actor.successor()["argv"][1:]]
    owner.start("subprocess.call(argv)", argv=argv)
    server = follow(owner.hear())
    assert server.ppid() != owner.pid
    assert owner("hp.getppid_watch(owner=marker).active", marker=hp.process_marker(owner.pid))
    owner.kill()
    assert server.wait(PATIENCE) in (0, None)


def test_nothing_outlives_a_terminated_supervisor():
    with Family("a", "a/b", "a/b/c", wrap=hp.supervised) as family:
        psutil.Process(family["a/b"]).kill()
        assert "a/b/c" in family.living()
        family.popen.kill()
        family.drain()
        assert family.living() == []


@pytest.mark.parametrize("scope", ["tree", "group"])
def test_a_detached_process_is_in_either_scope(spawn, follow, scope):
    server = spawn(hp.supervised(["-"], scope=scope)[:-1])
    flags = subprocess.DETACHED_PROCESS | subprocess.CREATE_NEW_PROCESS_GROUP
    detached = follow(server(SPAWN_A_SLEEPER, python=PYTHON, flags=flags))
    server.start("os._exit(7)")
    assert server.popen.wait() == 7
    assert not state(detached)


def test_only_the_group_scope_lets_a_process_break_away(spawn, follow):
    values = {"python": PYTHON, "flags": subprocess.CREATE_BREAKAWAY_FROM_JOB}
    with pytest.raises(PermissionError):
        spawn(hp.supervised(["-"])[:-1])(SPAWN_A_SLEEPER, **values)
    server = spawn(hp.supervised(["-"], scope="group")[:-1])
    browser = follow(server(SPAWN_A_SLEEPER, **values))
    server.start("os._exit(0)")
    assert server.popen.wait() == 0
    assert state(browser)


@pytest.mark.parametrize(("event", "status"), [("CTRL_C_EVENT", 130), ("CTRL_BREAK_EVENT", 149)])
def test_a_console_event_ends_the_command(spawn, follow, event, status):
    # The supervisor has a console of its own, so the event reaches nothing else.
    flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    server = spawn(hp.supervised(["-"])[:-1], creationflags=flags)
    command = follow(server.pid)
    server("_ = signal.signal(signal.SIGBREAK, signal.SIG_IGN)")
    # Windows sends Ctrl+C only to group 0, the whole console, and to Wine that is our own group.
    server.start(
        f"for group in groups: os.kill(group, signal.{event})", groups=[server.popen.pid, 0]
    )
    assert server.popen.wait() == status
    assert not state(command)
