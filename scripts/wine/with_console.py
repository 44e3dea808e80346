"""Run Python with these arguments on a hidden console, since Wine starts a program without one."""

import subprocess
import sys

argv, flags = [sys.executable, *sys.argv[1:]], subprocess.CREATE_NO_WINDOW
sys.exit(subprocess.call(argv, creationflags=flags, stdin=0, stdout=1, stderr=2))
