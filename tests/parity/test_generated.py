"""Fixed seeds show no difference without an excuse, and the excuses are those of the manual."""

import os
import re
import subprocess
import sys

import pytest

from support.checkout import ROOT
from support.isolation import unavailable

from . import excuses

SEEDS = 60


@pytest.mark.any_system
def test_the_excuses_are_the_rows_of_the_manuals_table():
    page = (ROOT / "docs/running.md").read_text("utf-8")
    section = page.partition("\n## Differences from `subprocess`\n")[2].partition("\n## ")[0]
    assert re.findall(r"(?m)^\| (.*?) \|", section)[1:] == list(excuses.ALL)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.skipif(sys.platform != "linux", reason="each run needs private Linux namespaces")
def test_fixed_seeds_show_no_difference_without_an_excuse():
    # A process of its own is smaller than pytest's, and so is quicker to fork for each run.
    argv = [sys.executable, "-m", "parity", str(SEEDS), "--first", "0", "--no-shrink"]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    done = subprocess.run(argv, env=environment, capture_output=True, text=True)
    if done.stderr.startswith("private namespaces are not available"):
        unavailable(done.stderr)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"\n{SEEDS} scenarios\n" in done.stdout
