"""Starting a command on Windows: its command line, its streams, and a wrapper that is killed."""

import json
import os
import shutil
import subprocess
import sys

import psutil
import pytest

import hermes_procid as hp
from support.actors import PYTHON
from support.family import Family, command, state, wait_until
from support.windows import SPAWN_A_SLEEPER

pytestmark = pytest.mark.windows

FOREVER = 600
ECHO = [PYTHON, "-ISc", "import json, sys; print(json.dumps(sys.argv[1:]))"]
NOTHING = [PYTHON, "-ISc", ""]

WRAPPERS = {
    "supervise": hp.supervised,
    "run": hp.contained,
    "run with two processes": lambda argv: hp.contained(argv, cleanup=NOTHING),
}
every_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


@pytest.fixture
def npx(tmp_path, monkeypatch):
    """As Node installs it: a batch file on `PATH`, beside a shell script of the same name."""
    (folder := tmp_path / "node js").mkdir()
    (folder / "npx.cmd").write_text(f"@{subprocess.list2cmdline(ECHO)} %*\n")
    (folder / "npx").write_text("#!/bin/sh\n")
    monkeypatch.setenv("PATH", f"{folder};{os.environ['PATH']}")
    return folder / "npx"


@pytest.mark.parametrize("name", ["npx", "npx.cmd", "its whole path"])
def test_a_batch_file_is_found_without_its_extension(npx, name):
    argv = [str(npx) if " " in name else name, "-y", "two words"]
    assert json.loads(subprocess.check_output(hp.supervised(argv))) == argv[1:]
    assert json.loads(hp.run(argv, stdout=-1).stdout) == argv[1:]


def test_only_the_extensions_in_pathext_are_tried(npx):
    env = os.environ | {"PATHEXT": ".EXE;.JS"}
    assert subprocess.run(hp.supervised(["npx"]), env=env, stderr=-3).returncode == 127


def test_an_operator_in_a_batch_files_argument_stays_text(npx):
    words = ["https://example.invalid/?a=1&b=2", "a|b", "a>b", "(a)", ""]
    assert json.loads(subprocess.check_output(hp.supervised(["npx", *words]))) == words


def test_a_variable_or_a_quote_in_a_batch_files_argument_stays_text(npx):
    words = ["%PATH%", "100%", "!PATH!", 'say "a & b"', "a^b", "folder\\"]
    assert json.loads(subprocess.check_output(hp.supervised(["npx", *words]))) == words


def test_an_argument_that_a_batch_file_cannot_be_given_is_refused(npx):
    done = subprocess.run(hp.supervised(["npx", "two\nlines"]), capture_output=True)
    assert (done.returncode, done.stdout) == (126, b"") and b"batch file" in done.stderr
    with pytest.raises(OSError, match="WinError 160"):
        hp.run(["npx", "two\nlines"])


def outcome(start, args, **options):
    try:
        return vars(start(args, capture_output=True, **options))
    except Exception as error:
        return type(error), getattr(error, "winerror", None)


STARTS = {
    "odd words": ([*ECHO, "", 'a "b"', "c\\", "%PATH%", "☃"], {}),
    "a line": (subprocess.list2cmdline(ECHO) + '  a"b c"d  e\\"', {}),
    "a shell": ('echo "a"  b&& exit 3', {"shell": True}),
    "a shell and a list": (["echo", "a b"], {"shell": True}),
    "another name": (["other", *ECHO[1:], "a"], {"executable": PYTHON}),
    "the caller's PATH": (["cmd", "/c", "exit 3"], {"env": os.environ | {"PATH": ""}}),
    "a crash's status": ([PYTHON, "-ISc", "import os; os._exit(-1073741819)"], {}),
    "missing": (["no-such-command"], {}),
    "a missing line": ("no-such-command a", {}),
    "a missing folder": (NOTHING, {"cwd": "C:\\no-such-folder"}),
    "a NUL": ([*ECHO, "a\0b"], {}),
    "no text": ([*ECHO, 5], {}),
}


@pytest.mark.parametrize(("args", "options"), STARTS.values(), ids=STARTS)
def test_a_start_goes_or_fails_as_in_subprocess(args, options):
    assert outcome(hp.run, args, **options) == outcome(subprocess.run, args, **options)


@pytest.mark.parametrize("unset", [["COMSPEC"], ["COMSPEC", "SYSTEMROOT"]], ids=" and ".join)
def test_the_shell_is_never_taken_from_the_current_folder(tmp_path, monkeypatch, unset):
    shutil.copy(hp._executable(), tmp_path / "cmd.exe")
    monkeypatch.chdir(tmp_path)
    for name in unset:
        monkeypatch.delenv(name)
    assert outcome(hp.run, "exit 3", shell=True) == outcome(subprocess.run, "exit 3", shell=True)


@pytest.mark.parametrize("name", ["IDLE", "ABOVE_NORMAL", "HIGH"])
@pytest.mark.parametrize("cleanup", [None, NOTHING], ids=["no cleanup", "a cleanup"])
def test_a_priority_class_reaches_the_command(name, cleanup):
    flags = getattr(subprocess, f"{name}_PRIORITY_CLASS")
    code = "from ctypes import *; print(windll.kernel32.GetPriorityClass(c_void_p(-1)))"
    argv, options = [PYTHON, "-ISc", code], {"creationflags": flags, "stdout": -1}
    assert int(hp.run(argv, cleanup=cleanup, **options).stdout) == flags
    assert int(subprocess.run(hp.contained(argv, cleanup=cleanup), **options).stdout) == flags


def test_a_suspended_start_is_refused_with_the_reason():
    with pytest.raises(ValueError, match="would suspend the wrapper"):
        hp.Popen(NOTHING, creationflags=4)


@every_wrapper
def test_the_caller_sees_the_command_close_its_streams(wrap):
    code = "import os, time; os.close(0); os.close(1); time.sleep(300)"
    with subprocess.Popen(wrap([PYTHON, "-ISc", code]), stdin=-1, stdout=-1, bufsize=0) as server:
        assert server.stdout.read() == b""
        with pytest.raises(OSError):
            server.stdin.write(b"unheard")
        assert server.poll() is None
        server.kill()


@pytest.mark.parametrize("cleanup", [None, NOTHING], ids=["one process", "two processes"])
@pytest.mark.parametrize(("how", "status"), [("stop", 15), ("terminate", 1), ("kill", 1)])
def test_ending_the_command_ends_what_it_leaves(follow, how, status, cleanup):
    options = {"linger": FOREVER, "grace": FOREVER, "cleanup": cleanup}
    with hp.Popen(command("a", "a/b"), stdin=-1, stdout=-1, **options) as child:
        members = [follow(int(child.stdout.readline().split()[-1])) for _ in range(2)]
        getattr(child, how)()
        assert child.wait() == status and not any(map(state, members))


def test_the_timeout_of_the_command_line_gives_124():
    argv = [hp._executable(), "run", "--timeout", "0.1", "--", *command("a")]
    assert subprocess.run(argv, stdout=-1).returncode == 124


def test_spare_detached_spares_what_breaks_away_from_the_job(spawn, follow):
    server = spawn(hp.contained(["-"], spare_detached=True, linger=0)[:-1])
    flags = (subprocess.CREATE_BREAKAWAY_FROM_JOB, subprocess.DETACHED_PROCESS)
    browser, job = (follow(server(SPAWN_A_SLEEPER, flags=each)) for each in flags)
    server.start("os._exit(0)")
    assert server.popen.wait() == 0
    assert state(browser) and not state(job)


def held_cleanup(folder):
    """A cleanup that adds to `log`, and then waits for the file `go`."""
    code = """if 1:
        import os, sys, time
        os.chdir(sys.argv[1])
        print("ran", file=open("log", "a"), flush=True)
        for _ in range(10_000):
            if os.path.exists("go"): break
            time.sleep(0.01)
        print("finished", file=open("log", "a"), flush=True)
    """
    return [PYTHON, "-ISc", code, str(folder)]


def test_after_a_kill_of_the_wrapper_wait_and_poll_wait_for_the_cleanup(follow, tmp_path):
    with hp.Popen(
        command("a", "a/b"), stdin=-1, stdout=-1, cleanup=held_cleanup(tmp_path)
    ) as child:
        members = [follow(int(child.stdout.readline().split()[-1])) for _ in range(2)]
        os.kill(child.pid, 9)
        wait_until((tmp_path / "log").exists)
        assert not any(map(state, members)) and child.poll() is None
        (tmp_path / "go").touch()
        assert child.wait() == 9
        assert (tmp_path / "log").read_text() == "ran\nfinished\n"


@pytest.mark.parametrize("form", ["executable", "module"])
@pytest.mark.parametrize("end", ["kill of the wrapper", "kill --pidfile", "with a stop signal"])
def test_the_pid_file_is_held_until_the_cleanup_has_ended(follow, tmp_path, form, end):
    program = (
        [hp._executable()] if form == "executable" else [sys.executable, "-m", "hermes_procid"]
    )
    path, log = tmp_path / "x.pid", tmp_path / "log"
    start = [*program, "run", "--pidfile", str(path), "--cleanup", *held_cleanup(tmp_path), ";"]
    with Family("a", "a/b", wrap=lambda argv: start + argv) as family:
        front = follow(int(path.read_text()))
        assert hp.PidFile(path).holder().pid == front.pid
        assert front == psutil.Process(family["a"]).parent().parent()
        if end == "kill of the wrapper":
            front.kill()
            stopper = None
        else:
            words = ["--stop-signal", "TERM"] * (end == "with a stop signal")
            argv = [hp._executable(), "kill", "--pidfile", path, "--grace", "0", *words]
            stopper = subprocess.Popen(argv, stdout=-3)
        wait_until(log.exists)
        holder = hp.PidFile(path).holder()
        assert holder and family.living() == []
        (tmp_path / "go").touch()
        assert stopper.wait() == 0 if stopper else holder.wait_gone()
        assert log.read_text() == "ran\nfinished\n" and not path.exists()


@pytest.mark.parametrize("options", [[], ["--parent-pid", "{pid}"]], ids=["default", "named"])
def test_the_second_process_follows_the_parent_of_the_first(actor, follow, tmp_path, options):
    (tmp_path / "go").touch()
    argv = [hp._executable(), "run", *(word.format(pid=actor.pid) for word in options)]
    argv += ["--linger", "0", "--cleanup", *held_cleanup(tmp_path), ";", *command("a")]
    code = """
        child = subprocess.Popen(argv, stdin=-1, stdout=-1)
        child.pid, int(child.stdout.readline().split()[-1])
    """
    front, server = map(follow, actor(code, argv=argv))
    assert "HERMES_PROCID_FRONT" not in server.environ()
    actor.kill()
    wait_until(lambda: not state(front))
    assert not state(server) and (tmp_path / "log").read_text() == "ran\nfinished\n"


def test_the_module_passes_on_a_crashs_status():
    crash = [PYTHON, "-ISc", "import os; os._exit(-1073741819)"]
    assert subprocess.call([sys.executable, "-m", "hermes_procid", "run", *crash]) == 0xC0000005
