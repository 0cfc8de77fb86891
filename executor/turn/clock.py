"""One turn's time limits."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from turnfsm.executor.config import Limits
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ErrorCode

T = TypeVar("T")


class Clock:
    def __init__(
        self, limits: Limits, stop: Callable[[Failure], object], is_excused: Callable[[], bool]
    ) -> None:
        self._limits = limits
        self._stop = stop
        self._is_excused = is_excused
        self._loop = asyncio.get_running_loop()
        self._last_sign = 0.0
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def start_turn(self) -> None:
        if limit := self._limits.turn:
            late = Failure(ErrorCode.TIMEOUT, f"The turn took over {limit:g} s (Limits.turn).")
            self._timers["turn"] = self._loop.call_later(limit, self._stop, late)

    def start_listening(self, at_least: float = 0) -> None:
        self.sign_of_life()
        if timer := self._timers.get("silence"):
            timer.cancel()
        if limit := self._limits.model_silence:
            self._check_silence(max(limit, at_least))

    def sign_of_life(self) -> None:
        self._last_sign = self._loop.time()

    async def back_off(self, seconds: float) -> None:
        await self.excusing(asyncio.sleep(seconds))

    async def excusing(self, wait: Awaitable[T]) -> T:
        """A wait of our own, which is no silence of the model's."""
        if timer := self._timers.pop("silence", None):
            timer.cancel()
        result = await wait
        self.start_listening()
        return result

    def cancel(self) -> None:
        for timer in self._timers.values():
            timer.cancel()

    def _check_silence(self, limit: float) -> None:
        # One timer that looks back is cheaper than a new one for each chunk.
        if self._is_excused():
            self.sign_of_life()
        deadline = self._last_sign + limit
        if self._loop.time() < deadline:
            self._timers["silence"] = self._loop.call_at(deadline, self._check_silence, limit)
        else:
            message = f"The model was silent for {limit:g} s (Limits.model_silence)."
            self._stop(Failure(ErrorCode.TIMEOUT, message))
