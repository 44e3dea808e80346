"""Questions about syntax trees. Layout, comments and docstrings never affect an answer."""

import ast
import hashlib
from collections.abc import Iterator

LIBRARY = "hermes_procid"


class UnrecognisedError(Exception):
    """The code is not what an edit was written for. The message says how."""


def fingerprint(node: ast.AST) -> str:
    """Return a short hash of what the code does, the same under every version of Python."""
    return hashlib.sha256(ascii(_shape(node)).encode()).hexdigest()[:12]


def _shape(value: object) -> object:
    if isinstance(value, list):
        return [_shape(item) for item in value if not is_docstring(item)]
    if isinstance(value, ast.AST):
        # Each Python adds fields, which are empty in code that an earlier one could parse.
        fields = sorted((name, _shape(field)) for name, field in ast.iter_fields(value))
        return type(value).__name__, [field for field in fields if field[1] not in (None, [])]
    return value


def is_docstring(node: object) -> bool:
    """Whether `node` is a string that stands as a statement."""
    match node:
        case ast.Expr(ast.Constant(str())):
            return True
    return False


def statements_in(node: ast.AST) -> Iterator[ast.stmt]:
    """Yield the statements one level below `node`, from all of its branches."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from child.body


def names_bound(statement: ast.stmt) -> set[str]:
    """Return the names that a definition, an assignment or a (guarded) import introduces."""
    match statement:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return {name}
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            return {name}
        case ast.Import() | ast.ImportFrom():
            return {alias.asname or alias.name.partition(".")[0] for alias in statement.names}
        case ast.Try(body=[ast.Import() as guarded]):
            return names_bound(guarded)
    return set()


def names_read(node: ast.AST) -> set[str]:
    """Return the variables that are read anywhere in `node`."""
    return {
        child.id
        for child in ast.walk(node)
        if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Load)
    }


def words_in(node: ast.AST) -> set[str]:
    """Return every identifier and string constant in `node`."""
    return {
        field
        for child in ast.walk(node)
        for _, field in ast.iter_fields(child)
        if isinstance(field, str)
    }


def lookup(module: ast.Module, name: str) -> ast.AST | None:
    """Return what a dotted name such as `Class.method` defines. The empty name is the module."""
    node: ast.AST = module
    for part in filter(None, name.split(".")):
        found = [child for child in statements_in(node) if part in names_bound(child)]
        if not found:
            return None
        if len(found) > 1:
            raise UnrecognisedError("it is defined more than once")
        node = found[0]
    return node
