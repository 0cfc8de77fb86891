"""Calling the model: one request's stream, and the retry policy of every back end."""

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
from turnfsm.fsm.events import RETRYABLE
from turnfsm.fsm.messages import Message
from turnfsm.fsm.turn import Turn, TurnTrigger
from turnfsm.mapping.providers.errors import StaleConnection
from turnfsm.mapping.providers.reader import Piece, Reader, Reply
from turnfsm.mapping.settings import AgentSpec

T = TypeVar("T")
Listener = Callable[[AsyncIterator[list[Piece]]], Awaitable[None]]

_TIME_TO_CLOSE = 0.2  # seconds for a finished stream to end, so that its connection can be reused


class Model:
    def __init__(self, endpoint: Endpoint, turn: Turn, clock: Clock, limits: Limits) -> None:
        self.protocol = endpoint.protocol
        self._endpoint = endpoint
        self._turn = turn
        self._clock = clock
        self._limits = limits

    async def retrying(
        self, attempt: Callable[[], Awaitable[T]], before_retry: Callable[[], None] = lambda: None
    ) -> T:
        limits = self._limits
        for retries in range(limits.retries):
            try:
                return await attempt()
            except Failure as failure:
                if failure.code not in RETRYABLE:
                    raise
                delay = self._delay(failure, limits.first_backoff * 2**retries)
                before_retry()
                self._turn.fire(TurnTrigger.RETRY, str(failure))
            await self._clock.back_off(delay)
        return await attempt()

    async def call(self, agent: AgentSpec, messages: Sequence[Message], hear: Listener) -> Reply:
        """Raises `Failure` unless the reply ends well."""
        reconnects = 1
        while True:
            reader, began = self.protocol.reader(agent), time.monotonic()
            pieces = self._pieces(self.protocol.request(agent, messages), reader)
            try:
                async with contextlib.aclosing(pieces):
                    await hear(pieces)
                return reader.reply()
            except Failure as failure:
                # Neither of these is the model's doing, so the host does not hear of them.
                reconnects -= isinstance(failure, StaleConnection)
                is_stale = isinstance(failure, StaleConnection) and reconnects >= 0
                if reader.frames or not (is_stale or self.protocol.adapt(failure)):
                    raise
            finally:
                if reader.frames:
                    elapsed = (time.monotonic() - began) * 1000
                    self._turn.fire(TurnTrigger.BILL, reader.usage, elapsed)

    async def _pieces(self, body: bytes, reader: Reader) -> AsyncGenerator[list[Piece], None]:
        async with contextlib.aclosing(self._endpoint.post(body)) as chunks:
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

    def _delay(self, failure: Failure, backoff: float) -> float:
        stated, ceiling = failure.retry_after, self._limits.longest_retry_delay
        if stated is None:
            return backoff * random.uniform(0.8, 1.2)
        if stated > ceiling:
            wait = f"The provider asks for a wait of {stated:g} s (Limits.longest_retry_delay)."
            raise Failure(failure.code, f"{wait} {failure}", retry_after=stated)
        return stated * random.uniform(1, 1.1)


async def _drain(chunks: AsyncIterator[bytes]) -> None:
    with contextlib.suppress(TimeoutError, Failure):
        async with asyncio.timeout(_TIME_TO_CLOSE):
            async for _ in chunks:
                pass
