"""An MCP server made with the `mcp` package.

With `--linger` it outlives the end of its input. With `--http` it listens on 127.0.0.1:8000.
"""

import signal
import sys

from mcp.server.fastmcp import FastMCP
from server_tools import TOOLS

server = FastMCP("test", log_level="ERROR")
for tool in TOOLS.values():
    server.add_tool(tool)
server.run("streamable-http" if "--http" in sys.argv else "stdio")
if "--linger" in sys.argv:
    signal.pause()
