import base64
import json

import pytest

from tests.history.sent import VARIANTS, items, note, story
from tests.support import (
    Blocker,
    assistant,
    build,
    image,
    interrupt_on,
    next_request,
    start,
    turn,
    user,
)
from turnfsm.executor import ExecutorConfig
from turnfsm.executor.testing import Call, HttpError, Spend, Stall
from turnfsm.fsm import TextChunk

FIRST = "u1 call(1) result(1) a1"
SECOND = "u2 call(2) result(2) a2"


def transcript(words):
    return [(assistant if word[0] == "a" else user)(word) for word in words.split()]


async def tool_turn(executor, model, number, **options):
    model.add(Call("note", {"what": str(number)}), f"a{number}")
    assert (await turn(executor, f"u{number}", [note], **options)).response == f"a{number}"


async def told(executor, model, messages, **options):
    return story(await next_request(executor, model, messages, **options))


async def test_regenerating_editing_and_trimming_keep_earlier_calls(executor, model):
    cases = {
        "u1 a1 u2": f"{FIRST} u2",
        "u1 a1 edited": f"{FIRST} edited",
        "u2 a2 u3": f"{SECOND} u3",
        "u1 a1 added u2 a2 u3": f"{FIRST} added {SECOND} u3",
        "u1 a-redacted u2 a2 u3": f"u1 call(1) result(1) a-redacted {SECOND} u3",
        "u1 u2 a2 u3": f"u1 call(1) result(1) {SECOND} u3",
    }
    for given, expected in cases.items():
        await executor.delete_session("s")
        await tool_turn(executor, model, 1)
        await tool_turn(executor, model, 2)
        assert await told(executor, model, transcript(given)) == expected


async def test_a_denied_edit_changes_nothing_and_cannot_pass_for_old(make, model, tmp_path):
    async def policy(request):
        return "no" if "forbidden" in request["prompt"] else None

    executor = make(policy=policy, state_dir=tmp_path)
    await tool_turn(executor, model, 1)
    await tool_turn(executor, model, 2)
    assert (await turn(executor, transcript("u1 a1 forbidden"))).error.code == "policy_denied"
    await executor.close_session("s")
    assert await told(executor, model, "u3") == f"{FIRST} {SECOND} u3"
    assert await told(executor, model, transcript("u1 a1 forbidden a9 u4")) == f"{FIRST} a9 u4"


async def test_whole_transcript_makes_a_lone_message_the_whole(executor, model):
    await tool_turn(executor, model, 1)
    assert await told(executor, model, "u1") == f"{FIRST} u1"
    assert await told(executor, model, "u1", whole_transcript=True) == "u1"
    assert await told(executor, model, [user("u9")], whole_transcript=True) == "u9"


async def test_the_same_transcript_carries_on_a_turn_that_close_cut_short(make, model, tmp_path):
    executor, blocker = make(state_dir=tmp_path), Blocker()
    await tool_turn(executor, model, 1)
    model.add(Call("note", {"what": "2"}), Call("block"))
    running = start(executor, transcript("u1 a1 u2"), [note, blocker.block])
    await blocker.started.wait()
    await executor.close()
    await running
    request = await next_request(make(state_dir=tmp_path), model, transcript("u1 a1 u2"))
    assert story(request) == f"{FIRST} u2 call(2) result(2) call() result()"
    assert "may have taken effect" in items(request)[-1][1]


@pytest.mark.parametrize("photos", [[5] * 5, [25]], ids=str)
async def test_large_photos_push_no_turn_out(make, model, tmp_path, photos):
    executor = make(state_dir=tmp_path)
    await tool_turn(executor, model, 1)
    sent = [base64.b64encode(bytes([n]) * mib * 2**20).decode() for n, mib in enumerate(photos)]
    for data in sent:
        model.requests.clear()
        model.add("seen")
        await turn(executor, user([image(data)]))
    await executor.close_session("s")
    request = await next_request(executor, model, "u2")
    assert story(request) == f"{FIRST} {'photo seen ' * len(photos)}u2"
    assert [hash(data) for kind, data in items(request) if kind == "photo"] == list(map(hash, sent))


@pytest.mark.parametrize("depth", [250, 600])
async def test_deep_arguments_fail_their_call_and_spare_the_session(make, model, tmp_path, depth):
    executor = make(state_dir=tmp_path)
    model.add(Call("note", json.loads('{"what":' * depth + "1" + "}" * depth)), "a1")
    events = await turn(executor, "u1", [note])
    assert (events.statuses, events.response) == (["error"], "a1")
    await executor.close_session("s")
    request = await next_request(executor, model, "u2")
    assert story(request) == "u1 call() result() a1 u2" and "nested" in items(request)[2][1]


async def test_a_session_moves_to_every_other_back_end_and_back(make, model, backend, tmp_path):
    expected = []
    for number, name in enumerate([backend, *(v for v in VARIANTS if v != backend), backend]):
        async with build(name, model.url, state_dir=tmp_path) as executor:
            model.add([f"so{number}", Call("note", {"what": str(number)}, id="same")], "done")
            await turn(executor, f"u{number}", [note])
        expected.append(f"u{number} so{number} call({number}) result({number})")
        assert story(model.requests[-1]) == " done ".join(expected)


async def test_history_goes_back_into_its_session_and_into_any_other(make, model, backend):
    async def policy(request):
        return "no" if request["prompt"] == "forbidden" else None

    async def steer(event):
        if event == TextChunk("so"):
            assert await executor.enqueue_session_message("s", "steer")

    executor = make(policy=policy)
    model.add(["so", Call("note", {"what": "1"}), Call("missing")], "a1")
    await turn(executor, user([{"type": "text", "text": "u1"}, image()]), [note], each=steer)
    await turn(executor, "forbidden")
    model.add(HttpError(400), ["cut", Stall()])
    await turn(executor, "rejected")
    await turn(executor, "u2", each=interrupt_on(executor, TextChunk))
    history = json.loads(json.dumps(await executor.history("s")))
    before = model.requests[-1].history

    request = await next_request(executor, model, [*history, user("u3")])
    expected = "u1 photo so call(1) call() result(1) result() steer a1 u2 cut u3"
    assert story(request) == expected and request.history[: len(before)] == before
    after = await executor.history("s")
    assert after == [*history, user("u3"), assistant("still here")]
    for name in VARIANTS:
        async with build(name, model.url) as other:
            assert await told(other, model, [*history, user("u3")]) == expected
            assert await other.history("s") == after


@pytest.mark.parametrize("apology", [[], [assistant("a-sorry")]])
async def test_a_prompt_that_is_denied_twice_stays_out(make, model, apology):
    executor = make(policy=lambda request: "no" if "u-secret" in request["prompt"] else None)
    await tool_turn(executor, model, 1)
    messages = transcript("u1 a1")
    for _ in range(2):
        messages.append(user("u-secret"))
        assert (await turn(executor, messages)).error.code == "policy_denied"
        messages += apology
    assert "secret" not in await told(executor, model, [*messages, user("u2")])


@pytest.mark.parametrize("how", ["rewind", "fork"])
async def test_an_unfinished_turn_that_becomes_the_last_keeps_its_calls(executor, model, how):
    model.add(Call("note", {"what": "1"}), HttpError(401))
    await turn(executor, "u1", [note], session_id="s" if how == "rewind" else "old")
    await tool_turn(executor, model, 2, session_id="s" if how == "rewind" else "old")
    await (
        executor.rewind_session("s", 1) if how == "rewind" else executor.fork_session("old", "s", 1)
    )
    assert await told(executor, model, "u1", whole_transcript=True) == "u1 call(1) result(1)"


async def test_rewording_an_answer_neither_prevents_nor_undoes_a_compaction(executor, model):
    config = ExecutorConfig(extra={"compaction_threshold": 100})
    model.add(["a1", Spend(100)], "gist1", Call("note", {"what": "2"}))
    model.add([Call("note", {"what": "3"}), Spend(100)], "gist2", "a2")
    await turn(executor, "u1", [note], None, config)
    events = await turn(executor, transcript("u1 a1-more u2"), [note], None, config)
    assert events.kinds.count("CompactionComplete") == 2
    sent = await told(executor, model, transcript("u1 a1-more u2 a2-more u3"))
    assert sent == "gist2 u2 call(3) result(3) a2-more u3"
