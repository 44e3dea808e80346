"""What Hermes does when a stdio MCP server exits."""

import itertools
import os
import signal

import pytest

from .driving import Hermes, ends, read_line
from .installs import both_versions

pytestmark = pytest.mark.isolated


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    assert ends(pid)


def open_fifo(path):
    os.mkfifo(path)
    return path.open("r+b", buffering=0)


@both_versions
def test_next_call_reaches_a_new_server(new, tmp_path):
    hermes = Hermes(new, tmp_path)
    hermes.connect("one")
    first = hermes.ask("one")
    kill(first)
    assert hermes.ask("one") != first


def test_untouched_hermes_keeps_calling_the_dead_pipe(old, tmp_path):
    hermes = Hermes(old, tmp_path)
    starts = open_fifo(tmp_path / "starts")
    hermes.connect("one", "--starts", starts.name, "--crash")
    hermes("wait_for_eof", "one")
    errors = [hermes("call_tool", "one", "pid")["error"] for _ in range(4)]
    assert "ClosedResourceError" in errors[0]
    assert "unreachable" in errors[-1]
    assert len(starts.read(1024).splitlines()) == 1


def test_call_in_flight_is_retried_though_the_pipe_stays_open(new, tmp_path):
    hermes = Hermes(new, tmp_path)
    hermes.connect("one")
    first = hermes.ask("one")
    browser = hermes.ask("one", "start_child", new_session=True)
    assert hermes.ask("one", "die_once", flag=tmp_path / "died") != first
    assert not ends(browser, within=0)


def test_one_server_of_three_goes_and_nothing_else_does(new, tmp_path):
    hermes = Hermes(new, tmp_path)
    hermes("count_every_server_as_stable")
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


def test_shutdown_respawns_nothing(new, tmp_path):
    hermes = Hermes(new, tmp_path)
    starts = tmp_path / "starts"
    hermes.connect("one", "--starts", starts)
    hermes("shut_down", "one")
    assert len(starts.read_text().splitlines()) == 1
