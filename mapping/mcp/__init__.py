"""MCP's data in our forms: a host's servers, their tools, and the results."""
