"""Is that still my process? Identity that survives clock steps and PID reuse.

Act on `is_same_process` and prune on `is_gone`. On doubt, both are False.
"""

from ._native import (
    Process,
    TreeReport,
    UnverifiedProcessError,
    Verdict,
    Watch,
    __version__,
    check,
    getppid_watch,
    is_gone,
    is_same_process,
    process_marker,
    stable_start_time,
    supervised,
)

__all__ = [
    "Process",
    "TreeReport",
    "UnverifiedProcessError",
    "Verdict",
    "Watch",
    "__version__",
    "check",
    "getppid_watch",
    "is_gone",
    "is_same_process",
    "process_marker",
    "stable_start_time",
    "supervised",
]
