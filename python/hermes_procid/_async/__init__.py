"""`run` and `Popen` for an event loop. The public types are in __init__.pyi.

The steps that it takes with a keeper are those of _running.

| File | Job |
|---|---|
| calls.py | `run_async` and `open_process` |
| child.py | `AsyncProcess`: a command until its end, and what a cancellation does to it |
| streams.py | Its pipes as anyio streams. Only this imports anyio at once. |
| turns.py | Spreading many starts or stops over several turns of the loop |
| waiter.py, waiter_windows.py | Waiting for a keeper and for pipes |
"""

from .calls import open_process, run_async
from .child import AsyncProcess

__all__ = ["AsyncProcess", "open_process", "run_async"]
