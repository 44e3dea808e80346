"""A Linux that refuses a subreaper, as AWS Lambda does, so that orphans must be searched for."""

import functools
import itertools
import os
import signal
import subprocess
from subprocess import PIPE

import psutil
import pytest

import hermes_procid as hp
from support import seccomp
from support.commands import SLEEPS, python
from support.family import state
from support.forks import Decoy
from support.kernels import refuse_pidfd
from support.matrix import CAUSES, SHAPES, run_cell

pytestmark = [pytest.mark.linux("seccomp"), pytest.mark.isolated]

# The orphan keeps only the marks that the first argument names. Its PID is printed.
LEAVES_AN_ORPHAN = """
import os, subprocess, sys
mark, null = sys.argv[1], subprocess.DEVNULL
env = None if mark == "variable" else {}
options = {"start_new_session": mark in ("variable", "pipe", "none"), "close_fds": mark != "pipe"}
options |= {"process_group": 0} if mark == "session" else {}
print(subprocess.Popen(["/bin/sleep", "600"], env=env, stdout=null, **options).pid)
"""
LEADS = {"group": {"process_group": 0}, "session": {"start_new_session": True}}


@pytest.fixture(autouse=True, params=["new kernel", "no pidfd"])
def sandbox(request):
    seccomp.as_lambda()
    if request.param == "no pidfd":
        refuse_pidfd()


@pytest.mark.parametrize(("cause", "shape"), list(zip(CAUSES, itertools.cycle(reversed(SHAPES)))))
def test_every_cause_and_every_shape(cause, shape):
    outcome = run_cell(functools.partial(hp.supervised, grace=0.05, linger=0), cause, shape)
    assert (outcome.survivors, outcome.eof) == ([], True)


@pytest.mark.parametrize("preexec_fn", [None, int], ids=["keeper", "python"])
@pytest.mark.parametrize("mark", ["variable", "pipe", "group", "session"])
def test_each_search_alone_finds_an_orphan(mark, preexec_fn):
    options = {"leftovers": "end", "linger": 0, "preexec_fn": preexec_fn, **LEADS.get(mark, {})}
    done = hp.run(python(LEAVES_AN_ORPHAN, mark), stdout=PIPE, **options)
    orphan = int(done.stdout)
    assert [(it.pid, it.fate) for it in done.outcome.leftovers] == [(orphan, "terminated")]
    assert hp.is_gone(orphan, None)


def test_an_orphan_without_any_mark_escapes_and_is_not_waited_for():
    done = hp.run(python(LEAVES_AN_ORPHAN, "none"), stdout=PIPE, leftovers="wait")
    assert done.outcome.leftovers == () and state(psutil.Process(int(done.stdout)))


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_the_callers_other_child_in_the_commands_group_gets_no_signal(ending):
    with hp.Popen(SLEEPS, stdout=PIPE, process_group=0) as first, Decoy() as second:
        first.stdout.readline()
        os.setpgid(second.pid, first.pid)
        first.stop(0) if ending == "stop" else first.kill()
        assert first.wait() in (-signal.SIGTERM, -signal.SIGKILL)
        assert (second.signals(), first.outcome.leftovers) == ([], ())


def test_the_command_sees_one_more_descriptor_and_one_more_variable():
    argv = python("import os; print(*os.listdir('/proc/self/fd'), *os.environ)")
    plain, ours = (set(module.check_output(argv, text=True).split()) for module in (subprocess, hp))
    descriptor, variable = sorted(ours - plain)
    assert descriptor == "200" and variable.startswith("HERMES_PROCID_TAG_") and plain < ours
