"""The tasks that work for one turn, and how they wait on its machines."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

import msgspec

from turnfsm.executor.callbacks import SCOPE, CurrentCall, Scope
from turnfsm.executor.tasks import Tasks
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ErrorCode, Usage
from turnfsm.fsm.tool_call import CallTrigger, ToolCall
from turnfsm.fsm.turn import Turn, TurnTrigger
from turnfsm.mapping.results import as_json
from turnfsm.mapping.text import describe

T = TypeVar("T")
logger = logging.getLogger("turnfsm")

_GRACE = 1.0  # seconds for a cancelled callback's own clean-up


class TurnTasks:
    def __init__(self, turn: Turn, session: object, stop: Callable[[Failure], object]) -> None:
        self._turn = turn
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._session = session
        self._stop = stop
        self._tasks = Tasks()
        self._waiters: dict[asyncio.Future[None], Callable[[], object]] = {}

    def spawn(self, work: Coroutine[Any, Any, T], call: ToolCall | None = None) -> asyncio.Task[T]:
        """Runs the host's code. If `work` raises, the turn stops."""
        outer, key = SCOPE.get(), self._turn.wiring.session
        current = CurrentCall(key, None)
        if call:
            progress = partial(self._progress, call)
            current = CurrentCall(key, call.call_id, call.server, progress, self._charge)
        token = SCOPE.set(Scope(current, self._session, lambda: not task.done(), outer))
        task = self._tasks.start(work)
        SCOPE.reset(token)
        task.add_done_callback(self._on_done)
        return task

    async def until(self, holds: Callable[[], object]) -> None:
        while not holds():
            woken: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._waiters[woken] = holds
            try:
                await woken
            finally:
                del self._waiters[woken]

    def recheck(self) -> None:
        for woken, holds in self._waiters.items():
            if not woken.done() and holds():
                woken.set_result(None)

    async def cancel(self) -> None:
        self._tasks.cancel()
        await self._tasks.wait(_GRACE)
        for task in self._tasks:  # their grace is over
            task.cancel()

    def _progress(self, call: ToolCall, value: Any) -> None:
        self._on_the_loop(call.fire, CallTrigger.PROGRESS, as_json(value))

    def _charge(self, usage: Usage) -> None:
        self._on_the_loop(self._turn.fire, TurnTrigger.CHARGE, msgspec.convert(usage, Usage))

    def _on_the_loop(self, function: Callable[..., object], *args: object) -> None:
        if threading.get_ident() == self._thread:
            function(*args)
        elif not self._loop.is_closed():
            self._loop.call_soon_threadsafe(function, *args)

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._stop(as_failure(error))


def as_failure(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    logger.error("A turn failed on a bug in turnfsm.", exc_info=error)
    return Failure(ErrorCode.INTERNAL_ERROR, describe(error))
