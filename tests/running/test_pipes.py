"""Captured pipes: `communicate` beside that of `subprocess`, and pipes that a leftover holds."""

import math
import subprocess
import time
from subprocess import PIPE

import psutil
import pytest

import hermes_procid as hp
from hermes_procid import Popen, run
from hermes_procid._running.protocol import IDLE_TIME, PipeRule
from support import kernels
from support.commands import python
from support.family import state, wait_until
from support.usage import descriptors

pytestmark = kernels.contained

ECHOES = python("import shutil, sys; shutil.copyfileobj(sys.stdin.buffer, sys.stdout.buffer)")


@pytest.mark.parametrize(
    ("input", "options"),
    [
        (bytes(range(256)) * 9000, {}),
        (memoryview(bytes(range(256))).cast("I"), {"bufsize": 0}),
        ("é\r\na\rb" * 50_000, {"encoding": "utf-8"}),
        # On Windows `subprocess` fails to read its own UTF-16.
        pytest.param(
            "é\n",
            {"encoding": "utf-16"},
            marks=pytest.mark.posix("communicate() of subprocess with UTF-16"),
        ),
        ("\udcff", {"errors": "surrogateescape", "bufsize": 0}),
    ],
    ids=["large", "a view", "text", "text with a BOM", "unbuffered text"],
)
def test_input_and_output_are_as_in_subprocess(input, options):
    wanted = bytes(input) if isinstance(input, memoryview) else None
    wanted = wanted or subprocess.check_output(ECHOES, input=input, **options)
    assert hp.check_output(ECHOES, input=input, **options) == wanted


@pytest.mark.parametrize("module", [subprocess, hp])
@pytest.mark.parametrize("text", [False, True])
def test_communicate_goes_on_where_readline_has_stopped(module, text):
    argv = python("import sys; sys.stdout.buffer.write(b'one\\n' + b'\\xc3\\xa9.' * 9000)")
    with module.Popen(argv, stdout=PIPE, encoding="utf-8" if text else None) as child:
        child.stdout.readline()
        assert child.communicate()[0] == ("é." if text else "é.".encode()) * 9000


def leaves(code):
    """A command that exits at once, and leaves a process that runs `code` with the same pipes."""
    starts = "import subprocess, sys; subprocess.Popen(sys.argv[1:], stdin=0, stdout=1, stderr=2)"
    return python(starts, *python("import os, sys, time; " + code))


@pytest.mark.slow
def test_a_leftover_that_keeps_writing_is_read_to_its_end():
    done = run(leaves("[(time.sleep(1), os.write(1, b'.')) for _ in range(3)]"), stdout=PIPE)
    assert (done.stdout, done.outcome.output_complete) == (b"...", True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "work", ["os.write(1, b'.')", "sum(range(3_000_000))"], ids=["writing", "computing"]
)
@pytest.mark.parametrize("pauses", [[IDLE_TIME + 0.1], [0.1] * 25], ids=["away", "polling"])
def test_a_leftover_that_works_between_two_calls_is_read_to_its_end(work, pauses, tmp_path):
    """A pause stands for the caller's other work, or for Ctrl+Z."""
    go = tmp_path / "go"
    code = f"\nwhile not os.path.exists({str(go)!r}): {work}; time.sleep(0.1)\nos.write(1, b'end')"
    with Popen(leaves(code), stdout=PIPE) as child:
        child.wait()
        for pause in [0.1, 0.1, *pauses, 0.3]:
            with pytest.raises(subprocess.TimeoutExpired):
                child.communicate(timeout=0)
            time.sleep(pause)
        with pytest.raises(subprocess.TimeoutExpired):
            child.communicate(timeout=0.4)
        go.touch()
        assert child.communicate()[0].endswith(b"end") and child.outcome.output_complete


def test_leaving_the_block_after_a_timeout_of_communicate_leaves_no_descriptor():
    run(python(""))
    before = descriptors()
    with Popen(leaves("time.sleep(600)"), stdout=PIPE) as child:
        child.wait()
        with pytest.raises(subprocess.TimeoutExpired):
            child.communicate(timeout=0.2)
    assert descriptors() <= before
    child.stop()


@pytest.mark.parametrize(
    "options",
    [{"leftovers": "keep"}, pytest.param({}, marks=pytest.mark.slow)],
    ids=["keep", "auto"],
)
@pytest.mark.parametrize("first", ["communicate", "wait"])
def test_a_server_that_holds_the_pipes_neither_hangs_the_call_nor_dies(
    options, first, tmp_path, caplog
):
    go, done = tmp_path / "go", tmp_path / "done"
    waits = f"any(time.sleep(0.2) or os.path.exists({str(go)!r}) for _ in range(600))"
    argv = leaves(
        f"{waits}; sys.stdout.write('.' * 10**6); sys.stdout.flush(); open({str(done)!r}, 'w')"
    )
    with Popen(argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, **options) as child:
        if first == "wait":
            child.wait()
        assert child.communicate(b"." * 10**6) == (b"", b"")
    assert not child.outcome.output_complete
    assert [each.levelname for each in caplog.records] == ["WARNING"] * (not options)
    server = psutil.Process(child.outcome.leftovers[0].pid)
    go.touch()
    wait_until(lambda: not state(server))
    assert done.exists()


def test_under_keep_a_leftover_that_never_pauses_does_not_hold_the_call():
    floods = python("import os; os.write(2, b'.')\nwhile True: os.write(1, b'y' * 99)")
    starts = (
        "import subprocess as s, sys; s.Popen(sys.argv[1:], stdout=1, stderr=s.PIPE).stderr.read(1)"
    )
    done = run(python(starts, *floods), stdout=PIPE, leftovers="keep")
    assert done.stdout.strip(b"y") == b"" and not done.outcome.output_complete
    assert len(hp.terminate_trees(done.outcome.leftovers).terminated) == 1


def follow_advice(rule, load=lambda now: (0, False), cleanup=(0, 0), away=(0, 0)):
    """The rule's last advice and its time, for a command that is done when its cleanup is.

    `load` gives the keeper's answers, and the caller does not run in the span `away`.
    """
    now = 0.0
    while now < 60:
        advice, again = rule.advise(now, cleanup[0] <= now < cleanup[1], now >= cleanup[1])
        if advice in ("give_up", "time_out"):
            return advice, round(now, 2)
        if advice == "measure" and load:
            rule.note_load(now, *load(now))
            continue
        now = min(again, *(moment for moment in (*cleanup, math.inf) if moment > now))
        now = away[1] if away[0] < now < away[1] else now
    return "read", None


@pytest.mark.parametrize(
    ("rule", "options", "advice"),
    [
        ((False,), {}, ("give_up", 0.2)),
        ((False, 0.1), {}, ("give_up", 0.2)),
        ((True,), {}, ("give_up", 2.05)),
        ((True,), {"load": None}, ("give_up", 2.25)),
        ((True,), {"load": lambda now: (now / 25, False)}, ("give_up", 2.05)),
        ((True,), {"load": lambda now: (now / 15, False)}, ("read", None)),
        ((True,), {"load": lambda now: (0, now < 1)}, ("give_up", 2.8)),
        ((True,), {"away": (1, 9)}, ("give_up", 9)),
        ((True,), {"away": (1, 9), "load": lambda now: (now > 1, False)}, ("give_up", 11)),
        ((True,), {"away": (0, 9)}, ("give_up", 11)),
        ((True, 5), {"away": (1, 9)}, ("give_up", 9)),
        ((True, 5), {"away": (1, 9), "load": lambda now: (0, True)}, ("time_out", 9)),
        ((True, 1), {}, ("time_out", 1)),
        ((True, 1), {"cleanup": (0.5, 5.5)}, ("time_out", 6)),
        ((True, -1), {}, ("time_out", 0.05)),
    ],
)
def test_the_rule(rule, options, advice):
    assert follow_advice(PipeRule(*rule), **options) == advice


@pytest.mark.parametrize("module", [subprocess, hp])
@pytest.mark.parametrize("stderr", [PIPE, subprocess.STDOUT])
def test_a_pipe_reaches_eof_when_the_command_closes_it(module, stderr):
    argv = python("import os; os.write(2, b'said'); os.close(1); os.close(2); os.read(0, 1)")
    with module.Popen(argv, stdin=PIPE, stdout=PIPE, stderr=stderr) as child:
        assert ((child.stderr or child.stdout).read(), child.poll()) == (b"said", None)
