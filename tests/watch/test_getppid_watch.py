"""`getppid_watch` and `Watch`."""

import gc
import os
import queue
import signal
import threading
import time

import psutil
import pytest

from hermes_procid import getppid_watch, process_marker, stable_start_time
from hermes_procid.testing import sleeping_process, stale_marker
from support import libc
from support.kernels import model_without
from support.namespaces import CONTAINER
from support.waiting import wait_until

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

# How long a watch that must not fire is given the chance to. Waiting longer never fails a test.
QUIET = 0.3
START = "watch = hp.getppid_watch(lambda: say('fired'), **options)"


def ignore():
    pass


def start_noting_warnings(actor, **options):
    """Start a watch that would end the actor. Returns its warnings and its state."""
    code = """
        import warnings
        with warnings.catch_warnings(record=True, action="always") as seen:
            watch = hp.getppid_watch(**options)
        [each.category.__name__ for each in seen], watch.active, watch.wait(quiet)
    """
    return actor(code, options=options, quiet=QUIET)


def test_callback_runs_once_without_arguments_on_another_thread(sleeper, owner):
    calls = queue.SimpleQueue()
    watch = getppid_watch(lambda *a, **k: calls.put((a, k, threading.get_ident())), owner=owner)
    assert (watch.wait(QUIET), watch.active, watch.fired) == (False, True, False)
    sleeper.kill()
    assert (watch.wait(), watch.active, watch.fired) == (True, False, True)
    args, options, thread = calls.get()
    assert (args, options) == ((), {})
    assert thread != threading.get_ident()
    with pytest.raises(queue.Empty):
        calls.get(timeout=QUIET)


@pytest.mark.parametrize("whom", ["nobody", "empty owner", "number", "text", "marker"])
def test_the_parents_death_fires(actor, whom):
    parent = actor.hand_over()
    options = {
        "nobody": {},
        "empty owner": {"owner": ""},
        "number": {"parent_pid": parent},
        "text": {"parent_pid": f"{parent}\n", "owner": ""},
        "marker": {"owner": process_marker(parent) + "\n"},
    }[whom]
    assert actor(f"{START}; watch.active", options=options)
    actor.kill()
    assert actor.hear() == "fired"


def test_owner_is_followed_through_a_launcher(actor, sleeper, owner):
    actor.hand_over()
    actor(START, options={"owner": owner})
    actor.kill()
    assert not actor("watch.wait(quiet)", quiet=QUIET)
    sleeper.kill()
    assert actor.hear() == "fired"


@pytest.mark.parametrize("fate", ["zombie", "reaped", "reused", "rebooted"])
def test_an_owner_that_is_already_gone_fires_at_once(sleeper, owner, fate):
    if fate in ("reused", "rebooted"):
        owner = stale_marker(sleeper.pid, fate)
    else:
        with getppid_watch(ignore, owner=owner) as first:
            sleeper.kill()
            assert first.wait()
    if fate == "reaped":
        sleeper.wait()
    called = threading.Event()
    assert getppid_watch(called.set, owner=owner).wait()
    assert called.wait()


def test_a_parent_pid_that_is_not_our_parent_fires_at_once(actor, sleeper):
    actor.start("hp.getppid_watch(parent_pid=pid, exit_code=9)", pid=sleeper.pid)
    assert actor.popen.wait() == 9


def test_a_parent_that_died_earlier_is_noticed_through_its_pid(actor):
    parent = actor.hand_over()
    actor.kill()
    assert actor("hp.getppid_watch(lambda: None, parent_pid=pid).wait()", pid=parent)


@pytest.mark.isolated
def test_a_parent_that_died_earlier_is_otherwise_not_noticed(actor):
    actor.hand_over()
    actor.kill()
    assert actor("os.getppid()") == 1
    assert start_noting_warnings(actor) == ([], True, False)


def test_bad_arguments_are_refused(owner):
    pid = os.getppid()
    not_markers = ("nonsense", owner[:-1], pid, str(pid), stable_start_time(os.getpid()), 1.8e9)
    for options in [
        {"owner": owner, "parent_pid": pid},
        *({"owner": value} for value in not_markers),
        *({"parent_pid": value} for value in (0, -1, "parent", 2**32 + pid, True)),
        *({"grace": value} for value in (-1, float("nan"))),
    ]:
        with pytest.raises(ValueError):
            getppid_watch(ignore, **options)


def test_a_callback_that_cannot_be_called_is_refused(owner):
    with pytest.raises(TypeError):
        getppid_watch(owner)


@pytest.mark.parametrize(("options", "status"), [({}, 0), ({"exit_code": 42}, 42)])
def test_without_a_callback_the_process_ends_as_by_os_exit(actor, sleeper, owner, options, status):
    code = """
        import atexit
        atexit.register(say, "atexit ran")
        watch = hp.getppid_watch(owner=owner, **options)
    """
    actor(code, owner=owner, options=options)
    sleeper.kill()
    actor.popen.wait()
    assert actor.finish() == (status, "", "")


@pytest.mark.parametrize("callback", ["None", "lambda: None", "threading.Event().wait"])
def test_grace_runs_from_the_death_to_the_forced_exit(actor, sleeper, owner, callback):
    actor(f"w = hp.getppid_watch({callback}, owner=o, grace=0.25, exit_code=9)", o=owner)
    assert not actor("w.wait(0.3)")
    killed = time.monotonic()
    sleeper.kill()
    assert actor.popen.wait() == 9
    assert time.monotonic() - killed > 0.2


@pytest.mark.parametrize("grace", ["None", "1e300", "float('inf')"])
def test_a_callback_without_a_reachable_grace_ends_nothing(actor, sleeper, owner, grace):
    actor(f"w = hp.getppid_watch(lambda: say(1), owner=o, grace={grace}, exit_code=9)", o=owner)
    sleeper.kill()
    assert actor.hear() == 1
    actor("time.sleep(quiet)", quiet=QUIET)
    assert actor.finish() == (0, "", "")


@pytest.mark.parametrize("options", ["", "grace=0.05,", "lambda: None, grace=0.05,"])
def test_the_forced_exit_needs_no_gil(actor, sleeper, owner, options):
    actor(f"w = hp.getppid_watch({options} owner=owner, exit_code=9)", owner=owner)
    process = psutil.Process(actor.pid)
    idle = process.cpu_times().user
    actor.start("sum(range(2**62))")  # One call into C that never lets go.
    wait_until(lambda: process.cpu_times().user > idle + 0.1)
    sleeper.kill()
    assert actor.popen.wait() == 9


def test_an_exception_goes_to_the_threading_hook(actor, sleeper, owner):
    code = """
        threading.excepthook = lambda caught: say(caught.exc_type.__name__)
        watches = [hp.getppid_watch(lambda: 1 / 0, owner=owner) for _ in range(2)]
    """
    actor(code, owner=owner)
    sleeper.kill()
    assert [actor.hear(), actor.hear()] == ["ZeroDivisionError"] * 2
    assert actor.finish() == (0, "", "")


def test_a_blocked_callback_delays_no_other(sleeper, owner):
    both = threading.Barrier(3)
    for _ in range(2):
        getppid_watch(both.wait, owner=owner)
    sleeper.kill()
    both.wait()
    assert not both.broken


def test_a_callback_may_use_its_own_watch_and_start_another(sleeper, owner):
    results = queue.SimpleQueue()

    def callback():
        results.put((watch.fired, watch.wait(), watch.cancel()))
        getppid_watch(lambda: results.put("second"), owner=owner)

    watch = getppid_watch(callback, owner=owner)
    sleeper.kill()
    assert [results.get(), results.get()] == [(True, True, None), "second"]


@pytest.mark.parametrize("reason", ["other_namespace", "other_system"])
def test_doubt_about_the_owner_warns_and_never_fires(sleeper, reason):
    owner = stale_marker(sleeper.pid, reason)
    sleeper.kill()
    with pytest.warns(RuntimeWarning, match=str(sleeper.pid)) as seen:
        watch = getppid_watch(ignore, owner=owner)
    assert [warning.filename for warning in seen] == [__file__]
    assert (watch.active, watch.wait(), watch.fired) == (False, False, False)


@pytest.mark.isolated
@pytest.mark.parametrize("whom", ["nobody", "parent_pid", "owner"])
@pytest.mark.linux("PID namespaces")
def test_a_parent_outside_the_namespace_warns_and_never_fires(spawn, whom):
    container = spawn(CONTAINER)
    assert container("os.getppid()") == 0
    choices = {"parent_pid": container.popen.pid, "owner": process_marker(container.popen.pid)}
    options = {whom: choices[whom]} if whom in choices else {}
    assert start_noting_warnings(container, **options) == (["RuntimeWarning"], False, False)


@pytest.mark.isolated
@pytest.mark.parametrize("options", [{}, {"parent_pid": 1}])
def test_pid_1_is_an_ordinary_parent(options):
    assert os.getppid() == 1
    watch = getppid_watch(ignore, **options)
    assert (watch.wait(QUIET), watch.active) == (False, True)


def test_the_end_of_the_thread_that_spawned_us_fires_nothing(spawn):
    children = []

    def start():
        children.append(spawn())
        children[0](START, options={})

    spawner = threading.Thread(target=start)
    spawner.start()
    spawner.join()
    assert children[0]("watch.wait(quiet), watch.active", quiet=QUIET) == (False, True)


@pytest.mark.isolated
def test_a_death_under_a_subreaper_fires_once(actor):
    libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)
    actor.hand_over()
    parent = actor.hand_over()
    actor(START, options={})
    os.kill(parent, signal.SIGKILL)
    assert actor.hear() == "fired"
    actor.popen.wait()
    assert actor("time.sleep(quiet); os.getppid()", quiet=QUIET) == os.getpid()


@pytest.mark.posix("exec")
def test_an_owner_that_execs_or_is_stopped_is_not_gone(actor):
    with getppid_watch(ignore, owner=process_marker(actor.pid)) as watch:
        actor.start("os.execv(argv[0], argv)", **actor.successor())
        assert actor.hear() == actor.pid
        os.kill(actor.pid, signal.SIGSTOP)
        assert not watch.wait(QUIET)
        actor.kill()
        assert watch.wait()


@pytest.mark.posix("closing every descriptor")
def test_losing_its_descriptors_does_not_make_a_watch_fire(actor, owner):
    code = """
        watch = hp.getppid_watch(owner=owner, exit_code=9)
        os.closerange(3, 256)
        always_ready = [os.open(os.devnull, os.O_RDWR) for _ in range(8)]
        watch.wait(1.2)
    """
    assert not actor(code, owner=owner)


@pytest.mark.isolated
@pytest.mark.slow
def test_an_idle_watch_never_wakes(spawn, owner, monkeypatch):
    model_without(monkeypatch, "kqueue_close")
    actor = spawn()

    def threads():
        each = [psutil.Process(thread.id) for thread in psutil.Process(actor.pid).threads()]
        return [(thread.status(), thread.num_ctx_switches()) for thread in each]

    def settled():
        first = threads()
        time.sleep(0.1)
        return first == threads() and {state for state, _ in first} == {psutil.STATUS_SLEEPING}

    actor(START, options={"owner": owner})
    wait_until(settled)
    before = threads()
    time.sleep(1.5)
    assert len(before) > 1
    assert threads() == before


def test_a_watch_lasts_though_nobody_keeps_it(sleeper, owner):
    calls = queue.SimpleQueue()
    getppid_watch(lambda: calls.put("fired"), owner=owner)
    gc.collect()
    sleeper.kill()
    assert calls.get() == "fired"


def test_a_cancelled_watch_never_fires_and_spares_the_others(sleeper, owner):
    called = threading.Event()
    cancelled, kept = getppid_watch(called.set, owner=owner), getppid_watch(ignore, owner=owner)
    cancelled.cancel()
    cancelled.cancel()
    sleeper.kill()
    assert kept.wait()
    assert (cancelled.active, cancelled.wait(), cancelled.fired) == (False, False, False)
    assert not called.wait(QUIET)


def test_cancel_releases_a_waiter(owner):
    watch = getppid_watch(ignore, owner=owner)
    threading.Timer(0.05, watch.cancel).start()
    assert watch.wait() is False


@pytest.mark.slow
def test_cancel_calls_off_a_pending_forced_exit(actor, sleeper, owner):
    # A second watch with a later deadline shows that the first deadline has passed.
    code = """
        first = hp.getppid_watch(owner=owner, grace=3, exit_code=8)
        second = hp.getppid_watch(owner=owner, grace=3.2, exit_code=9)
        say("watching")
        first.wait()
        first.cancel()
        say(first.fired)
    """
    actor.start(code, owner=owner)
    actor.hear()
    sleeper.kill()
    assert actor.hear() is True
    assert actor.popen.wait() == 9


def test_leaving_the_block_cancels(owner):
    with pytest.raises(KeyError), getppid_watch(ignore, owner=owner) as watch:
        assert watch.active
        raise KeyError
    assert (watch.active, watch.fired) == (False, False)


def test_wait_keeps_to_its_timeout(owner):
    with getppid_watch(ignore, owner=owner) as watch:
        assert [watch.wait(timeout) for timeout in (0, -1)] == [False, False]
        began = time.monotonic()
        assert watch.wait(timeout=0.25) is False
        assert time.monotonic() - began > 0.2


def test_each_watch_follows_its_own_owner(sleeper, owner):
    with sleeping_process() as other, getppid_watch(ignore, owner=owner) as staying:
        leaving = getppid_watch(ignore, owner=process_marker(other.pid))
        other.kill()
        assert leaving.wait()
        assert staying.active
        sleeper.kill()
        assert staying.wait()
