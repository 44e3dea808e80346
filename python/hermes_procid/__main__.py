"""`python -m hermes_procid` is the `hermes-procid` executable."""

import os
import signal
import sys

from . import _executable, _native

if __name__ == "__main__":
    if sys.platform == "win32" and sys.argv[1:2] == ["run"]:
        from ._running_windows import stand_for

        sys.exit(stand_for([_executable(), *sys.argv[1:]]))
    elif sys.platform == "win32":
        sys.exit(_native._main(sys.argv[1:]))
    else:
        # Python ignores these two, and the command of `run` would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execv(_executable(), [_executable(), *sys.argv[1:]])
