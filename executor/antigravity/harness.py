"""One harness process."""

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator
from inspect import signature
from pathlib import Path
from typing import Any, cast

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from turnfsm.executor.tasks import Tasks
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ErrorCode
from turnfsm.mapping.antigravity import sdk
from turnfsm.mapping.text import describe

SOCKET_ERRORS = (OSError, WebSocketException)

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_INHERITED = (
    *("PATH", "LANG", "LC_ALL", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *_PROXIES,
    *map(str.lower, _PROXIES),
)

# Seconds. A process that leaves a ping unanswered for so long is frozen, and is killed.
_PATIENCE, _PATIENCE_IN_A_STOP = 6.0, 1.2
_PING_INTERVAL, _TICK = 2.0, 0.1
# websockets has used proxies since 15. Omnigent needs an older one, which refuses this keyword.
_NO_PROXY: dict[str, Any] = {"proxy": None} if "proxy" in signature(connect).parameters else {}
_WITH_PRIVATE_FILES = ("/bin/sh", "-c", 'umask 077 && exec "$0"')  # uvloop takes no `umask=`
_START_LIMIT, _HALT_LIMIT = 30.0, 10.0


class Harness(asyncio.SubprocessProtocol):
    def __init__(self, home: Path) -> None:
        loop = asyncio.get_running_loop()
        self.home = home  # all that it writes is under this
        self.folder = home / "conversations"
        self.alive = True
        self._address: asyncio.Future[tuple[int, str] | None] = loop.create_future()
        self.exited: asyncio.Future[None] = loop.create_future()
        self._transport: asyncio.SubprocessTransport | None = None
        self._pulse: ClientConnection | None = None  # a socket that carries only pings
        self._stdout = self._stderr = b""
        self._tasks = Tasks()
        self.started = asyncio.create_task(self._start())

    async def connect(self) -> ClientConnection:
        if not (self.alive and (address := self._address.result())):
            raise ConnectionError("The harness has died.")
        return await connect(
            f"ws://127.0.0.1:{address[0]}/",
            additional_headers={sdk.AUTH_HEADER: address[1]},
            compression=None,
            max_size=None,
            ping_interval=None,
            close_timeout=None,
            **_NO_PROXY,
        )

    async def answers(self, patience: float = _PATIENCE) -> bool:
        """Kills the process if it does not."""
        if not (self.alive and self._pulse):
            return False
        with contextlib.suppress(*SOCKET_ERRORS):
            pong = asyncio.ensure_future(await self._pulse.ping())
            # Counted in ticks, so that a stall of our own loop is not held against the harness.
            for _ in range(round(patience / _TICK)):
                await asyncio.wait([pong], timeout=_TICK)
                if pong.done():
                    pong.result()
                    return self.alive
        self.kill()
        return False

    @contextlib.asynccontextmanager
    async def with_deadline(self) -> AsyncIterator[None]:
        """Bounds a wait on this process: killing it closes its sockets, which ends the wait."""
        watch = self._tasks.start(self._watch(_TICK, _PATIENCE_IN_A_STOP))
        last_resort = asyncio.get_running_loop().call_later(_HALT_LIMIT, self.kill)
        try:
            yield
        finally:
            watch.cancel()
            last_resort.cancel()
        if not self.alive:  # its sockets close a moment before it is gone
            await asyncio.wait([self.exited])

    def kill(self) -> None:
        self.alive = False
        if self._transport and not self.exited.done():
            self._kill_group()

    async def close(self) -> None:
        self.kill()
        await asyncio.wait([self.started])
        self._tasks.cancel()
        await self._tasks.wait()
        if self._transport:
            await self.exited
            self._transport.close()
        if self._pulse:
            await self._pulse.close()

    def last_words(self) -> str:
        return self._stderr.decode(errors="replace").strip()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        # Casts, since uvloop's transports do not inherit from asyncio's.
        self._transport = cast(asyncio.SubprocessTransport, transport)
        # It stays open: the harness exits when it closes.
        stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
        stdin.write(sdk.GREETING)
        if not self.alive:
            self._kill_group()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._stderr = (self._stderr + data)[-600:]
        elif not self._address.done():
            self._stdout += data
            if address := sdk.parse_greeting(self._stdout):
                self._address.set_result(address)

    def process_exited(self) -> None:
        self.alive = False
        self._kill_group()
        self.exited.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._address.done():
            self._address.set_result(None)

    async def _start(self) -> Failure | None:
        path = os.environ.get(sdk.HARNESS_PATH_VARIABLE) or sdk.BUNDLED_HARNESS
        try:
            await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                *_WITH_PRIVATE_FILES,
                path,
                env=_environment(self.home),
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
            if not await asyncio.wait_for(asyncio.shield(self._address), _START_LIMIT):
                raise OSError(self.last_words() or "it exited at once")
            self._pulse = await self.connect()
        except SOCKET_ERRORS as error:
            self.kill()
            status = self._transport and self._transport.get_returncode()
            greeted = self._address.done() and self._address.result()
            if greeted or status in (-signal.SIGKILL, -signal.SIGTERM):
                return None  # it could start, but was killed: its first user will find that out
            return Failure(
                ErrorCode.BACKEND_UNAVAILABLE,
                f"The Antigravity harness ({path}) cannot start: {describe(error)}. On Linux it "
                "needs glibc 2.36 or later (Debian 12, Ubuntu 24.04): see `ldd --version`.",
            )
        self._tasks.start(self._watch(_PING_INTERVAL, _PATIENCE))
        return None

    async def _watch(self, interval: float, patience: float) -> None:
        while self.alive:
            await asyncio.sleep(interval)
            await self.answers(patience)

    def _kill_group(self) -> None:
        assert self._transport
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._transport.get_pid(), signal.SIGKILL)


def _environment(home: Path) -> dict[str, str]:
    """Commands inherit this. The provider's credentials stay with the relay."""
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return {**environment, "HOME": str(home), "TMPDIR": str(home)}
