"""Runs scenarios side by side, repeats what differs, and shrinks what differs again."""

import contextlib
import gc
import json
import multiprocessing
import os
import signal
import subprocess
import tempfile
import traceback
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import anyio

import hermes_procid as hp
from support import libc, namespaces
from support.forks import in_fork

from . import callers, judge, stage

# A difference is a fault only if it shows at each of these paces, and plain agrees with plain.
PACES = (1, 2, 4)
SLOWEST_PACE = 16


class Result(NamedTuple):
    label: object
    # By form: the shrunk scenario, and what differs in it.
    faults: dict
    tally: Counter


@contextlib.contextmanager
def workshop():
    """A folder beside the programs that scenarios start. This process is readied for forks."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = Path(__file__).with_name("puppet.c")
        subprocess.run(["cc", "-O1", "-o", folder / "puppet", source], check=True)
        (folder / "run").mkdir()
        (folder / "a folder").mkdir()
        (folder / "not executable").write_text("#!/bin/sh\n")
        (folder / "no shebang").write_text("exit 0\n")
        (folder / "no shebang").chmod(0o755)
        _import_everything()
        yield str(folder / "run")


def _import_everything():
    """So that no run spends its time on imports. These calls leave no thread behind."""
    hp.run(["true"], capture_output=True)
    hp.contained(["true"])
    for backend in ("asyncio", "trio"):
        anyio.run(hp.run_async, ["true"], backend=backend)
    gc.collect()
    gc.freeze()


def why_no_namespaces():
    def attempt():
        try:
            namespaces.unshare()
        except OSError as error:
            return str(error)
        return None

    return in_fork(attempt)


def _fork(job):
    """Run `job` in a child that dies with this process."""
    if child := os.fork():
        return child
    try:
        libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
        job()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _begin(scenario, form, folder, pace):
    """Start one run. Returns a child and the file in which it leaves the trace."""
    result = os.memfd_create("trace")

    def be_init():
        os.setsid()
        namespaces.furnish(folder)
        # On the model of macOS a keeper's socket is a file, named by its PID and its start.
        namespaces.next_pid(300 + outer_pid % 1000 * 30)
        try:
            trace = stage.Stage(scenario, form, folder, pace).play()
        except stage.TooSlow:
            trace = None
        os.write(result, json.dumps(trace).encode())

    def leave():
        nonlocal outer_pid
        outer_pid = os.getpid()
        namespaces.unshare()
        os.waitpid(_fork(be_init), 0)

    outer_pid = None
    return _fork(leave), result


def traces(scenario, forms, folder, pace):
    """Play the scenario through each of `forms`, all at once."""
    runs = {form: _begin(scenario, form, folder, pace) for form in forms}
    found = {}
    for form, (child, result) in runs.items():
        os.waitpid(child, 0)
        text = os.pread(result, os.fstat(result).st_size, 0)
        os.close(result)
        assert text, f"the stage failed for {form} in {json.dumps(scenario)}"
        found[form] = json.loads(text)
    if late := [form for form in forms if found[form] is None]:
        assert pace < SLOWEST_PACE, f"the timeout comes too soon for {late}: {json.dumps(scenario)}"
        found |= traces(scenario, late, folder, pace * 2)
    return found


def compare(scenario, forms, folder, pace):
    """For each form, its verdict and what was seen under `subprocess`."""
    plain = {form: callers.counterpart(form, scenario) for form in forms}
    found = traces(scenario, [*set(plain.values()), *forms], folder, pace)
    return {
        form: (
            judge.judge(scenario, form, found[plain[form]], found[form]),
            judge.seen_in(found[plain[form]]),
        )
        for form in forms
    }


def shrink(scenario, form, fault, folder):
    """Delete steps and settings for as long as the same things differ."""

    def without(part):
        steps = [step for step in scenario["steps"] if step is not part]
        return {name: value for name, value in scenario.items() if name != part} | {"steps": steps}

    for part in [*reversed(scenario["steps"]), *scenario.keys() - {"steps"}]:
        smaller = without(part)
        verdict, _ = compare(smaller, [form], folder, PACES[0])[form]
        if verdict.fault and verdict.fault.keys() & fault.keys() - {"step", "ending"}:
            scenario, fault = smaller, verdict.fault
    return scenario, fault


def examine(label, scenario, forms, folder, shrinks=True):
    tally, faults, first_seen = Counter(scenarios=1), {}, {}
    for pace in PACES:
        faults = {}
        for form, (verdict, seen) in compare(scenario, forms, folder, pace).items():
            if not verdict.fault:
                tally["comparisons"] += 1
                tally["differed, but not again"] += pace != PACES[0]
                tally.update(("excused", name) for name in verdict.excuses)
                tally["lost work", verdict.lost_work_by] += verdict.lost_work_by is not None
            elif first_seen.setdefault(form, seen) != seen and pace == PACES[-1]:
                tally["subprocess differed from itself"] += 1
            else:
                faults[form] = scenario, verdict.fault
                first_seen[form] = seen
        forms = list(faults)
        if not forms:
            break
    if shrinks and forms:
        faults[forms[0]] = shrink(scenario, forms[0], faults[forms[0]][1], folder)
    return Result(label, faults, +tally)


def _examine(arguments):
    return examine(*arguments)


def search(scenarios, *, side_by_side, forms=callers.FORMS, shrinks=True):
    """Yield a `Result` for each `(label, scenario)`, as they finish."""
    with workshop() as folder, multiprocessing.get_context("fork").Pool(side_by_side) as pool:
        jobs = ((label, scenario, forms, folder, shrinks) for label, scenario in scenarios)
        yield from pool.imap_unordered(_examine, jobs)
