"""The real registry of session leases."""

import json
import subprocess

import pytest

from support.namespaces import next_pid, shift_btime

from .driving import Hermes
from .installs import both_versions

pytestmark = pytest.mark.isolated

LEASES = "hermes_cli.active_sessions:active_session_registry_snapshot"


@both_versions
def test_cap_holds_through_drift(old, new, tmp_path):
    control = Hermes(old, tmp_path / "old")
    holder, other = Hermes(new, tmp_path), Hermes(new, tmp_path)
    assert holder("take_lease", cap=1)
    assert control("take_lease", cap=1)
    for seconds in (+1, +4, -2):
        assert not control("take_lease", cap=1)
        shift_btime(seconds)
        assert control("take_lease", cap=1)
        assert not other("take_lease", cap=1)

    holder.kill()
    assert other("take_lease", cap=1)


def test_lease_of_a_dead_holder_is_pruned_though_its_pid_is_reused(new, tmp_path):
    holder, other = Hermes(new, tmp_path), Hermes(new, tmp_path)
    assert holder("take_lease", cap=1)
    assert not other("take_lease", cap=1)
    holder.kill()
    next_pid(holder.pid)
    assert subprocess.Popen(["sleep", "600"]).pid == holder.pid
    assert other("take_lease", cap=1)


@both_versions
def test_old_and_adopted_share_a_registry(old, new, tmp_path):
    both = [Hermes(old, tmp_path), Hermes(new, tmp_path)]
    assert all(hermes("take_lease", cap=2) for hermes in both)
    assert not any(hermes("take_lease", cap=2) for hermes in both)
    keys = [{"marker", "process_start_time"} & set(lease) for lease in both[0](LEASES)]
    assert keys == [{"process_start_time"}, {"marker"}]

    for seconds in (+4, -3600):
        shift_btime(seconds)
        assert len(Hermes(new, tmp_path)(LEASES)) == 2

    both[0].kill()
    assert [lease["pid"] for lease in both[1](LEASES)] == [both[1].pid]


@both_versions
def test_live_neighbour_keeps_its_lease(old, new, tmp_path):
    granted = []
    for install, home in {old: tmp_path / "old", new: tmp_path / "new"}.items():
        neighbour = Hermes(install, home, container=True)
        assert neighbour("take_lease", cap=1)
        granted.append(Hermes(install, home, container=True)("take_lease", cap=1))
    assert granted == [True, False]


@both_versions
def test_restarted_container_loses_its_lease(new, tmp_path):
    # Started before the first ends, so that it cannot be given the same namespace number.
    first, second = (Hermes(new, tmp_path, container=True) for _ in range(2))
    assert first("take_lease", cap=1)
    assert first("pid") == second("pid")
    first.kill()
    assert second("take_lease", cap=1)


def test_lease_is_granted_where_no_witness_can_be_made(new, tmp_path):
    (tmp_path / "runtime/active_sessions.witness").mkdir(parents=True)
    assert Hermes(new, tmp_path)("take_lease", cap=1)
    assert not Hermes(new, tmp_path)("take_lease", cap=1)


def test_damaged_leases_are_kept_only_while_their_pid_is_in_use(new, tmp_path):
    hermes = Hermes(new, tmp_path)
    hermes("take_lease", cap=1)
    (own,) = hermes(LEASES)
    kept = [
        own,
        {"pid": own["pid"]},
        {"pid": str(own["pid"]), "process_start_time": "soon"},
        own | {"marker": own["marker"][:-2]},
        own | {"marker": {"version": 9}},
    ]
    pruned = [{}, {"pid": None}, {"pid": -1}, {"pid": "x"}, {"pid": 30000}]
    pruned += [lease | {"pid": 30000} for lease in kept]
    (tmp_path / "runtime/active_sessions.json").write_text(json.dumps({"entries": pruned + kept}))
    assert hermes(LEASES) == kept
