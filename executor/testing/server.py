"""The loopback server that plays a script."""

import asyncio
import contextlib
import json
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Self

from aiohttp import web
from attrs import frozen

from turnfsm.executor.testing import script
from turnfsm.executor.testing.dialects import Frame, dialect_for
from turnfsm.executor.testing.script import Reply


@frozen
class ModelRequest:
    path: str
    headers: dict[str, str]  # names in lower case
    body: dict[str, Any]

    @property
    def history(self) -> list[dict[str, Any]]:
        """The conversation in the protocol's own form, without the system prompt."""
        body = self.body
        entries = body.get("contents") or body.get("messages") or body.get("input") or []
        return [entry for entry in entries if entry.get("role") != "system"]

    @property
    def text(self) -> str:
        """Every string in `history`, in order, for simple assertions."""
        return "\n".join(_strings(self.history))

    @property
    def last(self) -> str:
        """The strings of the last entry in `history`: a prompt, or tools' results."""
        return "\n".join(_strings(self.history[-1:]))


class ScriptedModel:
    """Answers each request with the script's next reply, and then with `otherwise`."""

    def __init__(
        self, *replies: Reply, otherwise: Callable[[ModelRequest], Reply] | None = None
    ) -> None:
        self.replies = deque(replies)
        self.otherwise = otherwise or (lambda _: script.HttpError(500, "The script has run out."))
        self.requests: list[ModelRequest] = []
        self.url = ""
        app = web.Application(client_max_size=2**30)
        app.router.add_post("/{path:.*}", self._answer)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )

    async def __aenter__(self) -> Self:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._runner.cleanup()

    def add(self, *replies: Reply) -> None:
        self.replies.extend(replies)

    async def _answer(self, http: web.Request) -> web.StreamResponse:
        headers = {name.lower(): value for name, value in http.headers.items()}
        request = ModelRequest(http.path, headers, await http.json())
        self.requests.append(request)
        reply = self.replies.popleft() if self.replies else self.otherwise(request)
        pieces = reply if isinstance(reply, Sequence) and not isinstance(reply, str) else [reply]
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with contextlib.suppress(ConnectionError):  # the client may hang up at any time
            return await _play(pieces, http, stream)
        return stream


async def _play(
    pieces: Sequence[script.Piece], http: web.Request, stream: web.StreamResponse
) -> web.StreamResponse:
    async def send(data: bytes) -> None:
        await stream.prepare(http)
        await stream.write(data)

    dialect, finish, spend = dialect_for(http.path), script.Finish("STOP"), script.Spend()
    for piece in pieces:
        match piece:
            case script.HttpError(status, message):
                error = {"code": status, "message": message, "status": "SCRIPTED"}
                return web.json_response({"error": error}, status=status)
            case script.Cut(clean):
                await send(b"")
                await asyncio.sleep(0.02)  # a reset can overtake what was sent before it
                if http.transport and not clean:
                    http.transport.abort()
                return stream
            case script.Stall():
                await asyncio.Event().wait()
            case script.Pause(seconds):
                await asyncio.sleep(seconds)
            case script.Gate():
                piece.reached.set()
                await piece.opened.wait()
            case script.Finish():
                finish = piece
            case script.Spend():
                spend = piece
            case script.Raw(data):
                await send(data)
            case _:
                await send(_events(dialect.piece(piece)))
    await send(_events(dialect.end(finish, spend)))
    return stream


def _events(frames: list[Frame]) -> bytes:
    lines = (frame if isinstance(frame, str) else json.dumps(frame) for frame in frames)
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def _strings(value: object) -> list[str]:
    if isinstance(value, dict) and value.keys() == {
        "result"
    }:  # Gemini's, which need hold no string
        return [json.dumps(value, ensure_ascii=False, separators=(",", ":"))]
    if isinstance(value, dict):
        value = [
            item for key, item in value.items() if key not in ("role", "type", "thoughtSignature")
        ]
    if isinstance(value, list):
        return [string for item in value for string in _strings(item)]
    return [value] if isinstance(value, str) else []
