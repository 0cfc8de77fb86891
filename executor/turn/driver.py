"""Begins and ends one turn. It runs as a task of its own, so no host can stall a stop."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from functools import partial
from typing import Any

from attrs import evolve
from msgspec.structs import replace

from turnfsm.executor.callbacks import invoke
from turnfsm.executor.config import Limits
from turnfsm.executor.session import Session, Ticket
from turnfsm.executor.store.log import SessionLog
from turnfsm.executor.tools.host_tool import HostTool
from turnfsm.executor.tools.mcp.servers import TurnServers
from turnfsm.executor.turn.calls import Calls
from turnfsm.executor.turn.clock import Clock
from turnfsm.executor.turn.loop import AgentLoop
from turnfsm.executor.turn.model import Model
from turnfsm.executor.turn.port import Backend
from turnfsm.executor.turn.recorder import Recorder
from turnfsm.executor.turn.request import TurnRequest
from turnfsm.executor.turn.tasks import TurnTasks, as_failure
from turnfsm.fsm import entries
from turnfsm.fsm.causes import Cause, Failure
from turnfsm.fsm.events import ErrorCode, Event
from turnfsm.fsm.messages import Message
from turnfsm.fsm.table import Transition, Wiring
from turnfsm.fsm.turn import Turn, TurnTrigger
from turnfsm.mapping.history import transcripts
from turnfsm.mapping.text import describe

logger = logging.getLogger("turnfsm")

_TIME_TO_OPEN = 60.0  # a short `model_silence` is not meant to cover starting a process


class _Stopped(Exception):
    pass


class Driver:
    def __init__(
        self,
        turn_id: str,
        request: TurnRequest,
        session: Session,
        servers: TurnServers,
        backend: Backend,
        limits: Limits,
        hand_out: Callable[[Event], None],
        observe: Callable[[Transition], None],
    ) -> None:
        wiring = Wiring(self._on_entry, self._on_transition, request.key, turn_id)
        self.turn = Turn(wiring, backend.secrets(), request.agent.extras.secrets)
        self.request = request
        self._session = session
        self._servers = servers
        self._backend = backend
        self._limits = limits
        self._hand_out = hand_out
        self._observe = observe
        self._recorder = Recorder(hand_out, self.stop)
        self._tasks = TurnTasks(self.turn, session, self.stop)
        self._calls = Calls(self.turn, self._tasks, request, limits, self._recorder.saved)
        self._clock = Clock(limits, self.stop, self._calls.are_busy)
        self._steering = asyncio.Lock()
        self._loop: AgentLoop | None = None
        self._work: asyncio.Task[object] | None = None  # what a stop cuts short

    def stop(self, cause: Cause) -> bool:
        """False if the turn had already ended."""
        if self.turn.fire(TurnTrigger.STOP, cause) and self._work:
            self._work.cancel()
        return self.turn.is_stopping

    async def steer(self, message: Message) -> bool:
        async with self._steering:  # in the order given, however long the policy takes over each
            return await self._steer(message)

    async def _steer(self, message: Message) -> bool:
        await self._tasks.until(lambda: self.turn.has_begun)
        if self.request.policy and self.turn.is_under_way:
            verdict = self._tasks.spawn(self._denial([message], [*self.request.messages, message]))
            await asyncio.wait([verdict])
            if verdict.cancelled():
                return False
            message = replace(message, left_out="denied" if verdict.result() else "")
        steered = entries.Steered(replace(message, steers=True))
        return self.turn.fire(TurnTrigger.STEER, steered) and not message.left_out

    async def drive(self, ticket: Ticket) -> None:
        """Always ends the turn, and leaves the session fit for the next one."""
        try:
            if not ticket.done():
                await self._unless_stopped(asyncio.wait([ticket]))
            self._clock.start_turn()
            log = await self._session.load()
            await self._admit(log)
            self._clock.start_listening(at_least=_TIME_TO_OPEN)
            await self._unless_stopped(self._converse(log))
        except _Stopped:
            pass
        except Exception as error:
            self._fail(as_failure(error))
        self._clock.cancel()
        self._servers.close()
        if ticket.done():
            clean = self.turn.is_complete
            await _logging_faults(asyncio.gather(self._session.end(clean), self._tasks.cancel()))
        self.turn.halted()  # a stopped turn ends only now
        ending = await self._recorder.finish(self._end_unstored)
        if ticket.done() and not self._session.is_worth_keeping:
            await _logging_faults(self._session.release())
        self._hand_out(ending)

    async def _admit(self, log: SessionLog) -> None:
        """Puts the turn's messages in the log, unless the policy denies them."""
        request, history = self.request, log.history
        damage, log.damage = log.damage, None
        if damage and not any(message.role == "assistant" for message in request.messages):
            raise Failure(
                ErrorCode.BACKEND_UNAVAILABLE,
                f"The session's stored history is corrupt, and was set aside ({damage}). Send the "
                "whole transcript to restore it; otherwise the next turn starts with no history.",
            )
        known = history.snapshot()
        plan = transcripts.plan_turn(
            known, history.result, request.messages, whole=request.whole_transcript
        )
        if request.policy:
            verdict = self._tasks.spawn(self._denial(plan.asked, request.messages))
            await self._unless_stopped(asyncio.wait([verdict]))
            if denial := verdict.result():
                log.append(entries.Denied(transcripts.denied(known, plan.asked, request.messages)))
                await log.commit()
                raise Failure(ErrorCode.POLICY_DENIED, f"Denied by policy: {denial}")
        self._recorder.log = log
        self.turn.fire(TurnTrigger.SEND, entries.Began(str(self.turn.wiring.turn), plan.changes))

    async def _denial(self, asked: Sequence[Message], messages: Sequence[Message]) -> object:
        assert self.request.policy
        try:
            return await invoke(self.request.policy, self.request.for_policy(asked, messages))
        except BaseException as error:
            return f"the policy failed: {describe(error)}"

    async def _converse(self, log: SessionLog) -> None:
        agent, backend, limits = self.request.agent, self._backend, self._limits
        fallbacks = [partial(backend.endpoint, name) for name in self.request.fallback_models]
        endpoint = await backend.endpoint(agent.model)
        model = Model(endpoint, fallbacks, self.turn, self._clock, limits)
        conversation = await self._session.begin()
        self._clock.start_listening()
        self._loop = AgentLoop(
            agent,
            self._tools,
            log.history,
            model,
            backend,
            conversation,
            self._calls,
            self._tasks,
            limits,
        )
        with conversation.attend():
            await self._loop.run()

    async def _tools(self) -> Mapping[str, HostTool]:
        own = self.request.tools
        return own | await self._clock.excusing(self._servers.tools(own)) if self._servers else own

    async def _unless_stopped(self, work: Coroutine[Any, Any, object]) -> None:
        if self.turn.is_stopping:
            work.close()
            raise _Stopped
        task = self._work = asyncio.create_task(work)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()
        if self.turn.is_stopping:
            raise _Stopped

    def _fail(self, failure: Failure) -> None:
        if self.turn.is_stopping:  # the first cause stands
            return
        self.turn.halted(failure)
        if failure.rejected and self._loop:
            for change in self._loop.after_rejection(failure):
                self._recorder.record(change)

    def _end_unstored(self, failure: Failure) -> None:
        """The machine has reached an ending that the log lacks, so a new one gives the real one."""
        stand_in = Turn(evolve(self.turn.wiring, emit=self._recorder.record))
        stand_in.usage = self.turn.usage
        stand_in.halted(failure)

    def _on_entry(self, entry: entries.Entry, event: Event | None) -> None:
        self._recorder.record(entry, event)
        self._tasks.recheck()

    def _on_transition(self, move: Transition) -> None:
        self._clock.sign_of_life()
        self._observe(move)
        if move.call_id:
            self._calls.on_progress(self.turn.calls[move.call_id])
        self._tasks.recheck()


async def _logging_faults(tidying: Awaitable[object]) -> None:
    try:
        await tidying
    except Exception:
        logger.exception("A session could not be put in order after a turn.")
