"""The edits that a place can be given.

An edit names its target by kind and by the identifiers in it, never by position or by quoting it.
Each can tell whether it has been made already.
"""

import ast
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from .source import Located, Source, Splice
from .syntax import (
    LIBRARY,
    UnrecognisedError,
    fingerprint,
    is_docstring,
    names_bound,
    statements_in,
    words_in,
)


class Statement:
    """Names the outermost statement of a kind that mentions all of `words`."""

    def __init__(self, kind: type[ast.stmt], *words: str) -> None:
        self._kind = kind
        self._words = words

    def matches(self, node: ast.stmt) -> bool:
        return isinstance(node, self._kind) and words_in(node).issuperset(self._words)

    def find(self, place: ast.AST) -> ast.stmt:
        level = list(statements_in(place))
        while level and not any(map(self.matches, level)):
            level = [child for node in level for child in statements_in(node)]
        found = list(filter(self.matches, level))
        if len(found) != 1:
            wanted = f"{self._kind.__name__} with {', '.join(self._words)}"
            raise UnrecognisedError(f"it does not have exactly one {wanted}")
        return found[0]


class Condition(Statement):
    """Names an `if` by the words of its condition alone."""

    def __init__(self, *words: str) -> None:
        super().__init__(ast.If, *words)

    def matches(self, node: ast.stmt) -> bool:
        return isinstance(node, ast.If) and words_in(node.test).issuperset(self._words)


class Edit(ABC):
    """One splice in or beside a place."""

    #: Whether the edit removes Hermes's code. If so, the place must have a `known` fingerprint.
    overwrites_code: ClassVar[bool] = False

    def new_code(self) -> ast.Module:
        """Return the code that the edit brings."""
        return ast.parse("")

    @abstractmethod
    def is_made(self, source: Source, place: ast.AST) -> bool: ...

    @abstractmethod
    def splice(self, source: Source, place: ast.AST) -> Splice: ...


class _CodeEdit(Edit):
    code: str

    def new_code(self) -> ast.Module:
        return ast.parse(_block(self.code))

    def is_made(self, source: Source, place: ast.AST) -> bool:
        return all(
            any(
                type(node) is type(ours)
                and names_bound(node) == names_bound(ours)
                and fingerprint(node) == fingerprint(ours)
                for node in ast.walk(place)
            )
            for ours in self.new_code().body
        )


@dataclass(frozen=True)
class _StatementEdit(_CodeEdit):
    target: Statement
    code: str


@dataclass(frozen=True)
class Replace(_StatementEdit):
    """Replace the statements from `target` to the next one in its block that is `through`.

    The comment above them stays, unless the new code opens with one of its own.
    """

    through: Statement | None = None
    overwrites_code = True

    def splice(self, source: Source, place: ast.AST) -> Splice:
        first = last = self.target.find(place)
        if self.through:
            block = next(b for n in ast.walk(place) if first in (b := list(statements_in(n))))
            last = next(filter(self.through.matches, block[block.index(first) + 1 :]))
        rows = _own_rows(source, first, last)
        if _block(self.code).startswith("#"):
            rows = range(source.comment_rows(first).start, rows.stop)
        return source.write(rows, _block(self.code), like=first)


class InsertAfter(_StatementEdit):
    """Add statements after `target`. Code that opens with a comment is a paragraph of its own."""

    def splice(self, source: Source, place: ast.AST) -> Splice:
        target = self.target.find(place)
        row = _own_rows(source, target, target).stop
        text = _block(self.code)
        if text.startswith("#") and source.is_blank(row):
            text = "\n" + text
        return source.write(range(row, row), text, like=target)


class InsertBefore(_StatementEdit):
    """Add statements before `target` and its comment."""

    def splice(self, source: Source, place: ast.AST) -> Splice:
        target = self.target.find(place)
        _own_rows(source, target, target)
        row = source.comment_rows(target).start
        gap = "\n" if source.is_blank(row - 1) else ""
        if isinstance(target, ast.ClassDef):
            gap = "\n\n"
        return source.write(range(row, row), _block(self.code) + gap, like=target)


@dataclass(frozen=True)
class Rewrite(_CodeEdit):
    """Replace the whole of a function."""

    code: str
    overwrites_code = True

    def splice(self, source: Source, place: ast.AST) -> Splice:
        assert isinstance(place, ast.stmt)
        return source.write(source.rows(place), _block(self.code), like=place)


@dataclass(frozen=True)
class Create(_CodeEdit):
    """Write a new module, or replace a version of it that a reinstall of Hermes has left behind."""

    code: str

    def is_made(self, source: Source, place: ast.AST) -> bool:
        return fingerprint(place) == fingerprint(self.new_code())

    def splice(self, source: Source, place: ast.AST) -> Splice:
        if source.data and LIBRARY not in source.names_read:
            raise UnrecognisedError("the file is already something else")
        return Splice(0, len(source.data), _block(self.code).encode())


@dataclass(frozen=True)
class Define(_CodeEdit):
    """Add functions or constants just above the place, in the module or class that holds it."""

    code: str

    def is_made(self, source: Source, place: ast.AST) -> bool:
        blocks = (list(statements_in(node)) for node in [source.module, *source.module.body])
        siblings = next(block for block in blocks if place in block)
        ours = self.new_code().body
        names = {name for node in ours for name in names_bound(node)}
        theirs = [node for node in siblings if names_bound(node) & names]
        if theirs and list(map(fingerprint, theirs)) != list(map(fingerprint, ours)):
            raise UnrecognisedError(f"{min(names_bound(theirs[0]))} is already something else")
        return bool(theirs)

    def splice(self, source: Source, place: ast.AST) -> Splice:
        assert isinstance(place, ast.stmt)
        row = source.comment_rows(place).start
        gap = "\n\n" if source.is_blank(row - 2) else "\n"
        return source.write(range(row, row), _block(self.code) + gap, like=place)


@dataclass(frozen=True)
class AddEntry(Edit):
    """Add `code`, a `key: value`, to a dict display just before the entry for `key`."""

    key: str
    code: str

    def new_code(self) -> ast.Module:
        return ast.parse(f"{{{self.code}}}")

    def is_made(self, source: Source, place: ast.AST) -> bool:
        (ours,) = _entries(self.new_code())
        return list(map(fingerprint, ours)) in (
            list(map(fingerprint, entry)) for entry in _entries(place)
        )

    def splice(self, source: Source, place: ast.AST) -> Splice:
        found = [entry for entry in _entries(place) if words_in(entry[0]) == {self.key}]
        if len(found) != 1:
            raise UnrecognisedError(f"it does not have exactly one entry for {self.key}")
        key, value = found[0]
        start, end = source.span(key)[0], source.span(value)[1]
        if self.overwrites_code:
            return Splice(start, end, self.code.encode())
        gap = source.line_break(like=key) if source.has_rows_to_itself(key, value) else " "
        return Splice(start, start, f"{self.code},{gap}".encode())


class ReplaceEntry(AddEntry):
    """Put `code` in place of the entry for `key`."""

    overwrites_code = True


@dataclass(frozen=True)
class _ExpressionEdit(Edit):
    code: str

    def new_code(self) -> ast.Module:
        return ast.parse(self.code)

    def _is_among(self, nodes: Iterable[ast.expr]) -> bool:
        return fingerprint(ast.parse(self.code, mode="eval").body) in map(fingerprint, nodes)


@dataclass(frozen=True)
class ReplaceContext(_ExpressionEdit):
    """Put `code` in place of the context manager, in a `with` header, that mentions `word`."""

    word: str
    overwrites_code = True

    def is_made(self, source: Source, place: ast.AST) -> bool:
        return self._is_among(_contexts(place))

    def splice(self, source: Source, place: ast.AST) -> Splice:
        found = [node for node in _contexts(place) if self.word in words_in(node)]
        if len(found) != 1:
            raise UnrecognisedError(f"it does not have exactly one `with` of {self.word}")
        return Splice(*source.span(found[0]), self.code.encode())


class Decorate(_ExpressionEdit):
    """Make `code` the outermost decorator of a function."""

    def is_made(self, source: Source, place: ast.AST) -> bool:
        return self._is_among(getattr(place, "decorator_list", []))

    def splice(self, source: Source, place: ast.AST) -> Splice:
        assert isinstance(place, ast.stmt)
        row = source.rows(place).start
        return source.write(range(row, row), f"@{self.code}\n", like=place)


@dataclass(frozen=True)
class Docstring(Edit):
    """Replace the place's docstring if it has the word `stale`."""

    stale: str
    text: str

    def is_made(self, source: Source, place: ast.AST) -> bool:
        first = next(statements_in(place))
        return not (is_docstring(first) and self.stale in ast.unparse(first))

    def splice(self, source: Source, place: ast.AST) -> Splice:
        old = next(statements_in(place))
        text = _block(self.text)
        text = text.rstrip() if text.count("\n") == 1 else text
        return source.write(_own_rows(source, old, old), f'"""{text}"""\n', like=old)


@dataclass(frozen=True)
class Comment(Edit):
    """Replace the comment above `target` if it has the word `stale`."""

    target: Statement
    stale: str
    text: str

    def is_made(self, source: Source, place: ast.AST) -> bool:
        rows = source.comment_rows(self.target.find(place))
        return not any(self.stale.encode() in source.lines[row] for row in rows)

    def splice(self, source: Source, place: ast.AST) -> Splice:
        target = self.target.find(place)
        return source.write(source.comment_rows(target), _block(self.text), like=target)


def _block(code: str) -> str:
    return textwrap.dedent(code).strip("\n") + "\n"


def _entries(node: ast.AST) -> list[tuple[ast.expr, ast.expr]]:
    return [
        (key, value)
        for child in ast.walk(node)
        if isinstance(child, ast.Dict)
        for key, value in zip(child.keys, child.values, strict=True)
        if key is not None
    ]


def _contexts(node: ast.AST) -> list[ast.expr]:
    return [child.context_expr for child in ast.walk(node) if isinstance(child, ast.withitem)]


def _own_rows(source: Source, first: Located, last: Located) -> range:
    if not source.has_rows_to_itself(first, last):
        raise UnrecognisedError(f"line {first.lineno} holds other code too")
    return range(source.rows(first).start, source.rows(last).stop)
