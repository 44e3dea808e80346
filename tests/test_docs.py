"""The manual is run, and the tests that it cites exist."""

import ast
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
ONLY_ON = {
    "# Linux": pytest.mark.linux("util-linux"),
    "# POSIX": pytest.mark.posix("a POSIX shell"),
}


def found(pattern):
    """Each match in the manual, with its place."""
    for page, text in sorted(PAGES.items()):
        for match in re.finditer(pattern, text, re.MULTILINE | re.DOTALL):
            line = text.count("\n", 0, match.start()) + 1
            yield f"{page.name}:{line}", page, match


def blocks():
    for place, _, match in found(r"^ *```python\n(.*?)^ *```$"):
        code = textwrap.dedent(match[1])
        yield pytest.param(code, id=place, marks=ONLY_ON.get(code.partition("\n")[0], ()))


@pytest.mark.parametrize("code", list(blocks()))
@pytest.mark.any_system
def test_block_runs(code, tmp_path):
    (tmp_path / "example.py").write_text(code, "utf-8")
    # As in an activated venv.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "text": True}
    runner = ["-m", "pytest", "-p", "no:cacheprovider"] if "def test_" in code else []
    argv = [sys.executable, *runner, "example.py"]
    # Not a pipe: on Windows, a launcher that is killed as it starts leaves a child that holds it.
    with open(log := tmp_path / "stderr", "wb") as stderr:
        run = subprocess.run(argv, input="", stdout=subprocess.DEVNULL, stderr=stderr, **options)
    errors = log.read_text(errors="replace")
    assert run.returncode == 0 and "Traceback" not in errors, errors


@pytest.mark.any_system
def test_cited_tests_exist():
    def tests_in(path):
        nodes = ast.walk(ast.parse(path.read_bytes())) if path.exists() else ()
        return {node.name for node in nodes if isinstance(node, ast.FunctionDef)}

    cited = [(place, *match.groups()) for place, _, match in found(r"(tests/[\w/]+\.py)::(\w+)")]
    assert cited
    assert [each for each in cited if each[2] not in tests_in(ROOT / each[1])] == []


def test_links_lead_to_files():
    links = [(place, page.parent / to[1]) for place, page, to in found(r"\]\(([\w./-]+)[#)]")]
    assert links
    assert [(place, target) for place, target in links if not target.exists()] == []
