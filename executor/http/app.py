"""Routes and authentication."""

import contextlib
import hmac
from collections.abc import AsyncIterator, Awaitable, Callable
from urllib.parse import unquote_to_bytes

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from turnfsm.executor.base import Executor
from turnfsm.executor.http.exchange import Exchange
from turnfsm.executor.http.options import ServerOptions
from turnfsm.fsm import ErrorCode, Failure
from turnfsm.mapping.data import to_json
from turnfsm.mapping.http import bodies
from turnfsm.mapping.text import well_formed

_Handler = Callable[[Request, str], Awaitable[ASGIApp]]


def create_app(
    executor: Executor,
    *,
    token: str,
    ask_approval: bool = False,
    ask_policy: bool = False,
    max_body_size: int = 32 * 2**20,
    heartbeat: float = 15,
    idle_limit: float | None = 600,
    turn_limit: float | None = 3600,
    send_limit: float | None = 60,
    verdict_limit: float | None = 24 * 3600,
) -> Starlette:
    """An ASGI app for any number of sessions. It closes the executor when it shuts down."""
    if not isinstance(token, str) or not token.strip():
        raise ValueError("The token must not be empty: anyone could then run the agent.")
    options = ServerOptions(
        ask_approval, ask_policy, heartbeat, idle_limit, turn_limit, send_limit, verdict_limit
    )
    running: dict[str, Exchange] = {}

    async def on_message(key: str, message: bodies.UserMessage) -> ASGIApp:
        while (exchange := running.get(key)) and exchange.is_stopping():
            await exchange.ended()
        if exchange is None:
            running[key] = Exchange(executor, key, message, options, lambda: running.pop(key))
            return running[key].respond
        if message.previous_response_id not in (None, exchange.id):
            return _error(409, "conflict", f"The session is busy with {exchange.id}.")
        if message.is_history():
            advice = "Post the history once that has ended, or steer it with the new message alone."
            return _error(409, "conflict", f"The session is busy with {exchange.id}. {advice}")
        exchange.steer(message)
        return Response(status_code=204)

    def of_session(handle: _Handler) -> Callable[[Request], Awaitable[ASGIApp]]:
        async def endpoint(request: Request) -> ASGIApp:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            matches = hmac.compare_digest(given.strip().encode("latin-1"), token.strip().encode())
            if scheme.lower() != "bearer" or not matches:
                return JSONResponse({"detail": "unauthorized"}, 401, {"WWW-Authenticate": "Bearer"})
            try:  # the server reads every bad byte as U+FFFD, which would join two users' sessions
                unquote_to_bytes(request.scope.get("raw_path") or b"").decode()
            except UnicodeDecodeError:
                return _error(
                    400, "invalid_request", "A session key must be percent-encoded UTF-8."
                )
            try:
                return await handle(request, request.path_params["key"])
            except Failure as failure:
                status = 409 if failure.code == ErrorCode.SESSION_LOCKED else 503
                return _error(status, failure.code, well_formed(str(failure)))

        return endpoint

    async def post_event(request: Request, key: str) -> ASGIApp:
        try:
            body = bodies.parse_body(await request.body())
        except ClientDisconnect:
            return Response(status_code=400)
        except ValueError as error:
            return JSONResponse({"detail": [{"msg": ascii(str(error))[1:-1]}]}, 422)
        exchange = running.get(key)
        match body:
            case bodies.UserMessage():
                return await on_message(key, body)
            case bodies.Interrupt() if exchange:
                await exchange.interrupt()
            case bodies.Interrupt():
                return _error(404, "not_found", "No turn is running.")
            case _:
                awaited = exchange and exchange.client.answer(body)
                if not awaited and isinstance(body, bodies.Approval):
                    return _error(404, "not_found", "No approval with that id is awaited.")
        return Response(status_code=204)

    async def get_history(request: Request, key: str) -> ASGIApp:
        body = to_json({"messages": await executor.history(key)})
        return Response(body, media_type="application/json", headers={"Cache-Control": "no-store"})

    async def delete(request: Request, key: str) -> ASGIApp:
        if exchange := running.get(key):
            await exchange.interrupt()
        await executor.delete_session(key)
        return Response(status_code=204)

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        yield
        await executor.close()

    session = "/v1/sessions/{key:path}"
    post = of_session(post_event)
    routes = [
        Route("/health", health),
        Route(f"{session}/events", post, methods=["POST"], max_body_size=max_body_size),
    ]
    if isinstance(executor, Executor):  # a host's own need not keep a history
        routes.append(Route(f"{session}/history", of_session(get_history)))
        routes.append(Route(session, of_session(delete), methods=["DELETE"]))
    return Starlette(routes=routes, lifespan=lifespan)


def _error(status: int, code: str, message: str) -> Response:
    return JSONResponse({"error": {"code": code, "message": message}}, status)
