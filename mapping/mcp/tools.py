"""An MCP server's tools, as the model is told of them."""

import hashlib
import json
import re
from collections.abc import Container, Mapping, Sequence
from typing import Any

from turnfsm.mapping.arguments import checker_for
from turnfsm.mapping.errors import invalid
from turnfsm.mapping.schemas import to_schema_json
from turnfsm.mapping.settings import ToolSpec

LIST_RESOURCES, READ_RESOURCE = "list_resources", "read_resource"
_LONGEST_NAME = 64  # OpenAI's limit, which is the lowest


def model_name(server: str, tool: str, taken: Container[str]) -> str:
    """Legal on every API. An altered name ends in a hash, so it is the same in every process."""
    name = f"mcp_{server}_{tool}"
    legal = re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:_LONGEST_NAME]
    if legal == name and name not in taken:
        return name
    digest = hashlib.sha256(json.dumps([server, tool]).encode()).hexdigest()[:8]
    return f"{legal[: _LONGEST_NAME - 9]}_{digest}"


def tool_spec(listed: Mapping[str, Any]) -> ToolSpec:
    """Under the tool's own name. Raises `Failure` if it cannot be called."""
    name, schema = listed["name"], listed.get("inputSchema") or {}
    execution = listed.get("execution")
    if isinstance(execution, dict) and execution.get("taskSupport") == "required":
        raise invalid(f"{name!r} runs only as an MCP task, which is not supported.")
    if isinstance(schema, dict):
        schema = {"type": "object", "properties": {}, **schema}  # OpenAI insists on both
    schema_json = to_schema_json(schema, f"The schema of {name!r}")
    checker_for(schema_json, name)
    return ToolSpec(name, str(listed.get("description") or listed.get("title") or ""), schema_json)


def resource_specs(servers: Sequence[str]) -> tuple[ToolSpec, ToolSpec]:
    def spec(name: str, description: str, **more: object) -> ToolSpec:
        properties = {"ServerName": {"type": "string", "enum": servers}, **more}
        schema = {"type": "object", "properties": properties, "required": [*properties]}
        return ToolSpec(name, description, json.dumps(schema))

    return (
        spec(LIST_RESOURCES, "Lists an MCP server's resources, and its templates for their URIs."),
        spec(READ_RESOURCE, "Reads a resource of an MCP server.", Uri={"type": "string"}),
    )
