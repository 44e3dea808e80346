"""Write edits to a tree together with a record of the originals, and restore them from it."""

import base64
import hashlib
import json
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from .transaction import replace_files

RECORD = ".hermes-procid-undo.json"


class RefusedError(Exception):
    """Going on would lose something. The message says what, and what to do."""


class _Entry(NamedTuple):
    #: `None` for a file that we created.
    original: bytes | None
    #: The hash of each version that we wrote. A killed run may have left an earlier one in place.
    written: list[str]

    def accounts_for(self, file: Path) -> bool:
        """Whether `file` is the original or one of our versions, so that nobody's work is in it."""
        data = file.read_bytes() if file.is_file() else None
        return data == self.original or (data is not None and _hash(data) in self.written)


def apply(
    root: Path,
    edits: Mapping[str, tuple[bytes | None, bytes]],
    has_our_edits: Callable[[str], bool],
) -> None:
    """Write `edits`, the old and the new bytes by path. Originals from earlier runs are kept."""
    entries = _load(root)
    for path in _changed(root, entries):
        if not has_our_edits(path):
            del entries[path]  # Hermes has been reinstalled or upgraded.
        elif path in edits:
            raise RefusedError(
                f"{path} has changed since the last --apply, so --undo could not restore it. "
                f"Revert that change, or delete {root / RECORD} to give up undoing the last --apply"
            )
    for path, (old, new) in edits.items():
        entries.setdefault(path, _Entry(old, [])).written.append(_hash(new))
    # The record goes first, so that a run that is killed half way can be undone or completed.
    files = {root / path: new for path, (_, new) in edits.items()}
    replace_files({root / RECORD: _dump(entries), **files})


def undo(root: Path) -> list[str]:
    """Restore every file that `apply` has written, and return their paths."""
    entries = _load(root)
    if not entries:
        raise RefusedError(
            f"there is nothing to undo: {root / RECORD} does not exist. "
            "A diff that was applied by hand is undone with `patch -p1 -R`"
        )
    if changed := _changed(root, entries):
        raise RefusedError(
            f"these files have changed since --apply: {', '.join(changed)}. "
            "Revert those changes, or reinstall Hermes"
        )
    files = {root / path: entry.original for path, entry in entries.items()}
    replace_files({**files, root / RECORD: None})
    return list(entries)


def _changed(root: Path, entries: Mapping[str, _Entry]) -> list[str]:
    return [path for path, entry in entries.items() if not entry.accounts_for(root / path)]


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _pack(data: bytes | None) -> str | None:
    # zlib's checksum shows a damaged original before it is restored.
    return None if data is None else base64.b64encode(zlib.compress(data)).decode()


def _unpack(text: str | None) -> bytes | None:
    return None if text is None else zlib.decompress(base64.b64decode(text))


def _dump(entries: Mapping[str, _Entry]) -> bytes:
    record = {
        path: {"original": _pack(original), "written": written}
        for path, (original, written) in entries.items()
    }
    return json.dumps(record, indent=1).encode()


def _load(root: Path) -> dict[str, _Entry]:
    try:
        return {
            path: _Entry(_unpack(entry["original"]), [*entry["written"]])
            for path, entry in json.loads((root / RECORD).read_bytes()).items()
        }
    except FileNotFoundError:
        return {}
    except (AttributeError, KeyError, TypeError, ValueError, zlib.error) as error:
        raise RefusedError(
            f"{root / RECORD} is damaged ({error!r}). Delete it, and reinstall Hermes to undo"
        ) from error
