"""`python -m hermes_procid` is the `hermes-procid` executable."""

import os
import sys

from . import _executable, _native

if __name__ == "__main__":
    if sys.platform == "win32":
        sys.exit(_native._main(sys.argv[1:]))
    else:
        os.execv(_executable(), [_executable(), *sys.argv[1:]])
