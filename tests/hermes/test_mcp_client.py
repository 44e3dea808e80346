"""The `mcp` package's stdio client, through `supervised()` and without it."""

import json
import subprocess

import pytest

from .driving import ACTORS, ends, environment, read_line


@pytest.mark.isolated
@pytest.mark.parametrize("mode", ["supervised", "direct"])
def test_client_calls_tools_and_closing_leaves_nothing(new, tmp_path, mode):
    argv = [new.python, ACTORS / "client.py", mode, new.python, ACTORS / "server.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(argv, env=environment(tmp_path), **pipes) as client:
        report = json.loads(read_line(client.stdout))
        server, in_its_group, in_another_session = report["pids"]
        assert report["tools"] == ["pid", "start_child", "pay", "stop_reading"]
        assert ends(server)
        if mode == "supervised":
            assert ends(in_its_group)
            assert ends(in_another_session)
        else:
            assert not ends(in_another_session, within=0)
