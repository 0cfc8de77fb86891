"""One session's log, as its holder has it: folded at once, and written in batches."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from turnfsm.executor.store.records import Batch, LogMissing
from turnfsm.fsm.entries import Edited, Ended, Entry, Imported, Started
from turnfsm.mapping.history.fold import History

_SYNCED = Started | Ended | Edited | Imported


class SessionLog:
    def __init__(
        self,
        key: str | None,
        stored: Sequence[Entry],
        write: Callable[[Batch], Awaitable[None]],
        damage: str | None = None,
    ) -> None:
        self.history = History(stored)
        self.damage = damage  # why what was stored has been set aside
        self.unwritten: list[Entry] = []  # after a failed commit, they go with the next one
        self._key = key
        self._written = len(stored)
        self._write = write
        self._writing = asyncio.Lock()

    @property
    def is_empty(self) -> bool:
        return not (self._written or self.unwritten)

    def append(self, entry: Entry) -> None:
        self.history.apply(entry)
        if self._key is not None:  # a turn with no key stores nothing
            self.unwritten.append(entry)

    async def commit(self) -> None:
        """Returns when all that is appended by now is stored, or raises. Must not be cancelled."""
        async with self._writing:
            if not self.unwritten:
                return
            try:
                await self._store(self._written, self.unwritten[:])
            except LogMissing:
                if self.history.result == "running":
                    raise
                # Between turns, the history that we hold can stand for the whole log.
                whole = Imported(tuple(self.history.snapshot()), self.history.result)
                await self._store(0, [whole])

    async def _store(self, after: int, entries: Sequence[Entry]) -> None:
        assert self._key is not None
        covered, history = len(self.unwritten), self.history
        sync = any(isinstance(entry, _SYNCED) for entry in entries)
        await self._write(Batch(self._key, after, entries, history.result, history.usage, sync))
        self._written = after + len(entries)
        del self.unwritten[:covered]
