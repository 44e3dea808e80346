"""The mechanisms of Windows: handles, access lists, stale parent PIDs, launchers and jobs."""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import threading
import time
from subprocess import DEVNULL, PIPE

import psutil
import pytest

import hermes_procid as hp
from support.actors import PYTHON, Actor
from support.commands import python
from support.family import PATIENCE, Family, state
from support.windows import SPAWN_A_SLEEPER

pytestmark = pytest.mark.windows

LIBRARY = os.path.dirname(os.path.dirname(hp.__file__))
CONT, STOP = 18, 19
CREATE_SUSPENDED = 4
STILL_ACTIVE = 259
QUERY_LIMITED_INFORMATION, SYNCHRONIZE = 0x1000, 0x100000

# With it, an administrator's process is exempt from access lists.
DROP_DEBUG_PRIVILEGE = """
    import ctypes
    debug_privilege, was = 20, ctypes.c_bool()
    ctypes.WinDLL("ntdll").RtlAdjustPrivilege(debug_privilege, False, False, ctypes.byref(was))
"""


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


def allow_only(popen, rights):
    """Replace the process's access list. Handles that are already open go on working."""
    advapi32, descriptor = ctypes.WinDLL("advapi32"), ctypes.c_void_p()
    text = f"D:(A;;{rights:#x};;;WD)" if rights else "D:"
    convert = advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert convert(text, 1, ctypes.byref(descriptor), None)
    assert advapi32.SetKernelObjectSecurity(int(popen._handle), 4, descriptor)


def test_a_process_that_refuses_a_handle_is_known_and_followed(spawn):
    guarded, observer = spawn(), spawn()
    start, marker = hp.stable_start_time(guarded.pid), hp.process_marker(guarded.pid)
    allow_only(guarded.popen, 0)
    observer(DROP_DEBUG_PRIVILEGE)
    observer(
        """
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


@pytest.fixture(scope="module")
def launcher(tmp_path_factory):
    """A venv's python.exe."""
    venv = tmp_path_factory.mktemp("venv")
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", venv], check=True)
    return str(venv / "Scripts" / "python.exe")


@pytest.mark.parametrize("whom", ["", "owner=marker", "parent_pid=pid"])
def test_the_venv_launcher_does_not_hide_the_spawner(spawn, follow, launcher, whom):
    owner = spawn(env={"PYTHONPATH": LIBRARY})
    owner.start("subprocess.call(argv)", argv=[launcher, *Actor.successor()["argv"][1:]])
    server = follow(owner.hear())
    assert server.ppid() != owner.pid
    values = {"marker": hp.process_marker(owner.pid), "pid": owner.pid}
    assert owner(f"hp.getppid_watch({whom}).active", **values)
    assert owner("hp.getppid_watch(parent_pid=os.getppid()).active")
    owner.kill()
    assert server.wait(PATIENCE) in (0, None)


def test_nor_does_a_scripts_launcher_in_front_of_that(spawn, follow, launcher):
    maker = pytest.importorskip("pip._vendor.distlib.scripts").ScriptMaker(
        None, os.path.dirname(launcher)
    )
    maker.executable, maker.variants = launcher, {""}
    [script] = maker.make("server = actor_main:serve")
    folders = [os.path.dirname(Actor.successor()["argv"][-1]), LIBRARY]
    owner = spawn(env={"PYTHONPATH": ";".join(folders)})
    owner.start("subprocess.call([script, 'an argument'])", script=script)
    server = follow(owner.hear())
    assert server.parent().parent().ppid() == owner.pid
    assert owner("hp.getppid_watch().active")
    owner.kill()
    assert server.wait(PATIENCE) in (0, None)


@pytest.mark.parametrize("grace", [0, PATIENCE])
def test_a_launcher_that_is_ended_as_it_starts_leaves_no_interpreter(follow, launcher, grace):
    argv, began = [launcher, "-ISc", "import sys; sys.stdin.read()"], time.monotonic()
    subprocess.run(argv, input=b"", check=True)
    lifetime, tag = time.monotonic() - began, os.urandom(8).hex()
    for step in range(40):
        with subprocess.Popen(argv, stdin=PIPE, stderr=DEVNULL, env=hp.tagged_env(tag)) as child:
            time.sleep(lifetime * step / 100)
            assert hp.Process(child.pid).terminate_tree(grace).survivors == []
            assert [follow(process.pid) for process in hp.find_tagged(tag)] == []


def test_a_parent_that_runs_the_same_arguments_is_no_launcher(actor, follow):
    actor.hand_over()
    parent = follow(actor.hand_over())
    follow(actor.pid)
    actor("watch = hp.getppid_watch(int)")
    # The grandparent would exit with the parent, and so hide which of them was watched.
    psutil.Process(actor.popen.pid).suspend()
    parent.kill()
    assert actor("watch.wait(patience)", patience=PATIENCE)


def test_the_arguments_are_there_the_moment_that_a_spawn_returns():
    argv = python("input()", "", "two words")
    for flags in [CREATE_SUSPENDED, *[0] * 10]:
        with subprocess.Popen(argv, stdin=PIPE, creationflags=flags) as child:
            arguments = hp.Process(child.pid).cmdline()
            child.kill()
        assert arguments == argv


def test_the_arguments_need_only_the_rights_that_an_elevated_process_grants(spawn):
    guarded, observer = spawn(), spawn()
    allow_only(guarded.popen, QUERY_LIMITED_INFORMATION | SYNCHRONIZE)
    observer(DROP_DEBUG_PRIVILEGE)
    assert observer("hp.Process(pid).cmdline()", pid=guarded.pid) == guarded.popen.args


def test_a_process_that_is_already_on_its_way_out_is_waited_for(actor):
    # Windows takes a while to free this, and refuses to terminate the process again meanwhile.
    actor("ballast = b'x' * 2**29")
    with hp.Process(actor.pid) as process:
        actor.popen.terminate()
        assert process.terminate_tree(PATIENCE).survivors == []
        assert not process.is_alive()


def test_ending_a_tree_leaves_the_console_that_the_caller_is_on(spawn):
    caller = spawn(creationflags=subprocess.CREATE_NO_WINDOW)
    [conhost] = psutil.Process(caller.pid).children()
    assert caller("hp.Process().children(), hp.Process().terminate_tree().terminated") == ([], [])
    assert state(conhost)


def test_the_boot_and_the_unique_number_are_known():
    features = json.loads(subprocess.check_output([hp._executable(), "doctor", "--json"]))[
        "features"
    ]
    assert features["boot_id"]["available"] and features["unique_numbers"]["available"]


@pytest.mark.parametrize("name", ["TERM", "KILL"])
def test_a_stop_signal_ends_the_tree_at_once(name):
    with Family("a", "a/b") as family:
        report = hp.Process(family["a"]).terminate_tree(PATIENCE, stop_signal=name)
        assert (sorted(report.terminated + report.killed), family.living()) == (family.pids(), [])


def test_a_stop_signal_that_windows_cannot_send_is_refused_with_the_reason(actor):
    with pytest.raises(ValueError, match="Windows has no other"):
        hp.Process(actor.pid).terminate_tree(stop_signal="QUIT")
    for name in ("INT", "BREAK"):
        with pytest.raises(OSError, match="cannot send that signal to one process"):
            hp.Process(actor.pid).terminate_tree(stop_signal=name)
    assert actor.finish() == (0, "", "")


def test_a_tag_is_found_in_a_huge_environment_and_just_after_a_spawn():
    tag = os.urandom(8).hex()
    ballast = {f"{letter}_BALLAST": "x" * 30_000 for letter in "ABYZ"}
    for env in [os.environ | ballast, *[os.environ] * 5]:
        with subprocess.Popen(python("input()"), stdin=PIPE, env=hp.tagged_env(tag, env)) as child:
            found = hp.find_tagged(tag)
            child.kill()
        assert [process.pid for process in found] == [child.pid]


def test_a_pid_file_outwaits_a_reader_and_names_one_that_stays(tmp_path):
    (path := tmp_path / "x.pid").write_text("left by a crash")
    with open(path) as reader:
        with pytest.raises(OSError, match="another program may have it open"):
            hp.PidFile(path).acquire()
        threading.Timer(0.1, reader.close).start()
        with hp.PidFile(path):
            assert path.read_text() == f"{os.getpid()}\n"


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
