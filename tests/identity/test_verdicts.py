"""Start times, markers and verdicts of real processes."""

import errno
import json
import os
import re
import select
import signal
import subprocess
import sys
import threading
from pathlib import Path
from subprocess import DEVNULL, PIPE

import psutil
import pytest

import hermes_procid as hp
from hermes_procid._native import _marker_parts
from hermes_procid.testing import stale_marker
from support import libc, seccomp
from support.forks import in_fork
from support.kernels import contained
from support.namespaces import shift_btime
from support.systems import has_pidfs
from support.target import LINUX
from support.waiting import wait_until

IDENTIFIERS = pytest.mark.parametrize("identify", [hp.stable_start_time, hp.process_marker])
NO_SUCH_PID = 2**31 - 4  # In range everywhere, and beyond what any system hands out.


@pytest.fixture
def thread_id():
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    yield thread.native_id
    done.set()
    thread.join()


def test_start_time_is_the_kernels_own(sleeper):
    start = hp.stable_start_time(sleeper.pid)
    assert type(start) is int
    if LINUX:
        stat = Path(f"/proc/{sleeper.pid}/stat").read_text()
        assert start == int(stat.rpartition(")")[2].split()[19])
    else:
        assert start == round(psutil.Process(sleeper.pid).create_time() * 100)


def test_marker_is_short_plain_text_and_never_a_number(sleeper, tmp_path):
    markers = [hp.process_marker(sleeper.pid), hp.process_marker(witness=tmp_path / "witness")]
    for marker in markers:
        assert re.fullmatch(r"[A-Za-z][A-Za-z0-9._-]{0,254}[A-Za-z]", marker)
        with pytest.raises(ValueError):
            float(marker)


def test_marker_survives_json_argv_and_the_environment(spawn):
    marker = json.loads(json.dumps(hp.process_marker()))
    other = spawn(env={"MARKER": marker})
    echo = "[sys.executable, '-c', 'import sys; print(sys.argv[1])', os.environ['MARKER']]"
    code = f"hp.check(pid, subprocess.check_output({echo}, input=b'')).reason"
    assert other(code, pid=os.getpid()) == "match"


def test_marker_defaults_to_this_process():
    for marker in (hp.process_marker(), hp.process_marker(None), hp.process_marker(os.getpid())):
        assert hp.check(os.getpid(), marker).reason == "match"


def test_a_process_and_its_observer_agree(actor):
    assert hp.is_same_process(actor.pid, actor("hp.process_marker()"))
    assert actor("hp.is_same_process(os.getpid(), m)", m=hp.process_marker(actor.pid))
    assert actor("hp.stable_start_time(os.getpid())") == hp.stable_start_time(actor.pid)


@pytest.mark.linux("pidfds")
def test_marker_holds_the_namespace_and_the_pidfs_inode(sleeper):
    parts = _marker_parts(hp.process_marker(sleeper.pid))
    assert parts["pid"] == sleeper.pid
    assert parts["namespace"] == int(os.readlink("/proc/self/ns/pid")[5:-1])
    if has_pidfs():
        with open(libc.pidfd_open(sleeper.pid), "rb", buffering=0) as pidfd:
            assert parts["unique"] == os.fstat(pidfd.fileno()).st_ino
    else:
        assert parts["unique"] is None


@IDENTIFIERS
def test_no_identity_for_a_missing_process_or_a_zombie(identify, zombie):
    for pid in (NO_SUCH_PID, zombie.pid):
        with pytest.raises(ProcessLookupError, match=str(pid)):
            identify(pid)


@IDENTIFIERS
@pytest.mark.parametrize("pid", [0, -1, 2**32 + 5, 2**64 + 5, -(2**70)])
def test_no_identity_for_an_impossible_pid(identify, pid):
    with pytest.raises(ValueError, match=str(pid)):
        identify(pid)


@pytest.mark.linux("threads that have PIDs")
@IDENTIFIERS
def test_no_identity_for_a_thread(identify, thread_id):
    with pytest.raises(ProcessLookupError, match=str(thread_id)):
        identify(thread_id)


def has_boot_id():
    return hp._native._marker_parts(hp.process_marker())["boot"] is not None


def test_each_reason_has_its_state_and_predicates(sleeper, zombie):
    pid, marker = sleeper.pid, hp.process_marker(sleeper.pid)
    rows = [
        ("unknown", "invalid_pid", 0, marker),
        ("unknown", "bad_marker", pid, hp.process_marker()),
        ("unknown", "other_system", pid, stale_marker(pid, "other_system")),
        ("unknown", "other_namespace", pid, stale_marker(pid, "other_namespace")),
        ("gone", "exited", zombie.pid, None),
        ("unknown", "no_marker", pid, None),
        ("gone", "reused", pid, stale_marker(pid, "reused")),
        ("alive", "match", pid, marker),
        ("alive", "start_time_match", pid, hp.stable_start_time(pid)),
    ]
    if has_boot_id():
        rows.append(("gone", "rebooted", pid, stale_marker(pid, "rebooted")))
    for state, reason, *record in rows:
        verdict = hp.check(*record)
        assert isinstance(verdict, hp.Verdict)
        assert verdict.reason == reason
        for name in ("alive", "gone", "unknown"):
            assert getattr(verdict, name) is (name == state)
        assert hp.is_same_process(*record) is verdict.alive
        assert hp.is_gone(*record) is verdict.gone
        assert re.fullmatch(r"\S+( \S+){3,}", str(verdict))
        assert reason in repr(verdict)
        with pytest.raises(TypeError):
            bool(verdict)


def test_the_first_row_that_applies_decides(sleeper):
    pid, marker = sleeper.pid, hp.process_marker(sleeper.pid)
    reasons = ["other_system", "other_namespace"] + ["rebooted"] * has_boot_id()
    foreign = {why: stale_marker(pid, why) for why in reasons}
    reused = stale_marker(pid, "reused")
    sleeper.kill()
    sleeper.wait()
    assert hp.check(-1, "damaged").reason == "invalid_pid"
    assert hp.check(pid, marker[:-1]).reason == "bad_marker"
    assert hp.check(os.getpid(), foreign[reasons[-1]]).reason == "bad_marker"
    for reason, record in foreign.items():
        assert hp.check(pid, record).reason == reason
    for record in (marker, reused, None, "", 0, 12345):
        assert hp.check(pid, record).reason == "exited"


@pytest.mark.parametrize("nothing", [None, "", b"", " \n", 0, 0.0, "0"], ids=repr)
def test_a_record_without_a_marker_is_doubt_while_the_pid_lives(nothing):
    assert hp.check(os.getpid(), nothing).reason == "no_marker"
    assert hp.check(NO_SUCH_PID, nothing).reason == "exited"


def test_killed_and_not_reaped_is_exited_and_keeps_its_status(actor):
    marker = hp.process_marker(actor.pid)
    # 259 is what Windows reports as the exit code of a running process.
    status = 259 if psutil.WINDOWS else 7
    with hp.Process(actor.pid) as process:
        actor.start("os._exit(status)", status=status)
        assert process.wait_gone()
    assert hp.check(actor.pid, marker).reason == "exited"
    assert actor.popen.wait() == status


@pytest.mark.posix("stopped processes")
def test_a_stopped_process_is_alive(sleeper):
    marker = hp.process_marker(sleeper.pid)
    os.kill(sleeper.pid, signal.SIGSTOP)
    os.waitpid(sleeper.pid, os.WUNTRACED)
    assert hp.check(sleeper.pid, marker).reason == "match"


@pytest.mark.linux("a main thread that ends before its process")
@pytest.mark.parametrize("prepare", ["pass", "seccomp.refuse('pidfd_open', 38)"])
def test_a_process_whose_main_thread_alone_has_ended_is_alive(spawn, prepare):
    target, reader = spawn(), spawn()
    records = [hp.process_marker(target.pid), hp.stable_start_time(target.pid)]
    target.start("""
        import ctypes
        threading.Thread(target=time.sleep, args=[600]).start()
        ctypes.CDLL(None).syscall({"x86_64": 60, "aarch64": 93}[os.uname().machine], 0)
    """)
    wait_until(lambda: psutil.Process(target.pid).status() == psutil.STATUS_ZOMBIE)
    reader(f"from support import seccomp; {prepare}")
    assert reader("[hp.check(p, r).alive for r in rs]", p=target.pid, rs=records) == [True, True]
    assert reader("hp.stable_start_time(p)") == records[1]


@pytest.mark.posix("exec")
@pytest.mark.parametrize("how", ["run()", "threading.Thread(target=run).start()"])
def test_identity_survives_exec(actor, how):
    marker, start = hp.process_marker(actor.pid), hp.stable_start_time(actor.pid)
    actor.start(f"run = lambda: os.execv(argv[0], argv); {how}", **actor.successor())
    assert actor.hear() == actor.pid
    assert hp.check(actor.pid, marker).reason == "match"
    assert hp.stable_start_time(actor.pid) == start


@pytest.mark.linux("threads that have PIDs")
@pytest.mark.parametrize("pidfd", [True, False])
def test_no_moment_of_an_exec_by_a_thread_reads_as_gone(actor, pidfd):
    """The kernel makes the main thread a zombie before the other takes its place."""

    def keep_checking(records):
        if not pidfd:
            seccomp.refuse("pidfd_open", errno.ENOSYS)
        seen = set()
        while not select.select([actor.popen.stdout], [], [], 0)[0]:
            seen |= {hp.check(actor.pid, record).reason for record in records}
        return seen

    records = hp.process_marker(actor.pid), hp.stable_start_time(actor.pid)
    code = """
import _thread, os, sys, time
if sys.argv[1] == "0":
    os.write(1, b".")
else:
    argv = [*sys.orig_argv[:-1], str(int(sys.argv[1]) - 1)]
    _thread.start_new_thread(os.execv, (argv[0], argv))
time.sleep(600)
"""
    actor.start("os.execv(argv[0], argv)", argv=[sys.executable, "-I", "-S", "-c", code, "20"])
    assert in_fork(keep_checking, records) <= {"match", "start_time_match"}


@pytest.mark.isolated
def test_identity_survives_any_name(actor):
    marker, start = hp.process_marker(actor.pid), hp.stable_start_time(actor.pid)
    for name in (b"a b c", b") Z 1 2 3 4 5 6", b"a\nb", b"\xff\xfe", b"((", b"))", b""):
        actor(f"from support import libc; libc.prctl({libc.PR_SET_NAME}, name)", name=name)
        assert Path(f"/proc/{actor.pid}/comm").read_bytes() == name + b"\n"
        assert hp.stable_start_time(actor.pid) == start
        assert hp.check(actor.pid, marker).reason == "match"
        assert hp.check(actor.pid, start).reason == "start_time_match"


@pytest.mark.isolated
@pytest.mark.parametrize("seconds", [+1, +4, -3600])
def test_identity_survives_a_clock_step(sleeper, spawn, seconds):
    marker, start = hp.process_marker(sleeper.pid), hp.stable_start_time(sleeper.pid)
    control = "import psutil; psutil.Process(pid).create_time()"
    before = spawn()(control, pid=sleeper.pid)
    shift_btime(seconds)
    reader = spawn()
    assert reader(control, pid=sleeper.pid) - before == pytest.approx(seconds)
    assert reader("hp.stable_start_time(pid)") == start
    assert reader("hp.check(pid, marker).reason", marker=marker) == "match"


def test_identity_ignores_path_time_zone_and_locale(sleeper, spawn):
    # Windows finds the interpreter's own libraries through PATH.
    path = {} if psutil.WINDOWS else {"PATH": ""}
    reader = spawn(env={"TZ": "XYZ-13:45", "LC_ALL": "de_DE.UTF-8", **path})
    assert reader("hp.stable_start_time(p)", p=sleeper.pid) == hp.stable_start_time(sleeper.pid)
    assert reader("hp.check(p, m).reason", m=hp.process_marker(sleeper.pid)) == "match"


def test_no_process_on_this_machine_is_called_gone_while_it_lives():
    """Other users' processes, kernel threads and init included."""
    identified = 0
    for process in psutil.process_iter():
        try:
            marker = hp.process_marker(process.pid)
        except (OSError, ValueError):
            continue
        verdict = hp.check(process.pid, marker)
        identified += verdict.alive
        if verdict.gone:
            wait_until(lambda process=process: has_ended(process))
    assert identified


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contained
def test_a_process_that_is_being_reaped_is_alive_and_then_exited():
    """No moment of an exit reads as doubt, as reuse, or as alive after gone."""
    for _ in range(100):
        child = subprocess.Popen(
            ["cat"] if os.name == "posix" else ["cmd"], stdin=PIPE, stdout=DEVNULL
        )
        records = hp.process_marker(child.pid), hp.stable_start_time(child.pid)
        reaper = threading.Thread(target=child.communicate)
        reaper.start()
        seen = ""
        while reaper.is_alive() or not seen.endswith("exited "):
            seen += "".join(hp.check(child.pid, record).reason + " " for record in records)
        assert set(seen.split()) <= {"match", "start_time_match", "exited"}
        assert "match" not in seen.partition("exited")[2]
