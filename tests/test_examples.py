"""The programs in examples/, tested as a user would with `hermes_procid.testing`."""

import contextlib
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from hermes_procid import process_marker
from hermes_procid.testing import stale_marker
from support.namespaces import CONTAINER

pytestmark = pytest.mark.usefixtures("no_leaked_processes")

EXAMPLES = str(Path(__file__).parents[1] / "examples")


class Lock:
    module, refusal, code = "pid_file_lock", "LockedError", "example.pid_file_lock(path)"

    def plant(self, pid, marker):
        self.path.mkdir()
        (self.path / "planted.pid").write_text(f"{pid}\n{marker}\n")


@pytest.fixture(params=[Lock])
def guard(request, tmp_path, monkeypatch):
    """One of the two examples, which make the same promises."""
    monkeypatch.syspath_prepend(EXAMPLES)
    guard = request.param()
    guard.path, guard.example = tmp_path / "guarded", importlib.import_module(guard.module)
    return guard


def hold(guard):
    return eval(guard.code, vars(guard).copy())


def can_take(guard):
    with contextlib.suppress(getattr(guard.example, guard.refusal)), hold(guard):
        return True
    return False


def ask_to_take(actor, guard):
    """The actor answers whether it now holds the guard."""
    code = f"""
        sys.path.append(folder)
        import pathlib, {guard.module} as example
        path = pathlib.Path(name)
        try:
            (held := {guard.code}).__enter__()
            say(True)
        except example.{guard.refusal}:
            say(False)
    """
    actor.start(code, folder=EXAMPLES, name=str(guard.path))


def takes(actor, guard):
    ask_to_take(actor, guard)
    return actor.hear()


def test_is_exclusive_until_released(guard):
    with hold(guard):
        assert not can_take(guard)
    assert can_take(guard)


def test_is_taken_from_a_killed_holder(guard, actor):
    assert takes(actor, guard)
    assert not can_take(guard)
    actor.kill()
    assert can_take(guard)


def test_is_taken_from_a_zombie(guard, zombie):
    guard.plant(zombie.pid, "")
    assert can_take(guard)


@pytest.mark.parametrize(
    ("reason", "taken"), [("reused", True), ("rebooted", True), ("other_namespace", False)]
)
def test_stale_record_on_a_live_pid(guard, sleeper, reason, taken):
    guard.plant(sleeper.pid, stale_marker(sleeper.pid, reason))
    assert can_take(guard) == taken
    assert sleeper.poll() is None


def test_damaged_record_is_kept(guard):
    guard.plant(os.getpid(), process_marker()[:-1])
    assert not can_take(guard)


@pytest.mark.posix
def test_one_of_many_takes_over(guard, spawn, sleeper):
    guard.plant(sleeper.pid, stale_marker(sleeper.pid, "reused"))
    rivals = [spawn() for _ in range(4)]
    for rival in rivals:
        ask_to_take(rival, guard)
    assert sum(rival.hear() for rival in rivals) == 1


@pytest.mark.isolated
def test_containers_on_one_volume(guard, spawn):
    first, second = spawn(CONTAINER), spawn(CONTAINER)
    assert takes(first, guard)
    assert not takes(second, guard)
    first.start("os._exit(0)")
    first.popen.wait()
    assert takes(second, guard)


def run_demo(**options):
    demo = Path(EXAMPLES).with_name("scripts") / "demo.py"
    return subprocess.check_output([sys.executable, demo], input="", text=True, **options)


@pytest.mark.isolated
def test_demo_shows_both_faults():
    shown = run_demo()
    assert len(re.findall(r"WRONG +alive \(match\)", shown)) == 3
    assert re.search(r"\d+ times +0 times\n.* gone \(reused\)", shown)


@pytest.mark.posix
def test_demo_says_when_it_has_no_namespace():
    shown = run_demo(env=os.environ | {"PATH": ""})
    assert "Cannot make a private namespace" in shown
    assert re.search(r"not reaped +is_running\(\): True +gone \(exited\)", shown)
