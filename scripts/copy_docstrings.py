"""Copy the installed package's docstrings into the stubs, which is where an editor reads them.

Run it after `make quick`, with the Python of `.venv`.
tests/manual/test_docstrings.py fails until then.
"""

import ast
import importlib
import inspect
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "python"
STUBS = sorted(SOURCE.rglob("*.pyi"))

Definition = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


def documented(stub: Path) -> Iterator[tuple[Definition, str]]:
    """Each public definition in the stub, with the docstring that it has at run time."""
    name = ".".join(stub.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
    return _documented(ast.parse(stub.read_bytes()), importlib.import_module(name))


def _documented(scope: ast.Module | ast.ClassDef, real: object) -> Iterator[tuple[Definition, str]]:
    # An editor shows the docstring of the first overload for all of them.
    seen = set()
    for node in scope.body:
        if isinstance(node, Definition) and node.name[0] != "_" and node.name not in seen:
            seen.add(node.name)
            member = getattr(real, node.name)
            yield node, inspect.cleandoc(member.__doc__ or "")
            if isinstance(node, ast.ClassDef):
                yield from _documented(node, member)


def _rewritten(stub: Path) -> str:
    lines = stub.read_text("utf-8").splitlines(keepends=True)
    for node, text in reversed(list(documented(stub))):
        end = '\n"""' if "\n" in text else '"""'
        docstring = textwrap.indent(f'"""{text}{end}\n', " " * (node.col_offset + 4))
        first = node.body[0]
        if ast.get_docstring(node) is not None:
            lines[first.lineno - 1 : first.end_lineno] = [docstring]
        elif isinstance(node, ast.ClassDef):
            lines.insert(node.lineno, docstring)
        else:
            lines[first.lineno - 1] = lines[first.lineno - 1].replace(" ...\n", f"\n{docstring}")
    return "".join(lines)


if __name__ == "__main__":
    for stub in STUBS:
        stub.write_text(_rewritten(stub), "utf-8")
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", *STUBS], check=True)
