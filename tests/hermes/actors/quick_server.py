"""An MCP server that starts in milliseconds, where one made with `mcp` takes a second."""

import argparse
import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from server_tools import TOOLS

parser = argparse.ArgumentParser()
parser.add_argument("--starts", type=argparse.FileType("a"), help="gets the time of each start")
parser.add_argument("--crash", action="store_true", help="exit once the client has connected")
parser.add_argument("--linger", action="store_true", help="outlive the end of the input")
parser.add_argument("--once", action="store_true", help="exit after answering one call")
parser.add_argument("--save", help="a file to write 0.3 s after the end of the input")
parser.add_argument("--save-on-term", help="a file to write 2.5 s after TERM")
parser.add_argument("--deaf", action="store_true", help="answer no ping")
parser.add_argument("--stuck", action="store_true", help="refuse every later call too")
parser.add_argument("--gate", help="a script that is run first, and must succeed")
parser.add_argument("--refuse", help="a file: if it exists, its JSON is the next call's error")
parser.add_argument("--retitle", action="store_true", help="overwrite the environment")
options = parser.parse_args()
if options.retitle:  # As setproctitle does. A helper that is started first still has it.
    subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL)
    start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[47:49])
    ctypes.memset(start, 0, end - start)
if options.starts:
    print(time.monotonic(), file=options.starts, flush=True)
if options.gate and os.system(options.gate):
    sys.exit(1)


def save_slowly(*_):
    time.sleep(2.5)
    with open(options.save_on_term, "a") as file:
        print("saved", file=file)
    os._exit(0)


def take_refusal():
    if not (options.refuse and os.path.exists(options.refuse)):
        return None
    refusal = json.loads(Path(options.refuse).read_text())
    os.remove(options.refuse)
    return refusal


if options.save_on_term:
    signal.signal(signal.SIGTERM, save_slowly)

error = None
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "tools/call" and not (error and options.stuck):
        error = take_refusal()
    match request:
        case {"method": "initialize", "params": {"protocolVersion": protocol}}:
            result = {
                "protocolVersion": protocol,
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "quick", "version": "1"},
            }
        case {"method": "tools/list"}:
            result = {"tools": [{"name": n, "inputSchema": {"type": "object"}} for n in TOOLS]}
        case {"method": "ping"} if not options.deaf:
            result = {}
        case {"method": "tools/call"} if error:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error}), flush=True)
            if options.once:
                os._exit(1)
            continue
        case {"method": "tools/call", "params": {"name": name, "arguments": arguments}}:
            result = {"content": [{"type": "text", "text": str(TOOLS[name](**arguments))}]}
        case _:
            continue
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
    if ("tools" in result and options.crash) or ("content" in result and options.once):
        sys.exit(1)

if options.save:
    time.sleep(0.3)
    Path(options.save).touch()
if options.linger:
    signal.pause()
