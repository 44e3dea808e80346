"""Real programs under `run` and `contained`, most of them beside `subprocess`."""

import asyncio
import lzma
import os
import subprocess
import sys

import psutil
import pytest

import hermes_procid as hp
from hermes_procid import contained
from support import kernels
from support.commands import FOREVER, beside_subprocess, needs_program
from support.family import ample_grace, state, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.posix("its programs and shells"), kernels.contained]


@beside_subprocess
@needs_program("xz")
def test_a_compressor_behind_a_process_substitution_finishes(module, tmp_path):
    # Busy and silent for longer than an idle leftover is waited for.
    work = "while ((SECONDS < 4)); do :; done" if module is hp else ":"
    script = f"seq 9000 > >(sort -rn | ({work}; xz >out.xz))"
    module.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert len(lzma.decompress((tmp_path / "out.xz").read_bytes()).split()) == 9000


@pytest.fixture
def git(tmp_path, monkeypatch):
    """A repository with one file to add. Returns the start of git's argv."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    subprocess.check_call(["git", "init", "--quiet"])
    (tmp_path / "file").write_text("text")
    return ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]


@needs_program("git")
@pytest.mark.parametrize("call", ["subprocess.run(argv,", "hp.run(argv, linger=0.2,"])
def test_the_gc_that_a_commit_starts_finishes_after_its_callers_exit(call, git, spawn, tmp_path):
    for number in range(3):
        (tmp_path / "file").write_text(str(number))
        subprocess.check_call([*git, "add", "file"])
        subprocess.check_call([*git, "commit", "-qm", "text"])
        subprocess.check_call([*git, "repack", "-q"])
    commit = [*git, "-c", "gc.autoPackLimit=1", "commit", "--allow-empty", "-qm", "text"]
    caller = spawn()
    caller(f"{call} capture_output=True, check=True); None", argv=commit)
    caller.finish()
    wait_until(lambda: len(list(tmp_path.glob(".git/objects/pack/*.pack"))) == 1)


@needs_program("git")
@pytest.mark.parametrize(("module", "is_locked"), [(subprocess, True), (hp, False)])
def test_after_a_timeout_git_has_removed_its_lock(module, is_locked, git, tmp_path):
    (tmp_path / ".gitattributes").write_text("file filter=slow")
    argv = [*git, "-c", "filter.slow.clean=touch began; exec sleep 20", "add", "file"]
    with pytest.raises(subprocess.TimeoutExpired):
        module.run(argv, timeout=ample_grace())
    assert (tmp_path / "began").exists()
    assert (tmp_path / ".git" / "index.lock").exists() == is_locked


# How each starts, and how it is asked whether it runs. A short path suits a socket.
DAEMONS = {
    "ssh-agent": ("ssh-agent -a socket", "SSH_AUTH_SOCK=socket ssh-add -l; [ $? = 1 ]"),
    "tmux": ("tmux -S socket -f /dev/null new -d sleep 600", "tmux -S socket has-session"),
    "redis-server": (
        "redis-server --daemonize yes --port 0 --unixsocket socket --pidfile pid --save ''",
        "redis-cli -s socket ping",
    ),
    "nohup": ("nohup sh -c 'echo $$ >pid; exec sleep 600' >/dev/null 2>&1 &", "kill -0 $(cat pid)"),
}
every_daemon = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=needs_program(name)) for name in DAEMONS]
)


def answers(name, folder):
    asked = subprocess.run(DAEMONS[name][1], shell=True, cwd=folder, capture_output=True)
    return asked.returncode == 0


@pytest.mark.isolated  # The namespace's end takes the daemons with it.
@every_daemon
@pytest.mark.parametrize("call", ["subprocess.run(line,", "hp.run(line, linger=0,"])
def test_a_daemon_outlives_its_caller(name, call, spawn, tmp_path):
    caller = spawn(cwd=tmp_path)
    caller(f"{call} shell=True, capture_output=True, check=True); None", line=DAEMONS[name][0])
    wait_until(lambda: answers(name, tmp_path))
    keepers = psutil.Process(caller.pid).children()
    caller.kill()
    wait_until(lambda: not any(map(state, keepers)))
    assert answers(name, tmp_path) and len(keepers) == call.startswith("hp")


@pytest.mark.posix("a POSIX shell")
@every_daemon
def test_stop_ends_a_daemon(name, tmp_path):
    with hp.Popen(DAEMONS[name][0], shell=True, cwd=tmp_path, grace=FOREVER) as child:
        child.wait()
        wait_until(lambda: answers(name, tmp_path))
        assert child.stop() == 0 and not answers(name, tmp_path)


@beside_subprocess
@needs_program("redis-server")
def test_psutils_recipe_shuts_redis_down_in_order(module, tmp_path):
    argv = ["redis-server", "--port", "0", "--unixsocket", "socket"]
    with module.Popen(argv, cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
        wait_until(lambda: answers("redis-server", tmp_path))
        parent = psutil.Process(server.pid)
        for process in [*parent.children(recursive=True), parent]:
            process.terminate()
    assert server.returncode == 0


@pytest.mark.any_system
def test_a_jupyter_kernel_is_interrupted_and_lives(tmp_path, monkeypatch):
    pytest.importorskip("ipykernel")
    from jupyter_client import KernelManager

    for name in ("JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    manager = KernelManager()
    manager.kernel_spec.argv = contained([sys.executable, *manager.kernel_spec.argv[1:]])
    manager.start_kernel()
    client = manager.blocking_client()
    try:
        client.start_channels()
        client.wait_for_ready(100)
        # Short naps: a signal that arrives just before a long one would not end it.
        cell = "import time; kept = 7; print(flush=True)\nwhile True: time.sleep(0.05)"
        request = client.execute(cell, stop_on_error=False)
        while client.get_iopub_msg(timeout=100)["msg_type"] != "stream":
            pass
        manager.interrupt_kernel()
        # A kernel that was slow to start first answers the repeated requests of `wait_for_ready`.
        while (reply := client.get_shell_msg(timeout=100))["parent_header"]["msg_id"] != request:
            pass
        assert reply["content"]["ename"] == "KeyboardInterrupt"
        assert (
            client.execute("assert kept == 7", reply=True, timeout=100)["content"]["status"] == "ok"
        )
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


MCP_SERVER = """if 1:
    import json, subprocess, sys
    from subprocess import DEVNULL
    browser = subprocess.Popen(["sleep", "600"], start_new_session=True, stdout=DEVNULL)
    for request in map(json.loads, sys.stdin):
        if request["method"] == "initialize":
            result = {
                "protocolVersion": request["params"]["protocolVersion"],
                "capabilities": {},
                "serverInfo": {"name": str(browser.pid), "version": "1"},
            }
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


@pytest.mark.any_system
def test_the_mcp_client_works_through_contained_and_leaves_no_browser(tmp_path):
    mcp = pytest.importorskip("mcp")
    argv = contained([sys.executable, "-c", MCP_SERVER], linger=0.05, leftovers="end")

    async def main(errors):
        server = mcp.StdioServerParameters(command=argv[0], args=argv[1:], env=dict(os.environ))
        async with (
            mcp.stdio_client(server, errors) as streams,
            mcp.ClientSession(*streams) as session,
        ):
            return psutil.Process(int((await session.initialize()).server_info.name))

    with open(tmp_path / "stderr", "w") as errors:
        assert not state(asyncio.run(main(errors)))
    assert "ended what the command left: sleep" in (tmp_path / "stderr").read_text()
