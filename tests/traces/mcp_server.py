"""A stdio MCP server, for the recorder."""

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("shop", log_level="CRITICAL")


@server.tool()
def price(item: str) -> str:
    if item != "tea":
        raise ToolError(f"no {item} in stock")
    return "tea costs 3"


@server.resource("shop://hours")
def hours() -> str:
    return "9 to 5"


if __name__ == "__main__":
    server.run()
