"""`max_output` ends a command that writes too much."""

import pickle
import subprocess
from subprocess import DEVNULL, PIPE, STDOUT

import pytest

import hermes_procid as hp
from hermes_procid import LimitExceededError, run
from support import kernels
from support.commands import FOREVER, in_the_background, python
from support.family import ample_grace

pytestmark = kernels.contained

FLOODS = python("import os\nwhile True: os.write(1, b'0123456789' * 99)")


def writes(stdout, stderr=0):
    return python(f"import os; os.write(1, b'o' * {stdout}); os.write(2, b'e' * {stderr})")


def exceeded(call, *arguments, **options):
    with pytest.raises(LimitExceededError) as raised:
        call(*arguments, **options)
    return raised.value


@pytest.mark.parametrize(("limit", "size"), [(25, 25), (" 1.5 kib", 1536), (2e5 + 0.5, 200_000)])
def test_the_error_has_exactly_the_first_bytes(limit, size, caplog):
    error = exceeded(hp.check_output, FLOODS, max_output=limit, text=True, grace=0.5)
    assert (error.stdout, error.stderr) == ((b"0123456789" * size)[:size], None)
    assert (error.outcome.reason, error.outcome.output_complete) == ("output_limit", False)
    assert error.cmd == FLOODS and error.returncode != 0 and caplog.records == []


def test_the_error_is_one_of_subprocess_and_survives_pickle():
    error = exceeded(run, FLOODS, stdout=PIPE, max_output=10, grace=0.5)
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, subprocess.SubprocessError) and str(copy).endswith("max_output")
    assert (copy.cmd, copy.outcome, copy.output) == (FLOODS, error.outcome, b"0123456789")
    assert "exceeded its output limit" in str(copy.outcome)


@pytest.mark.parametrize("stderr", [PIPE, STDOUT])
def test_the_streams_count_together_and_the_limit_itself_is_allowed(stderr):
    options = {"stdout": PIPE, "stderr": stderr, "max_output": 100, "grace": 0.5}
    assert run(writes(60, 40), **options).outcome.output_complete
    error = exceeded(run, writes(60, 41), **options)
    assert len(error.stdout) + len(error.stderr or b"") == 100
    assert error.outcome.reason == "output_limit"


def test_what_is_not_captured_does_not_count():
    assert run(writes(5, 500), stdout=PIPE, stderr=DEVNULL, max_output=5).stdout == b"ooooo"


def test_a_leftovers_flood_raises_and_is_ended():
    waits = "import os, time\ntime.sleep(0.3)\n"
    floods = python(waits + "while True: os.write(1, b'y' * 999)")
    error = exceeded(run, in_the_background(floods), stdout=PIPE, max_output="1M", grace=0.5)
    assert (len(error.stdout), error.outcome.reason) == (1 << 20, "output_limit")
    assert [hp.is_gone(each.marker) for each in error.outcome.leftovers] == [True]


@pytest.mark.posix("handlers of TERM")
def test_the_command_is_asked_first_and_is_not_held_up_by_its_pipe():
    script = "trap 'head -c 5000000 /dev/zero && exit 7' TERM; echo 123; "
    script += "while :; do sleep 0.01; done"
    error = exceeded(run, script, shell=True, stdout=PIPE, max_output=2, grace=FOREVER)
    assert (error.stdout, error.returncode) == (b"12", 7)


@pytest.mark.posix("handlers of TERM")
def test_after_a_timeout_the_limit_still_holds_and_the_error_is_the_timeouts():
    script = "trap 'head -c 5000 /dev/zero; exit' TERM; while :; do sleep 0.01; done"
    with pytest.raises(hp.TimeoutExpired) as raised:
        run(script, shell=True, stdout=PIPE, max_output=100, timeout=ample_grace(), grace=FOREVER)
    assert (len(raised.value.stdout), raised.value.outcome.reason) == (100, "timeout")


@pytest.mark.parametrize(
    ("call", "options", "error", "message"),
    [
        (run, {"max_output": 1, "stdout": None}, ValueError, "capture_output"),
        (run, {"max_output": 1, "stdout": None, "stderr": STDOUT}, ValueError, "capture_output"),
        (run, {"max_output": 0}, ValueError, "max_output.*512M"),
        (run, {"max_output": "1 page"}, ValueError, "max_output.*512M"),
        (run, {"max_output": True}, TypeError, "max_output"),
        (hp.call, {"max_output": 1}, TypeError, "max_output is an option of run"),
        (hp.check_call, {"max_output": 1}, TypeError, "max_output is an option of run"),
        (hp.Popen, {"max_output": 1}, TypeError, "max_output is an option of run"),
        (hp.contained, {"max_output": 1}, TypeError, "max_output is an option of run"),
    ],
)
def test_a_misuse_is_named_before_anything_starts(call, options, error, message):
    with pytest.raises(error, match=message):
        call(["no-such-command"], **{"stdout": PIPE} | options)
