"""Admitting and running one turn's tool calls."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable

from turnfsm.executor.callbacks import invoke
from turnfsm.executor.config import Limits
from turnfsm.executor.tools.host_tool import HostTool, NeedsApproval, Runner
from turnfsm.executor.tools.options import Approve, Deny
from turnfsm.executor.turn.port import Guard
from turnfsm.executor.turn.request import TurnRequest
from turnfsm.executor.turn.tasks import TurnTasks
from turnfsm.fsm.tool_call import CallTrigger, Outcome, ToolCall
from turnfsm.fsm.turn import Turn
from turnfsm.mapping.arguments import parse_arguments
from turnfsm.mapping.data import to_json
from turnfsm.mapping.results import blocked, failed, without_credentials
from turnfsm.mapping.text import describe

logger = logging.getLogger("turnfsm")


class _Refused(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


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

    async def run(self, call: ToolCall, tool: HostTool | None, fault: str | None) -> None:
        """Runs a host tool. `fault` says what is wrong with the call's arguments, if anything."""
        self._attended[call.call_id] = self._tasks.spawn(self._run(call, tool, fault), call)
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

    async def _run(self, call: ToolCall, tool: HostTool | None, fault: str | None) -> None:
        await self._tasks.until(lambda: not call.awaits_host)
        try:
            if fault or tool is None:
                raise _Refused(failed(fault or f"There is no tool named {call.name!r}."))
            run_tool = _bind(tool, call.arguments)
            if edited := await self._approval(call, tool.needs_approval):
                run_tool = _bind(tool, edited, "The approver gave invalid arguments")
        except _Refused as refused:
            call.fire(CallTrigger.RESOLVE, refused.outcome)
            return
        if await self._start(call, edited, tool.timeout):
            try:
                outcome = await run_tool()
            except BaseException as error:  # even SystemExit, or a stray CancelledError
                if call.is_complete and isinstance(error, asyncio.CancelledError):
                    return
                outcome = failed(self._told_of(call, error))
            call.fire(CallTrigger.RESOLVE, outcome)

    async def _admit(self, call: ToolCall, guard: Guard) -> None:
        await self._tasks.until(lambda: not call.awaits_host)
        edited = None
        try:
            refusal = await asyncio.to_thread(guard, call.arguments)
            if not refusal and self._request.approver:
                edited = await self._approval(call, None)
                # Again, as the approver may have taken long.
                refusal = await asyncio.to_thread(guard, edited or call.arguments)
        except _Refused as refused:
            refusal = refused.outcome
        if refusal:
            call.fire(CallTrigger.RESOLVE, refusal)
        await self._start(call, edited, None)

    async def _approval(self, call: ToolCall, is_needed: NeedsApproval) -> str | None:
        """Returns the approver's own arguments, if it gave any, or raises `_Refused`."""
        approver = self._request.approver
        if approver is None or is_needed is False or not call.fire(CallTrigger.ASK):
            return None
        try:
            if callable(is_needed) and await invoke(is_needed, json.loads(call.arguments)) is False:
                return None
            answer = await invoke(approver, call.name, json.loads(call.arguments))
            if isinstance(answer, Approve) and answer.args is not None:
                edited = parse_arguments(to_json(answer.args, strict=True))
                return None if json.loads(edited) == json.loads(call.arguments) else edited
        except BaseException as error:
            why = without_credentials(describe(error))
            reason = f"The call was not approved, as the approver failed: {why}"
            raise _Refused(blocked(reason)) from None
        if answer is True or isinstance(answer, Approve):
            return None
        why = str(answer.reason) if isinstance(answer, Deny) else ""
        raise _Refused(blocked(f"The user did not approve this call. {why}".strip()))

    async def _start(self, call: ToolCall, edited: str | None, timeout: float | None) -> bool:
        if call.fire(CallTrigger.ALLOW, edited):
            await self._saved()
        started = call.fire(CallTrigger.START)
        if started and (limit := timeout or self._limits.tool):
            source = "Tool.timeout" if timeout else "Limits.tool"
            late = failed(f"The tool timed out after {limit:g} s ({source}).")
            self._timers[call.call_id] = asyncio.get_running_loop().call_later(
                limit, call.fire, CallTrigger.RESOLVE, late
            )
        return started

    def _told_of(self, call: ToolCall, error: BaseException) -> str:
        logger.warning("The tool %r raised, in call %s.", call.name, call.call_id, exc_info=error)
        told = describe(error)
        if choose := self._request.on_tool_error:
            try:
                chosen: object = choose(call.name, error)
                if not isinstance(chosen, str | None):
                    raise TypeError(f"It must return a string or None, not {chosen!r}.")
                told = chosen or told
            except Exception:
                logger.exception("on_tool_error failed.")
                told = "The tool failed."  # the host may have meant to hide its text
        return without_credentials(told)


def _bind(tool: HostTool, arguments: str, fault: str = "Invalid arguments") -> Runner:
    try:
        return tool.bind(json.loads(arguments))
    except Exception as error:  # a host's validator can raise anything
        raise _Refused(failed(without_credentials(f"{fault} for {tool.name}: {error}"))) from None
