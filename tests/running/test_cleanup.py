"""`cleanup`: it runs once and last, and nothing that happens to stderr harms it."""

import asyncio
import os
import shlex
import subprocess
import time
from subprocess import PIPE

import pytest

import hermes_procid as hp
from hermes_procid import Popen, contained, run
from support import kernels
from support.commands import appends, python
from support.family import Kept, command
from support.target import LINUX

pytestmark = kernels.contained


def test_it_has_no_stdin_writes_to_stderr_and_changes_no_status(caplog):
    code = "import sys; print(sys.argv[1:], repr(sys.stdin.read())); sys.exit(3)"
    argv, cleanup = python("raise SystemExit(7)"), python(code, ";", ";;", "--")
    options = {"input": "unread", "capture_output": True, "text": True}
    done = run(argv, cleanup=cleanup, **options)
    assert (done.returncode, done.stdout, done.stderr) == (7, "", "[';', ';;', '--'] ''\n")
    assert done.outcome.cleanup_returncode == 3 and "cleanup exited with status 3" in caplog.text
    assert "exited with 3" in subprocess.run(contained(argv, cleanup=cleanup), **options).stderr
    done = run(python(""), cleanup=["no-such-cleanup"], **options)
    assert (done.returncode, done.outcome.cleanup_returncode) == (0, 127)
    assert "no-such-cleanup" in done.stderr


@pytest.mark.posix("a POSIX shell")
def test_it_runs_after_what_is_ended_and_what_it_leaves_is_ended_too(tmp_path):
    script = 'kill -0 "$(cat pid)" && exit; echo ran >log; sleep 600 & echo $! >pid'
    options = {"cleanup": ["sh", "-c", script], "cwd": tmp_path, "leftovers": "end", "linger": 0}
    run("sleep 600 & echo $! >pid", shell=True, **options)
    assert (tmp_path / "log").read_text() == "ran\n"
    assert hp.is_gone((tmp_path / "pid").read_text(), None)


def test_what_is_kept_neither_delays_it_nor_makes_it_run_again(tmp_path):
    with Kept("a=listen", "a/b", cleanup=appends(tmp_path / "log"), grace=0.5) as family:
        family.tell(0)
        assert (family.popen.wait(), family.living()) == (0, ["a/b"])
        assert (tmp_path / "log").read_text() == "ran"
        family.popen.stop()
        assert (family.living(), (tmp_path / "log").read_text()) == ([], "ran")


@pytest.mark.parametrize("stderr", ["full", "closed"])
@pytest.mark.parametrize("way", ["Popen", "contained"])
def test_it_finishes_and_fails_though_nobody_reads_stderr(tmp_path, stderr, way):
    code = "import sys; print('.' * 10**6, flush=True); open('log', 'w').write('ran'); sys.exit(3)"
    fills = "import os; os.set_blocking(2, False); os.write(2, bytes(10**7)); os.set_blocking(2, 1)"
    argv = python((fills if (stderr, os.name) == ("full", "posix") else "0") + "; input()")
    options = {"stdin": PIPE, "stderr": PIPE, "cwd": tmp_path}
    if way == "Popen":
        child = Popen(argv, cleanup=python(code), **options)
    else:
        child = subprocess.Popen(contained(argv, cleanup=python(code)), **options)
    with child:
        if stderr == "closed":
            child.stderr.close()
        child.stdin.write(b"\n")
        child.stdin.flush()
        assert child.wait() == 0
    assert (tmp_path / "log").read_text() == "ran"


@pytest.mark.slow
@pytest.mark.any_system
def test_one_that_hangs_is_ended_after_30_seconds():
    began = time.monotonic()
    done = run(python(""), cleanup=python("import time; time.sleep(600)"))
    assert time.monotonic() - began >= 30
    assert done.returncode == 0 and done.outcome.cleanup_returncode


@pytest.mark.posix("sessions")
@pytest.mark.parametrize("members", [[], ["a/kept=setsid"]], ids=["nothing kept", "something kept"])
def test_a_daemon_that_it_starts_is_ended_whatever_the_command_has_left(tmp_path, members):
    os.mkfifo(tmp_path / "ready")
    os.mkfifo(tmp_path / "never")
    code = "import os; os.setsid(); os.write(1, b'%d' % os.getpid()); os.close(1); os.read(3, 1)"
    # Only a subreaper finds one that has cleared its environment.
    daemon = shlex.join(["env", "-i"] * LINUX + python(code))
    cleanup = ["sh", "-c", f"({daemon} 3<>never >ready &); cat ready >pid; exit 3"]
    with Kept("a=listen", *members, cleanup=cleanup, cwd=tmp_path) as family:
        family.tell(0)
        assert (family.popen.wait(), family.popen.outcome.cleanup_returncode) == (0, 3)
        assert hp.is_gone((tmp_path / "pid").read_text(), None)
        assert family.living() == list(family.fates()) == ["a/kept"] * len(members)


@pytest.mark.linux("/proc")
def test_it_inherits_no_pipe_that_the_keeper_reads_on_from(tmp_path):
    cleanup = ["sh", "-c", 'exec ls /proc/self/fd >"$0"', tmp_path / "open"]
    # The spared process keeps the pipe from its EOF.
    argv, options = command("a", "a/b=setsid"), {"cleanup": cleanup, "spare_detached": True}

    async def leave_the_output_unread():
        async with hp.open_process(argv, stdout=PIPE, **options) as child:
            ready = b""
            while ready.count(b"\n") < 2:
                ready += await child.stdout.receive()
            raise LookupError

    with pytest.raises(LookupError):
        asyncio.run(leave_the_output_unread())
    # The fourth is the folder that is being listed.
    assert (tmp_path / "open").read_text().split() == ["0", "1", "2", "3"]
