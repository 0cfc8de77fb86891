"""A real MCP server, on stdio or, given a port, on HTTP."""

import asyncio
import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("sums", log_level="CRITICAL")


@server.tool()
def multiply(a: int, b: int) -> int:
    return a * b


@server.tool()
def run_command(size: int) -> str | None:
    return "x" * size or None


@server.tool()
def echo(tag: str) -> str:
    return tag


@server.tool()
def explode() -> int:
    raise ValueError("no good")


@server.tool()
async def dawdle() -> None:
    await asyncio.sleep(600)


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
