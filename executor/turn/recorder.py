"""Write first: a turn's entries go to the log, and their events to the host only after that."""

import asyncio
from collections.abc import Callable

from turnfsm.executor.store.log import SessionLog
from turnfsm.executor.tasks import uninterrupted
from turnfsm.executor.turn.tasks import as_failure
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.entries import Asked, Ended, Entry
from turnfsm.fsm.events import Ending, Event, ToolCallComplete, ToolCallRequest


class Recorder:
    def __init__(self, hand_out: Callable[[Event], None], stop: Callable[[Failure], object]):
        self.log: SessionLog | None = None  # once the turn has begun; until then it leaves no trace
        self._hand_out = hand_out
        self._stop = stop
        self._held: list[Event] = []
        self._ending: Event | None = None
        self._heard_of: set[str] = set()  # calls whose requests the host has had
        self._flushing: asyncio.Task[None] | None = None

    def record(self, entry: Entry, event: Event | None = None) -> None:
        if self.log:
            self.log.append(entry)
        if isinstance(event, Ending):
            self._ending = event
        elif event:
            self._held.append(event)
        # What comes while one commit is under way makes the next batch.
        if not (self._flushing or isinstance(entry, Asked | Ended)):
            self._flushing = asyncio.create_task(self._flush())

    async def saved(self) -> None:
        if self.log:
            await uninterrupted(self.log.commit())

    async def finish(self, ending_for: Callable[[Failure], None]) -> Event:
        """Returns the ending. `ending_for` must record one, in place of one that is not stored."""
        if self._flushing:
            await self._flushing
        try:
            await self._commit()
        except Exception as error:
            assert self.log
            for event in self._held:  # nothing else that is unstored, but these are owed
                if isinstance(event, ToolCallComplete) and event.call_id in self._heard_of:
                    self._hand_out(event)
            unwritten = self.log.unwritten
            del unwritten[max(n for n, entry in enumerate(unwritten) if isinstance(entry, Ended))]
            ending_for(as_failure(error))
        assert self._ending
        return self._ending

    async def _flush(self) -> None:
        try:
            await self._commit()
            while self._held or (self.log and self.log.unwritten and not self._ending):
                await self._commit()
        except Exception as error:
            self._stop(as_failure(error))
        finally:
            self._flushing = None

    async def _commit(self) -> None:
        covered = len(self._held)
        if self.log:
            await self.log.commit()
        for event in self._held[:covered]:
            if isinstance(event, ToolCallRequest):
                self._heard_of.add(event.call_id)
            self._hand_out(event)
        del self._held[:covered]
