"""One conversation: a WebSocket to a harness process."""

import asyncio
import contextlib
import sqlite3

from google.antigravity.types import UsageMetadata
from websockets.asyncio.client import ClientConnection
from websockets.protocol import State

from turnfsm.executor.antigravity.answers import Answers
from turnfsm.executor.antigravity.halting import drain, hang_up, undo_compaction
from turnfsm.executor.antigravity.harness import SOCKET_ERRORS, Harness
from turnfsm.executor.antigravity.options import Options, model_of
from turnfsm.executor.antigravity.pool import Pool
from turnfsm.executor.antigravity.relay import Relay
from turnfsm.executor.antigravity.workspace import kill_commands
from turnfsm.executor.backend import CannotResume
from turnfsm.executor.driver import Driver
from turnfsm.fsm.events import ErrorCode
from turnfsm.fsm.turn import Failure
from turnfsm.mapping.antigravity import sdk
from turnfsm.mapping.antigravity.mapper import Rest, StepMapper
from turnfsm.mapping.antigravity.prompt import LONGEST_TEXT, OVERFLOW_TYPE, longest_text, render
from turnfsm.mapping.messages import Message
from turnfsm.mapping.record import Prompt
from turnfsm.mapping.settings import Setup


class HarnessConversation:
    def __init__(self, conversation_id: str, harness: Harness, pool: Pool, options: Options):
        self.id = conversation_id
        self.prompts_held = 0
        self.harness = harness
        self._database = harness.place.folder / f"{conversation_id}.db"
        self._pool = pool
        self._options = options
        self._socket: ClientConnection | None = None
        self._relay: Relay | None = None
        self._longest_text = LONGEST_TEXT
        self._spent = UsageMetadata()
        self._answers: Answers | None = None
        self._mapper: StepMapper | None = None  # of the turn that the harness is working on

    async def start(self, setup: Setup, *, resume: bool) -> None:
        options, folder, relay_url = self._options, self.harness.place.folder, None
        if options.api == "chat":
            self._relay = Relay(options.url or "", options.key, setup.settings)
            relay_url = await self._relay.start()
        else:
            self._longest_text = longest_text(setup.settings.compaction_threshold)
        opening = options.opening(setup, folder, self.id, relay_url, resume=resume)
        # A harness that closes a conversation properly leaves no write-ahead log.
        crashed = self._database.with_suffix(".db-wal").exists()
        past = await self._connect(opening)
        if crashed and past.has_open_builtin:  # the harness might run it now, unannounced
            raise CannotResume
        # After a crash nobody knows whether the last summary was blank.
        if past.has_open_compaction or (crashed and past.ends_in_compaction):
            await self._halt_harness()
            try:
                await undo_compaction(self._database, even_if_done=crashed)
            except sqlite3.Error as error:
                raise CannotResume from error
            past = await self._connect(opening)
        self.prompts_held, self._spent = past.prompts, past.spent

    def is_alive(self) -> bool:
        return self.harness.alive and bool(self._socket and self._socket.state is State.OPEN)

    async def run(self, prompt: Prompt, driver: Driver) -> None:
        assert self._socket
        setup = driver.request.setup
        harness_tools = self._options.harness_tools(setup)
        frame = self._frame(prompt)
        mapper = self._mapper = StepMapper(driver.turn, model_of(setup), harness_tools, self._spent)
        scratch = self.harness.place.scratch
        answers = self._answers = Answers(driver, mapper, self._send, self._options, scratch)
        if self._relay:  # the harness is silent while a model reasons, or writes a call
            self._relay.on_chunk = driver.clock.sign_of_life
        self.prompts_held += 1
        await self._send(frame)
        while True:
            try:
                signal = sdk.parse(await self._socket.recv(decode=False))
            except SOCKET_ERRORS:
                message = "The harness process died, or froze and was killed. The history is kept."
                raise Failure(ErrorCode.CONNECTION_ERROR, message) from None
            match signal and mapper.feed(signal):
                case Rest(failure):
                    self._mapper, self._answers, self._spent = None, None, mapper.spent
                    if failure := (self._relay and self._relay.failure) or failure:
                        raise failure
                    return
                case duty if duty:
                    await answers.take_on(duty)

    async def steer(self, message: Message) -> bool:
        if self._mapper is None:
            return False
        try:
            frame = self._frame(Prompt((), (message,)))
        except Failure:
            return False
        self._mapper.echoes_due += 1
        self.prompts_held += 1
        await self._send(frame)
        return True

    async def halt(self) -> None:
        try:
            await self._halt_harness()
        finally:
            relay, self._relay = self._relay, None
            if relay:
                await relay.close()

    async def close(self, *, linger: bool = True) -> None:
        try:
            await self.halt()
        finally:
            await self._pool.release(self.harness, linger=linger)

    async def _connect(self, opening: bytes) -> sdk.Past:
        self._socket = await self.harness.connect()
        await self._socket.send(opening, text=True)
        return sdk.parse_opened(await self._socket.recv(decode=False))

    async def _halt_harness(self) -> None:
        mapper, self._mapper = self._mapper, None
        if self._socket is None:
            return
        async with self.harness.hurried():
            if mapper and self._answers:
                await self._answers.send_finished()
                await drain(self._socket, mapper)
            await hang_up(self._socket)
        self._socket = self._answers = None
        if "run_command" in self._options.builtin_tools or self._options.mcp_servers:
            await asyncio.to_thread(kill_commands, self.id)
        if mapper and mapper.has_blank_summary:
            with contextlib.suppress(sqlite3.Error):  # the next open will find it unreadable
                await undo_compaction(self._database, even_if_done=True)

    def _frame(self, prompt: Prompt) -> bytes:
        text, attachments = render(prompt, self._longest_text)
        if self._options.api == "chat" and any(a.mime_type == OVERFLOW_TYPE for a in attachments):
            message = f"The harness cannot send over {LONGEST_TEXT} bytes at once with api='chat'."
            raise Failure(ErrorCode.CONTEXT_LENGTH_EXCEEDED, message, rejected=True)
        return sdk.user_input(text, attachments)

    async def _send(self, frame: bytes) -> None:
        with contextlib.suppress(*SOCKET_ERRORS):  # the reader will report it
            if self._socket:
                await self._socket.send(frame, text=True)
