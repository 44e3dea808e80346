"""The gateway's locks, its PID file and the start times in them."""

import json
import os
import signal
import subprocess
import threading

import pytest

from support.namespaces import next_pid

from .driving import Hermes
from .installs import both_versions

pytestmark = pytest.mark.isolated

LOCKS = ".local/state/hermes/gateway-locks"
RUNNING_PID = "gateway.status:get_running_pid"
START_TIME = "gateway.status:get_process_start_time"
RELEASE = "gateway.status:release_scoped_lock"
RELEASE_ALL = "gateway.status:release_all_scoped_locks"


def lock_files(home):
    return list(home.glob(f"{LOCKS}/*.lock"))


def edit_lock(home, **fields):
    (path,) = lock_files(home)
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def locked_by(install, home, **options):
    holder = Hermes(install, home, **options)
    assert holder("take_lock")
    return holder


def running_gateway(install, home, **options):
    gateway = Hermes(install, home, gateway=True, **options)
    assert gateway("gateway.status:acquire_gateway_runtime_lock")
    gateway("gateway.status:write_pid_file")
    gateway("gateway.status:write_runtime_status", gateway_state="running")
    return gateway


@both_versions
def test_lock_without_a_start_time_is_judged_by_the_command_line(old, new, tmp_path):
    holder = locked_by(old, tmp_path, gateway=True)
    control, taker = Hermes(old, tmp_path), Hermes(new, tmp_path)
    edit_lock(tmp_path, start_time=None)
    assert not taker("take_lock")
    assert json.loads(lock_files(tmp_path)[0].read_text())["pid"] == holder.pid

    edit_lock(tmp_path, pid=subprocess.Popen(["sleep", "600"]).pid)
    assert not control("take_lock")
    assert taker("take_lock")


def test_start_time_alone_does_not_let_a_stranger_hold_a_lock(old, new, tmp_path):
    """After a reboot a stranger can have both the PID and the start time."""
    locked_by(old, tmp_path)
    assert Hermes(new, tmp_path)("take_lock")


def test_gateway_that_a_restart_has_become_keeps_a_lock_without_a_marker(old, new, tmp_path):
    argv = [new.python, "-c", "input()", "hermes", "gateway", "restart"]
    gateway = subprocess.Popen(argv, stdin=subprocess.PIPE)
    locked_by(old, tmp_path)
    edit_lock(tmp_path, pid=gateway.pid, start_time=None)
    assert not Hermes(new, tmp_path)("take_lock")


def test_marker_outranks_the_command_line(new, tmp_path):
    holder, taker = locked_by(new, tmp_path), Hermes(new, tmp_path)
    assert not taker("take_lock")
    taker(RELEASE, "test", "token")
    assert holder("take_lock"), "the holder may take its own lock again"
    assert not taker("take_lock")
    holder(RELEASE, "test", "token")
    assert not lock_files(tmp_path)


@both_versions
def test_old_and_adopted_respect_each_others_locks(old, new, tmp_path):
    for first, second in [(old, new), (new, old)]:
        home = tmp_path / first.env.name
        holder, taker = locked_by(first, home, gateway=True), Hermes(second, home)
        assert not taker("take_lock")
        holder.kill()
        assert taker("take_lock")


def test_marker_left_beside_another_pid_is_ignored(new, tmp_path):
    locked_by(new, tmp_path).kill()
    gateway, taker = Hermes(new, tmp_path, gateway=True), Hermes(new, tmp_path)
    edit_lock(tmp_path, pid=gateway.pid, start_time=gateway(START_TIME, gateway.pid))
    assert not taker("take_lock")
    gateway.kill()
    assert taker("take_lock")


def test_stopped_holder_still_gives_way(new, tmp_path):
    holder = locked_by(new, tmp_path, gateway=True)
    os.kill(holder.pid, signal.SIGSTOP)
    os.waitpid(holder.pid, os.WUNTRACED)
    assert Hermes(new, tmp_path)("take_lock")


@both_versions
def test_live_neighbour_keeps_its_lock_until_it_ends(old, new, tmp_path):
    options = {"gateway": True, "container": True}
    neighbour = locked_by(old, tmp_path / "old", **options)
    assert Hermes(old, tmp_path / "old", **options)("take_lock")

    neighbour = locked_by(new, tmp_path, **options)
    taker = Hermes(new, tmp_path, **options)
    assert taker("pid") == neighbour("pid")
    taker(RELEASE, "test", "token")
    assert taker(RELEASE_ALL, owner_pid=taker("pid")) == 0
    assert not taker("take_lock")

    neighbour.kill()
    assert taker("take_lock")


def test_lock_is_taken_where_no_witness_can_be_made(new, tmp_path):
    (tmp_path / LOCKS / "holders.witness").mkdir(parents=True)
    locked_by(new, tmp_path)
    assert not Hermes(new, tmp_path)("take_lock")


@both_versions
def test_refusal_names_the_file(new, tmp_path):
    locked_by(new, tmp_path, container=True)
    (warning,) = Hermes(new, tmp_path)("warnings_of", "take_lock")
    assert str(lock_files(tmp_path)[0]) in warning
    assert "witness_held" in warning


def test_damaged_lock_of_a_dead_gateway_is_stale(old, new, tmp_path):
    locked_by(new, tmp_path).kill()
    dead = json.loads(lock_files(tmp_path)[0].read_text())["pid"]
    for install in (old, new):
        edit_lock(tmp_path, pid=dead, marker="damaged", start_time="soon")
        locked_by(install, tmp_path)


def test_restarted_container_takes_its_lock_back(new, tmp_path):
    options = {"gateway": True, "container": True}
    first = locked_by(new, tmp_path, **options)
    first(RELEASE_ALL)
    assert first("take_lock")
    assert len(list((tmp_path / LOCKS).iterdir())) == 2, "the witness is never deleted"
    first.kill()
    locked_by(new, tmp_path, **options)


def test_replacing_a_gateway_releases_only_its_locks(new, tmp_path):
    holder, replacer = locked_by(new, tmp_path), Hermes(new, tmp_path)
    assert replacer("take_lock", "another")
    start = replacer(START_TIME, holder.pid)
    assert replacer(RELEASE_ALL, owner_pid=holder.pid, owner_start_time=start + 1) == 0
    holder.kill()
    assert replacer(RELEASE_ALL, owner_pid=holder.pid, owner_start_time=start) == 1
    assert len(lock_files(tmp_path)) == 1


def test_renamed_gateway_is_still_itself(old, new, tmp_path):
    seen = []
    for install, home in {old: tmp_path / "old", new: tmp_path / "new"}.items():
        gateway, reader = running_gateway(install, home), Hermes(install, home)
        start = reader(START_TIME, gateway.pid)
        reader("gateway.status:write_planned_stop_marker", gateway.pid)
        gateway("rename", "npm exec")
        seen.append(
            {
                reader(START_TIME, gateway.pid) == start,
                reader(RUNNING_PID) == gateway.pid,
                gateway("gateway.status:planned_stop_marker_targets_self"),
                gateway("gateway.status:consume_planned_stop_marker_for_self"),
            }
        )
    assert seen == [{False}, {True}]


@both_versions
@pytest.mark.parametrize("stranger", ["thread", "zombie"])
def test_dead_gateway_whose_pid_is_no_live_process(version, old, new, tmp_path, stranger):
    gateway, readers = Hermes(new, tmp_path), [Hermes(old, tmp_path), Hermes(new, tmp_path)]
    pid, start = gateway.pid, gateway(START_TIME, gateway.pid)
    for reader in readers:
        assert reader(START_TIME, pid) == start
    gateway.kill()
    next_pid(pid)
    if stranger == "thread":
        (thread := threading.Thread(target=threading.Event().wait, daemon=True)).start()
        assert thread.native_id == pid
    else:
        zombie = subprocess.Popen(["true"])
        assert zombie.pid == pid
        os.waitid(os.P_PID, zombie.pid, os.WEXITED | os.WNOWAIT)

    control, adopted = (reader(START_TIME, pid) for reader in readers)
    assert adopted == control > start
    if version == "0.19.0":
        assert not any(ask("gateway.delivery_ledger:_owner_alive", pid, start) for ask in readers)


def test_stop_request_for_an_earlier_process_is_not_ours(new, tmp_path):
    gateway = Hermes(new, tmp_path)
    gateway("gateway.status:write_planned_stop_marker", gateway.pid)
    path = tmp_path / ".gateway-planned-stop.json"
    request = json.loads(path.read_text())
    request["target_start_time"] -= 1
    path.write_text(json.dumps(request))
    assert not gateway("gateway.status:planned_stop_marker_targets_self")
    assert not gateway("gateway.status:consume_planned_stop_marker_for_self")


def test_old_and_adopted_find_each_others_gateway(old, new, tmp_path):
    # In one home, so that the old gateway rewrites a status file with a marker in it.
    for writer, other in [(new, old), (old, new), (new, new)]:
        gateway, reader = running_gateway(writer, tmp_path), Hermes(other, tmp_path)
        assert reader(RUNNING_PID) == gateway.pid
        assert reader("gateway.status:get_runtime_status_running_pid") == gateway.pid
        gateway.kill()
        assert reader(RUNNING_PID) is None
        assert not (tmp_path / "gateway.pid").exists()


def test_neighbours_pid_is_not_offered_and_its_files_stay(old, new, tmp_path):
    stayed = []
    for install, home in {old: tmp_path / "old", new: tmp_path / "new"}.items():
        neighbour = running_gateway(install, home, container=True)
        reader = Hermes(install, home, gateway=True, container=True)
        assert reader("pid") == neighbour("pid")
        assert reader(RUNNING_PID) is None
        stayed.append((home / "gateway.lock").exists())
    assert stayed == [False, True]
