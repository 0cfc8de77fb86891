"""Deleted text is gone from the bytes of every file."""

import asyncio
import contextlib
import random
import re
import sqlite3

import pytest

from tests.store.support import database, say, store_in, texts
from tests.support import contents, next_request, turn
from turnfsm.executor import Limits
from turnfsm.executor.store import database as database_module
from turnfsm.executor.testing import Call
from turnfsm.fsm import Failure


def numbers_in(folder, label):
    return {int(number) for number in re.findall(rb"<%b (\d+)>" % label, contents(folder))}


@pytest.mark.parametrize("seed", range(2))
async def test_no_copy_is_left_among_interleaved_sessions(state, seed):
    chance, said, logs = random.Random(seed), {}, {}

    def key(number):
        return f"{number * 37 % 101}<key {number}>" + "k" * (number * 13 % 200)

    async def add(number):
        text = f"<text {number}>" * chance.choice([1, 1, 3, 10, 30, 100, 1000])
        said.setdefault(number, []).append(text)
        await say(logs[number], text)

    async with store_in(state) as one, store_in(state) as other:
        stores = [one, other]
        for first in range(0, 120, 40):
            for number in range(first, first + 40):
                logs[number] = await stores[number % 2].hold(key(number))
            for _ in range(6):
                await asyncio.gather(*map(add, chance.sample(list(logs), len(logs))))
            for number in chance.sample(list(logs), 32):
                del logs[number], said[number]
                await stores[number % 2].let_go(key(number))
                await chance.choice(stores).erase(key(number))
                assert numbers_in(state, b"text") == set(logs) >= numbers_in(state, b"key")
                await add(chance.choice(list(logs)))
        assert {number: await texts(one, key(number)) for number in logs} == said


async def test_deleting_gives_the_room_back(state):
    async with store_in(state) as store:
        logs = [await store.hold(str(number)) for number in range(10)]
        for _ in range(50):
            await asyncio.gather(*(say(log, "x" * 2000) for log in logs))
        await store.erase("0")
        before = database(state).stat().st_size
        for number in range(1, 9):
            await store.erase(str(number))
        assert database(state).stat().st_size < before / 2
        assert await texts(store, "9") == ["x" * 2000] * 50


@pytest.mark.parametrize("durable", [True, False])
async def test_a_deleted_session_is_in_no_file(make, model, state, temp, durable):
    async def lookup(query: str):
        return "s3cr3t result " * 10_000

    executor = make(state_dir=state if durable else None)
    key = "s3cr3t key"
    model.add(Call("lookup", {"query": "s3cr3t argument"}), "s3cr3t answer", "bystander")
    await turn(executor, "s3cr3t prompt", [lookup], session_id=key)
    await turn(executor, session_id="other")
    await executor.rewind_session(key, 0)
    assert b"s3cr3t result" in contents(state) + contents(temp)
    await executor.delete_session(key)
    assert b"s3cr3t" not in contents(state) + contents(temp)
    assert "s3cr3t" not in (await next_request(executor, model, session_id=key)).text
    assert "bystander" in (await next_request(executor, model, session_id="other")).text


async def test_a_reader_that_keeps_old_pages_makes_deleting_fail(make, model, state, monkeypatch):
    monkeypatch.setattr(database_module, "READER_WAIT", 0)
    executor = make(state_dir=state)
    await next_request(executor, model, "s3cr3t")
    with contextlib.closing(sqlite3.connect(database(state))) as backup:
        backup.executescript("BEGIN; SELECT * FROM log")
        with pytest.raises(Failure, match="not yet erased"):
            await executor.delete_session("s")
    await executor.delete_session("s")
    assert b"s3cr3t" not in contents(state)


async def test_a_session_that_another_holds_is_not_deleted(make, model, state):
    holder = make(state_dir=state)
    await next_request(holder, model, "kept")
    with pytest.raises(Failure) as raised:
        await make(state_dir=state).delete_session("s")
    await holder.close_session("s")
    assert raised.value.code == "session_locked"
    assert "kept" in (await next_request(holder, model)).text


async def test_sessions_with_no_state_dir_take_little_room(make, model, temp):
    executor = make(limits=Limits(idle_sessions=1))

    async def room_after(keys):
        for key in keys:
            await next_request(executor, model, f"<{key}>", session_id=str(key))
        for key in keys:
            await executor.close_session(str(key))
        await executor.delete_session("nobody")  # which empties the WAL
        return len(contents(temp))

    before = await room_after(range(2))
    # The harness's files for one conversation are some 500 kB, and a spare one may be open.
    assert await room_after(range(2, 32)) - before < 1_000_000
    assert "<0>" in (await next_request(executor, model, session_id="0")).text
