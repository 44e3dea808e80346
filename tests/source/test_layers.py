"""The path of a source file says what it may import and do."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

from support.checkout import ROOT

pytestmark = pytest.mark.any_system

CORE = {"model", "sys", "process"}
MAY_IMPORT = {
    "model": set(),
    "sys": {"model"},
    "process": {"model", "sys"},
    "watch": CORE,
    "supervise": CORE,
    "cli": CORE | {"watch", "supervise"},
    "bindings": CORE | {"watch", "supervise", "cli"},
}
# What only one layer may name.
RESERVED = {"pyo3": "bindings"} | dict.fromkeys(
    ["unsafe", "libc", "nix", "rustix", "procfs", "libproc", "windows_sys"], "sys"
)


def violations(path, code):
    """What the Rust file `path`, relative to src/, uses and may not."""
    layer = path.parts[0]
    code = re.sub(r'//.*|"(?:[^"\\\n]|\\.)*"', "", code)
    # Enough `super`s lead to the crate's root, as `crate` does.
    depth = len(path.parts) - (path.name == "mod.rs")
    roots = rf"(?<![$\w])(?:crate|(?:super::){{{depth - 1}}}super)::"
    # `crate::{a, b}` would hide its layers from this test, so it counts as a layer named "{".
    imported = set(re.findall(roots + r"(\w+|\{)", code.replace("use super::*;", "")))
    named = {word for word in RESERVED if re.search(rf"\b{word}\b", code)}
    return imported - MAY_IMPORT[layer] - {layer} | {w for w in named if RESERVED[w] != layer}


def test_src_holds_only_the_layers():
    assert {path.name for path in (ROOT / "src").iterdir()} == {*MAY_IMPORT, "bin", "lib.rs"}


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_those_before_it(layer):
    paths = [path.relative_to(ROOT / "src") for path in (ROOT / "src" / layer).rglob("*.rs")]
    found = {path: violations(path, (ROOT / "src" / path).read_text("utf-8")) for path in paths}
    assert found and {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("path", "code", "found"),
    [
        ("sys/linux/proc.rs", "use crate::process::wait;", {"process"}),
        ("sys/linux/proc.rs", "use super::super::super::watch::Watch;", {"watch"}),
        ("sys/linux/proc.rs", "use super::super::lock; // crate::cli", set()),
        ("model/mod.rs", "use super::sys;", {"sys"}),
        ("watch/mod.rs", "use crate::{sys, supervise};", {"{"}),
        ("process/wait.rs", "unsafe { libc::pause() }", {"unsafe", "libc"}),
        ("cli/mod.rs", "use pyo3::prelude::*;", {"pyo3"}),
    ],
)
def test_a_violation_is_noticed(path, code, found):
    assert violations(Path(path), code) == found


@pytest.mark.parametrize("name", ["adopt", "selftest", "testing"])
def test_the_library_does_not_import_its_tools(name):
    for path in (ROOT / "python/hermes_procid").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", None) or "", *(each.name for each in node.names)]
                assert name not in ".".join(names).split("."), path


def rust_imports(path):
    """The files of the same folder, or of the one above, that a Rust file uses."""
    code = re.sub(r"//.*", "", path.read_text("utf-8"))
    module = "::".join(path.parent.relative_to(ROOT / "src").parts)
    used = set()
    for prefix, folder in [
        (f"(?:super|crate::{module})", path.parent),
        ("crate::" + module.rpartition("::")[0], path.parent.parent),
    ]:
        for names in re.findall(rf"\b{prefix}::(\w+|\{{[^}}]*)", code):
            used |= {folder / f"{name}.rs" for name in re.findall(r"\w+", names)}
    return {other for other in used if other.exists() and other != path}


@pytest.mark.parametrize("folder", ["model/lifecycle", "process/tree", "supervise", "sys/posix"])
def test_no_files_import_each_other(folder):
    paths = [
        path for path in (ROOT / "src" / folder).rglob("*.rs") if "tests" not in path.parts[-2:]
    ]
    imports = {path: rust_imports(path) for path in paths}
    assert any(imports.values())
    graphlib.TopologicalSorter(imports).prepare()
