"""The JSON file in which other MCP clients keep their servers."""

import json
import os
import re
from pathlib import Path
from typing import Any

import click

from turnfsm.fsm.causes import Failure
from turnfsm.mapping.mcp.servers import parse_servers

_VARIABLE = re.compile(r"\$\{(?:env:)?([^}:]+|input:[^}]+)(?::-([^}]*))?\}")


def read_servers(path: str) -> dict[str, Any]:
    try:
        file = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
        servers = file.get("mcpServers", file.get("servers")) if isinstance(file, dict) else None
        if not isinstance(servers, dict):
            raise ValueError('It must have the form {"mcpServers": {"name": {...}}}.')
        expanded = {"mcpServers": _expanded(servers)}
        parse_servers(expanded)
    except json.JSONDecodeError as error:
        why = f"{path} is not strict JSON, with no comments or trailing commas: {error}"
        raise click.BadParameter(why, param_hint="--mcp-config") from None
    except (OSError, ValueError, RecursionError, Failure) as error:
        raise click.BadParameter(f"{path}: {error}", param_hint="--mcp-config") from None
    return expanded


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"{key!r} is given twice.")
        found[key] = value
    return found


def _expanded(value: Any) -> Any:
    if isinstance(value, dict) and value.get("disabled") is not True:
        return {key: _expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    return _VARIABLE.sub(_value_of, value) if isinstance(value, str) else value


def _value_of(variable: re.Match[str]) -> str:
    name, default = variable.groups()
    if default is None and name not in os.environ:
        raise ValueError(f"The environment variable {name} is not set.")
    return os.environ.get(name) or default or ""
