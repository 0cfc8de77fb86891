"""Nothing is told or done before the log has it."""

import json
import sqlite3

import pytest

from tests.store.support import sql
from tests.support import in_order, next_request, turn
from turnfsm.executor.store.database import Database
from turnfsm.executor.testing import Call
from turnfsm.fsm import entries


def stored_kinds(state):
    rows = sql(state, "SELECT entries FROM log WHERE session IS NOT NULL ORDER BY seq")
    return [entry["type"] for (row,) in rows for entry in json.loads(row)]


async def test_entries_are_stored_before_events_and_synced_before_effects(
    make, model, state, monkeypatch
):
    committed, synced, write = [], [], Database.write

    def spy(self, batches):
        write(self, batches)
        committed.extend(entry for batch in batches for entry in batch.entries)
        if self._sql.execute("PRAGMA synchronous").fetchone() == (2,):
            synced[:] = map(type, committed)

    async def lookup():
        return entries.Started in synced and "Started" in stored_kinds(state)

    async def is_committed(event):
        assert event in [entry.event() for entry in committed]
        assert entries.Finished in synced or type(event).__name__ != "TurnComplete"

    monkeypatch.setattr(Database, "write", spy)
    model.add(["one ", "two ", Call("lookup")], "three")
    events = await turn(make(state_dir=state), "hi", [lookup], each=is_committed)
    assert events.response == "one two three" and events.completion.result is True


@pytest.mark.parametrize("kind", [entries.Began, entries.Started, entries.Finished])
async def test_a_commit_that_went_through_but_reported_failure_is_not_doubled(
    make, model, state, monkeypatch, kind
):
    write, ran = Database.write, []

    def failing(self, batches):
        write(self, batches)
        if any(isinstance(entry, kind) for batch in batches for entry in batch.entries):
            raise sqlite3.OperationalError("disk I/O error")

    async def pay():
        ran.append("pay")
        return "<receipt>"

    executor = make(state_dir=state)
    model.add(Call("pay"), "<paid>")
    with monkeypatch.context() as patch:
        patch.setattr(Database, "write", failing)
        assert (await turn(executor, "<first>", [pay])).error.code == "backend_unavailable"
    assert len(ran) == (kind is entries.Finished)
    await next_request(executor, model, "<second>")
    await executor.close_session("s")
    endings = [name for name in stored_kinds(state) if name in ("Finished", "Failed")]
    assert endings == ["Failed", "Finished"]
    text = (await next_request(executor, model)).text
    assert in_order(text, "<first>", *["<receipt>"] * len(ran), "<second>", "the next prompt")
