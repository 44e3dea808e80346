"""The `mcp` package's stdio client. Prints what it got from the server that argv names."""

import asyncio
import json
import sys

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

import hermes_procid


async def main():
    mode, *argv = sys.argv[1:]
    command, *args = hermes_procid.supervised(argv, grace=0.2) if mode == "supervised" else argv
    async with (
        stdio_client(StdioServerParameters(command=command, args=args)) as streams,
        ClientSession(*streams) as session,
    ):
        await session.initialize()
        tools = [tool.name for tool in (await session.list_tools()).tools]
        calls = [("pid", {}), *(("start_child", {"new_session": new}) for new in (False, True))]
        pids = [(await session.call_tool(*call)).structuredContent["result"] for call in calls]
    print(json.dumps({"tools": tools, "pids": pids}), flush=True)
    sys.stdin.read()  # Stay, so that it is the closing that ended them and not our exit.


asyncio.run(main())
