"""The loopback server that the harness takes for its model. There is one for an executor.

It holds each request open. Nothing of that request reaches the provider, which is sent the log
instead; what the provider then says is played back into it.
"""

import asyncio
import contextlib
import secrets
from collections.abc import Callable

from aiohttp import web

from turnfsm.mapping.antigravity import wire


class HeldRequest:
    def __init__(self, body: bytes) -> None:
        self.body = body
        self.frames: asyncio.Queue[bytes | None] = asyncio.Queue()

    def play(self, frames: bytes) -> None:
        self.frames.put_nowait(frames)

    def finish(self) -> None:
        self.frames.put_nowait(wire.END)
        self.frames.put_nowait(None)


class Relay:
    def __init__(self) -> None:
        self._inboxes: dict[str, Callable[[HeldRequest], None]] = {}
        self._runner: web.ServerRunner | None = None
        self._starting: asyncio.Task[str] | None = None

    async def route(self, inbox: Callable[[HeldRequest], None]) -> str:
        """Returns a base URL, whose requests go to `inbox` until it is forgotten."""
        if self._starting is None or (self._starting.done() and self._starting.exception()):
            self._starting = asyncio.create_task(self._start())
        address = await asyncio.shield(self._starting)
        secret = secrets.token_hex()  # other users of this machine can reach the port
        self._inboxes[secret] = inbox
        return f"{address}/{secret}"

    def forget(self, url: str) -> None:
        self._inboxes.pop(url.rpartition("/")[2], None)

    async def close(self) -> None:
        if self._starting:
            await asyncio.wait([self._starting])
        if self._runner:
            await self._runner.cleanup()

    async def _start(self) -> str:
        server = web.Server(self._answer, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        inbox = self._inboxes.get(request.path.split("/")[1])
        if inbox is None:
            return web.Response(status=404)
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with contextlib.suppress(ConnectionError):  # the conversation's socket will tell
            held = HeldRequest(await request.content.read())
            inbox(held)
            await stream.prepare(request)
            while frames := await held.frames.get():
                await stream.write(frames)
        return stream
