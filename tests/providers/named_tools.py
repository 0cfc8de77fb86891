"""An MCP server on stdio, with a tool for each name that it is given."""

import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("names", log_level="CRITICAL")


def offer(name):
    server.add_tool(lambda: name, name=name, description=f"Is {name}")


for given in sys.argv[1:]:
    offer(given)
server.run()
