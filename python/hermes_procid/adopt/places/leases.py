"""A session lease names its holder by a marker, which no step of the clock changes.

The marker has a key of its own, and the old key is no longer written: an older Hermes keeps a lease
that lacks it, and would prune one that held anything but psutil's number.
"""

from ..edits import Define, ReplaceEntry, Rewrite
from ..plan import Change, Place

_FILE = "hermes_cli/active_sessions.py"

_HELPERS = '''
def _witness_path() -> Path:
    """Return the file by which a holder in another container shows that it lives.

    It must never be deleted, or live holders in other containers lose their leases.
    """
    return _state_dir() / "active_sessions.witness"


def _own_marker() -> Optional[str]:
    """Return the marker for this process's leases, or None if there can be none."""
    _state_dir().mkdir(parents=True, exist_ok=True)
    # Without a witness, the marker still identifies us within this container.
    for witness in (_witness_path(), None):
        try:
            return hermes_procid.process_marker(witness=witness)
        except OSError as exc:
            logger.warning("Cannot fully identify the holder of a session lease: %s", exc)
    return None


def _is_abandoned(entry: dict[str, Any]) -> bool:
    """Return True if the lease's holder is gone, or is elsewhere and shows no sign of life."""
    pid = entry.get("pid")
    # Use the best evidence that can be read. Older leases have only a start time.
    for evidence in (entry.get("marker"), entry.get("process_start_time"), None):
        reason = hermes_procid.check(pid, evidence).reason
        if reason not in ("no_marker", "bad_marker", "unreadable"):
            break
    verdict = hermes_procid.check(pid, evidence, witness=_witness_path())
    # A live holder in another container is "witness_held". Keeping other leases
    # from elsewhere would fill the cap for ever after a restore or a reboot.
    return verdict.gone or verdict.reason in ("invalid_pid", "other_namespace", "other_system")
'''

_PRUNE = """
def _prune_dead(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [entry for entry in entries if not _is_abandoned(entry)]
"""

CHANGES = (
    Change(
        [
            Place(
                _FILE, "_prune_dead", [Define(_HELPERS), Rewrite(_PRUNE)], known=["c6e8df7398dd"]
            ),
            Place(
                _FILE,
                "try_acquire_active_session",
                [ReplaceEntry("process_start_time", '"marker": _own_marker()')],
                known=["deeaa7b8ed02"],
            ),
            Place(_FILE, "_pid_alive", known=["6df0d091638e"]),
            Place(_FILE, "_process_start_time", known=["aa813a85f83e"]),
        ]
    ),
)
