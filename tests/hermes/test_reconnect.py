"""What Hermes does when a stdio MCP server exits."""

import itertools
import time

import pytest

from support.waiting import wait_until

from .driving import ACTORS, Hermes, ends, kill, open_fifo, read_line
from .installs import both_versions

pytestmark = pytest.mark.isolated


@both_versions
def test_next_call_reaches_a_new_server(new, tmp_path):
    hermes = Hermes(new, tmp_path)
    hermes("forbid_import", "psutil")
    starts = open_fifo(tmp_path / "starts")
    hermes.connect("one", "--starts", starts.name)
    read_line(starts)
    first = hermes.ask("one")
    kill(first)
    assert hermes.ask("one") != first
    read_line(starts)

    kill(hermes.ask("one"))
    assert read_line(starts), "the exit alone restarts it"


def test_untouched_hermes_keeps_calling_the_dead_pipe(old, tmp_path):
    hermes = Hermes(old, tmp_path)
    starts = open_fifo(tmp_path / "starts")
    hermes.connect("one", "--starts", starts.name, "--crash")
    hermes("wait_for_eof", "one")
    errors = [hermes("call_tool", "one", "pid")["error"] for _ in range(4)]
    assert "ClosedResourceError" in errors[0]
    assert "unreachable" in errors[-1]
    assert len(starts.read(1024).splitlines()) == 1


def test_next_call_does_not_go_to_a_helper_that_holds_the_pipes(new, tmp_path):
    """The supervisor outlives the server here, since the helper ignores TERM."""
    hermes = Hermes(new, tmp_path)
    hermes.connect("one")
    first = hermes.ask("one")
    helper = hermes.ask("one", "start_child", new_session=False, holds_stdin=True)
    kill(first)
    assert hermes.ask("one") != first
    assert ends(helper)


def test_next_call_waits_for_a_server_that_is_slow_to_start(new, tmp_path):
    """Hermes itself gives a missing session 5 s."""
    hermes = Hermes(new, tmp_path)
    hermes("set_mcp_constants", _STDIO_STABLE_SECONDS=0)
    hermes.connect("one", "--gate", "mkdir started 2>/dev/null || sleep 5.5")
    first = hermes.ask("one")
    kill(first)
    wait_until(lambda: not hermes("has_session", "one"))
    second = hermes.ask("one")
    assert second != first
    assert hermes.ask("one") == second, "the wait left no request to reconnect"


def test_server_that_answers_and_exits_serves_every_call(new, tmp_path):
    hermes = Hermes(new, tmp_path)
    hermes("set_mcp_constants", _STDIO_STABLE_SECONDS=0)
    hermes.connect("one", "--once")
    for _ in range(3):
        assert ends(hermes.ask("one"))


def test_exit_of_a_launcher_is_not_the_servers(old, new, tmp_path):
    for install in (old, new):
        hermes = Hermes(install, tmp_path)
        argv = ["--fork", install.python, ACTORS / "quick_server.py"]
        hermes.connect("one", command="setsid", args=argv)
        assert not ends(hermes.ask("one"), within=3), "the supervisor lingers for up to 2 s"


def test_server_that_cannot_start_for_a_while_keeps_its_tools(old, new, tmp_path):
    """As during its upgrade. Untouched Hermes does not try until its next keepalive."""
    for name, install in {"old": old, "new": new}.items():
        hermes = Hermes(install, tmp_path / name)
        hermes("set_mcp_constants", _MAX_BACKOFF_SECONDS=0)
        # The second to the seventh start fail, which is more than Hermes's own limits allow.
        gate = "echo >>starts; n=$(wc -l <starts); [ $n = 1 ] || [ $n -gt 7 ]"
        hermes.connect("one", "--gate", gate)
        kill(hermes.ask("one"))
        if install is new:
            wait_until(lambda: len((tmp_path / "new/starts").read_text()) == 8)
            assert hermes.ask("one")
        assert hermes("has_tools", "one")


def test_server_that_never_starts_again_is_parked_and_can_be_revived(new, tmp_path):
    hermes = Hermes(new, tmp_path)
    hermes("set_mcp_constants", _MAX_BACKOFF_SECONDS=0, _MAX_STDIO_RESTARTS=1)
    hermes("set_mcp_constants", _MAX_RECONNECT_RETRIES=0, _PARKED_RETRY_INTERVAL=0.1)
    hermes.connect("one", "--gate", "[ ! -e broken ]")
    (tmp_path / "broken").touch()
    kill(hermes.ask("one"))
    wait_until(lambda: not hermes("has_tools", "one"))
    (tmp_path / "broken").unlink()
    wait_until(lambda: hermes("has_tools", "one"))
    assert hermes.ask("one")


def test_one_server_of_three_goes_and_nothing_else_does(new, tmp_path):
    hermes = Hermes(new, tmp_path)
    hermes("set_mcp_constants", _STDIO_STABLE_SECONDS=0)
    children = hermes("connect_beside_a_child", {name: hermes.server() for name in "abc"})
    pids = {name: hermes.ask(name) for name in "abc"}

    def replaced():
        before = dict(pids)
        pids.update({name: hermes.ask(name) for name in pids})
        return [name for name in pids if pids[name] != before[name]]

    kill(pids["a"])
    assert replaced() == ["a"]
    hermes("reconnect", "b")
    assert replaced() == ["b"]

    hermes("tools.mcp_tool:shutdown_mcp_servers")
    assert all(ends(pid) for pid in pids.values())
    assert not any(ends(child, within=0) for child in children)


def test_untouched_hermes_kills_an_unrelated_child_at_a_reconnect(old, tmp_path):
    hermes = Hermes(old, tmp_path)
    (child,) = hermes("connect_beside_a_child", {"one": hermes.server()})
    hermes("reconnect", "one")
    assert ends(child)


def test_server_left_by_a_stopped_loop_is_ended(new, tmp_path):
    hermes = Hermes(new, tmp_path)
    hermes.connect("one", "--linger")
    server = hermes.ask("one")
    hermes("tools.mcp_tool:_stop_mcp_loop")
    assert ends(server)


def test_crashing_server_is_restarted_ever_more_slowly(new, tmp_path):
    hermes = Hermes(new, tmp_path)
    starts = {name: open_fifo(tmp_path / name) for name in ("idle", "called")}
    for name, fifo in starts.items():
        hermes.connect(name, "--starts", fifo.name, "--crash")
    hermes("keep_calling", "called")  # Each failed call asks for a reconnect.
    for fifo in starts.values():
        times = [float(read_line(fifo)) for _ in range(4)]
        # The next wait is 8 s, so there are at most four starts in any 8 s.
        for (earlier, later), wait in zip(itertools.pairwise(times), [1, 2, 4], strict=True):
            assert later - earlier >= wait

    wait_until(lambda: not hermes("has_session", "idle"))
    began = time.monotonic()
    hermes("shut_down", "idle")
    assert time.monotonic() - began < 5, "a shutdown does not wait out the delay"


def test_shutdown_respawns_nothing(new, tmp_path):
    hermes = Hermes(new, tmp_path)
    starts = tmp_path / "starts"
    hermes.connect("one", "--starts", starts)
    hermes("shut_down", "one")
    assert len(starts.read_text().splitlines()) == 1
