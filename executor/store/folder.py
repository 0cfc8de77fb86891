"""The database's files: making them, and setting them aside if damaged. All of it blocks."""

import contextlib
import fcntl
import logging
import os
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from turnfsm.executor.scratch import Scratch
from turnfsm.executor.store.database import DamagedDatabase, Database, error_code
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ErrorCode

T = TypeVar("T")
logger = logging.getLogger("turnfsm")

_FOLDER, _FILE, _DRAFT, _ASIDE = "log", "sessions.db", "draft.db", "corrupt-"


class DatabaseSetAside(Failure):
    """A new database has taken its place, with the sessions that could be read."""


class Folder:
    def __init__(self, state_dir: Path | None, scratch: Scratch) -> None:
        self._state_dir = state_dir
        self._scratch = scratch
        self._database: Database | None = None
        self._inode = 0

    def path(self) -> Path:
        root = self._state_dir or self._scratch.path()
        for folder in (root, root / _FOLDER):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return root / _FOLDER

    def use(self, job: Callable[[Database], T]) -> T:
        """The job is done again if another executor replaces the database meanwhile."""
        while True:
            if self._was_replaced():
                self.close()
            database = self._database or self._open()
            try:
                result = job(database)
            except DamagedDatabase as damage:
                with _locked(self.path()) as folder:
                    if not self._was_replaced():
                        with contextlib.closing(self):
                            raise self._replace(folder, damage, database) from damage
            except sqlite3.Error as error:
                if error_code(error) == sqlite3.SQLITE_READONLY:  # SQLite's way when opening fails
                    self.close()
                raise
            else:
                if not self._was_replaced():
                    return result

    def damaged_copies(self) -> list[Path]:
        return [path for path in self.path().iterdir() if path.name.startswith(_ASIDE)]

    def close(self) -> None:
        database, self._database = self._database, None
        if database:
            database.close()

    def _was_replaced(self) -> bool:
        if not (self._database and self._state_dir):
            return False  # open files go on working after a cleaner of temporary files takes them
        try:
            return (self._state_dir / _FOLDER / _FILE).stat().st_ino != self._inode
        except FileNotFoundError:
            return True

    def _open(self) -> Database:
        with _locked(self.path()) as folder, contextlib.ExitStack() as unless_opened:
            path = folder / _FILE
            if not path.exists():
                draft = self._draft(folder, None)
                _remove(path)  # a WAL that has lost its database
                _install(draft)
            database = self._connect(path)
            unless_opened.callback(database.close)
            try:
                if not path.stat().st_size:  # SQLite would take it for new, and remove its WAL
                    raise DamagedDatabase("the file is empty")
                database.check()
            except DamagedDatabase as damage:
                raise self._replace(folder, damage, None) from damage
            self._database, self._inode = database, path.stat().st_ino
            unless_opened.pop_all()
            return database

    def _replace(
        self, folder: Path, damage: DamagedDatabase, salvage_from: Database | None
    ) -> DatabaseSetAside:
        """Comes before closing: SQLite leaves files that have moved as they are."""
        draft = self._draft(folder, salvage_from)
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        aside = Path(tempfile.mkdtemp(prefix=f"{_ASIDE}{now}-", dir=folder))
        for path in _files_of(folder / _FILE):
            with contextlib.suppress(FileNotFoundError):
                path.rename(aside / path.name)
        _install(draft)
        kept = "the sessions that could be read" if salvage_from else "no sessions"
        message = (
            f"The session database is corrupt ({damage}), and was set aside in {aside}. "
            f"A new one has taken its place, with {kept}."
        )
        logger.warning("%s", message)
        return DatabaseSetAside(ErrorCode.BACKEND_UNAVAILABLE, message)

    def _draft(self, folder: Path, salvage_from: Database | None) -> Path:
        """A database gets its real name only when it is whole."""
        path = folder / _DRAFT
        _remove(path)
        try:
            path.touch(mode=0o600)  # SQLite gives its other files the same mode
            with contextlib.closing(self._connect(path)) as database:
                database.create(salvage_from)
        except BaseException:
            _remove(path)
            raise
        return path

    def _connect(self, path: Path) -> Database:
        return Database(path, durable=self._state_dir is not None)


def is_log_folder(path: Path) -> bool:
    return path.name == _FOLDER and (path / _FILE).exists()


def _files_of(database: Path) -> list[Path]:
    return [Path(f"{database}{ending}") for ending in ("-journal", "-shm", "-wal", "")]


def _remove(database: Path) -> None:
    for path in _files_of(database):
        path.unlink(missing_ok=True)


def _install(draft: Path) -> None:
    draft.rename(draft.with_name(_FILE))  # SQLite syncs the folder with its first synced commit


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[Path]:
    """One executor at a time opens, makes or replaces the database."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield folder
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may share the descriptor
        os.close(descriptor)
