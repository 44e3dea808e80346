"""Real programs, and CPython's own tests of `subprocess`, on our `Popen` and `contained`."""

import asyncio
import importlib.util
import os
import re
import subprocess
import sys

import psutil
import pytest

from hermes_procid import contained
from support import kernels
from support.family import state

pytestmark = [pytest.mark.slow, pytest.mark.posix, kernels.contained]

CPYTHONS_TESTS = """if 1:
    import subprocess, sys, unittest
    import hermes_procid

    setattr(subprocess, sys.argv[1], getattr(hermes_procid, sys.argv[1]))
    unittest.main("test.test_subprocess", argv=["", *sys.argv[2:]])
"""


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("name", "only", "least"),
    # Some of those for `Popen` expect an empty environment, which has the wrapper's tag on macOS.
    [pytest.param("Popen", [], 200, marks=pytest.mark.linux), ("run", ["RunFuncTestCase"], 15)],
)
def test_cpythons_tests_of_subprocess_pass(tmp_path, name, only, least):
    if not importlib.util.find_spec("test") or not importlib.util.find_spec("test.test_subprocess"):
        pytest.skip("this Python has no package `test`")
    argv = [sys.executable, "-c", CPYTHONS_TESTS, name, *only]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(re.search(r"Ran (\d+) tests", done.stderr)[1]) > least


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
    browser = subprocess.Popen(["sleep", "600"], start_new_session=True, stdout=-3)
    for request in map(json.loads, sys.stdin):
        if request["method"] == "initialize":
            result = {
                "protocolVersion": request["params"]["protocolVersion"],
                "capabilities": {},
                "serverInfo": {"name": str(browser.pid), "version": "1"},
            }
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def test_the_mcp_client_works_through_contained_and_leaves_no_browser(tmp_path):
    mcp = pytest.importorskip("mcp")
    argv = contained([sys.executable, "-c", MCP_SERVER], linger=0.05)

    async def main(errors):
        server = mcp.StdioServerParameters(command=argv[0], args=argv[1:], env=dict(os.environ))
        async with (
            mcp.stdio_client(server, errors) as streams,
            mcp.ClientSession(*streams) as session,
        ):
            return psutil.Process(int((await session.initialize()).server_info.name))

    with open(tmp_path / "stderr", "w") as errors:
        assert not state(asyncio.run(main(errors)))
    assert (tmp_path / "stderr").read_text() == ""
