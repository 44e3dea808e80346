"""The script that stands between Hermes and a stdio MCP server becomes the native supervisor."""

from ..edits import Docstring, Rewrite
from ..plan import Change, Place

_SCRIPT = "tools/mcp_stdio_watchdog.py"

_MODULE_DOCSTRING = """
Run a stdio MCP server so that it cannot outlive Hermes.

When Hermes is killed or crashes, none of its own clean-up runs. So
``tools/mcp_tool.py`` starts each server through this script, which replaces
itself with the native supervisor of ``hermes_procid``. The server inherits
stdin, stdout and stderr. Its process group is ended when Hermes dies, when the
supervisor is signalled, and when the server itself exits.

A running gateway reads this file afresh at every spawn, so it must go on
accepting the arguments of earlier releases.

Usage::

    python3 mcp_stdio_watchdog.py --ppid <hermes_pid> -- <command> [<arg> ...]
"""

_MAIN = """
def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Supervise a stdio MCP server.")
    parser.add_argument("--ppid", type=int, required=True, help="the PID of Hermes")
    parser.add_argument("--create-time", help="ignored; older gateways pass it")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args(argv)

    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        parser.error("a command must follow '--'")

    # The mcp client sends KILL 2 s after TERM, so the grace has to be shorter.
    # Ending only the group spares a browser that the server opened on purpose.
    # When Hermes dies the server reads EOF, and has 2 s to save before TERM.
    supervisor = hermes_procid.supervised(
        command, parent_pid=options.ppid, grace=1.5, scope="group", linger=2
    )
    os.execv(supervisor[0], supervisor)
"""

_WRAPPER = '''
def _wrap_command_with_watchdog(command: str, args: list) -> tuple[str, list]:
    """Return the (command, args) that run a stdio MCP server under supervision.

    ``tools/mcp_stdio_watchdog.py`` ends the server when this process dies. It
    needs exec and process groups, so off POSIX the server is run directly.
    """
    if os.name != "posix":
        return command, args
    script = os.path.join(os.path.dirname(os.path.abspath(__file__)), "mcp_stdio_watchdog.py")
    return sys.executable, [script, "--ppid", str(os.getpid()), "--", command, *args]
'''

_SUPERVISOR = Change(
    [
        Place(_SCRIPT, "main", [Rewrite(_MAIN)], known=["db677125db64", "7ed018167f3e"]),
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
        )
    ],
    needs=[_SUPERVISOR],
)

CHANGES = (_SUPERVISOR, _SPAWN)
