"""`help()` and an editor both give every option."""

import ast
import inspect
import re
import runpy

import pytest

import hermes_procid as hp
from support import kernels
from support.checkout import ROOT

pytestmark = pytest.mark.any_system

SCRIPT = runpy.run_path(str(ROOT / "scripts/copy_docstrings.py"))
LIKE_SUBPROCESS = [
    "run",
    "call",
    "check_call",
    "check_output",
    "Popen",
    "run_async",
    "open_process",
]
STARTERS = [*LIKE_SUBPROCESS, "contained"]


def options():
    stub = ast.parse((ROOT / "python/hermes_procid/_running/__init__.pyi").read_bytes())
    [fields] = [node.body for node in stub.body if getattr(node, "name", "") == "_Options"]
    return [field.target.id for field in fields]


def unmentioned(names, text):
    return [name for name in names if not re.search(rf"\b{name}\b", text)]


@pytest.mark.parametrize(
    "stub", SCRIPT["STUBS"], ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_a_stub_has_the_docstrings_that_help_shows(stub):
    pairs = list(SCRIPT["documented"](stub))
    assert pairs and [node.name for node, text in pairs if not text] == []
    stale = [node.name for node, text in pairs if ast.get_docstring(node) != text]
    assert stale == [], "run scripts/copy_docstrings.py"


@pytest.mark.parametrize("name", STARTERS)
def test_help_explains_each_option_that_the_stub_accepts(name):
    assert [each for each in options() if f"\n{each}: " not in getattr(hp, name).__doc__] == []


@pytest.mark.slow
@kernels.contained  # jedi leaves a helper process running.
def test_an_editor_that_reads_the_source_finds_each_call_and_its_options():
    jedi = pytest.importorskip("jedi")
    for name in STARTERS:
        [found] = jedi.Script(f"import hermes_procid\nhermes_procid.{name}").infer()
        assert unmentioned(options(), found.docstring(raw=True)) == [], name


def test_every_other_function_names_each_of_its_parameters():
    public = [getattr(hp, name) for name in hp.__all__ if name not in LIKE_SUBPROCESS]
    classes = [each for each in public if inspect.isclass(each)]
    public += [getattr(cls, name) for cls in classes for name in vars(cls) if name[0] != "_"]
    missing = {}
    for function in filter(inspect.isfunction, public):
        names = inspect.signature(function).parameters.keys() - {"self", "options"}
        missing[function.__qualname__] = unmentioned(names, function.__doc__)
    assert len(missing) > 20 and {name: it for name, it in missing.items() if it} == {}
