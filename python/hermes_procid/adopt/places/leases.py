"""A session lease names its holder by a marker, which no step of the clock changes.

The marker has a key of its own, and the old key is no longer written: an older Hermes keeps a lease
that lacks it, and would prune one that held anything but psutil's number.
"""

from ..edits import Define, ReplaceEntry, Rewrite
from ..plan import Change, Place
from . import records

_FILE = "hermes_cli/active_sessions.py"

_WITNESS = '''
def _witness_path() -> Path:
    """Return the file by which a holder in another container shows that it lives."""
    return _state_dir() / "active_sessions.witness"
'''

_PRUNE = """
def _prune_dead(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        entry
        for entry in entries
        if not process_records.is_abandoned(process_records.check_writer(entry, _witness_path()))
    ]
"""

_MARKER = '"marker": process_records.own_marker(_witness_path())'

CHANGES = (
    Change(
        [
            records.MODULE,
            Place(_FILE, "", [records.IMPORT]),
            Place(
                _FILE, "_prune_dead", [Define(_WITNESS), Rewrite(_PRUNE)], known=["c6e8df7398dd"]
            ),
            Place(
                _FILE,
                "try_acquire_active_session",
                [ReplaceEntry("process_start_time", _MARKER)],
                known=["deeaa7b8ed02"],
            ),
            Place(_FILE, "_pid_alive", known=["6df0d091638e"]),
            Place(_FILE, "_process_start_time", known=["aa813a85f83e"]),
        ]
    ),
)
