"""The library is a guest in someone's interpreter."""

import os
import platform
import shutil
import signal
import subprocess

import psutil
import pytest

from support.checkout import ROOT
from support.commands import run_python
from support.waiting import wait_until

# Every call that identifies, down its good and its bad paths.
IDENTIFY = """
for pid in (os.getpid(), os.getppid(), 2**31 - 4):
    for identify in (hp.stable_start_time, hp.process_marker):
        try:
            record = identify(pid)
        except ProcessLookupError:
            record = None
        for each in (record, "damaged", 1783705305.82, 12345):
            hp.check(pid, each, witness=witness)
hp.check(os.getpid(), hp.process_marker(witness=witness), witness=witness)
"""

# The interpreter's state, as the system sees it.
STATE = """
import os, signal, sys, psutil
def state():
    this = psutil.Process()
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    masks = []
    if psutil.LINUX:
        lines = [line.split() for line in open("/proc/self/status") if line.startswith("Sig")]
        # The C library takes signals 32 to 34 for itself once there is a thread.
        masks = [int(mask, 16) & ~(7 << 31) for name, mask in lines if name != "SigQ:"]
    held = None if psutil.WINDOWS else (this.num_threads(), this.num_fds())
    return {"signals": (handlers, masks), "held": held, "environment": dict(os.environ)}
"""


def test_import_and_identity_leave_no_thread_handler_descriptor_or_output(tmp_path):
    code = f"""{STATE}
witness, before = sys.argv[1], state()
import hermes_procid as hp
{IDENTIFY}
assert state() == before, (before, state())
"""
    assert run_python(code, tmp_path / "witness") == (0, "", "")


def test_import_brings_in_no_other_module():
    code = """
import os, sys
before = set(sys.modules)
import hermes_procid
print([name for name in set(sys.modules) - before if not name.startswith("hermes_procid")], end="")
"""
    assert run_python(code) == (0, "[]", "")


def test_a_watch_changes_no_signal_setting_and_leaves_no_thread(actor, owner):
    before = actor(f"{STATE}\nbefore = state(); repr(before['signals'])")
    actor("watch = hp.getppid_watch(lambda: None, owner=owner)", owner=owner)
    assert actor("repr(state()['signals'])") == before
    actor("watch.cancel()")
    wait_until(lambda: actor("threading.active_count()") == 1)
    if not psutil.WINDOWS:
        wait_until(lambda: actor("state()['held'][0] == before['held'][0]"))


def test_descriptors_do_not_pile_up(actor, owner, tmp_path):
    process = psutil.Process(actor.pid)
    count = process.num_handles if psutil.WINDOWS else process.num_fds
    work = f"hp.getppid_watch(lambda: None, owner=owner).cancel()\n{IDENTIFY}"
    actor("exec(work)", work=work, owner=owner, witness=str(tmp_path / "witness"))
    before = count()
    actor("for _ in range(100): exec(work)")
    # On Windows, a thread's handle is closed some time after the thread has ended.
    wait_until(lambda: count() <= before, patience=10)


@pytest.mark.posix("inherited descriptors")
def test_no_descriptor_reaches_a_child(actor, owner, tmp_path):
    code = """
        hp.process_marker(witness=witness)
        held = hp.getppid_watch(owner=owner), hp.Process(os.getppid())
        held[1].wait_gone(0.01)
        child = subprocess.Popen(["cat"], stdin=PIPE, stdout=PIPE, close_fds=False)
        os.write(child.stdin.fileno(), b"."), child.stdout.read(1)
        child.pid
    """
    child = actor(code, owner=owner, witness=str(tmp_path / "witness"))
    assert psutil.Process(child).num_fds() == 3


def test_a_watched_child_is_not_reaped(spawn):
    parent = spawn()
    code = """
        child = subprocess.Popen([sys.executable, "-c", "input(); exit(7)"], stdin=subprocess.PIPE)
        marker = hp.process_marker(child.pid)
        watch = hp.getppid_watch(lambda: None, owner=marker)
        os.write(child.stdin.fileno(), b"\\n")
        watch.wait(), hp.is_gone(child.pid, marker), child.wait()
    """
    assert parent(code) == (True, True, 7)


@pytest.mark.posix("signal handlers")
def test_the_native_thread_takes_no_signal_that_the_host_waits_for(actor, owner):
    actor("watch = hp.getppid_watch(owner=owner)", owner=owner)
    actor("_ = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])")
    os.kill(actor.pid, signal.SIGTERM)
    assert actor("int(signal.sigwait([signal.SIGTERM]))") == signal.SIGTERM


@pytest.mark.posix("signals")
def test_a_process_spawned_by_a_callback_can_be_signalled(actor, sleeper, owner):
    code = """
        def restart():
            child = subprocess.Popen(["sleep", "30"])
            child.terminate()
            say(child.wait())
        watch = hp.getppid_watch(restart, owner=owner)
    """
    actor(code, owner=owner)
    sleeper.kill()
    assert actor.hear() == -signal.SIGTERM


@pytest.mark.parametrize("timeout", [None, 600])
def test_a_wait_lets_other_threads_run_and_answers_ctrl_c(actor, owner, timeout):
    code = """
        import _thread
        def press_ctrl_c():
            if os.name == "posix":
                os.kill(os.getpid(), signal.SIGINT)
            else:
                _thread.interrupt_main()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        watch = hp.getppid_watch(owner=owner)
        try:
            threading.Timer(0.1, press_ctrl_c).start()
            outcome = watch.wait(timeout)
        except KeyboardInterrupt:
            outcome = "interrupted"
        outcome, watch.active
    """
    assert actor(code, owner=owner, timeout=timeout) == ("interrupted", True)


@pytest.mark.posix("signal handlers")
def test_a_handled_signal_does_not_end_a_wait(actor, sleeper, owner):
    code = """
        signal.signal(signal.SIGALRM, lambda *_: os.kill(pid, signal.SIGKILL))
        watch = hp.getppid_watch(lambda: None, owner=owner)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        watch.wait()
    """
    assert actor(code, owner=owner, pid=sleeper.pid) is True


EXITS = {
    "waiting": "hp.getppid_watch(print, owner=alive); hp.getppid_watch(owner=alive)",
    "in its grace": "hp.getppid_watch(owner=gone, grace=600, exit_code=9).wait()",
    "firing": "[hp.getppid_watch(lambda: None, owner=gone) for _ in range(20)]",
    "in a callback": "hp.getppid_watch(lambda: time.sleep(600), owner=gone).wait()",
    "waited for by a daemon": """
watch = hp.getppid_watch(owner=alive)
def poll():
    while True:
        watch.wait(0.0001), hp.check(os.getpid(), alive)
threading.Thread(target=poll, daemon=True).start()
""",
    "called back into by daemons": """
class SlowPath:
    def __fspath__(self):
        time.sleep(0.001)
        return "witness"
this = hp.Process(os.getpid())
def repeat(call):
    while True:
        call()
for call in (
    lambda: hp.check(os.getpid(), alive, witness=SlowPath()),
    lambda: hp.supervised([SlowPath()]),
    lambda: this.on_exit(print).cancel(),
    lambda: hp.getppid_watch(print, owner=alive).cancel(),
):
    threading.Thread(target=repeat, args=[call], daemon=True).start()
time.sleep(0.05)
""",
    "started at exit": "atexit.register(hp.getppid_watch, owner=alive)",
}


@pytest.mark.parametrize("state", EXITS)
@pytest.mark.any_system
def test_the_interpreter_exits_cleanly_with_a_watch(owner, state):
    code = f"""
import atexit, os, sys, threading, time, hermes_procid as hp
alive, gone = sys.argv[1], hp._native._forge_marker(os.getpid(), "reused")
{EXITS[state]}
"""
    assert {run_python(code, owner) for _ in range(5)} == {(0, "", "")}


@pytest.mark.posix("fork")
def test_a_watch_is_inert_in_a_forked_child_which_can_start_its_own(actor, sleeper, owner):
    code = """
        from support.forks import in_fork
        watches = [hp.getppid_watch(lambda: say(os.getpid()), owner=owner)]
        def child():
            inherited = watches[0]
            state = inherited.active, inherited.wait()
            inherited.cancel()
            own = hp.getppid_watch(lambda: None, owner=owner)
            say((state, own.active))
            return own.wait(), inherited.fired
        say(in_fork(child))
    """
    actor.start(code, owner=owner)
    assert actor.hear() == ((False, False), True)
    sleeper.kill()
    assert {actor.hear(), actor.hear()} == {actor.pid, (True, False)}
    assert actor.finish() == (0, "", "")


@pytest.mark.posix("fork")
def test_a_forced_exit_spares_a_forked_child(actor, sleeper, owner):
    code = """
        from support.forks import fork
        watch = hp.getppid_watch(owner=owner, exit_code=9)
        if fork():
            time.sleep(600)
    """
    actor(code, owner=owner)
    sleeper.kill()
    assert actor.popen.wait() == 9
    assert actor("time.sleep(0.2); os.getpid()") != actor.pid


@pytest.mark.posix("fork")
def test_a_fork_in_the_middle_of_any_call_can_use_the_library(actor, owner, tmp_path):
    code = """
        from support.forks import in_fork
        gone = hp._native._forge_marker(os.getpid(), "reused")
        def use():
            hp.process_marker(witness=witness)
            hp.getppid_watch(lambda: None, owner=owner).cancel()
            called = threading.Event()
            hp.getppid_watch(called.set, owner=gone)
            return called.wait()
        def keep_using():
            while use():
                pass
        for _ in range(2):
            threading.Thread(target=keep_using, daemon=True).start()
        all(in_fork(use) for _ in range(40))
    """
    assert actor(code, owner=owner, witness=str(tmp_path / "witness"))
    assert actor.finish() == (0, "", "")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it concerns glibc's threads")
@pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler")
@pytest.mark.any_system
def test_a_child_forked_while_a_watch_starts_can_start_threads(spawn, owner, tmp_path):
    source = ROOT / "tests/support/slow_thread_start.c"
    library = tmp_path / "slow.so"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-ldl", "-o", library], check=True)
    # Without its caches, glibc's allocator notices a double free. The last setting makes it put our
    # thread-local storage on the heap on every architecture.
    tunables = "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0:glibc.rtld.optional_static_tls=0"
    preload = f"{library} {os.environ.get('LD_PRELOAD', '')}"
    actor = spawn(env={"LD_PRELOAD": preload, "GLIBC_TUNABLES": tunables})
    code = """
        import ctypes
        from support.forks import in_fork
        from support.waiting import wait_until
        pauses = ctypes.c_int.in_dll(ctypes.CDLL(None), "pauses")
        def watch():
            hp.getppid_watch(owner=owner).cancel()
            return True
        def keep_watching():
            while watch():
                pass
        threading.Thread(target=keep_watching, daemon=True).start()
        wait_until(lambda: pauses.value)
        all(in_fork(watch) for _ in range(40))
    """
    assert actor(code, owner=owner)
    assert actor.finish() == (0, "", "")
