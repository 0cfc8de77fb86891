"""Format 2: the sessions' logs in one SQLite database. All of it blocks."""

import json
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path

from turnfsm.executor.store.records import (
    Batch,
    SessionInfo,
    decode_entries,
    encode_entries,
    key_bytes,
)
from turnfsm.fsm.causes import Failure
from turnfsm.fsm.entries import Entry
from turnfsm.fsm.events import ErrorCode

FORMAT = 2
FILE = "sessions.db"

_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS sessions (
        id INTEGER PRIMARY KEY,
        key BLOB NOT NULL,
        set_aside INTEGER NOT NULL DEFAULT 0,  -- its id, once it has been found damaged
        last_seq INTEGER NOT NULL,
        state TEXT NOT NULL,
        usage TEXT NOT NULL,
        created_at REAL NOT NULL,
        updated_at REAL NOT NULL,
        UNIQUE (key, set_aside)
    );
    CREATE TABLE IF NOT EXISTS log (
        session INTEGER NOT NULL,
        seq INTEGER NOT NULL,  -- of the last of its entries
        entries BLOB NOT NULL,
        PRIMARY KEY (session, seq)
    );
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""
_UPSERT = """
    INSERT INTO sessions (key, last_seq, state, usage, created_at, updated_at)
    VALUES (:key, :seq, :state, :usage, :now, :now)
    ON CONFLICT (key, set_aside)
    DO UPDATE SET last_seq = :seq, state = :state, usage = :usage, updated_at = :now
"""
_APPEND = (
    "INSERT INTO log SELECT id, :seq, :entries FROM sessions WHERE key = :key AND set_aside = 0"
)


class DamagedSession(Exception):
    pass


class Database:
    def __init__(self, folder: Path) -> None:
        path = folder / FILE
        if not path.exists():
            path.touch(mode=0o600)  # SQLite gives its other files the same mode
        self._sql = sqlite3.connect(path, timeout=30, isolation_level=None)
        try:
            self._prepare()
        except BaseException:
            self._sql.close()
            raise

    def read(self, key: str) -> list[Entry]:
        rows = self._sql.execute(
            "SELECT last_seq, seq, entries FROM sessions LEFT JOIN log ON session = id"
            " WHERE key = ? AND set_aside = 0 ORDER BY seq",
            [key_bytes(key)],
        )
        log: list[Entry] = []
        expected = 0
        try:
            for expected, seq, entries in rows:  # noqa: B007 (read after the loop)
                log += decode_entries(entries)
                if len(log) != seq:
                    raise ValueError(f"entries are missing before number {seq}")
            if len(log) != expected:
                raise ValueError("its last entries are missing")
        except (ValueError, TypeError) as error:
            raise DamagedSession(error) from error
        finally:
            rows.close()
        return log

    def write(self, batches: Sequence[Batch], *, sync: bool) -> None:
        rows = [
            {
                "key": key_bytes(batch.key),
                "seq": batch.after + len(batch.entries),
                "entries": encode_entries(batch.entries),
                "state": batch.state,
                "usage": json.dumps(batch.usage),
                "now": time.time(),
            }
            for batch in batches
        ]
        self._sql.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
        with self._sql:
            self._sql.execute("BEGIN IMMEDIATE")
            self._sql.executemany(_UPSERT, rows)
            self._sql.executemany(_APPEND, rows)

    def sessions(self, prefix: str, limit: int, after: str | None) -> list[SessionInfo]:
        first = key_bytes(prefix)
        if after is not None:
            first = max(first, key_bytes(after) + b"\0")
        rows = self._sql.execute(
            "SELECT key, state, created_at, updated_at, usage FROM sessions"
            " WHERE key >= ? AND key < ? AND set_aside = 0 ORDER BY key LIMIT ?",
            [first, key_bytes(prefix) + b"\xff", limit],  # no UTF-8 holds that byte
        )
        return [
            SessionInfo(key.decode("utf-8", "surrogatepass"), state, made, used, json.loads(usage))
            for key, state, made, used, usage in rows
        ]

    def set_aside(self, key: str) -> None:
        self._sql.execute(
            "UPDATE sessions SET set_aside = id WHERE key = ? AND set_aside = 0", [key_bytes(key)]
        )

    def erase(self, key: str) -> None:
        self._sql.execute("PRAGMA synchronous = FULL")
        with self._sql:
            self._sql.execute("BEGIN IMMEDIATE")
            owned = "SELECT id FROM sessions WHERE key = ?"
            self._sql.execute(f"DELETE FROM log WHERE session IN ({owned})", [key_bytes(key)])
            self._sql.execute("DELETE FROM sessions WHERE key = ?", [key_bytes(key)])
        self._sql.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # that file holds earlier pages

    def close(self) -> None:
        self._sql.close()

    def _prepare(self) -> None:
        (found,) = self._sql.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            versions = f"Sessions are stored in format {found}, and this turnfsm reads {FORMAT}."
            raise Failure(
                ErrorCode.BACKEND_UNAVAILABLE, f"{versions} Upgrade turnfsm to open them."
            )
        self._sql.executescript("PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON;")
        if not found:
            self._sql.executescript(_SCHEMA)
