"""Harness processes, each shared by several conversations."""

import asyncio
from pathlib import Path

from turnfsm.executor.antigravity.harness import Harness
from turnfsm.executor.tasks import Tasks, uninterrupted

_LINGER = 2.0  # seconds that an empty process waits for another conversation


class Pool:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._loads: dict[Harness, int] = {}
        self._lingering: dict[Harness, asyncio.TimerHandle] = {}
        self._exits = Tasks()

    def has_room(self, harness: Harness) -> bool:
        return harness.alive and self._loads.get(harness, self._capacity) < self._capacity

    def occupy(self, harness: Harness) -> None:
        self._loads[harness] = self._loads.get(harness, 0) + 1
        if timer := self._lingering.pop(harness, None):
            timer.cancel()

    async def lease(self, home: Path) -> Harness:
        harness = next((h for h in self._loads if h.home == home and self.has_room(h)), None)
        harness = harness or Harness(home)
        self.occupy(harness)
        try:
            if failure := await asyncio.shield(harness.started):
                raise failure
        except BaseException:
            await uninterrupted(self.release(harness, linger=False))
            raise
        return harness

    async def release(self, harness: Harness, *, linger: bool) -> None:
        self._loads[harness] -= 1
        if self._loads[harness]:
            return
        if linger and harness.alive:
            loop = asyncio.get_running_loop()
            self._lingering[harness] = loop.call_later(_LINGER, self._retire, harness)
        else:
            await self._retire(harness)

    async def close(self) -> None:
        for harness in list(self._loads):
            self._retire(harness)
        await self._exits.wait()

    def _retire(self, harness: Harness) -> asyncio.Task[None]:
        del self._loads[harness]
        if timer := self._lingering.pop(harness, None):
            timer.cancel()
        return self._exits.start(harness.close())
