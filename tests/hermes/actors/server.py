"""An MCP server made with the `mcp` package.

With `--linger` it outlives the end of its input. With `--http` or `--sse` it listens on
127.0.0.1:8000. A call with the argument `refuse` gets that text as a JSON-RPC error.
"""

import signal
import sys

from mcp import ErrorData, McpError
from mcp.server.fastmcp import FastMCP
from mcp.types import CallToolRequest
from server_tools import TOOLS

server = FastMCP("test", log_level="ERROR")
for tool in TOOLS.values():
    server.add_tool(tool)
handlers = server._mcp_server.request_handlers
call_tool = handlers[CallToolRequest]


async def call_or_refuse(request):
    arguments = request.params.arguments
    if "refuse" not in arguments:
        return await call_tool(request)
    with open(arguments["ledger"], "a") as ledger:
        print(file=ledger)
    raise McpError(ErrorData(code=-32000, message=arguments["refuse"]))


handlers[CallToolRequest] = call_or_refuse
server.run("streamable-http" if "--http" in sys.argv else "sse" if "--sse" in sys.argv else "stdio")
if "--linger" in sys.argv:
    signal.pause()
