"""The supervisor, apart from the survivor matrix."""

import ast
import functools
import math
import os
import re
import select
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

import hermes_procid
from hermes_procid import process_marker, stable_start_time, supervised
from hermes_procid.testing import stale_marker
from support.commands import FOREVER, captured, python
from support.family import Family, ample_grace, command, state, wait_until
from support.kernels import contained, every_kernel, kernel, refuse_pidfd  # noqa: F401
from support.namespaces import CONTAINER, mount
from support.target import MACOS
from support.usage import falls_asleep

pytestmark = contained

ENDING_SIGNALS = ["SIGTERM", "SIGINT", "SIGHUP"]


def under(**options):
    # Windows has no TERM that every process would answer.
    grace = 0.1 if os.name == "nt" else FOREVER
    return functools.partial(supervised, **{"grace": grace, "linger": 0} | options)


def both_halves(family, root="a"):
    """On POSIX: the process that was spawned, and the one between it and the command."""
    return psutil.Process(family.popen.pid), psutil.Process(family[root]).parent()


def test_the_argv_names_the_native_executable():
    argv = supervised(["server", "--flag"])
    executable = Path(argv[0])
    assert executable.is_absolute() and executable.stem == "hermes-procid"
    assert executable.parent.parent.name == hermes_procid.__name__
    assert not executable.read_bytes().startswith(b"#!")
    assert argv[-3:] == ["--", "server", "--flag"]
    assert all(type(word) is str for word in argv)


BAD_OPTIONS = {
    "both": {"owner": process_marker, "parent_pid": os.getpid},
    "bare_number": {"owner": lambda: str(stable_start_time(os.getpid()))},
    "damaged_owner": {"owner": lambda: process_marker()[:-1]},
    "parent_zero": {"parent_pid": lambda: 0},
    "parent_text": {"parent_pid": lambda: "mother"},
    "negative_grace": {"grace": lambda: -1},
    "nan_grace": {"grace": lambda: math.nan},
    "scope": {"scope": lambda: "world"},
}


@pytest.mark.parametrize("options", BAD_OPTIONS.values(), ids=BAD_OPTIONS)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(ValueError):
        supervised(["server"], **{name: make() for name, make in options.items()})


@pytest.mark.parametrize("argv", [[], "server --flag"])
def test_the_command_is_a_list_of_words(argv):
    with pytest.raises((ValueError, TypeError)):
        supervised(argv)


def test_the_command_gets_its_arguments_environment_and_directory(tmp_path):
    words = ["", "--", "--grace", "--help", "a b", 'q"q', "back\\", "$HOME;*%PATH%", "naïve ☃"]
    words += ["\udcff"] * (os.name == "posix")
    report = "import os, sys; print(ascii((sys.argv[1:], dict(os.environ), os.getcwd())))"
    options = {"cwd": tmp_path, "env": {**os.environ, "GREETING": "héllo = world"}}
    direct = captured(python(report, *words), **options)
    assert ast.literal_eval(direct[1])[0] == words
    status, stdout, stderr = captured(supervised(python(report, *words)), **options)
    if MACOS:
        stdout = re.sub(r", 'HERMES_PROCID_TAG_\w+': '[^']+'", "", stdout, count=1)
    assert (status, stdout, stderr) == direct


def test_the_streams_are_inherited_and_not_copied_through(tmp_path):
    paths = [tmp_path / name for name in ("in", "out", "err")]
    paths[0].touch()
    report = "import os; print(*(os.fstat(fd).st_ino for fd in range(3)))"
    with paths[0].open() as stdin, paths[1].open("w") as stdout, paths[2].open("w") as stderr:
        subprocess.check_call(supervised(python(report)), stdin=stdin, stdout=stdout, stderr=stderr)
    assert paths[1].read_text().split() == [str(path.stat().st_ino) for path in paths]
    assert paths[2].read_text() == ""


@pytest.mark.isolated
@every_kernel
def test_the_command_inherits_no_descriptor_of_the_supervisor():
    listing = ["ls", "/proc/self/fd"]
    status, numbers, errors = captured(supervised(listing))
    # On macOS the supervisor knows its descendants by a pipe.
    assert (status, numbers.replace("200\n", "") if MACOS else numbers, errors) == captured(listing)


@pytest.mark.posix("sessions and process groups")
def test_the_command_and_both_halves_are_in_three_sessions():
    with Family("a", wrap=under()) as family:
        front, keeper = both_halves(family)
        assert keeper.parent() == front
        assert os.getsid(family["a"]) == family["a"]
        assert len({os.getsid(pid) for pid in (front.pid, keeper.pid, family["a"])}) == 3


def deafen():
    """Block and ignore every signal, as a careless spawner might."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())


@pytest.mark.isolated
@pytest.mark.parametrize("prepare", [None, deafen])
def test_the_command_starts_with_an_empty_mask_and_default_handlers(prepare):
    argv = supervised(["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"])
    status, stdout, _ = captured(argv, preexec_fn=prepare)
    # Signals 32 and 33 belong to the C library, and macOS has none above 31.
    ours = (1 << 31) - 1 if MACOS else ~(0b11 << 31)
    masks = [int(word, 16) & ours for word in stdout.split()[1::2]]
    assert (status, masks) == (0, [0, 0])


@pytest.mark.parametrize("status", [0, 1, 2, 127, 255])
def test_the_status_is_the_commands(status):
    assert captured(supervised(python(f"raise SystemExit({status})"))) == (status, "", "")


@pytest.mark.posix("signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGUSR1"])
def test_a_signal_to_the_command_gives_128_plus_its_number(name):
    with Family("a", wrap=under()) as family:
        os.kill(family["a"], number := signal.Signals[name])
        assert family.popen.wait() == 128 + number


@pytest.mark.posix("signal handlers")
@pytest.mark.parametrize("prepare", [None, deafen])
@pytest.mark.parametrize("name", ENDING_SIGNALS)
def test_a_signal_to_the_supervisor_ends_the_tree_with_term(name, prepare):
    members = ["a=polite", "a/b=polite,stop", "a/c=polite,orphan,setsid"]
    with Family(*members, wrap=under(), preexec_fn=prepare) as family:
        family.popen.send_signal(number := signal.Signals[name])
        assert family.popen.wait() == 128 + number
        assert family.living() == []
        assert family.drain() == ["a", "a/b", "a/c"]


def test_a_missing_command_gives_127():
    status, stdout, stderr = captured(supervised(["no-such-command"]))
    assert (status, stdout) == (127, "") and "no-such-command" in stderr


def test_a_command_that_cannot_run_gives_126(tmp_path):
    (path := tmp_path / "notes.exe").write_text("no program")
    status, stdout, stderr = captured(supervised([str(path)]))
    assert (status, stdout) == (126, "") and "notes.exe" in stderr


BAD_USAGE = [
    [],
    ["--"],
    ["--grace"],
    ["--grace", "soon", "--", "COMMAND"],
    ["--grace", "-1", "--", "COMMAND"],
    ["--grace", "nan", "--", "COMMAND"],
    ["--scope", "world", "--", "COMMAND"],
    ["--owner", "12345", "--", "COMMAND"],
    ["--parent-pid", "0", "--", "COMMAND"],
    ["--owner", "MARKER", "--parent-pid", "1", "--", "COMMAND"],
    ["--colour", "--", "COMMAND"],
]


def supervise(*words):
    """The command line as someone would type it, rather than as `supervised` makes it."""
    meaning = {"COMMAND": python("print('ran')"), "MARKER": [process_marker()]}
    words = [part for word in words for part in meaning.get(word, [word])]
    return [supervised(["any"])[0], "supervise", *words]


@pytest.mark.parametrize("words", BAD_USAGE, ids=" ".join)
def test_bad_usage_gives_2_and_runs_nothing(words):
    status, stdout, stderr = captured(supervise(*words))
    assert (status, stdout) == (2, "") and stderr


@pytest.mark.parametrize("words", [[], ["--owner", ""], ["--owner", "MARKER"]], ids=" ".join)
def test_a_live_owner_lets_the_command_run(words):
    assert captured(supervise(*words, "--", "COMMAND")) == (0, "ran\n", "")


@every_kernel
@pytest.mark.parametrize("how", ["zombie", "reaped", "reused", "rebooted", "not_the_parent"])
def test_an_owner_that_is_already_gone_means_no_start(sleeper, how):
    options = {"owner": process_marker(sleeper.pid)}
    if how == "not_the_parent":
        options = {"parent_pid": sleeper.pid}
    elif how in ("reused", "rebooted"):
        options = {"owner": stale_marker(sleeper.pid, how)}
    else:
        sleeper.kill()
        if how == "reaped":
            sleeper.wait()
        wait_until(lambda: hermes_procid.is_gone(sleeper.pid, options["owner"]))
    # A command that was started and then ended would be too quick to see. A missing one gives 127.
    assert captured(supervised(["no-such-command"], **options))[:2] == (143, "")


@pytest.mark.parametrize("reason", ["other_namespace", "other_system"])
def test_an_unknown_owner_runs_the_command_with_a_warning(sleeper, reason):
    with Family(
        "a=listen", wrap=under(owner=stale_marker(sleeper.pid, reason)), stderr=subprocess.PIPE
    ) as family:
        sleeper.kill()
        sleeper.wait()
        with pytest.raises(subprocess.TimeoutExpired):
            family.popen.wait(0.1)
        family.tell(7)
        assert family.popen.wait() == 7
        assert family.popen.stderr.read()


@pytest.mark.linux("PID namespaces")
def test_as_the_first_process_of_a_container_it_runs_with_a_warning():
    status, stdout, stderr = captured([*CONTAINER, *supervise("--", "COMMAND")])
    assert (status, stdout) == (0, "ran\n") and stderr


@every_kernel
@pytest.mark.parametrize("scope", ["tree", "group"])
def test_the_owners_death_ends_the_tree_and_gives_143(sleeper, scope):
    wrap = under(owner=process_marker(sleeper.pid), scope=scope)
    with Family("a", "a/b", "a/b/c=thread", wrap=wrap) as family:
        assert family.living() == ["a", "a/b", "a/b/c"]
        sleeper.kill()
        assert family.popen.wait() == 143
        assert family.drain() == []
        assert family.living() == []


def test_by_default_the_owner_is_whoever_called_supervised(actor):
    with Family(
        "a", wrap=lambda argv: actor("hp.supervised(argv, grace=0.1, linger=0)", argv=argv)
    ) as family:
        actor.kill()
        assert family.popen.wait() == 143
        assert family.living() == []


@pytest.mark.parametrize("options", [[], ["--parent-pid", "PARENT"]], ids=" ".join)
def test_on_the_command_line_the_owner_is_the_parent(options):
    parent = """if 1:
        import os, subprocess, sys
        argv = [str(os.getpid()) if word == "PARENT" else word for word in sys.argv[1:]]
        subprocess.call(argv, stdin=0, stdout=1)
    """
    prefix = python(parent, *supervise(*options, "--grace", "0.1", "--linger", "0", "--"))
    with Family("a", "a/b", wrap=lambda argv: prefix + argv) as family:
        family.popen.kill()
        assert family.drain() == []
        wait_until(lambda: not family.living())


@pytest.mark.linux("PID namespaces")
@pytest.mark.parametrize("launcher", [[], ["sh", "-c", '"$@"; exit', "sh"]], ids=["parent", "not"])
def test_a_caller_that_cannot_be_verified_is_followed_if_it_is_the_parent(spawn, launcher):
    """As on Debian's gVisor, which has neither pidfds nor a usable namespace number."""
    refuse_pidfd()
    caller = spawn()
    code = """
        from support import libc, namespaces
        libc.call("unshare", namespaces.NEWNS)
        libc.call("mount", b"none", f"/proc/{os.getpid()}/ns".encode(), b"tmpfs", 0, b"")
        own = f"/proc/{os.getpid()}/task/{os.getpid()}/ns"
        libc.call("mount", b"none", own.encode(), b"tmpfs", 0, b"")
        assert hp.check(os.getpid(), hp.process_marker()).reason == "unreadable"
        argv = launcher + hp.supervised(argv, linger=0)
        server = subprocess.Popen(argv, stdin=DEVNULL, stdout=PIPE)
        int(server.stdout.readline().split()[-1])
    """
    server = psutil.Process(caller(code, argv=command("a"), launcher=launcher))
    caller.kill()
    if launcher:
        assert "outlive its owner" in caller.stderr() and state(server)
    else:
        wait_until(lambda: not state(server))
        assert "the owner is gone" in caller.stderr()


@pytest.mark.posix("exec")
def test_a_launcher_can_exec_the_argv(actor):
    code = "argv = hp.supervised(server, parent_pid=str(os.getppid())); os.execv(argv[0], argv)"
    actor.start(code, server=python("print('ran'); raise SystemExit(7)"))
    assert actor.finish() == (7, "ran\n", "")


@pytest.mark.isolated
def test_children_from_before_the_exec_are_not_taken_for_the_command():
    def after_a_background_job(argv):
        return ["sh", "-c", '(exit 9) & exec "$@"', "sh", *supervised(argv)]

    with Family("a=listen", wrap=after_a_background_job) as family:
        family.tell(7)
        assert family.popen.wait() == 7


def test_the_end_of_the_spawning_thread_ends_nothing(actor):
    code = """
        servers = []
        def spawn():
            servers.append(subprocess.Popen(hp.supervised(argv), stdin=PIPE, stdout=PIPE))
            servers[0].stdout.readline()
        thread = threading.Thread(target=spawn)
        thread.start()
        thread.join()
        time.sleep(0.2)
        servers[0].communicate(b"7")
        servers[0].returncode
    """
    assert actor(code, argv=command("a=listen")) == 7


@every_kernel
def test_what_the_command_leaves_behind_is_ended():
    with Family("a=listen", "a/b", "a/b/c", wrap=under()) as family:
        family.tell(7)
        assert family.drain() == []
        assert family.popen.wait() == 7
        assert family.living() == []


def test_the_supervisors_own_death_ends_the_tree():
    with Family("a", "a/b", wrap=under()) as family:
        family.popen.kill()
        assert family.drain() == []
        wait_until(lambda: not family.living())


@pytest.mark.posix("handlers of TERM")
@every_kernel
@pytest.mark.parametrize("scope", ["tree", "group"])
@pytest.mark.parametrize("half", [0, 1], ids=["front", "keeper"])
def test_each_half_ends_the_scope_with_the_grace_if_the_other_dies(half, scope):
    with Family("a=polite", "a/b=note,listen", wrap=under(scope=scope)) as family:
        halves = both_halves(family)
        halves[half].kill()
        assert {family.hear(), family.hear()} == {("a", "term"), ("a/b", "term")}
        time.sleep(0.1)
        assert "a/b" in family.living()
        family.tell(0)
        assert family.drain() == ["a", "a/b"]
        wait_until(lambda: not any(map(state, halves)))


@pytest.mark.isolated
@pytest.mark.parametrize("scope", ["tree", "group"])
@pytest.mark.parametrize("half", [0, 1], ids=["front", "keeper"])
def test_a_half_that_is_killed_during_the_grace_leaves_no_survivor(half, scope):
    """An MCP client sends TERM, and KILL two seconds later, which is within the default grace."""
    members = ["a=note", "a/b=ignore,orphan"]
    with Family(*members, wrap=under(grace=ample_grace(), scope=scope)) as family:
        halves = both_halves(family)
        family.popen.terminate()
        assert family.hear() == ("a", "term")
        halves[half].kill()
        family.drain()
        wait_until(lambda: not family.living() and not any(map(state, halves)))


@pytest.mark.posix("handlers of TERM")
@pytest.mark.parametrize("scope", ["tree", "group"])
def test_kill_follows_the_grace_and_term_comes_once(scope):
    grace = ample_grace()
    with Family("a=note", "a/b=note", wrap=under(grace=grace, scope=scope)) as family:
        began = time.monotonic()
        family.popen.terminate()
        family.hear()
        family.popen.terminate()
        assert family.popen.wait() == 143
        assert time.monotonic() - began >= grace
        assert family.drain() == ["a", "a/b"]


@pytest.mark.isolated
@every_kernel
@pytest.mark.parametrize("scope", ["tree", "group"])
def test_an_orphan_made_during_the_grace_is_ended(scope):
    script = "trap '(sleep 600 &); exit' TERM; echo ready; sleep 600 & wait"
    argv = supervised(["sh", "-c", script], grace=0.2, scope=scope)
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as supervisor:
        supervisor.stdout.readline()
        supervisor.terminate()
        assert supervisor.communicate() == (b"", None)


@pytest.mark.posix("process groups")
@every_kernel
def test_group_scope_sends_nothing_outside_the_commands_group():
    members = ["a=polite", "a/b=polite,orphan", "a/job=setpgid", "a/browser=setsid"]
    with Family(*members, "a/browser/tab", wrap=under(scope="group")) as family:
        family.popen.terminate()
        assert family.popen.wait() == 143
        assert {family.hear(), family.hear()} == {("a", "term"), ("a/b", "term")}
        assert (family.living(), family.stopped()) == (["a/browser", "a/browser/tab", "a/job"], [])


@pytest.mark.posix("stopped processes")
def test_a_stopped_command_is_not_taken_for_ended():
    with Family("a=stop,listen", wrap=under()) as family:
        with pytest.raises(subprocess.TimeoutExpired):
            family.popen.wait(0.1)
        os.kill(family["a"], signal.SIGCONT)
        family.tell(7)
        assert family.popen.wait() == 7


@pytest.mark.isolated
def test_a_stopped_supervisor_still_follows_the_owner(sleeper):
    """Ctrl+Z stops the spawner's group, and the spawner may then be killed."""
    with Family("a", wrap=under(owner=process_marker(sleeper.pid))) as family:
        family.popen.send_signal(signal.SIGSTOP)
        sleeper.kill()
        wait_until(lambda: not family.living())


@pytest.mark.linux("a subreaper, which reaps orphans")
def test_orphans_are_reaped_while_the_command_runs():
    with Family("a", "a/b=orphan,listen", wrap=under()) as family:
        family.tell(9)
        wait_until(lambda: not psutil.pid_exists(family["a/b"]))
        assert (family.living(), family.popen.poll()) == (["a"], None)


@pytest.mark.isolated
@pytest.mark.parametrize("closed", [0, 1, 2])
def test_a_closed_stream_does_not_confuse_it(closed):
    argv = supervised(["sh", "-c", "exit 7"])
    assert subprocess.call(argv, preexec_fn=lambda: os.close(closed)) == 7


def test_a_broken_stderr_does_not_stop_the_clean_up(sleeper):
    """The owner usually holds the other end of stderr, and takes it to the grave."""
    wrap = under(owner=process_marker(sleeper.pid), grace=0.05)
    with Family("a=ignore", wrap=wrap, stderr=subprocess.PIPE) as family:
        family.popen.stderr.close()
        sleeper.kill()
        assert family.popen.wait() == 143
        assert family.living() == []


@pytest.mark.isolated
def test_it_works_on_after_its_file_is_removed(tmp_path, sleeper):
    """An upgrade of the wheel does that."""
    prefix = supervised(["any"], owner=process_marker(sleeper.pid), linger=0)[:-1]
    prefix[0] = shutil.copy(prefix[0], tmp_path)
    with Family("a", wrap=lambda argv: prefix + argv) as family:
        os.remove(prefix[0])
        sleeper.kill()
        assert family.popen.wait() == 143


@pytest.mark.isolated
def test_a_supervisor_inside_another_leaves_nothing():
    def twice(argv):
        return supervised([*supervise("--grace", "600", "--"), *argv], grace=0.05)

    with Family("a=ignore", "a/b=ignore,orphan,setsid", wrap=twice) as family:
        family.popen.terminate()
        assert family.popen.wait() == 143
        assert family.living() == []


@pytest.mark.isolated
@pytest.mark.slow
def test_an_idle_supervisor_never_wakes():
    with Family("a", "a/b=orphan,listen", wrap=under()) as family:
        family.tell(0)
        assert falls_asleep(*(half.pid for half in both_halves(family)))


@pytest.mark.linux("a subreaper, which cannot lose a descendant")
@pytest.mark.parametrize(("scope", "traits"), [("tree", "hop,setsid"), ("group", "hop")])
def test_a_process_that_keeps_changing_its_pid_is_caught(scope, traits):
    with Family("a", f"a/b=ignore,{traits}", wrap=under(grace=0.05, scope=scope)) as family:
        family.popen.terminate()
        assert family.popen.wait() == 143
        assert select.select([family.popen.stdout], [], [], 0)[0], "something holds stdout"


@pytest.mark.linux("/proc")
@pytest.mark.parametrize("scope", ["tree", "group"])
def test_without_proc_the_commands_group_is_still_ended(sleeper, scope):
    script = "trap '' TERM; sleep 600 & echo ready; wait"
    argv = supervised(["sh", "-c", script], owner=process_marker(sleeper.pid), grace=0, scope=scope)
    mount("tmpfs", "/proc")
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as supervisor:
        supervisor.stdout.readline()
        supervisor.terminate()
        assert supervisor.communicate() == (b"", None)
    assert supervisor.returncode == 143


@pytest.mark.parametrize("grace", [0, 1e-9, 1e300, math.inf])
def test_any_grace_survives_the_command_line(grace):
    assert captured(supervised(python("print('ran')"), grace=grace)) == (0, "ran\n", "")


def test_the_client_sees_the_command_close_its_stdout():
    argv = supervised(python("import os; os.close(1); os.read(0, 1)"))
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as supervisor:
        assert supervisor.stdout.read() == b""
        assert supervisor.poll() is None


@pytest.mark.isolated
@every_kernel
def test_an_adopted_orphan_gets_term_and_no_hangup_when_its_job_ends():
    """The kernel sends HUP to a group that is orphaned while a member of it is stopped."""
    jobs = [f"shell/{number:02}" for number in range(30)]
    members = [word for job in jobs for word in (f"{job}=setpgid", f"{job}/o=orphan,polite")]
    with Family("shell", *members, wrap=under()) as family:
        family.popen.terminate()
        assert family.drain() == [f"{job}/o" for job in jobs]
