"""The store's files, its locks, and what can go into it."""

import multiprocessing
import shutil
import signal

import pytest

from tests.store.support import host, say, store_in, texts
from tests.support import KEY, contents, in_order, next_request, turn
from turnfsm.executor.testing import Call, HttpError


async def test_files_are_private_and_hold_no_api_key(make, model, state):
    await next_request(make(state_dir=state), model)
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in [state, *state.rglob("*")]}
    assert modes == {(True, 0o700), (False, 0o600)}
    assert KEY.encode() not in contents(state)


async def test_a_state_dir_that_cannot_be_used(make, state):
    state.write_text("a file")
    error = (await turn(make(state_dir=state))).error
    assert error.code == "backend_unavailable" and str(state) in error.message


async def test_two_processes_start_together_on_a_new_state_dir(tmp_path):
    async with (
        host(tmp_path, "starting_together", tmp_path, "a") as a,
        host(tmp_path, "starting_together", tmp_path, "b") as b,
    ):
        assert [await process.stdout.readline() for process in (a, b)] == [b"ready\n"] * 2
        for number in range(10):
            for process in (a, b):
                process.stdin.write(b"%d\n" % number)
            assert [await process.stdout.readline() for process in (a, b)] == [b"done\n"] * 2
            async with store_in(tmp_path / str(number)) as store:
                assert [await texts(store, key) for key in "ab"] == [["a"], ["b"]]


async def test_a_session_is_free_once_its_holder_lets_go(make, model, state):
    first, second = make(state_dir=state), make(state_dir=state)
    await next_request(first, model, "<first>")
    assert (await turn(second)).error.code == "session_locked"
    await first.close_session("s")
    assert "<first>" in (await next_request(second, model)).text


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
async def test_a_forked_child_does_not_keep_a_session_locked(make, model, state):
    holder = make(state_dir=state)
    await next_request(holder, model, "<first>")
    fork = multiprocessing.get_context("fork")
    running = fork.Event()
    child = fork.Process(target=lambda: (running.set(), signal.pause()))
    child.start()
    try:
        running.wait()
        holder._store._locks.pop("s")._close()  # as dying would, which leaves the file there
        assert "<first>" in (await next_request(make(state_dir=state), model)).text
    finally:
        child.kill()
        child.join()


@pytest.mark.parametrize("durable", [True, False])
async def test_a_cleaner_may_take_the_temporary_folder(make, model, state, temp, durable):
    executor = make(state_dir=state if durable else None)
    await next_request(executor, model, "<first>")
    for folder in list(temp.iterdir()):
        shutil.rmtree(folder.rename(temp / "taken"))
    await next_request(executor, model, "<second>")
    await executor.close_session("s")
    assert in_order((await next_request(executor, model)).text, "<first>", "<second>")
    await executor.delete_session("s")
    assert await executor.list_sessions() == []


async def test_any_string_is_a_safe_key(make, model, state):
    keys = ["", "../../x", "a\0b", "a\0c", "A", "a", "é" * 5000, "\ud800", "\udce9", "\ufffd"]
    for round_ in (1, 2):
        async with make(state_dir=state) as executor:
            for n, key in enumerate(keys):
                text = (await next_request(executor, model, f"mark{n}", session_id=key)).text
                assert text.count("mark") == text.count(f"mark{n}") == round_
            assert [session.key for session in await executor.list_sessions()] == sorted(keys)
    assert list(state.parent.iterdir()) == [state]


async def test_any_text_can_be_stored(make, model, state, caplog):
    caplog.set_level("ERROR", "turnfsm")  # xdist cannot report a log that holds a surrogate
    odd = "\0\ud800"

    async def returns(text: str):
        return {"value": f"<result{odd}>"}

    async def raises():
        raise ValueError(f"<error{odd}>")

    calls = [Call("returns", {"text": odd}, id=f"id{odd}"), Call("raises"), Call(f"name{odd}")]
    model.add([f"<words{odd}>", *calls], HttpError(403, f"<refusal{odd}>"))
    async with make(state_dir=state) as executor:
        events = await turn(executor, f"<prompt{odd}>", [returns, raises])
        assert "<refusal" in events.error.message
    text = (await next_request(make(state_dir=state), model)).text
    assert in_order(text, "<prompt\0\ufffd>", "<words\0\ufffd>", "<result", "<error\0\ufffd>")


async def test_an_entry_with_a_lone_surrogate_is_stored_with_a_replacement(state):
    async with store_in(state) as store:
        await say(await store.hold("s"), "a\udce9b")
        assert await texts(store, "s") == ["a\ufffdb"]
