import asyncio
import re
import threading

import pytest

from tests.support import Blocker, eventually, in_order, interrupt_on, next_request, start, turn
from turnfsm.executor import Limits
from turnfsm.executor.testing import Call, Gate, HttpError, Pause, Spend, Stall
from turnfsm.fsm import TextChunk, ToolCallComplete, ToolCallRequest, TurnCancelled


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("state", ["opening", "busy", "sending", "streaming"])
async def test_an_interrupt_in_any_state_keeps_the_prompt_once(make, model, state, warm):
    armed, interrupts = [], []

    def listener(move):
        if armed and move.destination == state:
            armed.clear()
            interrupts.append(asyncio.ensure_future(executor.interrupt_session("s")))

    executor = make(on_transition=listener)
    if warm:
        await next_request(executor, model, "earlier")
        await executor.close_session("s")
    armed.append(True)
    model.add(Stall())
    assert await turn(executor, "interrupted") == [TurnCancelled("user_cancelled", "model")]
    assert await interrupts[0] is True
    model.otherwise = lambda request: "ok"
    model.replies.clear()
    assert (await turn(executor, "later")).response == "ok"
    assert in_order(model.requests[-1].text, *["earlier"] * warm, "interrupted", "later")


async def test_an_interrupt_before_the_first_token_and_twice(executor, model):
    gate = Gate()
    model.add([gate, "never"])
    running = start(executor, "first")
    await gate.reached.wait()
    assert await executor.interrupt_session("s")
    await executor.interrupt_session("s")
    assert (await running).kinds == ["TurnCancelled"]
    assert not await executor.interrupt_session("s")
    assert in_order((await next_request(executor, model)).text, "first", "the next prompt")


async def test_an_interrupt_in_a_backoff(make, model):
    executor = make(limits=Limits(first_backoff=600))
    model.add(HttpError(429))
    running = start(executor, "first")
    await eventually(lambda: model.requests)
    await asyncio.sleep(0.05)
    await executor.interrupt_session("s")
    assert (await running).kinds[-1] == "TurnCancelled"
    assert "first" in (await next_request(executor, model)).text


async def test_an_interrupt_in_mid_text(executor, model):
    model.add(["half a sen", Stall()])
    events = await turn(executor, "first", each=interrupt_on(executor, TextChunk))
    assert events.kinds == ["TextChunk", "TurnCancelled"]
    assert in_order((await next_request(executor, model)).text, "first", "half a sen", "the next")


async def test_an_interrupt_in_a_tool_cancels_it_and_keeps_the_real_history(executor, model):
    async def lookup():
        return "the earlier result"

    blocker = Blocker()
    model.add([Call("lookup"), Spend(30, 12)], Call("block"))
    running = start(executor, "first", [lookup, blocker.block])
    await blocker.started.wait()
    await executor.interrupt_session("s")
    events = await running
    assert events.statuses == ["success", "cancelled"] and blocker.cancelled.is_set()
    assert events[-2].metadata["via"] == "sweep"
    assert events[-1].phase == "tool" and events[-1].usage["total_tokens"] >= 42
    request = await next_request(executor, model, tools=[lookup, blocker.block])
    assert in_order(request.text, "first", "the earlier result", "the next prompt")
    assert "block" in request.text and re.search("cancel|stopped", request.text)


async def test_no_tool_starts_after_a_stop(executor, model):
    blocker = Blocker()
    model.add([Call("block"), Call("block")])
    each = interrupt_on(executor, ToolCallRequest)
    events = await turn(executor, "hi", [blocker.block], each=each)
    assert set(events.statuses) == {"cancelled"}
    await next_request(executor, model)
    assert blocker.starts == 0


async def test_a_sync_tools_late_result_is_discarded(executor, model):
    started, finish = threading.Event(), threading.Event()

    def slow():
        started.set()
        finish.wait(20)
        return "too late"

    model.add(Call("slow"))
    running = start(executor, "hi", [slow])
    await eventually(started.is_set)
    await executor.interrupt_session("s")
    assert (await running).statuses == ["cancelled"]
    finish.set()
    assert "too late" not in (await next_request(executor, model)).text


async def test_a_tool_that_ignores_cancellation_does_not_hold_up_the_ending(executor, model):
    started, finish = asyncio.Event(), asyncio.Event()

    async def stubborn():
        started.set()
        try:
            await finish.wait()
        except asyncio.CancelledError:
            await finish.wait()

    model.add(Call("stubborn"))
    running = start(executor, "hi", [stubborn])
    await started.wait()
    await executor.interrupt_session("s")
    assert (await running).kinds[-1] == "TurnCancelled"
    finish.set()
    await next_request(executor, model)


@pytest.mark.parametrize("how", ["aclose", "drop", "cancel", "close_session"])
async def test_other_ways_of_stopping(executor, model, how):
    blocker = Blocker()
    model.add(Call("block"))
    stream = executor.run_turn("first", [blocker.block], session_id="s")
    await anext(stream)
    assert isinstance(await anext(stream), ToolCallRequest)
    if how in ("cancel", "close_session"):
        reading = asyncio.ensure_future(anext(stream))
        await blocker.started.wait()
    if how == "aclose":
        await stream.aclose()
    elif how == "drop":
        del stream
    elif how == "cancel":
        reading.cancel()
        with pytest.raises(asyncio.CancelledError):
            await reading
    else:
        await executor.close_session("s")
        assert (await reading).status == "cancelled"
        assert [event.reason async for event in stream] == ["session_closed"]
    assert "first" in (await next_request(executor, model)).text
    assert blocker.starts == blocker.cancelled.is_set() == (how in ("cancel", "close_session"))


@pytest.mark.parametrize("how", ["close", "close_session", "delete_session"])
async def test_closing_stops_running_and_waiting_turns(executor, model, how):
    blocker = Blocker()
    model.add(Call("block"))
    turns = [start(executor, "hi", [blocker.block]), start(executor, "waiting")]
    await blocker.started.wait()
    await (executor.close() if how == "close" else getattr(executor, how)("s"))
    assert blocker.cancelled.is_set()
    assert [(await running).kinds[-1] for running in turns] == ["TurnCancelled"] * 2
    assert len(model.requests) == 1


@pytest.mark.parametrize("how", ["interrupt_session", "close_session", "close"])
async def test_a_tool_can_stop_its_own_turn(executor, model, how):
    async def stop():
        await (executor.close() if how == "close" else getattr(executor, how)("s"))

    model.add(Call("stop"))
    assert (await turn(executor, "hi", [stop])).kinds[-1] == "TurnCancelled"


async def test_the_session_is_free_when_the_ending_is_yielded(executor, model):
    model.add("one")
    stream = executor.run_turn("hi", session_id="s")
    text, _, ending = [await anext(stream) for _ in range(3)]
    assert (text, ending.response) == (TextChunk("one"), "one")
    await next_request(executor, model)
    await stream.aclose()


@pytest.mark.parametrize(
    ("limits", "reply"),
    [
        (Limits(model_silence=0.3), Stall()),
        (Limits(model_silence=0.3), ["some", Stall()]),
        (Limits(turn=1), ["on", Pause(0.05)] * 500),
    ],
    ids=["silent from the start", "silent in mid-text", "turn"],
)
async def test_time_limits(make, model, limits, reply):
    executor = make(limits=limits)
    model.add(reply)
    error = (await turn(executor)).error
    assert (error.code, error.retryable) == ("timeout", True)
    assert ("Limits.turn" if limits.turn else "Limits.model_silence") in error.message


async def test_time_in_a_tool_or_with_the_host_is_not_silence(make, model):
    async def slow():
        await asyncio.sleep(2.5)

    async def each(event):
        await asyncio.sleep(2.5 * isinstance(event, ToolCallRequest))

    model.add(Call("slow"), "ok")
    executor = make(limits=Limits(model_silence=2))
    assert (await turn(executor, "hi", [slow], each=each)).response == "ok"


async def test_model_calls_are_capped_for_each_turn(make, model):
    async def again():
        pass

    executor = make(limits=Limits(model_calls=4))
    for _ in range(2):
        model.add(*[[Call("again"), Call("again")]] * 3, "ok")
        assert (await turn(executor, "hi", [again])).response == "ok"
    model.otherwise = lambda request: Call("again")
    error = (await turn(executor, "hi", [again])).error
    assert (error.code, error.retryable, len(model.requests)) == ("limit_exceeded", False, 12)
    await next_request(executor, model)


async def test_a_tool_that_finished_just_before_the_stop_is_remembered_as_finished(executor, model):
    async def pay(n: int):
        return f"receipt {n}"

    for n in range(5):
        model.add(Call("pay", {"n": n}), Stall())
        events = await turn(executor, "pay", [pay], each=interrupt_on(executor, ToolCallComplete))
        assert events.statuses == ["success"]
        model.replies.clear()
        model.otherwise = lambda request: "ok"
        await turn(executor, "and now?", [pay])
        assert f"receipt {n}" in model.requests[-1].text


async def test_a_cancelled_tool_may_finish_cleaning_up(executor, model):
    blocker, log = Blocker(), []

    async def careful():
        try:
            await blocker.block()
        finally:
            await asyncio.sleep(0.05)
            log.append("cleaned up")

    model.add(Call("careful"))
    running = start(executor, "hi", [careful])
    await blocker.started.wait()
    await executor.interrupt_session("s")
    await running
    assert log == ["cleaned up"]
