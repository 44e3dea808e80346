"""Each difference that the generated comparison has found, in a few lines beside `subprocess`."""

import functools
import os
import select
import signal
import subprocess
from subprocess import DEVNULL, PIPE

import psutil
import pytest

import hermes_procid as hp
from support.commands import SLEEPS, beside_subprocess, python, run_python
from support.waiting import PATIENCE, wait_until

pytestmark = pytest.mark.posix("a POSIX shell")


class Contained(subprocess.Popen):
    def __init__(self, argv, **keywords):
        super().__init__(hp.contained(argv), **keywords)


every_popen = pytest.mark.parametrize("popen", [subprocess.Popen, hp.Popen, Contained])


def reaches_eof(fd):
    while select.select([fd], [], [], PATIENCE)[0]:
        try:
            if not os.read(fd, 4096):
                return True
        except OSError:  # Linux reports the EOF of a pty so.
            return True
    return False


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.isolated
def test_stopping_a_command_spares_the_next_one_in_its_pipeline():
    script = "trap '' TERM; sleep 600 & echo; wait"
    with hp.Popen(["sh", "-c", script], stdout=PIPE, process_group=0) as first:
        first.stdout.readline()
        with subprocess.Popen(["cat"], stdin=PIPE, stdout=PIPE, process_group=first.pid) as second:
            first.stop(0)
            assert second.communicate(b"alive") == (b"alive", None)


@every_popen
def test_a_pty_reaches_eof_beside_a_daemon_that_has_closed_its_streams(popen, follow, tmp_path):
    code = """if True:
        import subprocess, sys
        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        daemon = subprocess.Popen(["sleep", "600"], start_new_session=True, **quiet)
        open(sys.argv[1], "w").write(str(daemon.pid))
    """
    master, slave = os.openpty()
    with (
        open(master, "rb"),
        popen(python(code, tmp_path / "pid"), stdout=slave, stderr=slave) as it,
    ):
        os.close(slave)
        assert it.wait() == 0
        daemon = follow(int((tmp_path / "pid").read_text()))
        assert reaches_eof(master) and not has_ended(daemon.pid)


@beside_subprocess
def test_a_pipe_reaches_eof_when_the_command_closes_its_stderr(module):
    reader, writer = os.pipe()
    with open(reader, "rb"), module.Popen("exec cat 2>&-", shell=True, stdin=PIPE, stderr=writer):
        os.close(writer)
        assert reaches_eof(reader)


@beside_subprocess
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_dropping_the_popen_of_an_ended_command_closes_its_pipes(module):
    reader, writer = os.pipe()
    # The leftover holds `writer` until SIGPIPE ends it.
    child = module.Popen("yes &", shell=True, stdout=PIPE, stderr=writer)
    os.close(writer)
    with open(reader, "rb"):
        wait_until(functools.partial(has_ended, child.pid))
        del child
        assert reaches_eof(reader)


@pytest.mark.isolated
@every_popen
def test_a_folder_can_be_unmounted_once_the_command_has_left_it(popen, tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "none", tmp_path], check=True)
    with popen(["sh", "-c", "cd /; exec cat"], stdin=PIPE, cwd=tmp_path):
        wait_until(lambda: subprocess.call(["umount", tmp_path], stderr=DEVNULL) == 0)


@pytest.mark.isolated
@pytest.mark.linux("PR_SET_PDEATHSIG")
@pytest.mark.parametrize("preexec_fn", [None, os.getpid])
@pytest.mark.parametrize("popen", [hp.Popen, Contained])
def test_the_command_dies_with_all_of_its_supervisor(popen, preexec_fn):
    with popen(SLEEPS, stdout=PIPE, preexec_fn=preexec_fn) as child:
        command = psutil.Process(int(child.stdout.readline().split()[1]))
        ours = [each for each in psutil.Process().children(recursive=True) if each != command]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in ours:
                process.send_signal(number)
        wait_until(lambda: has_ended(command.pid))


@pytest.mark.isolated
@beside_subprocess
def test_interrupts_of_the_callers_group_make_no_start_fail(module):
    code = f"""
        import os, signal, time, {module.__name__} as module
        os.setsid()
        signal.signal(signal.SIGINT, lambda *_: None)
        caller = os.getpid()
        if os.fork() == 0:
            while os.getppid() == caller:
                os.killpg(0, signal.SIGINT)
                time.sleep(0.0005)
            os._exit(0)
        statuses = {{module.call(["true"]) for _ in range(40)}}
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        print(statuses <= {{0, -signal.SIGINT}})
    """
    assert run_python(code) == (0, "True\n", "")


@pytest.mark.isolated
@pytest.mark.linux("PID namespaces")
@beside_subprocess
def test_pid_names_no_stranger_after_the_caller_has_unshared(module):
    code = f"""
        import ctypes, subprocess, {module.__name__} as module
        assert ctypes.CDLL(None).unshare(0x20000000) == 0
        try:
            child = module.Popen(["cat"], stdin=subprocess.PIPE)
        except OSError:
            print("refused")
        else:
            print(open(f"/proc/{{child.pid}}/comm").read(), end="")
            child.communicate()
    """
    assert run_python(code) == (0, "refused\n" if module is hp else "cat\n", "")


def test_asyncio_gets_the_status_through_an_assigned_partial():
    code = """
        import asyncio, functools, subprocess, hermes_procid
        subprocess.Popen = functools.partial(hermes_procid.Popen, leftovers="end")
        async def main():
            print(await (await asyncio.create_subprocess_shell("exit 7")).wait())
        asyncio.run(main())
    """
    assert run_python(code) == (0, "7\n", "")


@pytest.mark.linux("RLIMIT_AS")
@beside_subprocess
def test_captured_output_is_not_in_memory_twice(module):
    code = f"""
        import resource, {module.__name__} as module
        module.check_output(["true"])
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 50_000_000,) * 2)
        print(len(module.check_output(["head", "-c", "30000000", "/dev/zero"])))
    """
    assert run_python(code) == (0, "30000000\n", "")


@beside_subprocess
@pytest.mark.parametrize(
    ("script", "outputs"),
    [("echo hi; exec 2>&-", (b"hi\n", b"")), ("echo hi; exec >&- 2>&-", (None, None))],
)
def test_the_error_of_communicate_tells_which_pipes_have_ended(module, script, outputs):
    with module.Popen(f"{script} sleep 600", shell=True, stdout=PIPE, stderr=PIPE) as child:
        wait_until(lambda: psutil.Process(child.pid).name() == "sleep")
        with pytest.raises(subprocess.TimeoutExpired) as raised:
            child.communicate(timeout=1)
        child.kill()
        assert (raised.value.stdout, raised.value.stderr) == outputs
        assert child.communicate() == (b"hi\n", b"")
