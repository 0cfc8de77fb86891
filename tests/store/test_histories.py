"""`history`, `list_sessions`, `fork_session` and `rewind_session`."""

import asyncio
import json

import pytest

from tests.support import Blocker, in_order, next_request, start, turn, user
from turnfsm.executor.testing import Call, Gate, HttpError, Spend
from turnfsm.fsm import Failure

FIRST = ["<first>", "<result>", "<first answer>"]
SECOND = ["<second>", "<second answer>"]


async def lookup():
    return "<result>"


@pytest.fixture
async def holder(make, model, state):
    """An executor that has run two turns of "s", and still holds it."""
    executor = make(state_dir=state)
    model.add(Call("lookup"), "<first answer>", "<second answer>")
    for prompt in ("<first>", "<second>"):
        await turn(executor, prompt, [lookup])
    return executor


async def keys(executor, **options):
    return [session.key for session in await executor.list_sessions(**options)]


async def test_history_is_the_same_everywhere_and_any_executor_takes_it(holder, make, model, state):
    history = await holder.history("s")
    roles = [message["role"] for message in history]
    assert roles == ["user", "assistant", "tool", "assistant", "user", "assistant"]
    assert await make(state_dir=state).history("s") == history
    sent = (await next_request(holder, model)).history
    moved = [*json.loads(json.dumps(history)), user("the next prompt")]
    request = await next_request(make(), model, moved)
    assert in_order(request.text, *FIRST, *SECOND) and len(request.history) == len(sent)


async def test_reading_creates_no_session_and_holds_none(holder, make, model, state):
    reader = make(state_dir=state)
    await holder.close_session("s")
    assert await reader.history("nobody") == [] != await reader.history("s")
    assert await keys(reader) == ["s"] and not list(state.glob("log/locks/*"))


async def test_a_running_turn_can_be_read_listed_and_forked(holder, make, model, state):
    blocker, other = Blocker(), make(state_dir=state)
    model.add(["<working>", Call("block")])
    running = start(holder, "<third>", [blocker.block])
    await blocker.started.wait()
    history = await holder.history("s")
    assert await other.history("s") == history and history[-1]["metadata"]["status"] == "unknown"
    assert [session.state for session in await other.list_sessions()] == ["running"]
    for executor, key in [(holder, "near"), (other, "far")]:
        await executor.fork_session("s", key)
        text = (await next_request(executor, model, session_id=key)).text
        assert in_order(text, *FIRST, *SECOND, "<third>", "<working>", "outcome is unknown")
    assert await holder.interrupt_session("s") and (await running).kinds[-1] == "TurnCancelled"


async def test_sessions_are_listed_by_prefix_and_in_pages(holder):
    for key in ("b/2", "a", "b/1", "b", "b/é", "b0", "b%"):
        await holder.fork_session("s", key)
    assert await keys(holder, prefix="b/") == ["b/1", "b/2", "b/é"]
    assert await keys(holder, prefix="b%") == ["b%"]
    assert await keys(holder, limit=3) == ["a", "b", "b%"]
    assert await keys(holder, limit=3, after="b%") == ["b/1", "b/2", "b/é"]
    assert await keys(holder, prefix="b/", after="a", limit=1) == ["b/1"]
    assert await keys(holder, prefix="b/", after="b/é") == await keys(holder, limit=0) == []


async def test_a_list_gives_state_times_and_usage(make, model, state):
    model.add(["a", Spend(10, 1)], ["b", Spend(20, 2)], HttpError(403))
    async with make(state_dir=state) as executor:
        await turn(executor)
        (before,) = await executor.list_sessions()
    async with make(state_dir=state) as executor:
        await turn(executor)
        await turn(executor, session_id="t")
        await next_request(executor, model, session_id=None)
    after, failed = await make(state_dir=state).list_sessions()
    assert (after.state, failed.state, failed.usage) == ("complete", "failed", None)
    assert (after.usage["input_tokens"], after.usage["output_tokens"]) == (30, 3)
    assert after.created_at == before.created_at < before.updated_at < after.updated_at


async def test_a_fork_has_the_first_turns_and_a_life_of_its_own(holder, make, model, state):
    for key, turns in [("none", 0), ("one", 1), ("many", 9), ("all", None)]:
        await holder.fork_session("s", key, turns)
    assert await holder.history("all") == await holder.history("many") == await holder.history("s")
    await holder.delete_session("s")
    other = make(state_dir=state)
    assert (await next_request(other, model, session_id="none")).text == "the next prompt"
    text = (await next_request(other, model, session_id="one")).text
    assert in_order(text, *FIRST, "the next prompt") and "<second" not in text


@pytest.mark.parametrize("restart", [False, True])
async def test_a_rewind_keeps_the_first_turns(holder, make, model, state, restart):
    await holder.rewind_session("s", 9)
    assert len(await holder.history("s")) == 6
    await holder.rewind_session("s", 1)
    if restart:
        await holder.close()
    text = (await next_request(make(state_dir=state) if restart else holder, model)).text
    assert in_order(text, *FIRST, "the next prompt") and "<second" not in text


async def test_a_rewind_waits_for_the_running_turn(holder, model):
    model.add([gate := Gate(), "<third answer>"])
    running = start(holder, "<third>")
    await gate.reached.wait()
    rewinding = asyncio.create_task(holder.rewind_session("s", 2))
    await asyncio.sleep(0)
    gate.open()
    await rewinding
    assert (await running).response == "<third answer>"
    text = (await next_request(holder, model)).text
    assert in_order(text, *FIRST, *SECOND) and "<third" not in text


async def test_a_tool_can_read_its_session_but_not_rewind_it(holder, model):
    async def meddle():
        with pytest.raises(Failure, match="own callback"):
            await holder.rewind_session("s", 0)
        return len(await holder.history("s"))

    model.add(Call("meddle"), "done")
    assert (await turn(holder, "<third>", [meddle])).completion.result == 9


async def test_another_executor_can_rewind_only_a_free_session(holder, make, model, state):
    other = make(state_dir=state)
    with pytest.raises(Failure) as raised:
        await other.rewind_session("s", 0)
    assert raised.value.code == "session_locked"
    await holder.close_session("s")
    await other.rewind_session("s", 0)
    assert (await next_request(holder, model)).text == "the next prompt"


async def test_bad_arguments_are_explained_and_lose_nothing(holder, model):
    await holder.fork_session("s", "taken", 1)
    before = await holder.list_sessions()
    bad_counts = (-1, 1.0, "1", True, 2**63)
    refusals = [
        (holder.history, [None], "key must be a string"),
        (holder.history, [["s"]], "key must be a string"),
        (holder.list_sessions, [None], "prefix must be a string"),
        (holder.list_sessions, ["", 1, 5], "after must be a string"),
        (holder.fork_session, ["nobody", "new"], "no session 'nobody'"),
        (holder.fork_session, ["s", "s"], "already a session 's'"),
        (holder.fork_session, ["s", "taken"], "already a session 'taken'"),
        (holder.fork_session, ["s", None], "key must be a string"),
        (holder.rewind_session, ["nobody", 0], "no session 'nobody'"),
        (holder.rewind_session, [b"s", 0], "key must be a string"),
        (holder.rewind_session, ["s", None], "turns must be"),
        *((holder.list_sessions, ["", count], "limit must be") for count in bad_counts),
        *((holder.fork_session, ["s", "new", count], "turns must be") for count in bad_counts),
        *((holder.rewind_session, ["s", count], "turns must be") for count in bad_counts),
    ]
    for call, args, explanation in refusals:
        with pytest.raises(Failure, match=explanation) as raised:
            await call(*args)
        assert raised.value.code == "invalid_request"
    assert await holder.list_sessions() == before
    assert in_order((await next_request(holder, model)).text, *FIRST, *SECOND)


async def test_a_fork_that_closing_overtakes_leaves_nothing_held(holder, make, model, state):
    closing = make(state_dir=state)
    forking = asyncio.create_task(closing.fork_session("s", "new"))
    await asyncio.sleep(0)
    await closing.close()
    (outcome,) = await asyncio.gather(forking, return_exceptions=True)
    assert outcome is None or str(outcome) == "The executor is closed."
    text = (await next_request(holder, model, session_id="new")).text
    assert ("<first>" in text) == (outcome is None)
