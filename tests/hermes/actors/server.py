"""An MCP server made with the `mcp` package. With `--linger` it outlives the end of its input."""

import os
import signal
import subprocess
import sys

from mcp.server.fastmcp import FastMCP

server = FastMCP("test", log_level="ERROR")


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def start_child(new_session: bool) -> int:
    """Start a process that ignores TERM and holds our output open."""
    return subprocess.Popen(
        ["sleep", "600"],
        stdin=subprocess.DEVNULL,
        start_new_session=new_session,
        preexec_fn=lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN),
    ).pid


@server.tool()
def die_once(flag: str) -> int:
    """Exit without answering, unless an earlier server has done so."""
    if not os.path.exists(flag):
        os.mkdir(flag)
        os._exit(1)
    return os.getpid()


server.run()
if "--linger" in sys.argv:
    signal.pause()
