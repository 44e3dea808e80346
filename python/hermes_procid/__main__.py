"""`python -m hermes_procid` is the `hermes-procid` executable.

With `--executable` it prints that file's path, for a caller that wants to skip Python's start-up.
"""

import os
import signal
import sys

from . import _executable, _native

if __name__ == "__main__":
    if sys.argv[1:] == ["--executable"]:
        sys.stdout.buffer.write(os.fsencode(_executable()) + b"\n")
    elif sys.platform == "win32":
        sys.exit(_native._main([_executable(), *sys.argv[1:]]))
    else:
        # Python ignores these two, and the command of `run` would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execv(_executable(), [_executable(), *sys.argv[1:]])
