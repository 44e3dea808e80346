"""Only a keeper signals its own processes, whatever they and the caller of `terminate_tree` do."""

import contextlib
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import hermes_procid as hp
from hermes_procid import Process, contained, process_marker, supervised
from support import kernels
from support.commands import FOREVER, SLEEPS, appends
from support.family import Family, Kept, ample_grace, command, state, wait_until
from support.waiting import PATIENCE

from .ending import by_python

pytestmark = [pytest.mark.posix("handlers of TERM"), kernels.contained]

SERVER = """
    worker = hp.Popen(argv, stdout=PIPE, grace=600)
    for _ in argv[4:]:
        worker.stdout.readline()
    def on_term(*_):
        exec(handler)
        os._exit(0)
    signal.signal(signal.SIGTERM, on_term)
    say(None)
    while True:
        time.sleep(0.05)
"""


@pytest.fixture(params=["stop_signal", "kill --pidfile"])
def end_server(request, spawn, tmp_path):
    """Ends a server that runs `handler` on TERM. Returns what the handler has said."""

    def end(handler, *members):
        is_service = request.param == "kill --pidfile"
        options = {"pidfile": tmp_path / "pid", "stop_signal": "USR1", "grace": FOREVER}
        server = spawn(contained(["-"], **options)[:-1] if is_service else ())
        code = SERVER.replace("SIGTERM", "SIGUSR1") if is_service else SERVER
        server.start(code, argv=command(*members), handler=handler)
        server.hear()
        if is_service:
            subprocess.check_call([hp._executable(), "kill", "--pidfile", tmp_path / "pid"])
        else:
            assert by_python(server.pid, FOREVER, "TERM")[1:] == ([], [])
        assert server.popen.wait() == 0
        return server.hear()

    return end


@pytest.mark.parametrize("how", ["worker.stop()", "worker.terminate(); worker.wait()"])
def test_a_server_can_stop_its_worker_in_its_handler(end_server, how):
    handler = f"{how}; say((worker.returncode, worker.stdout.read().split()[::3]))"
    assert end_server(handler, "a=polite", "a/b=polite") == (0, [b"a", b"a/b"])


def test_a_server_can_run_commands_in_its_handler(end_server):
    handler = """if 1:
        try:
            hp.run(["sleep", "600"], timeout=0.1)
        except subprocess.TimeoutExpired as error:
            say((hp.run(["true"]).outcome.reason, error.outcome.returncode))
    """
    assert end_server(handler, "a") == ("exited", -signal.SIGTERM)


def test_a_command_that_is_run_during_the_grace_gets_no_term_and_is_killed_after_it(actor):
    handler = "child = hp.Popen(late, stdout=PIPE); say(child.pid); child.wait()"
    actor.start(SERVER, argv=command("a"), handler=handler, late=command("late"))
    actor.hear()
    _, killed, survivors = by_python(actor.pid, ample_grace())
    assert actor.hear() in killed and survivors == []


@contextlib.contextmanager
def stopped_during_the_grace(family, root, grace):
    """Gives `hermes-procid kill`, stopped once the member `a` has had its TERM."""
    argv = [hp._executable(), "kill", process_marker(root), "--grace", str(grace)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as kill:
        assert family.hear() == ("a", "term")
        kill.send_signal(signal.SIGSTOP)
        try:
            yield kill
        finally:
            kill.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("assigned", [False, True], ids=["Popen", "the wrapper"])
def test_a_stopped_caller_delays_no_status_and_still_reports_the_true_fates(assigned):
    with Kept("a=polite", "a/b=ignore", "a/c=orphan", assigned=assigned) as family:
        keeper = family.keeper()
        with stopped_during_the_grace(family, family.popen.pid, ample_grace()) as kill:
            assert (family.popen.wait(PATIENCE), family.living()) == (0, [])
            wait_until(lambda: not state(keeper))
            kill.send_signal(signal.SIGCONT)
            lists = dict(line.split(": ") for line in kill.communicate()[0].splitlines())
        assert lists.keys() == {"terminated", "killed"} and int(lists["killed"]) == family["a/b"]
        assert {*family.pids("a", "a/c")} <= {*map(int, lists["terminated"].split())}


def test_the_keeper_finishes_if_the_caller_is_killed(tmp_path):
    with Kept("a=note", "a/b=ignore", cleanup=appends(tmp_path / "log")) as family:
        with stopped_during_the_grace(family, family["a"], ample_grace()) as kill:
            kill.kill()
        assert (family.popen.wait(PATIENCE), family.living()) == (-signal.SIGKILL, [])
        assert (tmp_path / "log").read_text() == "ran"


def test_an_owner_that_is_ended_with_the_tree_is_not_the_reason(tmp_path):
    """The shell dies at once, so most keepers hear of that before they are asked."""
    wrapper = f'"$0" run --outcome-file "$1/$n" -- sh -c "echo; exec sleep {PATIENCE}" &'
    script = f"for n in 1 2 3 4 5; do {wrapper} done; wait"
    argv = ["sh", "-c", script, hp._executable(), tmp_path]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as shell:
        assert shell.stdout.read(5) == b"\n" * 5
        Process(shell.pid).terminate_tree(FOREVER)
    assert [hp.Outcome.read(path).reason for path in tmp_path.iterdir()] == ["stopped"] * 5


WRAPPERS = {
    "run": contained,
    "supervise": supervised,
    "nested": lambda argv: contained(contained(argv), stop_signal="USR1"),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_spared_command_keeps_its_supervisor_beside_a_sibling_that_is_killed(wrap):
    sibling = ["sh", "-c", 'trap "" TERM; sleep 600 & exec 3<&0; "$@" <&3 & wait', "sh"]
    with Family("a=listen", "a/b", wrap=lambda argv: [*sibling, *wrap(argv)]) as family:
        supervisors = psutil.Process(family["a"]).parents()[:2]
        terminated, killed, survivors = by_python(family.popen.pid, 0.3, spare=[family["a"]])
        assert (terminated, len(killed), survivors) == ([], 2, [])
        assert family.living() == ["a", "a/b"] and all(map(state, supervisors))


def test_overlapping_calls_send_term_once_and_each_spares_its_own():
    with Kept("a=note", "a/b=note", "a/c=note") as family, ThreadPoolExecutor() as pool:
        keeper = family.keeper().pid
        first = pool.submit(by_python, keeper, FOREVER, spare=[family["a/c"]])
        assert {family.hear(), family.hear()} == {("a", "term"), ("a/b", "term")}
        assert by_python(keeper, 0)[1:] == (family.pids(), [])
        assert set(family.pids("a", "a/b")) <= set(first.result()[1])
        assert [path for path in family.drain() if path != "a/c"] == ["a", "a/b"]


def test_a_caller_below_the_command_outlives_its_own_call(spawn):
    shell = ["sh", "-c", 'exec 3<&0; sleep 600 & "$@" <&3 & wait', "sh"]
    caller = spawn([*contained(shell, owner=False)])
    code = "report = hp.Process(pid).terminate_tree(600); report.killed + report.survivors"
    assert caller(code, pid=caller.popen.pid) == []
    assert caller.popen.wait() == -signal.SIGTERM and caller("1") == 1


def test_many_supervisors_are_ended_with_few_descriptors(actor):
    code = """
        import resource
        servers = [subprocess.Popen(argv, stdout=PIPE) for _ in range(20)]
        commands = [int(server.stdout.readline().split()[1]) for server in servers]
        for server in servers:
            server.stdout.close()
        free = os.dup(0)
        os.close(free)
        resource.setrlimit(resource.RLIMIT_NOFILE, (free + 8, free + 8))
        report = hp.Process().terminate_tree(600)
        set(commands) <= set(report.terminated), report.killed + report.survivors
    """
    assert actor(code, argv=contained(SLEEPS)) == (True, [])


def test_a_keeper_that_is_still_starting_does_not_hold_the_call_up(actor, tmp_path):
    """It would answer only after the `preexec_fn`, so it must not take connections yet."""
    os.mkfifo(gate := tmp_path / "gate")
    code = """
        wait = lambda: os.read(os.open(gate, os.O_RDONLY), 1)
        start = lambda: hp.Popen(["true"], preexec_fn=wait)
        threading.Thread(target=start, daemon=True).start()
    """
    actor(code, gate=str(gate))
    with open(gate, "w"):
        keeper, forked = psutil.Process(actor.pid).children(recursive=True)
        assert hp._native._Socket.connect(process_marker(keeper.pid)) is None
        assert by_python(actor.pid, 0)[2] == []
        assert not state(keeper) and not state(forked)


@pytest.mark.linux("the keeper's name and abstract address")
def test_a_keeper_of_an_earlier_release_is_signalled_like_any_process(actor):
    """The stand-in answers `identify`, and skips what it does not know, as 0.3.0 does."""
    code = """
        import socket
        open("/proc/self/comm", "w").write("procid-keeper")
        server = socket.socket(socket.AF_UNIX)
        server.bind(f"\\0hermes-procid/{os.stat('/proc/self/ns/pid').st_ino}/{os.getpid()}")
        server.listen()
        say(None)
        while True:
            client = server.accept()[0]
            for line in client.makefile():
                if line == '"identify"\\n':
                    say("asked")
                    client.send(b'{"wrapper":[]}\\n')
    """
    actor.start(code)
    actor.hear()
    assert by_python(actor.pid, FOREVER) == ([actor.pid], [], [])
    assert (actor.hear(), actor.popen.wait()) == ("asked", -signal.SIGTERM)


def test_what_a_killed_keeper_had_below_it_is_ended_by_the_caller():
    with Kept("a=note", "a/b=ignore,setsid") as family, ThreadPoolExecutor() as pool:
        keeper = family.keeper()
        ending = pool.submit(by_python, keeper.pid, ample_grace())
        assert family.hear() == ("a", "term")
        keeper.kill()
        assert (ending.result()[2], family.living()) == ([], [])


def test_a_kept_leftover_is_ended_with_its_session_and_nothing_else_of_its_keepers():
    with Kept("a", "a/b=orphan,setsid", "a/b/c=orphan") as family:
        assert by_python(family["a/b"], FOREVER) == (family.pids("a/b", "a/b/c"), [], [])
        assert family.living() == ["a"]


def test_a_keeper_that_is_above_one_root_and_below_another_is_in_the_tree(actor, follow):
    code = """
        child = hp.Popen(argv, stdout=PIPE)
        dict(child.stdout.readline().decode().split()[::2] for _ in range(3))
    """
    pids = actor(code, argv=command("a", "a/b=orphan,polite", "a/c=orphan,setsid"))
    members = [follow(int(pid)) for pid in pids.values()]
    report = hp.terminate_trees([Process(int(pids["a/b"])), Process(actor.pid)], FOREVER)
    assert {member.pid for member in members} <= set(report.terminated)
    assert not any(map(state, members))
