"""What `supervise` passes on to its command, and how it meets a failure of its own."""

import os
import signal
import subprocess
from subprocess import PIPE

import psutil
import pytest

from hermes_procid import supervised
from support import seccomp
from support.commands import python
from support.family import Family, state, wait_until
from support.kernels import contained
from support.terminal import CTRL_Z, Shell

pytestmark = [pytest.mark.posix("signals"), contained]


@pytest.mark.parametrize(
    "name", ["SIGUSR1", "SIGUSR2", "SIGQUIT", "SIGALRM", "SIGWINCH", "SIGPIPE"]
)
def test_other_signals_reach_the_command_and_end_nothing(spawn, name):
    server, number = spawn(supervised(["x"])[:-1]), signal.Signals[name]
    server("signal.pthread_sigmask(signal.SIG_BLOCK, {number}); None", number=number.value)
    server("signal.signal(number, print); None")  # macOS discards what is ignored, even if blocked.
    server.popen.send_signal(number)
    assert server("int(signal.sigwait({number}))") == number
    assert server.finish() == (0, "", "")


def test_a_signal_that_the_caller_ignores_is_not_passed_on(spawn):
    server = spawn(
        supervised(["x"])[:-1], preexec_fn=lambda: signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    )
    server("signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2}); None")
    server.popen.send_signal(signal.SIGUSR1)
    server.popen.send_signal(signal.SIGUSR2)
    server("signal.sigwait({signal.SIGUSR2}); None")
    assert server.finish() == (0, "", "")


def test_ctrl_z_stops_the_command_and_the_shell_gets_the_next_lines():
    with Shell() as shell:
        shell.enter(
            supervised(
                ["sh", "-c", "echo ready $$; exec sed -u s/^/got:/"], parent_pid=shell.popen.pid
            )
        )
        server = psutil.Process(int(shell.expect(r"ready (\d+)\s")[1]))
        shell.type(CTRL_Z)
        assert shell.status() == 128 + signal.SIGTSTP
        wait_until(lambda: state(server) == "stopped")
        for number in range(10):
            shell.enter(f"(exit {number})")
            assert shell.status() == number
        shell.enter("fg")
        wait_until(lambda: state(server) != "stopped")
        shell.type("more\n")
        shell.expect("got:more")


def test_tstp_to_an_orphaned_group_leaves_nothing_stopped(spawn):
    server = spawn(supervised(["x"])[:-1], start_new_session=True)
    server("signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCONT}); None")
    server.popen.send_signal(signal.SIGTSTP)
    server("signal.sigwait({signal.SIGCONT}); None")
    assert server.finish() == (0, "", "")


def test_a_passed_pipe_reaches_eof_when_the_command_closes_it():
    reader, writer = os.pipe()
    argv = supervised(python(f"import os; os.close({writer}); os.read(0, 1)"))
    with subprocess.Popen(argv, stdin=subprocess.PIPE, pass_fds=[writer]) as supervisor:
        os.close(writer)
        with open(reader) as pipe:
            assert (pipe.read(), supervisor.poll()) == ("", None)


def starve(family):
    """Leave the keeper no descriptor. Returns the function that gives them back."""
    keeper = psutil.Process(family["a"]).parent()
    limits = keeper.rlimit(psutil.RLIMIT_NOFILE)
    keeper.rlimit(psutil.RLIMIT_NOFILE, (3, limits[1]))
    return lambda: keeper.rlimit(psutil.RLIMIT_NOFILE, limits)


@pytest.mark.linux("a descriptor for each look at a process")
def test_a_shortage_that_passes_leaves_no_survivor_and_sends_term_once():
    members = ["a=note,listen", "a/b=polite,setsid"]
    with Family(*members, wrap=lambda argv: supervised(argv, grace=600), stderr=PIPE) as family:
        relieve = starve(family)
        family.popen.terminate()
        assert family.hear() == ("a", "term")
        relieve()
        assert family.hear() == ("a/b", "term")
        family.tell(0)
        assert (family.drain(), family.popen.stderr.read()) == (["a", "a/b"], b"")


@pytest.mark.linux("a descriptor for each look at a process")
@pytest.mark.slow
def test_a_shortage_that_lasts_is_named_on_stderr():
    with Family(
        "a", "a/b=setsid", wrap=lambda argv: supervised(argv, grace=0), stderr=PIPE
    ) as family:
        starve(family)
        family.popen.terminate()
        assert b"(os error 24)" in family.popen.stderr.readline()
        assert (family.popen.wait(), family.living()) == (143, ["a/b"])


@pytest.mark.linux("a subreaper, which need not stop a fast forker")
def test_the_supervisor_stops_nobody():
    seccomp.forbid("pidfd_send_signal", second_argument=signal.SIGSTOP)
    members = ["a=breed", "a/b=breed,ignore"]
    with Family(*members, wrap=lambda argv: supervised(argv, grace=0.05)) as family:
        wait_until(lambda: len(psutil.Process(family["a/b"]).children()) > 3)
        # With the front dead, nothing would make up for a keeper that the filter kills.
        family.popen.kill()
        wait_until(lambda: not family.living(), 20)
        assert family.drain() == []
