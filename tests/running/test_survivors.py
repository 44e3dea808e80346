"""The survivor matrix for `run`: what must live and what must be gone. `cleanup` runs once."""

import functools

import psutil
import pytest

from hermes_procid import contained
from support.family import command, state, wait_until
from support.matrix import CAUSES, SHAPES, run_cell
from support.target import MACOS

pytestmark = pytest.mark.isolated

CUT_SHORT = [
    "owner_exits",
    "owner_kill",
    "owner_group_kill",
    "supervisor_kill",
    "supervisor_group_kill",
]
POLICIES = ["auto", "keep", "wait", "end"]


def wrapper(tmp_path, leftovers):
    cleanup = ["sh", "-c", 'echo ran >>"$0"', tmp_path / "log"]
    options = {"grace": 0.05, "linger": 0.02, "cleanup": cleanup, "leftovers": leftovers}
    return functools.partial(contained, **options)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("cause", CUT_SHORT)
def test_a_command_that_is_cut_short_leaves_nothing_under_any_policy(cause, shape, tmp_path):
    # No policy has code of its own for a system, so one is enough on the model of macOS.
    for count, leftovers in enumerate(POLICIES[:1] if MACOS else POLICIES, 1):
        outcome = run_cell(wrapper(tmp_path, leftovers), cause, shape)
        assert (outcome.survivors, outcome.eof) == ([], True), leftovers
        assert (tmp_path / "log").read_text() == "ran\n" * count


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("leftovers", POLICIES)
def test_after_its_own_exit_the_policy_decides_what_lives(leftovers, shape, tmp_path):
    others = sorted(member.partition("=")[0] for member in SHAPES[shape][1:])
    daemons = ["server/detached"] if (leftovers, shape) == ("auto", "setsid") else []
    kept = []

    def exit_and_lose_the_owner(cast):
        CAUSES["command_exits"](cast)
        is_waiting = leftovers == "wait" and others
        wait_until(lambda: not cast.is_alive("server" if is_waiting else "supervisor"))
        assert cast.is_alive("supervisor") == bool(is_waiting)
        kept.extend(name for name in others if cast.is_alive(name))
        CAUSES["owner_kill"](cast)

    outcome = run_cell(wrapper(tmp_path, leftovers), exit_and_lose_the_owner, shape, spared=daemons)
    assert kept == ([] if leftovers == "end" else others)
    assert (outcome.survivors, outcome.eof) == (daemons, not daemons)
    assert (tmp_path / "log").read_text() == "ran\n"


KILLS = {
    "the caller's group": ({}, "os.killpg(0, 9)"),
    "the wrapper and then the caller's group": ({}, "os.kill(child.pid, 9); os.killpg(0, 9)"),
    "the group that was asked for": ({"process_group": 0}, "os.killpg(child.pid, 9)"),
    "the wrapper's present group": ({"process_group": 0}, "os.killpg(os.getpgid(child.pid), 9)"),
}


@pytest.mark.parametrize("leader", ["process_group", "start_new_session"])
@pytest.mark.parametrize(("how", "kill"), KILLS.values(), ids=KILLS)
@pytest.mark.parametrize("assigned", [False, True])
def test_kill_of_a_group_where_the_wrapper_leads_no_session(
    spawn, tmp_path, leader, how, kill, assigned
):
    caller = spawn(**{leader: leader == "start_new_session" or 0})
    code = """
        subprocess.Popen = hp.Popen if assigned else subprocess.Popen
        child = hp.Popen(argv, stdout=subprocess.PIPE, grace=0.05, cleanup=cleanup, **how)
        [child.stdout.readline() for _ in range(2)] and None
    """
    cleanup = ["sh", "-c", 'echo ran >>"$0"', str(tmp_path / "log")]
    caller(
        code,
        argv=command("a=ignore", "a/b=ignore,setsid"),
        cleanup=cleanup,
        how=how,
        assigned=assigned,
    )
    members = psutil.Process(caller.pid).children(recursive=True)
    caller.start(kill)
    wait_until(lambda: not any(map(state, members)), 20)
    assert (tmp_path / "log").read_text() == "ran\n"
