"""Sandboxes that refuse system calls. The trials are in tests/support/sandboxed.py."""

import errno
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import support
from hermes_procid import _executable
from support import namespaces, seccomp
from support.commands import needs_program
from support.systems import hide

pytestmark = [pytest.mark.linux("seccomp"), pytest.mark.isolated]

# A filter can tell these calls' commands apart, which are in that argument.
MULTIPLEXERS = {"prctl": "first_argument", "fcntl": "second_argument", "ioctl": "second_argument"}
CALL = re.compile(r"^\d+ +\[ *(\d+)\] (\w+)\((\w*)(?:, (\w*))?", re.MULTILINE)


def run_trials(folder, set_up, prefix=()):
    """What support.sandboxed prints. Its stderr is a file, since what it leaves may hold it."""
    folder.mkdir()
    argv = [*prefix, sys.executable, "-m", "support.sandboxed", folder, set_up]
    with open(folder / "stdout", "w+") as stdout, open(folder / "stderr", "w+") as stderr:
        tests = Path(support.__file__).parents[1]
        status = subprocess.call(argv, cwd=tests, stdout=stdout, stderr=stderr)
    if status:
        return {"all": f"WRONG: status {status}: {(folder / 'stderr').read_text()[-1500:]}"}
    return json.loads((folder / "stdout").read_text() or "{}")


def traced_calls(folder, set_up):
    """The name of each system call that is made, with the arguments for `seccomp.refuse`."""
    trace = folder.with_suffix(".trace")
    strace = ["strace", "--follow-forks", "--syscall-number", "--raw=all", "--output", trace]
    results = run_trials(folder, set_up, strace)
    assert set(results.values()) <= {"right"}, results
    calls = {}
    for number, name, first, second in CALL.findall(trace.read_text()):
        if argument := MULTIPLEXERS.get(name):
            command = first if argument == "first_argument" else second
            calls[f"{name}({command})"] = f"{number}, {errno.EPERM}, {argument}={command}"
        else:
            calls[name] = f"{number}, {errno.EPERM}"
    return calls


def missing_features(restrict):
    answer = subprocess.check_output([_executable(), "doctor", "--json"], preexec_fn=restrict)
    return {name for name, it in json.loads(answer)["features"].items() if not it["available"]}


@pytest.mark.slow
@needs_program("strace")
def test_each_call_that_subprocess_does_not_make_may_be_refused(tmp_path):
    ours, plain = traced_calls(tmp_path / "ours", ""), traced_calls(tmp_path / "plain", "plain")
    names = sorted(ours.keys() - plain.keys())
    assert {"pidfd_open", "socketpair", "prctl(0x24)"} <= set(names)

    def wrong_results(name):
        results = run_trials(tmp_path / name, f"seccomp.refuse({ours[name]})")
        return [f"{name}: {trial}: {it}" for trial, it in results.items() if "WRONG" in it]

    with ThreadPoolExecutor(4) as pool:
        wrong = [line for lines in pool.map(wrong_results, names) for line in lines]
    assert not wrong, "\n".join(wrong)


def without_dev_fd():
    """Leave only the devices in /dev, and none of its links."""
    whole = Path(namespaces.scratch(), "dev")
    whole.mkdir()
    namespaces.bind("/dev", whole)
    hide("/dev")
    for name in ("null", "zero", "urandom"):
        Path("/dev", name).touch()
        namespaces.bind(whole / name, f"/dev/{name}")


@pytest.mark.parametrize(
    ("sandbox", "weaker"),
    [("as_codex", {"channel"}), ("as_lambda", {"subreaper", "death_signal"})],
)
def test_all_is_right_in_a_known_sandbox_and_doctor_names_what_is_weaker(tmp_path, sandbox, weaker):
    if sandbox == "as_lambda":
        without_dev_fd()
    results = run_trials(tmp_path / "trials", f"seccomp.{sandbox}()")
    assert {trial: result for trial, result in results.items() if result != "right"} == {}
    assert missing_features(getattr(seccomp, sandbox)) == missing_features(None) | weaker


@pytest.mark.parametrize("hidden", ["/dev/fd", "/proc"])
def test_the_wrapper_lets_go_of_a_high_descriptor_that_it_cannot_list(hidden):
    import resource

    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    without_dev_fd() if hidden == "/dev/fd" else hide("/proc")
    reader, writer = os.pipe()
    os.dup2(writer, 1500), os.close(writer)
    argv = [_executable(), "run", "--no-owner", "--", "bash", "-c", "exec 1500>&-; read line"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, pass_fds=[1500]) as wrapper:
        os.close(1500)
        assert (os.read(reader, 1), wrapper.poll()) == (b"", None)
