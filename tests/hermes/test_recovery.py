"""After a crash, a restore or a reboot, adopted Hermes starts wherever untouched Hermes does.

Each test runs on both, with a gateway that holds a lock, the only lease and the PID file.
"""

import json
import subprocess
from pathlib import Path

import pytest

from support import namespaces

from .driving import Hermes, environment
from .installs import last_version

pytestmark = [pytest.mark.isolated, last_version]


@pytest.fixture(params=["untouched", "adopted"])
def install(request, old, new):
    return old if request.param == "untouched" else new


def start_gateway(install, home, **options):
    return take_everything(Hermes(install, home, gateway=True, **options))


def take_everything(gateway):
    """Take all that a gateway takes as it starts, in the same order."""
    assert gateway("gateway.status:get_running_pid") is None
    assert gateway("gateway.status:acquire_gateway_runtime_lock")
    gateway("gateway.status:write_pid_file")
    gateway("gateway.status:write_runtime_status", gateway_state="running")
    assert gateway("take_lock")
    assert gateway("take_lease", cap=1)
    return gateway


def test_container_restarts_on_its_own_overlayfs(install, tmp_path):
    namespaces.mount("tmpfs", tmp_path)
    layers = [tmp_path / name for name in ("lower", "upper", "work", "home")]
    for layer in layers:
        layer.mkdir()
    home = layers.pop()
    namespaces.mount("overlay", home, "lowerdir={},upperdir={},workdir={}".format(*layers))

    first = start_gateway(install, home, container=True)
    # While it is open, the next container cannot be given this namespace's number.
    with open(f"/proc/{first.pid}/ns/pid"):
        first.kill()
        start_gateway(install, home, container=True)


def test_backup_of_a_running_gateway_is_imported_in_a_new_container(install, tmp_path):
    def hermes(home, *args):
        argv = [install.python, "-m", "hermes_cli.main", *args]
        subprocess.run(argv, env=environment(home), stdin=subprocess.DEVNULL, check=True)

    source, target = tmp_path / "source", tmp_path / "target"
    start_gateway(install, source, container=True)
    (source / "config.yaml").write_text("{}")
    hermes(source, "backup", "--output", tmp_path / "backup.zip")
    hermes(target, "import", "--force", tmp_path / "backup.zip")
    assert list(target.glob("**/gateway-locks/*.lock"))
    assert json.loads((target / "runtime/active_sessions.json").read_text())["entries"]

    start_gateway(install, target, container=True)


def test_reboot_without_a_machine_id_under_a_shared_folder(install, tmp_path):
    """ramfs stands for Docker Desktop's folders: it has locks, and is not known to be local."""
    namespaces.mount("ramfs", tmp_path)
    for path in ("/etc/machine-id", "/var/lib/dbus/machine-id"):
        if Path(path).exists():
            namespaces.fake_file(path, "")
    for boot in "12":
        namespaces.fake_file(namespaces.BOOT_ID, boot * 32)
        start_gateway(install, tmp_path).kill()


def test_crash_where_no_marker_can_be_verified(install, new, tmp_path):
    """As on an old gVisor, which has no boot id and makes up its namespace numbers."""
    namespaces.fake_file(namespaces.BOOT_ID, "")
    for _ in range(2):
        gateway = Hermes(install, tmp_path, gateway=True)
        folder = Path(f"/proc/{gateway.pid}/task/{gateway.pid}/ns")
        namespaces.mount("tmpfs", folder)
        (folder / "pid").touch()
        if install is new:
            marker = gateway("hermes_procid:process_marker")
            assert "(unreadable)" in gateway("hermes_procid:check", gateway.pid, marker)
        take_everything(gateway).kill()
