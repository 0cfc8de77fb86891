"""Translation to and from the Antigravity SDK."""
