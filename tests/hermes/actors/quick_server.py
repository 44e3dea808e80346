"""An MCP server that starts in milliseconds, where one made with `mcp` takes a second."""

import argparse
import json
import signal
import sys
import time

from server_tools import TOOLS

parser = argparse.ArgumentParser()
parser.add_argument("--starts", type=argparse.FileType("a"), help="gets the time of each start")
parser.add_argument("--crash", action="store_true", help="exit once the client has connected")
parser.add_argument("--linger", action="store_true", help="outlive the end of the input")
options = parser.parse_args()
if options.starts:
    print(time.monotonic(), file=options.starts, flush=True)

for line in sys.stdin:
    request = json.loads(line)
    match request:
        case {"method": "initialize", "params": {"protocolVersion": protocol}}:
            result = {
                "protocolVersion": protocol,
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "quick", "version": "1"},
            }
        case {"method": "tools/list"}:
            result = {"tools": [{"name": n, "inputSchema": {"type": "object"}} for n in TOOLS]}
        case {"method": "tools/call", "params": {"name": name, "arguments": arguments}}:
            result = {"content": [{"type": "text", "text": str(TOOLS[name](**arguments))}]}
        case _:
            continue
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
    if "tools" in result and options.crash:
        sys.exit(1)

if options.linger:
    signal.pause()
