"""What the recipes promise beyond their own assertions."""

import socket
import subprocess
import sys

import pytest

from hermes_procid import PidFile, Process, is_gone
from support.commands import FOREVER, python
from support.waiting import PATIENCE, wait_until

from .pages import load_recipe, recipe

pytestmark = [pytest.mark.any_system, pytest.mark.usefixtures("no_leaked_processes")]


def start_program(heading, code, folder):
    """Start a program that imports the recipe, and then runs `code`."""
    (folder / "recipe.py").write_text(recipe(heading), "utf-8")
    argv = [sys.executable, "-c", f"from recipe import *\n{code}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(argv, cwd=folder, text=True, **pipes)


SUBMISSIONS = {
    "passed": "print(42)",
    "wrong": "print(41)",
    "crashed": "print(42); 1 / 0",
    "memory_limit": "import time; data = b'x' * (300 << 20); time.sleep(600)",
    "output_limit": "import sys\nwhile True: sys.stderr.write('y' * 9999)",
}


@pytest.mark.parametrize("verdict", SUBMISSIONS)
def test_the_grader_names_each_ending(verdict):
    grade = load_recipe("A grader").grade
    assert grade(SUBMISSIONS[verdict], b"", b"42", timeout=PATIENCE) == verdict


@pytest.mark.linux("it finds every orphan")
def test_the_grader_ends_a_daemon_that_holds_its_pipes(tmp_path):
    source = f"""if True:
        import subprocess
        daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
        open({str(tmp_path / "pid")!r}, "w").write(str(daemon.pid))
        print(42)
    """
    assert load_recipe("A grader").grade(source, b"", b"42", timeout=PATIENCE) == "passed"
    assert is_gone((tmp_path / "pid").read_text(), None)


MCP_CLIENT = '''
server = SERVER.replace("server.run()", """
@server.tool()
def open_browser() -> int:
    import subprocess
    return subprocess.Popen(["sleep", "600"], start_new_session=True).pid

server.run()
""")

async def browse():
    async with connect([sys.executable, "-c", server]) as client:
        print((await client.call_tool("open_browser")).structured_content["result"], flush=True)
        sys.stdin.read()

asyncio.run(browse())
'''


@pytest.mark.linux("it finds every orphan")
@pytest.mark.slow
@pytest.mark.parametrize("ending", ["closes", "is killed"])
def test_an_mcp_servers_browser_ends_with_the_client(ending, tmp_path):
    pytest.importorskip("mcp")
    with start_program("An MCP client", MCP_CLIENT, tmp_path) as client:
        browser = Process(client.stdout.readline())
        if ending == "is killed":
            client.kill()
    assert client.returncode == (0 if ending == "closes" else -9)
    assert browser.wait_gone(PATIENCE)


JOB = "A job that outlives its agent"


def test_the_next_start_waits_for_the_job_of_a_killed_agent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = python("import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\nos._exit(7)")
    with start_program(JOB, f"start({job!r}); print(flush=True); input()", tmp_path) as first:
        first.stdout.readline()
        first.kill()
    with pytest.raises(RuntimeError, match="still running"):
        load_recipe(JOB).start(job)
    with start_program(JOB, "print(flush=True); print(result())", tmp_path) as second:
        second.stdout.readline()
        assert not (tmp_path / "job.json").exists()
        (tmp_path / "go").touch()
        assert second.stdout.read() == "The command exited with status 7.\n"
    assert load_recipe(JOB).result().returncode == 7


def test_without_a_job_there_is_no_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_recipe(JOB).result() is None


@pytest.mark.isolated
@pytest.mark.parametrize("linger", [0, FOREVER])
def test_a_crashed_services_child_keeps_its_port_for_linger(linger, tmp_path):
    def is_free():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", 8000)) != 0

    serves = "import socket, time; s = socket.create_server(('127.0.0.1', 8000)); time.sleep(600)"
    code = f"""if True:
        from hermes_procid import PidFile, Popen
        with PidFile("service.pid"):
            Popen({python(serves)!r}, linger={linger}).wait()
    """
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as service:
        wait_until(lambda: not is_free())
        [keeper] = Process(service.pid).children()
        service.kill()
    with PidFile(tmp_path / "service.pid"):
        if linger:
            assert not is_free()
            keeper.terminate_tree(0)
        assert keeper.wait_gone(PATIENCE) and is_free()
