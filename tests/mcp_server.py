"""A real MCP server, on stdio or, given a port, on HTTP. It runs on either version of `mcp`."""

import asyncio
import os
import subprocess
import sys

from pydantic import BaseModel

ADDRESS = {"host": "127.0.0.1", "port": int(sys.argv[1])} if sys.argv[1:] else {}
try:
    from mcp.server.mcpserver import Context, Image, MCPServer

    server, run_options = MCPServer("sums", log_level="CRITICAL"), ADDRESS
except ImportError:
    from mcp.server.fastmcp import Context, FastMCP, Image

    server, run_options = FastMCP("sums", log_level="CRITICAL", **ADDRESS), {}
dawdlers = {"began": 0, "cancelled": 0}


class Point(BaseModel):
    x: int


@server.tool()
def multiply(a: int, b: int) -> int:
    """Multiplies two integers."""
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
async def dawdle(context: Context) -> None:
    dawdlers["began"] += 1
    try:
        await context.report_progress(1, 4, "warming up")
        await asyncio.sleep(600)
    finally:
        dawdlers["cancelled"] += 1


@server.tool()
async def count_cancelled() -> int:
    while dawdlers["cancelled"] < dawdlers["began"]:
        await asyncio.sleep(0.01)
    return dawdlers["cancelled"]


@server.tool()
def locate() -> Point:
    return Point(x=7)


@server.tool()
def draw() -> Image:
    return Image(data=b"\x89PNG not really", format="png")


@server.tool()
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers.get(name, "none")


@server.tool()
async def die(leave_child: bool = False) -> None:
    if leave_child:  # which keeps the output open
        subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL)
    await asyncio.sleep(0.05)  # so that an HTTP reply has begun
    os._exit(1)


@server.resource("shop://hours")
def hours() -> str:
    return "9 to 5"


@server.resource("shop://price/{item}")
def price(item: str) -> str:
    return f"{item} costs 3"


server.run("streamable-http" if ADDRESS else "stdio", **run_options)
