"""Which system the library under test was built for.

On the model of macOS in tests/xnu that is not the host's: Python and psutil still see Linux there.
"""

import os
import sys

MACOS = sys.platform == "darwin" or "XNU_PARENTS" in os.environ
LINUX = sys.platform == "linux" and not MACOS
