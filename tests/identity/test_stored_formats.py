"""Records as released versions wrote them. They must be read for ever: add samples, change none."""

import os
from pathlib import Path

import pytest

from hermes_procid import (
    AlreadyRunningError,
    PidFile,
    UnverifiedProcessError,
    check,
    process_marker,
    stable_start_time,
    tagged_env,
)
from hermes_procid._native import _marker_parts
from hermes_procid.testing import stale_marker
from support.namespaces import fake_file
from support.systems import on_system

# Written on Linux with the boot id 11111111-1111-1111-1111-111111111111 and a machine id of 32 a's.
PLAIN = "hpA.a.d.bpbefmpokia.oakm.ckdahifnkfladdep.jpdegibibglaefjn.paaaaben....kfpkedehbijclode"
WITNESSED = (
    "hpA.a.e.bpbehabbhia.oakn.ckdahifnkfladdep.jpdegibibglaefjn.paaaaben"
    ".fgcdbhejcflkmoop.gkhgbgfchjhlgap.b.ckhjmappgkghhljj"
)
SYSTEM = {
    "os": "linux",
    "machine": 3040062092082164559,
    "boot": 11471908603488650653,
    "namespace": 4026532173,
}
SAMPLES = {
    PLAIN: SYSTEM | {"pid": 3, "start": 2135770000000, "unique": 57516, "witness": None},
    WITNESSED: SYSTEM
    | {"pid": 4, "start": 2135790000000, "unique": 57517}
    | {"witness": (6206830314379726575, 479458972422092303, True)},
}
each_sample = pytest.mark.parametrize("marker", SAMPLES, ids=["plain", "witnessed"])


@each_sample
def test_version_a_is_read_whole(marker):
    assert _marker_parts(marker) == SAMPLES[marker]
    assert check(SAMPLES[marker]["pid"], marker).reason == "other_system"


@pytest.mark.isolated
@each_sample
@pytest.mark.linux("/etc/machine-id and boot_id")
def test_version_a_knows_its_machine_after_a_reboot(marker):
    def reason():
        return check(SAMPLES[marker]["pid"], marker).reason

    assert on_system(reason, boot="2", machine="a") == "rebooted"


@pytest.mark.isolated
@pytest.mark.linux("/etc/machine-id and boot_id")
def test_the_same_boot_and_machine_are_written_the_same_way():
    parts = _marker_parts(on_system(process_marker, boot="1", machine="a"))
    assert (parts["boot"], parts["machine"]) == (SYSTEM["boot"], SYSTEM["machine"])


def test_a_later_version_is_doubt():
    assert check(os.getpid(), process_marker().replace("hpA.", "hpB.")).reason == "bad_marker"


@pytest.mark.isolated
@pytest.mark.linux("starts in ticks since the boot")
def test_bare_numbers_keep_their_meaning(sleeper):
    pid = sleeper.pid
    fields = Path(f"/proc/{pid}/stat").read_text().split()
    fields[21] = "30582"
    for path in (f"/proc/{pid}/stat", f"/proc/{pid}/task/{pid}/stat"):
        fake_file(path, " ".join(fields) + "\n")
    fake_file("/proc/stat", "btime 1783705000\n")

    assert stable_start_time(pid) == 30582
    for reason, records in {
        "start_time_match": [30582, 30582.0, "30582", 1783705305.82, "1783705306.82"],
        "reused": [30581, 30583, 1783705305.81],
        "clock_drift": [1783705305, 1783705305.83, 1783708905.82, 1783705305.8234],
        "bad_marker": [305.82, 178370530582, "Fri Jul 10 17:41:45 2026"],
    }.items():
        assert [check(pid, record).reason for record in records] == [reason] * len(records)


def test_a_tags_variable_keeps_its_name():
    names = [*tagged_env("browser", {}), *tagged_env("naïve ☃", {})]
    assert names == ["HERMES_PROCID_TAG_0B02BD9206FE3361", "HERMES_PROCID_TAG_46CA440B1476172F"]


# A lock file as its holder leaves it: a marker on each line, and these two bytes locked.
HELD, RECORDED = 2**30, 2**30 + 2


@pytest.mark.posix("fcntl locks")
def test_a_pid_file_is_held_and_read_by_its_documented_locks(tmp_path, actor):
    import fcntl

    path, lock = tmp_path / "x.pid", tmp_path / "x.pid.lock"
    with PidFile(path), open(lock, "r+") as file:
        assert (path.read_text(), file.read()) == (f"{os.getpid()}\n", f"{process_marker()}\n")
        for byte in (HELD, RECORDED):
            with pytest.raises(BlockingIOError):
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)

    lock.write_text(f"{stale_marker(actor.pid, 'reused')}\n{process_marker(actor.pid)}\n")
    hold = "import fcntl; fcntl.lockf(file, fcntl.LOCK_EX, 1, byte)"
    actor(f"file = open(lock, 'r+'); {hold}", lock=str(lock), byte=HELD)
    with pytest.raises(AlreadyRunningError) as raised:
        PidFile(path).acquire()
    assert raised.value.pid is None and PidFile(path).holder() is None
    actor(hold, byte=RECORDED)
    assert PidFile(path).holder().pid == actor.pid
    lock.write_text(f"{PLAIN}\n")
    with pytest.raises(UnverifiedProcessError):
        PidFile(path).holder()


# The claim on the folder: the first of the bytes that belong to the name `x.pid`.
CLAIM = 37888585814245376


@pytest.mark.linux("/proc/locks")
def test_a_folder_is_claimed_and_read_by_its_documented_locks(tmp_path, actor):
    path, inode = tmp_path / "x.pid", f":{tmp_path.stat().st_ino}"
    with PidFile(path):
        locks = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
    ours = {int(lock[-2]) for lock in locks if lock[-3].endswith(inode)}
    assert ours >= {CLAIM, CLAIM + 1 + os.getpid()}

    hold = "import fcntl; fcntl.lockf(folder, fcntl.LOCK_SH, 1, byte)"
    actor(f"folder = os.open(name, os.O_RDONLY); {hold}", name=str(tmp_path), byte=CLAIM)
    with pytest.raises(AlreadyRunningError) as raised:
        PidFile(path).acquire()
    assert raised.value.pid is None and PidFile(path).holder() is None
    # The number in a lock proves nothing: this process has none.
    actor(hold, byte=CLAIM + 1 + os.getpid())
    with pytest.raises(UnverifiedProcessError):
        PidFile(path).holder()
