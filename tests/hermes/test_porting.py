"""Our calls in the porting table of docs/hermes.md, in the order of its rows."""

import asyncio
import os
import subprocess

import pytest

import hermes_procid as hp
from support.namespaces import next_pid

from .driving import ends, read_line

pytestmark = pytest.mark.isolated

# Prints the PID of a descendant in a session of its own, and goes on running.
LAUNCHER = ["sh", "-c", "setsid sh -c 'echo $$; exec sleep 600' & wait"]
# For an actor: start `argv` by one of our calls, and return the number that it prints.
START = "child = {}; int(child.stdout.readline())"


def stranger_on(pid):
    next_pid(pid)
    stranger = subprocess.Popen(["sleep", "600"])
    assert stranger.pid == pid
    return stranger


def test_marker_replaces_a_birth(actor):
    marker = hp.process_marker(actor.pid)
    assert hp.check(marker).alive
    actor.kill()
    stranger_on(actor.pid)
    assert hp.check(marker).reason == "reused"


def test_tag_replaces_the_ledger(actor):
    spawn = "subprocess.Popen(argv, stdout=subprocess.PIPE, env=hp.tagged_env('browser'))"
    browser = actor(START.format(spawn), argv=LAUNCHER)
    assert browser in [process.pid for process in hp.find_tagged("browser")]
    assert hp.find_tagged("browser", orphaned=True) == []

    actor.kill()
    for orphan in hp.find_tagged("browser", orphaned=True):
        orphan.terminate_tree()
    assert ends(browser, within=0)


def test_popen_replaces_spawn_owned(actor):
    detached = actor(START.format("hp.Popen(argv, stdout=subprocess.PIPE)"), argv=LAUNCHER)
    assert not ends(detached, within=0)
    actor.kill()
    assert ends(detached)


def test_run_leaves_nothing_after_a_timeout():
    with pytest.raises(subprocess.TimeoutExpired) as timeout:
        hp.run(LAUNCHER, stdout=subprocess.PIPE, timeout=2)
    assert ends(int(timeout.value.stdout), within=0)


def test_contained_serves_asyncio():
    async def start_and_terminate():
        argv = hp.contained(LAUNCHER)
        process = await asyncio.create_subprocess_exec(*argv, stdout=subprocess.PIPE)
        detached = int(await process.stdout.readline())
        process.terminate()
        await process.wait()
        return detached

    assert ends(asyncio.run(start_and_terminate()), within=0)


def test_supervised_replaces_the_shared_supervisor(actor):
    argv = "hp.supervised(argv, scope='group', grace=1.5, linger=2)"
    spawn = f"subprocess.Popen({argv}, stdout=subprocess.PIPE)"
    helper = actor(START.format(spawn), argv=["sh", "-c", "sleep 600 & echo $!; wait"])
    assert not ends(helper, within=0)
    actor.kill()
    assert ends(helper)


def test_watch_replaces_polling_an_app_that_is_not_the_parent(spawn):
    app, backend = spawn(), spawn()
    detached = backend(
        START.format("subprocess.Popen(argv, stdout=subprocess.PIPE)"), argv=LAUNCHER
    )
    assert backend("hp.getppid_watch(owner=hp.Process(pid), tree=True).active", pid=app.pid)
    app.kill()
    assert backend.popen.wait() == 0
    assert ends(detached, within=0)


def test_number_in_the_apps_marker_tells_it_from_a_stranger(actor):
    _, _, number = f"linux:{hp.stable_start_time(actor.pid)}".partition(":")
    assert not hp.is_gone(actor.pid, number)
    actor("time.sleep(0.02)")  # The stranger must start in a later clock tick.
    actor.kill()
    stranger_on(actor.pid)
    assert hp.is_gone(actor.pid, number)


def test_marker_replaces_a_stored_pid():
    worker = subprocess.Popen(LAUNCHER, stdout=subprocess.PIPE, bufsize=0)
    marker, detached = hp.process_marker(worker.pid), int(read_line(worker.stdout))
    hp.Process.from_marker(marker).terminate_tree()
    assert ends(detached, within=0)

    worker.wait()
    stranger = stranger_on(worker.pid)
    with pytest.raises(ProcessLookupError):
        hp.Process.from_marker(marker).terminate_tree()
    assert stranger.poll() is None


def test_pid_file_replaces_the_gateways(actor, tmp_path):
    path = tmp_path / "gateway.pid"
    actor("hp.PidFile(path).acquire(); None", path=str(path))
    assert hp.PidFile(path).holder().pid == int(path.read_text()) == actor.pid
    with pytest.raises(hp.AlreadyRunningError):
        hp.PidFile(path).acquire()

    actor.kill()
    with hp.PidFile(path):
        assert int(path.read_text()) == os.getpid()
