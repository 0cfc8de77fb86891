"""The loopback server that plays a script."""

import asyncio
import contextlib
import json
from collections import deque
from collections.abc import Callable, Sequence
from typing import Self

from aiohttp import web

from turnfsm.executor.testing import script
from turnfsm.executor.testing.body_types import TypeChecker
from turnfsm.executor.testing.dialects import Dialect
from turnfsm.executor.testing.ledger import Ledger
from turnfsm.executor.testing.request import ModelRequest, Refusal
from turnfsm.executor.testing.script import Reply
from turnfsm.executor.testing.services import Service, ServiceName, services_named

_RUN_OUT = script.HttpError(500, "The script has run out.", headers={"Retry-After": "0"})


class ScriptedModel:
    """Answers each request with the script's next reply, and then with `otherwise`.

    If it is strict, it first refuses what the real service would, and lists that in `refusals`.
    """

    def __init__(
        self,
        *replies: Reply,
        otherwise: Callable[[ModelRequest], Reply] | None = None,
        strict: bool = True,
        service: ServiceName | None = None,
    ) -> None:
        self.replies = deque(replies)
        self.otherwise = otherwise or (lambda _: _RUN_OUT)
        self.strict = strict
        self.requests: list[ModelRequest] = []
        self.refusals: list[str] = []
        self.url = ""
        self.imitate(service)
        self._ledger = Ledger()
        self._types = TypeChecker()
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

    def imitate(self, service: ServiceName | None) -> None:
        """Plays another server from now on, or with `None` Google's and OpenAI's own."""
        self._services = services_named(service)

    def trust_tokens(self) -> None:
        """For a history from elsewhere: takes any signature, encrypted reasoning or item id."""
        self._ledger.is_trusting = True

    async def _answer(self, http: web.Request) -> web.StreamResponse:
        headers = {name.lower(): value for name, value in http.headers.items()}
        request = ModelRequest(http.path, headers, json.loads(data := await http.read()))
        self.requests.append(request)
        service = self._services[request.api]
        if self.strict and (refusal := self._refusal(request, data, service)):
            self.refusals.append(str(refusal))
            return web.json_response(service.error_body(refusal), status=refusal.status)
        reply = self.replies.popleft() if self.replies else self.otherwise(request)
        pieces = reply if isinstance(reply, Sequence) and not isinstance(reply, str) else [reply]
        if self.strict:
            self._ledger.raw.add(b"".join(p.data for p in pieces if isinstance(p, script.Raw)))
        dialect = service.dialect(request, self._ledger, strict=self.strict)
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with contextlib.suppress(ConnectionError):  # the client may hang up at any time
            return await _play(pieces, service, dialect, http, stream)
        return stream

    def _refusal(self, request: ModelRequest, data: bytes, service: Service) -> Refusal | None:
        try:
            self._types.check(request.api, data, ignores_unknown=service.ignores_unknown)
            for rule in service.rules:
                rule(request, self._ledger)
        except Refusal as refusal:
            return refusal
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return Refusal(f"The request is malformed: {error!r}")  # no types were there to say so
        return None


async def _play(
    pieces: Sequence[script.Piece],
    service: Service,
    dialect: Dialect,
    http: web.Request,
    stream: web.StreamResponse,
) -> web.StreamResponse:
    async def send(data: bytes) -> None:
        await stream.prepare(http)
        await stream.write(data)

    finish, spend = script.Finish("STOP"), script.Spend()
    for piece in pieces:
        match piece:
            case script.HttpError():
                return _error(piece, service)
            case script.HangUp():
                if http.transport:
                    http.transport.close()
                return stream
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
                await send(dialect.piece(piece))
    await send(dialect.end(finish, spend))
    return stream


def _error(error: script.HttpError, service: Service) -> web.Response:
    status, body = error.status, error.body
    if isinstance(body, bytes):
        return web.Response(body=body, status=status, headers=error.headers)
    if body is None:
        body = service.error_body(Refusal(error.message, status=status))
    return web.json_response(body, status=status, headers=error.headers)
