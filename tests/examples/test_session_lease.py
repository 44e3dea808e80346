"""examples/session_lease.py, tested as a user would with `hermes_procid.testing`."""

import contextlib
import os
import runpy
import shutil
from types import SimpleNamespace

import pytest

from hermes_procid import process_marker
from hermes_procid.testing import stale_marker
from support import namespaces
from support.checkout import EXAMPLES
from support.namespaces import CONTAINER

pytestmark = pytest.mark.usefixtures("no_leaked_processes")

EXAMPLE = str(EXAMPLES / "session_lease.py")
example = SimpleNamespace(**runpy.run_path(EXAMPLE))


@pytest.fixture
def registry(tmp_path):
    return tmp_path / "sessions.db"


def plant(registry, pid, marker):
    with example.transaction(registry) as db:
        db.execute("INSERT INTO leases (pid, marker) VALUES (?, ?)", (pid, marker))


def can_take(registry):
    with contextlib.suppress(example.NoRoomError), example.session_lease(registry, cap=1):
        return True
    return False


def ask_to_take(actor, registry):
    """The actor answers whether it now holds the only lease."""
    code = """
        import pathlib, runpy
        example = runpy.run_path(script)
        try:
            (held := example["session_lease"](pathlib.Path(registry), cap=1)).__enter__()
            say(True)
        except example["NoRoomError"]:
            say(False)
    """
    actor.start(code, script=EXAMPLE, registry=str(registry))


def takes(actor, registry):
    ask_to_take(actor, registry)
    return actor.hear()


def test_lease_counts_until_it_is_released(registry):
    with example.session_lease(registry, cap=1):
        assert not can_take(registry)
    assert can_take(registry)


def test_lease_of_a_killed_holder_is_freed(registry, actor):
    assert takes(actor, registry)
    assert not can_take(registry)
    actor.kill()
    assert can_take(registry)


def test_lease_of_a_zombie_is_freed(registry, zombie):
    plant(registry, zombie.pid, "")
    assert can_take(registry)


@pytest.mark.parametrize("reason", ["reused", "rebooted", "other_namespace"])
def test_stale_lease_on_a_live_pid_is_freed(registry, sleeper, reason):
    plant(registry, sleeper.pid, stale_marker(sleeper.pid, reason))
    assert can_take(registry)
    assert sleeper.poll() is None


def test_damaged_lease_is_kept(registry):
    plant(registry, os.getpid(), process_marker()[:-1])
    assert not can_take(registry)


def test_one_of_many_takes_a_stale_lease(registry, spawn, sleeper):
    plant(registry, sleeper.pid, stale_marker(sleeper.pid, "reused"))
    rivals = [spawn() for _ in range(4)]
    for rival in rivals:
        ask_to_take(rival, registry)
    assert sum(rival.hear() for rival in rivals) == 1


@pytest.mark.isolated
@pytest.mark.linux("PID namespaces")
def test_live_container_keeps_its_lease_but_not_in_a_restored_copy(tmp_path, spawn):
    (tmp_path / "volume").mkdir()
    registry = tmp_path / "volume/sessions.db"
    first, second = spawn(CONTAINER), spawn(CONTAINER)
    assert takes(first, registry)
    assert not takes(second, registry)
    shutil.copytree(tmp_path / "volume", tmp_path / "restored")
    assert can_take(tmp_path / "restored/sessions.db")

    first.start("os._exit(0)")
    first.popen.wait()
    assert takes(second, registry)


@pytest.mark.isolated
def test_reboot_without_a_machine_id_under_a_shared_folder(registry, spawn):
    """ramfs stands for a shared folder: it has locks, and is not known to be local."""
    namespaces.mount("ramfs", registry.parent)
    namespaces.mount("tmpfs", "/etc")
    for boot in "12":
        namespaces.fake_file(namespaces.BOOT_ID, boot * 32)
        holder = spawn()
        assert takes(holder, registry)
        holder.kill()
