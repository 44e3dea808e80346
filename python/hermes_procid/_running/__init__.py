"""`subprocess`, with each command under a keeper. The public types are in __init__.pyi.

| File | Job |
|---|---|
| options.py | Our options, checked and turned into the supervisor's arguments |
| protocol.py | The keeper's replies and the rule for captured pipes, with no I/O |
| channel.py, channel_windows.py | The connection to a keeper |
| launch.py, launch_windows.py | Starting a keeper |
| steps.py | Work that takes time, in a form that a thread or an event loop can do |
| keeper.py | What a client does with a keeper |
| kept.py | Ending the leftovers that were kept, once the caller has the status |
| pipes.py, reading.py | Writing a command's input, reading its output, and when to stop |
| popen.py, calls.py | `Popen`, and `run` with its relatives |
"""

from .calls import call, check_call, check_output, run
from .options import contained
from .popen import Popen

__all__ = ["Popen", "call", "check_call", "check_output", "contained", "run"]
