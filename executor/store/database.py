"""Format 2: the sessions' logs in one SQLite database. All of it blocks.

When SQLite moves a row to another page it can leave a copy behind, even with `secure_delete`. So a
host's text goes only into `keys` and `log`, whose rows never move: they are added at the end, no
index holds their text, and they are emptied instead of deleted.
"""

import contextlib
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from turnfsm.executor.store.records import (
    Batch,
    DamagedSession,
    LogMissing,
    SessionInfo,
    decode_entries,
    decode_usage,
    digest,
    encode,
    key_bytes,
    key_text,
)
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.entries import Entry
from turnfsm.fsm.events import ErrorCode

FORMAT = 2
WRITER_WAIT = 30.0  # seconds
READER_WAIT = 5.0

_SCHEMA = f"""
    BEGIN;
    CREATE TABLE keys (id INTEGER PRIMARY KEY, key BLOB);
    CREATE TABLE sessions (
        id INTEGER PRIMARY KEY,  -- that of its key
        digest BLOB NOT NULL,
        set_aside INTEGER NOT NULL,  -- 0, or its id once it has been found damaged
        last_seq INTEGER NOT NULL,
        state TEXT NOT NULL,
        usage BLOB NOT NULL,
        created_at REAL NOT NULL,
        updated_at REAL NOT NULL,
        UNIQUE (digest, set_aside)
    );
    CREATE TABLE log (session INTEGER, seq INTEGER, entries BLOB);  -- seq is the last entry's
    CREATE UNIQUE INDEX log_order ON log (session, seq) WHERE session IS NOT NULL;
    CREATE TABLE erased (bytes INTEGER NOT NULL);  -- since the last VACUUM
    INSERT INTO erased VALUES (0);
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""
_EVERY_COLUMN = """
    SELECT keys.id, key, sessions.id, digest, set_aside, last_seq, state, usage, created_at,
        updated_at, session, seq, entries, bytes
    FROM keys, sessions, log, erased LIMIT 0
"""
_ADD_KEY = "INSERT INTO keys VALUES (?, ?)"
_ADD_SESSION = "INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
_ADD_ENTRIES = "INSERT INTO log VALUES (?, ?, ?)"


class DamagedDatabase(Exception):
    pass


class Database:
    def __init__(self, path: Path, *, durable: bool) -> None:
        self._sql = sqlite3.connect(path, timeout=WRITER_WAIT, isolation_level=None)
        self._sql.text_factory = lambda text: text.decode(errors="replace")
        self._durable = durable

    def create(self, salvage_from: "Database | None") -> None:
        self._configure()
        self._sql.executescript(_SCHEMA)
        if salvage_from:
            with self._writing(sync=True):
                salvage_from._copy_what_is_readable(self._sql)
        self._sql.execute("PRAGMA journal_mode = WAL")  # last, so that all is in the one file

    def check(self) -> None:
        with _damage_as(DamagedDatabase, sqlite3.SQLITE_ERROR):
            (found,) = self._sql.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                ours = f"Sessions are stored in format {found}, and this turnfsm reads {FORMAT}."
                raise Failure(ErrorCode.BACKEND_UNAVAILABLE, f"{ours} Upgrade it to open them.")
            self._sql.execute(_EVERY_COLUMN)
            self._configure()

    def read(self, key: str) -> list[Entry]:
        with _damage_as(DamagedDatabase), self._sql:
            self._sql.execute("BEGIN")
            session, last_seq = self._find(key)
            with _damage_as(DamagedSession):
                rows = self._sql.execute(
                    "SELECT seq, entries FROM log WHERE session = ? ORDER BY seq", [session]
                ).fetchall()
        log: list[Entry] = []
        for seq, entries in rows:
            log += decode_entries(entries)
            if len(log) != seq:
                raise DamagedSession(f"entries are missing before number {seq}")
        if len(log) != last_seq:
            raise DamagedSession("its last entries are missing")
        return log

    def write(self, batches: Sequence[Batch]) -> None:
        with self._writing(sync=any(batch.sync for batch in batches)):
            for batch in batches:
                self._append(batch)

    def sessions(self, prefix: str, limit: int, after: str | None) -> list[SessionInfo]:
        first = key_bytes(prefix)
        if after is not None:
            first = max(first, key_bytes(after) + b"\0")
        with _damage_as(DamagedDatabase):
            rows = self._sql.execute(
                "SELECT key, state, created_at, updated_at, usage"
                " FROM keys JOIN sessions USING (id)"
                " WHERE key >= ? AND key < ? AND set_aside = 0 ORDER BY key LIMIT ?",
                [first, key_bytes(prefix) + b"\xff", limit],  # no UTF-8 holds that byte
            )
            return [
                SessionInfo(key_text(key), state, created_at, updated_at, decode_usage(usage))
                for key, state, created_at, updated_at, usage in rows
            ]

    def set_aside(self, key: str) -> None:
        with self._writing(sync=False):
            self._sql.execute(
                "UPDATE sessions SET set_aside = id WHERE digest = ? AND set_aside = 0",
                [digest(key)],
            )

    def erase(self, key: str) -> None:
        with self._writing(sync=True):
            owned = self._sql.execute("SELECT id FROM sessions WHERE digest = ?", [digest(key)])
            for (session,) in owned.fetchall():
                self._empty_log(session, after=0)
                self._sql.execute("UPDATE keys SET key = NULL WHERE id = ?", [session])
                self._sql.execute("DELETE FROM sessions WHERE id = ?", [session])
        with contextlib.suppress(sqlite3.Error):  # it only saves room
            self._vacuum_if_due()
        self._empty_wal()

    def close(self) -> None:
        self._sql.close()

    def _configure(self) -> None:
        self._sql.execute("PRAGMA secure_delete = ON")
        self._sql.execute(f"PRAGMA journal_size_limit = {2**18}")
        self._sql.execute("PRAGMA wal_autocheckpoint = 128")  # pages
        self._sql.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'OFF'}")

    @contextlib.contextmanager
    def _writing(self, *, sync: bool) -> Iterator[None]:
        # What we write breaks no constraint, unless an index has parted from its table.
        with _damage_as(DamagedDatabase, sqlite3.SQLITE_CONSTRAINT), self._sql:
            if self._durable:
                self._sql.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._sql.execute("BEGIN IMMEDIATE")
            yield

    def _find(self, key: str) -> tuple[int | None, int]:
        found = self._sql.execute(
            "SELECT id, last_seq FROM sessions WHERE digest = ? AND set_aside = 0", [digest(key)]
        )
        return found.fetchone() or (None, 0)

    def _append(self, batch: Batch) -> None:
        session, last_seq = self._find(batch.key)
        if last_seq < batch.after:
            raise LogMissing
        seq, now = batch.after + len(batch.entries), time.time()
        summary = (seq, batch.state, encode(batch.usage), now)
        if session is None:
            (session,) = self._sql.execute("SELECT COALESCE(MAX(id), 0) + 1 FROM keys").fetchone()
            self._sql.execute(_ADD_KEY, [session, key_bytes(batch.key)])
            self._sql.execute(_ADD_SESSION, [session, digest(batch.key), 0, *summary, now])
        else:
            if last_seq > batch.after:  # a commit went through, though it reported failure
                self._empty_log(session, batch.after)
            self._sql.execute(
                "UPDATE sessions SET last_seq = ?, state = ?, usage = ?, updated_at = ?"
                " WHERE id = ?",
                [*summary, session],
            )
        self._sql.execute(_ADD_ENTRIES, [session, seq, encode(batch.entries)])

    def _empty_log(self, session: int, after: int) -> None:
        rows, values = "WHERE session = ? AND seq > ?", [session, after]
        size = f"SELECT COALESCE(SUM(LENGTH(entries)), 0) FROM log {rows}"
        self._sql.execute(f"UPDATE erased SET bytes = bytes + ({size})", values)
        self._sql.execute(
            f"UPDATE log SET session = NULL, seq = NULL, entries = NULL {rows}", values
        )

    def _vacuum_if_due(self) -> None:
        (is_due,) = self._sql.execute(
            "SELECT 4 * bytes > page_count * page_size"
            " FROM erased, pragma_page_count, pragma_page_size"
        ).fetchone()
        if is_due:
            self._sql.execute("UPDATE erased SET bytes = 0")  # first, so a failure is not repeated
            self._sql.execute("VACUUM")

    def _empty_wal(self) -> None:
        """It holds earlier versions of pages, which a reader may still be using."""
        deadline = time.monotonic() + READER_WAIT
        self._sql.execute("PRAGMA busy_timeout = 50")  # other writers wait while this does
        try:
            while self._sql.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    raise Failure(
                        ErrorCode.BACKEND_UNAVAILABLE,
                        "The session is deleted, but its text is not yet erased, as another "
                        "program is reading the database. Delete it again when that has finished.",
                    )
                time.sleep(0.01)
        finally:
            self._sql.execute(f"PRAGMA busy_timeout = {WRITER_WAIT * 1000:.0f}")

    def _copy_what_is_readable(self, target: sqlite3.Connection) -> None:
        """A session that is left without its entries is reported when it is next opened."""

        def readable(query: str, *values: int) -> list[tuple[int, ...]]:
            with contextlib.suppress(DamagedDatabase), _damage_as(DamagedDatabase):
                return self._sql.execute(query, values).fetchall()
            return []

        readable("BEGIN IMMEDIATE")  # until this is closed, nobody adds what the copy would lack
        for (last,) in readable("SELECT COALESCE(MAX(id), 0) FROM keys"):
            for session in range(1, last + 1):
                key = readable("SELECT * FROM keys WHERE id = ?", session)
                summary = readable("SELECT * FROM sessions WHERE id = ?", session)
                if key and summary:
                    log = readable("SELECT * FROM log WHERE session = ? ORDER BY seq", session)
                    with contextlib.suppress(sqlite3.IntegrityError):
                        target.executemany(_ADD_KEY, key)
                        target.executemany(_ADD_SESSION, summary)
                        target.executemany(_ADD_ENTRIES, log)


def error_code(error: BaseException) -> int:
    """SQLite's primary result code, or 0 for another's error."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


@contextlib.contextmanager
def _damage_as(kind: type[Exception], *more_codes: int) -> Iterator[None]:
    """A lack of room, descriptors or permission is never damage."""
    try:
        yield
    except UnicodeDecodeError as error:  # a key, or SQLite's own message about a garbled schema
        raise kind("it holds garbled text") from error
    except sqlite3.Error as error:
        if error_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, *more_codes):
            raise kind(error) from error
        raise
