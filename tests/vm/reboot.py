"""A real reboot. The guest runs the `before` test, restarts, and runs the `after` tests."""

import json
import subprocess
from pathlib import Path

import pytest

import hermes_procid as hp

from . import guest

DISK, SHARED = Path("/run/disk"), Path("/run/shared")  # ext4 and 9p
RECORD = DISK / "markers.json"
# Far apart, since the kernel goes on counting from each.
PIDS = range(20_000, 30_000, 1000)
OURS, THEIRS, NO_ID = "1" * 32 + "\n", "2" * 32 + "\n", ""

# What each process of the first boot has: the machine id, and the file that is its witness.
FIRST_BOOT = {
    "id": (OURS, None),
    "no_id": (NO_ID, None),
    "local_witness": (OURS, str(DISK / "witness")),
    "remote_witness": (OURS, str(SHARED / "witness")),
}


def test_before():
    record = {}
    for pid, (name, (machine_id, witness)) in zip(PIDS, FIRST_BOOT.items(), strict=False):
        guest.set_machine_id(machine_id)
        guest.next_pid(pid)
        # It is left running, so that nothing but the reboot ends it or frees its witness.
        code = (
            f"import hermes_procid, signal; print(hermes_procid.process_marker(witness={witness!r})"
            ", flush=True); signal.pause()"
        )
        process = subprocess.Popen(["python", "-c", code], stdout=subprocess.PIPE, text=True)
        marker = process.stdout.readline().strip()
        assert hp.check(pid, marker).reason == "match"
        record[name] = pid, marker, witness
    RECORD.write_text(json.dumps(record))


@pytest.mark.parametrize(
    ("name", "machine_id_now", "reason"),
    [
        ("id", OURS, "rebooted"),
        ("id", NO_ID, "rebooted"),
        ("no_id", OURS, "rebooted"),
        ("no_id", NO_ID, "rebooted"),
        ("id", THEIRS, "other_system"),
        ("local_witness", THEIRS, "witness_free"),
        ("remote_witness", OURS, "rebooted"),
        ("remote_witness", THEIRS, "other_system"),
    ],
    ids={OURS: "same_id", THEIRS: "other_id", NO_ID: "no_id"}.get,
)
def test_after(spawn, name, machine_id_now, reason):
    pid, marker, witness = json.loads(RECORD.read_text())[name]
    guest.set_machine_id(machine_id_now)
    reader = spawn()

    def verdict():
        return reader("hp.check(p, m, witness=w).reason", p=pid, m=marker, w=witness)

    assert hp.check(pid, None).reason == "exited"
    assert verdict() == reason

    guest.next_pid(pid)
    stranger = spawn()
    assert stranger.pid == pid
    assert verdict() == reason
    kill = subprocess.run(["hermes-procid", "kill", str(pid), marker])
    assert kill.returncode == (0 if reason == "rebooted" else 3)
    assert stranger("os.getpid()") == pid
