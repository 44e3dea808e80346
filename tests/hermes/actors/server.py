"""An MCP server made with the `mcp` package. With `--linger` it outlives the end of its input."""

import signal
import sys

from mcp.server.fastmcp import FastMCP
from server_tools import TOOLS

server = FastMCP("test", log_level="ERROR")
for tool in TOOLS.values():
    server.add_tool(tool)
server.run()
if "--linger" in sys.argv:
    signal.pause()
