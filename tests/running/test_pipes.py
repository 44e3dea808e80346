"""Captured pipes: `communicate` beside that of `subprocess`, and pipes that a leftover holds."""

import math
import os
import pickle
import socket
import subprocess
from subprocess import PIPE

import psutil
import pytest

import hermes_procid as hp
from hermes_procid import Popen, run
from hermes_procid._running.pipe_rule import PipeRule
from support import kernels
from support.commands import FOREVER, beside_subprocess, python, run_python
from support.family import ample_grace, state, wait_until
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
@pytest.mark.parametrize("leftovers", ["auto", "wait"])
def test_a_leftover_that_is_silent_for_seconds_gets_all_its_input_and_is_read_to_its_end(leftovers):
    argv = leaves("time.sleep(3); print(len(sys.stdin.buffer.read()))")
    done = run(argv, input=bytes(1_000_000), stdout=PIPE, leftovers=leftovers)
    assert (int(done.stdout), done.outcome.output_complete) == (1_000_000, True)


@pytest.fixture
def lends_stdout():
    """A command that passes its stdout to this process and exits, and a function to fetch it."""
    code = "import socket, sys; socket.send_fds(socket.socket(fileno=0), [b'.'], [1])"
    ours, commands = socket.socketpair()
    with ours, commands:
        yield python(code), commands, lambda: open(socket.recv_fds(ours, 1, 1)[1][0], "wb", 0)  # noqa: SIM115


@pytest.mark.posix("passing descriptors")
@beside_subprocess
def test_a_writer_that_is_no_descendant_is_read_to_its_end(module, lends_stdout):
    argv, stdin, fetch = lends_stdout
    with module.Popen(argv, stdin=stdin, stdout=PIPE) as child:
        with fetch() as pipe:
            child.wait()
            with pytest.raises(module.TimeoutExpired):
                child.communicate(timeout=0.3)
            pipe.write(b"late")
        assert child.communicate() == (b"late", None)


@pytest.mark.posix("passing descriptors")
@pytest.mark.parametrize("leftovers", ["auto", "wait"])
def test_a_timeout_ends_the_wait_for_a_writer_that_is_no_descendant(leftovers, lends_stdout):
    argv, stdin, fetch = lends_stdout
    with pytest.raises(hp.TimeoutExpired) as raised:
        run(argv, stdin=stdin, stdout=PIPE, timeout=ample_grace(), leftovers=leftovers)
    fetch().close()
    outcome = raised.value.outcome
    assert (outcome.reason, outcome.returncode, outcome.output_complete) == ("timeout", 0, False)


def test_a_long_wait_for_a_server_and_its_timeout_both_name_the_remedy(caplog, monkeypatch):
    monkeypatch.setattr("hermes_procid._running.pipe_rule.WARNING_TIME", 0)
    with pytest.raises(hp.TimeoutExpired) as raised:
        run(leaves("time.sleep(600)"), stdout=PIPE, timeout=ample_grace(), grace=0.5)
    [warning] = caplog.records
    assert warning.levelname == "WARNING" and 'leftovers="keep"' in warning.message
    sentence = str(pickle.loads(pickle.dumps(raised.value)).outcome)
    assert sentence.startswith("The command exited with status 0, but the time ran out")
    assert 'leftovers="keep"' in sentence and hp.is_gone(raised.value.outcome.leftovers[0].marker)


@pytest.mark.posix("handlers of TERM")
@pytest.mark.parametrize("leftovers", ["auto", "end"])
@pytest.mark.parametrize("flooder", ["the command", "what it leaves"])
def test_after_a_timeout_a_flood_adds_at_most_a_mebibyte_to_each_stream(flooder, leftovers):
    flood = "head -c 9000000 /dev/zero"
    script = f"trap '{flood}; {flood} >&2; exit' TERM; while :; do sleep 0.01; done"
    if flooder == "what it leaves":
        script = f"({script}) & wait"
    options = {"timeout": ample_grace(), "grace": FOREVER, "leftovers": leftovers}
    with pytest.raises(hp.TimeoutExpired) as raised:
        run(script, shell=True, capture_output=True, **options)
    error = raised.value
    # One read may come in the same round as the keeper's word of the timeout.
    assert 1 << 20 <= len(error.stdout) < 2 << 20 and 1 << 20 <= len(error.stderr) < 2 << 20
    assert not error.outcome.output_complete


@pytest.mark.posix("handlers of TERM")
def test_communicate_drops_nothing_after_terminate():
    script = "trap 'head -c 5000000 /dev/zero; exit' TERM; echo; while :; do sleep 0.01; done"
    with Popen(script, shell=True, stdout=PIPE, grace=FOREVER) as child:
        child.stdout.readline()
        child.terminate()
        assert len(child.communicate()[0]) == 5_000_000 and child.outcome.output_complete


@pytest.mark.linux("a limit on address space")
@pytest.mark.parametrize("module", ["subprocess", "hermes_procid"])
def test_captured_output_is_in_memory_only_once(module):
    code = f"""
        import resource, psutil
        from {module} import check_output
        limit = psutil.Process().memory_info().vms + 100_000_000
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        print(len(check_output(["head", "-c", "60000000", "/dev/zero"])))
    """
    assert run_python(code) == (0, "60000000\n", "")


@pytest.mark.posix("descriptor numbers")
def test_a_stream_that_is_closed_between_two_calls_is_not_read_again(tmp_path):
    (path := tmp_path / "file").write_text("another's")
    with Popen(["sleep", "600"], stdout=PIPE, stderr=PIPE) as child:
        with pytest.raises(subprocess.TimeoutExpired):
            child.communicate(timeout=0)
        with path.open() as file:
            number = child.stdout.fileno()
            child.stdout.close()
            with open(os.dup2(file.fileno(), number)) as successor:
                child.kill()
                assert (child.communicate(), successor.read()) == ((b"", b""), "another's")


def test_leaving_the_block_after_a_timeout_of_communicate_leaves_no_descriptor():
    run(python(""))
    before = descriptors()
    with Popen(leaves("time.sleep(600)"), stdout=PIPE) as child:
        child.wait()
        with pytest.raises(subprocess.TimeoutExpired):
            child.communicate(timeout=0.2)
    assert descriptors() <= before
    child.stop()


@pytest.mark.parametrize("first", ["communicate", "wait"])
def test_under_keep_a_server_that_holds_the_pipes_neither_hangs_the_call_nor_dies(
    first, tmp_path, caplog
):
    go, done = tmp_path / "go", tmp_path / "done"
    waits = f"any(time.sleep(0.2) or os.path.exists({str(go)!r}) for _ in range(600))"
    argv = leaves(
        f"{waits}; sys.stdout.write('.' * 10**6); sys.stdout.flush(); open({str(done)!r}, 'w')"
    )
    with Popen(argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, leftovers="keep") as child:
        if first == "wait":
            child.wait()
        assert child.communicate(b"." * 10**6) == (b"", b"")
    assert not child.outcome.output_complete
    assert caplog.records == []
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


def follow_advice(rule, cleanup=(0, 0)):
    """Each advice but "read", with its time, for a command that is done when its cleanup is."""
    now, followed = 0.0, []
    while now < math.inf:
        advice, again = rule.advise(now, cleanup[0] <= now < cleanup[1], now >= cleanup[1])
        if advice != "read":
            followed.append((advice, round(now, 2)))
        if advice in ("give_up", "time_out"):
            break
        now = min([again, *(moment for moment in cleanup if moment > now)])
    return followed


@pytest.mark.parametrize(
    ("rule", "cleanup", "advice"),
    [
        (("keep",), (0, 0), [("give_up", 0.2)]),
        (("keep", 0.1), (0, 0), [("give_up", 0.2)]),
        (("end",), (1, 3), [("give_up", 3.2)]),
        (("auto",), (0, 0), [("warn", 10)]),
        (("auto",), (1, 31), [("warn", 41)]),
        (("wait",), (0, 0), []),
        (("wait", 12), (0, 0), [("time_out", 12)]),
        (("auto", 12), (0, 0), [("warn", 10), ("time_out", 12)]),
        (("auto", 1), (0.5, 5.5), [("time_out", 6)]),
        (("auto", -1), (0, 0), [("time_out", 0.05)]),
    ],
)
def test_the_rule(rule, cleanup, advice):
    assert follow_advice(PipeRule(*rule), cleanup) == advice


@pytest.mark.parametrize("module", [subprocess, hp])
@pytest.mark.parametrize("stderr", [PIPE, subprocess.STDOUT])
def test_a_pipe_reaches_eof_when_the_command_closes_it(module, stderr):
    argv = python("import os; os.write(2, b'said'); os.close(1); os.close(2); os.read(0, 1)")
    with module.Popen(argv, stdin=PIPE, stdout=PIPE, stderr=stderr) as child:
        assert ((child.stderr or child.stdout).read(), child.poll()) == (b"said", None)


@pytest.mark.posix("a POSIX shell")
@beside_subprocess
def test_a_stderr_that_is_the_callers_own_pipe_reaches_eof_when_the_command_closes_it(module):
    reader, writer = os.pipe()
    with module.Popen("exec 2>&-; read line", shell=True, stdin=PIPE, stderr=writer) as child:
        os.close(writer)
        with open(reader) as pipe:
            assert (pipe.read(), child.poll()) == ("", None)
