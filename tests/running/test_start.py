"""Starting a command: the arguments, the errors, and the calls that `subprocess` has too."""

import math
import os
import shutil
import signal
import subprocess
import sys
from subprocess import DEVNULL, PIPE

import pytest

import hermes_procid as hp
from hermes_procid import Popen, contained, run
from hermes_procid.testing import stale_marker
from support import kernels
from support.commands import appends, cli_run, python, run_python
from support.usage import descriptors

pytestmark = kernels.contained


def plain(result):
    return result.args, result.returncode, result.stdout, result.stderr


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
    assert plain(run(argv, **options)) == plain(subprocess.run(argv, **options))
    with pytest.raises(subprocess.CalledProcessError) as raised:
        run(argv, check=True, **options)
    assert (raised.value.cmd, raised.value.returncode, raised.value.stderr) == (argv, 1, "no\n")


def result_of(start, *arguments, **options):
    try:
        return list(plain(start(*arguments, capture_output=True, **options)))
    except Exception as error:
        return type(error), getattr(error, "errno", None), getattr(error, "filename", None)


@pytest.mark.posix("exec")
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
        (["--", "true"], {}),
        (["a\0b"], {}),
        (["echo", "a\0b"], {}),
        (["echo", 5], {}),
        (None, {}),
        (["true"], {"stdout": PIPE}),
        (["cat"], {"input": b"", "stdin": DEVNULL}),
        (["true"], {"colour": 1}),
        (["true"], {"process_group": "0"}),
        (["true"], {"process_group": 0, "start_new_session": True, "cwd": None}),
        (["true"], {"preexec_fn": [].pop}),
        (["no-such-command"], {"preexec_fn": int}),
        (["plain"], {"preexec_fn": int, "env": {"PATH": "/nowhere:.:/nowhere"}}),
    ],
    ids=lambda value: ascii(value).split(" at 0x")[0].split(" of list")[0][:40],
)
def test_a_start_goes_or_fails_as_in_subprocess(args, options, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "plain").touch()
    (tmp_path / "garbage").write_bytes(b"no program")
    (tmp_path / "garbage").chmod(0o755)
    options, before = {"cwd": tmp_path} | options, descriptors()
    ours = result_of(run, args, cleanup=appends(tmp_path / "log"), **options)
    assert ours == result_of(subprocess.run, args, **options)
    assert (tmp_path / "log").exists() == isinstance(ours, list)
    assert descriptors() <= before


BAD_OPTIONS = [
    ({"stop_signal": "SIGNOPE"}, "stop_signal"),
    ({"stop_signal": 0}, "stop_signal"),
    ({"grace": -1}, "grace"),
    ({"linger": math.nan}, "linger"),
    ({"cleanup": []}, "cleanup"),
    ({"cleanup": ["rm", "a\0b"]}, "cleanup"),
    ({"leftovers": "all"}, "leftovers"),
    ({"outcome_file": ""}, "outcome_file"),
    ({"max_memory": 0}, "max_memory.*512M"),
    ({"max_memory": "lots"}, "max_memory.*512M"),
    ({"max_memory": math.inf}, "max_memory.*512M"),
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
    "options",
    [
        {"spare_detached": ["tmux"]},
        {"spare_detached": "no"},
        {"leftovers": True},
        {"grace": "3"},
        {"linger": None},
        {"stop_signal": [15]},
        {"cleanup": 5},
        {"outcome_file": 1},
        {"max_memory": True},
        {"max_memory": [1]},
        {"owner": [1]},
        {"parent_pid": {}},
        {"timeout": "1"},
    ],
    ids=str,
)
@pytest.mark.parametrize("call", [run, contained])
def test_an_option_of_the_wrong_type_is_a_type_error(call, options):
    with pytest.raises(TypeError, match=next(iter(options))):
        call(["no-such-command"], **options)


@pytest.mark.parametrize(
    ("argv", "options", "error"),
    [
        ([], {}, ValueError),
        ("ls -l", {}, TypeError),
        (["ls"], {"cwd": "/"}, TypeError),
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
        "--leftovers some -- x",
    ],
)
def test_bad_usage_gives_125(words):
    done = subprocess.run(cli_run(*words.split()), capture_output=True)
    assert (done.returncode, done.stdout) == (125, b"") and b"--help" in done.stderr


def test_the_command_line_gives_126_and_127(tmp_path):
    (notes := tmp_path / "notes.exe").write_text("no program")
    for name, status in [("no-such-command", 127), (notes, 126)]:
        done = subprocess.run(cli_run("--", name), capture_output=True, text=True)
        assert done.returncode == status and os.path.basename(name) in done.stderr


@pytest.mark.parametrize("name", ["call", "check_call", "check_output"])
@pytest.mark.parametrize(
    ("code", "options"),
    [
        ("print('e')", {"encoding": "latin-1"}),
        ("print(1); raise SystemExit(3)", {}),
        ("import sys; print(sys.stdin.read())", {"input": None, "text": True}),
        ("import time; time.sleep(600)", {"timeout": -1}),
        ("", {"stdout": PIPE}),
        ("", {"check": False}),
    ],
)
def test_the_other_calls_give_what_those_of_subprocess_give(name, code, options):
    def result(module):
        try:
            return getattr(module, name)(python(code), **options)
        except subprocess.SubprocessError as error:
            assert module is subprocess or error.outcome.returncode
            assert type(error) is getattr(module, type(error).__name__)
            return type(error).__name__, error.cmd, error.output or None
        except (TypeError, ValueError) as error:
            return type(error)

    assert result(hp) == result(subprocess)


def test_an_owner_that_is_gone_means_no_start(tmp_path):
    gone, logs = stale_marker(os.getpid(), "reused"), appends(tmp_path / "log")
    with Popen(logs, owner=gone, cleanup=logs, stderr=PIPE) as child:
        assert child.wait() == 143 and b"already gone" in child.stderr.read()
    assert child.outcome.reason == "owner_gone"
    assert not child.process.is_alive() and not (tmp_path / "log").exists()


@pytest.mark.parametrize("options", [{}, {"preexec_fn": int}] if os.name == "posix" else [{}])
def test_a_missing_executable_of_ours_is_not_taken_for_a_missing_command(monkeypatch, options):
    monkeypatch.setattr(hp, "_FOLDER", os.path.join(hp._FOLDER, "missing", ""))
    with pytest.raises(RuntimeError, match="its own executable"):
        run(python(""), **options)


@pytest.mark.linux("exec through /proc/self/fd")
@pytest.mark.parametrize("options", [{}, {"preexec_fn": int}])
def test_a_user_who_cannot_reach_the_package_runs_the_command(monkeypatch, tmp_path, options):
    tmp_path.chmod(0o700)
    shutil.copy(hp._executable(), tmp_path)
    monkeypatch.setattr(hp, "_FOLDER", os.path.join(tmp_path, ""))
    options = options | {"user": 65534, "cwd": "/", "shell": True}
    try:
        wanted = subprocess.check_output("id -u; ls /proc/self/fd", **options)
    except OSError:
        pytest.skip("only root can become another user")
    assert hp.check_output("id -u; ls /proc/self/fd", **options) == wanted


@pytest.mark.posix("a socket as the channel")
def test_a_default_timeout_for_sockets_does_not_reach_the_start(actor):
    code = """
        import socket
        socket.setdefaulttimeout(5)
        hp.call(["sh", "-c", "exit 7"], preexec_fn=int)
    """
    assert actor(code) == 7


@pytest.mark.posix("descriptor numbers")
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


@pytest.mark.linux("/proc/self/fd")
@pytest.mark.parametrize("close_fds", [True, False])
def test_with_a_preexec_fn_the_command_has_the_descriptors_that_it_would_have(close_fds):
    with open(os.devnull) as inherited:
        os.set_inheritable(inherited.fileno(), True)
        options = {"preexec_fn": lambda: os.dup2(0, 99), "close_fds": close_fds, "stdin": DEVNULL}
        argv = ["ls", "/proc/self/fd"]
        assert hp.check_output(argv, **options) == subprocess.check_output(argv, **options)


@pytest.mark.posix("signals")
@pytest.mark.parametrize("assigned", [False, True], ids=["alone", "assigned"])
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_signal_that_ends_our_child_as_it_starts_counts_as_the_commands(
    monkeypatch, tmp_path, name, assigned
):
    """A script stands in for our executable, which has not yet blocked the group's signal."""
    (script := tmp_path / "hermes-procid").write_text(f"#!/bin/sh\nkill -{name[3:]} $$\n")
    script.chmod(0o755)
    (older := tmp_path / "outcome.json").touch()
    monkeypatch.setattr(hp, "_FOLDER", os.path.join(tmp_path, ""))
    monkeypatch.setattr(subprocess, "Popen", Popen if assigned else subprocess.Popen)
    status = -getattr(signal, name)
    done = run(["true"], capture_output=True, outcome_file=older)
    assert (done.returncode, done.outcome.reason, older.exists()) == (status, "signalled", False)
    with Popen(["true"]) as child:
        assert (child.wait(), child.stop(), child.members()) == (status, status, [])
        assert not child.process.is_alive()


@pytest.mark.posix("process groups")
@pytest.mark.parametrize("prepare", ["None", "int"])
def test_ctrl_c_to_the_group_during_a_start_is_only_a_keyboard_interrupt(spawn, prepare):
    code = f"""
        from hermes_procid._running import stop
        stop.QUARTER_SECOND = 0
        seen = set()
        for delay in range(40):
            sender = threading.Timer(delay / 10_000, os.killpg, [0, signal.SIGINT])
            try:
                sender.start()
                seen.add(hp.call(["true"], preexec_fn={prepare}))
                sender.join()
                time.sleep(0.5)
            except KeyboardInterrupt as error:
                seen.add(error.__context__)
            sender.join()
        [repr(each) for each in seen - {{0, -2, None}}]
    """
    assert spawn(start_new_session=True)(code) == []


@pytest.mark.linux("PID namespaces")
def test_after_unshare_of_a_pid_namespace_the_start_is_refused(actor, tmp_path):
    code = """
        from support import libc
        libc.call("unshare", 0x20000000)
        hp.call(["touch", path])
    """
    with pytest.raises(OSError, match="namespace"):
        actor(code, path=str(tmp_path / "ran"))
    assert not (tmp_path / "ran").exists()


def test_the_first_command_imports_little_more_than_subprocess_does():
    code = f"""
        import subprocess, sys
        before = set(sys.modules)
        import hermes_procid as hp
        hp.run({python("")}, capture_output=True, timeout=600)
        print(*(set(sys.modules) - before))
    """
    status, imported, _ = run_python(code)
    heavy = {"dataclasses", "inspect", "json", "logging", "socket", "typing"}
    assert status == 0 and "hermes_procid._running" in imported.split()
    assert heavy.isdisjoint(imported.split())


@pytest.mark.posix("sessions")
def test_a_caller_that_leads_its_session_can_run_a_command(spawn):
    """Its group is orphaned. A `setsid` of the keeper's would deadlock gVisor."""
    caller = spawn(start_new_session=True)
    assert caller("hp.call(['sh', '-c', 'exit 7'])") == 7
    assert caller("subprocess.call(hp.contained(['sh', '-c', 'exit 7']))") == 7
