"""Bringing a conversation to rest, and leaving its files fit to resume from."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable
from pathlib import Path

from google.antigravity.types import Step, StepSource, UsageMetadata
from websockets.asyncio.client import ClientConnection

from turnfsm.executor.antigravity.harness import SOCKET_ERRORS
from turnfsm.executor.tasks import uninterrupted
from turnfsm.mapping.antigravity import sdk
from turnfsm.mapping.antigravity.mapper import StepMapper
from turnfsm.mapping.antigravity.signals import CompactionHook, Idle

_RESULT_TAKEN_IN = 0.5  # seconds
_HALT_AGAIN = 0.1  # a halt that overtakes its prompt is lost


async def drain(socket: ClientConnection, mapper: StepMapper) -> None:
    """Halts the harness, and reads on to learn what the turn has cost."""

    async def read_until_idle(seconds: float, wanted: Callable[[], bool]) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while wanted():
                    signal = sdk.parse(await socket.recv(decode=False))
                    if isinstance(signal, Idle):
                        return True
                    if isinstance(signal, Step | UsageMetadata | CompactionHook):
                        mapper.feed(signal)
                        for frame in _answer(signal):
                            await socket.send(frame, text=True)
        return False

    with contextlib.suppress(*SOCKET_ERRORS):
        idle = await read_until_idle(_RESULT_TAKEN_IN, mapper.has_result_in_flight)
        while not idle:
            await socket.send(sdk.HALT, text=True)
            idle = await read_until_idle(_HALT_AGAIN, lambda: True)


def _answer(signal: Step | UsageMetadata | CompactionHook) -> list[bytes]:
    match signal:
        case CompactionHook(request_id):  # no halt works until it is answered
            return [sdk.HALT, sdk.acknowledgement(request_id)]
        case Step(source=StepSource.USER):  # the harness has gone on to a waiting message
            return [sdk.HALT]
    return []


async def hang_up(socket: ClientConnection) -> None:
    """Returns when the harness has let go of the conversation's files."""
    closing = asyncio.create_task(socket.close())
    with contextlib.suppress(*SOCKET_ERRORS):
        async for _ in socket:  # unread frames would hold up the close
            pass
    await closing


async def undo_compaction(database: Path, *, even_if_done: bool) -> None:
    """With it in place the harness would drop old history unsummarised, or fail every turn.

    Seeding anew instead would undo the earlier compactions too, and might overflow the context.
    """

    def undo() -> None:
        with contextlib.closing(sqlite3.connect(database)) as connection:
            connection.executescript(sdk.undo_compaction(even_if_done=even_if_done))

    await uninterrupted(asyncio.to_thread(undo))
