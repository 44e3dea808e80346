"""What follows from editing a file: helpers fall out of use, and imports are needed."""

import ast
import builtins
import itertools
import symtable
import sys
from collections.abc import Callable, Iterator
from importlib.util import decode_source

from .source import Source
from .syntax import LIBRARY, UnrecognisedError, names_bound


def drop_unused(
    before: Source, source: Source, retired: set[str], is_shared: Callable[[str], bool]
) -> Source:
    """Remove the imports and private helpers that `before` used, or that are `retired`, unless
    `source` still uses them or another file shares them."""
    candidates = before.names_read | retired
    while True:
        unused = candidates - source.names_read
        dead = [node for node in source.module.body if _is_dead(node, unused, is_shared)]
        if not dead:
            return source
        source = source.spliced(source.delete(dead))


def _is_dead(node: ast.stmt, unused: set[str], is_shared: Callable[[str], bool]) -> bool:
    names = names_bound(node)
    if not names or not names <= unused:
        return False
    if isinstance(node, ast.Import | ast.ImportFrom | ast.Try):
        return True
    return all(name.startswith("_") and not is_shared(name) for name in names)


def add_imports(source: Source, ours: set[str], before: Source) -> Source:
    """Import the modules among `ours`, the names that our code reads, that the file lacks.

    Any other name that is missing, if our code needs it or `before` had it, is an error.
    """
    missing = _undefined(source)
    if missing - ours:
        missing -= _undefined(before) - ours
    for name in sorted(missing, key=lambda name: (name == LIBRARY, name)):
        if name not in ours or not (name == LIBRARY or name in sys.stdlib_module_names):
            raise UnrecognisedError(f"{name} would be undefined")
        source = _with_import(source, name)
    return source


def _undefined(source: Source) -> set[str]:
    module = symtable.symtable(decode_source(source.data), "<hermes>", "exec")
    defined = {s.get_name() for s in module.get_symbols() if s.is_local()}
    read = {s.get_name() for s in _symbols(module) if s.is_global() and s.is_referenced()}
    return read - defined - {*dir(builtins), "__file__"}


def _symbols(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    yield from table.get_symbols()
    for child in table.get_children():
        yield from _symbols(child)


def _with_import(source: Source, name: str) -> Source:
    """Add `import name` where it belongs among the file's opening imports."""
    rest = itertools.dropwhile(lambda node: not _is_standard_import(node), source.module.body)
    standard = list(itertools.takewhile(_is_standard_import, rest))
    if not standard:
        raise UnrecognisedError(f"the file has no imports to put {name} beside")
    earlier = [
        node
        for node in standard
        if name == LIBRARY or (isinstance(node, ast.Import) and node.names[0].name < name)
    ]
    row = source.rows(earlier[-1]).stop if earlier else source.rows(standard[0]).start
    text = f"import {name}\n"
    if name == LIBRARY and source.is_blank(row):
        if source.lines[row + 1].startswith((b"import ", b"from ")):
            row += 1
        else:
            text = "\n" + text
    return source.spliced([source.write(range(row, row), text, like=standard[0])])


def _is_standard_import(node: ast.stmt) -> bool:
    match node:
        case ast.Import([ast.alias(module), *_]) | ast.ImportFrom(str(module)):
            return module != "__future__" and module.partition(".")[0] in sys.stdlib_module_names
    return False
