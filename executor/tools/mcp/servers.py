"""Which MCP servers a turn has, and their tools."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import Any

from attrs import evolve

from turnfsm.executor.callbacks import current_call
from turnfsm.executor.tasks import Tasks
from turnfsm.executor.tools.host_tool import HostTool, Runner
from turnfsm.executor.tools.mcp.connection import Connection, Connections
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ToolCallStatus
from turnfsm.fsm.tool_call import Outcome
from turnfsm.mapping.arguments import checker_for
from turnfsm.mapping.errors import invalid
from turnfsm.mapping.mcp.results import outcome_of_call, outcome_of_resource
from turnfsm.mapping.mcp.servers import McpServers, Server, parse_servers
from turnfsm.mapping.mcp.tools import LIST_RESOURCES, model_name, resource_specs
from turnfsm.mapping.results import classify, failed, without_credentials
from turnfsm.mapping.settings import ToolSpec
from turnfsm.mapping.text import describe


class TurnServers:
    """`owners` says who keeps each server running. `own` keeps those of this turn alone."""

    def __init__(
        self, owners: Mapping[Server, Connections], own: Connections, size_limit: int
    ) -> None:
        self._owners = owners
        self._own = own
        self._size_limit = size_limit
        self._known: dict[Server, Connection] = {}

    def __bool__(self) -> bool:
        return bool(self._owners)

    async def tools(self, taken: Collection[str]) -> dict[str, HostTool]:
        """As they are now, by the model's names."""
        if self._known:
            await self._refresh()
        else:
            await self._start()
        connections = self._known.values()
        tools: dict[str, HostTool] = {}
        for connection in connections:
            server = connection.server
            for spec in connection.tools:
                name = model_name(server.name, spec.name, tools.keys() | taken)
                bind = _checked(spec, partial(self._call, server, spec.name))
                timeout = server.timeout_seconds or None
                tools[name] = HostTool(
                    evolve(spec, name=name), bind, spec.name, server.name, timeout=timeout
                )
        if readable := {c.server.name: c.server for c in connections if c.client.has_resources}:
            for spec in resource_specs([*readable]):
                if spec.name in taken:
                    raise invalid(f"The tool {spec.name!r} has the name of one that MCP adds.")
                bind = _checked(spec, partial(self._resources, readable, spec.name))
                tools[spec.name] = HostTool(spec, bind)
        return tools

    def close(self) -> None:
        self._own.close()

    async def _start(self) -> None:
        started = {server: owner.get(server) for server, owner in self._owners.items()}
        running = [connection for connection in started.values() if connection.starting.done()]
        # Only a request shows whether an HTTP server has been restarted since the last turn.
        stale = [c for c in running if c.server.url or c.client.tools_changed]
        await asyncio.gather(*(connection.refresh() for connection in stale))
        for connection in stale:
            started[connection.server] = self._owners[connection.server].get(connection.server)
        self._known = {server: await connection.ready() for server, connection in started.items()}

    async def _refresh(self) -> None:
        """A server that is lost keeps its tools, and a call of one starts it again."""
        for connection in [*self._known.values()]:
            if connection.client.tools_changed and not connection.is_lost:
                await connection.refresh()

    async def _call(self, server: Server, name: str, args: dict[str, Any]) -> Outcome:
        report = current_call().progress

        async def call(connection: Connection) -> Outcome:
            returned = await connection.ask(connection.client.call_tool(name, args, report))
            return await asyncio.to_thread(outcome_of_call, returned, self._size_limit)

        return await self._on(server, call)

    async def _resources(
        self, servers: Mapping[str, Server], name: str, args: dict[str, Any]
    ) -> Outcome:
        async def call(connection: Connection) -> Outcome:
            if name == LIST_RESOURCES:
                listed = await connection.ask(connection.client.list_resources())
                return classify(listed, self._size_limit)
            returned = await connection.ask(connection.client.read_resource(args["Uri"]))
            return await asyncio.to_thread(outcome_of_resource, returned, self._size_limit)

        return await self._on(servers[args["ServerName"]], call)

    async def _on(
        self, server: Server, call: Callable[[Connection], Awaitable[Outcome]]
    ) -> Outcome:
        try:
            connection = self._known[server] = await self._owners[server].get(server).ready()
            return await call(connection)
        except Failure as failure:
            return failed(f"The call never ran. {failure}")
        except ConnectionError:
            lost = (
                f"The outcome is unknown: the MCP server {server.name!r} was lost during the call. "
                "It may or may not have taken effect, so check before repeating it."
            )
            return Outcome(ToolCallStatus.UNKNOWN, error=lost)
        except Exception as error:
            return failed(without_credentials(describe(error)))


class Servers:
    """An executor's servers."""

    def __init__(self, given: McpServers | None, size_limit: int) -> None:
        self._given = given
        self._parsed: dict[str, Server] | None = None
        self._size_limit = size_limit
        self._tasks = Tasks()
        self._shared = Connections(self._tasks)

    def for_session(self) -> Connections:
        return Connections(self._tasks)

    def chosen(self, added: McpServers | None) -> list[Server]:
        """Raises `Failure`. A turn's server takes the place of the executor's of that name."""
        if self._parsed is None:
            self._parsed = parse_servers(self._given)
        extra = parse_servers(added)
        if any(server.shared for server in extra.values()):
            raise invalid("A turn's MCP server cannot be shared. Give it to the constructor.")
        return [server for server in (self._parsed | extra).values() if not server.disabled]

    def for_turn(self, chosen: list[Server], session: Connections) -> TurnServers:
        own, lasting = Connections(self._tasks), (self._parsed or {}).values()
        owners = {s: self._shared if s.shared else session if s in lasting else own for s in chosen}
        return TurnServers(owners, own, self._size_limit)

    async def close(self) -> None:
        """Follows the close of every turn and session."""
        self._shared.close()
        await self._tasks.wait()


def _checked(
    spec: ToolSpec, run: Callable[[dict[str, Any]], Awaitable[Outcome]]
) -> Callable[[dict[str, Any]], Runner]:
    return lambda args: partial(run, checker_for(spec.schema, spec.name).check(args))
