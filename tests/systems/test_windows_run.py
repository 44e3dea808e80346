"""A command on Windows: its command line, its streams, its job, and a wrapper that is killed."""

import json
import os
import shutil
import subprocess
import sys
from subprocess import DEVNULL, PIPE

import psutil
import pytest

import hermes_procid as hp
from support.actors import PYTHON
from support.commands import FOREVER, appends, in_the_background, python
from support.family import Family, Kept, ample_grace, command, state, wait_until
from support.windows import every_wrapper

pytestmark = pytest.mark.windows

ECHO = python("import json, sys; print(json.dumps(sys.argv[1:]))")
NOTHING = python("")
BREAK_AWAY = "import subprocess as s, sys; s.call(sys.argv[1:], creationflags=0x1000000)"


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
    assert json.loads(hp.run(argv, stdout=PIPE).stdout) == argv[1:]


def test_only_the_extensions_in_pathext_are_tried(npx):
    env = os.environ | {"PATHEXT": ".EXE;.JS"}
    assert subprocess.run(hp.supervised(["npx"]), env=env, stderr=DEVNULL).returncode == 127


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
        return vars(start(args, capture_output=True, **options)) | {"outcome": None}
    except Exception as error:
        return type(error), getattr(error, "winerror", None)


STARTS = {
    "odd words": ([*ECHO, "", 'a "b"', "c\\", "%PATH%", "☃"], {}),
    "a line": (subprocess.list2cmdline(ECHO) + '  a"b c"d  e\\"', {}),
    "a shell": ('echo "a"  b&& exit 3', {"shell": True}),
    "a shell and a list": (["echo", "a b"], {"shell": True}),
    "another name": (["other", *ECHO[1:], "a"], {"executable": PYTHON}),
    "the caller's PATH": (["cmd", "/c", "exit 3"], {"env": os.environ | {"PATH": ""}}),
    "a crash's status": (python("import os; os._exit(-1073741819)"), {}),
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
def test_a_priority_class_reaches_the_command(name):
    flags = getattr(subprocess, f"{name}_PRIORITY_CLASS")
    code = "from ctypes import *; print(windll.kernel32.GetPriorityClass(c_void_p(-1)))"
    argv, options = python(code), {"creationflags": flags, "stdout": PIPE}
    assert int(hp.run(argv, **options).stdout) == flags
    assert int(subprocess.run(hp.contained(argv), **options).stdout) == flags


def test_a_suspended_start_is_refused_with_the_reason():
    with pytest.raises(ValueError, match="would suspend the keeper"):
        hp.Popen(NOTHING, creationflags=4)


@every_wrapper
def test_the_caller_sees_the_command_close_its_streams(wrap):
    code = "import os, time; os.close(0); os.close(1); time.sleep(300)"
    with subprocess.Popen(wrap(python(code)), stdin=PIPE, stdout=PIPE, bufsize=0) as server:
        assert server.stdout.read() == b""
        with pytest.raises(OSError):
            server.stdin.write(b"unheard")
        assert server.poll() is None
        server.kill()


@pytest.mark.parametrize("assigned", [False, True])
@pytest.mark.parametrize(("how", "status"), [("stop", 15), ("terminate", 1), ("kill", 1)])
def test_ending_the_command_ends_what_it_leaves(how, status, assigned):
    with Kept("a", "a/b", linger=FOREVER, grace=FOREVER, assigned=assigned) as family:
        getattr(family.popen, how)()
        assert (family.popen.wait(), family.living()) == (status, [])
        assert (family.popen.outcome.reason, family.fates()) == ("stopped", {"a/b": "terminated"})


def test_a_signal_that_windows_lacks_is_a_value_error_as_in_subprocess():
    with Kept("a") as family, pytest.raises(ValueError):
        family.popen.send_signal(3)


def test_the_timeout_of_the_command_line_gives_124():
    argv = [hp._executable(), "run", "--timeout", "0.1", "--", *command("a")]
    assert subprocess.run(argv, stdout=PIPE).returncode == 124


@pytest.mark.parametrize("options", [{}, {"spare_detached": True, "leftovers": "keep"}], ids=str)
@pytest.mark.parametrize("end", ["stop", "the owner"])
def test_what_breaks_away_is_a_daemon_and_nothing_else_is(sleeper, options, end):
    members = ["a=listen", "a/daemon=breakaway", "a/job=setpgid"]
    with Kept(*members, owner=hp.process_marker(sleeper.pid), linger=0, **options) as family:
        keeper = family.keeper()
        family.tell(0)
        assert (family.popen.wait(), family.fates()) == (0, {"a/job": "running"})
        family.popen.stop() if end == "stop" else sleeper.kill()
        wait_until(lambda: not state(keeper))
        assert family.living() == ["a/daemon"]


@pytest.mark.parametrize("leftovers", ["keep", "wait", "end"])
def test_otherwise_nothing_may_break_away(leftovers):
    done = hp.run(python(BREAK_AWAY, *NOTHING), leftovers=leftovers, stderr=PIPE)
    assert b"PermissionError" in done.stderr


@pytest.mark.parametrize(
    ("program", "others", "options", "is_allowed"),
    [
        ("bin/bash.exe", ["bin/cygwin1.dll"], {}, False),
        ("usr/bin/bash.exe", ["usr/bin/msys-2.0.dll"], {}, False),
        ("bin/bash.exe", ["usr/bin/bash.exe", "usr/bin/msys-2.0.dll"], {}, False),
        ("bin/git.exe", ["usr/bin/bash.exe", "usr/bin/msys-2.0.dll"], {}, True),
        ("bin/bash.exe", ["bin/cygwin1.dll"], {"spare_detached": True}, True),
    ],
    ids=["Cygwin", "MSYS2", "Git Bash", "a native program of Git's", "spare_detached"],
)
def test_nothing_breaks_away_below_cygwin_whose_every_child_would(
    tmp_path, program, others, options, is_allowed
):
    """`cmd.exe` stands in for the shell, among empty files with the names of an installation."""
    for name in (program, *others):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    shutil.copy(os.environ["COMSPEC"], tmp_path / program)
    (tmp_path / "spawn.py").write_text(BREAK_AWAY)
    argv = [tmp_path / program, "/c", "call", PYTHON, "spawn.py", PYTHON, "-V"]
    done = hp.run(argv, cwd=tmp_path, capture_output=True, **options)
    assert done.stdout.startswith(b"Python") if is_allowed else b"PermissionError" in done.stderr


def test_what_is_kept_outlives_the_wrapper_and_holds_neither_its_pipes_nor_its_folder(tmp_path):
    (folder := tmp_path / "cwd").mkdir()
    code = "import subprocess as s, sys; "
    code += "nowhere = dict.fromkeys(['stdin', 'stdout', 'stderr'], s.DEVNULL)\n"
    code += "print(s.Popen(sys.argv[1:], cwd='/', **nowhere).pid)"
    argv = hp.contained(python(code, *command("a")))
    with hp.Process(int(subprocess.run(argv, capture_output=True, cwd=folder).stdout)) as kept:
        folder.rmdir()
        assert kept.send_signal("KILL")


@pytest.mark.parametrize("way", ["terminate", "stop"])
def test_under_wait_ending_the_command_ends_what_stands_for_it(way):
    with Kept("a", "a/b", leftovers="wait", grace=FOREVER, wrap=in_the_background) as family:
        family.popen.process.wait_gone()
        getattr(family.popen, way)()
        assert (family.popen.wait(), family.living()) == (7, [])
        assert family.fates() == {"a": "terminated", "a/b": "terminated"}


def test_the_timeout_runs_while_a_leftover_is_waited_for():
    with pytest.raises(subprocess.TimeoutExpired) as raised:
        hp.run(
            in_the_background(command("a")), stdout=PIPE, leftovers="wait", timeout=ample_grace()
        )
    ended = raised.value.outcome
    assert (ended.returncode, [each.fate for each in ended.leftovers]) == (7, ["terminated"])


def test_ctrl_c_in_run_ends_everything(actor, tmp_path):
    code = """
        def interrupt():
            while open(log).read().count("ready") < 2:
                time.sleep(0.01)
            signal.raise_signal(signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with open(log, "w") as reports:
            threading.Thread(target=interrupt).start()
            try: hp.run(argv, stdout=reports, stderr=PIPE)
            except KeyboardInterrupt: pids = open(log).read().split()[2::3]
        [hp.is_gone(pid, None) for pid in pids]
    """
    assert actor(code, argv=command("a", "a/b"), log=str(tmp_path / "log")) == [True, True]


def test_what_a_cleanup_leaves_is_ended_and_what_is_kept_is_not(tmp_path):
    code = "import subprocess as s, sys; child = s.Popen(sys.argv[1:], stdout=s.PIPE)\n"
    code += "child.stdout.readline(); open('pid', 'w').write(str(child.pid))"
    with Kept("a=listen", "a/b", cleanup=python(code, *command("left")), cwd=tmp_path) as family:
        family.tell(0)
        assert (family.popen.wait(), family.living()) == (0, ["a/b"])
        assert hp.is_gone((tmp_path / "pid").read_text(), None)


def test_a_supervisor_inside_another_runs_its_cleanup(tmp_path):
    inner = {"cleanup": appends(tmp_path / "log"), "owner": False}
    with Kept("a", "a/b", wrap=lambda argv: hp.contained(argv, **inner)) as family:
        family.popen.stop()
        assert (family.living(), (tmp_path / "log").read_text()) == ([], "ran")


@pytest.mark.parametrize("root", ["the command", "the keeper"])
@pytest.mark.parametrize("stop_signal", [None, "TERM"])
def test_terminate_tree_ends_the_orphans_too_and_waits_for_the_cleanup(tmp_path, root, stop_signal):
    options = {"cleanup": appends(tmp_path / "log"), "stop_signal": "INT"}
    with Kept("a", "a/b=orphan", creationflags=subprocess.DETACHED_PROCESS, **options) as family:
        pid = family["a"] if root == "the command" else family.keeper().pid
        report = hp.Process(pid).terminate_tree(FOREVER, stop_signal=stop_signal)
        assert set(family.pids()) <= set(report.terminated) and family.living() == []
        assert (tmp_path / "log").read_text() == "ran"
        assert (family.popen.wait(), family.popen.outcome.reason) == (15, "stopped")


def test_a_stranger_that_has_a_keepers_address_is_not_taken_for_one(sleeper):
    import _winapi

    address, mode = rf"\\.\pipe\hermes-procid-keeper-{sleeper.pid}", _winapi.PIPE_ACCESS_DUPLEX
    pipe = _winapi.CreateNamedPipe(address, mode, 0, 1, 99, 99, 0, _winapi.NULL)
    try:
        assert hp._native._Pipe.connect(hp.process_marker(sleeper.pid)) is None
    finally:
        _winapi.CloseHandle(pipe)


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
    return python(code, str(folder))


def test_after_a_kill_of_the_wrapper_wait_and_poll_wait_for_the_cleanup(tmp_path):
    with Kept("a", "a/b", cleanup=held_cleanup(tmp_path), assigned=True) as family:
        os.kill(family.popen.pid, 9)
        wait_until((tmp_path / "log").exists)
        assert family.living() == [] and family.popen.poll() is None
        (tmp_path / "go").touch()
        assert family.popen.wait() == 9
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
            stopper = subprocess.Popen(argv, stdout=DEVNULL)
        wait_until(log.exists)
        holder = hp.PidFile(path).holder()
        assert holder and family.living() == []
        (tmp_path / "go").touch()
        assert stopper.wait() == 0 if stopper else holder.wait_gone()
        assert log.read_text() == "ran\nfinished\n" and not path.exists()


@pytest.mark.parametrize("options", [[], ["--parent-pid", "{pid}"]], ids=["default", "named"])
def test_the_keeper_follows_the_fronts_parent(actor, follow, tmp_path, options):
    (tmp_path / "go").touch()
    argv = [hp._executable(), "run", *(word.format(pid=actor.pid) for word in options)]
    argv += ["--linger", "0", "--cleanup", *held_cleanup(tmp_path), ";", *command("a")]
    code = """
        child = subprocess.Popen(argv, stdin=PIPE, stdout=PIPE)
        child.pid, int(child.stdout.readline().split()[-1])
    """
    front, server = map(follow, actor(code, argv=argv))
    actor.kill()
    wait_until(lambda: not state(front))
    assert not state(server) and (tmp_path / "log").read_text() == "ran\nfinished\n"


def test_the_module_passes_on_a_crashs_status():
    crash = python("import os; os._exit(-1073741819)")
    assert subprocess.call([sys.executable, "-m", "hermes_procid", "run", *crash]) == 0xC0000005
