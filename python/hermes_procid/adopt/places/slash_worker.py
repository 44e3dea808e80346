"""The slash worker follows the gateway that owns it, named by a marker in its environment."""

import ast

from ..edits import Docstring, InsertBefore, Replace, Rewrite, Statement
from ..plan import Change, Place

_WORKER = "tui_gateway/slash_worker.py"

_OWNER = """
# Read before the slow imports below, which the gateway may not outlive. The
# variable is removed so that our own children do not inherit it.
_OWNER = os.environ.pop("HERMES_SLASH_WORKER_OWNER", None)
_PARENT_PID = os.getppid()
"""

_WATCH = '''
def _start_parent_death_watchdog() -> None:
    """Exit when the gateway is gone, giving a command in flight its grace."""

    def _exit_when_idle() -> None:
        while _in_flight.is_set():
            time.sleep(0.05)
        # At EOF the main thread returns, and the exit handlers then have the grace.
        threading.main_thread().join(0.5)
        if threading.main_thread().is_alive():
            os._exit(0)

    if _OWNER:
        watch = hermes_procid.getppid_watch(_exit_when_idle, owner=_OWNER, grace=_ORPHAN_GRACE_S)
        if watch.active or watch.fired:
            return
    # An older gateway passes no marker, and some sandboxes cannot verify one.
    hermes_procid.getppid_watch(_exit_when_idle, parent_pid=_PARENT_PID, grace=_ORPHAN_GRACE_S)
'''

_ENV_FLOAT_DOCSTRING = """
Return the number in an environment variable, or ``default`` if it holds none.

This runs at import, where an error over a typo would stop the worker.
"""

_PASS_OWNER = """
# The worker exits when we do. A flag would be rejected by an older worker.
with contextlib.suppress(OSError):
    env["HERMES_SLASH_WORKER_OWNER"] = hermes_procid.process_marker()
"""

_FOLLOW = Change(
    [
        Place(
            _WORKER,
            "_start_parent_death_watchdog",
            [Rewrite(_WATCH)],
            known=["28aa4469e9ce", "0fadc88647fd"],
        ),
        Place(
            _WORKER,
            "main",
            [
                Replace(
                    Statement(ast.Assign, "getppid"),
                    "_start_parent_death_watchdog()",
                    through=Statement(ast.Expr, "_start_parent_death_watchdog"),
                )
            ],
            known=["d8c6c7e17c5c", "e42709bc73ae"],
        ),
        Place(_WORKER, "", [InsertBefore(Statement(ast.Import, "cli"), _OWNER)]),
        Place(_WORKER, "_env_float", [Docstring("POLL", _ENV_FLOAT_DOCSTRING)]),
        Place(_WORKER, "_is_orphaned", known=["7fd9ea39d03f", "2cbf5f7e2ffa"]),
    ]
)

_SPAWN = Change(
    [
        Place(
            "tui_gateway/server.py",
            "_SlashWorker.__init__",
            [InsertBefore(Statement(ast.Assign, "Popen", "env"), _PASS_OWNER)],
        )
    ],
    needs=[_FOLLOW],
)

CHANGES = (_FOLLOW, _SPAWN)
