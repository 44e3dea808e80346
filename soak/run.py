"""Run the soak: long tests under load, each in private namespaces. See docs/development.md."""

import argparse
import contextlib
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "tests"))

import commands  # noqa: E402
import contenders  # noqa: E402
import exits  # noqa: E402
import leaks  # noqa: E402
import owner_kills  # noqa: E402
import psutil  # noqa: E402
import reuse  # noqa: E402
import stops  # noqa: E402
import trees  # noqa: E402

from support import libc, namespaces  # noqa: E402

Stage = Callable[[int], Counter[str]]

# Each stage, and its rounds in a whole run.
STAGES: dict[str, tuple[Stage, int]] = {
    "reuse": (reuse.run, 100_000),
    "watch": (owner_kills.run_watch, 2000),
    "supervisor": (owner_kills.run_supervisor, 2000),
    "run": (owner_kills.run_contained, 2000),
    "requests": (commands.run_requests, 2000),
    "kept": (commands.run_kept, 2000),
    "stops": (stops.run, 2000),
    "trees": (trees.run, 2000),
    "contenders": (contenders.run, 100_000),
    "exits": (exits.run, 2000),
    "leaks": (leaks.run, 1_000_000),
}
PARITY_SCENARIOS = 2000
FUZZ_SECONDS = 60
MOST_PROCESSES = 200
MOST_MEMORY = 2 << 30
PR_SET_PDEATHSIG = 1


def start(job: Callable[[], int | None]) -> int:
    """Run `job` in a child that dies with this process. Its value is the exit status."""
    if child := os.fork():
        return child
    status = 1
    try:
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        status = job() or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


def status_of(child: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def spin() -> None:
    while True:
        pass


def check_bounds() -> None:
    """Limits on processes do not bind root, so they are counted. Failing ends the namespace."""
    sizes = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError):
            sizes.append(psutil.Process(pid).memory_info().rss)
    assert len(sizes) <= MOST_PROCESSES, f"{len(sizes)} processes"
    assert sum(sizes) <= MOST_MEMORY, f"{sum(sizes)} bytes in use"


def be_init(job: Callable[[], None], load: int, scratch: str) -> int:
    """As PID 1: make the load, start `job`, reap orphans and keep the bounds."""
    os.setpgid(0, 0)  # Not a new session, which the scheduler may exempt from `nice`.
    namespaces.furnish(scratch)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    for _ in range(load):
        start(spin)
    worker = start(job)
    signal.signal(signal.SIGALRM, lambda *_: check_bounds())
    signal.setitimer(signal.ITIMER_REAL, 0.25, 0.25)
    while (ended := os.wait())[0] != worker:
        pass
    return int(ended[1] != 0)


def run_stage(name: str, options: argparse.Namespace) -> int:
    if name == "fuzz":
        seconds = max(round(FUZZ_SECONDS * options.scale), 1)
        return subprocess.call([ROOT / "scripts/fuzz.sh", str(seconds)])
    if name == "parity":
        # It makes namespaces of its own, and its many runs side by side are its load.
        count = max(round(PARITY_SCENARIOS * options.scale), 1)
        argv = [sys.executable, "-m", "parity", str(count), "--first", str(options.seed)]
        return subprocess.call(argv, cwd=ROOT / "tests")
    stage, rounds = STAGES[name]

    def job() -> None:
        random.seed(options.seed)
        for label, count in stage(max(round(rounds * options.scale), 1)).items():
            print(f"{count:>12,}  {label}")

    def leave() -> int:
        namespaces.unshare()
        return status_of(start(lambda: be_init(job, options.load, scratch)))

    with tempfile.TemporaryDirectory() as scratch:
        return status_of(start(leave))


def main() -> int:
    names = [*STAGES, "parity", "fuzz"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"of {', '.join(names)}")
    parser.add_argument("--scale", type=float, default=1.0, help="the share of a whole run")
    parser.add_argument("--load", type=int, default=os.cpu_count(), help="busy processes")
    parser.add_argument("--seed", type=int, default=random.getrandbits(32))
    options = parser.parse_args()
    if unknown := set(options.stages) - set(names):
        parser.error(f"no such stage: {', '.join(sorted(unknown))}")

    print(f"seed {options.seed}, scale {options.scale:g}, load {options.load}")
    failed = False
    for name in options.stages or names:
        print(name, flush=True)
        began = time.monotonic()
        status = run_stage(name, options)
        print(f"  {'FAILED' if status else 'passed'} in {time.monotonic() - began:.0f} s")
        failed |= status != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
