"""An executor's stored sessions. Disk work runs on one thread, in order."""

import asyncio
import sqlite3
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from turnfsm.executor.scratch import Scratch
from turnfsm.executor.store import format1
from turnfsm.executor.store.database import FILE, DamagedSession, Database
from turnfsm.executor.store.locks import SessionLock
from turnfsm.executor.store.log import SessionLog
from turnfsm.executor.store.records import Batch, SessionInfo, key_bytes
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.entries import Entry
from turnfsm.fsm.events import ErrorCode
from turnfsm.mapping.history.fold import History

T = TypeVar("T")
_FOLDER = "log"


class Store:
    def __init__(self, state_dir: Path | None, scratch: Scratch) -> None:
        self._state_dir = state_dir
        self._scratch = scratch
        self._thread = ThreadPoolExecutor(1, "turnfsm-store")
        self._opened: Database | None = None
        self._locks: dict[str, SessionLock] = {}
        self._queued: deque[tuple[Batch, Future[None]]] = deque()

    async def hold(self, key: str | None) -> SessionLog:
        """The caller is the session's only writer, until it lets go."""
        if key is None:
            return SessionLog(None, [], self._write)
        return await self._run(self._hold, key)

    async def let_go(self, key: str) -> None:
        await self._run(self._unlock, key)

    async def history(self, key: str) -> History:
        """Of a session that another may be holding."""
        return await self._run(self._history, key)

    async def sessions(self, prefix: str, limit: int, after: str | None) -> list[SessionInfo]:
        return await self._run(lambda: self._database().sessions(prefix, limit, after))

    async def erase(self, key: str) -> None:
        await self._run(self._erase, key)

    async def close(self) -> None:
        await self._run(self._close)
        self._thread.shutdown()

    async def _write(self, batch: Batch) -> None:
        written: Future[None] = Future()
        self._queued.append((batch, written))
        self._thread.submit(self._write_queued)
        await _outcome(written)

    async def _run(self, job: Callable[..., T], *args: object) -> T:
        return await _outcome(self._thread.submit(job, *args))

    # On the store's thread.

    def _database(self) -> Database:
        self._opened = self._opened or Database(self._folder())
        return self._opened

    def _folder(self) -> Path:
        root = self._state_dir or self._scratch.path()
        for folder in (root, root / _FOLDER):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return root / _FOLDER

    def _lock(self, key: str) -> None:
        if self._state_dir and key not in self._locks:
            self._locks[key] = SessionLock(self._folder() / "locks", key_bytes(key))

    def _unlock(self, key: str) -> None:
        if lock := self._locks.pop(key, None):
            lock.release()

    def _hold(self, key: str) -> SessionLog:
        self._lock(key)
        try:
            try:
                return SessionLog(key, self._migrated(key), self._write)
            except (DamagedSession, format1.Damaged, LookupError) as damage:
                self._database().set_aside(key)
                if self._state_dir:
                    format1.retire(self._state_dir, key)
                return SessionLog(key, [], self._write, damage=str(damage))
        except BaseException:
            self._unlock(key)
            raise

    def _migrated(self, key: str) -> list[Entry]:
        log = self._database().read(key)
        if self._state_dir is None:
            return log
        if not log and (imported := format1.read(self._state_dir, key)):
            log = [imported]
            self._database().write([Batch(key, 0, log, imported.result, None, True)], sync=True)
        format1.retire(self._state_dir, key)  # only now, so that a kill loses nothing
        return log

    def _history(self, key: str) -> History:
        try:
            log = self._database().read(key)
            if not log and self._state_dir and (imported := format1.read(self._state_dir, key)):
                log = [imported]
            return History(log)
        except (DamagedSession, format1.Damaged, LookupError) as damage:
            message = f"The session's stored history is corrupt: {damage}"
            raise Failure(ErrorCode.BACKEND_UNAVAILABLE, message) from damage

    def _erase(self, key: str) -> None:
        self._lock(key)
        try:
            if self._state_dir:
                format1.erase(self._state_dir, key)
            self._database().erase(key)
        finally:
            self._unlock(key)

    def _write_queued(self) -> None:
        """All the batches that have come meanwhile share one transaction, and one sync."""
        group = [self._queued.popleft() for _ in range(len(self._queued))]
        if not group:
            return
        batches = [batch for batch, _ in group]
        try:
            sync = self._state_dir is not None and any(batch.sync for batch in batches)
            self._database().write(batches, sync=sync)
        except Exception as error:
            for _, written in group:
                written.set_exception(error)
        else:
            for _, written in group:
                written.set_result(None)

    def _close(self) -> None:
        if self._opened:
            self._opened.close()


async def _outcome(job: Future[T]) -> T:
    """The job runs to its end, even if the caller is cancelled."""
    try:
        return await asyncio.shield(asyncio.wrap_future(job))
    except (OSError, sqlite3.Error) as error:
        message = f"The session store cannot be used: {error}"
        raise Failure(ErrorCode.BACKEND_UNAVAILABLE, message) from error


def is_store_folder(path: Path) -> bool:
    """Whether any executor keeps sessions here."""
    return (path.name == _FOLDER and (path / FILE).exists()) or format1.is_store_folder(path)
