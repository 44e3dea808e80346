"""`subprocess`, with each command under a keeper. The public types are in __init__.pyi.

| File | Job |
|---|---|
| options.py | Our options, checked and turned into the supervisor's arguments |
| protocol.py | Requests to a keeper, and its replies |
| channel.py, channel_windows.py | The connection to a keeper |
| plain.py | Finding the real `subprocess.Popen` |
| launch.py, preexec.py, descriptors.py, launch_windows.py | Spawning a keeper |
| child.py | Reaping the process that was spawned |
| steps.py | Work that takes time, in a form that a thread or an event loop can do |
| client.py | The conversation with one keeper, and the command's status |
| start.py, signals.py, members.py, stop.py | What a caller does with that client |
| kept.py | Ending the leftovers that were kept, once the caller has the status |
| log.py | What the logger is told |
| pipe_rule.py, pipes.py | When to stop reading captured pipes, and the reading and writing |
| results.py | What `run` returns and raises |
| popen.py, calls.py | `Popen`, and `run` with its relatives |

A signal handler may raise an exception at any line here, or call us again. So no lock is held, and
what must not be lost is read and stored within one native call.
"""

from .calls import call, check_call, check_output, run
from .options import contained
from .popen import Popen
from .results import CalledProcessError, LimitExceededError, TimeoutExpired

__all__ = [
    "CalledProcessError",
    "LimitExceededError",
    "Popen",
    "TimeoutExpired",
    "call",
    "check_call",
    "check_output",
    "contained",
    "run",
]
