"""Approvals, the policy and steering."""

import asyncio

import pytest

from tests.support import Blocker, assistant, in_order, next_request, start, turn, user
from turnfsm.executor import Limits, current_call
from turnfsm.executor.testing import Call, Gate, Stall
from turnfsm.fsm import ToolCallComplete, ToolCallRequest


async def test_the_approver_is_asked_after_the_host_has_the_request(make, model):
    log = []

    async def work(n: int):
        log.append(f"ran {n}")

    async def approver(name, args):
        log.append(f"asked {args['n']} {current_call().call_id}")
        if args["n"] == 2:
            raise RuntimeError("broken")
        return args["n"] == 0

    async def each(event):
        if isinstance(event, ToolCallRequest):
            await asyncio.sleep(0.05)
            log.append(f"took {event.metadata['call_id']}")

    model.add(*(Call("work", {"n": n}) for n in range(3)), "ok")
    events = await turn(make(), "hi", [work], each=each, approver=approver)
    a, b, c = (done.metadata["call_id"] for done in events.of(ToolCallComplete))
    assert log == [
        f"took {a}",
        f"asked 0 {a}",
        "ran 0",
        f"took {b}",
        f"asked 1 {b}",
        f"took {c}",
        f"asked 2 {c}",
    ]
    assert (events.statuses, events.response) == (["success", "blocked", "blocked"], "ok")
    assert "did not approve" in model.requests[2].last


@pytest.mark.parametrize("answer", ["Denied: over the limit", 1, {"approved": False}, None])
async def test_only_true_approves(make, model, answer):
    async def approver(name, args):
        return answer

    executor, tool = make(approver=approver), Blocker()
    model.add(Call("block"), "ok")
    assert (await turn(executor, "hi", [tool.block])).statuses == ["blocked"]
    assert tool.starts == 0 and await executor.own_approval("block", {}) is False


async def test_an_approver_may_take_long(make, model):
    async def work():
        pass

    async def approver(name, args):
        await asyncio.sleep(2.5)
        return True

    model.add(Call("work"), "ok")
    executor = make(approver=approver, limits=Limits(model_silence=2, tool=2))
    assert (await turn(executor, "hi", [work])).statuses == ["success"]


@pytest.mark.parametrize("who", ["approver", "policy"])
async def test_a_stop_cancels_a_waiting_callback(executor, model, who):
    waiter, tool = Blocker(), Blocker()

    async def callback(*args):
        await waiter.block()

    model.add(Call("block"))
    running = start(executor, "hi", [tool.block], **{who: callback})
    await waiter.started.wait()
    await executor.interrupt_session("s")
    assert (await running).kinds[-1] == "TurnCancelled"
    assert waiter.cancelled.is_set() and tool.starts == 0
    await next_request(executor, model)


@pytest.mark.parametrize(
    "verdict", ["not today", RuntimeError("not today")], ids=["denies", "raises"]
)
async def test_a_denied_prompt_never_reaches_the_model(make, model, verdict):
    asked = []

    async def policy(request):
        asked.append(request)
        if "forbidden" in request["prompt"] and isinstance(verdict, Exception):
            raise verdict
        return verdict if "forbidden" in request["prompt"] else None

    executor = make(policy=policy, model="m")
    await next_request(executor, model, "first")
    transcript = [user("first"), assistant("still here"), user("forbidden")]
    for _ in range(2):
        (error,) = await turn(executor, transcript, None, "rules")
        assert error.code == "policy_denied" and "not today" in error.message
    assert len(model.requests) == 1
    assert asked[1] == {
        "session_id": "s",
        "model": "m",
        "prompt": "forbidden",
        "last_user_message": "forbidden",
        "system_prompt_preview": "rules",
        "messages_count": 3,
        "tools_count": 0,
    }
    text = (await next_request(executor, model, [*transcript, user("fine")])).text
    assert in_order(text, "first", "fine") and "forbidden" not in text and len(asked) == 4


async def test_steering_reaches_the_running_turn_and_joins_the_record(executor, model):
    gate = Gate()
    model.add(["Before. ", gate, "After. "], "Steered.")
    stream = executor.run_turn("first", session_id="s")
    events = [await anext(stream)]
    for text in ("go left", "go right"):
        assert await executor.enqueue_session_message("s", text)
    assert not await executor.enqueue_session_message("s", " ")
    await asyncio.sleep(0.1)
    gate.open()
    events += [event async for event in stream]
    assert events[-1].response == "Before. After. Steered."
    assert in_order(model.requests[-1].text, "first", "After.", "go left", "go right")
    assert not await executor.enqueue_session_message("s", "too late")
    before = model.requests[-1].history
    said = assistant(events[-1].response)
    transcript = [user("first"), user("go left"), user("go right"), said, user("next")]
    assert (await next_request(executor, model, transcript)).history[: len(before)] == before


async def test_steering_must_pass_the_policy(make, model):
    asked = []

    async def policy(request):
        asked.append(request["last_user_message"])
        return "no" if "forbidden" in request["prompt"] else None

    executor, gate = make(policy=policy), Gate()
    model.add(["Before. ", gate], "Steered.")
    running = start(executor, "first")
    await gate.reached.wait()
    assert not await executor.enqueue_session_message("s", "forbidden")
    assert await executor.enqueue_session_message("s", "allowed")
    gate.open()
    assert (await running).response == "Before. Steered."
    assert asked == ["first", "forbidden", "allowed"]
    text = (await next_request(executor, model)).text
    assert "allowed" in text and "forbidden" not in text


async def test_a_steer_that_was_accepted_is_never_lost(executor, model):
    model.otherwise = lambda request: "ok"
    await turn(executor, session_id="warm")
    verdicts = set()
    for n in range(30):
        running = start(executor, "hi", session_id=str(n))
        await asyncio.sleep(n * 0.002)
        if n == 29:
            await running
        accepted = await executor.enqueue_session_message(str(n), "the steer")
        await running
        assert ("the steer" in model.requests[-1].text) == accepted
        verdicts.add(accepted)
    assert verdicts == {True, False}


async def test_a_steer_cut_off_by_an_interrupt_goes_with_the_next_turn(executor, model):
    model.add(["words", Stall()])
    stream = executor.run_turn("first", session_id="s")
    await anext(stream)
    assert await executor.enqueue_session_message("s", "the steer")
    await stream.aclose()
    assert in_order((await next_request(executor, model)).text, "first", "the steer", "the next")


async def test_a_slow_policy_keeps_steering_in_order(make, model):
    async def policy(request):
        await asyncio.sleep(0.05 * (request["prompt"] == "one"))

    executor, gate = make(policy=policy), Gate()
    model.add([gate, "Before."], "Steered.")
    running = start(executor, "first")
    await gate.reached.wait()
    await asyncio.gather(*(executor.enqueue_session_message("s", text) for text in ("one", "two")))
    gate.open()
    await running
    assert model.requests[-1].text.split()[-2:] == ["one", "two"]
