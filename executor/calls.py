"""Admitting and running one turn's tool calls."""

import asyncio
import copy
from collections.abc import Callable
from typing import TYPE_CHECKING

from turnfsm.executor.callbacks import invoke
from turnfsm.executor.config import Limits
from turnfsm.executor.request import Request
from turnfsm.fsm.tool_call import Outcome, ToolCall
from turnfsm.mapping.results import blocked, classify, failed
from turnfsm.mapping.text import describe

if TYPE_CHECKING:
    from turnfsm.executor.driver import Driver

Guard = Callable[[], Outcome | None]


class Calls:
    def __init__(
        self, driver: "Driver", request: Request, limits: Limits, largest_integer: int | None
    ) -> None:
        self._driver = driver
        self._request = request
        self._limits = limits
        self._largest_integer = largest_integer
        self._attended: dict[str, asyncio.Task[None]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def are_busy(self) -> bool:
        """Whether the turn is waiting for the host or for a tool, not for the model."""
        calls = self._driver.turn.calls.values()
        return bool(self._attended) or any(call.state == "requested" for call in calls)

    async def run(self, call: ToolCall) -> Outcome:
        """Runs a host tool, and returns what the model is to be told."""
        self._attended[call.call_id] = self._driver.spawn(self._run(call), call)
        await self._driver.until(lambda: call.state == "completed")
        assert call.outcome
        return call.outcome

    async def admit(self, call: ToolCall, guard: Guard) -> Outcome | None:
        """Decides on a call that the SDK will run. Returns the refusal, if there is one."""
        self._attended[call.call_id] = self._driver.spawn(self._admit(call, guard), call)
        await self._driver.until(lambda: call.state in ("running", "completed"))
        return call.outcome

    def on_outcome(self, call_id: str) -> None:
        """The call's work is over, or no longer wanted."""
        if timer := self._timers.pop(call_id, None):
            timer.cancel()
        task = self._attended.pop(call_id, None)
        if task and task is not asyncio.current_task() and not task.cancelling():
            task.cancel()

    async def _run(self, call: ToolCall) -> None:
        await self._taken(call)
        if (tool := self._request.tools.get(call.name)) is None:
            call.fire("resolve", failed(f"There is no tool named {call.name!r}."))
            return
        try:
            run_tool = tool.bind(tool.checker.check(call.args, self._largest_integer))
        except Exception as error:  # a schema's $ref or pattern, or a host's validator, can raise
            call.fire("resolve", failed(f"Invalid arguments for {call.name}: {error}"))
            return
        if await self._approved(call) and self._start(call):
            try:
                outcome = classify(await run_tool(), self._limits.tool_result_size)
            except BaseException as error:  # even SystemExit, or a stray CancelledError
                outcome = failed(describe(error))
            call.fire("resolve", outcome)

    async def _admit(self, call: ToolCall, guard: Guard) -> None:
        await self._taken(call)
        # The guard looks again after the approver, who may have taken long.
        refusal = await asyncio.to_thread(guard)
        if not refusal and await self._approved(call):
            refusal = await asyncio.to_thread(guard)
        if refusal:
            call.fire("resolve", refusal)
        self._start(call)

    async def _taken(self, call: ToolCall) -> None:
        await self._driver.until(lambda: call.state != "requested")

    async def _approved(self, call: ToolCall) -> bool:
        approver = self._request.approver
        if approver is None:
            return True
        if not call.fire("ask"):
            return False
        try:
            if await invoke(approver, call.name, copy.deepcopy(call.args)) is True:
                return True
            reason = "The user did not approve this call."
        except BaseException as error:
            reason = f"The call was not approved, as the approver failed: {describe(error)}"
        call.fire("resolve", blocked(reason))
        return False

    def _start(self, call: ToolCall) -> bool:
        started = call.fire("start")
        if started and (limit := self._limits.tool):
            late = failed(f"The tool timed out after {limit:g} s (Limits.tool).")
            timer = asyncio.get_running_loop().call_later(limit, call.fire, "resolve", late)
            self._timers[call.call_id] = timer
        return started
