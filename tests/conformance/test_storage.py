import asyncio
import multiprocessing
import shutil
import sys
import time
from pathlib import Path

import pytest

from tests.support import KEY, PNG, assistant, contents, in_order, next_request, notice, turn, user
from turnfsm.executor.testing import Call, Gate, HttpError

SAMPLES = Path(__file__).parents[1] / "samples"
HOST = """
import asyncio, sys
from tests.support import contents
from tests.support import build, turn

async def main(backend, url, state_dir):
    executor = build(backend, url, state_dir=state_dir)
    await turn(executor, "before the kill")
    await turn(executor, "cut short")

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
async def stored(make, model, state):
    """A session that an executor has stored and closed."""

    async def lookup():
        return "stored result"

    model.add(Call("lookup"), "stored answer")
    async with make(state_dir=state) as executor:
        await turn(executor, "stored prompt", [lookup])
    return next(state.glob("sessions/*/record.jsonl"))


async def test_a_restart_resumes_natively_from_private_files(make, model, state, stored):
    before = model.requests[-1].history
    executor = make(state_dir=state)
    request = await next_request(executor, model)
    assert request.history[: len(before)] == before and "stored answer" in request.text
    await executor.close()
    assert not [path for path in [state, *state.rglob("*")] if path.stat().st_mode & 0o077]
    assert KEY.encode() not in contents(state)


async def test_a_killed_host_frees_its_session_and_loses_nothing(
    make, model, state, backend, tmp_path
):
    gate = Gate()
    model.add("first answer", gate)
    host = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", HOST, backend, model.url, state),
        cwd=Path(__file__).parents[2],
        env={"TMPDIR": str(tmp_path)},
    )
    try:
        await gate.reached.wait()
        executor = make(state_dir=state)
        error = (await turn(executor, "too soon")).error
        assert (error.code, error.retryable) == ("session_locked", False)
    finally:
        host.kill()
        await host.wait()
    text = (await next_request(executor, model)).text
    assert in_order(text, "before the kill", "first answer", "cut short", "the next prompt")
    assert "too soon" not in text


async def test_a_session_is_free_once_its_holder_lets_go(make, model, state):
    first, second = make(state_dir=state), make(state_dir=state)
    await next_request(first, model, "first")
    assert (await turn(second)).error.code == "session_locked"
    await first.close_session("s")
    assert "first" in (await next_request(second, model)).text


async def test_any_string_is_a_safe_key(make, model, state):
    executor = make(state_dir=state)
    keys = ["", "../../x", "/", "a\0b", "A", "a", "é" * 5000, "."]
    for round_ in (1, 2):
        for n, key in enumerate(keys):
            text = (await next_request(executor, model, f"mark{n}", session_id=key)).text
            assert text.count("mark") == text.count(f"mark{n}") == round_
            await executor.close_session(key)
    assert list(state.parent.iterdir()) == [state]


@pytest.mark.parametrize("junk", [b"", b"\0" * 64, b'{"format":1}\nnonsense\n'], ids=repr)
async def test_a_corrupt_record_is_set_aside_and_reported(make, model, state, stored, junk):
    stored.write_bytes(junk)
    executor = make(state_dir=state)
    assert "corrupt" in (await turn(executor, [notice("x"), user("y")])).error.message
    await next_request(executor, model)
    assert next(state.glob("sessions/*/corrupt-*/record.jsonl")).read_bytes() == junk
    await executor.delete_session("s")
    assert not contents(state)


async def test_a_corrupt_record_gives_way_to_the_hosts_transcript(make, model, state, stored):
    stored.write_bytes(b"junk")
    transcript = [user("stored prompt"), assistant("stored answer"), user("more")]
    request = await next_request(make(state_dir=state), model, transcript)
    assert in_order(request.text, "stored prompt", "stored answer", "more")


@pytest.mark.parametrize("damage", ["corrupt", "missing"])
async def test_a_lost_conversation_is_seeded_from_our_record(make, model, state, stored, damage):
    for path in (state / "conversations").rglob("*"):
        if path.is_file():
            path.write_bytes(b"junk" * 999) if damage == "corrupt" else path.unlink()
    text = (await next_request(make(state_dir=state), model)).text
    assert in_order(text, "stored prompt", "stored result", "stored answer", "the next prompt")
    assert damage == "missing" or b"junk" * 999 in contents(stored.parent)


async def test_half_a_line_at_the_end_is_dropped(make, model, state, stored):
    stored.write_bytes(stored.read_bytes() + b'{"add":[{"ro')
    for _ in range(2):
        async with make(state_dir=state) as executor:
            assert "stored answer" in (await next_request(executor, model)).text


async def test_a_newer_format_is_refused_and_left_alone(make, state, stored):
    stored.write_bytes(b'{"format":99}\n')
    executor = make(state_dir=state)
    for _ in range(2):
        assert "format 99" in (await turn(executor)).error.message
    assert stored.read_bytes() == b'{"format":99}\n'


async def test_a_state_dir_that_cannot_be_used(make, state):
    state.write_text("a file")
    error = (await turn(make(state_dir=state))).error
    assert error.code == "backend_unavailable" and str(state) in error.message


async def test_a_write_that_failed_is_made_up_for_on_closing(make, model, state, caplog):
    async def obstruct():
        (record,) = state.glob("sessions/*/record.jsonl")
        record.rename(state / "kept")
        record.mkdir()

    executor = make(state_dir=state)
    model.add(Call("obstruct"), "the answer")
    assert (await turn(executor, "hi", [obstruct])).response == "the answer"
    assert "could not be put in order" in caplog.text
    caplog.clear()
    (record,) = state.glob("sessions/*/record.jsonl")
    record.rmdir()
    (state / "kept").rename(record)
    await executor.close()
    assert b"the answer" in record.read_bytes()


async def test_delete_session_erases_abandoned_conversations_too(make, model, state, stored):
    executor = make(state_dir=state)
    model.add("ok", HttpError(400), "ok", "ok")
    await turn(
        executor, [user("stored prompt"), assistant("x"), user("y"), assistant("z"), user("e")]
    )
    await turn(executor, "rejected")
    await turn(executor, "stored again")
    await turn(executor, "bystander", session_id="t")
    await executor.close_session("s")
    await executor.delete_session("s")
    assert b"stored" not in contents(state) and b"bystander" in contents(state)
    await executor.delete_session("t")
    await executor.close()
    assert sorted(path.name for path in state.rglob("*")) == ["conversations", "sessions"]


@pytest.mark.parametrize("sample", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
async def test_a_stored_sample_opens_whole(make, model, state, sample, backend):
    shutil.copytree(sample, state)
    request = await next_request(make(state_dir=state), model, session_id=backend)
    expected = ("sample prompt", "sample result", "sample answer", "sample interrupted")
    assert in_order(request.text, *expected) and "sample rejected" not in request.text
    assert PNG in request.text
    assert "earlier_" not in request.text  # so it was resumed, not seeded


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
async def test_a_forked_child_does_not_keep_the_session_locked(executor, model):
    await next_request(executor, model)
    fork = multiprocessing.get_context("fork")
    running = fork.Event()
    child = fork.Process(target=lambda: (running.set(), time.sleep(60)))
    child.start()
    try:
        running.wait()
        await executor.close_session("s")
        await next_request(executor, model)
    finally:
        child.kill()
        child.join()


async def test_the_temporary_folder_may_vanish_while_nothing_is_open(make, model, state, temp):
    executor = make(state_dir=state)
    await next_request(executor, model, "first")
    await executor.close_session("s")
    shutil.rmtree(next(temp.iterdir()))
    assert "first" in (await next_request(executor, model)).text
