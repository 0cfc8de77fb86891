"""The official client, in plain data. Omnigent needs its version 1, and others may have 2.

This takes a second to import, so it is imported on first use, and on a thread.
"""

import asyncio
import contextlib
import importlib
import importlib.metadata
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TextIO

import anyio
import mcp
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import exceptions
from mcp.shared.message import SessionMessage

from turnfsm.mapping.mcp.servers import Server

_IS_V1 = importlib.metadata.version("mcp").startswith("1.")
_httpx = importlib.import_module("httpx" if _IS_V1 else "httpx2")
_types: Any = mcp.types
_NO_REPLY: Any = getattr(exceptions, "ConnectionClosedError", ())
_CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError)
_PING_INTERVAL = 2.0  # seconds


class Client:
    """`on_end` is called when the server's output ends."""

    def __init__(self, server: Server, on_end: Callable[[], None]) -> None:
        self.has_resources = False
        self.tools_changed = True
        self.is_forgotten = False  # an HTTP server no longer knows our session
        self.http_error = ""  # the latest, which version 2 would not tell
        self._server = server
        self._on_end = on_end
        self._has_tools = False
        self._session: Any = None
        self._outgoing: Any = None
        self._group: Any = None

    @contextlib.asynccontextmanager
    async def connected(self, env: dict[str, str], stderr: TextIO) -> AsyncIterator[None]:
        server = self._server
        async with contextlib.AsyncExitStack() as stack:
            # It outlasts the transport, which logs an error for a late reply that nobody reads.
            self._group = await stack.enter_async_context(anyio.create_task_group())
            stack.callback(self._group.cancel_scope.cancel)
            transport: Any
            if server.command:
                args = [str(arg) for arg in server.args]
                started_as = mcp.StdioServerParameters(
                    command=server.command, args=args, env=env, cwd=server.cwd
                )
                transport = mcp.stdio_client(started_as, stderr)
            else:
                http = await stack.enter_async_context(await asyncio.to_thread(self._http_client))
                unlimited: dict[str, Any] = {} if _IS_V1 else {"max_sse_event_size": None}
                transport = streamable_http_client(
                    server.url,
                    http_client=http,
                    terminate_on_close=server.terminate_on_close,
                    **unlimited,
                )
            incoming, self._outgoing, *_ = await stack.enter_async_context(transport)
            sender, receiver = anyio.create_memory_object_stream[Any]()
            self._group.start_soon(self._pass_on, incoming, stack.enter_context(sender))
            # A clone, or the session's end would close an HTTP transport under such a reply.
            outgoing = self._outgoing.clone() if server.url else self._outgoing
            stack.push_async_callback(outgoing.aclose)
            session = mcp.ClientSession(stack.enter_context(receiver), outgoing)
            self._session = await stack.enter_async_context(session)
            yield

    async def initialize(self) -> None:
        try:
            offered = (await self._session.initialize()).capabilities
        except _NO_REPLY as error:
            raise ConnectionError(str(error)) from None
        self._has_tools = offered.tools is not None or offered.resources is None
        self.has_resources = offered.resources is not None

    async def list_tools(self) -> list[dict[str, Any]]:
        self.tools_changed = False
        listed = await self._pages(self._session.list_tools, "tools") if self._has_tools else []
        return [tool["_meta"] for tool in listed]

    async def call_tool(
        self, name: str, args: dict[str, Any], report: Callable[[object], None]
    ) -> dict[str, Any]:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            report({"progress": progress, "total": total, "message": message})

        return await self._ask(self._session.call_tool(name, args, progress_callback=on_progress))

    async def list_resources(self) -> dict[str, Any]:
        found = {"resources": await self._pages(self._session.list_resources, "resources")}
        with contextlib.suppress(Exception):  # many servers lack this method
            method, key = self._session.list_resource_templates, "resourceTemplates"
            found[key] = await self._pages(method, key)
        return found

    async def read_resource(self, uri: str) -> dict[str, Any]:
        return await self._ask(self._session.read_resource(uri))

    async def _pages(self, method: Callable[..., Any], key: str) -> list[dict[str, Any]]:
        items, cursors = [], [None]
        while True:
            page = await self._ask(method(params=_types.PaginatedRequestParams(cursor=cursors[-1])))
            items += page[key]
            if (cursor := page.get("nextCursor") or None) in cursors:
                return items
            cursors.append(cursor)

    async def _ask(self, request: Awaitable[Any]) -> dict[str, Any]:
        """Raises `ConnectionError` if the reply is lost."""
        request_id = self._session._request_id if _IS_V1 else None
        # Only a write finds out a dead server whose child keeps the pipe open, or version 1's lost
        # HTTP stream.
        pings = asyncio.create_task(self._ping()) if _IS_V1 or self._server.command else None
        try:
            return dict((await request).model_dump(mode="json", by_alias=True, exclude_none=True))
        except _NO_REPLY as error:
            raise ConnectionError(str(error)) from None
        except asyncio.CancelledError:
            if _IS_V1 and not self._group.cancel_scope.cancel_called:  # version 2 does this itself
                self._group.start_soon(self._cancel, request_id)
            raise
        finally:
            if pings:
                pings.cancel()

    async def _ping(self) -> None:
        with contextlib.suppress(Exception):
            while True:
                await asyncio.sleep(_PING_INTERVAL)
                await self._session.send_ping()

    async def _cancel(self, request_id: object) -> None:
        method, params = "notifications/cancelled", {"requestId": request_id}
        notice = _types.JSONRPCNotification(jsonrpc="2.0", method=method, params=params)
        with contextlib.suppress(*_CLOSED):
            await self._outgoing.send(SessionMessage(_types.JSONRPCMessage(notice)))

    async def _pass_on(self, incoming: Any, sender: Any) -> None:
        async with incoming:
            with contextlib.suppress(*_CLOSED):
                async for item in incoming:
                    self._inspect(getattr(item, "message", None))
                    with contextlib.suppress(*_CLOSED):
                        await sender.send(item)
        self._on_end()

    def _inspect(self, message: Any) -> None:
        message = getattr(message, "root", message)
        if getattr(message, "method", "") == "notifications/tools/list_changed":
            self.tools_changed = True
        if isinstance((result := getattr(message, "result", {})).get("tools"), list):
            result["tools"] = _unchecked(result["tools"])

    def _http_client(self) -> Any:
        """Blocks, to load the certificates."""
        server = self._server
        return _httpx.AsyncClient(
            headers=server.headers,
            timeout=_httpx.Timeout(server.timeout, read=server.sse_read_timeout),
            limits=_httpx.Limits(max_connections=None),  # each running call holds one
            event_hooks={"response": [self._on_response]},
        )

    async def _on_response(self, response: Any) -> None:
        request, status = response.request, response.status_code
        if request.method == "POST" and status >= 400:
            self.http_error = f"HTTP {status} {response.reason_phrase}"
            # The specification says 404, but the makers' own servers say 400.
            self.is_forgotten |= status in (400, 404) and "mcp-session-id" in request.headers


def _unchecked(tools: list[Any]) -> list[dict[str, Any]]:
    """The client would refuse the whole list for one bad schema, and a result for its schema."""
    named = (tool for tool in tools if isinstance(tool, dict) and isinstance(tool.get("name"), str))
    return [{"name": t["name"], "inputSchema": {"type": "object"}, "_meta": t} for t in named]
