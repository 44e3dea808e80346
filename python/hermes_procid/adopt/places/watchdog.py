"""The native supervisor takes the place of the script between Hermes and a stdio MCP server."""

import ast

from ..edits import Define, Docstring, InsertAfter, Rewrite, Statement
from ..plan import Change, Place

_SCRIPT = "tools/mcp_stdio_watchdog.py"

_MODULE_DOCSTRING = """
Run a stdio MCP server so that it cannot outlive Hermes.

When Hermes is killed or crashes, none of its own clean-up runs. So each server
runs under the native supervisor of ``hermes_procid``, with Hermes's pipes. Its
process group is ended when Hermes dies, when the supervisor is signalled, and
when the server crashes.

A gateway of an earlier release runs this file as a script, from disk, at every
spawn. ``main`` is for such a gateway, until it is restarted.
"""

_ARGV = '''
def supervisor_argv(command: list[str], hermes_pid: int) -> list[str]:
    """Return the argv that a child of Hermes runs in place of ``command``."""
    # Ending only the group spares a browser that the server opened on purpose.
    # When Hermes dies the server reads EOF, and has 2 s to save before TERM.
    return hermes_procid.supervised(
        command, parent_pid=hermes_pid, scope="group", launcher=True, grace=_TERM_GRACE_S, linger=2
    )
'''

_MAIN = """
def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Supervise a stdio MCP server.")
    parser.add_argument("--ppid", type=int, required=True)
    parser.add_argument("--create-time", help="ignored")
    parser.add_argument("command", nargs="+")
    args = parser.parse_args(argv)

    supervisor = supervisor_argv(args.command, args.ppid)
    os.execv(supervisor[0], supervisor)
"""

_WRAPPER = '''
def _wrap_command_with_watchdog(command: str, args: list) -> tuple[str, list]:
    """Return the (command, args) that run a stdio MCP server under supervision."""
    if os.name != "posix":  # It relies on process groups.
        return command, args
    from tools.mcp_stdio_watchdog import supervisor_argv

    supervisor, *supervisor_args = supervisor_argv([command, *args], os.getpid())
    return supervisor, supervisor_args
'''

# The script's own interpreter used to export this variable, as Hermes's does.
_LOCALE = """
if "LC_CTYPE" in os.environ:  # Where no locale is set, Python asks for UTF-8 by it.
    env["LC_CTYPE"] = os.environ["LC_CTYPE"]
"""

_SUPERVISOR = Change(
    [
        Place(
            _SCRIPT,
            "main",
            [Define(_ARGV), Rewrite(_MAIN)],
            known=["db677125db64", "7ed018167f3e"],
        ),
        Place(_SCRIPT, "", [Docstring("thread", _MODULE_DOCSTRING)]),
        Place(_SCRIPT, "_is_orphaned", known=["f4bd3a980ca1", "2555651362b1"]),
        Place(_SCRIPT, "_watchdog_loop", known=["8d27fff6ebd2", "2de8412e76c4"]),
        Place(_SCRIPT, "_terminate_process_group", known=["2b572a20dede"]),
    ]
)

_SPAWN = Change(
    [
        Place(
            "tools/mcp_tool.py",
            "_wrap_command_with_watchdog",
            [Rewrite(_WRAPPER)],
            known=["27009813a496", "9bdf90ed34c9"],
        ),
        Place(
            "tools/mcp_tool.py",
            "_build_safe_env",
            [InsertAfter(Statement(ast.For, "_SAFE_ENV_KEYS"), _LOCALE)],
        ),
    ],
    needs=[_SUPERVISOR],
)

CHANGES = (_SUPERVISOR, _SPAWN)
