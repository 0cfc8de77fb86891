"""Translation to and from the OpenAI Agents SDK."""
