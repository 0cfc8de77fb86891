"""An executor's stored sessions. Disk work runs on one thread, in order."""

import asyncio
import contextlib
import logging
import sqlite3
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from turnfsm.executor.scratch import Scratch
from turnfsm.executor.store import format1
from turnfsm.executor.store.database import Database, error_code
from turnfsm.executor.store.folder import DatabaseSetAside, Folder, is_log_folder
from turnfsm.executor.store.locks import SessionLock
from turnfsm.executor.store.log import SessionLog
from turnfsm.executor.store.records import Batch, DamagedSession, SessionInfo
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ErrorCode
from turnfsm.mapping.history.fold import History

T = TypeVar("T")
logger = logging.getLogger("turnfsm")
_Queued = tuple[Batch, Future[None]]
_HINTS = {  # SQLite does not pass on the system's reason
    sqlite3.SQLITE_CANTOPEN: ". Too many open files, or no permission?",
    sqlite3.SQLITE_IOERR: ". Is the disk full?",
}


class Store:
    def __init__(self, state_dir: Path | None, scratch: Scratch) -> None:
        self._state_dir = state_dir
        self._folder = Folder(state_dir, scratch)
        self._thread = ThreadPoolExecutor(1, "turnfsm-store")
        self._locks: dict[str, SessionLock] = {}
        self._queued: deque[_Queued] = deque()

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
        return await self._run(self._folder.use, lambda db: db.sessions(prefix, limit, after))

    async def erase(self, key: str) -> None:
        await self._run(self._erase, key)

    async def close(self) -> None:
        closing = self._submit(self._close)
        self._thread.shutdown(wait=False)  # no job may follow, and open the database again
        await _outcome(closing)
        self._thread.shutdown()

    async def _write(self, batch: Batch) -> None:
        written: Future[None] = Future()
        self._queued.append((batch, written))
        self._submit(self._write_queued)
        await _outcome(written)

    async def _run(self, job: Callable[..., T], *args: object) -> T:
        return await _outcome(self._submit(job, *args))

    def _submit(self, job: Callable[..., T], *args: object) -> Future[T]:
        try:
            return self._thread.submit(job, *args)
        except RuntimeError as error:
            raise Failure(ErrorCode.BACKEND_UNAVAILABLE, "The executor is closed.") from error

    # On the store's thread.

    def _lock(self, key: str) -> None:
        if self._state_dir and key not in self._locks:
            self._locks[key] = SessionLock(self._folder.path() / "locks", key)

    def _unlock(self, key: str) -> None:
        if lock := self._locks.pop(key, None):
            lock.release()

    def _hold(self, key: str) -> SessionLog:
        self._lock(key)
        try:
            try:
                return self._load(key)
            except DatabaseSetAside as damage:
                log = self._load(key)
                log.damage = str(damage) if log.is_empty else None
                return log
        except BaseException:
            self._unlock(key)
            raise

    def _load(self, key: str) -> SessionLog:
        try:
            stored = self._folder.use(lambda db: db.read(key))
            if not stored and self._state_dir and (old := format1.read(self._state_dir, key)):
                stored = [old]
                batch = Batch(key, 0, stored, old.result, None, sync=True)
                self._folder.use(lambda db: db.write([batch]))
            with _folding():
                log = SessionLog(key, stored, self._write)
            # Once the log has gone on, any old files are an old executor's, and have not been read.
            is_migrating = len(stored) <= 1
        except (DamagedSession, format1.Damaged) as damage:
            self._folder.use(lambda db: db.set_aside(key))
            logger.warning("A session's history is corrupt, and was set aside (%s).", damage)
            log = SessionLog(key, [], self._write, damage=str(damage))
            is_migrating = isinstance(damage, format1.Damaged)
        if self._state_dir and is_migrating:
            format1.retire(self._state_dir, key)  # only now, so that a kill loses nothing
        return log

    def _history(self, key: str) -> History:
        try:
            stored = self._folder.use(lambda db: db.read(key))
            if not stored and self._state_dir and (old := format1.read(self._state_dir, key)):
                stored = [old]
            with _folding():
                return History(stored)
        except (DamagedSession, format1.Damaged) as damage:
            message = f"The session's stored history is corrupt: {damage}"
            raise Failure(ErrorCode.BACKEND_UNAVAILABLE, message) from damage

    def _erase(self, key: str) -> None:
        self._lock(key)
        try:
            if self._state_dir:
                format1.erase(self._state_dir, key)
            self._despite_damage(lambda db: db.erase(key))
        finally:
            self._unlock(key)
        if copies := self._folder.damaged_copies():
            raise Failure(
                ErrorCode.BACKEND_UNAVAILABLE,
                "The session is deleted, but a corrupt database that was set aside may still hold "
                f"its text. Remove {', '.join(map(str, copies))} to erase that.",
            )

    def _write_queued(self) -> None:
        """All the batches that have come meanwhile share one transaction, and one sync."""
        if group := [self._queued.popleft() for _ in range(len(self._queued))]:
            self._write_group(group)

    def _write_group(self, group: Sequence[_Queued]) -> None:
        try:
            self._despite_damage(lambda db: db.write([batch for batch, _ in group]))
        except Exception as error:
            may_be_one_batch = len(group) > 1 and error_code(error) != sqlite3.SQLITE_BUSY
            for batch, written in group:
                if may_be_one_batch:
                    self._write_group([(batch, written)])
                else:
                    written.set_exception(error)
        else:
            for _, written in group:
                written.set_result(None)

    def _despite_damage(self, job: Callable[[Database], None]) -> None:
        try:
            self._folder.use(job)
        except DatabaseSetAside:
            self._folder.use(job)

    def _close(self) -> None:
        self._folder.close()
        for key in list(self._locks):
            self._unlock(key)


@contextlib.contextmanager
def _folding() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError) as error:
        raise DamagedSession(f"its entries do not fit together: {error}") from error


async def _outcome(job: Future[T]) -> T:
    """The job runs to its end, even if the caller is cancelled."""
    try:
        return await asyncio.shield(asyncio.wrap_future(job))
    except (OSError, sqlite3.Error) as error:
        message = f"The session store cannot be used: {error}{_HINTS.get(error_code(error), '')}"
        raise Failure(ErrorCode.BACKEND_UNAVAILABLE, message) from error


def is_store_folder(path: Path) -> bool:
    """Whether any executor keeps sessions here."""
    return is_log_folder(path) or format1.is_store_folder(path)
