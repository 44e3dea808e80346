"""Replace several files so that either all of them change or none does."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path


def replace_files(contents: Mapping[Path, bytes | None]) -> None:
    """Give each file its new bytes, in order. `None` stands for no file.

    The new and the old bytes are all written out first, so that a full disk stops nothing half way
    and rolling back needs no space. Files are renamed into place and never written over: a running
    Hermes reads no half-written file, and a hard link into an installer's cache is left as it is.
    """
    with contextlib.ExitStack() as staging:
        staged = []
        for path, data in contents.items():
            old = path.read_bytes() if path.exists() else None
            staged.append((path, _stage(path, data, staging), _stage(path, old, staging)))
        replaced = []
        try:
            for path, new_file, old_file in staged:
                _put(new_file, path)
                replaced.append((old_file, path))
        except BaseException:
            for old_file, path in reversed(replaced):
                _put(old_file, path)
            raise


def _stage(path: Path, data: bytes | None, staging: contextlib.ExitStack) -> Path | None:
    """Write `data` to a temporary file beside `path`, with the mode and the owner of `path`."""
    if data is None:
        return None
    try:
        descriptor, name = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
        staging.callback(Path(name).unlink, missing_ok=True)
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        if path.exists():
            shutil.copymode(path, name)
        if sys.platform != "win32":
            owner = (path if path.exists() else path.parent).stat()
            with contextlib.suppress(OSError):  # Only root can give a file away.
                os.chown(name, owner.st_uid, owner.st_gid)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    return Path(name)


def _put(staged: Path | None, path: Path) -> None:
    if staged:
        staged.replace(path)
    else:
        path.unlink(missing_ok=True)
