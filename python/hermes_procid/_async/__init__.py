"""`run` and `Popen` for an event loop. The public types are in __init__.pyi.

This is one more client of a keeper. The steps that it takes are those of _running/keeper.py.

| File | Job |
|---|---|
| calls.py | `run_async` and `open_process` |
| child.py | `AsyncProcess`: a command until its end, and what a cancellation does to it |
| streams.py | Its pipes as anyio streams. Only this imports anyio at once. |
| waits.py | Waiting for a keeper and for pipes. Only this differs between systems. |
"""

from .calls import open_process, run_async
from .child import AsyncProcess

__all__ = ["AsyncProcess", "open_process", "run_async"]
