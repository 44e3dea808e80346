"""`terminate_tree` on a tree that holds a supervisor of ours, or begins at its command."""

import contextlib
import functools
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import DEVNULL, PIPE

import psutil
import pytest

import hermes_procid as hp
from hermes_procid import Process, contained, process_marker, supervised
from support import kernels, ptrace
from support.actors import Actor
from support.commands import ENDED_BY_TERM, FOREVER, python
from support.family import Family, Kept, ample_grace, command, state, wait_until
from support.waiting import PATIENCE

from .ending import by_python

pytestmark = kernels.contained

WRAPPERS = {
    "supervise": functools.partial(supervised, grace=FOREVER),
    "run": functools.partial(contained, grace=FOREVER),
    "nested": lambda argv: supervised(contained(argv, grace=FOREVER), grace=FOREVER),
    "below a shell": lambda argv: ["sh", "-c", '"$@"; :', "sh", *supervised(argv, grace=FOREVER)],
}
every_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
COUNTS_TERM = """if 1:
    import signal, time
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    print(flush=True)
    signal.sigwait({signal.SIGTERM})
    time.sleep(0.15)
    print("twice" if signal.sigpending() - {signal.SIGCONT} else "once")
"""


@pytest.mark.posix("handlers of TERM")
@every_wrapper
def test_a_supervised_server_gets_term_once(wrap):
    for _ in range(3):
        with subprocess.Popen(wrap(python(COUNTS_TERM)), stdout=PIPE, stderr=DEVNULL) as server:
            server.stdout.readline()
            report = Process(server.pid).terminate_tree(FOREVER)
            assert report.killed == report.survivors == []
            assert server.stdout.read() == b"once\n"


@pytest.mark.posix("handlers of TERM")
@every_wrapper
def test_our_own_grace_bounds_a_supervisors(wrap):
    with Family("a=note", "a/b=note,setsid", wrap=wrap) as family:
        assert by_python(family.popen.pid, ample_grace())[1:] == (family.pids(), [])
        assert family.living() == [] and family.popen.poll() is not None
        assert family.drain() == ["a", "a/b"]


@pytest.mark.posix("handlers of TERM")
@pytest.mark.parametrize(
    "wrap",
    [
        functools.partial(supervised, scope="group", grace=FOREVER),
        functools.partial(contained, spare_detached=True, grace=FOREVER),
    ],
)
def test_what_is_outside_a_supervisors_scope_gets_term_from_us(wrap):
    with Family("a=note", "a/browser=note,setsid", wrap=wrap) as family:
        assert by_python(family.popen.pid, ample_grace())[1:] == (family.pids(), [])
        assert family.drain() == ["a", "a/browser"]


@pytest.mark.parametrize("traits", ["polite", "ignore"])
def test_a_supervisors_cleanup_is_waited_for_beyond_the_grace(tmp_path, traits):
    cleanup = python(
        "import sys, time; time.sleep(0.4); print('done', file=open(sys.argv[1], 'a'))",
        tmp_path / "log",
    )
    with Family(f"a={traits}", wrap=lambda argv: contained(argv, cleanup=cleanup)) as family:
        assert by_python(family.popen.pid, 0.1)[2] == []
        assert (tmp_path / "log").read_text() == "done\n"


@pytest.mark.posix("signals")
def test_a_run_is_asked_with_its_own_stop_signal():
    with Family("a", wrap=lambda argv: contained(argv, stop_signal="usr1")) as family:
        by_python(family.popen.pid, FOREVER)
        assert family.popen.wait() == -signal.SIGUSR1


@pytest.mark.posix("stopped processes")
@pytest.mark.parametrize("wrap", [supervised, contained])
def test_a_stopped_supervisor_is_ended(wrap):
    with Family("a=polite", wrap=lambda argv: wrap(argv, grace=FOREVER)) as family:
        members = [root := psutil.Process(family.popen.pid), *root.children(recursive=True)]
        for member in members:
            member.suspend()
        wait_until(lambda: {state(member) for member in members} == {"stopped"})
        assert by_python(root.pid, FOREVER)[1:] == ([], [])
        assert family.drain() == ["a"]


@pytest.mark.posix("handlers of TERM")
def test_terminate_does_not_go_to_the_worker_of_a_waited_for_server_that_the_tree_has_lost():
    members = ["a=listen", "a/server", "a/server/worker=note"]
    with Kept(*members, leftovers="wait") as family, ThreadPoolExecutor() as pool:
        keeper = family.keeper()
        family.tell(0)
        family.popen.process.wait_gone()
        ended = pool.submit(by_python, keeper.pid, ample_grace())
        assert family.hear() == ("a/server/worker", "term")
        wait_until(lambda: "a/server" not in family.living())
        family.popen.terminate()
        assert (ended.result()[2], family.drain()) == ([], ["a/server/worker"])


@pytest.mark.slow
@pytest.mark.linux("a descriptor for each look at a process")
def test_a_lasting_lack_of_descriptors_after_the_last_signal_is_an_error(actor, tmp_path):
    """The `cleanup` holds the call until it has given up."""
    os.mkfifo(gate := tmp_path / "gate")
    with Kept("a", cleanup=["cat", gate]) as family:
        actor.start("say(str(hp.Process(pid).terminate_tree(0)))", pid=family.keeper().pid)
        with open(gate, "w"):
            psutil.Process(actor.pid).rlimit(psutil.RLIMIT_NOFILE, (3, 3))
            with pytest.raises(OSError, match="Too many open files"):
                actor.hear()


@pytest.mark.linux("ptrace")
@pytest.mark.parametrize("call", ["terminate_tree", "stop, with a status"])
def test_a_keeper_that_is_stopped_just_after_a_request_is_continued(call):
    """The keeper is held under ptrace until the request has reached its socket."""
    with Kept("a=listen", "a/b", leftovers="keep") as family, ThreadPoolExecutor() as pool:
        keeper, child = family.keeper(), family.popen
        if call != "terminate_tree":
            family.tell(0)
            child.wait()
        end = child.process.terminate_tree if call == "terminate_tree" else child.stop
        sockets = Path("/proc/net/unix")
        address = f"/{os.stat('/proc/self/ns/pid').st_ino}/{keeper.pid}\n"
        with ptrace.held(keeper.pid):
            ended = pool.submit(end)
            wait_until(lambda: sockets.read_text(errors="replace").count(address) > 1)
            keeper.suspend()
        try:
            ended.result(PATIENCE)
            assert state(keeper) != "stopped" and family.living() == []
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                keeper.resume()


@pytest.mark.posix("handlers of TERM")
def test_nothing_stays_stopped_if_the_owner_is_killed_while_it_ends_its_server(spawn):
    code = """
        pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
        server = subprocess.Popen(hp.supervised(argv, grace=0.05, linger=0), **pipes)
        for _ in range(41):
            server.stdout.readline()
        server.pid
    """
    argv = command("a=ignore", *(f"a/{number}=ignore" for number in range(40)))
    for delay in (0, 0.0005, 0.001, 0.002):
        front = psutil.Process((owner := spawn())(code, argv=argv))
        members = [front, *front.children(recursive=True)]
        owner.start("say(None); hp.Process(server.pid).terminate_tree()")
        owner.hear()
        time.sleep(delay)
        os.kill(owner.pid, signal.SIGKILL)
        wait_until(lambda members=members: not any(map(state, members)), 20)


@pytest.mark.posix("handlers of TERM")
@pytest.mark.parametrize("wrap", [list, *WRAPPERS.values()], ids=["plain", *WRAPPERS])
def test_a_server_in_the_foreground_of_a_shell_with_a_trap_gets_term(wrap):
    shell = ["sh", "-c", 'trap : TERM; "$@"; exit 7', "sh"]
    with Family("a=polite", wrap=lambda argv: wrap([*shell, *argv])) as family:
        terminated, *others = by_python(family.popen.pid, FOREVER)
        assert (family.drain(), others) == (["a"], [[], []]) and family["a"] in terminated


@pytest.mark.posix("handlers of TERM")
@pytest.mark.parametrize("root", ["the command", "the keeper"])
def test_a_popens_tree_is_ended_with_its_orphans_and_its_cleanup_has_run(tmp_path, root):
    cleanup = ["sh", "-c", 'sleep 0.2; echo done >>"$0"', tmp_path / "log"]
    with Kept("a=polite", "a/b=note", "a/c=polite,orphan", cleanup=cleanup) as family:
        pid = family["a"] if root == "the command" else family.keeper().pid
        terminated, killed, survivors = by_python(pid, ample_grace())
        assert sorted({*terminated} - {pid} | {family["a"]}) == family.pids("a", "a/c")
        assert (killed, survivors, family.living()) == (family.pids("a/b"), [], [])
        assert (tmp_path / "log").read_text() == "done\n"
        assert (family.popen.wait(), family.popen.outcome.reason) == (0, "stopped")
        assert family.fates() == {"a/b": "killed", "a/c": "terminated"}
        assert family.drain() == ["a", "a/b", "a/c"]


@pytest.mark.posix("handlers of TERM")
@pytest.mark.parametrize("phase", ["lingering", "stopping", "settling", "clearing", "cleaning"])
def test_in_any_phase_and_under_any_name_term_comes_once_and_the_cleanup_finishes(
    tmp_path, sleeper, phase
):
    os.mkfifo(fifo := tmp_path / "fifo")
    options = {"cleanup": ["sh", "-c", "cat fifo >>log"], "leftovers": "end", "grace": FOREVER}
    options |= {
        "owner": process_marker(sleeper.pid),
        "linger": FOREVER * phase.endswith(("ering", "ling")),
    }
    renamed = shutil.copy(hp._executable(), tmp_path / "other-name")
    wrap = lambda argv: [renamed, *contained(argv, **options)[1:]]  # noqa: E731
    members = ["a=note,listen", *["a/b=note"] * (phase != "cleaning")]
    with ThreadPoolExecutor() as pool, Family(*members, wrap=wrap, cwd=tmp_path) as family:
        has_exited = phase not in ("lingering", "stopping")
        family.tell(0) if has_exited else sleeper.kill()
        if phase in ("stopping", "clearing"):
            family.hear()
        wait_until(lambda: ("a" in family.living()) != has_exited)
        writer = open(fifo, "w") if phase == "cleaning" else None  # noqa: SIM115
        ending = pool.submit(by_python, family.popen.pid, 0.3)
        with writer or open(fifo, "w") as writer:
            time.sleep(0.4)  # Longer than the grace.
            writer.write("done")
        assert ending.result()[2] == [] and (tmp_path / "log").read_text() == "done"
        assert family.drain() == ["a"] * (not has_exited) + ["a/b"] * (phase != "cleaning")


def test_a_caller_below_a_supervisor_is_skipped(spawn):
    options = f"stdin=0, stdout=1, env=os.environ | {Actor.successor()['venv']}"
    parent = python(f"import os, subprocess, sys; subprocess.call(sys.argv[1:], {options})")
    caller = spawn([*parent, *contained(["-"], owner=False)[:-1]])
    report = caller("hp.Process(pid).terminate_tree().terminated", pid=caller.popen.pid)
    assert caller.popen.pid in report and caller.pid not in report
    assert caller("time.sleep(0.1)") is None


def test_what_is_spared_below_a_supervisor_lives_on():
    with Kept("a", "a/b", "a/b/child", "a/c", grace=FOREVER) as family:
        assert by_python(family["a"], FOREVER, spare=[family["a/b"]])[0] == family.pids("a", "a/c")
        assert (family.popen.wait(), family.living()) == (ENDED_BY_TERM, ["a/b", "a/b/child"])


@pytest.mark.posix("handlers of TERM")
@pytest.mark.parametrize(("own", "given"), [(0.05, []), (FOREVER, ["--grace", "0.05"])])
def test_kill_gives_a_service_its_own_grace_unless_it_is_given_one(tmp_path, own, given):
    wrap = functools.partial(contained, grace=own, pidfile=tmp_path / "pid")
    with Family("a=ignore", wrap=wrap) as family:
        argv = [hp._executable(), "kill", "--pidfile", tmp_path / "pid", *given]
        assert f"killed: {family['a']}\n" in subprocess.check_output(argv, text=True)


@pytest.mark.posix("handlers of TERM")
@pytest.mark.slow
def test_kill_waits_out_a_grace_that_is_longer_than_its_default(tmp_path):
    wrap = functools.partial(contained, grace=FOREVER, pidfile=tmp_path / "pid")
    with Family("a=note,listen", wrap=wrap) as family:
        with subprocess.Popen([hp._executable(), "kill", "--pidfile", tmp_path / "pid"]) as kill:
            assert family.hear() == ("a", "term")
            with pytest.raises(subprocess.TimeoutExpired):
                kill.wait(3.3)
            family.tell(7)
        assert (kill.returncode, family.popen.wait()) == (0, 7)


@pytest.mark.parametrize("wrap", [supervised, contained, None])
def test_find_tagged_lists_no_supervisor(wrap, tmp_path):
    env, how = hp.tagged_env(str(tmp_path)), {"wrap": wrap} if wrap else {"popen": hp.Popen}
    placed = {"process_group": 0} if os.name == "posix" else {}
    with Family("a", env=env, **how, **placed) as family:
        assert [each.pid for each in hp.find_tagged(str(tmp_path))] == family.pids()
