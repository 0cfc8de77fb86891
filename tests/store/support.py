"""Helpers for the store's tests."""

import asyncio
import contextlib
import sqlite3
import sys
from pathlib import Path

from turnfsm.executor.scratch import Scratch
from turnfsm.executor.store.records import digest
from turnfsm.executor.store.store import Store
from turnfsm.fsm.entries import Edited
from turnfsm.fsm.messages import Message


def database(state):
    return state / "log" / "sessions.db"


def sql(state, statement, *values):
    with contextlib.closing(sqlite3.connect(database(state), isolation_level=None)) as connection:
        return connection.execute(statement, values).fetchall()


def rows_of(state, key):
    query = "SELECT log.rowid FROM log JOIN sessions ON id = session WHERE digest = ? ORDER BY seq"
    return [rowid for (rowid,) in sql(state, query, digest(key))]


@contextlib.asynccontextmanager
async def store_in(state):
    """For more sessions and entries than turns could make in the time."""
    store = Store(state, Scratch())
    try:
        yield store
    finally:
        await store.close()


async def say(log, text):
    end = len(log.history.messages)
    log.append(Edited(end, end, (Message("user", (text,)),)))
    await log.commit()


async def texts(store, key):
    return [message.text for message in (await store.history(key)).messages]


@contextlib.asynccontextmanager
async def host(temp, scenario, *args):
    """Runs a function of `hosts.py` in a process of its own."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "tests.store.hosts", scenario, *args),
        cwd=Path(__file__).parents[2],
        env={"TMPDIR": str(temp), "OPENAI_AGENTS_DISABLE_TRACING": "1"},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
