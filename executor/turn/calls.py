"""Admitting and running one turn's tool calls."""

import asyncio
import json
from collections.abc import Awaitable, Callable

from turnfsm.executor.callbacks import invoke
from turnfsm.executor.config import Limits
from turnfsm.executor.turn.port import Guard
from turnfsm.executor.turn.request import TurnRequest
from turnfsm.executor.turn.tasks import TurnTasks
from turnfsm.fsm.tool_call import CallTrigger, Outcome, ToolCall
from turnfsm.fsm.turn import Turn
from turnfsm.mapping.results import blocked, classify, failed
from turnfsm.mapping.text import describe


class Calls:
    def __init__(
        self,
        turn: Turn,
        tasks: TurnTasks,
        request: TurnRequest,
        limits: Limits,
        saved: Callable[[], Awaitable[None]],
    ) -> None:
        self.turn = turn
        self._tasks = tasks
        self._request = request
        self._limits = limits
        self._saved = saved
        self._attended: dict[str, asyncio.Task[None]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def are_busy(self) -> bool:
        """Whether the turn is waiting for the host or for a tool, not for the model."""
        return bool(self._attended)

    async def run(self, call: ToolCall, fault: str | None) -> None:
        """Runs a host tool. `fault` says what is wrong with the call's arguments, if anything."""
        self._attended[call.call_id] = self._tasks.spawn(self._run(call, fault), call)
        await self._tasks.until(lambda: call.is_complete)

    async def admit(self, call: ToolCall, guard: Guard) -> Outcome | None:
        self._attended[call.call_id] = self._tasks.spawn(self._admit(call, guard), call)
        await self._tasks.until(lambda: call.has_started or call.is_complete)
        return call.outcome

    def on_progress(self, call: ToolCall) -> None:
        """Once an outcome is known, the call's work is over, or no longer wanted."""
        if not call.has_outcome:
            return
        if timer := self._timers.pop(call.call_id, None):
            timer.cancel()
        task = self._attended.pop(call.call_id, None)
        if task and task is not asyncio.current_task() and not task.cancelling():
            task.cancel()

    async def _run(self, call: ToolCall, fault: str | None) -> None:
        await self._tasks.until(lambda: not call.awaits_host)
        if fault or (tool := self._request.tools.get(call.name)) is None:
            call.fire(
                CallTrigger.RESOLVE, failed(fault or f"There is no tool named {call.name!r}.")
            )
            return
        try:
            run_tool = tool.bind(tool.checker.check(json.loads(call.arguments)))
        except Exception as error:  # a schema's $ref or pattern, or a host's validator, can raise
            call.fire(CallTrigger.RESOLVE, failed(f"Invalid arguments for {call.name}: {error}"))
            return
        if await self._approved(call) and await self._start(call):
            try:
                outcome = classify(await run_tool(), self._limits.tool_result_size)
            except BaseException as error:  # even SystemExit, or a stray CancelledError
                outcome = failed(describe(error))
            call.fire(CallTrigger.RESOLVE, outcome)

    async def _admit(self, call: ToolCall, guard: Guard) -> None:
        await self._tasks.until(lambda: not call.awaits_host)
        refusal = await asyncio.to_thread(guard)
        if not refusal and self._request.approver and await self._approved(call):
            refusal = await asyncio.to_thread(guard)  # again, as the approver may have taken long
        if refusal:
            call.fire(CallTrigger.RESOLVE, refusal)
        await self._start(call)

    async def _approved(self, call: ToolCall) -> bool:
        approver = self._request.approver
        if approver is None:
            return True
        if not call.fire(CallTrigger.ASK):
            return False
        try:
            if await invoke(approver, call.name, json.loads(call.arguments)) is True:
                return True
            reason = "The user did not approve this call."
        except BaseException as error:
            reason = f"The call was not approved, as the approver failed: {describe(error)}"
        call.fire(CallTrigger.RESOLVE, blocked(reason))
        return False

    async def _start(self, call: ToolCall) -> bool:
        if call.fire(CallTrigger.ALLOW):
            await self._saved()
        started = call.fire(CallTrigger.START)
        if started and (limit := self._limits.tool):
            late = failed(f"The tool timed out after {limit:g} s (Limits.tool).")
            self._timers[call.call_id] = asyncio.get_running_loop().call_later(
                limit, call.fire, CallTrigger.RESOLVE, late
            )
        return started
