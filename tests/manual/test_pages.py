"""The manual is run, and the tests that it cites exist."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hermes_procid
from support.checkout import ROOT

from .pages import PAGES, blocks, found

ONLY_ON = {"Linux": pytest.mark.linux("util-linux"), "POSIX": pytest.mark.posix("a POSIX shell")}
# For each language, the file that a block is written to and the program that runs it.
RUNNERS = {
    "python": ("example.py", [sys.executable]),
    "sh": ("example.sh", ["sh", "-e"]),
    "js": ("example.mjs", ["node"]),
}


def runnable():
    """Every block of Python, and every recipe."""
    for place, page, language, code in blocks():
        if language == "python" or page.name == "recipes.md":
            marks = ONLY_ON.get(code.partition("\n")[0].lstrip("#/ "), ())
            yield pytest.param(language, code, id=place, marks=marks)


@pytest.mark.parametrize(("language", "code"), list(runnable()))
@pytest.mark.any_system
def test_block_runs(language, code, tmp_path):
    file, program = RUNNERS[language]
    if not shutil.which(program[0]):
        pytest.skip(f"{program[0]} is not installed")
    if "from mcp import" in code:
        pytest.importorskip("mcp")
    (tmp_path / file).write_text(code, "utf-8")
    # As in an activated venv.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "text": True}
    runner = ["-m", "pytest", "-p", "no:cacheprovider"] if "def test_" in code else []
    argv = [*program, *runner, file]
    # Not a pipe: on Windows, a launcher that is killed as it starts leaves a child that holds it.
    with open(log := tmp_path / "stderr", "wb") as stderr:
        run = subprocess.run(argv, input="", stdout=subprocess.DEVNULL, stderr=stderr, **options)
    errors = log.read_text(errors="replace")
    assert run.returncode == 0 and "Traceback" not in errors, errors


@pytest.mark.any_system
def test_cited_tests_exist():
    def tests_in(path):
        nodes = ast.walk(ast.parse(path.read_bytes())) if path.exists() else ()
        functions = ast.FunctionDef | ast.AsyncFunctionDef
        return {node.name for node in nodes if isinstance(node, functions)}

    cited = [(place, *match.groups()) for place, _, match in found(r"(tests/[\w/]+\.py)::(\w+)")]
    assert cited
    assert [each for each in cited if each[2] not in tests_in(ROOT / each[1])] == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", PAGES[page]))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_lead_to_files_and_headings():
    def leads(page, file, anchor):
        target = (page.parent / file).resolve() if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = list(found(r"\]\(([\w./-]*)(?:#([\w-]+))?\)"))
    assert links
    assert [(place, to[0]) for place, page, to in links if not leads(page, *to.groups())] == []


def test_the_readme_lists_every_page_and_the_api_page_every_name():
    readme, names = ROOT / "README.md", set(hermes_procid.__all__) - {"__version__"}
    pages = [page.relative_to(ROOT).as_posix() for page in PAGES if page != readme]
    assert [page for page in pages if f"]({page}) |" not in PAGES[readme]] == []
    assert [name for name in names if f"`{name}`" not in PAGES[ROOT / "docs/api.md"]] == []
