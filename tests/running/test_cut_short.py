"""A timeout, `stop()`, Ctrl+C or the owner's death ends everything, and asks first."""

import os
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import psutil
import pytest

import hermes_procid as hp
from hermes_procid import contained, process_marker, run
from support import kernels
from support.commands import FOREVER, appends, needs_program, python
from support.family import Family, Kept, ample_grace, command, is_waiting, state, wait_until
from support.kernels import every_kernel, kernel  # noqa: F401
from support.target import MACOS

pytestmark = kernels.contained


@every_kernel
def test_after_a_timeout_everything_has_ended_and_its_port_is_free():
    serve = "import socket, time; s = socket.create_server(('127.0.0.1', 0)); "
    serve += "print(s.getsockname()[1], flush=True); time.sleep(600)"
    code = "import subprocess, sys; subprocess.call(sys.argv[1:], start_new_session=True)"
    grace = FOREVER * (os.name == "posix")
    with pytest.raises(subprocess.TimeoutExpired) as raised:
        run(python(code, *python(serve)), stdout=PIPE, timeout=ample_grace(), grace=grace)
    socket.create_server(("127.0.0.1", int(raised.value.stdout))).close()
    assert raised.value.outcome.reason == "timeout"


@pytest.mark.posix("handlers of TERM")
def test_a_timeout_asks_with_the_stop_signal_and_reads_what_the_command_then_writes():
    script = "trap 'head -c 300000 /dev/zero; exit 3' USR1; sleep 600 & wait"
    with pytest.raises(subprocess.TimeoutExpired) as raised:
        run(
            script,
            shell=True,
            stdout=PIPE,
            timeout=ample_grace(),
            stop_signal="USR1",
            grace=FOREVER,
        )
    assert (raised.value.outcome.returncode, len(raised.value.stdout)) == (3, 300000)


@pytest.mark.posix("a POSIX shell")
@pytest.mark.parametrize(
    ("script", "options", "is_late"),
    [
        ("sleep 600 >/dev/null & exit 7", {}, False),
        ("while echo; do sleep 0.1; done & exit 7", {}, True),
        ("sleep 600 & exit 7", {"leftovers": "keep"}, False),
        ("sleep 600 >/dev/null & exit 7", {"leftovers": "wait"}, True),
        ("sleep $LATE & exit 7", {"leftovers": "end"}, False),
        ("exit 7", {"cleanup": ["sh", "-c", "sleep $LATE"]}, False),
        ("(sleep $LATE; sleep 0.3) & exit 7", {"cleanup": ["sh", "-c", "sleep $LATE"]}, False),
    ],
)
def test_the_timeout_runs_only_while_the_call_waits_for_the_command(script, options, is_late):
    timeout = ample_grace()
    options = {"env": os.environ | {"LATE": str(timeout + 0.3)}, "linger": FOREVER, **options}
    try:
        result = run(script, shell=True, stdout=PIPE, timeout=timeout, **options)
    except subprocess.TimeoutExpired as error:
        result = error
    assert (result.outcome.reason, result.outcome.returncode) == (
        "timeout" if is_late else "exited",
        7,
    )
    assert isinstance(result, subprocess.TimeoutExpired) == is_late
    assert not is_late or {each.fate for each in result.outcome.leftovers} == {"terminated"}
    hp.terminate_trees(result.outcome.leftovers)


def test_a_timeout_of_wait_or_communicate_ends_nothing():
    with Kept("a=listen") as family:
        for waits in (family.popen.wait, lambda timeout: family.popen.communicate(None, timeout)):
            assert family.living() == ["a"]
            family.popen.stdin, stdin = None, family.popen.stdin
            with pytest.raises(subprocess.TimeoutExpired):
                waits(0.05)
            family.popen.stdin = stdin
        family.tell(7)
        assert (family.popen.communicate()[0], family.popen.returncode) == (b"", 7)


@pytest.mark.posix("handlers of TERM")
@pytest.mark.parametrize("cause", ["stop", "owner", "timeout"])
def test_the_command_alone_is_asked_first_and_can_drain_its_workers(sleeper, cause):
    members = ["a=note,listen", "a/b=polite,setsid"]
    options = {"owner": process_marker(sleeper.pid), "linger": 0, "grace": FOREVER}
    if cause == "timeout":
        family = Family(*members, wrap=lambda it: contained(it, timeout=ample_grace(), **options))
    else:
        family = Kept(*members, **options)
    with ThreadPoolExecutor() as pool, family:
        if cause != "timeout":
            pool.submit(family.popen.stop if cause == "stop" else sleeper.kill)
        assert family.hear() == ("a", "term")
        time.sleep(0.1)
        assert family.living() == ["a", "a/b"]
        family.tell(7)
        assert family.drain() == ["a", "a/b"]
        assert family.popen.wait() == (124 if cause == "timeout" else 7)


@pytest.mark.posix("a status that names a signal")
@pytest.mark.parametrize(
    ("traits", "options", "grace", "status"),
    [
        ("", {}, None, -15),
        ("", {"stop_signal": "int"}, None, -2),
        ("ignore", {"grace": 0.05}, None, -9),
        ("ignore", {}, 0.05, -9),
        ("stop", {}, None, -15),
    ],
)
def test_stop_returns_the_status(traits, options, grace, status):
    with Kept(f"a={traits}", "a/b=setsid", **{"grace": FOREVER} | options) as family:
        child = family.popen
        assert (child.stop(grace), family.living(), child.stop()) == (status, [], status)
        assert child.outcome.reason == "stopped"
        # The short grace is also the leftover's, which may not get a processor in that time.
        fates = ["terminated", "killed"] if traits == "ignore" else ["terminated"]
        assert family.fates() in [{"a/b": fate} for fate in fates]


@pytest.mark.posix("handlers of TERM")
@pytest.mark.parametrize("assigned", [False, True])
def test_repeated_requests_to_end_do_not_kill_the_supervisor(tmp_path, assigned):
    options = {"grace": FOREVER, "cleanup": appends(tmp_path / "log"), "assigned": assigned}
    with Kept("a", "a/b=note,listen", **options) as family:
        family.popen.terminate()
        assert family.hear() == ("a/b", "term")
        for _ in range(1000):
            family.popen.kill()
        family.tell(0)
        assert (family.popen.wait(), family.drain()) == (-signal.SIGTERM, ["a/b"])
        assert (tmp_path / "log").read_text() == "ran"


@pytest.mark.posix("handlers of TERM")
@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_asks_first_and_a_second_one_kills_everything(spawn, tmp_path, presses):
    os.mkfifo(reports := tmp_path / "reports")
    caller = spawn()
    code = """
        try: hp.run(argv, stdout=open(reports, "w"), grace=grace, cleanup=cleanup)
        except KeyboardInterrupt: say("interrupted")
    """
    grace, cleanup = (
        (FOREVER, ["sleep", "20"]) if presses == 2 else (0.05, appends(tmp_path / "log"))
    )
    argv = command("a=note", "a/b=ignore,setsid")
    caller.start(code, argv=argv, reports=str(reports), grace=grace, cleanup=cleanup)
    with open(reports) as lines:
        members = [psutil.Process(int(lines.readline().split()[2])) for _ in "ab"]
        keeper = min(members, key=lambda it: it.pid).parent()
        wait_until(lambda: is_waiting(psutil.Process(caller.pid)))
        os.kill(caller.pid, signal.SIGINT)
        assert lines.readline().startswith("a term")
        if presses == 2:
            os.kill(caller.pid, signal.SIGINT)
        assert (caller.hear(), list(map(state, members))) == ("interrupted", [None] * 2)
    if presses == 2:
        wait_until(keeper.children)
        keeper.children()[0].kill()
    else:
        assert (tmp_path / "log").read_text() == "ran"


@pytest.mark.parametrize("owner", ["the caller", "nobody"])
def test_the_command_ends_with_its_caller_unless_it_has_no_owner(actor, owner):
    code = """
        child = hp.Popen(argv, stdout=subprocess.PIPE, linger=0, **options)
        int(child.stdout.readline().split()[-1])
    """
    options = {"owner": False} if owner == "nobody" else {}
    server = psutil.Process(actor(code, argv=command("a"), options=options))
    actor.kill()
    if options:
        time.sleep(0.2)
        assert state(server)
        server.kill()
    wait_until(lambda: not state(server))
    assert ("the owner is gone" in actor.stderr()) == (not options)


@pytest.mark.posix("handlers of TERM")
def test_after_kill_of_the_wrapper_wait_and_poll_wait_for_the_rest(tmp_path):
    options = {"grace": FOREVER, "cleanup": appends(tmp_path / "log"), "assigned": True}
    with Kept("a=note", "a/b=note,listen", **options) as family:
        os.kill(family.popen.pid, signal.SIGKILL)
        assert family.hear() == ("a/b", "term")
        with pytest.raises(subprocess.TimeoutExpired):
            family.popen.wait(0.1)
        assert family.popen.poll() is None
        family.tell(0)
        assert (family.popen.wait(), family.drain()) == (-signal.SIGKILL, ["a/b"])
        assert (tmp_path / "log").read_text() == "ran"


@pytest.mark.linux("a subreaper, which adopts the command")
@pytest.mark.parametrize("when", ["running", "stopping", "in the grace", "cleaning"])
def test_if_the_keeper_is_killed_the_front_does_the_rest_and_nothing_twice(tmp_path, sleeper, when):
    os.mkfifo(fifo := tmp_path / "fifo")
    options = {"grace": ample_grace(), "linger": 0, "owner": process_marker(sleeper.pid)}
    options |= {"cleanup": ["sh", "-c", "echo ran >>log; cat fifo"], "cwd": tmp_path}
    with Kept("a=note,listen", "a/b=note", assigned=True, **options) as family:
        keeper = family.keeper()

        def reach(phase):
            if phase == when:
                wait_until(lambda: is_waiting(keeper))
                keeper.kill()
                wait_until(lambda: not state(keeper))

        reach("running")
        if when != "running":
            sleeper.kill()
            assert family.hear() == ("a", "term")
            reach("stopping")
        # A command that still runs dies with its keeper.
        has_died = when in ("running", "stopping")
        if not has_died:
            family.tell(7)
        assert family.hear() == ("a/b", "term")
        reach("in the grace")
        with open(fifo, "w"):
            reach("cleaning")
        assert family.popen.wait() == (-signal.SIGKILL if has_died else 7)
        assert family.drain() == ["a"] * (when != "running") + ["a/b"]
        assert (tmp_path / "log").read_text() == "ran\n"


@pytest.mark.posix("exec")
def test_a_front_that_had_children_before_its_exec_signals_none_of_their_orphans(follow):
    script = 'exec 3<&0; (sleep 600 & echo $! >&2; read line <&3) >/dev/null & exec "$@"'
    wrap = lambda argv: ["sh", "-c", script, "sh", *contained(argv)]  # noqa: E731
    with Family("a", "a/b", wrap=wrap, stderr=PIPE) as family:
        stranger = follow(int(family.popen.stderr.readline()))
        parent = stranger.parent()
        family.tell(0)
        wait_until(lambda: not state(parent))
        front, keeper = psutil.Process(family.popen.pid), psutil.Process(family["a"]).parent()
        # The front is held up, so that it cannot win a race against the command's death.
        front.suspend()
        wait_until(lambda: state(front) == "stopped")
        keeper.kill()
        wait_until(lambda: not state(keeper))
        front.resume()
        family.popen.wait()
        assert state(stranger) and family.living() == []


@pytest.mark.posix("handlers of TERM")
def test_with_no_grace_what_ignores_term_is_reported_as_killed():
    with Kept("a", "a/b=ignore", "a/c=ignore,setsid") as family:
        family.popen.stop(0)
        assert family.fates() == {"a/b": "killed", "a/c": "killed"}


@pytest.mark.posix
@pytest.mark.parametrize("stop", ["never", "at once", "once the command runs"])
def test_ctrl_c_just_after_the_fork_leaves_no_process_and_no_zombie(actor, stop):
    """A keeper that is stopped at once has not yet named itself on its channel."""
    code = """
        import psutil
        from support.waiting import wait_until
        fork_exec = subprocess._fork_exec
        def interrupted(*arguments):
            keeper = psutil.Process(fork_exec(*arguments))
            if stop == "once the command runs":
                wait_until(lambda: [it.name() for it in keeper.children()] == ["sleep"])
            if stop != "never":
                keeper.suspend()
            raise KeyboardInterrupt
        subprocess._fork_exec = interrupted
        try: hp.run(["sleep", "600"])
        except KeyboardInterrupt: left = len(psutil.Process().children())
        left
    """
    assert actor(code, stop=stop) == 0


@pytest.mark.posix("sessions")
@pytest.mark.parametrize("cause", ["timeout", "exception", "output_limit"])
def test_cutting_short_a_wait_for_pipes_spares_a_daemon_unless_a_limit_is_met(actor, follow, cause):
    """The exception comes from the warning of a long wait, so the caller has heard of the exit."""
    launcher = """if 1:
        import subprocess, sys
        daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
        print(daemon.pid, file=open(sys.argv[1], "w"), flush=True)
        subprocess.Popen(["sh", "-c", sys.argv[2]])
    """
    code = """
        import logging, tempfile
        from hermes_procid._running import pipe_rule
        class Interrupter(logging.Handler):
            def emit(self, record):
                if cause == "exception" and "pipes" in record.getMessage():
                    raise LookupError
        logging.getLogger("hermes_procid").addHandler(Interrupter())
        pipe_rule.WARNING_TIME = 0
        with tempfile.NamedTemporaryFile() as pids:
            try: hp.run([*argv, pids.name, job], stdout=PIPE, **options)
            except Exception as error: raised = type(error).__name__
            daemon = int(pids.read())
        raised, daemon
    """
    options, job, error = {
        "timeout": ({"timeout": ample_grace()}, "exec sleep 600", "TimeoutExpired"),
        "exception": ({}, "exec sleep 600", "LookupError"),
        "output_limit": ({"max_output": 10}, "exec yes", "LimitExceededError"),
    }[cause]
    raised, pid = actor(code, argv=python(launcher), job=job, options=options, cause=cause)
    assert raised == error
    if cause == "output_limit":
        assert hp.is_gone(pid, None)
    else:
        daemon = follow(pid)
        assert state(daemon)
        if not MACOS:  # There the daemon's parent is launchd.
            assert [each.pid for each in daemon.parent().children() if state(each)] == [pid]


@pytest.mark.posix("process groups")
@needs_program("node")
def test_a_node_server_that_exits_with_0_on_ctrl_c_leaves_no_detached_child(spawn, tmp_path):
    server = """
        const child = require("child_process").spawn("sleep", ["600"], {detached: true});
        process.on("SIGINT", () => process.exit(0));
        require("fs").writeFileSync(process.argv[1], String(child.pid));
    """
    os.mkfifo(reports := tmp_path / "reports")
    caller = spawn(start_new_session=True)
    code = """
        try: hp.run(["node", "-e", server, reports], stdin=DEVNULL, stdout=DEVNULL)
        except KeyboardInterrupt: say("interrupted")
    """
    caller.start(code, server=server, reports=str(reports))
    detached = psutil.Process(int(reports.read_text()))
    os.killpg(caller.pid, signal.SIGINT)
    assert (caller.hear(), state(detached)) == ("interrupted", None)
