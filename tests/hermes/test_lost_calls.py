"""A tool call that may have reached a server is never sent again. One that has not, is sent."""

import socket
import subprocess

import pytest

from support.waiting import wait_until

from .driving import ACTORS, Hermes, kill
from .installs import both_versions

pytestmark = pytest.mark.isolated


def payments(ledger):
    return len(ledger.read_text().splitlines()) if ledger.exists() else 0


def connected(install, home, *args, **config):
    hermes = Hermes(install, home)
    hermes("set_mcp_constants", _STDIO_STABLE_SECONDS=0)
    hermes.connect("one", *args, **config)
    return hermes


@both_versions
@pytest.mark.parametrize("new_session", [False, True], ids=["in its group", "detached"])
def test_server_exits_while_a_helper_holds_its_output(old, new, tmp_path, new_session):
    for name, install, config in [("old", old, {"timeout": 1}), ("new", new, {})]:
        hermes, ledger = connected(install, tmp_path / name, **config), tmp_path / name / "ledger"
        first = hermes.ask("one")
        hermes.ask("one", "start_child", new_session=new_session)
        answer = hermes("call_tool", "one", "pay", ledger=ledger, then="exit")
        assert payments(ledger) == 1
    assert "outcome is unknown" in answer["error"]
    assert hermes.ask("one") != first
    assert payments(ledger) == 1


@both_versions
@pytest.mark.parametrize("then", ["exit", "close stdout"])
def test_client_reads_eof(new, tmp_path, then):
    hermes, ledger = connected(new, tmp_path), tmp_path / "ledger"
    first = hermes.ask("one")
    answer = hermes("call_tool", "one", "pay", ledger=ledger, then=then)
    assert "outcome is unknown" in answer["error"]
    assert hermes.ask("one") != first
    assert payments(ledger) == 1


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


def test_proxy_that_lost_its_own_connection(new, tmp_path):
    hermes = connected(new, tmp_path, "--refuse", tmp_path / "error")
    (tmp_path / "error").write_text("write: broken pipe")
    assert "outcome is unknown" in hermes("call_tool", "one", "pid")["error"]
    (tmp_path / "error").write_text("no such account")
    assert "no such account" in hermes("call_tool", "one", "pid")["error"]


def start_http_server(install):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", 8000)) == 0

    server = subprocess.Popen([install.python, ACTORS / "server.py", "--http"])
    wait_until(listens)
    return server


def test_call_that_a_restarted_http_server_rejects_is_still_retried(old, new, tmp_path):
    server = start_http_server(old)
    clients = [Hermes(install, tmp_path) for install in (old, new)]
    for hermes in clients:
        hermes("tools.mcp_tool:register_mcp_servers", {"web": {"url": "http://127.0.0.1:8000/mcp"}})
        assert hermes.ask("web") == server.pid
    kill(server.pid)
    server = start_http_server(old)
    assert [hermes.ask("web") for hermes in clients] == [server.pid] * 2
