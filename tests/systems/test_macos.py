"""What macOS does in its own way. These run on a Mac, and on the model in tests/xnu."""

import functools
import os
import platform
import select
import signal
import socket
import subprocess
import sys
import threading
import time

import psutil
import pytest

import hermes_procid as hp
from support import kernels
from support.actors import PYTHON
from support.commands import FOREVER, python
from support.family import PATIENCE, Family, is_waiting, state, wait_until
from support.kernels import every_kernel, kernel  # noqa: F401

pytestmark = [pytest.mark.macos, kernels.contained]

MODEL = ("LD_PRELOAD", "XNU_PARENTS")
WRAPPERS = {
    "supervise": functools.partial(hp.supervised, grace=FOREVER, linger=0),
    "run": functools.partial(hp.contained, grace=FOREVER, linger=0, leftovers="end"),
}
every_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
# With a `preexec_fn` it is Python that forks the command, before the keeper has started.
each_forker = pytest.mark.parametrize("preexec_fn", [None, int], ids=["keeper", "python"])


def by_check(process):
    while not hp.is_gone(process.marker):
        pass


def by_is_alive(process):
    while process.is_alive():
        pass


def by_callback(process):
    process.on_exit((called := threading.Event()).set)
    called.wait()


WAITS = {
    "check": by_check,
    "is_alive": by_is_alive,
    "on_exit": by_callback,
    "wait_gone": hp.Process.wait_gone,
    "terminate_tree": hp.Process.terminate_tree,
}


@every_kernel
@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_a_process_is_gone_only_once_its_lock_and_its_port_are_free(actor, tmp_path, wait):
    import fcntl

    code = """
        import fcntl, socket
        fcntl.flock(lock := open(path, "w"), fcntl.LOCK_EX)
        server = socket.create_server(("127.0.0.1", 0))
        slow_to_free = b"x" * 100_000_000
        server.getsockname()[1]
    """
    port, process = actor(code, path=str(tmp_path / "lock")), hp.Process(actor.pid)
    with open(tmp_path / "lock") as lock:
        os.kill(actor.pid, signal.SIGKILL)
        wait(process)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        socket.create_server(("127.0.0.1", port)).close()


@every_wrapper
@pytest.mark.parametrize(
    "traits",
    ["setsid,untagged", "orphan,setsid,closed"],
    ids=["by the parent's unique number", "by the tag"],
)
def test_a_process_in_another_session_is_found_after_the_command_has_exited(wrap, traits):
    with Family("a=listen", f"a/b=polite,{traits}", wrap=wrap) as family:
        family.tell(7)
        assert (family.popen.wait(), family.living()) == (7, [])
        assert family.drain() == ["a/b"]


def test_an_untagged_orphan_is_found_by_the_commands_group():
    with Family("a=listen", "a/b=orphan,untagged", wrap=WRAPPERS["supervise"]) as family:
        family.tell(7)
        assert (family.popen.wait(), family.living()) == (7, [])


@each_forker
@pytest.mark.parametrize("script", ["{}", "({})", "{}; exec true", "sh -c '{}'; :"])
def test_an_orphan_that_is_one_of_apples_programs_is_found_by_the_pipe(
    script, preexec_fn, monkeypatch
):
    """Those hide their environment, and an orphan's exec erases its parent's unique number."""
    kernels.model_without(monkeypatch, "p_orig_ppidversion")
    script = script.format("sleep 600 >&- 2>&- & echo $!")
    options = {"leftovers": "end", "linger": 0, "preexec_fn": preexec_fn}
    for _ in range(3):
        assert hp.is_gone(hp.check_output(script, shell=True, **options), None)


@each_forker
@pytest.mark.parametrize("env", [None, {}], ids=["inherited", "own"])
def test_an_orphan_without_the_pipe_is_found_by_the_tag(preexec_fn, env):
    code = """if 1:
        import os, time
        if not os.fork():
            if orphan := os.fork():
                print(orphan)
            else:
                os.closerange(0, 256)
                time.sleep(600)
        else:
            os.wait()
    """
    options = {"leftovers": "end", "linger": 0, "preexec_fn": preexec_fn}
    env = env if env is None else {name: os.environ[name] for name in MODEL if name in os.environ}
    assert hp.is_gone(hp.check_output(python(code), env=env, **options), None)


def test_an_orphan_without_the_pipe_is_found_by_its_original_parents_version():
    if sys.platform == "darwin" and [*map(int, platform.release().split("."))] < [24, 4]:
        pytest.skip("the kernel records that version from macOS 15.4 on")
    code = """if 1:
        import os, signal
        parent, keeper = os.getpid(), os.getppid()
        os.kill(keeper, signal.SIGSTOP)  # Or it might see the orphan before the exec.
        if not os.fork():
            os.closerange(3, 256)
            while os.getppid() == parent:
                pass
            os.execl("/bin/sh", "sh", "-c", f"echo $$ {keeper}; exec sleep 600")
    """
    argv = hp.contained(python(code), leftovers="wait", grace=FOREVER)
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as wrapper:
        orphan, keeper = (hp.Process(int(pid)) for pid in wrapper.stdout.readline().split())
        keeper.send_signal(signal.SIGCONT)
        wrapper.terminate()
        wrapper.wait()
        assert not orphan.is_alive()


@each_forker
def test_the_pipe_is_the_only_descriptor_that_the_command_gains(preexec_fn):
    code = "import os; print([fd for fd in range(256) if os.path.exists(f'/dev/fd/{fd}')])"
    assert hp.check_output(python(code), preexec_fn=preexec_fn) == b"[0, 1, 2, 200]\n"


@pytest.mark.parametrize("first_free", range(194, 201))
def test_the_pipe_is_passed_whatever_the_caller_has_at_its_number(actor, first_free):
    code = """
        while os.open(os.devnull, os.O_RDONLY) < first_free - 1:
            pass
        argv = ["sh", "-c", "cd /dev/fd; test -p 200 -o -p 201 -o -p 202"]
        try:
            hp.call(["/missing"], preexec_fn=int)
        except FileNotFoundError:
            status = hp.call(argv, preexec_fn=int)
        status
    """
    assert actor(code, first_free=first_free) == 0


def test_a_session_that_the_command_has_started_is_known_after_its_exit(actor):
    """The kernel does not tell a zombie's session, and what is in another would be a daemon."""
    code = """if 1:
        import os, subprocess
        input()
        os.setsid()
        print(subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL).pid)
    """
    owner = hp.process_marker(actor.pid)
    printed = hp.check_output(python(code), input=b"\n", owner=owner, linger=0)
    leftover = hp.Process(int(printed))
    actor.kill()
    assert leftover.wait_gone(PATIENCE)


def test_a_keeper_does_not_search_again_while_a_leftover_is_alive():
    with hp.Popen("sleep 600 &", shell=True) as child:
        assert child.wait() == 0
        keepers = [it for it in psutil.Process().children() if it.name() == "hermes-procid"]
        before = [keeper.num_ctx_switches().voluntary for keeper in keepers]
        time.sleep(1)
        after = [keeper.num_ctx_switches().voluntary for keeper in keepers]
        child.stop()
    assert keepers and sum(after) - sum(before) < 3


def test_a_keeper_hears_a_client_that_has_hung_up_before_it_was_accepted(tmp_path):
    """The kernel no longer names such a client. This one hands over the pipe of a server."""
    os.mkfifo(fifo := tmp_path / "fifo")
    script = 'echo $PPID; { read _ <"$0"; echo; echo alive >"$0"; } 2>&- &'
    with hp.Popen(["sh", "-c", script, fifo], stdout=subprocess.PIPE, leftovers="keep") as child:
        keeper = psutil.Process(int(child.stdout.readline()))
        child.wait()
        keeper.suspend()
        wait_until(lambda: state(keeper) == "stopped")
        child.communicate()
        keeper.resume()
        wait_until(lambda: is_waiting(keeper))
        fifo.write_text("\n")
        assert subprocess.check_output(["cat", fifo], timeout=PATIENCE) == b"alive\n"


@pytest.mark.parametrize("name", ["QUIT", "ILL", "TRAP", "ABRT", "FPE", "BUS", "SEGV", "SYS"])
def test_the_wrapper_does_not_crash_with_its_command(name):
    """It would get a crash report of its own, whatever its limit on core files."""
    # Not the shell's own `kill`: on macOS `sh` is bash, which ignores QUIT.
    crashes = python(f"import signal; signal.raise_signal(signal.SIG{name})")
    argv = hp.contained(["sh", "-c", 'ulimit -c 0; exec "$@"', "sh", *crashes])
    assert subprocess.call(argv) == 128 + getattr(signal, f"SIG{name}")


@pytest.mark.parametrize("scope", ["tree", "group"])
def test_a_process_that_keeps_changing_its_pid_within_the_group_is_caught(scope):
    wrap = functools.partial(hp.supervised, grace=0.05, scope=scope)
    with Family("a=listen", "a/b=ignore,hop", wrap=wrap) as family:
        family.tell(7)
        assert family.popen.wait() == 7
        assert select.select([family.popen.stdout], [], [], 0)[0], "something holds stdout"


def test_a_daemon_that_forks_and_exits_during_the_search_is_waited_for(tmp_path):
    code = """if 1:
        import os, sys, time
        for _ in range(8):
            if os.fork():
                os._exit(0)
            os.setsid()
        time.sleep(0.05)
        os.mkdir(sys.argv[1])
    """
    for done in (tmp_path / str(number) for number in range(10)):
        hp.run(python(code, done), leftovers="wait")
        assert done.exists()


def test_an_untagged_orphan_of_the_cleanup_is_found_by_the_keepers_group():
    orphan = """if 1:
        from subprocess import DEVNULL, Popen
        print(Popen(["/bin/sleep", "600"], env={}, stdout=DEVNULL, stderr=DEVNULL).pid)
    """
    cleanup = ["sh", "-c", '"$@"; :', "sh", PYTHON, "-ISc", orphan]
    done = hp.run(["true"], cleanup=cleanup, capture_output=True)
    assert hp.is_gone(int(done.stderr), None)


@every_wrapper
def test_the_documented_limit_an_untagged_orphan_in_another_session_escapes(wrap):
    with Family("a=listen", "a/b=orphan,setsid,untagged", wrap=wrap) as family:
        family.tell(7)
        assert (family.popen.wait(), family.living()) == (7, ["a/b"])


@every_wrapper
def test_the_orphans_of_another_supervisor_are_left_alone(wrap):
    members = ["a=listen", "a/b=orphan,setsid"]
    with Family(*members, wrap=wrap) as first, Family(*members, wrap=wrap) as second:
        first.tell(0)
        assert (first.popen.wait(), first.living(), second.living()) == (0, [], ["a", "a/b"])


def test_a_younger_process_in_the_callers_group_is_left_alone(spawn):
    with Family("a=listen", wrap=WRAPPERS["run"]) as family:
        neighbour = spawn()
        assert os.getpgid(neighbour.pid) == os.getpgid(family["a"])
        family.tell(0)
        assert (family.popen.wait(), neighbour.finish()) == (0, (0, "", ""))


def test_if_the_keeper_of_run_is_killed_the_front_ends_the_rest_and_runs_cleanup(tmp_path):
    cleanup = ["sh", "-c", 'echo ran >>"$0"', tmp_path / "log"]
    wrap = functools.partial(WRAPPERS["run"], cleanup=cleanup)
    with Family("a=polite", "a/b=polite,orphan,setsid", wrap=wrap) as family:
        psutil.Process(family["a"]).parent().kill()
        assert (family.popen.wait(), family.drain()) == (-signal.SIGKILL, ["a", "a/b"])
        assert (tmp_path / "log").read_text() == "ran\n"


def test_the_front_survives_a_signal_that_it_cannot_pass_to_a_dead_keeper():
    """On a Mac the message raises PIPE, which a kqueue does not tell from one to be passed on."""
    with Family("a", wrap=WRAPPERS["supervise"]) as family:
        front, keeper = psutil.Process(family.popen.pid), psutil.Process(family["a"]).parent()
        front.suspend()
        wait_until(lambda: state(front) == "stopped")
        keeper.kill()
        wait_until(lambda: not state(keeper))
        front.send_signal(signal.SIGUSR1)
        front.resume()
        assert (family.popen.wait(), family.living()) == (128 + signal.SIGKILL, [])


def test_a_closed_kqueue_does_not_make_the_watching_thread_spin(actor, sleeper):
    actor("watch = hp.Process(pid).on_exit(int); watch.wait(0.02)", pid=sleeper.pid)
    actor("os.closerange(3, 1024)")
    code = "began = time.process_time(); time.sleep(1); time.process_time() - began"
    assert actor(code) < 0.1
    sleeper.kill()
    assert actor("watch.wait()")


@pytest.mark.parametrize("code", [-1, 256, 257, 1 << 24])
def test_an_exit_code_has_eight_bits_as_under_subprocess(code):
    argv = python(f"import sys; sys.exit({code})")
    done = hp.run(argv)
    assert (done.returncode, done.outcome.returncode) == (code & 255, code & 255)
    assert subprocess.call(argv) == subprocess.call(hp.contained(argv)) == code & 255
