"""Tags and PID files, beside what a program would write by hand."""

import fcntl
import os
import tempfile
from pathlib import Path

import floor
import psutil
import subjects
from method import elapsed, interleave, timed
from table import FLOOR, OURS, Row

import hermes_procid as hp

PSUTIL, FLOCK = "psutil", "flock"


def _psutil_find_tagged(name: str) -> list[int]:
    return [
        each.pid
        for each in psutil.process_iter(["environ"])
        if name in (each.info["environ"] or ())
    ]


def tags() -> list[Row]:
    [name] = hp.tagged_env("browser", {})
    tagged = [
        os.posix_spawnp("sleep", ["sleep", "600"], hp.tagged_env("browser")) for _ in range(5)
    ]
    calls = {
        OURS: (hp.find_tagged, "browser"),
        PSUTIL: (_psutil_find_tagged, name),
        FLOOR: (floor.find_tagged, name),
    }
    with subjects.crowd(995):
        assert [each.pid for each in hp.find_tagged("browser")] == tagged
        assert _psutil_find_tagged(name) == [*dict(floor.find_tagged(name))] == tagged
        figures = interleave({who: timed(*call) for who, call in calls.items()}, 25)
    title = "`find_tagged`, 5 among 1,000 processes"
    return [Row(title, "ms", figures, PSUTIL, 1 / 2), Row(title, "ms", figures, FLOOR, 1.25)]


def _hold(path: Path) -> None:
    with hp.PidFile(path):
        pass


def _hold_by_flock(path: Path) -> None:
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        print(os.getpid(), file=file, flush=True)
        path.unlink()


def pid_file() -> list[Row]:
    folder = Path(tempfile.mkdtemp())
    ours, plain = folder / "ours.pid", folder / "plain.pid"
    cycle = interleave({OURS: elapsed(_hold, ours), FLOCK: elapsed(_hold_by_flock, plain)}, 500)
    with hp.PidFile(ours):
        lookups = {
            OURS: timed(hp.PidFile(ours).holder),
            PSUTIL: timed(lambda: psutil.Process(int(ours.read_text()))),
        }
        holder = interleave(lookups, 60)
    return [
        Row("`PidFile`, taken and released", "µs", cycle, FLOCK),
        Row("`PidFile.holder`", "µs", holder, PSUTIL),
    ]
