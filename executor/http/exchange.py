"""One turn, from its POST to the last frame of its stream."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from math import inf
from typing import Any

import anyio
from attrs import evolve
from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.sse import SendTimeoutError
from starlette.types import Receive, Scope, Send

from turnfsm import fsm
from turnfsm.executor.base import Executor
from turnfsm.executor.config import ExecutorConfig
from turnfsm.executor.http.checks import Checks
from turnfsm.executor.http.client import Client
from turnfsm.executor.http.options import ServerOptions
from turnfsm.executor.tasks import Tasks
from turnfsm.mapping.http.bodies import UserMessage
from turnfsm.mapping.http.exceptions import code_of
from turnfsm.mapping.http.frames import Frame, Frames, injection_consumed
from turnfsm.mapping.text import describe

logger = logging.getLogger("turnfsm")

_BACKLOG = 256  # frames; beyond it we take no more events until the client has read
_TIME_TO_STOP = 3.0  # seconds that an executor gets to end an interrupted turn itself


class Exchange:
    def __init__(
        self,
        executor: Executor,
        key: str,
        message: UserMessage,
        options: ServerOptions,
        on_idle: Callable[[], object],
    ) -> None:
        self._executor = executor
        self._key = key
        self._options = options
        self._frames = Frames(message.model)
        self.id = self._frames.id
        self.client = Client(self._frames, self._send, self._begin_stop)
        self._checks = Checks(executor, self.client, message, options)
        self._outbox = self._frames.opening()
        self._has_frames, self._has_room = asyncio.Event(), asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._idle_since = self._loop.time()
        self._chores = Tasks()
        # The first stop's ending, which outranks the executor's.
        self._ordered: fsm.TurnCancelled | fsm.ExecutorError | None = None
        self._on_idle = on_idle
        self._turn = asyncio.create_task(self._run(message))
        self._turn.add_done_callback(self._end)
        self._ended = asyncio.Event()

    def is_stopping(self) -> bool:
        return bool(self._ordered or self._turn.cancelling())

    async def ended(self) -> None:
        await self._ended.wait()

    async def interrupt(self) -> None:
        self._begin_stop()
        await self.ended()

    def steer(self, message: UserMessage) -> None:
        async def offer() -> None:
            with contextlib.suppress(Exception):  # with no receipt, the client sends it again
                content = message.messages(self._key)[0]["content"]
                accepted = content and await self._executor.enqueue_session_message(
                    self._key, content
                )
                if accepted and message.injection_id:
                    self._send(injection_consumed(message.injection_id))

        self._chores.start(offer())

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        shutdown = anyio.Event()
        self._chores.start(self._stop_on(shutdown))
        response = EventSourceResponse(
            self._stream(),
            ping=0,
            sep="\n",
            send_timeout=self._options.send_limit,
            shutdown_event=shutdown,
            shutdown_grace_period=2 * _TIME_TO_STOP,
        )
        try:
            await response(scope, receive, send)
        except* SendTimeoutError:
            logger.warning("A client stopped reading, so its turn was stopped.")
        finally:
            self._turn.cancel()  # if it is still running, its client has gone

    async def _run(self, message: UserMessage) -> fsm.Ending:
        options = self._options
        is_whole = message.is_history() and isinstance(self._executor, Executor)
        more: dict[str, Any] = {"whole_transcript": True} if is_whole else {}
        events = self._executor.run_turn(
            message.messages(self._key),
            message.tool_specs(),
            message.instructions or "",
            ExecutorConfig(message.model_override, message.extra()),
            session_id=self._key,
            tool_executor=self.client.run_tool,
            approver=self._checks.approve if options.ask_approval or options.ask_policy else None,
            policy=self._checks.judge if options.ask_policy else None,
            **more,
        )
        self._chores.start(self._enforce_limits())
        async with contextlib.aclosing(events):
            async for event in events:
                if isinstance(event, fsm.Ending):
                    return event
                self._forward(event)
                while len(self._outbox) > _BACKLOG and not self._ordered:
                    self._has_room.clear()
                    await self._has_room.wait()
        return fsm.ExecutorError("The executor stopped without an ending.")

    def _forward(self, event: fsm.Event) -> None:
        # After an interrupt only calls are still of interest, so that none is left open.
        if not self._ordered or isinstance(event, fsm.ToolCallRequest | fsm.ToolCallComplete):
            self._send(*self._frames.of_event(event))

    def _end(self, turn: asyncio.Task[fsm.Ending]) -> None:
        ending: fsm.Ending
        if turn.cancelled():
            ending = fsm.TurnCancelled()
        elif error := turn.exception():
            logger.error("An executor raised.", exc_info=error)
            ending = fsm.ExecutorError(describe(error), *code_of(error))
        else:
            ending = turn.result()
        if self._ordered:
            ending = evolve(self._ordered, usage=ending.usage)
        self._chores.cancel()
        self._on_idle()  # before the last frame, so that a prompt follow-up opens a new turn
        self._send(*self._frames.of_event(ending))
        self._ended.set()

    def _send(self, *frames: Frame) -> None:
        if not self._ended.is_set():
            self._outbox += frames
            self._idle_since = self._loop.time()
            self._has_frames.set()

    async def _stream(self) -> AsyncIterator[bytes]:
        while self._outbox or not self._ended.is_set():
            if not self._outbox:
                self._has_frames.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self._options.heartbeat):
                        await self._has_frames.wait()
            frames, self._outbox = self._outbox or [self._frames.heartbeat()], []
            self._has_room.set()
            yield b"".join(
                ServerSentEvent(
                    self._frames.numbered(frame), event=frame["type"], sep="\n"
                ).encode()
                for frame in frames
            )

    def _begin_stop(self, ending: fsm.ExecutorError | None = None) -> None:
        async def stop() -> None:
            self._has_room.set()
            with contextlib.suppress(Exception):
                async with asyncio.timeout(_TIME_TO_STOP):
                    if ending and isinstance(self._executor, Executor):
                        await self._executor.time_out_session(self._key, ending.message)
                    else:
                        await self._executor.interrupt_session(self._key)
                    self.client.give_up()
                    await self.ended()
            self._turn.cancel()

        if not (self._ordered or self._turn.done()):
            self._ordered = ending or fsm.TurnCancelled()
            self._chores.start(stop())

    async def _stop_on(self, shutdown: anyio.Event) -> None:
        await shutdown.wait()
        self._begin_stop()

    async def _enforce_limits(self) -> None:
        idle_limit, turn_limit = self._options.idle_limit or inf, self._options.turn_limit or inf
        deadline = self._loop.time() + turn_limit
        while (left := min(deadline, self._idle_since + idle_limit) - self._loop.time()) > 0:
            await asyncio.sleep(left)
        overall = self._loop.time() >= deadline
        why = f"took over {turn_limit:g} s" if overall else f"was idle for {idle_limit:g} s"
        self._begin_stop(fsm.ExecutorError(f"The turn {why}.", fsm.ErrorCode.TIMEOUT.value, True))
