"""Damage to one session, and to the whole database."""

import shutil

import pytest

from tests.store.support import database, rows_of, say, sql, store_in, texts
from tests.support import assistant, contents, in_order, next_request, notice, turn, user
from turnfsm.executor.store.records import digest
from turnfsm.executor.testing import Stall
from turnfsm.fsm import Failure

PAGE = 4096
LONG = "<victim>" + " filler" * 3000 + "<its middle>" + " filler" * 3000
TRANSCRIPT = [user("<earlier>"), assistant("<its answer>"), user("<more>")]


@pytest.fixture
async def stored(make, model, state):
    async with make(state_dir=state) as executor:
        for prompt, key in [("<bystander>", "other"), (LONG, "s"), ("<again>", "s")]:
            await next_request(executor, model, prompt, session_id=key)


def overwrite(state, offset, junk):
    with database(state).open("r+b") as file:
        file.seek(offset)
        file.write(junk)


def spoil_page_with(state, text):
    overwrite(state, database(state).read_bytes().rindex(text) // PAGE * PAGE, b"\xff" * PAGE)


def replace_entries(state, entries):
    sql(state, "UPDATE log SET entries = ? WHERE rowid = ?", entries, rows_of(state, "s")[-1])


def add_entry(state, entry):
    [(session, seq)] = sql(state, "SELECT id, last_seq FROM sessions WHERE digest = ?", digest("s"))
    sql(state, "INSERT INTO log VALUES (?, ?, ?)", session, seq + 1, b"[%b]" % entry)
    sql(state, "UPDATE sessions SET last_seq = ? WHERE id = ?", seq + 1, session)


def delete_row(state, index):
    sql(state, "DELETE FROM log WHERE rowid = ?", rows_of(state, "s")[index])


def edit_schema(state, old, new):
    overwrite(state, database(state).read_bytes().index(old), new)


def truncate(state, size):
    database(state).write_bytes(database(state).read_bytes()[:size])


TO_A_SESSION = {
    "bad JSON": lambda state: replace_entries(state, b'[{"type":'),
    "bad UTF-8": lambda state: replace_entries(state, b'[{"type":"Text","text":"\xff"}]'),
    "no entries": lambda state: replace_entries(state, None),
    "a missing row": lambda state: delete_row(state, 1),
    "a missing last row": lambda state: delete_row(state, -1),
    "a corrupt page": lambda state: spoil_page_with(state, b"<its middle>"),
    "no fold": lambda state: add_entry(state, b'{"type":"Restored","indexes":[99]}'),
}
TO_THE_DATABASE = {
    "a garbage header": lambda state: overwrite(state, 0, b"junk" * 25),
    "truncated": lambda state: truncate(state, 3 * PAGE),
    "emptied": lambda state: truncate(state, 0),
    "a corrupt schema": lambda state: edit_schema(state, b"CREATE TABLE log", b"CREATE \xff\xfe"),
    "a missing table": lambda state: sql(state, "DROP TABLE log"),
}


@pytest.mark.parametrize("damage", TO_A_SESSION)
async def test_a_damaged_session_is_set_aside_and_harms_no_other(
    make, model, state, stored, damage
):
    TO_A_SESSION[damage](state)
    executor = make(state_dir=state)
    with pytest.raises(Failure, match="corrupt"):
        await executor.history("s")
    error = (await turn(executor, [notice("x"), user("y")])).error
    assert error.code == "backend_unavailable" and "set aside" in error.message
    assert (await next_request(executor, model)).text == "the next prompt"
    assert "<bystander>" in (await next_request(executor, model, session_id="other")).text
    assert [session.key for session in await executor.list_sessions()] == ["other", "s"]
    await executor.delete_session("other")
    assert b"<victim>" in contents(state) and b"<bystander>" not in contents(state)


async def test_a_transcript_restores_it_and_deleting_erases_both(
    make, model, state, stored, caplog
):
    replace_entries(state, b"junk")
    executor = make(state_dir=state)
    request = await next_request(executor, model, TRANSCRIPT)
    assert request.text.split() == ["<earlier>", "<its", "answer>", "<more>"]
    assert "set aside" in caplog.text
    await executor.delete_session("s")
    assert not [text for text in (b"<victim>", b"<earlier>") if text in contents(state)]


async def test_a_damaged_summary_does_not_spoil_the_list(make, state, stored):
    sql(state, "UPDATE sessions SET usage = 'junk' WHERE digest = ?", digest("s"))
    other, damaged = await make(state_dir=state).list_sessions()
    assert other.usage["output_tokens"] == 5 and damaged.usage is None


@pytest.mark.parametrize("damage", TO_THE_DATABASE)
async def test_a_damaged_database_is_set_aside_as_it_is(make, model, state, stored, damage, caplog):
    TO_THE_DATABASE[damage](state)
    damaged = database(state).read_bytes()
    executor = make(state_dir=state)
    error = (await turn(executor)).error
    (aside,) = state.glob("log/corrupt-*")
    assert error.code == "backend_unavailable" and "corrupt" in error.message
    assert str(aside) in error.message and str(aside) in caplog.text
    assert (await next_request(executor, model)).text == "the next prompt"
    await executor.close()
    assert (aside / "sessions.db").read_bytes() == damaged
    assert not [path for path in state.rglob("*") if path.stat().st_mode & 0o077]


async def test_deleting_fails_while_a_damaged_copy_may_hold_the_text(make, model, state, stored):
    overwrite(state, 0, b"junk")
    executor = make(state_dir=state)
    assert in_order((await next_request(executor, model, TRANSCRIPT)).text, "<earlier>", "<more>")
    (aside,) = state.glob("log/corrupt-*")
    with pytest.raises(Failure, match=aside.name):
        await executor.delete_session("s")
    shutil.rmtree(aside)
    await executor.delete_session("s")
    assert not [text for text in (b"<victim>", b"<earlier>") if text in contents(state)]


async def test_the_wal_goes_aside_with_its_database(state, tmp_path):
    async with store_in(tmp_path / "crashed") as store:
        await say(await store.hold("s"), "<only in the WAL>")
        shutil.copytree(tmp_path / "crashed", state)
    truncate(state, 0)
    async with store_in(state) as store:
        with pytest.raises(Failure, match="set aside"):
            await store.sessions("", 10, None)
    assert b"<only in the WAL>" in next(state.glob("log/corrupt-*/sessions.db-wal")).read_bytes()


async def test_when_a_corrupt_page_stops_all_writing_the_rest_is_saved(state):
    async with store_in(state) as store:
        for key in ("a", "b", "victim"):
            log = await store.hold(key)
            for _ in range(3):
                await say(log, f"<{key}>" + "x" * 3000)
    spoil_page_with(state, b"<victim>")  # the page that the next row would go on
    async with store_in(state) as one, store_in(state) as other:
        a, b = await one.hold("a"), await other.hold("b")
        await say(a, "<after>")
        await say(b, "<after>")
        assert (await one.hold("victim")).damage
    async with store_in(state) as store:
        for key in ("a", "b"):
            assert await texts(store, key) == [f"<{key}>" + "x" * 3000] * 3 + ["<after>"]
    assert len(list(state.glob("log/corrupt-*"))) == 1


async def test_tables_that_disagree_do_not_block_new_sessions(make, model, state, stored):
    sql(state, "DELETE FROM keys WHERE key = ?", b"s")  # so that its id is given out again
    executor = make(state_dir=state)
    assert (await next_request(executor, model, session_id="new")).text == "the next prompt"
    assert "<bystander>" in (await next_request(executor, model, session_id="other")).text
    assert b"<victim>" in contents(next(state.glob("log/corrupt-*")))


async def test_an_open_session_outlives_its_database(make, model, state):
    executor = make(state_dir=state)
    await next_request(executor, model, "<first>")
    database(state).unlink()
    model.add(Stall())
    assert "removed or set aside" in (await turn(executor, "<second>")).error.message
    await executor.close()
    request = await next_request(make(state_dir=state), model)
    assert in_order(request.text, "<first>", "<second>", "the next prompt")


async def test_a_newer_format_is_refused_and_left_alone(make, state, stored):
    sql(state, "DROP TABLE log")
    sql(state, "PRAGMA user_version = 99")
    before = contents(state)
    executor = make(state_dir=state)
    for _ in range(2):
        error = (await turn(executor)).error
        assert error.code == "backend_unavailable" and "format 99" in error.message
    for call in (executor.history, executor.list_sessions, executor.delete_session):
        with pytest.raises(Failure, match="format 99"):
            await call("s")
    assert contents(state) == before
