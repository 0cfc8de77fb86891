"""Drives one turn on any back end. It runs as a task of its own, so no host can stall a stop."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from turnfsm.executor.backend import Backend
from turnfsm.executor.callbacks import SCOPE, CurrentCall, Scope, invoke
from turnfsm.executor.calls import Calls
from turnfsm.executor.clock import Clock
from turnfsm.executor.config import Limits
from turnfsm.executor.request import Request
from turnfsm.executor.session import Session, Ticket
from turnfsm.executor.tasks import Tasks, uninterrupted
from turnfsm.fsm.events import RETRYABLE, ErrorCode, Event, TextChunk, ToolCallComplete
from turnfsm.fsm.table import Transition, Wiring
from turnfsm.fsm.tool_call import ToolCall
from turnfsm.fsm.turn import Cancel, Failure, Turn
from turnfsm.mapping import history, refusals
from turnfsm.mapping.messages import Message
from turnfsm.mapping.record import TurnResult
from turnfsm.mapping.text import describe
from turnfsm.mapping.transcript import TurnNotes

T = TypeVar("T")
logger = logging.getLogger("turnfsm")

_TIME_TO_OPEN = 60.0  # a short `model_silence` is not meant to cover starting a process
_GRACE = 1.0  # seconds for a cancelled callback's own clean-up


class _Stopped(Exception):
    pass


class Driver:
    def __init__(
        self, request: Request, session: Session, backend: Backend, limits: Limits, host: Wiring
    ) -> None:
        wiring = Wiring(self._on_event, self._on_transition, host.session, host.turn)
        model_calls = request.setup.settings.max_turns or limits.model_calls
        self.turn = Turn(wiring, model_calls, backend.secrets())
        self.calls = Calls(self, request, limits, backend.largest_integer)
        self.clock = Clock(limits, self.stop, self.calls.are_busy)
        self.session = session
        self.request = request
        self._host = host
        self._limits = limits
        self._notes = TurnNotes()
        self._tasks = Tasks()
        self._work: asyncio.Task[object] | None = None  # what a stop cuts short
        self._watchers: dict[asyncio.Future[None], Callable[[], object]] = {}

    def stop(self, cause: Cancel | Failure) -> bool:
        """False if the turn had already ended."""
        self.turn.fire("stop", cause)
        return self.turn.state == "stopping"

    async def steer(self, message: Message) -> bool:
        await self.until(lambda: self.turn.state not in ("idle", "sending"))
        if self.request.policy and self.turn.state == "streaming":
            verdict = self.spawn(self._denial([message], [*self.request.messages, message]))
            await asyncio.wait([verdict])
            if verdict.cancelled() or verdict.result():
                return False
        conversation = self.session.conversation
        if self.turn.state != "streaming" or conversation is None:
            return False
        self._notes.steers_unheard.append(message)
        accepted = await conversation.steer(message)
        if not accepted:
            self._notes.steers_unheard.remove(message)
        return accepted

    def spawn(self, work: Coroutine[Any, Any, T], call: ToolCall | None = None) -> asyncio.Task[T]:
        """Runs work on behalf of this turn, which cancels it on a stop and at the end."""
        outer = SCOPE.get()
        key = self.request.key
        current = CurrentCall(key, call.call_id, call.server) if call else CurrentCall(key, None)
        token = SCOPE.set(Scope(current, self.session, lambda: not task.done(), outer))
        task = self._tasks.start(work)
        SCOPE.reset(token)
        task.add_done_callback(self._on_task_done)
        return task

    async def until(self, holds: Callable[[], object]) -> None:
        """Waits for a condition on the states of this turn's machines."""
        while not holds():
            woken: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._watchers[woken] = holds
            try:
                await woken
            finally:
                del self._watchers[woken]

    async def retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Retries a model call, for a back end that does not do so itself."""
        for backoff in (self._limits.first_backoff * 2**n for n in range(self._limits.retries)):
            try:
                return await attempt()
            except Failure as failure:
                if failure.code not in RETRYABLE:
                    raise
                self.turn.retry(str(failure))
            await asyncio.sleep(backoff * random.uniform(0.8, 1.2))
        return await attempt()

    async def drive(self, ticket: Ticket) -> None:
        """Always ends the turn, and leaves the session fit for the next one."""
        admitted, failure = False, None
        try:
            if not ticket.done():
                await self._unless_stopped(asyncio.wait([ticket]))
            self.clock.start_turn()
            await self._admit()
            admitted = True
            self.clock.start_listening(at_least=_TIME_TO_OPEN)
            await self._unless_stopped(self._converse())
        except _Stopped:
            pass
        except Exception as error:
            failure = as_failure(error)
        self.clock.cancel()
        if self.turn.state != "stopping":  # so the back end came to rest by itself
            self.turn.halted(failure)
        self._tasks.cancel()
        try:
            if ticket.done():
                await self._tidy_session(admitted)
        except Exception:
            logger.exception("A session could not be put in order after a turn.")
        finally:
            self.turn.halted()  # a stopped turn that never had the session, or could not tidy it

    async def _admit(self) -> None:
        """Puts the turn's messages on record, unless the policy denies them."""
        session, request = self.session, self.request
        files = await session.load()
        aside, files.set_aside = files.set_aside, None
        if aside and all(message.role != "assistant" for message in request.messages):
            raise Failure(
                ErrorCode.BACKEND_UNAVAILABLE,
                f"The session's stored history is corrupt, and was set aside in {aside}. Send the "
                "whole transcript to restore it; otherwise the next turn starts with no history.",
            )
        change = history.begin_turn(session.record, request.messages)
        asked = history.new_messages(session.record, change)
        if request.policy and (denial := await self._ask_policy(asked)):
            await session.save(refusals.deny_turn(session.record, change))
            raise Failure(ErrorCode.POLICY_DENIED, f"Denied by policy: {denial}")
        await session.save(change)

    async def _ask_policy(self, asked: list[Message]) -> object:
        verdict = self.spawn(self._denial(asked, self.request.messages))
        await self._unless_stopped(asyncio.wait([verdict]))
        return verdict.result()

    async def _denial(self, asked: list[Message], messages: list[Message]) -> object:
        assert self.request.policy
        try:
            return await invoke(self.request.policy, self.request.for_policy(asked, messages))
        except BaseException as error:
            return f"the policy failed: {describe(error)}"

    async def _converse(self) -> None:
        try:
            await self._send()
        except Failure as failure:
            if self.turn.state != "sending" or failure.code != ErrorCode.CONNECTION_ERROR:
                raise
            # A conversation that died while idle is no fault of this turn.
            await uninterrupted(self.session.end(clean=False))
            await self._send()

    async def _send(self) -> None:
        conversation, prompt = await self.session.begin(self.request.setup)
        self.turn.fire("send")
        self.clock.start_listening()
        await conversation.run(prompt, self)

    async def _unless_stopped(self, work: Coroutine[Any, Any, object]) -> None:
        if self.turn.state == "stopping":
            work.close()
            raise _Stopped
        task = self._work = asyncio.create_task(work)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()
        if self.turn.state == "stopping":
            raise _Stopped

    async def _tidy_session(self, admitted: bool) -> None:
        session, clean = self.session, self.turn.state == "complete"
        try:
            await asyncio.gather(session.end(clean=clean), self._tasks.wait(_GRACE))
            for task in self._tasks:  # their grace is over
                task.cancel()
            self.turn.halted()  # a stopped turn ends only now
            if admitted:
                await self._record_end()
        finally:
            if session.key is None or session.machine.state == "closed":
                await session.release(erase=session.key is None)

    async def _record_end(self) -> None:
        record, cause = self.session.record, self.turn.cause
        result: TurnResult = "cancelled" if self.turn.state == "cancelled" else "failed"
        if self.turn.state == "complete":
            result = "paused" if self.turn.continue_turn else "complete"
        await self.session.save(*self._notes.changes(record, result))
        if isinstance(cause, Failure) and cause.rejected:
            unsent = len(self._notes.steers_unheard)
            await self.session.save(refusals.reject_turn(record, str(cause), unsent=unsent))

    def _on_event(self, event: Event) -> None:
        if isinstance(event, TextChunk):
            self._notes.note_text(event.text)
        elif isinstance(event, ToolCallComplete):
            self._notes.note_call(self.turn.calls[event.metadata["call_id"]])
        self._host.emit(event)

    def _on_transition(self, move: Transition) -> None:
        self.clock.sign_of_life()
        self._host.observe(move)
        if move.source == move.destination:
            if move.trigger == "heard":
                self._notes.note_steer_heard()
            return
        if move.call_id and move.destination in ("hook_seen", "step_seen", "completed"):
            self.calls.on_outcome(move.call_id)
        elif move.destination == "stopping" and self._work:
            self._work.cancel()
        for woken, holds in self._watchers.items():
            if not woken.done() and holds():
                woken.set_result(None)

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self.stop(as_failure(error))


def as_failure(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    logger.error("A turn failed on a bug in turnfsm.", exc_info=error)
    return Failure(ErrorCode.INTERNAL_ERROR, describe(error))
