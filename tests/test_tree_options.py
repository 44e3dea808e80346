"""`terminate_tree` with `stop_signal` and `spare`, and on a tree that holds a supervisor."""

import functools
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from hermes_procid import Process, _executable, contained, process_marker, supervised
from support import kernels
from support.actors import PYTHON
from support.family import Family, ample_grace, command, state, wait_until

pytestmark = kernels.contained

FOREVER = 600


def by_python(pid, grace, stop_signal=None, spare=()):
    spare = (Process(each) for each in spare)
    report = Process(pid).terminate_tree(grace, stop_signal=stop_signal, spare=spare)
    return sorted(report.terminated), sorted(report.killed), sorted(report.survivors)


def by_command_line(pid, grace, stop_signal=None, spare=()):
    argv = [_executable(), "kill", process_marker(pid), "--grace", str(grace)]
    argv += ["--stop-signal", str(stop_signal)] * (stop_signal is not None)
    argv += [word for each in spare for word in ("--spare", str(each))]
    lines = dict(line.split(":") for line in subprocess.check_output(argv, text=True).splitlines())
    names = ("terminated", "killed", "survivors")
    return tuple(sorted(map(int, lines.get(name, "").split())) for name in names)


both_ways = pytest.mark.parametrize("end", [by_python, by_command_line])


@pytest.mark.posix
@both_ways
@pytest.mark.parametrize("name", [signal.SIGTERM.value, "TERM", "sigterm", " Term\n"])
def test_with_a_stop_signal_a_server_can_drain_its_workers(end, name):
    with Family("a=note,listen", "a/b=polite") as family, ThreadPoolExecutor() as pool:
        ending = pool.submit(end, family["a"], FOREVER, name)
        assert family.hear() == ("a", "term")
        time.sleep(0.1)
        assert family.living() == ["a", "a/b"]
        family.tell(0)
        assert ending.result() == (family.pids(), [], [])
        assert family.drain() == ["a", "a/b"]


@pytest.mark.posix
@both_ways
def test_after_the_stop_signal_comes_kill_and_then_a_new_grace_for_the_rest(end):
    with Family("a=note", "a/b=note", "a/c=polite,setsid") as family:
        grace, began = ample_grace(), time.monotonic()
        assert end(family["a"], grace, "TERM") == (family.pids("a/c"), family.pids("a", "a/b"), [])
        assert time.monotonic() - began >= 2 * grace
        assert family.drain() == ["a", "a/b", "a/c"]


@pytest.mark.posix
def test_the_stop_signal_is_the_one_that_is_named_and_reaches_a_stopped_process():
    with Family("a=stop") as family:
        by_python(family["a"], FOREVER, signal.SIGUSR1)
        assert family.popen.wait() == -signal.SIGUSR1


@pytest.mark.parametrize("name", ["SIGNOPE", "", 0, -1, 999, 1.5, True, "RTMIN+99", "RTMIN-1"])
def test_an_unknown_stop_signal_is_refused_before_any_signal(actor, name):
    with pytest.raises(ValueError, match="stop_signal"):
        Process(actor.pid).terminate_tree(stop_signal=name)
    argv = [_executable(), "kill", process_marker(actor.pid), "--stop-signal", str(name)]
    assert subprocess.run(argv, capture_output=True).returncode == 2
    assert actor.finish() == (0, "", "")


@both_ways
def test_what_is_spared_is_left_alone_with_its_descendants(end):
    with Family("a", "a/b", "a/b/c", "a/d", "a/d/e") as family:
        terminated, killed, survivors = end(family["a"], 1, spare=family.pids("a/b", "a/d/e"))
        assert (sorted(terminated + killed), survivors) == (family.pids("a", "a/d"), [])
        assert family.living() == ["a/b", "a/b/c", "a/d/e"]


def test_a_spared_root_means_nothing_to_end_and_a_pid_is_no_process(actor):
    assert by_python(actor.pid, 1, spare=[actor.pid]) == ([], [], [])
    with pytest.raises(TypeError):
        Process(actor.pid).terminate_tree(spare=[actor.pid])
    assert actor.finish() == (0, "", "")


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


@pytest.mark.posix
@every_wrapper
def test_a_supervised_server_gets_term_once(wrap):
    for _ in range(3):
        with subprocess.Popen(wrap([PYTHON, "-ISc", COUNTS_TERM]), stdout=-1, stderr=-3) as server:
            server.stdout.readline()
            report = Process(server.pid).terminate_tree(FOREVER)
            assert report.killed == report.survivors == []
            assert server.stdout.read() == b"once\n"


@pytest.mark.posix
@every_wrapper
def test_our_own_grace_bounds_a_supervisors(wrap):
    with Family("a=ignore", "a/b=ignore,setsid", wrap=wrap) as family:
        assert by_python(family.popen.pid, 0.1)[1:] == (family.pids(), [])
        assert family.living() == [] and family.popen.poll() is not None


@pytest.mark.posix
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


@pytest.mark.posix
@pytest.mark.parametrize("traits", ["polite", "ignore"])
def test_a_supervisors_cleanup_is_waited_for_beyond_the_grace(tmp_path, traits):
    cleanup = ["sh", "-c", 'sleep 0.4; echo done >>"$0"', tmp_path / "log"]
    with Family(f"a={traits}", wrap=lambda argv: contained(argv, cleanup=cleanup)) as family:
        assert by_python(family.popen.pid, 0.1)[2] == []
        assert (tmp_path / "log").read_text() == "done\n"


@pytest.mark.posix
def test_a_run_is_asked_with_its_own_stop_signal():
    with Family("a", wrap=lambda argv: contained(argv, stop_signal="usr1")) as family:
        by_python(family.popen.pid, FOREVER)
        assert family.popen.wait() == -signal.SIGUSR1


@pytest.mark.posix
@pytest.mark.parametrize("wrap", [supervised, contained])
def test_a_stopped_supervisor_is_ended(wrap):
    with Family("a=polite", wrap=lambda argv: wrap(argv, grace=FOREVER)) as family:
        members = [root := psutil.Process(family.popen.pid), *root.children(recursive=True)]
        for member in members:
            member.suspend()
        wait_until(lambda: {state(member) for member in members} == {"stopped"})
        assert by_python(root.pid, FOREVER)[1:] == ([], [])
        assert family.drain() == ["a"]


@pytest.mark.posix
def test_nothing_stays_stopped_if_the_owner_is_killed_while_it_ends_its_server(spawn):
    code = """
        server = subprocess.Popen(hp.supervised(argv, grace=0.05), stdin=-1, stdout=-1)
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


@pytest.mark.parametrize("tree", [False, True])
def test_a_watch_ends_its_processs_descendants_only_with_tree(actor, sleeper, tree):
    code = """
        children = subprocess.Popen(argv, stdin=-1, stdout=-1)
        pids = [int(children.stdout.readline().split()[-1]) for _ in range(2)]
        hp.getppid_watch(owner=hp.Process(owner), tree=tree, exit_code=7)
        pids
    """
    pids = actor(code, argv=command("a", "a/b"), owner=sleeper.pid, tree=tree)
    members = [psutil.Process(pid) for pid in pids]
    sleeper.kill()
    assert actor.popen.wait() == 7
    left = [member for member in members if state(member)]
    for member in left:
        member.kill()
    assert left == ([] if tree else members)


@pytest.mark.posix
@pytest.mark.slow
def test_a_main_thread_that_exits_on_its_childs_end_does_not_cut_the_watch_short(actor, sleeper):
    code = """
        child = subprocess.Popen(argv, stdin=-1, stdout=-1)
        say(max(int(child.stdout.readline().split()[-1]) for _ in range(2)))
        hp.getppid_watch(owner=owner, tree=True, exit_code=7)
        sys.exit(child.wait())
    """
    actor.start(code, argv=command("a", "a/b=ignore"), owner=process_marker(sleeper.pid))
    stubborn = psutil.Process(actor.hear())
    sleeper.kill()
    assert (actor.popen.wait(), state(stubborn)) == (7, None)
