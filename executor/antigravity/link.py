"""One conversation of the harness's: its WebSocket, and its requests to the relay."""

import asyncio
import contextlib
import shutil
import uuid
from collections import deque
from collections.abc import Callable

from websockets.asyncio.client import ClientConnection

from turnfsm.executor.antigravity.harness import SOCKET_ERRORS, Harness
from turnfsm.executor.antigravity.options import AntigravityOptions
from turnfsm.executor.antigravity.relay import HeldRequest, Relay
from turnfsm.executor.antigravity.workspace import kill_commands
from turnfsm.fsm.messages import Call
from turnfsm.fsm.turn import Turn
from turnfsm.mapping.antigravity import sdk, wire
from turnfsm.mapping.antigravity.builtins import opens_terminal
from turnfsm.mapping.antigravity.mapper import PlayedCall, StepMapper
from turnfsm.mapping.antigravity.signals import Fatal, OutcomeHook
from turnfsm.mapping.providers.reader import Piece

# The harness's cost grows with its steps, and with the square of a reply's length.
_MOST_REQUESTS = 8
_LONGEST_REPLY = 32_000  # characters


class LinkLost(Exception):
    pass


class Link:
    def __init__(self, harness: Harness, relay: Relay, options: AntigravityOptions) -> None:
        self.id = uuid.uuid4().hex
        self.harness = harness
        self.mapper = StepMapper()
        self.lost: Exception | None = None
        self.no_sandbox: str | None = None
        self._relay = relay
        self._options = options
        self._url = ""
        self._socket: ClientConnection | None = None
        self._reader: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()
        self._held: HeldRequest | None = None
        self._request_due = False
        self._requests = 0
        self._keeps_state = False  # a persistent terminal would not outlive the conversation
        self._played = 0  # characters of text, into the held request

    @property
    def is_worn(self) -> bool:
        in_use = self._played or self.mapper.has_open_calls or self._keeps_state
        return self._requests >= _MOST_REQUESTS and not in_use

    async def open(self) -> None:
        self._url = await self._relay.route(self._on_request)
        self._socket = await self.harness.connect()
        opening = self._options.opening(self.harness.folder, self.id, self._url)
        await self._socket.send(opening, text=True)
        self.no_sandbox = sdk.no_sandbox(await self._socket.recv(decode=False))
        self._reader = asyncio.create_task(self._read(self._socket))

    async def prompt(self) -> None:
        """Has the harness ask for a reply, unless it has, or will."""
        if not (self._held or self._request_due):
            self._request_due = True
            await self.send(sdk.PLACEHOLDER)

    async def held_request(self) -> HeldRequest:
        await self.prompt()
        await self.until(lambda: self._held)
        assert self._held
        return self._held

    async def say(self, words: deque[Piece], turn: Turn) -> None:
        """Returns once the steps of all of them have come. Those that have not are left."""
        request = await self.held_request()
        self.mapper.expect_words(words, turn)
        self._played += sum(len(piece.text) for piece in words if not piece.is_reasoning)
        request.play(wire.words(words))
        await self.until(lambda: not words)
        if self._played > _LONGEST_REPLY:
            self.end_reply()

    async def call(self, call: Call) -> PlayedCall:
        """Returns when the harness asks for leave to run it, or has refused it by itself."""
        request = await self.held_request()
        played = self.mapper.expect_call(call.id)
        self._keeps_state |= opens_terminal(call)
        request.play(wire.call(call))
        self._finish_request()
        self._request_due = True
        await self.until(lambda: played.pre_hook or played.report)
        return played

    def end_reply(self) -> None:
        if self._played:  # the harness would retry an empty one
            self._finish_request()

    async def send(self, frame: bytes) -> None:
        with contextlib.suppress(*SOCKET_ERRORS):  # the reader will report it
            if self._socket:
                await self._socket.send(frame, text=True)

    async def until(self, holds: Callable[[], object]) -> None:
        while not (self.lost or holds()):
            self._changed.clear()
            await self._changed.wait()
        if self.lost:
            raise self.lost

    async def close(self) -> None:
        """Returns when the harness has let go of the conversation, and its files are gone."""
        self._relay.forget(self._url)
        if self._reader:
            self._reader.cancel()
            await asyncio.wait([self._reader])
        if self._socket:
            async with self.harness.with_deadline():
                await self.send(sdk.HALT)
                await _hang_up(self._socket)
        if self._held:
            self._finish_request()
        await asyncio.to_thread(shutil.rmtree, self.harness.folder / self.id, ignore_errors=True)

    def _finish_request(self) -> None:
        assert self._held
        self._held.finish()
        self._held, self._played = None, 0

    def _on_request(self, request: HeldRequest) -> None:
        if self._held:  # the harness has given up on that one
            self._finish_request()
            self.lost = LinkLost("it broke off a reply")
        self._held, self._request_due = request, False
        self._requests += 1
        played = self.mapper.current
        if (
            played
            and not played.report
            and (report := wire.report_in(request.body, played.id, self.id))
        ):
            self.mapper.feed(report)
        self._changed.set()

    async def _read(self, socket: ClientConnection) -> None:
        lost: Exception
        try:
            while not isinstance(signal := sdk.parse(await socket.recv(decode=False)), Fatal):
                if signal:
                    self.mapper.feed(signal)
                    self._changed.set()
                if isinstance(signal, OutcomeHook):
                    await self.send(sdk.acknowledgement(signal.request_id))
            lost = LinkLost(signal.error)
        except SOCKET_ERRORS:
            lost = LinkLost("its process died, or froze and was killed")
        except Exception as bug:
            lost = bug
        if self._options.starts_processes:
            await asyncio.to_thread(kill_commands, [self.id])
        self.lost = lost
        self.mapper.abandon()
        self._changed.set()


async def _hang_up(socket: ClientConnection) -> None:
    closing = asyncio.create_task(socket.close())
    with contextlib.suppress(*SOCKET_ERRORS):
        async for _ in socket:  # unread frames would hold up the close
            pass
    await closing
