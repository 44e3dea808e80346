"""The survivor matrix for `run`: nothing is left, and `cleanup` runs exactly once."""

import functools

import psutil
import pytest

from hermes_procid import contained
from support.family import command, state, wait_until
from support.matrix import SHAPES, run_cell

pytestmark = pytest.mark.isolated

CAUSES = [
    "owner_exits",
    "owner_kill",
    "owner_group_kill",
    "supervisor_kill",
    "supervisor_group_kill",
    "command_exits",
]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("cause", CAUSES)
def test_cell(cause, shape, tmp_path):
    cleanup = ["sh", "-c", 'echo ran >>"$0"', tmp_path / "log"]
    wrap = functools.partial(contained, grace=0.05, linger=0.02, cleanup=cleanup)
    outcome = run_cell(wrap, cause, shape)
    assert (outcome.survivors, outcome.eof) == ([], True)
    assert (tmp_path / "log").read_text() == "ran\n"


KILLS = {
    "the caller's group": ({}, "os.killpg(0, 9)"),
    "the wrapper and then the caller's group": ({}, "os.kill(child.pid, 9); os.killpg(0, 9)"),
    "the group that was asked for": ({"process_group": 0}, "os.killpg(child.pid, 9)"),
    "the wrapper's present group": ({"process_group": 0}, "os.killpg(os.getpgid(child.pid), 9)"),
}


@pytest.mark.parametrize("leader", ["process_group", "start_new_session"])
@pytest.mark.parametrize(("how", "kill"), KILLS.values(), ids=KILLS)
def test_kill_of_a_group_where_the_wrapper_leads_no_session(spawn, tmp_path, leader, how, kill):
    caller = spawn(**{leader: leader == "start_new_session" or 0})
    code = """
        child = hp.Popen(argv, stdout=-1, grace=0.05, cleanup=cleanup, **how)
        [child.stdout.readline() for _ in range(2)] and None
    """
    cleanup = ["sh", "-c", 'echo ran >>"$0"', str(tmp_path / "log")]
    caller(code, argv=command("a=ignore", "a/b=ignore,setsid"), cleanup=cleanup, how=how)
    members = psutil.Process(caller.pid).children(recursive=True)
    caller.start(kill)
    wait_until(lambda: not any(map(state, members)), 20)
    assert (tmp_path / "log").read_text() == "ran\n"
