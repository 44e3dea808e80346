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

_HELPERS = '''
# Verdicts on a record that has too little to say who has its PID now. A bare
# start time is among them, since it can repeat after a reboot.
_NO_USABLE_MARKER = frozenset({"no_marker", "bad_marker", "clock_drift", "start_time_match"})


def _get_lock_witness_path() -> Path:
    """Return the file by which a lock holder in another container shows that it lives.

    It must never be deleted, so its name does not end in ``.lock``.
    """
    return _get_lock_dir() / "holders.witness"


def _record_pid_is_usable(record: dict[str, Any]) -> bool:
    """Return False if the record's PID is known not to be its writer's here."""
    return not process_records.is_abandoned(process_records.check_writer(record))


def _record_is_ours(record: dict[str, Any]) -> bool:
    return _pid_from_record(record) == os.getpid() and _record_pid_is_usable(record)


def _record_is_stale(record: dict[str, Any], witness: Optional[Path] = None) -> bool:
    """Return True if the record's gateway should be taken to have ended."""
    verdict = process_records.check_writer(record, witness)
    if witness is None and process_records.is_from_elsewhere(verdict):
        return False  # Only a witness could tell it from a live neighbour's.
    if verdict.reason in _NO_USABLE_MARKER:
        cmdline = _read_process_cmdline(_pid_from_record(record))
        return bool(cmdline) and not looks_like_gateway_runtime_command_line(cmdline)
    return process_records.is_abandoned(verdict)


def _record_is_suspended(record: dict[str, Any]) -> bool:
    """Return True if the record's process is stopped, as by Ctrl+Z or a debugger."""
    try:
        status = Path(f"/proc/{_pid_from_record(record)}/status").read_bytes()
    except OSError:
        return False
    stopped = re.search(rb"^State:\\s+[Tt]", status, re.MULTILINE) is not None
    return stopped and _record_pid_is_usable(record)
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

_RELEASE_OWNERS_LOCKS = """
# The same PID may be a later process's, or a gateway's in another
# container. A lock whose holder is gone is nobody's.
held_by_owner = _record_pid_is_usable(record) and (
    owner_start_time is None
    or hermes_procid.is_same_process(owner_pid, owner_start_time)
)
holder = process_records.check_writer(record, _get_lock_witness_path())
if not (held_by_owner or holder.gone):
    continue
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

_IS_FOR_US = """
# Without a start time the PID alone decides, for the short life of the file.
{}target_pid == os.getpid() and not hermes_procid.is_gone(target_pid, target_start_time)
"""

_STABLE_START = Change(
    [Place(_FILE, "_get_process_start_time", [Rewrite(_START_TIME)], known=["60423153c1bb"])]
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
            [Replace(Condition("owner_start_time"), _RELEASE_OWNERS_LOCKS)],
            known=["6efdc97a9370"],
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

_STOP_REQUESTS = Change(
    [
        Place(
            _FILE,
            "_consume_pid_marker_for_self",
            [
                Replace(
                    Statement(ast.Assign, "getpid"),
                    _IS_FOR_US.format("matches = "),
                    through=Statement(ast.If, "target_pid", "our_pid"),
                )
            ],
            known=["28be9607ade4"],
        ),
        Place(
            _FILE,
            "planned_stop_marker_targets_self",
            [
                Replace(
                    Statement(ast.Assign, "getpid"),
                    _IS_FOR_US.format("return "),
                    through=Statement(ast.Return),
                )
            ],
            known=["1184317742cd"],
        ),
    ],
    needs=[_STABLE_START],
)

CHANGES = (_STABLE_START, _RECORDS, _STOP_REQUESTS)
