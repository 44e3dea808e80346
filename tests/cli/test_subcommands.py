"""The command line, as the native executable and as `python -m hermes_procid`."""

import errno
import importlib.metadata
import json
import os
import re
import signal
import subprocess
import sys
import sysconfig

import pytest

from hermes_procid import check, process_marker, stable_start_time
from hermes_procid.testing import stale_marker
from support import seccomp
from support.commands import captured
from support.family import Family, ample_grace
from support.forks import Decoy, in_fork
from support.kernels import RESTRICTIONS, contained, every_kernel, kernel  # noqa: F401
from support.namespaces import CONTAINER, mount

pytestmark = contained

EXECUTABLE = [os.path.join(sysconfig.get_path("scripts"), "hermes-procid")]
MODULE = [sys.executable, "-m", "hermes_procid"]
COMMANDS = ["marker", "check", "signal", "kill", "run", "supervise", "doctor"]

both_forms = pytest.mark.parametrize("form", [EXECUTABLE, MODULE], ids=["executable", "module"])


def cli(*words, form=EXECUTABLE):
    return captured([*form, *map(str, words)])


@both_forms
def test_version(form):
    version = importlib.metadata.version("hermes-procid")
    assert cli("--version", form=form) == (0, f"hermes-procid {version}\n", "")


@both_forms
def test_help_names_every_command(form):
    status, stdout, stderr = cli("--help", form=form)
    assert (status, stderr) == (0, "")
    assert all(name in stdout for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name):
    status, stdout, stderr = cli(name, "--help")
    assert (status, stderr) == (0, "") and cli("help", name)[1] == stdout
    assert set(re.findall(r"hermes-procid (\w+)", stdout)) == {name} and "Exit status" in stdout
    assert f"hermes-procid {name} --help" in cli(name, "--colour")[2]


@pytest.mark.parametrize(
    "line",
    ["{}", "marker {}", "check {}", "check --{}", "signal {} 1 2", "run --grace {} x", "doctor {}"],
)
def test_a_long_word_is_shortened_in_the_message(line):
    message = cli(*line.format("x" * 20_000).split())[2]
    assert "x...x" in message and len(message) < 400


BAD_USAGE = [
    "",
    "dance",
    "--colour",
    "marker",
    "marker one",
    "marker 0",
    "marker -1",
    "marker 4294967301",
    "marker 1 2",
    "check 1",
    "check 1 marker extra",
    "check 1 marker --witness",
    "kill 1",
    "kill 1 marker --grace soon",
    "kill 1 marker --grace -1",
    "kill 1 marker --json",
    "signal",
    "signal TERM",
    "signal 1 marker",
    "signal 0 1 marker",
    "signal NOPE 1 marker",
    "doctor now",
]


@pytest.mark.parametrize("line", BAD_USAGE)
def test_bad_usage_gives_2_and_a_message_on_stderr(line):
    status, stdout, stderr = cli(*line.split())
    assert (status, stdout) == (2, "") and stderr


@both_forms
def test_marker_prints_one_that_python_accepts(sleeper, form):
    status, stdout, stderr = cli("marker", sleeper.pid, form=form)
    assert (status, stderr, stdout.count("\n")) == (0, "", 1)
    assert check(sleeper.pid, stdout).reason == "match"


@both_forms
def test_marker_of_an_ended_process_prints_nothing(zombie, form):
    assert cli("marker", zombie.pid, form=form)[:2] == (1, "")
    zombie.wait()
    assert cli("marker", zombie.pid, form=form)[:2] == (1, "")


@pytest.mark.linux("/proc")
def test_marker_gives_3_where_the_system_will_not_say(sleeper):
    RESTRICTIONS["no_pidfd"]()
    mount("tmpfs", "/proc")
    assert cli("marker", sleeper.pid)[:2] == (3, "")


# For each reason: how to come by such a marker for a live PID, and the status of `check`.
RECORDS = {
    "match": (process_marker, 0),
    "start_time_match": (stable_start_time, 0),
    "reused": (lambda pid: stale_marker(pid, "reused"), 1),
    "rebooted": (lambda pid: stale_marker(pid, "rebooted"), 1),
    "other_namespace": (lambda pid: stale_marker(pid, "other_namespace"), 3),
    "other_system": (lambda pid: stale_marker(pid, "other_system"), 3),
    "no_marker": (lambda pid: "", 3),
    "bad_marker": (lambda pid: 'a "quoted" \\ mess\n', 3),
}


@pytest.mark.parametrize("reason", RECORDS)
def test_check_gives_the_librarys_verdict(sleeper, reason):
    make, expected = RECORDS[reason]
    verdict = check(sleeper.pid, marker := make(sleeper.pid))
    state = {0: "alive", 1: "gone", 3: "unknown"}[expected]

    status, stdout, stderr = cli("check", sleeper.pid, marker)
    assert (status, stderr) == (expected, "")
    assert state in stdout and str(verdict) in stdout

    status, stdout, stderr = cli("check", sleeper.pid, marker, "--json")
    assert (status, stderr) == (expected, "")
    flags = {name: name == state for name in ("alive", "gone", "unknown")}
    assert json.loads(stdout) == {"state": state, "reason": reason, "message": str(verdict)} | flags


@both_forms
def test_check_follows_a_process_to_its_end(sleeper, form):
    marker = process_marker(sleeper.pid)
    assert cli("check", sleeper.pid, marker, form=form)[0] == 0
    sleeper.kill()
    sleeper.wait()
    assert cli("check", sleeper.pid, marker, form=form)[0] == 1


@pytest.mark.parametrize("pid", ["0", "-1", "null", "", "4294967301"])
def test_check_takes_any_pid_from_a_record(pid):
    status, stdout, _ = cli("check", pid, process_marker(), "--json")
    assert (status, json.loads(stdout)["reason"]) == (3, "invalid_pid")


@pytest.mark.posix("arguments that are bytes")
def test_check_takes_bytes_that_are_no_text():
    assert cli("check", os.getpid(), "\udcff")[0] == 3


def test_a_closed_stdout_does_not_change_the_answer():
    """A crash would give a status of its own, and 1 would read as gone."""
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as stdout:
        argv = [*EXECUTABLE, "check", str(os.getpid()), process_marker()]
        assert subprocess.call(argv, stdout=stdout) in (0, -13)


@pytest.mark.linux("the witness")
def test_check_asks_the_witness(spawn, tmp_path):
    witness = tmp_path / "witness \udcff"
    neighbour = spawn(CONTAINER)
    record = neighbour.pid, neighbour("hp.process_marker(witness=path)", path=str(witness))
    assert cli("check", *record)[0] == 3
    assert cli("check", *record, "--witness", witness)[0] == 0
    assert cli("kill", *record)[0] == 3
    neighbour.finish()
    assert cli("check", "--witness", witness, *record)[0] == 1


@every_kernel
@both_forms
def test_kill_ends_the_tree_and_may_be_repeated(form):
    with Family("a", "a/b", "a/b/c") as family:
        words = ["kill", family["a/b"], process_marker(family["a/b"])]
        assert cli(*words, form=form)[0] == 0
        assert family.living() == ["a"]
        assert cli(*words, form=form)[0] == 0


@pytest.mark.posix("handlers of TERM")
def test_kill_sends_term_and_then_kill():
    with Family("a=note") as family:
        marker = process_marker(family["a"])
        assert cli("kill", family["a"], marker, "--grace", ample_grace())[0] == 0
        assert (family.drain(), family.popen.wait()) == (["a"], -9)


@pytest.mark.parametrize("reason", [reason for reason in RECORDS if reason != "match"])
def test_kill_acts_on_nothing_but_a_match(actor, reason):
    make, status = RECORDS[reason]
    assert cli("kill", actor.pid, make(actor.pid))[0] == (0 if status == 1 else 3)
    assert actor.finish() == (0, "", "")


@pytest.mark.isolated
def test_kill_gives_1_and_names_the_survivors(sleeper):
    def kill_without_permission():
        seccomp.refuse("kill", errno.EPERM)
        seccomp.refuse("pidfd_send_signal", errno.EPERM)
        return cli("kill", sleeper.pid, process_marker(sleeper.pid), "--grace", 0)

    status, stdout, stderr = in_fork(kill_without_permission)
    assert status == 1 and str(sleeper.pid) in stdout + stderr


@both_forms
def test_supervise_passes_on_the_streams_and_the_status(form):
    server = [sys.executable, "-c", "print('ran'); raise SystemExit(7)"]
    assert cli("supervise", "--", *server, form=form) == (7, "ran\n", "")


@both_forms
def test_doctor_says_the_same_in_words_and_in_json(form):
    status, stdout, stderr = cli("doctor", "--json", form=form)
    report = json.loads(stdout)
    assert (status, stderr) == (0, "")
    assert report["version"] == importlib.metadata.version("hermes-procid")
    assert report["os"] == {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux")

    status, text, stderr = cli("doctor", form=form)
    assert (status, stderr) == (0, "") and report["features"]
    for name, feature in report["features"].items():
        assert name in text and feature["without"]
        assert (feature["without"] in text) is not feature["available"]


@pytest.mark.linux("pidfds and `children` files")
@pytest.mark.parametrize("name", ["pidfd", "children_files"])
def test_doctor_notices_what_is_missing(name):
    def available():
        return json.loads(cli("doctor", "--json")[1])["features"][name]["available"]

    assert available()
    RESTRICTIONS[f"no_{name}"]()
    assert not available()


@pytest.mark.posix("signals")
@pytest.mark.parametrize("reason", RECORDS)
def test_signal_sends_one_signal_and_only_on_a_match(reason):
    record, status = RECORDS[reason]
    with Decoy() as decoy:
        expected = (0, [signal.SIGHUP]) if reason == "match" else (status or 3, [])
        assert (cli("signal", "hup", decoy.pid, record(decoy.pid))[0], decoy.signals()) == expected


def test_signal_takes_a_marker_alone(sleeper):
    marker = process_marker(sleeper.pid)
    assert cli("signal", "SIGTERM", marker) == (0, "", "") and sleeper.wait() != 0
    assert cli("signal", 15, marker)[0] == 1
