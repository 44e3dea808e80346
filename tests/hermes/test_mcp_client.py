"""The `mcp` package's stdio client, through `supervised()` and without it."""

import json
import subprocess

import pytest

from .driving import ACTORS, ends, environment, read_line


@pytest.mark.isolated
@pytest.mark.parametrize(("mode", "children_end"), [("supervised", True), ("direct", False)])
def test_client_calls_tools_and_closing_leaves_nothing(old, tmp_path, mode, children_end):
    argv = [old.python, ACTORS / "client.py", mode, old.python, ACTORS / "server.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(argv, env=environment(tmp_path), **pipes) as client:
        report = json.loads(read_line(client.stdout))
        server, in_its_group, in_another_session = report["pids"]
        assert report["tools"] == ["pid", "start_child", "die_once"]
        assert ends(server, within=0)
        assert ends(in_another_session, within=0) == children_end
        assert ends(in_its_group, within=0) or not children_end
