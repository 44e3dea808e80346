"""What Hermes does when a stdio MCP server exits."""

import itertools
import select
from pathlib import Path

import pytest

from support.waiting import wait_until

from .driving import ACTORS, Hermes, ends, kill, open_fifo, read_line
from .installs import both_versions

pytestmark = pytest.mark.isolated

LINGER = 2  # The seconds that the supervisor gives to what a crashed server leaves.


@both_versions
def test_next_call_reaches_a_new_server(new, tmp_path):
    hermes = Hermes(new, tmp_path)
    hermes("forbid_import", "psutil")
    hermes("set_mcp_constants", _STDIO_STABLE_SECONDS=0)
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
    hermes("set_mcp_constants", _STDIO_STABLE_SECONDS=0)
    hermes.connect("one")
    first = hermes.ask("one")
    helper = hermes.ask("one", "start_child", new_session=False, holds_stdin=True)
    kill(first)
    assert hermes.ask("one") != first
    assert ends(helper)


def test_helper_is_not_taken_for_a_server_that_has_overwritten_its_tag(new, tmp_path):
    hermes = Hermes(new, tmp_path)
    hermes.connect("one", "--retitle")
    server = hermes.ask("one")
    kill(int(Path(f"/proc/{server}/task/{server}/children").read_text()))
    assert hermes.ask("one") == server


def test_server_that_clears_its_environment_is_restarted_at_eof(new, tmp_path):
    hermes, starts = Hermes(new, tmp_path), open_fifo(tmp_path / "starts")
    hermes("set_mcp_constants", _STDIO_STABLE_SECONDS=0)
    argv = ["-i", new.python, ACTORS / "quick_server.py", "--starts", starts.name]
    hermes.connect("one", command="env", args=argv)
    read_line(starts)
    kill(hermes.ask("one"))
    assert read_line(starts)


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


class Launched:
    """A server that a shell starts in the background. A `late` shell stays until it is released."""

    def __init__(self, hermes, home, name, *args, prefix="", late=False):
        self._hermes, self._name, self._starts = hermes, name, home / f"{name}.starts"
        self._release = open_fifo(home / f"{name}.release")
        server = f"{prefix} {hermes.install.python} {ACTORS / 'quick_server.py'}"
        script = f'echo $$ >$0.pid; exec 3<&0; {server} --starts $0.starts "$@" <&3 &'
        if late:
            script += " read line <$0.release"
        hermes.connect(name, command="sh", args=["-c", script, name, *args])
        self.pid, self._shell = hermes.ask(name), int((home / f"{name}.pid").read_text())

    def lose_launcher(self):
        self._release.write(b"\n")
        assert ends(self._shell)

    def answers(self):
        return self._hermes.ask(self._name) == self.pid

    def is_restarted(self):
        return len(self._starts.read_text().splitlines()) > 1


def test_server_outlives_its_launcher(old, new, tmp_path):
    servers = []
    for install, home in {old: tmp_path / "old", new: tmp_path / "new"}.items():
        hermes = Hermes(install, home)
        hermes("set_mcp_constants", _STDIO_STABLE_SECONDS=0)
        for prefix, late in itertools.product(["env", "setsid"], [False, True]):
            servers.append(Launched(hermes, home, f"{prefix}{late}", prefix=prefix, late=late))
    for server in servers:
        server.lose_launcher()
        assert server.answers()
    assert not ends(servers[-1].pid, within=LINGER + 0.5)
    assert all(server.answers() for server in servers)

    for server in servers[4:]:  # The patch follows each server in place of its launcher.
        kill(server.pid)
        wait_until(server.is_restarted)


def test_helper_of_a_crashed_server_may_finish(new, tmp_path):
    """It holds the server's output, so nothing but the server's process shows the exit."""
    hermes, go = Hermes(new, tmp_path), open_fifo(tmp_path / "go")
    server = f"{new.python} {ACTORS / 'quick_server.py'} --once"
    script = f"(read go <go; sleep 0.5; : >finished) & echo $! >>helpers; exec {server}"
    hermes.connect("one", command="sh", args=["-c", script])
    assert ends(hermes.ask("one"))
    go.write(b"\n")
    assert ends(int((tmp_path / "helpers").read_text().split()[0]))
    assert (tmp_path / "finished").exists()


@pytest.mark.slow
def test_server_that_answers_no_ping_outlives_its_launcher(new, tmp_path):
    """So does one that is busy with a call."""
    hermes = Hermes(new, tmp_path)
    server = Launched(hermes, tmp_path, "one", "--deaf", late=True)
    server.lose_launcher()
    assert server.answers()


@pytest.mark.parametrize("stable_seconds", [0, 600], ids=["late", "soon"])
def test_server_that_exits_twice_unused_waits_for_the_next_call(new, tmp_path, stable_seconds):
    hermes, pids = Hermes(new, tmp_path), open_fifo(tmp_path / "pids")
    hermes("set_mcp_constants", _STDIO_STABLE_SECONDS=stable_seconds, _MAX_BACKOFF_SECONDS=0)
    script = f"echo $$ >pids; exec {new.python} {ACTORS / 'quick_server.py'}"
    hermes.connect("one", command="sh", args=["-c", script])
    for _ in range(2):  # An answered call begins the count again.
        for _ in range(2):
            server = int(read_line(pids))
            wait_until(lambda: hermes("is_in", "one", "_serve_stdio"))
            kill(server)
        wait_until(lambda: hermes("is_in", "one", "_wait_for_lazy_reconnect"))
        assert not select.select([pids], [], [], 0)[0]
        assert hermes("has_tools", "one")
        assert hermes.ask("one")


def test_server_that_cannot_start_for_a_while_keeps_its_tools(new, tmp_path):
    """As during its upgrade. Untouched Hermes does not try until its next keepalive."""
    hermes = Hermes(new, tmp_path)
    hermes("set_mcp_constants", _MAX_BACKOFF_SECONDS=0)
    hermes.connect("one", "--gate", "echo >>starts; [ ! -e broken ]")
    (tmp_path / "broken").touch()
    kill(hermes.ask("one"))
    wait_until(lambda: hermes("is_in", "one", "_wait_for_lazy_reconnect"))
    assert hermes("has_tools", "one")
    assert len((tmp_path / "starts").read_text()) == 2
    (tmp_path / "broken").unlink()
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


def test_servers_left_by_a_stopped_loop_are_ended(new, tmp_path):
    hermes, pids = Hermes(new, tmp_path), open_fifo(tmp_path / "pids")
    hermes.connect("one", "--linger")
    silent = {"command": "sh", "args": ["-c", "echo $$ >pids; exec sleep 600"]}
    hermes("in_background", "tools.mcp_tool:register_mcp_servers", {"silent": silent})
    servers = [hermes.ask("one"), int(read_line(pids))]
    hermes("tools.mcp_tool:_stop_mcp_loop")
    assert all(map(ends, servers))


def test_crashing_server_is_restarted_ever_more_slowly(new, tmp_path):
    hermes, starts = Hermes(new, tmp_path), open_fifo(tmp_path / "starts")
    # Every call fails. Each is to ask for a start, and to give up at once.
    hermes("set_mcp_constants", _RECYCLED_RECONNECT_TIMEOUT=0.1, _CIRCUIT_BREAKER_THRESHOLD=10**6)
    hermes.connect("one", "--starts", starts.name, "--crash", timeout=0.1)
    hermes("keep_calling", "one")
    times = [float(read_line(starts)) for _ in range(3)]
    for (earlier, later), delay in zip(itertools.pairwise(times), [1, 2], strict=True):
        assert later - earlier >= delay


def test_shutdown_ends_the_wait_for_a_call(new, tmp_path):
    hermes, starts = Hermes(new, tmp_path), tmp_path / "starts"
    hermes("set_mcp_constants", _MAX_BACKOFF_SECONDS=0)
    hermes.connect("one", "--starts", starts, "--crash")
    wait_until(lambda: hermes("is_in", "one", "_wait_for_lazy_reconnect"))
    hermes("shut_down", "one")
    assert len(starts.read_text().splitlines()) == 2


def test_shutdown_ends_the_delay_before_a_restart(new, tmp_path):
    hermes = Hermes(new, tmp_path)
    hermes("fix_restart_delay", 600)
    hermes.connect("one", "--crash")
    wait_until(lambda: not hermes("has_session", "one"))
    hermes("shut_down", "one")


def test_shutdown_respawns_nothing(new, tmp_path):
    hermes = Hermes(new, tmp_path)
    starts = tmp_path / "starts"
    hermes.connect("one", "--starts", starts)
    hermes("shut_down", "one")
    assert len(starts.read_text().splitlines()) == 1
