"""A bare `getppid_watch()` lets a process that catches TERM save, as `kill` would."""

import os
import signal
import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.posix("catching TERM")

# The handler takes a while, so an exit that does not wait for it is seen.
SAVES = """
def save(*_):
    time.sleep(0.1)
    say("saved")
    os._exit(7)
signal.signal(signal.SIGTERM, save)
None
"""
SAVED = (7, "(None, 'saved')\n", "")
FORCED = (9, "", "")
WATCH = "watch = hp.getppid_watch(owner=owner, exit_code=9, **options)"


def outcome(actor):
    actor.popen.wait()
    return actor.finish()


@pytest.mark.parametrize("cause", ["kill", "the owner's death"])
def test_a_process_saves_as_it_does_on_kill(actor, sleeper, owner, cause):
    actor(WATCH, owner=owner, options={})
    actor(SAVES)  # A server sets its handler long after the watch has started.
    if cause == "kill":
        os.kill(actor.pid, signal.SIGTERM)
    else:
        sleeper.kill()
    assert outcome(actor) == SAVED


def test_a_process_saves_if_its_owner_is_already_gone(actor, sleeper, owner):
    sleeper.kill()
    sleeper.wait()
    actor(SAVES)
    actor.start(WATCH, owner=owner, options={})
    assert outcome(actor) == SAVED


def test_an_asyncio_server_shuts_down(actor, sleeper, owner):
    code = """
        import asyncio
        async def serve():
            stopping = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
            say("serving")
            await stopping.wait()
            await asyncio.sleep(0.1)
            say("saved")
        hp.getppid_watch(owner=owner, exit_code=9)
        asyncio.run(serve())
        sys.exit(7)
    """
    actor.start(code, owner=owner)
    assert actor.hear() == "serving"
    sleeper.kill()
    assert outcome(actor) == SAVED


@pytest.mark.parametrize("options", [{"grace": 0}, {"grace": 0.3}, {"tree": True}])
def test_any_other_watch_sends_no_term(actor, sleeper, owner, options):
    actor(SAVES)
    actor(WATCH, owner=owner, options=options)
    sleeper.kill()
    assert outcome(actor) == FORCED


def test_a_watch_with_a_callback_sends_no_term(actor, sleeper, owner):
    actor(SAVES)
    actor("watch = hp.getppid_watch(lambda: say('called'), owner=owner)", owner=owner)
    sleeper.kill()
    assert actor.hear() == "called"
    assert actor.finish() == (0, "", "")


@pytest.mark.parametrize("action", ["SIG_IGN", "SIG_DFL"])
def test_a_process_that_no_longer_catches_term_ends_at_once(actor, sleeper, owner, action):
    actor(SAVES)
    actor(WATCH, owner=owner, options={})
    # With the 3 s, this watch would be the one to end it.
    actor("later = hp.getppid_watch(owner=owner, grace=1, exit_code=8)")
    actor(f"signal.signal(signal.SIGTERM, signal.{action}); None")
    sleeper.kill()
    assert outcome(actor) == FORCED


def test_several_watches_send_one_term_and_leave_the_handler_its_time(actor, sleeper, owner):
    code = """
        def save_once(*_):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            hp.getppid_watch(owner=owner, exit_code=9)
            save()
        signal.signal(signal.SIGTERM, save_once)
        watches = [hp.getppid_watch(owner=owner, exit_code=9) for _ in range(3)]
    """
    actor(SAVES)
    actor(code, owner=owner)
    sleeper.kill()
    assert outcome(actor) == SAVED


@pytest.mark.slow
def test_nothing_calls_off_the_exit_once_term_is_sent(actor, sleeper, owner):
    code = """
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        try:
            with hp.getppid_watch(owner=owner, exit_code=9):
                say("watching")
                while True:
                    time.sleep(0.05)
        finally:
            say("cancelled")
            sum(range(2**62))  # A clean-up that hangs, and never lets go of the GIL.
    """
    actor.start(code, owner=owner)
    assert actor.hear() == "watching"
    killed = time.monotonic()
    sleeper.kill()
    assert actor.hear() == "cancelled"
    assert actor.popen.wait() == 9
    assert time.monotonic() - killed > 2.9


# Catches TERM, takes the steps that its arguments name, and then starts a watch on another thread.
LIVES = """
import os, signal, sys, threading, time
owner, *steps = sys.argv[1:]
signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
while steps:
    step = steps.pop(0)
    if step == "import":
        import hermes_procid
    elif step == "exec":
        os.execv(sys.executable, [*sys.orig_argv[:3], owner, *steps])
    elif child := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
options = {"owner": owner, "exit_code": 9}
threading.Thread(target=hermes_procid.getppid_watch, kwargs=options).start()
while True:
    time.sleep(0.05)
"""


@pytest.mark.parametrize(
    ("history", "status"),
    [("import fork", 9), ("fork import", 9), ("import fork exec import", 7), ("import", 7)],
)
def test_a_forked_process_does_not_run_its_parents_handler(sleeper, owner, history, status):
    sleeper.kill()
    sleeper.wait()
    done = subprocess.run([sys.executable, "-c", LIVES, owner, *history.split()], check=False)
    assert done.returncode == status
