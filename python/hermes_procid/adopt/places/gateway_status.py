"""The gateway's locks, PID file and status file gain a marker, and are judged by `check`.

They keep `start_time` beside it, since an older Hermes steals a lock with anything else there.
"""

import ast

from ..edits import AddEntry, Condition, Define, InsertAfter, Replace, Rewrite, Statement
from ..plan import Change, Place
from . import records

_FILE = "gateway/status.py"

_START_TIME = '''
def _get_process_start_time(pid: int) -> Optional[int]:
    """Return the kernel's start value for whatever has the PID, or None.

    It tells processes apart within one boot, and no change of the clock moves
    it. The unit is clock ticks since boot on Linux, and hundredths of a second
    since the epoch elsewhere.
    """
    try:
        return hermes_procid.stable_start_time(int(pid))
    except (TypeError, ValueError):
        return None
    except OSError:
        # A thread or a zombie still needs a value: some callers take None for
        # "alive". The start is field 22, and field 2 may contain spaces.
        try:
            return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19])
        except (OSError, IndexError, ValueError):
            return None
'''

_IS_REUSED = '''
def _pid_is_reused(pid: int, start_time: Any) -> bool:
    """Return True if the PID's process is known not to be the one of that start time."""
    current = _get_process_start_time(pid)
    if start_time is None or current is None or current == start_time:
        return False
    return hermes_procid.is_gone(pid, start_time)  # On macOS an older value may have drifted.
'''

_HELPERS = '''
def _get_lock_witness_path() -> Path:
    # It shows other containers that a holder lives. No ``.lock``: it must never be deleted.
    return _get_lock_dir() / "holders.witness"


def _record_pid_is_usable(record: dict[str, Any]) -> bool:
    """Return False if the record's PID is known not to be its writer's here."""
    if record.get("marker"):
        return not process_records.is_abandoned(process_records.check_writer(record))
    pid = _pid_from_record(record)
    return bool(pid) and _pid_exists(pid) and not _pid_is_reused(pid, record.get("start_time"))


def _record_is_ours(record: dict[str, Any]) -> bool:
    return _pid_from_record(record) == os.getpid() and _record_pid_is_usable(record)


def _record_is_stale(record: dict[str, Any], witness: Optional[Path] = None) -> bool:
    """Return True if the record's gateway should be taken to have ended."""
    verdict = process_records.check_writer(record, witness)
    if verdict.reason in ("match", "witness_held"):
        return False
    if process_records.is_from_elsewhere(verdict):
        return witness is not None  # Only a witness can tell it from a live neighbour's.
    if not _record_pid_is_usable(record):
        return True
    # No marker vouches for the PID, and a bare start time can repeat after a reboot.
    pid = _pid_from_record(record)
    return not _looks_like_gateway_process(pid) and bool(_read_process_cmdline(pid))


def _record_is_suspended(record: dict[str, Any]) -> bool:
    """Return True if the record's process is stopped, as by Ctrl+Z or a debugger."""
    try:
        status = Path(f"/proc/{_pid_from_record(record)}/status").read_bytes()
    except OSError:
        return False
    return b"\\nstate:\\tt" in status.lower() and _record_pid_is_usable(record)
'''

_TAKE_LOCK = """
if _record_is_ours(existing):
    _write_json_file(lock_path, record)
    return True, existing

# A suspended holder gives way too, or --replace could not succeed.
witness = _get_lock_witness_path()
stale = _record_is_stale(existing, witness) or _record_is_suspended(existing)
if not stale:
    logging.getLogger(__name__).warning(
        "Cannot take the lock %s. %s", lock_path, process_records.check_writer(existing, witness)
    )
"""

_RELEASE_LOCK = """
if not _record_is_ours(existing):
    return
"""

_SPARE_NEIGHBOURS = """
if process_records.is_from_elsewhere(process_records.check_writer(record)):
    continue  # A gateway in another container can have the same PID.
"""

_STATUS_PID = """
if pid is None or not _record_pid_is_usable(payload):
    return None
"""

_RUNNING_PID = """
if not _record_pid_is_usable(record):
    continue
"""

_CLEAN_UP = """
# Someone holds the lock, perhaps in another container. Deleting its file would
# let a second gateway start.
if all(_record_is_stale(record) for record in (primary_record, fallback_record) if record):
    _cleanup_invalid_pid_path(resolved_pid_path, cleanup_stale=cleanup_stale)
"""

_STABLE_START = Change(
    [
        Place(_FILE, "_get_process_start_time", [Rewrite(_START_TIME)], known=["60423153c1bb"]),
        Place(_FILE, "get_process_start_time", [Define(_IS_REUSED)]),
        Place(
            _FILE,
            "_consume_pid_marker_for_self",
            [
                Replace(
                    Statement(ast.Assign, "matches", "our_start_time"),
                    "matches = not _pid_is_reused(our_pid, target_start_time)",
                )
            ],
            known=["28be9607ade4"],
        ),
        Place(
            _FILE,
            "planned_stop_marker_targets_self",
            [
                Replace(
                    Statement(ast.Return, "our_start_time"),
                    "return not _pid_is_reused(our_pid, target_start_time)",
                )
            ],
            known=["1184317742cd"],
        ),
    ]
)

# One change, so that no reader of markers is left beside a writer that lets them go stale.
_RECORDS = Change(
    [
        records.MODULE,
        Place(_FILE, "", [records.IMPORT]),
        Place(
            _FILE,
            "_build_pid_record",
            [Define(_HELPERS), AddEntry("start_time", '"marker": process_records.own_marker()')],
        ),
        Place(
            _FILE,
            "_looks_like_gateway_process",
            [
                # Without a service manager, `gateway restart` goes on to be the gateway.
                Replace(
                    Statement(ast.Return, "cmdline"),
                    "return looks_like_gateway_runtime_command_line(cmdline)",
                )
            ],
            known=["0f66a7e32038"],
        ),
        Place(
            _FILE,
            "write_runtime_status",
            [
                InsertAfter(
                    Statement(ast.Assign, "current_record", "start_time"),
                    'payload["marker"] = current_record["marker"]',
                )
            ],
        ),
        Place(
            _FILE,
            "get_runtime_status_running_pid",
            [
                Replace(
                    Statement(ast.If, "_pid_exists"),
                    _STATUS_PID,
                    through=Statement(ast.If, "recorded_start"),
                )
            ],
            known=["3a7a299de5c5"],
        ),
        Place(
            _FILE,
            "acquire_scoped_lock",
            [
                AddEntry("scope", '"marker": process_records.own_marker(_get_lock_witness_path())'),
                Replace(
                    Statement(ast.Try, "existing_pid"),
                    _TAKE_LOCK,
                    through=Statement(ast.If, "_pid_exists"),
                ),
            ],
            known=["483e2e44208e"],
        ),
        Place(
            _FILE,
            "release_scoped_lock",
            [
                Replace(
                    Statement(ast.If, "pid"),
                    _RELEASE_LOCK,
                    through=Statement(ast.If, "start_time"),
                )
            ],
            known=["4bd667a7c496"],
        ),
        Place(
            _FILE,
            "release_all_scoped_locks",
            [InsertAfter(Condition("owner_start_time"), _SPARE_NEIGHBOURS)],
        ),
        Place(
            _FILE,
            "get_running_pid",
            [
                Replace(
                    Condition("_pid_exists"),
                    _RUNNING_PID,
                    through=Statement(ast.If, "recorded_start"),
                ),
                Replace(Statement(ast.Expr, "_cleanup_invalid_pid_path"), _CLEAN_UP),
            ],
            known=["b8adbcafe5c0"],
        ),
    ],
    needs=[_STABLE_START],
)

CHANGES = (_STABLE_START, _RECORDS)
