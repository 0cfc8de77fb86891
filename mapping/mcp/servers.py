"""A host's MCP servers, as the SDK's objects or in the `mcpServers` form, checked."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Annotated, Any

import msgspec
from pydantic import BaseModel
from pydantic.alias_generators import to_snake

from turnfsm.mapping.errors import invalid

McpServers = Sequence[BaseModel | Mapping[str, Any]] | Mapping[str, Any]
_MONTH = 31 * 24 * 3600
_Seconds = Annotated[float, msgspec.Meta(gt=0, le=_MONTH)]

_SYNONYMS = {
    "server_url": "url",
    "http_url": "url",
    "include_tools": "enabled_tools",
    "exclude_tools": "disabled_tools",
}
# Other clients' settings, which mean nothing here. Only our approver approves.
_IGNORED = {"description", "auto_approve", "always_allow", "trust", "force_all_tools_eager"}
_TYPES = (None, "stdio", "http", "streamable-http", "streamable_http", "streamableHttp")


class Server(msgspec.Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    command: str = ""
    args: tuple[str | int, ...] = ()
    env: dict[str, str | int] = {}
    cwd: str | None = None
    url: str = ""
    headers: dict[str, str] = {}
    timeout: _Seconds = 30
    sse_read_timeout: _Seconds = 300
    terminate_on_close: bool = True
    timeout_seconds: Annotated[float, msgspec.Meta(ge=0, le=_MONTH)] = 0
    enabled_tools: frozenset[str] | None = None
    disabled_tools: frozenset[str] = frozenset()
    shared: bool = False
    disabled: bool = False

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("it needs either a command or a url")
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError("its url must begin with http:// or https://")
        for name, value in self.headers.items():  # the HTTP client's complaint would quote it
            if not (value.isascii() and value.isprintable() and value == value.strip()):
                raise ValueError(f"its header {name!r} must be one line of ASCII, unpadded")

    def __repr__(self) -> str:  # the other fields can hold credentials
        return f"Server({self.name!r})"

    def offers(self, tool: str) -> bool:
        is_enabled = self.enabled_tools is None or tool in self.enabled_tools
        return is_enabled and tool not in self.disabled_tools


def parse_servers(given: McpServers | None) -> dict[str, Server]:
    if isinstance(given, Mapping):
        by_name = given.get("mcpServers", given)
        if not isinstance(by_name, Mapping):
            raise invalid("mcpServers must map each server's name to its settings.")
        servers = [_parse(settings, name) for name, settings in by_name.items()]
    elif isinstance(given, list | tuple | None):
        servers = [_parse(settings, None) for settings in given or ()]
    else:
        raise invalid(f"mcp_servers must be a list or a dict, not {type(given).__name__}.")
    parsed: dict[str, Server] = {}
    for server in servers:
        if parsed.setdefault(server.name, server) is not server:
            raise invalid(f"Two MCP servers are named {server.name!r}.")
    return parsed


def _parse(given: object, name: str | None) -> Server:
    given = given.model_dump() if isinstance(given, BaseModel) else given
    try:
        if not isinstance(given, Mapping):
            raise ValueError(f"it must be a dict or an SDK's server, not {type(given).__name__}")
        name = given.get("name") if name is None else name
        fields = {to_snake(key): value for key, value in given.items() if value is not None}
        if (kind := fields.pop("type", None)) not in _TYPES:
            raise ValueError(f"its type is {kind!r}, but only 'stdio' and 'http' are supported")
        fields = {_SYNONYMS.get(k, k): v for k, v in fields.items() if k not in _IGNORED}
        plain = msgspec.to_builtins({**fields, "name": name}, enc_hook=_path_text)
        return msgspec.convert(plain, Server, strict=False)
    except (ValueError, TypeError, msgspec.ValidationError) as error:
        which = "An MCP server" if name is None else f"The MCP server {name!r}"
        raise invalid(f"{which} cannot be used: {error}.") from None


def _path_text(value: object) -> str:
    if not isinstance(value, PurePath):
        raise TypeError(f"a setting cannot be of type {type(value).__name__}")
    return str(value)
