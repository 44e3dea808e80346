"""A Hermes tree as it would be after our edits. This module only reads the disk."""

import ast
import difflib
import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from .source import Source
from .syntax import UnrecognisedError

# In site-packages most directories belong to others, and in a checkout some hold only tests.
_PACKAGES = (
    "acp_adapter",
    "agent",
    "cron",
    "gateway",
    "hermes_cli",
    "plugins",
    "providers",
    "tools",
    "tui_gateway",
)


class Tree:
    """Paths are relative to `root`, with forward slashes."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._on_disk: dict[str, Source] = {}
        self._edited: dict[str, Source] = {}
        self._missing: set[str] = set()

    def source(self, path: str, *, missing_ok: bool = False) -> Source:
        """Return the file with our edits so far. With `missing_ok`, a missing file is empty."""
        if path not in self._on_disk:
            try:
                self._on_disk[path] = Source((self._root / path).read_bytes())
            except OSError as error:
                if not (missing_ok and isinstance(error, FileNotFoundError)):
                    raise UnrecognisedError(f"the file cannot be read: {error.strerror}") from error
                self._missing.add(path)
                self._on_disk[path] = Source(b"")
        return self._edited.get(path, self._on_disk[path])

    def update(self, sources: Mapping[str, Source]) -> None:
        self._edited.update(sources)

    def files_with(self, text: str) -> set[str]:
        """Return the files of Hermes that contain `text` on disk."""
        return {path for path, data in self._every_file.items() if text.encode() in data}

    def user_of(self, path: str, name: str) -> str | None:
        """Return another file of Hermes that may take `name` from the module at `path`."""
        module = Path(path).stem
        word = re.compile(rf"{name}\b(?<=\W{name})".encode())
        for other, data in self._every_file.items():
            if other == path or not word.search(data) or module.encode() not in data:
                continue
            try:
                nodes = ast.walk(self.source(other).module)
            except UnrecognisedError:
                continue  # A file that does not parse cannot import the name.
            if any(_takes(node, module, name) for node in nodes):
                return other
        return None

    @cached_property
    def _every_file(self) -> dict[str, bytes]:
        files = [*self._root.glob("*.py")]
        files += [file for name in _PACKAGES for file in self._root.glob(f"{name}/**/*.py")]
        return {
            file.relative_to(self._root).as_posix(): file.read_bytes()
            for file in sorted(files)
            if os.access(file, os.R_OK) and file.is_file()
        }

    def edits(self) -> dict[str, tuple[bytes | None, bytes]]:
        """Return the old and the new bytes of each file that changes. `None` is no file."""
        return {
            path: (None if path in self._missing else self._on_disk[path].data, edited.data)
            for path, edited in sorted(self._edited.items())
            if edited.data != self._on_disk[path].data
        }

    def diff(self) -> Iterator[bytes]:
        """Yield the lines of a unified diff from the files on disk to the edited ones."""
        for path, edited in sorted(self._edited.items()):
            for line in difflib.diff_bytes(
                difflib.unified_diff,
                self._on_disk[path].lines,
                edited.lines,
                b"/dev/null" if path in self._missing else f"a/{path}".encode(),
                f"b/{path}".encode(),
            ):
                yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _takes(node: ast.AST, module: str, name: str) -> bool:
    match node:
        case ast.ImportFrom(str(origin), aliases):
            return origin.split(".")[-1] == module and any(alias.name == name for alias in aliases)
        case ast.Attribute(attr=attr):
            return attr == name  # The module may go by any name.
    return False
