import asyncio

import pytest

from tests.support import (
    ADD,
    assistant,
    contents,
    eventually,
    in_order,
    next_request,
    notice,
    start,
    turn,
    user,
)
from turnfsm.executor import ExecutorConfig, Limits
from turnfsm.executor.testing import Call, Gate, HttpError


@pytest.fixture(autouse=True)
def numbered_replies(model):
    model.otherwise = lambda request: f"reply {len(model.requests)}"


async def test_a_session_opens_once_and_remembers(make, model):
    moves = []
    executor = make(on_transition=moves.append)
    await turn(executor, "first")
    await turn(executor, [user("first"), assistant("reply 1"), user("second")])
    await turn(executor, user("third"))
    assert in_order(model.requests[-1].text, "first", "reply 1", "second", "reply 2", "third")
    assert [move.trigger for move in moves].count("open") == 1


async def test_the_key_comes_from_the_argument_then_the_message_then_its_metadata(executor, model):
    await turn(executor, [user("first", session_id="other")], session_id="k")
    await turn(
        executor, [user("second", session_id="k", metadata={"session_id": "x"})], session_id=None
    )
    await turn(executor, [user("third", metadata={"session_id": "k"})], session_id=None)
    assert in_order(model.requests[-1].text, "first", "second", "third")


async def test_a_turn_without_a_key_shares_and_stores_nothing(make, model, tmp_path, temp):
    executor = make(state_dir=tmp_path)
    await turn(executor, "one user's secret", session_id=None)
    await turn(executor, "another user", session_id=None)
    assert "secret" not in model.requests[-1].text
    assert not list(tmp_path.iterdir())
    assert not any(text in contents(temp) for text in (b"user's secret", b"reply 1"))


async def test_a_new_session_is_seeded_and_an_edit_starts_afresh(executor, model):
    past = [{"role": "system", "content": "rules"}, user("first"), assistant("old answer")]
    await turn(executor, [*past, user("second")])
    assert in_order(model.requests[-1].text, "first", "old answer", "second")
    await turn(executor, [*past, user("edited")])
    text = model.requests[-1].text
    assert in_order(text, "first", "old answer", "edited")
    assert not any(gone in text for gone in ("second", "reply 1", "rules"))
    await turn(executor, [*past, user("edited")])
    assert "reply 2" not in model.requests[-1].text


async def test_a_notice_is_sent_and_does_not_count_as_history(executor, model):
    past = [user("first"), assistant("reply 1")]
    await turn(executor, past[:1])
    await turn(executor, [*past, notice("a job has finished")])
    await turn(executor, [*past, assistant("reply 2"), user("second")])
    assert in_order(model.requests[-1].text, "first", "a job has finished", "reply 2", "second")


async def test_a_retry_does_not_repeat_the_prompt(executor, model):
    model.add(HttpError(404))
    await turn(executor, [user("send the letter")])
    assert (await turn(executor, [user("send the letter")])).response == "reply 2"
    assert model.requests[-1].text.count("send the letter") == 1


async def test_turns_of_a_session_queue_up_and_other_sessions_run_beside_them(executor, model):
    gate = Gate()
    model.add([gate, "slow reply"])
    first, second = start(executor, "first"), start(executor, "second")
    await gate.reached.wait()
    await turn(executor, "elsewhere", session_id="t")
    assert "first" not in model.requests[-1].text and not second.done()
    gate.open()
    await asyncio.gather(first, second)
    assert in_order(model.requests[-1].text, "first", "slow reply", "second")
    assert "elsewhere" not in model.requests[-1].text


CHANGES = {
    "model": ({"config": ExecutorConfig("new-model")}, "new-model"),
    "system prompt": ({"system_prompt": "new rules"}, "new rules"),
    "tool schema": ({"tools": [{**ADD, "parameters": {"properties": {"new_arg": {}}}}]}, "new_arg"),
    "settings": ({"config": ExecutorConfig(extra={"max_tokens": 4321})}, "4321"),
}


@pytest.mark.parametrize(("change", "sign"), CHANGES.values(), ids=CHANGES)
async def test_a_change_takes_effect_and_keeps_the_calls(make, model, change, sign):
    async def run(name, args):
        return "the result"

    executor = make(tool_executor=run)
    model.add(Call("add", {"a": 1}), "ok")
    await turn(executor, "first", [ADD])
    before = model.requests[-1].history
    request = await next_request(executor, model, **{"tools": [ADD], **change})
    assert sign in request.path + str(request.body)
    assert request.history[0] == before[0] and len(request.history) == len(before) + 2
    assert in_order(request.text, "first", "the result", "the next prompt")


@pytest.mark.parametrize(
    "limits", [Limits(idle_time=0.05), Limits(idle_sessions=1)], ids=["time", "count"]
)
async def test_idle_sessions_are_put_away_and_come_back_unnoticed(make, model, limits):
    moves = []
    executor = make(limits=limits, on_transition=moves.append)
    await turn(executor, "first")
    before = model.requests[-1].history
    await turn(executor, "other", session_id="t")
    await eventually(lambda: ("s", "release") in [(move.session, move.trigger) for move in moves])
    await turn(executor, [user("first"), assistant("reply 1"), user("second")])
    assert model.requests[-1].history[:1] == before and "reply 1" in model.requests[-1].text


async def test_close_session_keeps_the_history_and_delete_session_does_not(executor, model):
    await turn(executor, "first")
    await executor.close_session("s")
    assert "first" in (await next_request(executor, model)).text
    await executor.delete_session("s")
    assert "first" not in (await next_request(executor, model)).text


async def test_long_prompts_and_long_seeds_arrive_whole(executor, model):
    old, new, rules = "舊" * 100_000, "n" * 3_000_000, "r" * 300_000
    await turn(executor, [user(old), assistant("old answer"), user("a question")], None, rules)
    assert all(text in model.requests[0].text for text in (old, "old answer", "a question"))
    assert rules in str(model.requests[0].body)
    await turn(executor, new, session_id="t")
    assert new in model.requests[1].text
