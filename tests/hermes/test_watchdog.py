"""A real MCP server under the watchdog or the supervisor, spawned by Hermes's own MCP client."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from support.namespaces import fake_file, shift_btime

from .driving import ACTORS, Hermes, ends, parent_of
from .installs import both_versions

pytestmark = pytest.mark.isolated

WATCHDOG = "tools/mcp_stdio_watchdog.py"


def watchdog_of(server, hermes):
    while parent_of(server) != hermes.pid:
        server = parent_of(server)
    return server


def test_server_lives_through_drift_and_dies_with_hermes(old, new, tmp_path):
    control, hermes = Hermes(old, tmp_path / "old"), Hermes(new, tmp_path / "new")
    hermes.connect("one", "--linger", script="server.py")
    server, stubborn = hermes.ask("one"), hermes.ask("one", "start_child", new_session=False)
    control.connect("one")
    victim = control.ask("one")

    shift_btime(+1)
    assert ends(victim)
    for seconds in (+4, -2):
        assert hermes.ask("one") == server
        shift_btime(seconds)
    assert hermes.ask("one") == server

    hermes.kill()
    assert ends(server)
    assert ends(stubborn)


def test_server_saves_on_eof_when_hermes_is_killed(old, new, tmp_path):
    for name, install in {"old": old, "new": new}.items():
        hermes, saved = Hermes(install, tmp_path / name), tmp_path / name / "saved"
        hermes.connect("one", "--save", saved)
        server = hermes.ask("one")
        if install is old:
            # This watchdog polls every 2 s. Stopping it stages the usual case, between two polls.
            os.kill(watchdog_of(server, hermes), signal.SIGSTOP)
        hermes.kill()
        assert ends(server)
        assert saved.exists()


def test_server_has_three_seconds_to_save_after_term(old, new, tmp_path):
    """The `mcp` client sends KILL to its own child after two."""
    servers = []
    for name, install in {"old": old, "new": new}.items():
        hermes = Hermes(install, tmp_path / name)
        hermes.connect("one", "--linger", "--save-on-term", "saved")
        servers.append(hermes.ask("one"))
        hermes("in_background", "tools.mcp_tool:shutdown_mcp_servers")
    assert all(map(ends, servers))
    assert [(tmp_path / name / "saved").read_text() for name in ("old", "new")] == ["saved\n"] * 2


@both_versions
def test_server_starts_though_its_environment_would_not_find_the_library(new, tmp_path):
    """Hermes keeps PYTHONPATH from its servers. The same goes for a user site and another HOME."""
    fake_file(new.tree / "_library.pth", "")
    hermes = Hermes(new, tmp_path, PYTHONPATH=str(new.env / "library"))
    hermes.connect("one", env={"HOME": "/"})
    supervisor = watchdog_of(hermes.ask("one"), hermes)
    assert Path(f"/proc/{supervisor}/exe").resolve().name == "hermes-procid"


def test_server_gets_utf_8_where_no_locale_is_set(old, new, tmp_path):
    """As in Hermes's Docker image. Python would set it for itself, so a shell reports it."""
    for name, install in {"old": old, "new": new}.items():
        hermes = Hermes(install, tmp_path / name, LANG="")
        script = f"locale charmap >charmap; exec {install.python} {ACTORS / 'quick_server.py'}"
        hermes.connect("one", command="sh", args=["-c", script])
        assert (tmp_path / name / "charmap").read_text() == "UTF-8\n"


@both_versions
def test_old_gateway_spawns_the_adopted_script(old, new, tmp_path):
    gateway = Hermes(old, tmp_path)
    gateway("spawn_with", new.python)  # As if the library had been installed beside it.
    fake_file(old.tree / WATCHDOG, (new.tree / WATCHDOG).read_text())
    gateway.connect("one")
    server = gateway.ask("one")
    program = Path(f"/proc/{watchdog_of(server, gateway)}/exe").resolve()
    assert program.name == "hermes-procid"


def left_by_teardown(install, home, victim):
    """Whether a child that ignores TERM is left: in the server's group, and in another session."""
    hermes = Hermes(install, home)
    hermes.connect("one", "--linger")
    server = hermes.ask("one")
    children = [hermes.ask("one", "start_child", new_session=own) for own in (False, True)]
    watchdog = watchdog_of(server, hermes)
    os.kill({"hermes": hermes.pid, "watchdog": watchdog, "server": server}[victim], signal.SIGTERM)
    assert ends(watchdog)
    assert ends(server)
    return [not ends(child, within=0) for child in children]


@pytest.mark.parametrize("victim", ["watchdog", "server"])
def test_teardown_ends_the_group_and_spares_another_session(new, tmp_path, victim):
    assert left_by_teardown(new, tmp_path, victim) == [False, True]


def test_untouched_teardown_leaves_a_grandchild(old, tmp_path):
    assert left_by_teardown(old, tmp_path, "hermes") == [True, True]


def test_script_passes_on_arguments_and_status(new):
    def run(*args):
        argv = [new.python, new.tree / WATCHDOG, "--ppid", str(os.getpid()), *args]
        done = subprocess.run(argv, capture_output=True, text=True, check=False)
        return done.returncode, done.stdout

    script = 'printf "[%s]" "$@"; exit 7'
    assert run("--", "sh", "-c", script, "sh", "--", "", "--ppid") == (7, "[--][][--ppid]")
    assert run("--") == (2, "")
