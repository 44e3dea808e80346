"""A new module of Hermes holds the one rule by which leases and locks are judged.

It is a file of its own because a running Hermes imports some modules late. A module that it has
loaded already would lack the new names.
"""

import ast

from ..edits import Create, InsertAfter, Statement
from ..plan import Place

_CODE = '''
"""Tell whether the process that wrote a lease, a lock or a PID file still runs.

A record names its writer by ``pid`` and ``marker``. No step of the clock changes
a marker. The writer may also hold a kernel lock on a *witness* file, by which it
shows other containers that it lives. A witness file must never be deleted.
"""

import logging
from pathlib import Path
from typing import Any, Optional

import hermes_procid

logger = logging.getLogger(__name__)


def own_marker(witness: Optional[Path] = None) -> Optional[str]:
    """Return the marker for this process's records, or None if there can be none."""
    try:
        if witness:
            witness.parent.mkdir(parents=True, exist_ok=True)
        return hermes_procid.process_marker(witness=witness)
    except OSError as exc:
        logger.warning("Cannot fully identify this process in its records: %s", exc)
        # Without a witness, the marker still identifies us within this container.
        return own_marker() if witness else None


def check_writer(record: dict[str, Any], witness: Optional[Path] = None) -> hermes_procid.Verdict:
    """Say whether the record's writer is alive, gone or unknown, and why."""
    pid = record.get("pid")
    # Use the best evidence that can be read. An older Hermes writes only a start
    # time, and may leave another process's marker beside it.
    start_time = record.get("start_time", record.get("process_start_time"))
    for evidence in (record.get("marker"), start_time, None):
        reason = hermes_procid.check(pid, evidence).reason
        if reason not in ("no_marker", "bad_marker", "unreadable"):
            break
    return hermes_procid.check(pid, evidence, witness=witness)


def is_from_elsewhere(verdict: hermes_procid.Verdict) -> bool:
    """Return True if another container or boot wrote the record: its PID means nothing here."""
    return verdict.reason in ("other_namespace", "other_system")


def is_abandoned(verdict: hermes_procid.Verdict) -> bool:
    """Return True if the writer is gone, or is elsewhere and shows no sign of life.

    Checked with its witness, a live writer in another container is alive. Keeping
    any other record from elsewhere would block every start after a restore.
    """
    return verdict.gone or verdict.reason == "invalid_pid" or is_from_elsewhere(verdict)
'''

MODULE = Place("hermes_cli/process_records.py", "", [Create(_CODE)])

IMPORT = InsertAfter(
    Statement(ast.ImportFrom, "hermes_constants"), "from hermes_cli import process_records"
)
