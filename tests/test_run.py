"""`Popen`, `run`, `contained` and `hermes-procid run`: what they add to `subprocess`."""

import asyncio
import math
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

import hermes_procid as hp
from hermes_procid import Popen, contained, process_marker, run
from hermes_procid.testing import stale_marker
from support import kernels
from support.actors import PYTHON
from support.family import Family, ample_grace, command, state, wait_until
from support.kernels import every_kernel, kernel  # noqa: F401
from support.usage import descriptors, falls_asleep

pytestmark = kernels.contained

FOREVER = 600


def python(code, *arguments):
    return [PYTHON, "-ISc", code, *map(str, arguments)]


def cli(*words):
    return [hp._executable(), "run", *map(str, words)]


def appends(path, text="ran"):
    return python("import sys; open(sys.argv[1], 'a').write(sys.argv[2])", path, text)


class Started(Family):
    """A family whose `popen` is ours."""

    def __init__(self, *members, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(subprocess, "Popen", Popen)
            super().__init__(*members, **options)


def test_the_package_imports_subprocess_only_on_first_use():
    code = "import sys, hermes_procid as hp; print('subprocess' in sys.modules, hp.Popen.__base__)"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.strip() == "False <class 'subprocess.Popen'>"


def test_run_gives_what_subprocess_gives(tmp_path):
    argv = python(
        "import os, sys; print(input(), sys.argv[1:], os.getcwd()); sys.exit('no')", "", "--", ";"
    )
    options = {"input": "héllo", "capture_output": True, "encoding": "utf-8", "cwd": tmp_path}
    options["env"] = os.environ | {"PYTHONUTF8": "1"}
    assert vars(run(argv, **options)) == vars(subprocess.run(argv, **options))
    with pytest.raises(subprocess.CalledProcessError) as raised:
        run(argv, check=True, **options)
    assert (raised.value.cmd, raised.value.returncode, raised.value.stderr) == (argv, 1, "no\n")


def outcome(start, *arguments, **options):
    try:
        return vars(start(*arguments, capture_output=True, **options))
    except Exception as error:
        return type(error), getattr(error, "errno", None), getattr(error, "filename", None)


@pytest.mark.posix
@pytest.mark.parametrize(
    ("args", "options"),
    [
        (["no-such-command"], {}),
        (["./plain"], {}),
        (["./garbage"], {}),
        (["./folder"], {}),
        (["./plain/below"], {}),
        (["plain"], {"env": {"PATH": "/nowhere:.:/nowhere"}}),
        (["true"], {"env": {"PATH": "/nowhere"}}),
        (["true"], {"env": {}}),
        (["true"], {"cwd": "/nowhere"}),
        (["true", "x" * 3_000_000], {}),
        (["other name", "-c", "echo $0"], {"executable": "sh"}),
        ([b"echo", b"\xff"], {}),
        (["echo $0 $1", "zero", "one"], {"shell": True}),
        ("echo $0", {"shell": True, "executable": "/bin/bash"}),
        ("true", {}),
        ("true x", {}),
        ([], {}),
        ([""], {}),
        (["a\0b"], {}),
        (["echo", "a\0b"], {}),
        (["echo", 5], {}),
        (None, {}),
        (["true"], {"stdout": -1}),
        (["cat"], {"input": b"", "stdin": -3}),
        (["true"], {"colour": 1}),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_start_goes_or_fails_as_in_subprocess(args, options, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "plain").touch()
    (tmp_path / "garbage").write_bytes(b"no program")
    (tmp_path / "garbage").chmod(0o755)
    options, before = {"cwd": tmp_path} | options, descriptors()
    ours = outcome(run, args, cleanup=appends(tmp_path / "log"), **options)
    assert ours == outcome(subprocess.run, args, **options)
    assert (tmp_path / "log").exists() == isinstance(ours, dict)
    assert descriptors() <= before


BAD_OPTIONS = [
    ({"stop_signal": "SIGNOPE"}, "stop_signal"),
    ({"stop_signal": 0}, "stop_signal"),
    ({"grace": -1}, "grace"),
    ({"linger": math.nan}, "linger"),
    ({"cleanup": []}, "cleanup"),
    ({"cleanup": ["rm", "a\0b"]}, "cleanup"),
    ({"owner": 4242}, "owner"),
    ({"owner": True}, "owner"),
    ({"owner": False, "parent_pid": 1}, "owner"),
]


@pytest.mark.parametrize(("options", "name"), BAD_OPTIONS, ids=str)
@pytest.mark.parametrize("call", [run, Popen, contained])
def test_a_bad_option_is_named_before_anything_starts(call, options, name):
    with pytest.raises(ValueError, match=name):
        call(["no-such-command"], **options)


@pytest.mark.parametrize(
    ("argv", "options", "error"),
    [
        ([], {}, ValueError),
        ("ls -l", {}, TypeError),
        (["ls"], {"timeout": 1}, TypeError),
        (["a\0"], {}, ValueError),
        (["ls"], {"cleanup": "rm x"}, TypeError),
    ],
)
def test_contained_takes_only_lists_of_words(argv, options, error):
    with pytest.raises(error):
        contained(argv, **options)


@pytest.mark.parametrize(
    "words",
    [
        "",
        "--timeout -1 -- x",
        "--stop-signal nope -- x",
        "--cleanup ; -- x",
        "--cleanup rm x -- x",
        "--no-owner --parent-pid 1 -- x",
        "--scope group -- x",
    ],
)
def test_bad_usage_gives_125(words):
    done = subprocess.run(cli(*words.split()), capture_output=True)
    assert (done.returncode, done.stdout) == (125, b"") and b"--help" in done.stderr


def test_the_command_line_gives_126_and_127(tmp_path):
    (notes := tmp_path / "notes.exe").write_text("no program")
    for name, status in [("no-such-command", 127), (notes, 126)]:
        done = subprocess.run(cli("--", name), capture_output=True, text=True)
        assert done.returncode == status and os.path.basename(name) in done.stderr


@every_kernel
def test_process_is_the_command_even_after_its_end():
    with Popen(
        python("import os; print(os.getpid(), flush=True); input()"), stdin=-1, stdout=-1
    ) as child:
        assert child.process == hp.Process(int(child.stdout.readline()))
        assert child.process.pid != child.pid
        child.communicate(b"\n")
    with Popen(python("")) as quick:
        assert quick.wait() == 0
    assert not child.process.is_alive() and not quick.process.is_alive()


@every_kernel
def test_after_a_timeout_everything_has_ended_and_its_port_is_free():
    serve = "import socket, time; s = socket.create_server(('127.0.0.1', 0)); "
    serve += "print(s.getsockname()[1], flush=True); time.sleep(600)"
    code = "import subprocess, sys; subprocess.call(sys.argv[1:], start_new_session=True)"
    with pytest.raises(subprocess.TimeoutExpired) as raised:
        run(
            python(code, *python(serve)),
            stdout=-1,
            timeout=ample_grace(),
            grace=FOREVER * (os.name == "posix"),
        )
    socket.create_server(("127.0.0.1", int(raised.value.stdout))).close()


@pytest.mark.posix
def test_a_timeout_does_not_wait_out_the_linger_of_what_holds_the_pipe():
    with pytest.raises(subprocess.TimeoutExpired):
        run("sleep 600 &", shell=True, stdout=-1, timeout=0.2, linger=FOREVER)


@pytest.mark.posix
@pytest.mark.parametrize("cause", ["stop", "owner", "timeout"])
def test_the_command_alone_is_asked_first_and_can_drain_its_workers(sleeper, cause):
    members, owner = ["a=note,listen", "a/b=polite,setsid"], process_marker(sleeper.pid)
    options = ["--owner", owner, "--linger", 0, "--grace", FOREVER]
    options += ["--timeout", ample_grace()] * (cause == "timeout")
    with Family(*members, wrap=lambda argv: cli(*options, "--", *argv)) as family:
        if cause == "stop":
            family.popen.send_signal(hp._native._END_REQUEST)
        elif cause == "owner":
            sleeper.kill()
        assert family.hear() == ("a", "term")
        time.sleep(0.1)
        assert family.living() == ["a", "a/b"]
        family.tell(7)
        assert family.drain() == ["a", "a/b"]
        assert family.popen.wait() == (124 if cause == "timeout" else 7)


@pytest.mark.posix
@pytest.mark.parametrize(
    ("traits", "options", "status"),
    [
        ("", {}, -15),
        ("", {"stop_signal": "int"}, -2),
        ("ignore", {"grace": 0.05}, -9),
        ("stop", {}, -15),
    ],
)
def test_stop_returns_the_status(traits, options, status):
    with Started(
        f"a={traits}", "a/b=setsid", **{"grace": FOREVER, "linger": FOREVER} | options
    ) as family:
        assert (family.popen.stop(), family.living(), family.popen.stop()) == (status, [], status)


@pytest.mark.posix
def test_send_signal_terminate_and_kill_go_to_the_command():
    with Started("a=note", "a/b") as family:
        family.popen.terminate()
        assert family.hear() == ("a", "term")
        family.popen.send_signal(signal.SIGSTOP)
        wait_until(lambda: family.stopped() == ["a"])
        with pytest.raises(OSError, match="Invalid argument"):
            family.popen.send_signal(999)
        family.popen.kill()
        assert (family.popen.wait(), family.living()) == (-signal.SIGKILL, [])


@pytest.mark.posix
def test_repeated_requests_to_end_do_not_kill_the_supervisor(tmp_path):
    cleanup = appends(tmp_path / "log")
    with Started("a", "a/b=note,listen", grace=FOREVER, cleanup=cleanup) as family:
        family.popen.terminate()
        assert family.hear() == ("a/b", "term")
        for _ in range(100):
            family.popen.kill()
            time.sleep(0.001)
        family.tell(0)
        assert family.popen.wait() == -signal.SIGTERM
        assert (tmp_path / "log").read_text() == "ran"


@pytest.mark.posix
def test_after_kill_of_the_wrapper_wait_and_poll_wait_for_the_rest(tmp_path):
    with Started(
        "a=note", "a/b=note,listen", grace=FOREVER, cleanup=appends(tmp_path / "log")
    ) as family:
        os.kill(family.popen.pid, signal.SIGKILL)
        assert family.hear() == ("a/b", "term")
        with pytest.raises(subprocess.TimeoutExpired):
            family.popen.wait(0.1)
        assert family.popen.poll() is None
        family.tell(0)
        assert (family.popen.wait(), family.drain()) == (-signal.SIGKILL, ["a/b"])
        assert (tmp_path / "log").read_text() == "ran"


@pytest.mark.linux
@pytest.mark.parametrize("when", ["running", "stopping", "in the grace", "cleaning"])
def test_if_the_keeper_is_killed_the_front_does_the_rest_and_nothing_twice(tmp_path, when):
    os.mkfifo(fifo := tmp_path / "fifo")
    cleanup = ["sh", "-c", "echo ran >>log; cat fifo"]
    with Started(
        "a=note,listen", "a/b=note", grace=1, linger=0, cleanup=cleanup, cwd=tmp_path
    ) as family:
        keeper = psutil.Process(family["a"]).parent()
        steps = {
            "running": lambda: keeper.is_running() and family.popen._ask_to_end(),
            "stopping": lambda: family.tell(7),
            "in the grace": lambda: None,
            "cleaning": lambda: None,
        }
        for name, step in steps.items():
            if name == "cleaning":
                writer = open(fifo, "w")  # noqa: SIM115
            elif name != "running":
                family.hear()
                time.sleep(0.05)
            if name == when:
                keeper.kill()
                wait_until(lambda: not state(keeper))
            step()
        writer.close()
        assert (family.popen.wait(), family.drain()) == (7, ["a", "a/b"])
        assert (tmp_path / "log").read_text() == "ran\n"


@pytest.mark.posix
def test_spare_detached_leaves_other_sessions_running_and_does_not_linger_for_them():
    members = ["a=listen", "a/job=setpgid", "a/browser=setsid", "a/browser/tab"]
    with Started(*members, spare_detached=True, linger=0.05, cleanup=python("")) as family:
        family.tell(0)
        assert (family.popen.wait(), family.living()) == (0, ["a/browser", "a/browser/tab"])
    with Started("a=listen", "a/browser=setsid", spare_detached=True, linger=FOREVER) as family:
        family.tell(0)
        assert (family.popen.wait(), family.living()) == (0, ["a/browser"])


@pytest.mark.parametrize("owner", ["the caller", "nobody"])
def test_the_command_ends_with_its_caller_unless_it_has_no_owner(actor, owner):
    code = """
        child = hp.Popen(argv, stdout=-1, linger=0, **options)
        int(child.stdout.readline().split()[-1])
    """
    options = {"owner": False} if owner == "nobody" else {}
    server = psutil.Process(actor(code, argv=command("a"), options=options))
    actor.kill()
    if options:
        time.sleep(0.2)
        assert state(server) and actor.stderr() == ""
        server.kill()
    wait_until(lambda: not state(server))


def test_an_owner_that_is_gone_means_no_start(tmp_path):
    gone = stale_marker(os.getpid(), "reused")
    with Popen(
        appends(tmp_path / "log"), owner=gone, cleanup=appends(tmp_path / "log"), stderr=-1
    ) as child:
        assert child.wait() == 143 and b"already gone" in child.stderr.read()
    assert not child.process.is_alive() and not (tmp_path / "log").exists()


def test_cleanup_has_no_stdin_writes_to_stderr_and_changes_no_status():
    cleanup = python(
        "import sys; print(sys.argv[1:], repr(sys.stdin.read())); sys.exit(3)", ";", ";;", "--"
    )
    done = run(
        python("raise SystemExit(7)"),
        cleanup=cleanup,
        input="unread",
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (7, "")
    assert done.stderr.startswith("[';', ';;', '--'] ''") and "exited with 3" in done.stderr
    done = run(python(""), cleanup=["no-such-cleanup"], capture_output=True, text=True)
    assert done.returncode == 0 and "no-such-cleanup" in done.stderr


@pytest.mark.linux  # On macOS this `sleep` can escape, if its shell exits before its exec.
def test_cleanup_runs_last_and_to_its_end_though_nobody_reads_stderr(tmp_path):
    script = 'kill -0 "$(cat pid)" && exit; echo talking; echo ran >log; sleep 600 & echo $! >pid'
    argv = ["sh", "-c", "sleep 600 & echo $! >pid; cat"]
    with Popen(
        argv, cleanup=["sh", "-c", script], cwd=tmp_path, stdin=-1, stderr=-1, linger=0
    ) as child:
        child.stderr.close()
    assert (tmp_path / "log").read_text() == "ran\n"
    assert hp.is_gone((tmp_path / "pid").read_text(), None)


@pytest.mark.posix
@pytest.mark.slow
def test_a_cleanup_that_hangs_is_ended_after_30_seconds():
    began = time.monotonic()
    done = run(["true"], cleanup=["sleep", "600"], capture_output=True)
    assert time.monotonic() - began >= 30 and done.returncode == 0 and b"30 s" in done.stderr


@pytest.mark.posix
@pytest.mark.parametrize("closed", [(0,), (0, 1, 2)])
def test_a_caller_whose_streams_are_closed(actor, closed):
    code = """
        saved = [os.dup(fd) for fd in range(3)]
        for fd in closed: os.close(fd)
        try: result = hp.run(["cat"], input=b"text", capture_output=True).stdout
        finally: [os.dup2(saved[fd], fd) for fd in closed]
        result
    """
    assert actor(code, closed=closed) == b"text"


def test_contained_works_with_asyncio():
    async def main():
        child = await asyncio.create_subprocess_exec(
            *contained(python("print(input())")), stdin=-1, stdout=-1
        )
        return (await child.communicate(b"text"))[0].strip(), child.returncode

    assert asyncio.run(main()) == (b"text", 0)


@pytest.mark.isolated
@pytest.mark.slow
def test_an_idle_wrapper_never_wakes():
    with Started("a", process_group=0) as family:
        assert falls_asleep(family.popen.pid, psutil.Process(family["a"]).ppid())
