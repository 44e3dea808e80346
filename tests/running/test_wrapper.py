"""Each scenario runs directly and through `hermes-procid run`, and must give the same result."""

import gzip
import os
import re
import signal
import subprocess
import time
from subprocess import PIPE

import psutil
import pytest

from hermes_procid import _executable, contained, supervised
from support import kernels
from support.actors import PYTHON, Actor
from support.commands import FOREVER, SLEEPS, cli_run, needs_program, python
from support.family import Family, state, wait_until
from support.forks import in_fork
from support.namespaces import CONTAINER
from support.target import MACOS
from support.terminal import CTRL_BACKSLASH, CTRL_C, CTRL_Z, Shell, Terminal

pytestmark = [pytest.mark.posix("signals, process groups and terminals"), kernels.contained]


def wrapped(argv):
    return [_executable(), "run", "--", *argv]


def same(scenario, *arguments):
    """The result of `scenario(wrap, *arguments)`, which must not depend on the wrapper."""
    direct = scenario(list, *arguments)
    assert scenario(wrapped, *arguments) == direct
    return direct


SPAWNS = {"plain": {}, "group": {"process_group": 0}, "session": {"start_new_session": True}}
every_spawn = pytest.mark.parametrize("how", SPAWNS.values(), ids=SPAWNS)
# macOS has 31 signals, and no CHLD is passed on there.
KEPT = {signal.SIGCHLD, *range(32, 65)} if MACOS else set()
CATCHABLE = sorted(
    int(number)
    for number in signal.valid_signals() - KEPT
    if number not in {getattr(signal, name, None) for name in ("SIGKILL", "SIGSTOP")}
)
COUNT = """
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, print)  # macOS discards an ignored signal even while it is blocked.
    def count(number):
        "How often it arrives. Every signal that the wrapper passes on is here before the fence."
        signal.sigwait({number})
        fence = signal.SIGUSR1 if number != signal.SIGUSR1 else signal.SIGUSR2
        os.kill(spawned, fence)
        signal.sigwait({fence})
        return 1 + len(signal.sigpending())
"""


@every_spawn
@pytest.mark.parametrize("to", ["pid", "group"])
def test_every_catchable_signal_arrives_once(how, to):
    def scenario(wrap):
        # A caller in a group of its own, which is deaf to what it sends to that group.
        os.setpgid(0, 0)
        signal.pthread_sigmask(signal.SIG_BLOCK, CATCHABLE)
        with Actor(wrap([]), **how) as command:
            command(COUNT, spawned=(spawned := command.popen.pid))
            target = spawned if to == "pid" else -spawned if how else 0
            counts = {}
            for number in CATCHABLE:
                os.kill(target, number)
                counts[number] = command("count(number)", number=number)
            return counts, command.finish()

    result = same(lambda wrap: in_fork(scenario, wrap))
    assert result == (dict.fromkeys(CATCHABLE, 1), (0, "", ""))


@every_spawn
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGPIPE", "SIGKILL"])
def test_a_signal_with_its_default_action_is_the_status(how, name):
    def scenario(wrap):
        with subprocess.Popen(
            wrap(["sh", "-c", "echo; exec sleep 600"]), stdout=PIPE, **how
        ) as child:
            child.stdout.readline()
            child.send_signal(signal.Signals[name])
            return child.wait(), child.stdout.read()

    assert same(scenario) == (-signal.Signals[name], b"")


@pytest.mark.parametrize("how", [SPAWNS["group"], SPAWNS["session"]], ids=["group", "session"])
def test_int_to_the_group_of_its_pid_reaches_the_commands_children(how):
    """So Jupyter interrupts a cell that runs a program."""
    code = """if 1:
        import signal, subprocess
        signal.signal(signal.SIGINT, lambda *_: None)
        print(subprocess.call(["sh", "-c", "echo; exec sleep 600"]))
    """

    def scenario(wrap):
        with subprocess.Popen(wrap(python(code)), stdout=PIPE, **how) as child:
            child.stdout.readline()
            os.killpg(os.getpgid(child.pid), signal.SIGINT)
            return child.stdout.read(), child.wait()

    assert same(scenario) == (b"-2\n", 0)


@pytest.mark.parametrize("ending", ["exit 0", "exit 1", "exit 124", "exit 255", "kill -SEGV $$"])
def test_statuses(ending, tmp_path):
    def scenario(wrap):
        # The wrapper may dump core, and the command may not.
        script = 'ulimit -c "$(ulimit -Hc)"; exec "$@"'
        argv = wrap(["sh", "-c", f"ulimit -c 0; {ending}"])
        return subprocess.call(["sh", "-c", script, "sh", *argv], cwd=tmp_path)

    if "kill" in ending and MACOS:
        assert scenario(wrapped) == 128 + signal.SIGSEGV
    else:
        assert same(scenario) == (-signal.SIGSEGV if "kill" in ending else int(ending.split()[1]))
    assert os.listdir(tmp_path) == []


def deafen():
    for number in (signal.SIGHUP, signal.SIGCHLD, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGUSR1})


@pytest.mark.isolated
@pytest.mark.parametrize("prepare", [None, deafen, lambda: os.close(0), lambda: os.close(2)])
@pytest.mark.parametrize("restore_signals", [True, False])
def test_the_command_inherits_what_it_would_have(prepare, restore_signals):
    script = "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; env; pwd; umask"
    if MACOS:
        script = f"({script}) | grep -v -e '^200$' -e '^HERMES_PROCID_TAG_'"
    options = {"preexec_fn": prepare, "restore_signals": restore_signals, "umask": 0o27}
    for argv in (["bash", "-c", script], ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]):
        assert same(lambda wrap, argv: subprocess.check_output(wrap(argv), **options), argv)


def test_under_nohup_a_hangup_ends_nothing():
    def scenario(wrap):
        with Actor(["nohup", *wrap([])], process_group=0) as command:
            os.kill(command.popen.pid, signal.SIGHUP)
            os.killpg(command.popen.pid, signal.SIGHUP)
            return command("time.sleep(0.05)"), command.finish()

    assert same(scenario) == (None, (0, "", ""))


@pytest.mark.parametrize("fd", [1, 7, 250])
def test_a_pipe_reaches_eof_when_the_command_closes_it(fd):
    def scenario(wrap):
        reader, writer = os.pipe()
        argv = wrap(python(f"import os; os.close({fd}); os.read(0, 1)"))
        options = {"preexec_fn": lambda: os.dup2(writer, fd), "close_fds": False}
        with subprocess.Popen(argv, stdin=PIPE, **options) as child, open(reader) as pipe:
            os.close(writer)
            return pipe.read(), child.poll()

    assert same(scenario) == ("", None)


def test_a_script_without_a_first_line_is_run_by_the_shell(tmp_path):
    (script := tmp_path / "script").write_text("echo ran")
    script.chmod(0o755)
    assert same(lambda wrap: subprocess.check_output(["env", *wrap([str(script)])])) == b"ran\n"


@pytest.mark.isolated
@needs_program("timeout")
@pytest.mark.parametrize(
    ("options", "status"), [([], 124), (["-s", "KILL"], -9), (["--foreground"], 124)]
)
def test_a_stop_by_gnu_timeout(options, status):
    def scenario(wrap):
        done = subprocess.run(
            ["timeout", *options, "0.2", *wrap(["sleep", "600"])], capture_output=True
        )
        return done.returncode, done.stdout, done.stderr

    assert same(scenario) == (status, b"", b"")


def test_output_that_a_process_substitution_is_still_writing_is_whole(tmp_path):
    def scenario(wrap):
        script = "seq 1000 > >(sleep 0.3; gzip >out.gz)"
        subprocess.run(wrap(["bash", "-c", script]), cwd=tmp_path, capture_output=True)
        return gzip.decompress((tmp_path / "out.gz").read_bytes())

    assert same(scenario).endswith(b"999\n1000\n")


@every_spawn
def test_the_caller_sees_a_stop_and_a_continue(how):
    def scenario(wrap):
        with Actor(wrap([]), **how) as command:
            os.kill(command.pid, signal.SIGSTOP)
            stop = os.waitpid(command.popen.pid, os.WUNTRACED)[1]
            os.kill(command.pid, signal.SIGCONT)
            wait_until(lambda: state(psutil.Process(command.popen.pid)) != "stopped")
            return os.WSTOPSIG(stop), command.finish()

    assert same(scenario) == (signal.SIGSTOP, (0, "", ""))


@pytest.mark.parametrize("name", ["SIGSTOP", "SIGTSTP"])
def test_a_job_that_starts_a_group_late_and_stops_can_be_continued(name):
    """As an inner shell's `suspend`, and then `fg`."""

    def scenario(wrap):
        with Actor(wrap([]), process_group=0) as command:
            command("os.setpgid(0, 0)")
            command.start(f"os.killpg(0, signal.{name}); say('continued')")
            stop = os.waitpid(command.popen.pid, os.WUNTRACED)[1]
            os.killpg(command.popen.pid, signal.SIGCONT)
            return os.WSTOPSIG(stop), command.hear(), command.finish()

    assert same(scenario) == (signal.Signals[name], "continued", (0, "", ""))


STARTS_A_GROUP = """if 1:
    import os, time
    os.getsid(0) == os.getpid() or os.setpgid(0, 0)
    print(flush=True)
    time.sleep(600)
"""


@pytest.mark.parametrize("how", [SPAWNS["group"], SPAWNS["session"]], ids=["group", "session"])
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_job_that_starts_a_group_late_gets_the_groups_signals(how, name):
    def scenario(wrap):
        argv = wrap(["sh", "-c", 'sleep 0.3; exec "$@"', "sh", *python(STARTS_A_GROUP)])
        with subprocess.Popen(argv, stdout=PIPE, **how) as child:
            child.stdout.readline()
            os.killpg(child.pid, signal.Signals[name])
            return child.stdout.read(), child.wait()

    assert same(scenario) == (b"", -signal.Signals[name])


@pytest.mark.linux("real-time signals")
def test_a_burst_of_queued_signals_arrives_whole_and_so_does_a_later_term():
    code = """if 1:
        import signal as s
        s.pthread_sigmask(s.SIG_BLOCK, {s.SIGRTMIN, s.SIGTERM})
        print(flush=True)
        print(sum(s.sigwait({s.SIGRTMIN}) > 0 for _ in range(3000)), s.sigwait({s.SIGTERM}))
    """

    def scenario(wrap):
        with subprocess.Popen(wrap(python(code)), stdout=PIPE) as child:
            child.stdout.readline()
            for number in [signal.SIGRTMIN] * 3000 + [signal.SIGTERM]:
                os.kill(child.pid, number)
            return child.stdout.read()

    assert same(scenario) == b"3000 15\n"


def test_under_nohup_a_job_outlives_its_shell(follow):
    def scenario(wrap):
        argv = wrap(python("import os; print(os.getpid(), flush=True); print(input())"))
        script = 'exec 3<&0; nohup "$@" <&3 2>/dev/null & wait'
        with subprocess.Popen(["sh", "-c", script, "sh", *argv], stdin=PIPE, stdout=PIPE) as shell:
            follow(int(shell.stdout.readline()))
            shell.kill()
            shell.wait()
            time.sleep(0.2)
            return shell.communicate(b"alive\n")[0]

    assert scenario(list) == scenario(lambda argv: cli_run("--linger", 0, *argv)) == b"alive\n"


# On a terminal, under an interactive bash.

ECHOES = ["sh", "-c", "echo ready $$; while read line; do echo got:$line; done"]


def ready(terminal):
    return psutil.Process(int(terminal.expect(r"ready (\d+)\s")[1]))


def ctrl_c(shell, wrap):
    shell.enter(wrap(SLEEPS))
    ready(shell)
    shell.type(CTRL_C)
    return shell.status()


def ctrl_backslash(shell, wrap):
    shell.enter("ulimit -c 0;", wrap(SLEEPS))
    sleeper = ready(shell)
    # Where sh is bash, it ignores QUIT until its exec.
    wait_until(lambda: sleeper.name() == "sleep")
    shell.type(CTRL_BACKSLASH)
    return shell.status()


def ctrl_c_ends_a_loop(shell, wrap):
    shell.enter("for i in 1 2; do", wrap(SLEEPS), "; done")
    ready(shell)
    shell.type(CTRL_C)
    return shell.status()


def ctrl_c_in_a_repl(shell, wrap):
    shell.enter(wrap([PYTHON, "-ISq"]))
    shell.expect(">>> ")
    shell.enter("import time; print('asle' + 'ep'); [time.sleep(0.01) for _ in range(9999)]")
    shell.expect("asleep")
    shell.type(CTRL_C)
    shell.expect(r"(?s)KeyboardInterrupt.*>>> ")
    shell.enter("raise SystemExit(7)")
    return shell.status()


def ctrl_z_and_fg(shell, wrap, argv=ECHOES):
    shell.enter(wrap(argv))
    command, statuses = ready(shell), []
    for _ in range(2):
        shell.type("line\n")
        shell.expect("got:line")
        shell.type(CTRL_Z)
        statuses.append(shell.status())
        wait_until(lambda: state(command) == "stopped")
        shell.enter("fg")
        wait_until(lambda: state(command) != "stopped")
    shell.type(CTRL_C)
    return *statuses, shell.status()


def ctrl_z_and_bg(shell, wrap):
    shell.enter(wrap(SLEEPS))
    command = ready(shell)
    shell.type(CTRL_Z)
    shell.status()
    shell.enter("bg")
    shell.status()
    job = psutil.Process(shell.popen.pid).children()[0]
    wait_until(lambda: "stopped" not in (state(command), state(job)))
    shell.enter("kill %1; wait $!")
    return shell.status()


def a_read_in_the_background(shell, wrap):
    shell.enter(wrap(ECHOES), "& wait $!")
    stopped = shell.status()
    shell.enter("fg")
    shell.type("line\n")
    shell.expect("got:line")
    shell.type(CTRL_C)
    return stopped, shell.status()


def a_resize(shell, wrap):
    code = "import os, signal as s; s.signal(s.SIGWINCH, print); "
    code += "s.pthread_sigmask(s.SIG_BLOCK, [s.SIGWINCH]); print('ready', os.getpid()); "
    shell.enter(wrap(python(code + "s.sigwait([s.SIGWINCH]); print(os.get_terminal_size())")))
    ready(shell)
    shell.resize(33, 77)
    return shell.expect(r"columns=(\d+), lines=(\d+)").groups(), shell.status()


def a_password_prompt(shell, wrap):
    shell.enter(wrap(python("import getpass; print(getpass.getpass()[::-1])")), "</dev/null")
    shell.expect("Password: ")
    shell.type("secret\n")
    return shell.expect(r"(?s)(.*)terces")[1].strip(), shell.status()


def a_pager_further_down(shell, wrap):
    pager = ["sh", "-c", "head -1; read key </dev/tty; echo key:$key"]
    shell.enter(wrap(["sh", "-c", "echo ready $$; exec yes"]), "|", pager, "; (exit $PIPESTATUS)")
    ready(shell)
    shell.type("q\n")
    return shell.expect(r"key:(\w)\s")[1], shell.status()


def an_interactive_shell(shell, wrap):
    shell.enter(wrap(["bash", "--norc", "--noediting", "-i"]))
    shell.status()
    inner = ctrl_z_and_fg(shell, list)
    shell.enter("suspend")
    suspended = shell.status()
    shell.enter("fg")
    shell.status()
    shell.enter("exit 7")
    return inner, suspended, shell.status()


def a_command_that_starts_a_group(shell, wrap):
    """As GNU `timeout` does. At a prompt that changes nothing, since it leads its group already."""
    starter = python("import os, sys; os.setpgid(0, 0); os.execvp(sys.argv[1], sys.argv[1:])")
    return ctrl_z_and_fg(shell, wrap, starter + ECHOES)


def a_hangup(shell, wrap):
    # The child reports, since one that is only just forked would miss the hangup.
    script = 'trap "echo >hung-up; exit" HUP; sh -c "echo ready $$; exec sleep 600" & wait'
    shell.enter(wrap(["sh", "-c", script]))
    members = [ready(shell), *psutil.Process(shell.popen.pid).children(recursive=True)]
    trace = os.path.join(members[0].cwd(), "hung-up")
    shell.hang_up()
    wait_until(lambda: not any(map(state, members)))
    return os.remove(trace)


def under_a_python_caller_ctrl_c_reaches_both(shell, wrap):
    code = "import signal, subprocess, sys; signal.signal(2, lambda *_: print('cal' + 'ler'));"
    shell.enter(python(code + "sys.exit(-subprocess.call(sys.argv[1:]))", *wrap(SLEEPS)))
    ready(shell)
    shell.type(CTRL_C)
    return shell.expect("caller")[0], shell.status()


def under_a_python_caller_ctrl_z_stops_both(shell, wrap):
    caller = python("import subprocess, sys; subprocess.call(sys.argv[1:])")
    return ctrl_z_and_fg(shell, lambda argv: caller + wrap(argv))


STOPPED = 128 + getattr(signal, "SIGTSTP", 0)
AT_A_PROMPT = {
    ctrl_c: 130,
    ctrl_backslash: 131,
    ctrl_c_ends_a_loop: 130,
    ctrl_c_in_a_repl: 7,
    ctrl_z_and_fg: (STOPPED, STOPPED, 130),
    ctrl_z_and_bg: 143,
    a_read_in_the_background: (128 + 21, 130),
    a_resize: (("77", "33"), 0),
    a_password_prompt: ("", 0),
    a_pager_further_down: ("q", 141),
    an_interactive_shell: ((STOPPED, STOPPED, 130), 128 + getattr(signal, "SIGSTOP", 0), 7),
    a_command_that_starts_a_group: (STOPPED, STOPPED, 130),
    a_hangup: None,
    under_a_python_caller_ctrl_c_reaches_both: ("caller", 2),
    under_a_python_caller_ctrl_z_stops_both: (STOPPED, STOPPED, 130),
}


@pytest.mark.parametrize("scenario", AT_A_PROMPT, ids=lambda scenario: scenario.__name__)
def test_at_a_prompt(scenario, tmp_path):
    def in_a_shell(wrap):
        with Shell(cwd=tmp_path) as shell:
            return scenario(shell, wrap)

    assert same(in_a_shell) == AT_A_PROMPT[scenario]


@pytest.mark.isolated  # On a Mac, a session's leader cannot exit until its output has been read.
@pytest.mark.parametrize("caller", [[], ["sh", "-c", '"$@"; exit', "sh"]], ids=["leader", "below"])
def test_where_no_shell_would_continue_it_ctrl_z_stops_nothing(caller):
    """As under `ssh -t`, `docker run -it` and pexpect."""

    def scenario(wrap):
        with Terminal(caller + wrap(ECHOES)) as terminal:
            ready(terminal)
            terminal.type(CTRL_Z)
            terminal.expect(re.escape("^Z"))
            terminal.type("line\n")
            terminal.expect("got:line")
            terminal.type(CTRL_C)
            return terminal.popen.wait()

    # Repeated, since the wrapper's processes may still be changing groups when Ctrl+Z comes.
    assert {same(scenario) for _ in range(20)} == {-signal.SIGINT}


@pytest.mark.linux("PID namespaces")
def test_as_the_first_process_of_a_container(spawn):
    command = spawn([*CONTAINER, *wrapped([])])
    [init] = psutil.Process(command.popen.pid).children()
    orphan = command("int(subprocess.check_output(['sh', '-c', 'sleep 0.01 & echo $!']))")
    wait_until(lambda: not command(f"os.path.exists('/proc/{orphan}')"))
    init.terminate()
    command.popen.wait()
    assert command.finish() == (143, "", "")


@pytest.mark.parametrize("wrap", [contained, supervised])
def test_once_the_wrapper_is_killed_its_keeper_holds_no_stderr(wrap):
    closes = lambda argv: ["sh", "-c", 'exec "$@" 2>&-', "sh", *argv]  # noqa: E731
    wrapper = lambda argv: wrap(closes(argv), grace=FOREVER)  # noqa: E731
    with Family("a", "a/b=ignore", wrap=wrapper, stderr=PIPE) as family:
        family.popen.kill()
        assert family.popen.stderr.read() == b""
        assert "a/b" in family.living()
