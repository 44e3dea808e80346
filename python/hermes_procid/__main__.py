"""`python -m hermes_procid` is the `hermes-procid` executable."""

import os
import sys

from . import _native

if __name__ == "__main__":
    if sys.platform == "win32":
        sys.exit(_native._main(sys.argv[1:]))
    else:
        os.execv(_native._executable(), [_native._executable(), *sys.argv[1:]])
