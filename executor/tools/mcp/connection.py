"""One run of an MCP server, in tasks of its own, so that no stop waits for it or ends it."""

import asyncio
import contextlib
import contextvars
import importlib
import logging
import os
from collections.abc import Coroutine, Iterator
from typing import TYPE_CHECKING, Any, Self, TextIO, TypeVar

from turnfsm.executor.processes import kill_marked
from turnfsm.executor.tasks import Tasks
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ErrorCode
from turnfsm.mapping.mcp.servers import Server
from turnfsm.mapping.mcp.tools import tool_spec
from turnfsm.mapping.results import without_credentials
from turnfsm.mapping.settings import ToolSpec
from turnfsm.mapping.text import describe

if TYPE_CHECKING:
    from turnfsm.executor.tools.mcp.client import Client

T = TypeVar("T")
logger = logging.getLogger("turnfsm")

_MARKER = "TURNFSM_MCP_SERVER"
_TIME_TO_START, _TIME_TO_CLOSE = 60.0, 5.0  # seconds; `npx` may have to download the server
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
# The client adds HOME, LOGNAME, PATH, SHELL, TERM and USER.
_INHERITED = {
    *("LANG", "LC_ALL", "TZ", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"),
    *("NPM_CONFIG_CACHE", "UV_CACHE_DIR", *_PROXIES),
}


class Connection:
    def __init__(self, server: Server, tasks: Tasks) -> None:
        loop = asyncio.get_running_loop()
        self.server = server
        self.tools: list[ToolSpec] = []
        self._connected: asyncio.Future[Client] = loop.create_future()
        self._over: asyncio.Future[None] = loop.create_future()
        self._fault: BaseException | None = None
        self._stderr = b""
        self._listed: list[dict[str, Any]] = []
        # In a new context, or they would keep the first turn's for as long as the server runs.
        self.running = contextvars.Context().run(tasks.start, self._run())
        self.starting = contextvars.Context().run(tasks.start, self._start())

    @property
    def client(self) -> "Client":
        return self._connected.result()

    @property
    def is_lost(self) -> bool:
        return self._over.done() or (self._connected.done() and self.client.is_forgotten)

    def close(self) -> None:
        if not self._over.done():
            self._over.set_result(None)

    async def ask(self, request: Coroutine[Any, Any, T]) -> T:
        """Raises `ConnectionError` if the server is lost first."""
        task = asyncio.create_task(request)
        either: list[asyncio.Future[Any]] = [task, self._over]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            is_answered = not task.cancel()
            task.add_done_callback(lambda _: task.cancelled() or task.exception())
        if not is_answered or (self._over.done() and task.exception()):
            raise ConnectionError("it ended")
        return task.result()

    async def ready(self) -> Self:
        if why := await asyncio.shield(self.starting):
            message = f"The MCP server {self.server.name!r} cannot start: {why}"
            raise Failure(ErrorCode.BACKEND_UNAVAILABLE, message)
        return self

    async def refresh(self) -> None:
        """Lists the tools again. A server that cannot is given up."""
        try:
            async with asyncio.timeout(self._patience):
                await self._list_tools()
        except asyncio.CancelledError:
            self.client.tools_changed = True
            raise
        except Exception:
            self.close()

    async def _list_tools(self) -> None:
        listed = await self.ask(self.client.list_tools())
        if listed == self._listed:
            return
        self._listed, specs = listed, {}
        for tool in listed:
            try:
                if self.server.offers(tool["name"]):
                    specs[tool["name"]] = tool_spec(tool)
            except Failure as failure:
                logger.warning(
                    "A tool of the MCP server %r is left out. %s", self.server.name, failure
                )
        self.tools = [*specs.values()]

    @property
    def _patience(self) -> float:
        return self.server.timeout_seconds or _TIME_TO_START

    async def _start(self) -> str | None:
        """Returns why it could not."""
        try:
            await self.ask(asyncio.wait([self._connected]))
            async with asyncio.timeout(self._patience):
                await self.ask(self.client.initialize())
                await self._list_tools()
            return None
        except TimeoutError:
            why = f"it did not answer in {self._patience:g} s (timeout_seconds)"
        except ConnectionError:
            why = ""  # the transport will tell
        except Exception as error:
            why = describe(error)
        self.close()
        await asyncio.wait([self.running])
        why = (self._connected.done() and self.client.http_error) or why
        why = why or (describe(self._fault) if self._fault else "it ended")
        words = self._stderr.decode(errors="replace").strip()
        return without_credentials(f"{why.rstrip('.')}. {words}".strip())

    async def _run(self) -> None:
        server, mark = self.server, os.urandom(16).hex()
        env = {name: value for name, value in os.environ.items() if name.upper() in _INHERITED}
        env |= {name: str(value) for name, value in server.env.items()} | {_MARKER: mark}

        async def kill() -> None:
            if server.command:
                await asyncio.to_thread(kill_marked, _MARKER, [mark])

        try:
            module = await asyncio.to_thread(importlib.import_module, f"{__package__}.client")
            client = module.Client(server, self.close)
            with self._stderr_pipe() as stderr:
                async with asyncio.timeout(None) as closing, client.connected(env, stderr):
                    self._connected.set_result(client)
                    await asyncio.wait([self._over])
                    if not self.starting.done():  # it has no work to put in order
                        await kill()
                    closing.reschedule(asyncio.get_running_loop().time() + _TIME_TO_CLOSE)
        except Exception as error:
            self._fault = error
            while isinstance(self._fault, BaseExceptionGroup):
                self._fault = self._fault.exceptions[0]
        finally:
            self.close()
            await kill()

    @contextlib.contextmanager
    def _stderr_pipe(self) -> Iterator[TextIO]:
        def read() -> None:
            with contextlib.suppress(BlockingIOError):
                data = os.read(reading, 65536)
                self._stderr = (self._stderr + data)[-1000:]
                logger.debug("MCP server %r: %s", self.server.name, data.decode(errors="replace"))

        loop, (reading, writing) = asyncio.get_running_loop(), os.pipe()
        os.set_blocking(reading, False)
        with open(reading, "rb"), open(writing, "w") as stderr:
            loop.add_reader(reading, read)
            try:
                yield stderr
            finally:
                loop.remove_reader(reading)
                read()


class Connections:
    """The servers of one owner: the executor, a session or a turn."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._open: dict[Server, Connection] = {}

    def __bool__(self) -> bool:
        return bool(self._open)

    def get(self, server: Server) -> Connection:
        """Starts the server, unless it is running."""
        connection = self._open.get(server)
        if connection and connection.is_lost:
            connection.close()
        if connection is None or connection.is_lost:
            connection = self._open[server] = Connection(server, self._tasks)
        return connection

    def close(self) -> Tasks:
        """Returns what to wait for, if the caller cares to."""
        closing, self._open = self._open, {}
        for connection in closing.values():
            connection.close()
        return Tasks(connection.running for connection in closing.values())
