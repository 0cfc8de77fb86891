"""MCP servers' tools, for every back end. Only `client` imports the `mcp` package."""
