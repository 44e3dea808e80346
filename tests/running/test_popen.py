"""`Popen` beside that of `subprocess`: its `pid`, its signals, and its place in a host program."""

import asyncio
import functools
import gc
import os
import signal
import socket
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE
from unittest import mock

import psutil
import pytest

import hermes_procid as hp
from hermes_procid import Popen, contained, run
from support import kernels, ptrace
from support.commands import (
    ENDED_BY_TERM,
    FOREVER,
    TERMINATED,
    appends,
    beside_subprocess,
    in_the_background,
    needs_program,
    python,
)
from support.family import Family, Kept, command, state, wait_until
from support.forks import in_fork
from support.kernels import every_kernel, kernel  # noqa: F401
from support.terminal import CTRL_C, CTRL_Z, Shell
from support.usage import descriptors, falls_asleep, spare_descriptors
from support.waiting import PATIENCE

pytestmark = kernels.contained

both_ways = pytest.mark.parametrize("assigned", [False, True], ids=["alone", "assigned"])


@every_kernel
def test_pid_and_process_are_the_commands_even_after_its_end():
    argv = python("import os; print(os.getpid(), flush=True); input()")
    with Popen(argv, stdin=PIPE, stdout=PIPE) as child:
        assert child.process == hp.Process(child.pid) == hp.Process(int(child.stdout.readline()))
        child.communicate(b"\n")
    with Popen(python("")) as quick:
        assert quick.wait() == 0
    assert not child.process.is_alive() and not quick.process.is_alive()


def test_it_overrides_no_private_method_of_subprocess():
    private = {name for name in vars(Popen) if name.startswith("_") and not name.endswith("__")}
    assert not private & set(dir(subprocess.Popen))


@pytest.mark.posix("sessions and process groups")
@beside_subprocess
@pytest.mark.parametrize("prepare", [None, int])
@pytest.mark.parametrize(
    ("how", "leads"),
    [
        ({}, [False] * 2),
        ({"process_group": 0}, [True, False]),
        ({"start_new_session": 1}, [True] * 2),
    ],
)
def test_a_group_or_a_session_is_the_commands(module, prepare, how, leads):
    with Family("a", popen=module.Popen, preexec_fn=prepare, **how) as family:
        pid = family.popen.pid
        assert [os.getpgid(pid) == pid, os.getsid(pid) == pid] == leads
        assert leads[0] or os.getpgid(pid) == os.getpgrp()
        assert module is subprocess or os.getpgid(psutil.Process(pid).ppid()) != os.getpgid(pid)


@pytest.mark.posix("sessions and process groups")
@beside_subprocess
def test_killpg_reaches_a_command_that_starts_a_group_late(module):
    code = "import os, time; os.setpgid(0, 0); print(flush=True); time.sleep(600)"
    argv = ["sh", "-c", 'sleep 0.3; exec "$@"', "sh", *python(code)]
    with module.Popen(argv, process_group=0, stdout=PIPE) as child:
        child.stdout.readline()
        os.killpg(child.pid, signal.SIGTERM)
    assert child.returncode == -signal.SIGTERM


@pytest.mark.posix("terminals and job control")
@pytest.mark.parametrize("way", ["subprocess", "ours", "contained"])
def test_a_shell_in_a_new_session_takes_a_terminal_and_has_job_control(way):
    takes_it = "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); "
    takes_it += "os.execvp(sys.argv[1], sys.argv[1:])"

    def start(argv, terminal, **options):
        argv = (contained if way == "contained" else list)(python(takes_it, *argv))
        options |= dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
        return (Popen if way == "ours" else subprocess.Popen)(
            argv, start_new_session=True, **options
        )

    with Shell(start=start) as shell:
        for key, status in [(CTRL_Z, 128 + signal.SIGTSTP), (CTRL_C, 130)]:
            shell.enter(["sh", "-c", "echo ready $$; exec sleep 600"])
            shell.expect(r"ready \d+\s")
            shell.type(key)
            assert shell.status() == status


@pytest.mark.posix("terminals and job control")
@pytest.mark.parametrize("module", ["subprocess", "hermes_procid"])
def test_ctrl_z_stops_the_caller_and_its_command(module):
    code = f"import {module}; {module}.call(['sh', '-c', 'echo ready $$; exec sleep 600'])"
    with Shell() as shell:
        shell.enter([sys.executable, "-c", code])
        sleep = psutil.Process(int(shell.expect(r"ready (\d+)\s")[1]))
        shell.type(CTRL_Z)
        assert shell.status() == 128 + signal.SIGTSTP
        wait_until(lambda: state(sleep) == "stopped")
        shell.enter("fg")
        wait_until(lambda: state(sleep) != "stopped")
        shell.type(CTRL_C)
        assert (shell.status(), state(sleep)) == (130, None)


@pytest.mark.linux("a process that renames itself")
@needs_program("pgrep")
@beside_subprocess
def test_a_search_by_the_commands_words_does_not_find_the_keeper(module):
    assert module.call(["pgrep", "-f", f"nothing-{os.urandom(8).hex()}"]) == 1


@pytest.mark.posix("preexec_fn")
@both_ways
def test_limits_and_an_alarm_in_preexec_fn_hit_the_command_alone(assigned, tmp_path, monkeypatch):
    import resource

    def prepare():
        resource.setrlimit(resource.RLIMIT_NOFILE, (5, 5))
        signal.setitimer(signal.ITIMER_REAL, 0.2)

    monkeypatch.setattr(subprocess, "Popen", Popen if assigned else subprocess.Popen)
    cleanup = ["sh", "-c", "ulimit -n >log"]
    with Popen(["sleep", "600"], preexec_fn=prepare, cleanup=cleanup, cwd=tmp_path) as child:
        assert child.wait() == -signal.SIGALRM
    assert int((tmp_path / "log").read_text()) > 5


@beside_subprocess
def test_psutils_wait_returns(module):
    with module.Popen(python("import sys; sys.stdin.read()"), stdin=PIPE) as child:
        process = psutil.Process(child.pid)
        child.stdin.close()
        process.wait()
        assert child.poll() == 0


def test_poll_has_the_status_as_soon_as_the_command_has_ended():
    run(python(""))
    before = descriptors()
    with Popen(python("import sys; sys.stdin.read(); sys.exit(7)"), stdin=PIPE) as child:
        assert (child.poll(), child.poll(), child.outcome) == (None, None, None)
        child.stdin.close()
        child.process.wait_gone()
        assert child.poll() == 7
    assert os.name == "nt" or descriptors() <= before


@pytest.mark.posix("handlers of TERM")
@both_ways
def test_send_signal_terminate_and_kill_go_to_the_command(assigned):
    with Kept("a=note", "a/b", assigned=assigned) as family:
        family.popen.terminate()
        assert family.hear() == ("a", "term")
        family.popen.send_signal("stop")
        wait_until(lambda: family.stopped() == ["a"])
        with pytest.raises(OSError, match="Invalid argument"):
            family.popen.send_signal(999)
        family.popen.kill()
        assert (family.popen.wait(), family.living()) == (-signal.SIGKILL, [])


@pytest.mark.posix("stopped processes")
@both_ways
@pytest.mark.parametrize("method", ["terminate", "kill", "stop"])
def test_it_ends_a_tree_that_is_stopped_together_with_its_keeper(assigned, method):
    with Kept("a", "a/b", assigned=assigned, grace=FOREVER) as family:
        pids = {family.popen.pid, family.keeper().pid, *family.pids()}
        for process in map(psutil.Process, pids):
            process.suspend()
            wait_until(lambda process=process: state(process) == "stopped")
        getattr(family.popen, method)()
        assert (family.popen.wait(), family.living()) == (-9 if method == "kill" else -15, [])


@pytest.mark.linux("ptrace")
def test_the_keepers_channel_stays_open_for_as_long_as_the_keeper_can_be_stopped():
    """After the EOF `wait` blocks on the keeper's exit, and would not continue it."""
    with Kept("a=listen") as family:
        keeper = family.keeper()
        ptrace.seize(keeper.pid, stop_at_exit=True)
        family.tell(7)
        wait_until(lambda: state(keeper) == psutil.STATUS_TRACING_STOP)
        sockets = keeper.net_connections("unix")
        ptrace.detach(keeper.pid)
        assert (len(sockets), family.popen.wait()) == (1, 7)


@pytest.mark.linux("ptrace")
def test_a_keeper_that_is_stopped_before_it_has_answered_the_front_is_continued():
    with Kept("a=listen", "a/b", assigned=True) as family, ThreadPoolExecutor() as pool:
        keeper, child = family.keeper(), family.popen
        with ptrace.held(child.pid):
            family.tell(7)
            wait_until(lambda: child.poll() or child._client.replies.report)
            keeper.suspend()
            wait_until(lambda: state(keeper) == "stopped")
        status = pool.submit(child.wait)
        try:
            assert status.result(PATIENCE) == 7
        finally:
            keeper.resume()


@both_ways
def test_any_calls_from_any_threads_end_the_same_way(assigned, tmp_path):
    before, names = descriptors(), ["communicate", *["wait", "stop", "poll", "terminate"] * 3]
    for count in range(1, 6):
        with Kept("a", "a/b", assigned=assigned, cleanup=appends(tmp_path / "log", ".")) as family:
            with ThreadPoolExecutor(len(names)) as pool:
                list(pool.map(lambda name: getattr(family.popen, name)(), names))
            assert family.popen.returncode in (TERMINATED, ENDED_BY_TERM) and not family.living()
        assert (tmp_path / "log").read_text() == "." * count
    # On Windows each `Popen` has a handle on its child, as in `subprocess`.
    assert os.name == "nt" or descriptors() == before


@pytest.mark.posix("signal handlers")
def test_a_signal_handler_may_stop_the_command_that_is_being_waited_for(actor):
    code = """
        child = hp.Popen(["sleep", "600"])
        signal.signal(signal.SIGALRM, lambda *_: child.stop())
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        child.wait()
    """
    assert actor(code) == -signal.SIGTERM


def test_one_that_has_its_status_holds_no_descriptor_and_needs_no_process_object():
    run(python(""))
    before = descriptors()
    with Popen(python("input()"), stdin=PIPE) as child:
        assert child.process.is_alive()
        child.process.close()
        child.kill()
        child.wait()
    with Popen(python("input()"), stdin=PIPE) as other:
        assert other.process.is_alive()
        other.terminate()
        other.wait()
    assert descriptors() <= before and child.returncode and other.returncode


@pytest.mark.posix("limits on descriptors")
def test_kill_works_with_no_descriptor_to_spare():
    with Kept("a", "a/b") as family:
        with spare_descriptors(0):
            family.popen.kill()
            assert family.popen.wait() == -signal.SIGKILL
        assert family.living() == []


@pytest.mark.posix("closing every descriptor")
def test_after_its_descriptors_are_closed_it_writes_to_none_of_their_heirs(actor, tmp_path):
    code = """
        child = hp.Popen(["sleep", "600"])
        os.closerange(3, 256)
        files = [open(path, "ab", 0) for _ in range(20)]
        status = child.stop()
        del child
        status, [file.write(b"") for file in files] == [0] * 20
    """
    assert actor(code, path=str(tmp_path / "file")) == (-signal.SIGTERM, True)
    assert (tmp_path / "file").read_bytes() == b""


@pytest.mark.linux("seccomp")
def test_stop_ends_the_command_though_its_channel_is_closed_and_a_new_one_is_refused(actor):
    code = """
        from support import seccomp
        seccomp.as_codex()
        child = hp.Popen(["sleep", "600"])
        os.closerange(3, 256)
        child.stop(), child.outcome.reason, child.process.is_alive()
    """
    assert actor(code) == (128 + signal.SIGTERM, "stopped", False)


@pytest.mark.posix("handlers of TERM")
def test_stop_ends_a_kept_leftover_though_its_descriptors_are_closed_meanwhile(actor):
    """The leftover answers TERM with a signal, on which the caller closes every descriptor."""
    leftover = """if 1:
        import os, signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: os.kill(int(sys.argv[1]), signal.SIGUSR1))
        os.fork() and sys.exit()
        time.sleep(600)
    """
    code = """
        signal.signal(signal.SIGUSR1, lambda *_: os.closerange(3, 256))
        child = hp.Popen([*argv, str(os.getpid())], leftovers="keep")
        child.wait()
        [kept] = child.outcome.leftovers
        child.stop(1), hp.is_gone(kept.marker)
    """
    assert actor(code, argv=python(leftover)) == (0, True)


@pytest.mark.posix("fork")
def test_in_a_forked_child_it_is_inert():
    with Kept("a=listen") as family:
        child = family.popen
        assert (child.poll(), in_fork(child.poll), in_fork(child.members)) == (None, 0, [])
        in_fork(lambda: [child.kill(), child.stop(), child.__exit__(None), child.__del__()])
        family.tell(7)
        assert (child.wait(), child.outcome.reason) == (7, "exited")


def test_dropping_it_ends_nothing_and_leaves_no_zombie(follow):
    child = Popen(
        python("import time\nwhile True: print(flush=True); time.sleep(0.01)"), stdout=PIPE
    )
    shell = follow(child.pid)
    keeper = shell.parent()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        del child
        gc.collect()
    assert [each.category for each in caught] == [ResourceWarning]
    del caught
    with pytest.raises(psutil.TimeoutExpired):
        shell.wait(0.1)
    shell.kill()
    wait_until(lambda: not keeper.is_running())


@pytest.mark.parametrize(
    "prepare", [None, pytest.param(int, marks=pytest.mark.posix("preexec_fn"))]
)
def test_if_the_keeper_is_killed_so_is_the_command(prepare):
    with Kept("a=ignore", preexec_fn=prepare) as family:
        family.keeper().kill()
        assert (family.popen.wait(), family.living()) == (-9, [])


@pytest.mark.linux("a parent-death signal")
@pytest.mark.parametrize("prepare", [None, int])
def test_the_command_dies_with_its_keeper_though_nobody_looks(prepare):
    with Kept("a=ignore", preexec_fn=prepare) as family:
        family.keeper().kill()
        wait_until(lambda: not family.living())


@pytest.mark.posix("handlers of TERM")
def test_term_to_the_keeper_is_passed_on_after_the_linger_and_never_leads_to_kill():
    with Kept("a=note,listen", linger=0.05, grace=0) as family:
        family.keeper().terminate()
        assert family.hear() == ("a", "term")
        with pytest.raises(subprocess.TimeoutExpired):
            family.popen.wait(0.1)
        family.tell(7)
        assert (family.popen.wait(), family.popen.outcome.reason) == (7, "stopped")


def test_a_first_use_under_a_mock_spoils_no_later_one(actor):
    code = """
        from unittest import mock
        with mock.patch("subprocess.Popen"):
            hp.Popen
        issubclass(hp.Popen, subprocess.Popen), hp.call(argv)
    """
    assert actor(code, argv=python("raise SystemExit(7)")) == (True, 7)


@pytest.mark.parametrize("assigned", [False, True], ids=["contained", "assigned"])
def test_under_asyncio_the_status_is_the_commands_and_its_tree_ends(assigned):
    async def main():
        argv = (list if assigned else contained)(command("a", "a/b"))
        child = await asyncio.create_subprocess_exec(*argv, stdout=PIPE)
        members = [psutil.Process(int((await child.stdout.readline()).split()[2])) for _ in "ab"]
        child.terminate()
        return await child.wait(), await child.stdout.read(), list(map(state, members))

    if assigned and sys.platform == "win32":
        pytest.skip("asyncio has its own subclass there, made when it is imported")
    before = descriptors()
    with mock.patch("subprocess.Popen", Popen if assigned else subprocess.Popen):
        status, rest, states = asyncio.run(main())
    assert (status, rest, states) == (-15 if os.name == "posix" else 1, b"", [None] * 2)
    assert os.name != "posix" or descriptors() <= before


@pytest.mark.posix("asyncio's use of subprocess.Popen")
@pytest.mark.parametrize("cls", [Popen, type("Subclass", (Popen,), {})])
def test_under_asyncio_an_assigned_partial_gives_the_commands_status(cls):
    async def main():
        child = await asyncio.create_subprocess_exec("sh", "-c", "exit 7")
        return await child.wait()

    with mock.patch("subprocess.Popen", functools.partial(cls, leftovers="end")):
        assert asyncio.run(main()) == 7


@pytest.mark.posix("CHLD")
@both_ways
def test_with_chld_ignored_the_status_is_the_true_one(actor, assigned):
    code = """
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        subprocess.Popen = hp.Popen if assigned else subprocess.Popen
        hp.Popen(["sh", "-c", "exit 7"]).wait()
    """
    assert actor(code, assigned=assigned) == 7


@pytest.mark.parametrize("imported_first", [True, False])
@pytest.mark.parametrize("options", [{}, {"close_fds": False}], ids=str)
@pytest.mark.any_system
def test_under_gevent_other_greenlets_run_meanwhile(imported_first, options):
    pytest.importorskip("gevent")
    echoes = python("import os\nwhile os.write(1, os.read(0, 99)): pass")
    leaves = in_the_background(python("import time; time.sleep(600)"))
    code = f"""if 1:
        {"from hermes_procid import Popen" * imported_first}
        from gevent import monkey; monkey.patch_all()
        import gevent, hermes_procid as hp
        from subprocess import PIPE
        with hp.Popen({echoes}, stdin=PIPE, stdout=PIPE, text=True, **{options}) as child:
            waiting = gevent.spawn(child.wait), gevent.spawn(child.stdout.readline)
            gevent.sleep(0.05)
            child.stdin.write("one\\n"), child.stdin.flush()
            print(waiting[1].get(), child.communicate("two")[0], waiting[0].get())
        print(hp.run({leaves}, leftovers="keep", linger=0, stdout=PIPE).returncode)
    """
    done = subprocess.run([sys.executable, "-c", code], stdout=PIPE, text=True, check=True)
    assert done.stdout == "one\n two 0\n7\n"


@pytest.mark.linux("abstract sockets")
def test_a_keeper_skips_what_it_does_not_know_and_hears_no_other_user():
    def ask(user):
        if user:
            os.setuid(user)
        with socket.socket(socket.AF_UNIX) as channel:
            channel.connect(address)
            try:
                channel.sendall(b'{"later":1}\n\xff\n"take"\n')
                return channel.recv(100)
            except ConnectionError:
                return b""

    with Kept("a") as family:
        address = f"\0hermes-procid/{os.stat('/proc/self/ns/pid').st_ino}/{family.keeper().pid}"
        assert ask(None) == b'"not_yet"\n'
        if subprocess.call(python("import os; os.setuid(65534)"), stderr=subprocess.DEVNULL) == 0:
            assert in_fork(ask, 65534) == b""


@pytest.mark.isolated
@pytest.mark.slow
@both_ways
def test_an_idle_supervisor_never_wakes(assigned):
    with Kept("a", process_group=0, assigned=assigned) as family:
        ours = {each.pid for each in psutil.Process().children(recursive=True)} - {family["a"]}
        assert falls_asleep(*ours)


@pytest.mark.posix
def test_a_wait_returns_at_once_if_another_thread_has_just_taken_the_outcome():
    with Popen(python("")) as child:
        child.wait()
        assert child._client.channel.wait(FOREVER) is None
