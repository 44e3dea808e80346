"""Run `python -m hermes_procid.adopt`, and read or disturb the files that it edits."""

import ast
import subprocess
import sys

from hermes_procid.adopt.places import CHANGES
from hermes_procid.adopt.syntax import lookup

PLACES = {place for change in CHANGES for place in change.places}
FILES = sorted({place.path for place in PLACES if not place.is_new_file})
RULE = "hermes_cli/process_records.py"  # The one file that adoption creates.
LEASES = "hermes_cli/active_sessions.py"
STATUS = "gateway/status.py"
WATCHDOG = "tools/mcp_stdio_watchdog.py"
WORKER = "tui_gateway/slash_worker.py"


def run(*args, **options):
    """Return the command's exit status, its stdout as bytes and its stderr as text."""
    argv = [sys.executable, "-m", "hermes_procid.adopt", *args]
    done = subprocess.run(argv, capture_output=True, check=False, **options)
    return done.returncode, done.stdout, done.stderr.decode()


def contents(root):
    return {path: (root / path).read_bytes() for path in [*FILES, RULE] if (root / path).exists()}


def append(path, text):
    path.write_text(path.read_text() + text)


def add_statement(path, name):
    """Make a function do something more, just before its last statement."""
    last = lookup(ast.parse(path.read_text()), name).body[-1]
    lines = path.read_text().splitlines(keepends=True)
    lines.insert(last.lineno - 1, " " * last.col_offset + "print('local change')\n")
    path.write_text("".join(lines))
