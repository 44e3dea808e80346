"""The executable acts alike with glibc and with musl, which the released Linux wheels hold."""

import errno
import signal
import subprocess
import sys

import pytest

import hermes_procid as hp

pytestmark = pytest.mark.linux("the C library")

REPORT_SIGNAL = """if True:
    import signal
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    print(flush=True)
    print(int(signal.sigwait(signal.valid_signals())))
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    """It has no `#!` line, and is on PATH behind a file of its name that is not executable."""
    for folder, mode in {"first": 0o644, "second": 0o755}.items():
        (tmp_path / folder).mkdir()
        (path := tmp_path / folder / "script").write_text('echo "$0" "$@"; exit 7\n')
        path.chmod(mode)
    monkeypatch.setenv("PATH", f"{tmp_path}/missing:{tmp_path}/first:{tmp_path}/second:/usr/bin")
    return path


@pytest.mark.parametrize("wrap", [hp.contained, hp.supervised])
@pytest.mark.parametrize("name", ["script", "second/script", "first/script", "missing", ""])
def test_a_wrapper_finds_and_runs_a_command_as_a_shell_does(wrap, name, script, tmp_path):
    def result(argv):
        done = subprocess.run(argv, capture_output=True, cwd=tmp_path)
        return done.returncode, done.stdout

    command = [name, "a b", ""]
    assert result(wrap(command)) == result(["/bin/sh", "-c", '"$@"', "sh", *command])


def test_a_cleanup_may_be_a_script_without_a_first_line(script):
    assert hp.run(["/bin/true"], cleanup=["script"]).outcome.cleanup_returncode == 7


def test_run_refuses_such_a_script_as_subprocess_does(script):
    for run in (subprocess.run, hp.run):
        with pytest.raises(OSError) as raised:
            run([script])
        assert raised.value.errno == errno.ENOEXEC


@pytest.mark.parametrize(("name", "offset"), [("RTMIN", 0), ("sigrtmin+3", 3)])
def test_a_real_time_signal_has_the_number_that_the_machines_programs_give_it(name, offset):
    executable = hp.contained(["true"])[0]
    with subprocess.Popen([sys.executable, "-c", REPORT_SIGNAL], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        subprocess.run([executable, "signal", name, hp.process_marker(child.pid)], check=True)
        assert int(child.stdout.read()) == signal.SIGRTMIN + offset


@pytest.mark.parametrize("number", [32, 33, 34, 35])
def test_the_wrapper_passes_on_and_dies_of_the_signals_that_a_c_library_reserves(number):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(hp.contained(["cat"]), **pipes) as wrapper:
        wrapper.stdin.write(b"?")
        assert wrapper.stdout.read(1) == b"?"
        wrapper.send_signal(number)
        assert wrapper.wait() == -number


def test_the_command_inherits_that_the_first_real_time_signal_is_ignored_or_blocked():
    def prepare():
        signal.signal(signal.SIGRTMIN, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGRTMIN})

    command = ["grep", "^Sig[BI]", "/proc/self/status"]
    plain = subprocess.check_output(command, preexec_fn=prepare)
    assert subprocess.check_output(hp.contained(command), preexec_fn=prepare) == plain
