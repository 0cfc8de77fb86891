"""What a turn's entries and events carry. `test_tables.py` covers its states."""

import pytest

from tests.machines.bench import Bench
from turnfsm.fsm import (
    CompactionComplete,
    CompactionStarted,
    ErrorCode,
    ExecutorError,
    Failure,
    ReasoningChunk,
    ToolCallComplete,
    ToolCallStatus,
    TurnCancelled,
    TurnComplete,
    Usage,
    check_events,
)
from turnfsm.fsm.causes import Cancel
from turnfsm.fsm.entries import Billed, Compacted, Json
from turnfsm.fsm.tool_call import CallTrigger, Outcome
from turnfsm.fsm.turn import TurnTrigger as T


def usage(scale, **changes):
    counts = dict(zip(Usage.__annotations__, range(scale, 7 * scale, scale), strict=False))
    return {**counts, "model": f"model {scale}", **changes}


BILLED, UNBILLED = usage(1), usage(1, output_tokens=0)
BROKEN = Failure(ErrorCode.SERVER_ERROR, "broken")
EMPTY = "The model gave an empty reply."


def ending(bench, failure=None):
    bench.turn.halted(failure)
    check_events(bench.events)
    return bench.events[-1]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ExecutorError(EMPTY, "empty_response", True)),
        ({"usage": UNBILLED}, ExecutorError(EMPTY, "empty_response", True, UNBILLED)),
        ({"usage": BILLED}, TurnComplete(None, BILLED)),
        ({"output": Json("{}")}, TurnComplete(structured_output={})),
        ({"usage": BILLED, "continue_turn": True}, TurnComplete(None, BILLED, None, True)),
    ],
)
def test_a_turn_with_no_words(fields, expected):
    bench = Bench().stream()
    for name, value in fields.items():
        if name == "usage":
            bench.turn.fire(T.BILL, value, 0.0)
        else:
            setattr(bench.turn, name, value)
    assert ending(bench) == expected


def test_reasoning_is_no_answer():
    bench = Bench().stream()
    bench.turn.say("hm", is_reasoning=True)
    assert ending(bench).code == "empty_response"
    assert bench.events[0] == ReasoningChunk("hm")


def test_a_new_request_drops_what_answered_the_last_one():
    bench = Bench().stream()
    bench.turn.output, bench.turn.continue_turn = Json("{}"), True
    bench.turn.fire(T.ASK)
    bench.turn.say("words")
    assert ending(bench) == TurnComplete("words")


def test_every_model_call_is_billed_even_after_a_stop():
    bench = Bench().stream()
    for bill in (None, usage(1), None):
        bench.turn.fire(T.BILL, bill, 0.0)
    bench.turn.fire(T.STOP, Cancel())
    bench.turn.fire(T.BILL, usage(10), 2.5)
    assert bench.log[-1] == Billed(usage(10), 2.5)
    assert ending(bench).usage == usage(11, context_tokens=60, model="model 10")


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (BROKEN, ExecutorError("broken", "server_error", True)),
        (Failure(ErrorCode.POLICY_DENIED, ""), ExecutorError("policy_denied", "policy_denied")),
    ],
)
def test_a_failure_is_the_ending_and_the_cause(failure, expected):
    bench = Bench().stream()
    assert ending(bench, failure) == expected
    assert bench.turn.cause is failure


@pytest.mark.parametrize(("options", "rejected"), [({}, False), ({"rejected": True}, True)])
def test_the_log_says_whether_a_failure_was_a_rejection(options, rejected):
    bench = Bench().stream()
    ending(bench, Failure(ErrorCode.INVALID_REQUEST, "no", **options))
    assert bench.log[-1].rejected is rejected


def test_the_first_cause_stands():
    bench = Bench().stream()
    bench.turn.fire(T.STOP, Cancel("closed"))
    bench.turn.fire(T.STOP, BROKEN)
    assert ending(bench, BROKEN) == TurnCancelled("closed", "model")


@pytest.mark.parametrize(
    ("stop", "failure", "status", "cause"),
    [
        (Cancel(), None, "cancelled", "The turn was stopped"),
        (BROKEN, None, "cancelled", "The turn was stopped"),
        (None, BROKEN, "error", "The turn ended"),
        (None, None, "error", "The turn ended"),
    ],
)
def test_open_calls_are_swept(stop, failure, status, cause):
    bench = Bench().stream()
    bench.turn.call("a", "tool", "{}")
    bench.turn.call("b", "tool", "{}")
    if stop:
        bench.turn.fire(T.STOP, stop)
    ending(bench, failure)
    error = f"{cause} before the tool started. It never ran."
    assert [
        (done.metadata["call_id"], done.status, done.error) for done in bench.of(ToolCallComplete)
    ] == [("a", status, error), ("b", status, error)]


@pytest.mark.parametrize(("finished", "phase"), [(False, "tool"), (True, "model")])
def test_a_cancel_names_its_phase(finished, phase):
    bench = Bench().stream()
    call = bench.turn.call("a", "tool", "{}")
    if finished:
        call.fire(CallTrigger.TAKE)
        call.fire(CallTrigger.RESOLVE, Outcome(ToolCallStatus.SUCCESS))
    bench.turn.fire(T.STOP, Cancel())
    assert bench.turn.call("too late", "tool", "{}") is None
    assert ending(bench).phase == phase


@pytest.mark.parametrize(
    ("secret", "text", "shown"),
    [
        ("12345678", "key=x12345678x", "key=x[redacted]x"),
        ("1234567", "x1234567x 1234567", "x1234567x [redacted]"),
        ("sk-a.b+c/d", "sk-a.b+c/d, sk-a.b+c/d", "[redacted], [redacted]"),
        ("a.b", "a.b, a-b", "[redacted], a-b"),
    ],
)
def test_secrets_are_redacted(secret, text, shown):
    bench = Bench(secrets=["another key", secret]).stream()
    bench.turn.fire(T.RETRY, text)
    assert ending(bench, Failure(ErrorCode.SERVER_ERROR, text)).message == shown
    assert bench.events[0].reason == shown


def test_a_compaction_reports_its_summary():
    bench = Bench().stream()
    bench.turn.fire(T.COMPACT)
    bench.turn.fire(T.COMPACTED, Compacted(2, "summary", 15, "model"))
    assert bench.events == [CompactionStarted(), CompactionComplete("summary", 15, "model")]
