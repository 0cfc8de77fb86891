"""Real turns, encoded, and judged by ag-ui-validate as they would appear on the wire."""

import json

import pytest
from ag_ui.encoder import EventEncoder
from ag_ui_validate.pytest_plugin import assert_valid_agui
from hypothesis import given
from hypothesis import strategies as st

from tests.support import THINKING, Blocker, interrupt_on, start, turn
from turnfsm import fsm
from turnfsm.executor import ExecutorConfig, Limits
from turnfsm.executor.testing import Call, Cut, HttpError, Pause, Spend, Stall, Thought
from turnfsm.mapping.ag_ui import AgUiEncoder


def encoded(events):
    encoder = AgUiEncoder("thread", "run")
    run = [encoder.start(), *(out for event in events for out in encoder.encode(event))]
    wire = [json.loads(EventEncoder().encode(event).removeprefix("data: ")) for event in run]
    assert_valid_agui(wire, max_warnings=0)
    return wire


def values(wire, kind, field):
    return [event.get(field) for event in wire if event["type"] == kind]


def add(a: int, b: int) -> int:
    return a + b


async def test_a_completed_turn(executor, model):
    model.add(
        [Thought("Hm."), "Adding.", Call("add", {"a": 2, "b": 3}), Spend(100, 20, 60, 8)],
        ["It is 5.", Spend(10, 5)],
    )
    config = ExecutorConfig("gemini-x", THINKING.extra)
    wire = encoded(await turn(executor, "2 + 3?", [add], None, config))
    first, second = values(wire, "TEXT_MESSAGE_START", "messageId")
    assert values(wire, "TEXT_MESSAGE_CONTENT", "messageId") == [first, second]
    assert values(wire, "TEXT_MESSAGE_CONTENT", "delta") == ["Adding.", "It is 5."]
    assert values(wire, "REASONING_MESSAGE_CONTENT", "delta") == ["Hm."]
    assert values(wire, "TOOL_CALL_START", "parentMessageId") == [first]
    assert json.loads(*values(wire, "TOOL_CALL_ARGS", "delta")) == {"a": 2, "b": 3}
    assert values(wire, "TOOL_CALL_RESULT", "content") == ["5"]
    assert wire[-1]["outcome"] == {"type": "success"}
    assert wire[-1]["usage"] == [
        {
            "model": "gemini-x",
            "inputTokens": 110,
            "cachedInputTokens": 60,
            "outputTokens": 25,
            "reasoningTokens": 8,
            "totalTokens": 135,
        }
    ]


async def test_failed_calls(executor, model):
    def raises():
        raise OSError("disk full")

    def refuses():
        return {"blocked": True, "reason": "not \ud800 today"}

    def loops():
        result = []
        result.append(result)
        return result

    model.add(Call("raises"), Call("refuses"), Call("loops"), "Sorry.")
    wire = encoded(await turn(executor, "go", [raises, refuses, loops]))
    statuses = [about["status"] for about in values(wire, "TOOL_CALL_RESULT", "metadata")]
    assert statuses == ["error", "blocked", "error"]
    raised, refused, looped = values(wire, "TOOL_CALL_RESULT", "content")
    assert raised == "OSError: disk full"
    assert json.loads(refused) == {"blocked": True, "reason": "not \ufffd today"}
    assert "cannot be written as JSON" in looped


@pytest.mark.parametrize(
    ("piece", "kind"), [("Well", fsm.TextChunk), (Thought("Hm"), fsm.ReasoningChunk)]
)
async def test_an_interrupt_in_a_message(executor, model, piece, kind):
    model.add([piece, Stall()])
    wire = encoded(await turn(executor, config=THINKING, each=interrupt_on(executor, kind)))
    assert wire[-1]["outcome"] == {"type": "cancelled"}
    assert wire[-1]["metadata"] == {"reason": "user_cancelled", "phase": "model"}


async def test_an_interrupt_with_an_open_call(executor, model):
    blocker = Blocker()
    model.add(["Wait.", Call("block")])
    running = start(executor, "go", [blocker.block])
    await blocker.started.wait()
    await executor.interrupt_session("s")
    wire = encoded(await running)
    statuses = [about["status"] for about in values(wire, "TOOL_CALL_RESULT", "metadata")]
    assert statuses == ["cancelled"]
    assert wire[-1]["outcome"] == {"type": "cancelled"}


async def test_an_error_with_an_open_call(executor, model):
    blocker = Blocker()
    model.add(["Wait.", Call("block")])
    running = start(executor, "go", [blocker.block])
    await blocker.started.wait()
    await executor.time_out_session("s", "too slow")
    wire = encoded(await running)
    assert [event["type"] for event in wire[-2:]] == ["TOOL_CALL_RESULT", "RUN_ERROR"]


async def test_an_error_keeps_its_code_and_usage(executor, model):
    model.add(Call("add", {"a": 2, "b": 3}), HttpError(401))
    last = encoded(await turn(executor, "go", [add]))[-1]
    assert (last["type"], last["code"]) == ("RUN_ERROR", "authentication_error")
    assert last["metadata"] == {"retryable": False}
    assert last["usage"][0]["totalTokens"] == 15


@pytest.mark.parametrize(
    "ending", [fsm.TurnComplete("\ud83d", None, {"a": "\ud83d"}), fsm.ExecutorError("\ud83d")]
)
def test_half_an_emoji_can_be_encoded(ending):
    wire = encoded([fsm.ReasoningChunk("\ud83d"), fsm.TextChunk("\ud83d"), ending])
    assert json.dumps(wire, ensure_ascii=False).count("\ufffd") == 3


async def test_a_refused_turn(executor):
    wire = encoded(await turn(executor, []))
    assert [event["type"] for event in wire] == ["RUN_STARTED", "RUN_ERROR"]


async def test_a_retry_carries_on_in_the_same_message(make, model):
    model.add(HttpError(429), ["It is ", Pause(0.2), Cut()], ["It is ", "5."])
    wire = encoded(await turn(make(limits=Limits(first_backoff=0.01))))
    assert [retry["partialText"] for retry in values(wire, "CUSTOM", "value")] == ["", "It is "]
    assert len(values(wire, "TEXT_MESSAGE_START", "messageId")) == 1
    assert "".join(values(wire, "TEXT_MESSAGE_CONTENT", "delta")) == "It is 5."


async def test_withdrawn_text_closes_its_message(make, model):
    model.add(["The total is 4", Cut()], "It comes to 45.")
    wire = encoded(await turn(make(limits=Limits(first_backoff=0.01))))
    assert values(wire, "CUSTOM", "value")[-1] == {"text": "The total is 4"}
    assert len(set(values(wire, "TEXT_MESSAGE_CONTENT", "messageId"))) == 2


def test_structured_output_is_the_result():
    assert encoded([fsm.TurnComplete(structured_output={"sum": 5})])[-1]["result"] == {"sum": 5}


PIECES = [
    *(fsm.TextChunk("a"), fsm.ReasoningChunk("b"), fsm.ModelRetry("c")),
    *(fsm.CompactionStarted(), fsm.CompactionComplete("d"), "request", "complete"),
]
ENDINGS = [fsm.TurnComplete(), fsm.TurnCancelled(), fsm.ExecutorError("e")]


@given(st.lists(st.sampled_from(PIECES), max_size=20), st.sampled_from(ENDINGS))
def test_any_order_of_events_is_valid(pieces, ending):
    events, open_calls = [], []
    for number, piece in enumerate(pieces):
        if piece == "request":
            open_calls.append({"call_id": f"call-{number}"})
            events.append(fsm.ToolCallRequest("t", {}, open_calls[-1]))
        elif piece != "complete":
            events.append(piece)
        elif open_calls:
            events.append(fsm.ToolCallComplete("t", metadata=open_calls.pop(0)))
    events += [fsm.ToolCallComplete("t", metadata=call) for call in open_calls]
    wire = encoded([*events, ending])
    assert len(values(wire, "TEXT_MESSAGE_CONTENT", "delta")) == pieces.count(PIECES[0])
    assert len(values(wire, "TOOL_CALL_RESULT", "content")) == pieces.count("request")
