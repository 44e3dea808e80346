"""Faults that only the model of macOS can stage: a sandbox, a clock step and a reused PID."""

import functools
import itertools
import os
import signal
import subprocess

import psutil
import pytest

import hermes_procid as hp
from support import seccomp
from support.commands import FOREVER
from support.family import Family, wait_until
from support.forks import Decoy
from support.kernels import model_without
from support.matrix import CAUSES, SHAPES, run_cell

pytestmark = [pytest.mark.macos, pytest.mark.isolated]

WHOLE_TABLE = ("kern.proc.all", "proc_listpids")
SUPERVISOR = functools.partial(hp.supervised, grace=0.05, linger=0)

# With these, and those of the survivor matrix, each way of finding an orphan is the only one once.
ESCAPERS = {
    "daemon": ["server=listen", "server/daemon=orphan,setsid,ignore"],
    "untagged_setsid": ["server=listen", "server/detached=setsid,untagged,ignore"],
    "untagged_double_fork": ["server=listen", "server/orphan=orphan,untagged,ignore"],
}


@pytest.mark.parametrize("shape", ESCAPERS)
@pytest.mark.parametrize("cause", CAUSES)
def test_cell(cause, shape, monkeypatch):
    monkeypatch.setitem(SHAPES, shape, ESCAPERS[shape])
    outcome = run_cell(SUPERVISOR, cause, shape)
    assert (outcome.survivors, outcome.eof) == ([], True)


@pytest.mark.parametrize(("cause", "shape"), list(zip(CAUSES, itertools.cycle(reversed(SHAPES)))))
@pytest.mark.parametrize(
    "refused", [("kern.proc.all", "proc_pidinfo"), WHOLE_TABLE], ids=["numbers", "table"]
)
def test_every_cause_and_every_shape_in_a_sandbox(refused, cause, shape, monkeypatch):
    model_without(monkeypatch, *refused)
    unseen = ("server/detached",) if (refused, shape) == (WHOLE_TABLE, "setsid") else ()
    outcome = run_cell(SUPERVISOR, cause, shape, spared=unseen)
    assert (outcome.survivors, outcome.eof) == (list(unseen), not unseen)


@pytest.mark.parametrize("wrap", [hp.supervised, functools.partial(hp.contained, leftovers="end")])
def test_without_the_process_table_no_grace_is_waited_out_in_vain(wrap, monkeypatch):
    model_without(monkeypatch, *WHOLE_TABLE)
    done = subprocess.run(wrap(["true"], grace=FOREVER, linger=FOREVER), capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("wrap", [hp.supervised, functools.partial(hp.contained, leftovers="end")])
def test_without_the_process_table_a_member_that_ignores_term_is_killed(wrap, monkeypatch):
    model_without(monkeypatch, *WHOLE_TABLE)
    wrap = functools.partial(wrap, grace=0.05, linger=0)
    with Decoy() as decoy, Family("a=listen", "a/b=ignore,orphan", wrap=wrap) as family:
        family.tell(7)
        assert (family.popen.wait(), family.living(), decoy.signals()) == (7, [], [])


def test_without_the_process_table_a_search_is_an_error_and_doctor_says_why(actor, monkeypatch):
    model_without(monkeypatch, *WHOLE_TABLE)
    process = hp.Process(actor.pid)
    for search in (process.children, process.terminate_tree, lambda: hp.find_tagged("any")):
        with pytest.raises(PermissionError):
            search()
    assert "tags fail" in subprocess.check_output([hp._executable(), "doctor"], text=True)
    assert actor.finish() == (0, "", "")


@pytest.mark.parametrize("scope", ["tree", "group"])
def test_a_stranger_that_leads_a_group_with_the_reaped_commands_number_is_left_alone(scope):
    """Once the keeper is dead, launchd reaps the command, and the front cannot keep its number."""
    wrap = functools.partial(SUPERVISOR, scope=scope)
    with Family("a", wrap=wrap) as family:
        front, keeper = psutil.Process(family.popen.pid), psutil.Process(family["a"]).parent()
        front.suspend()
        wait_until(lambda: front.status() == "stopped")
        keeper.kill()
        os.kill(family["a"], signal.SIGKILL)
        wait_until(lambda: not psutil.pid_exists(family["a"]))
        with Decoy(family["a"], leader=True) as decoy:
            front.resume()
            assert (family.popen.wait(), decoy.signals()) == (128 + signal.SIGKILL, [])


@pytest.mark.parametrize(
    ("refused", "unused"),
    [([], "kill"), (["proc_signal_with_audittoken"], "pidfd_send_signal")],
    ids=["macOS 14.2", "older"],
)
def test_a_signal_goes_by_the_audit_token_where_there_is_one(actor, refused, unused, monkeypatch):
    """The model makes the token's call out of `pidfd_send_signal`."""
    model_without(monkeypatch, *refused)
    seccomp.forbid(unused, second_argument=signal.SIGUSR1)
    assert hp.Process(actor.pid).send_signal(signal.SIGUSR1)
    assert actor.popen.wait() == -signal.SIGUSR1


def test_a_signal_reaches_a_process_whose_token_keeps_changing():
    again = 'exec sh -c "$0" "$0"'
    for _ in range(100):
        with subprocess.Popen(["sh", "-c", again, again]) as child:
            assert hp.Process(child.pid).send_signal(signal.SIGTERM)
            assert child.wait() == -signal.SIGTERM


def test_birth_order_survives_a_step_back_of_the_clock(monkeypatch):
    with Family("a", "a/b", env=hp.tagged_env("stepped")) as family:
        monkeypatch.setenv("XNU_CLOCK_STEP", str(family["a/b"]))
        assert hp.stable_start_time(family["a/b"]) < hp.stable_start_time(family["a"])
        parent, child = hp.find_tagged("stepped")
        assert (parent.pid, child.pid) == (family["a"], family["a/b"])
        assert (parent.children(), child.parent()) == ([child], parent)
