"""Containers that write their outcome files into one folder."""

import os
import subprocess

import pytest

from hermes_procid import Outcome
from support import namespaces
from support.commands import cli_run

pytestmark = [pytest.mark.linux("PID namespaces"), pytest.mark.isolated]


def test_containers_with_the_same_pids_each_get_their_own_outcome(tmp_path):
    codes = range(1, 7)
    for _ in range(5):
        gate, opener = os.pipe()
        containers = []
        for code in codes:
            argv = cli_run("--outcome-file", tmp_path / f"{code}.json", "--", "sh", "-c")
            argv = [*namespaces.CONTAINER, *argv, f"echo; read line; exit {code}"]
            containers.append(subprocess.Popen(argv, stdin=gate, stdout=subprocess.PIPE))
        for container in containers:
            container.stdout.readline()
        os.close(gate), os.close(opener)
        for container in containers:
            container.communicate()
        assert sorted(os.listdir(tmp_path)) == [f"{code}.json" for code in codes]
        assert [Outcome.read(tmp_path / f"{code}.json").returncode for code in codes] == [*codes]
