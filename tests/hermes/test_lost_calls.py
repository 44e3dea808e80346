"""A tool call that may have reached a server is never sent again. One that has not, is sent."""

import json
import socket
import subprocess

import pytest

from support.waiting import wait_until

from .driving import ACTORS, Hermes, ends, kill
from .installs import both_versions

pytestmark = pytest.mark.isolated


def payments(ledger):
    return len(ledger.read_text().splitlines()) if ledger.exists() else 0


def connected(install, home, *args, **config):
    hermes = Hermes(install, home)
    hermes("set_mcp_constants", _STDIO_STABLE_SECONDS=0)
    hermes.connect("one", *args, **config)
    return hermes


@pytest.mark.parametrize(
    ("new_session", "holds_stdin"),
    [(False, False), (True, False), (True, True)],
    ids=["in its group", "detached", "detached with its input"],
)
def test_server_is_killed_while_a_helper_holds_its_output(new, tmp_path, new_session, holds_stdin):
    hermes, ledger = connected(new, tmp_path), tmp_path / "ledger"
    first = hermes.ask("one")
    hermes.ask("one", "start_child", new_session=new_session, holds_stdin=holds_stdin)
    sent = hermes("start_call", "one", "pay", ledger=ledger, then="hang")
    wait_until(lambda: payments(ledger))
    kill(first)
    assert "outcome is unknown" in hermes("finish_call", sent)["error"]
    assert hermes.ask("one") != first
    assert payments(ledger) == 1


@pytest.mark.parametrize(("version", "then"), [("0.19.0", "exit"), ("0.18.2", "close stdout")])
def test_client_reads_eof(new, tmp_path, then):
    hermes, ledger = connected(new, tmp_path), tmp_path / "ledger"
    first = hermes.ask("one")
    answer = hermes("call_tool", "one", "pay", ledger=ledger, then=then)
    assert "outcome is unknown" in answer["error"]
    assert hermes.ask("one") != first
    assert payments(ledger) == 1


def test_client_cannot_write(new, tmp_path):
    """The `mcp` client then cancels the session, and tells no request."""
    hermes = connected(new, tmp_path, "--linger")
    first = hermes.ask("one", "stop_reading")
    assert "outcome is unknown" in hermes("call_tool", "one", "pid")["error"]
    assert hermes.ask("one") != first
    assert ends(first)


def test_untouched_hermes_repeats_a_call_after_eof(old, tmp_path):
    connected(old, tmp_path)("call_tool", "one", "pay", ledger=tmp_path / "ledger", then="exit")
    assert payments(tmp_path / "ledger") == 2


@pytest.mark.parametrize("cause", ["reconnect", "kill"])
def test_call_in_flight_fails_and_the_one_behind_it_reaches_the_new_server(new, tmp_path, cause):
    hermes, ledger = connected(new, tmp_path), tmp_path / "ledger"
    first = hermes.ask("one")
    sent = hermes("start_call", "one", "pay", ledger=ledger, then="hang")
    wait_until(lambda: payments(ledger))
    queued = hermes("start_call", "one", "pid")
    wait_until(lambda: hermes("calls_waiting", "one"))

    kill(first) if cause == "kill" else hermes("reconnect", "one")
    assert "outcome is unknown" in hermes("finish_call", sent)["error"]
    assert int(hermes("finish_call", queued)["result"]) != first
    assert payments(ledger) == 1


def refuse_with(home, message, code=-32000):
    """-32000 is also the code that the `mcp` client gives a lost connection."""
    (home / "error").write_text(json.dumps({"code": code, "message": message}))


@both_versions
def test_servers_own_error_is_shown_whatever_its_words(new, tmp_path):
    hermes = connected(new, tmp_path, "--refuse", tmp_path / "error")
    server = hermes.ask("one")
    for message, code in [
        ("Connection closed", -32000),
        ("database: broken pipe", -32603),
        ("session 12: end of file", -32603),
    ]:
        refuse_with(tmp_path, message, code)
        # Only one call is refused, so a second one would succeed.
        assert hermes("call_tool", "one", "pid") == {
            "error": f"MCP call failed: McpError: {message}"
        }
        assert hermes.ask("one") == server


@both_versions
def test_call_is_sent_once_more_if_a_bridge_refuses_its_session(old, new, tmp_path):
    for name, install in {"old": old, "new": new}.items():
        home = tmp_path / name
        hermes = connected(install, home, "--refuse", home / "error", "--stuck")
        for message in ("Session not found", "Invalid params: Invalid or expired session"):
            bridge = hermes.ask("one")
            refuse_with(home, message)
            assert hermes.ask("one") != bridge


def test_second_attempt_that_is_lost_has_an_unknown_outcome(new, tmp_path):
    hermes, ledger = connected(new, tmp_path, "--refuse", tmp_path / "error"), tmp_path / "ledger"
    refuse_with(tmp_path, "Session not found")
    answer = hermes("call_tool", "one", "pay", ledger=ledger, then="exit")
    assert "outcome is unknown" in answer["error"]
    assert payments(ledger) == 1


def test_bridge_that_keeps_reporting_a_closed_connection_is_restarted(new, tmp_path):
    """Its error does not show that the call has not run. The third would open the breaker."""
    hermes = connected(new, tmp_path, "--refuse", tmp_path / "error", "--stuck")
    bridge = hermes.ask("one")
    refuse_with(tmp_path, "Transport is closed")
    for _ in range(2):
        assert hermes("call_tool", "one", "pid")["error"].endswith("Transport is closed")
    assert hermes.ask("one") != bridge


def test_servers_last_error_before_its_exit_is_shown(new, tmp_path):
    hermes = connected(new, tmp_path, "--refuse", tmp_path / "error", "--once")
    refuse_with(tmp_path, "the disk is full")
    assert hermes("call_tool", "one", "pid")["error"].endswith("McpError: the disk is full")


def start_http_server(install, transport="--http"):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", 8000)) == 0

    server = subprocess.Popen([install.python, ACTORS / "server.py", transport])
    wait_until(listens)
    return server


def test_http_call_is_sent_again_only_if_the_server_refuses_its_session(old, new, tmp_path):
    server, ledger = start_http_server(old), tmp_path / "ledger"
    clients = [Hermes(install, tmp_path) for install in (old, new)]
    for hermes in clients:
        hermes("tools.mcp_tool:register_mcp_servers", {"web": {"url": "http://127.0.0.1:8000/mcp"}})
        assert hermes.ask("web") == server.pid
    kill(server.pid)
    server = start_http_server(old)
    assert [hermes.ask("web") for hermes in clients] == [server.pid] * 2

    for message, counts in {"Session expired": [2, 2], "Connection closed": [2, 1]}.items():
        for hermes, calls in zip(clients, counts, strict=True):
            ledger.write_text("")
            answer = hermes("call_tool", "web", "pid", ledger=ledger, refuse=message)
            assert answer["error"].endswith(f"McpError: {message}")
            assert payments(ledger) == calls
            assert hermes.ask("web") == server.pid


def test_sse_server_exits_during_a_call(new, tmp_path):
    start_http_server(new, "--sse")
    hermes, ledger = Hermes(new, tmp_path), tmp_path / "ledger"
    config = {"url": "http://127.0.0.1:8000/sse", "transport": "sse"}
    hermes("tools.mcp_tool:register_mcp_servers", {"web": config})
    answer = hermes("call_tool", "web", "pay", ledger=ledger, then="exit")
    assert "outcome is unknown" in answer["error"]
