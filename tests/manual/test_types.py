"""The manual's Python and the examples pass a user's mypy, against the installed package."""

import subprocess
import sys

import pytest

from support.checkout import EXAMPLES

from .pages import blocks

pytestmark = [pytest.mark.posix("some examples are"), pytest.mark.slow, pytest.mark.any_system]

# Strict, but a short example need not annotate its functions. Their bodies are still checked.
SETTINGS = """
[mypy]
strict = True
disallow_untyped_calls = False
disallow_untyped_defs = False

[mypy-psutil.*]
ignore_missing_imports = True

# Reading these would take longer than all the rest.
[mypy-mcp.*,pytest.*,_pytest.*,trio.*]
follow_imports = skip
"""


def test_every_example_passes_mypy(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "mypy.ini").write_text(SETTINGS)
    files = [str(path) for path in EXAMPLES.glob("*.py")]
    for place, page, language, code in blocks():
        if language == "python":
            line = int(place.rpartition(":")[2])
            files.append(f"{page.stem}_md_{line}.py")
            # With this padding, an error's line number is that of the page.
            (tmp_path / files[-1]).write_text("\n" * line + code, "utf-8")
    argv = [sys.executable, "-m", "mypy", "--cache-dir", "/dev/null", *files]
    checked = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
