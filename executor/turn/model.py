"""Calling the model: one request's stream, and every back end's retries and fallbacks."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from typing import TypeVar

from turnfsm.executor.config import Limits
from turnfsm.executor.turn.clock import Clock
from turnfsm.executor.turn.port import Endpoint
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import RETRYABLE, ErrorCode
from turnfsm.fsm.messages import Message
from turnfsm.fsm.turn import Turn, TurnTrigger
from turnfsm.mapping.providers.errors import NoQuota, StaleConnection
from turnfsm.mapping.providers.protocol import Protocol
from turnfsm.mapping.providers.reader import Piece, Reader, Reply
from turnfsm.mapping.settings import AgentSpec

T = TypeVar("T")
Listener = Callable[[AsyncIterator[list[Piece]]], Awaitable[None]]

_TIME_TO_CLOSE = 0.2  # seconds for a finished stream to end, so that its connection can be reused


class Model:
    """The turn's model, which is the next of its fallbacks once retries have run out."""

    def __init__(
        self,
        endpoint: Endpoint,
        fallbacks: Sequence[Callable[[], Awaitable[Endpoint]]],
        turn: Turn,
        clock: Clock,
        limits: Limits,
    ) -> None:
        self._endpoint = endpoint
        self._fallbacks = list(fallbacks)
        self._turn = turn
        self._clock = clock
        self._limits = limits

    @property
    def protocol(self) -> Protocol:
        return self._endpoint.protocol

    async def retrying(
        self, attempt: Callable[[], Awaitable[T]], before_retry: Callable[[], None] = lambda: None
    ) -> T:
        retries = 0
        while True:
            try:
                return await attempt()
            except Failure as caught:
                failure = caught
            if (delay := self._delay(failure, retries)) is not None:
                retries, reason = retries + 1, str(failure)
            elif self._fallbacks and (failure.code in RETRYABLE or isinstance(failure, NoQuota)):
                self._endpoint = await self._fallbacks.pop(0)()
                retries, reason = 0, f"Falling back to {self.protocol.model}. {failure}"
            elif failure.retry_after:
                wait = f"The provider asks for a wait of {failure.retry_after:g} s."
                raise Failure(failure.code, f"{wait} {failure}", retry_after=failure.retry_after)
            else:
                raise failure
            before_retry()
            self._turn.fire(TurnTrigger.RETRY, reason)
            await self._clock.back_off(delay or 0)

    def require_tokens(self) -> None:
        usage, budget = self._turn.usage, self._limits.tokens
        if usage and budget and usage["total_tokens"] >= budget:
            spent = f"{usage['total_tokens']} tokens, of a budget of {budget}"
            raise Failure(ErrorCode.LIMIT_EXCEEDED, f"The turn has used {spent} (Limits.tokens).")

    async def call(self, agent: AgentSpec, messages: Sequence[Message], hear: Listener) -> Reply:
        """Raises `Failure` unless the reply ends well."""
        self.require_tokens()
        reconnects = 1
        while True:
            reply = None
            reader, began = self.protocol.reader(agent), time.monotonic()
            pieces = self._pieces(body := self.protocol.request(agent, messages), agent, reader)
            try:
                async with contextlib.aclosing(pieces):
                    await hear(pieces)
                reply = reader.reply()
                return reply
            except Failure as failure:
                # Neither of these is the model's doing, so the host does not hear of them.
                reconnects -= isinstance(failure, StaleConnection)
                is_stale = isinstance(failure, StaleConnection) and reconnects >= 0
                is_adapted = self.protocol.adapt(failure) and (
                    self.protocol.request(agent, messages) != body  # not if the host set it
                )
                if reader.frames or not (is_stale or is_adapted):
                    raise
            finally:
                if reply or reader.usage:
                    elapsed = (time.monotonic() - began) * 1000
                    self._turn.fire(TurnTrigger.BILL, reader.usage, elapsed)

    async def _pieces(
        self, body: bytes, agent: AgentSpec, reader: Reader
    ) -> AsyncGenerator[list[Piece], None]:
        async with contextlib.aclosing(
            self._endpoint.post(body, self.protocol.headers(agent.extras))
        ) as chunks:
            async for chunk in chunks:
                frames, pieces = reader.frames, reader.feed(chunk)
                if reader.frames > frames:
                    self._clock.sign_of_life()
                if pieces:
                    yield pieces
                if reader.failure:
                    return
                if reader.has_ended:
                    await _drain(chunks)
                    break
        if pieces := reader.close():
            yield pieces

    def _delay(self, failure: Failure, retries: int) -> float | None:
        """None if this model is not to be asked again."""
        limits, stated = self._limits, failure.retry_after
        if failure.code not in RETRYABLE or retries == limits.retries:
            return None
        if stated is None:
            return limits.first_backoff * 2.0**retries * random.uniform(0.8, 1.2)
        return stated * random.uniform(1, 1.1) if stated <= limits.longest_retry_delay else None


async def _drain(chunks: AsyncIterator[bytes]) -> None:
    with contextlib.suppress(TimeoutError, Failure):
        async with asyncio.timeout(_TIME_TO_CLOSE):
            async for _ in chunks:
                pass
