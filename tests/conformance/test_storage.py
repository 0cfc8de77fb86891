"""A session outlives its host, on every back end. tests/store has what is the same on all."""

import asyncio

from tests.store.support import host
from tests.support import Blocker, assistant, in_order, next_request, start, turn, user
from turnfsm.executor.testing import Call
from turnfsm.fsm import ToolCallComplete, TurnCancelled
from turnfsm.fsm.messages import NEVER_RAN, OUTCOME_UNKNOWN


async def lookup():
    return "<result>"


async def test_a_restart_changes_nothing_that_the_model_is_sent(make, model, tmp_path):
    model.add(Call("lookup"), "<answer>")
    async with make(state_dir=tmp_path) as executor:
        await turn(executor, "<first>", [lookup])
    before = model.requests[-1].history
    request = await next_request(make(state_dir=tmp_path), model)
    assert request.history[: len(before)] == before
    assert in_order(request.text, "<first>", "<result>", "<answer>", "the next prompt")


async def test_a_killed_host_frees_its_session_and_each_call_is_told_truly(
    make, model, backend, tmp_path
):
    state = tmp_path / "state"
    executor = make(state_dir=state)
    model.add("<first answer>", [Call("quick"), Call("slow"), Call("queued")])
    async with host(tmp_path, "stuck_in_a_tool", backend, model.url, state) as process:
        assert await process.stdout.readline() == b"stuck\n"
        error = (await turn(executor, "<too soon>")).error
        assert (error.code, error.retryable) == ("session_locked", False)
    text = (await next_request(executor, model)).text
    outcomes = ("<quick result>", OUTCOME_UNKNOWN, NEVER_RAN)
    assert in_order(text, "<first>", "<first answer>", "<second>", *outcomes, "the next prompt")
    assert "<too soon>" not in text


async def test_the_same_transcript_carries_on_a_turn_that_closing_cut_short(make, model, tmp_path):
    blocker, completed = Blocker(), asyncio.Event()

    async def note(event):
        if isinstance(event, ToolCallComplete):
            completed.set()

    transcript = [user("<first>"), assistant("<first answer>"), user("<second>")]
    model.add([Call("lookup"), Call("block")])
    async with make(state_dir=tmp_path) as executor:
        running = start(executor, transcript, [lookup, blocker.block], each=note)
        await asyncio.gather(completed.wait(), blocker.started.wait())
    assert isinstance((await running)[-1], TurnCancelled)
    text = (await next_request(make(state_dir=tmp_path), model, transcript)).text
    assert in_order(text, "<first>", "<first answer>", "<second>", "<result>", "may have taken")
