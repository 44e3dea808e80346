"""`hermes serve` ends with the desktop app that started it."""

import ast

from ..edits import Define, InsertAfter, Statement
from ..plan import Change, Place

_FILE = "hermes_cli/main.py"

_PARENT = """
# Read before the slow imports below, which the parent may not outlive.
_LAUNCH_PARENT_PID = os.getppid()
"""

_WATCH = '''
def _exit_with_parent() -> None:
    """Shut down as on SIGTERM when our parent is gone, and by force 3 seconds later."""
    import signal

    import hermes_procid
    from hermes_logging import flush_log_queue

    def _shut_down() -> None:
        logger.warning(
            "hermes serve is exiting: its parent (PID %d) is gone, and HERMES_DESKTOP=1 "
            "ties it to its parent. Unset the variable or use nohup to keep it running.",
            _LAUNCH_PARENT_PID,
        )
        flush_log_queue()  # Until the server is up, SIGTERM is fatal at once.
        os.kill(os.getpid(), signal.SIGTERM)

    # A shell can inherit HERMES_DESKTOP from the app, and nohup asks to outlive the shell.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        hermes_procid.getppid_watch(_shut_down, parent_pid=_LAUNCH_PARENT_PID, grace=3.0)
'''

_ARM = """
# A desktop app that is force-quit cannot stop its backend, which would keep
# the port. Any other launch may be meant to outlive its shell, and on Windows
# the parent is only a launcher. A watch would not survive the exec above.
if os.name == "posix" and os.environ.get("HERMES_DESKTOP") == "1":
    # What the backend starts inherits HERMES_DESKTOP, and finds this one already set.
    _backend_pid = os.environ.setdefault("HERMES_DESKTOP_BACKEND_PID", str(os.getpid()))
    if _headless_backend and _backend_pid == str(os.getpid()):
        _exit_with_parent()
"""

CHANGES = (
    Change(
        [
            Place(
                _FILE,
                "cmd_dashboard",
                [Define(_WATCH), InsertAfter(Statement(ast.If, "execvpe"), _ARM)],
            ),
            Place(_FILE, "", [InsertAfter(Statement(ast.Import, "sys"), _PARENT)]),
        ]
    ),
)
