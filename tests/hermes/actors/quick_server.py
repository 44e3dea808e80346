"""An MCP server that starts in milliseconds and notes each start in a file.

With `--crash` it exits as soon as the client has connected.
"""

import json
import sys

with open(sys.argv[1], "a") as starts:
    print("started", file=starts)

for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "initialize":
        result = {
            "protocolVersion": request["params"]["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "quick", "version": "1"},
        }
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": "pid", "inputSchema": {"type": "object"}}]}
    else:
        continue
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
    if "tools" in result and "--crash" in sys.argv:
        sys.exit(1)
