"""Answers what the harness asks during one turn: results for host tools, leave for its own."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from turnfsm.executor.antigravity.options import Options
from turnfsm.executor.antigravity.workspace import trespass
from turnfsm.executor.driver import Driver
from turnfsm.fsm.events import ToolCallStatus
from turnfsm.fsm.tool_call import Outcome, ToolCall
from turnfsm.mapping.antigravity import sdk
from turnfsm.mapping.antigravity.builtins import BUILTINS, foreground_time
from turnfsm.mapping.antigravity.mapper import Acknowledge, Admit, Allow, StepMapper
from turnfsm.mapping.antigravity.pairing import Decline, Run
from turnfsm.mapping.results import blocked, failed, for_model

# A hook can overtake the text before its call, and nothing signals that the text is all in.
_STEPS_CATCH_UP = 0.02
_SIGNAL_OVERDUE = 1.0


class Answers:
    def __init__(
        self,
        driver: Driver,
        mapper: StepMapper,
        send: Callable[[bytes], Awaitable[None]],
        options: Options,
        scratch: Path,
    ) -> None:
        self._driver = driver
        self._mapper = mapper
        self._send = send
        self._options = options
        self._scratch = scratch
        self._unanswered: list[Run] = []

    async def take_on(self, duty: Allow | Acknowledge | Decline | Run | Admit) -> None:
        match duty:
            case Allow(request_id):
                await self._send(sdk.verdict(request_id))
            case Acknowledge(request_id):
                if self._driver.turn.state == "stopping":  # on what this very hook has shown
                    await self._send(sdk.HALT)
                await self._send(sdk.acknowledgement(request_id))
            case Decline(dispatch_id):
                await self._send(sdk.tool_error(dispatch_id, "The call was cancelled."))
            case Run():
                self._unanswered.append(duty)
                self._driver.spawn(self._run(duty))
            case Admit():
                self._driver.spawn(self._admit(duty))

    async def send_finished(self) -> None:
        """After a stop: a tool that did its work must not stand in the history as cancelled."""
        for duty in [duty for duty in self._unanswered if duty.call.via == "hook"]:
            await self._answer(duty)

    async def _run(self, duty: Run) -> None:
        await self._wait_for(duty.after)
        await self._driver.calls.run(duty.call)
        if self._driver.turn.state == "streaming":
            await self._answer(duty)

    async def _answer(self, duty: Run) -> None:
        self._unanswered.remove(duty)
        outcome = duty.call.outcome
        assert outcome
        answer = sdk.tool_result if outcome.status is ToolCallStatus.SUCCESS else sdk.tool_error
        await self._send(answer(duty.dispatch_id, for_model(outcome)))

    async def _admit(self, duty: Admit) -> None:
        await asyncio.sleep(_STEPS_CATCH_UP)
        await self._driver.until(lambda: self._driver.turn.state != "sending")
        # The harness asks ahead, but the call before may change what a path leads to.
        await self._wait_for(self._mapper.last_of_reply)
        if call := self._mapper.announce(duty):
            refusal = await self._driver.calls.admit(call, partial(self._guard, call, duty))
            if self._driver.turn.state == "streaming":
                reason = for_model(refusal) if refusal else None
                await self._send(sdk.verdict(duty.hook.request_id, reason))

    async def _wait_for(self, call: ToolCall | None) -> None:
        """Keeps a reply's calls in order, which the harness only mostly does."""
        if call is None or call.state == "completed":
            return
        if call.state in ("requested", "taken"):
            await self._driver.until(lambda: call.state != "requested")
            await _within(_SIGNAL_OVERDUE, self._driver.until(lambda: call.state != "taken"))
        if call.state == "taken" and all(duty.call is not call for duty in self._unanswered):
            return  # the harness has not dispatched it, and may be waiting for this one
        await self._driver.until(lambda: call.state not in ("taken", "approving"))
        await _within(foreground_time(call), self._driver.until(lambda: call.state != "running"))
        if call.state != "running":
            await _within(_SIGNAL_OVERDUE, self._driver.until(lambda: call.state == "completed"))

    def _guard(self, call: ToolCall, duty: Admit) -> Outcome | None:
        options = self._options
        if duty.repeats_id:
            return failed("The model used this call's id twice in a reply. The harness drops it.")
        if call.server or call.name not in BUILTINS:
            return None
        assert options.workspace
        stores = [self._scratch, *map(Path, filter(None, [options.state_dir]))]
        reason = trespass(call.name, call.args, options.workspace, stores)
        return blocked(reason) if reason else None


async def _within(seconds: float | None, wait: Awaitable[None]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await wait
