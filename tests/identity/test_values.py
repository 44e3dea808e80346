"""Markers given alone, and verdicts, reports, errors and processes as values."""

import copy
import multiprocessing
import os
import pickle
import subprocess
from concurrent.futures import ProcessPoolExecutor

import pytest

import hermes_procid as hp
from hermes_procid import Process, UnverifiedProcessError, check, process_marker
from hermes_procid.testing import stale_marker

COPIERS = {
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
    "pickle 0": lambda value: pickle.loads(pickle.dumps(value, 0)),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
}
every_copier = pytest.mark.parametrize("clone", COPIERS.values(), ids=COPIERS)


@pytest.mark.parametrize("dress", [str, lambda text: f" {text}\r\n", str.encode])
def test_a_marker_alone_gives_what_it_gives_with_its_pid(sleeper, dress):
    live = process_marker(sleeper.pid)
    for marker in (live, *(stale_marker(sleeper.pid, why) for why in ("reused", "other_system"))):
        verdict = check(sleeper.pid, marker)
        assert check(dress(marker)) == verdict
        assert (hp.is_same_process(dress(marker)), hp.is_gone(dress(marker))) == (
            verdict.alive,
            verdict.gone,
        )
    assert Process.from_marker(dress(live)) == Process(sleeper.pid)


@pytest.mark.parametrize("alone", [None, "", 0, 1, "4242", 1783705305.82, [], "hpA.damaged"])
def test_anything_else_alone_is_a_bad_marker(alone):
    assert check(alone).reason == "bad_marker"
    assert not hp.is_same_process(alone) and not hp.is_gone(alone)
    with pytest.raises(UnverifiedProcessError) as raised:
        Process.from_marker(alone)
    assert raised.value.verdict.reason == "bad_marker"


def test_the_command_line_takes_a_marker_alone_and_nothing_else(sleeper):
    def status(*words):
        return subprocess.run([hp._executable(), *words], capture_output=True).returncode

    marker, pid = process_marker(sleeper.pid), str(sleeper.pid)
    assert [status("check", pid), status("kill", pid), status("check", marker)] == [2, 2, 0]
    assert [status("kill", marker), status("check", marker)] == [0, 1]


def test_process_without_a_pid_is_this_one_but_none_is_no_pid():
    assert Process().pid == os.getpid()
    with pytest.raises(ValueError):
        Process(None)


def test_verdicts_have_a_state_and_compare_by_value(sleeper):
    markers = [process_marker(sleeper.pid), stale_marker(sleeper.pid, "reused"), None]
    verdicts, again = ([check(sleeper.pid, marker) for marker in markers] for _ in range(2))
    assert [verdict.state for verdict in verdicts] == ["alive", "gone", "unknown"]
    assert verdicts == again and len({*verdicts, *again}) == 3
    assert verdicts[0] != check(process_marker()) and verdicts[0] != "alive"


@every_copier
def test_verdicts_and_reports_survive(sleeper, clone):
    verdict, report = check(sleeper.pid, None), Process(sleeper.pid).terminate_tree()
    for value in (verdict, check(0, 0), report):
        assert (clone(value), hash(clone(value)), str(clone(value))) == (
            value,
            hash(value),
            str(value),
        )
    assert report != Process().terminate_tree()


@every_copier
@pytest.mark.parametrize("pid", [0, os.getpid()], ids=["invalid", "ours"])
def test_errors_survive(clone, pid):
    with pytest.raises(UnverifiedProcessError) as raised:
        Process.from_marker(pid, None)
    error, cloned = raised.value, clone(raised.value)
    assert (type(cloned), str(cloned), cloned.verdict) == (type(error), str(error), error.verdict)


@every_copier
def test_a_process_survives_and_acts_as_an_ended_one_once_it_is_gone(sleeper, clone):
    with Process(sleeper.pid) as process:
        early, late = clone(process), clone(process)
    assert (early, hash(early), early.marker) == (process, hash(process), process.marker)
    assert early.send_signal(15)
    sleeper.wait()
    assert (late.is_alive(), late.send_signal(15), late.wait_gone()) == (False, False, True)


def travelled(pid, reason):
    """A `Process` as it is unpickled somewhere where its marker checks as `reason`."""
    process = Process(pid)
    restore, _ = process.__reduce__()
    return restore(stale_marker(pid, reason))


@pytest.mark.parametrize("reason", ["reused", "rebooted"])
def test_a_process_that_arrives_gone_never_means_the_one_that_has_its_pid(actor, reason):
    process = travelled(actor.pid, reason)
    assert process != Process(actor.pid)
    assert (process.is_alive(), process.send_signal(15), process.children()) == (False, False, [])
    assert process.terminate_tree().terminated == [] and process.parent() is None
    assert process.on_exit(int).wait()
    assert actor.finish() == (0, "", "")


@pytest.mark.parametrize("reason", ["other_namespace", "other_system"])
@pytest.mark.parametrize(
    "method", ["is_alive", "wait_gone", "terminate_tree", "children", "cmdline"]
)
def test_a_process_that_arrives_in_doubt_raises(actor, reason, method):
    with pytest.raises(UnverifiedProcessError) as raised:
        getattr(travelled(actor.pid, reason), method)()
    assert raised.value.verdict.reason == reason
    assert actor.finish() == (0, "", "")


def test_a_pool_worker_takes_a_process_and_returns_our_error(sleeper):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(Process.is_alive, Process(sleeper.pid)).result()
        error = pool.submit(Process.from_marker, sleeper.pid, None).exception()
    assert isinstance(error, UnverifiedProcessError) and error.verdict.reason == "no_marker"
