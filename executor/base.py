"""The host's side of an executor, the same for every back end."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

from turnfsm.executor.callbacks import (
    Approver,
    OnToolError,
    Policy,
    PolicyRequest,
    ToolExecutor,
    invoke,
    is_awaited_by,
)
from turnfsm.executor.config import ExecutorConfig, Limits
from turnfsm.executor.histories import Histories
from turnfsm.executor.scratch import Scratch
from turnfsm.executor.session import Session
from turnfsm.executor.sessions import Sessions
from turnfsm.executor.store.records import SessionInfo
from turnfsm.executor.store.store import Store
from turnfsm.executor.tasks import Tasks
from turnfsm.executor.tools.mcp.servers import Servers
from turnfsm.executor.tools.options import Approve, Deny
from turnfsm.executor.tools.parsing import HostTools, is_slow_to_parse, parse_tools
from turnfsm.executor.turn.driver import Driver
from turnfsm.executor.turn.port import Backend
from turnfsm.executor.turn.request import TurnRequest, agent_for, model_names
from turnfsm.executor.turn.tasks import as_failure
from turnfsm.fsm.causes import Cancel, Failure
from turnfsm.fsm.events import Ending, ErrorCode, Event, ToolCallRequest
from turnfsm.fsm.table import Transition, Wiring
from turnfsm.fsm.tool_call import CallTrigger
from turnfsm.fsm.turn import Turn
from turnfsm.mapping.errors import invalid
from turnfsm.mapping.history.export import export
from turnfsm.mapping.mcp.servers import McpServers
from turnfsm.mapping.messages import HostMessages, parse_messages, session_key, with_system_messages

logger = logging.getLogger("turnfsm")


class Executor:
    """Runs turns. A subclass supplies the back end, and nothing else."""

    def __init__(
        self,
        backend: Backend,
        *,
        model: str | None,
        fallback_models: Sequence[str],
        tool_executor: ToolExecutor | None,
        approver: Approver | None,
        policy: Policy | None,
        on_tool_error: OnToolError | None,
        mcp_servers: McpServers | None,
        state_dir: str | os.PathLike[str] | None,
        limits: Limits,
        on_transition: Callable[[Transition], object] | None,
    ) -> None:
        self._backend = backend
        self._model = model
        self._fallback_models = fallback_models
        self._tool_executor = tool_executor
        self._approver = approver
        self._policy = policy
        self._on_tool_error = on_tool_error
        self._servers = Servers(mcp_servers, limits.tool_result_size)
        self._limits = limits
        self._on_transition = on_transition
        self._scratch = Scratch()
        folder = None if state_dir is None else Path(state_dir).expanduser().absolute()
        self._store = Store(folder, self._scratch)
        self._sessions = Sessions(self._new_session, limits)
        self._histories = Histories(self._sessions, self._store)
        self._drivers: dict[Session, list[Driver]] = {}  # the running turn first
        self._tasks = Tasks()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closing: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def run_turn(
        self,
        messages: HostMessages,
        tools: HostTools | None = None,
        system_prompt: str | None = None,
        config: ExecutorConfig | None = None,
        *,
        session_id: str | None = None,
        whole_transcript: bool = False,
        tool_executor: ToolExecutor | None = None,
        approver: Approver | None = None,
        policy: Policy | None = None,
        mcp_servers: McpServers | None = None,
    ) -> AsyncGenerator[Event, None]:
        """Yields a turn's events. The last, and only the last, is its ending."""
        events: asyncio.Queue[Event] = asyncio.Queue()
        turn_id, key, limits = os.urandom(8).hex(), None, self._limits
        try:
            key = session_key(messages, session_id)
            system_prompt = with_system_messages(system_prompt, messages)
            runner = tool_executor or self._tool_executor
            parse = partial(parse_tools, tools, runner, limits.tool_result_size)
            runnable = await asyncio.to_thread(parse) if is_slow_to_parse(tools) else parse()
            request = TurnRequest(
                key,
                parse_messages(messages, limits.prompt_size),
                whole_transcript,
                agent_for(config or ExecutorConfig(), self._model, system_prompt, runnable, limits),
                model_names(self._fallback_models),
                runnable,
                approver or self._approver,
                policy or self._policy,
                self._on_tool_error,
                self._servers.chosen(mcp_servers),
            )
            driver, task = self._start(turn_id, request, events.put_nowait)
        except Exception as error:
            refused: list[Event | None] = []
            turn = Turn(
                Wiring(lambda entry, event: refused.append(event), self._tell, key, turn_id)
            )
            turn.halted(as_failure(error))
            assert refused[0]
            yield refused[0]
            return
        try:
            while not isinstance(event := await events.get(), Ending):
                call_id = isinstance(event, ToolCallRequest) and event.metadata["call_id"]
                yield event
                if call_id:
                    driver.turn.calls[call_id].fire(CallTrigger.TAKE)
        finally:
            driver.stop(Cancel())  # in case the host has left before the ending
            await asyncio.wait([task])
        yield event

    async def interrupt_session(self, key: str) -> bool:
        """Stops the session's running turn. False if there is none."""
        return any(driver.stop(Cancel()) for driver in self._turns_of(key)[:1])

    async def enqueue_session_message(
        self, key: str, content: str | Sequence[Mapping[str, Any]]
    ) -> bool:
        """Steers the running turn. False if there is none, or if it cannot take this content."""
        for driver in self._turns_of(key)[:1]:
            try:
                given = {"role": "user", "content": content}
                messages = parse_messages(given, self._limits.prompt_size)
                self._backend.check(driver.request, messages)
            except Failure:
                return False
            return len(messages) == 1 and await driver.steer(messages[0])
        return False

    async def history(self, key: str) -> list[dict[str, Any]]:
        """The session's messages, with calls and results, ready for JSON and for `run_turn`."""
        self._require_usable()
        return export((await self._histories.read(key)).snapshot())

    async def list_sessions(
        self, prefix: str = "", limit: int = 100, after: str | None = None
    ) -> list[SessionInfo]:
        """In the order of their keys. For the next page, pass the last key as `after`."""
        self._require_usable()
        return await self._histories.sessions(prefix, limit, after)

    async def fork_session(self, key: str, new_key: str, turns: int | None = None) -> None:
        """Starts a new session with the first so many turns of another, or with all."""
        self._require_usable(new_key)
        await self._histories.fork(key, new_key, turns)

    async def rewind_session(self, key: str, turns: int) -> None:
        """Keeps the first so many turns. It waits for any that is running."""
        self._require_usable(key)
        await self._histories.rewind(key, turns)

    async def close_session(self, key: str) -> None:
        """Stops the session's turns, and frees its conversation. Its history stays."""
        if self._sessions.find(key):
            await self._release(key, erase=False)

    async def delete_session(self, key: str) -> None:
        """Closes the session, and erases all that is stored of it."""
        if isinstance(key, str):
            await self._release(key, erase=True)

    async def close(self) -> None:
        """Stops every turn, and leaves no process, task or temporary file."""
        if self._closing is None:
            for drivers in self._drivers.values():
                for driver in drivers:
                    driver.stop(Cancel("executor_closed"))
            self._closing = asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    # For adapters that bring limits and checks of their own.

    async def time_out_session(self, key: str, message: str) -> bool:
        """Stops the running turn as failed, so that the same transcript again is a retry."""
        late = Failure(ErrorCode.TIMEOUT, message)
        return any(driver.stop(late) for driver in self._turns_of(key)[:1])

    async def own_approval(self, name: str, args: dict[str, Any]) -> bool | Approve | Deny:
        answer = self._approver is None or await invoke(self._approver, name, args)
        return answer if isinstance(answer, Approve | Deny) else answer is True

    async def own_denial(self, request: PolicyRequest) -> str | None:
        denial = self._policy and await invoke(self._policy, request)
        return str(denial) if denial else None

    def supports_streaming(self) -> bool:
        return True

    def supports_tool_calling(self) -> bool:
        return True

    def handles_tools_internally(self) -> bool:
        return True

    def supports_tool_boundary_interrupt(self) -> bool:
        return True

    def supports_live_message_queue(self) -> bool:
        return True

    def max_context_tokens(self) -> int | None:
        return None

    def _require_usable(self, waits_for: str | None = None) -> None:
        if self._closing:
            raise Failure(ErrorCode.BACKEND_UNAVAILABLE, "The executor is closed.")
        self._loop = self._loop or asyncio.get_running_loop()
        if self._loop is not asyncio.get_running_loop():
            raise invalid("An executor belongs to one event loop. Make a new one for this loop.")
        if isinstance(waits_for, str) and is_awaited_by(self._sessions.find(waits_for)):
            raise invalid("A session's own callback cannot wait for it: this would never start.")

    def _start(
        self, turn_id: str, request: TurnRequest, hand_out: Callable[[Event], None]
    ) -> tuple[Driver, asyncio.Task[None]]:
        self._require_usable(request.key)
        for tool in request.tools.values():
            if tool.needs_approval and request.approver is None:
                raise invalid(f"The tool {tool.name!r} needs approval: pass an approver.")
        backend = self._backend
        backend.check(request, request.messages)
        session, ticket = self._sessions.join(request.key)
        servers = self._servers.for_turn(request.mcp_servers, session.servers)
        driver = Driver(
            turn_id, request, session, servers, backend, self._limits, hand_out, self._tell
        )
        drivers = self._drivers.setdefault(session, [])
        drivers.append(driver)

        async def drive() -> None:
            try:
                await driver.drive(ticket)
            finally:
                drivers.remove(driver)
                if not drivers:
                    del self._drivers[session]
                self._sessions.leave(session, ticket)

        return driver, self._tasks.start(drive())

    def _new_session(self, key: str | None) -> Session:
        servers = self._servers.for_session()
        return Session(key, self._backend, self._store, self._scratch, self._tell, servers)

    def _turns_of(self, key: str) -> list[Driver]:
        session = self._sessions.find(key)
        return self._drivers.get(session, []) if session else []

    async def _release(self, key: str, *, erase: bool) -> None:
        if self._closing and not erase:
            return
        if self._closing:
            raise Failure(ErrorCode.BACKEND_UNAVAILABLE, "The executor is closed.")
        for driver in self._turns_of(key):
            driver.stop(Cancel("session_closed"))
        await asyncio.shield(self._sessions.release(key, erase=erase))

    async def _close(self) -> None:
        await self._tasks.wait()
        await self._sessions.close()
        await self._servers.close()
        await self._backend.close()
        await self._store.close()
        await asyncio.to_thread(self._scratch.remove)

    def _tell(self, move: Transition) -> None:
        if self._on_transition:
            try:
                self._on_transition(move)
            except Exception:
                logger.exception("on_transition raised.")
