"""Sessions of format 1, as a host sees them: what the model is sent next."""

import asyncio
import json
import signal
import sys
from pathlib import Path

import pytest

from tests.store.samples import folder_of, old_files, unpack
from tests.support import BACKENDS, PNG, assistant, contents, in_order, next_request, turn, user
from turnfsm.fsm.messages import NEVER_RAN, OUTCOME_UNKNOWN

WRITERS = ["antigravity", "responses", "chat"]
CRASHED = ["<first answer>", "<second>", "<steer result>", "<steer>", "<a result>"]
LAST_REPLY = ["<working>", "<b result>", OUTCOME_UNKNOWN]
FIRST = ["<first>", "<first answer>"]
SINCE_SUMMARY = ["<b result>", "<third answer>", "<fourth>", "<fourth answer>"]

# For each story: what the model is sent, in order, and what it is not.
STORIES = {
    "calls": (
        [
            *("<first>", PNG, "<looking>", "<a result>", "<b result>", "<long begins>"),
            *("<broken result>", "did not approve", "<first answer>", "<notice>", "<second>"),
            *("<steer result>", "<steer>", "<second answer>", "<third>", "<half>"),
        ],
        ["<denied>"],
    ),
    "faults": ([*FIRST, "<second>", "<b result>", "<long begins>", "<second answer>"], []),
    "rejected": (
        [*FIRST, "<a result>", "<fourth answer>", "<fifth>", "<sixth>", "<long begins>"],
        [PNG, "<rejected>", "<refused result>"],
    ),
    "edited": ([*FIRST, "<second>", "<long begins>", "<second answer>"], ["<replaced>"]),
    "killed": (CRASHED, []),
    "recovered": ([*CRASHED[:-1], "<third>", "<third answer>"], []),
}
SESSIONS = {f"{writer}/{name}": STORIES[name] for writer in WRITERS for name in STORIES} | {
    "antigravity-chat/calls": STORIES["calls"],
    "antigravity/killed": ([*CRASHED, *LAST_REPLY, NEVER_RAN], []),
    "antigravity/moved": ([*CRASHED, *LAST_REPLY, "<third>", "<long ends>"], []),
    "antigravity/compacted": (["<gist>", *SINCE_SUMMARY], ["<a result>", "<second answer>"]),
    "antigravity/abandoned": (["<gist>", *SINCE_SUMMARY], ["<a result>", "<rejected>"]),
    "antigravity/builtins": (["1: <file text>", "<waiting>", "<a result>", OUTCOME_UNKNOWN], []),
}

HOST = """
import asyncio, os, signal, sys
from tests.support import build, turn

url, state_dir, key, fatal_event, fatal_path = sys.argv[1:]

def die_there(event, args):
    if event == fatal_event and fatal_path in str(args[0]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(die_there)
asyncio.run(turn(build("antigravity", url, state_dir=state_dir), session_id=key))
"""

each_backend = pytest.mark.parametrize("backend", BACKENDS)


@pytest.fixture(autouse=True)
def trust_the_samples(model):
    model.trust_tokens()


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def assert_whole(request, key):
    sent, unsent = SESSIONS[key]
    assert in_order(request.text, *sent, "the next prompt"), key
    framing = ["USER_REQUEST", "earlier_transcript"]
    assert not [text for text in (*unsent, *framing) if text in request.text], key


@each_backend
async def test_every_sample_opens_whole_and_its_old_files_go(make, model, state):
    executor = make(state_dir=unpack(state, *SESSIONS))
    for key in SESSIONS:
        assert_whole(await next_request(executor, model, session_id=key), key)
    assert all("/corrupt-" in str(path) for path in old_files(state))


@each_backend
async def test_an_encrypted_summary_goes_only_to_responses(make, model, state, backend):
    key = "responses/compacted"
    request = await next_request(make(state_dir=unpack(state, key)), model, session_id=key)
    assert in_order(request.text, "<third>", *SINCE_SUMMARY)
    is_compacted = request.history[0].get("type") == "compaction"
    assert is_compacted == (backend == "responses") == ("<a result>" not in request.text)


async def test_a_signature_goes_back_to_gemini(make, model, state):
    key = "antigravity/calls"
    request = await next_request(make(state_dir=unpack(state, key)), model, session_id=key)
    assert '"thoughtSignature": "c2lnbmF0dXJl"' in json.dumps(request.history)


@each_backend
async def test_the_same_transcript_carries_a_crashed_turn_on(make, model, state):
    key = "antigravity/killed"
    transcript = [user("<first>"), assistant("<first answer>"), user("<second>")]
    executor = make(state_dir=unpack(state, key))
    request = await next_request(executor, model, transcript, session_id=key)
    assert in_order(request.text, *CRASHED, *LAST_REPLY, NEVER_RAN)


async def test_history_can_be_read_before_the_first_turn(make, model, state):
    key = "responses/calls"
    executor = make(state_dir=unpack(state, key))
    before = await executor.history(key)
    await next_request(executor, model, session_id=key)
    assert "<long ends>" in json.dumps(before) and (await executor.history(key))[:-2] == before


@pytest.mark.parametrize("opened", [False, True])
async def test_deleting_erases_the_old_files_and_what_was_set_aside(make, model, state, opened):
    key = "antigravity/moved"
    executor = make(state_dir=unpack(state, key))
    if opened:
        await next_request(executor, model, session_id=key)
    await executor.delete_session(key)
    assert not old_files(state) and b"<first>" not in contents(state)


async def test_a_corrupt_record_is_reported_once_and_kept(make, model, state):
    key = "chat/calls"
    (folder_of(unpack(state, key), key) / "record.jsonl").write_bytes(b"junk")
    executor = make(state_dir=state)
    assert "corrupt" in (await turn(executor, session_id=key)).error.message
    assert "<first>" not in (await next_request(executor, model, session_id=key)).text
    assert b"junk" in old_files(state).values()


@pytest.mark.parametrize(
    ("event", "path"),
    [
        pytest.param("sqlite3.connect", "scratch-", id="while reading"),
        pytest.param("os.rmdir", "scratch-", id="before the commit"),
        pytest.param("os.remove", "record.jsonl", id="after the commit"),
        pytest.param("os.remove", "transcript_full.jsonl", id="while removing"),
        pytest.param("os.remove", ".conversation", id="at the last file"),
    ],
)
async def test_a_migration_that_is_killed_loses_nothing(make, model, state, tmp_path, event, path):
    key = "antigravity/killed"
    host = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", HOST, model.url, unpack(state, key), key, event, path),
        cwd=Path(__file__).parents[2],
        env={"TMPDIR": str(tmp_path)},
    )
    assert await host.wait() == -signal.SIGKILL and old_files(state)
    assert_whole(await next_request(make(state_dir=state), model, session_id=key), key)
    assert not old_files(state)


async def test_what_an_old_executor_writes_after_the_migration_is_not_removed(make, model, state):
    key = "responses/calls"
    async with make(state_dir=unpack(state, key)) as executor:
        await next_request(executor, model, session_id=key)
    written = old_files(unpack(state, key))
    await next_request(make(state_dir=state), model, session_id=key)
    assert written and old_files(state) == written
