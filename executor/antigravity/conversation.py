"""One conversation: a WebSocket to a harness process."""

import asyncio
import contextlib
from functools import partial
from pathlib import Path

from google.antigravity.types import UsageMetadata
from websockets.asyncio.client import ClientConnection
from websockets.protocol import State

from turnfsm.executor.antigravity.harness import SOCKET_ERRORS, Harness
from turnfsm.executor.antigravity.options import Options, model_of
from turnfsm.executor.antigravity.pool import Pool
from turnfsm.executor.antigravity.workspace import kill_commands, trespass
from turnfsm.executor.driver import Driver
from turnfsm.fsm.events import ErrorCode, ToolCallStatus
from turnfsm.fsm.tool_call import Outcome, ToolCall
from turnfsm.fsm.turn import Failure
from turnfsm.mapping.antigravity import sdk
from turnfsm.mapping.antigravity.builtins import BUILTINS, foreground_time
from turnfsm.mapping.antigravity.mapper import Acknowledge, Admit, Allow, Rest, Run, StepMapper
from turnfsm.mapping.antigravity.prompt import render
from turnfsm.mapping.antigravity.signals import Idle
from turnfsm.mapping.messages import Message
from turnfsm.mapping.record import Prompt
from turnfsm.mapping.results import blocked, failed, for_model

# A hook can overtake the text before its call, and nothing signals that the text is all in.
_STEPS_CATCH_UP = 0.02
_HALT_AGAIN = 0.1  # a halt that overtakes its prompt is lost


class HarnessConversation:
    def __init__(self, conversation_id: str, harness: Harness, pool: Pool, options: Options):
        self.id = conversation_id
        self.prompts_held = 0
        self._harness = harness
        self._pool = pool
        self._options = options
        self._socket: ClientConnection | None = None
        self._spent = UsageMetadata()
        self._mapper: StepMapper | None = None  # of the turn that the harness is working on

    async def start(self, opening: bytes) -> None:
        self._socket = await self._harness.connect()
        await self._socket.send(opening, text=True)
        self.prompts_held, self._spent = sdk.parse_opened(await self._socket.recv(decode=False))

    def is_alive(self) -> bool:
        return self._harness.alive and bool(self._socket and self._socket.state is State.OPEN)

    async def run(self, prompt: Prompt, driver: Driver) -> None:
        assert self._socket
        setup = driver.request.setup
        harness_tools = self._options.harness_tools(setup)
        mapper = self._mapper = StepMapper(driver.turn, model_of(setup), harness_tools, self._spent)
        await self._prompt(prompt)
        while True:
            try:
                signal = sdk.parse(await self._socket.recv(decode=False))
            except SOCKET_ERRORS:
                message = "The harness process died, or froze and was killed. The history is kept."
                raise Failure(ErrorCode.CONNECTION_ERROR, message) from None
            match signal and mapper.feed(signal):
                case None:
                    pass
                case Allow(request_id):
                    await self._send(sdk.verdict(request_id))
                case Acknowledge(request_id):
                    await self._send(sdk.acknowledgement(request_id))
                case Run() as duty:
                    driver.spawn(self._run_tool(duty, driver))
                case Admit() as duty:
                    driver.spawn(self._admit(duty, mapper, driver))
                case Rest(failure):
                    self._mapper, self._spent = None, mapper.spent
                    if failure:
                        raise failure
                    return

    async def steer(self, message: Message) -> bool:
        if self._mapper is None:
            return False
        self._mapper.echoes_due += 1
        await self._prompt(Prompt((), (message,)))
        return True

    async def halt(self) -> None:
        mapper, self._mapper = self._mapper, None
        if self._socket is None:
            return
        with self._harness.hurried():
            if mapper:
                with contextlib.suppress(*SOCKET_ERRORS):
                    await self._drain(self._socket, mapper)
            await self._hang_up(self._socket)
        self._socket = None
        if "run_command" in self._options.builtin_tools or self._options.mcp_servers:
            await asyncio.to_thread(kill_commands, self.id)

    async def close(self, *, linger: bool = True) -> None:
        try:
            await self.halt()
        finally:
            await self._pool.release(self._harness, linger=linger)

    async def _drain(self, socket: ClientConnection, mapper: StepMapper) -> None:
        """Halts the harness, and reads on to learn what the turn has cost."""
        loop = asyncio.get_running_loop()
        while True:
            await self._send(sdk.HALT)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(loop.time() + _HALT_AGAIN):
                    while not isinstance(
                        signal := sdk.parse(await socket.recv(decode=False)), Idle
                    ):
                        if isinstance(signal, UsageMetadata):
                            mapper.feed(signal)
                    return

    async def _hang_up(self, socket: ClientConnection) -> None:
        """Returns when the harness has let go of the conversation's files."""
        closing = asyncio.create_task(socket.close())
        with contextlib.suppress(*SOCKET_ERRORS):
            async for _ in socket:  # unread frames would hold up the close
                pass
        await closing

    async def _prompt(self, prompt: Prompt) -> None:
        self.prompts_held += 1
        await self._send(sdk.user_input(*render(prompt)))

    async def _send(self, frame: bytes) -> None:
        with contextlib.suppress(*SOCKET_ERRORS):  # the reader will report it
            if self._socket:
                await self._socket.send(frame, text=True)

    async def _run_tool(self, duty: Run, driver: Driver) -> None:
        outcome = await driver.calls.run(duty.call)
        if driver.turn.state == "streaming":
            answer = sdk.tool_result if outcome.status is ToolCallStatus.SUCCESS else sdk.tool_error
            await self._send(answer(duty.dispatch_id, for_model(outcome)))

    async def _admit(self, duty: Admit, mapper: StepMapper, driver: Driver) -> None:
        await asyncio.sleep(_STEPS_CATCH_UP)
        await driver.until(lambda: driver.turn.state != "sending")
        if not duty.first_of_reply and driver.turn.calls:
            # The harness asks ahead, but the call before may change what a path leads to.
            await _out_of_the_way(next(reversed(driver.turn.calls.values())), driver)
        if call := mapper.announce(duty):
            refusal = await driver.calls.admit(call, partial(self._guard, call, duty))
            if driver.turn.state == "streaming":
                reason = for_model(refusal) if refusal else None
                await self._send(sdk.verdict(duty.hook.request_id, reason))

    def _guard(self, call: ToolCall, duty: Admit) -> Outcome | None:
        options = self._options
        if duty.repeats_id:
            return failed("The model used this call's id twice in a reply. The harness drops it.")
        if call.server or call.name not in BUILTINS:
            return None
        assert options.workspace
        stores = [self._harness.place.scratch, *map(Path, filter(None, [options.state_dir]))]
        reason = trespass(call.name, call.args, options.workspace, stores)
        return blocked(reason) if reason else None


async def _out_of_the_way(call: ToolCall, driver: Driver) -> None:
    await driver.until(lambda: call.state not in ("requested", "taken", "approving"))
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(foreground_time(call.name, call.args)):
            await driver.until(lambda: call.state != "running")
