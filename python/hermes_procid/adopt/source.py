"""The bytes of one Python file, and splices that leave all its other bytes as they are."""

import ast
import itertools
import textwrap
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from .syntax import UnrecognisedError, names_read

Located = ast.stmt | ast.expr


class Splice(NamedTuple):
    """Put `text` in place of the bytes from `start` up to `end`."""

    start: int
    end: int
    text: bytes


class Source:
    """A file that parses. Rows count from 0."""

    def __init__(self, data: bytes) -> None:
        try:
            self.module = ast.parse(data)
        except (SyntaxError, ValueError) as error:
            raise UnrecognisedError(f"the file does not parse: {error}") from error
        if data.count(b"\r") != data.count(b"\r\n"):
            raise UnrecognisedError("a line ends in a bare CR, which a diff cannot express")
        self.data = data
        self.lines = data.splitlines(keepends=True)
        self._offsets = [0, *itertools.accumulate(map(len, self.lines))]
        self._newline = "\r\n" if data.partition(b"\n")[0].endswith(b"\r") else "\n"

    @cached_property
    def names_read(self) -> set[str]:
        return names_read(self.module)

    def spliced(self, splices: Iterable[Splice]) -> "Source":
        """Return the file after `splices`, which must not overlap.

        Insertions at the same offset appear in the order given.
        """
        data = self.data
        for start, end, text in sorted(splices, key=lambda splice: splice[:2])[::-1]:
            data = data[:start] + text + data[end:]
        return self if data == self.data else Source(data)

    def rows(self, node: Located) -> range:
        """Return the rows of `node`, with its decorators."""
        first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
        return range(first - 1, node.end_lineno or node.lineno)

    def comment_rows(self, node: Located) -> range:
        """Return the rows of the comment that stands directly above `node`."""
        start = stop = self.rows(node).start
        while start and self.lines[start - 1].lstrip().startswith(b"#"):
            start -= 1
        return range(start, stop)

    def span(self, node: Located) -> tuple[int, int]:
        """Return where the bytes of `node` start and end."""
        start, last = self._offsets[node.lineno - 1], self._offsets[self.rows(node).stop - 1]
        return start + node.col_offset, last + (node.end_col_offset or 0)

    def line_break(self, *, like: Located) -> str:
        """Return what starts a new line, indented as `like` is."""
        return self._newline + self._indent(like)

    def _indent(self, node: Located) -> str:
        line = self.lines[node.lineno - 1]
        return line.removesuffix(line.lstrip()).decode()

    def is_blank(self, row: int) -> bool:
        return 0 <= row < len(self.lines) and not self.lines[row].strip()

    def write(self, rows: range, text: str, *, like: Located) -> Splice:
        """Put the lines of `text` in place of `rows`, indented as `like` is."""
        text = textwrap.indent(text, self._indent(like)).replace("\n", self._newline)
        if rows.start and not self.lines[rows.start - 1].endswith(b"\n"):
            text = self._newline + text
        return Splice(self._offsets[rows.start], self._offsets[rows.stop], text.encode())

    def delete(self, statements: Iterable[ast.stmt]) -> Iterator[Splice]:
        """Remove statements with their comments. Where gaps come to meet, the widest is left."""
        runs: list[tuple[ast.stmt, range]] = []
        for statement in statements:
            start, stop = self.comment_rows(statement).start, self.rows(statement).stop
            if runs and all(map(self.is_blank, range(runs[-1][1].stop, start))):
                start = runs.pop()[1].start
            runs.append((statement, range(start, stop)))
        for statement, rows in runs:
            gap = 0
            while self.is_blank(rows.start - gap - 1) and self.is_blank(rows.stop + gap):
                gap += 1
            yield self.write(range(rows.start, rows.stop + gap), "", like=statement)

    def has_rows_to_itself(self, first: Located, last: Located) -> bool:
        """Whether no other code shares a line with the code from `first` to `last`."""
        before = self.lines[first.lineno - 1][: first.col_offset]
        after = self.lines[self.rows(last).stop - 1][last.end_col_offset :].partition(b"#")[0]
        return not before.strip() and after.strip() in (b"", b",")
