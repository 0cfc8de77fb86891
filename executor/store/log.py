"""One session's log, as its holder has it: folded at once, and written in batches."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from turnfsm.executor.store.records import Batch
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
            if self._key is not None and (entries := self.unwritten[:]):
                sync = any(isinstance(entry, _SYNCED) for entry in entries)
                summary = (self.history.result, self.history.usage)
                await self._write(Batch(self._key, self._written, entries, *summary, sync))
                self._written += len(entries)
                del self.unwritten[: len(entries)]
