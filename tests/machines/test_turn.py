"""What a turn's events carry, and its limits. `test_tables.py` covers its states."""

import pytest

from turnfsm.fsm import (
    CompactionComplete,
    ErrorCode,
    ExecutorError,
    Failure,
    ModelRetry,
    TextChunk,
    ToolCallComplete,
    ToolCallStatus,
    TurnCancelled,
    TurnComplete,
    check_events,
)
from turnfsm.fsm.table import IllegalTrigger, Model, Row, Table, Wiring
from turnfsm.fsm.tool_call import Outcome
from turnfsm.fsm.turn import Cancel, Turn

BILLED = {"output_tokens": 5, "context_tokens": 15}
UNBILLED = {"output_tokens": 0, "context_tokens": 10}
BROKEN = Failure(ErrorCode.SERVER_ERROR, "broken")
EMPTY = "The model gave an empty reply."


def streaming(**options):
    events = []
    turn = Turn(Wiring(events.append, lambda move: None, turn="t"), **options)
    turn.fire("send")
    turn.heard()
    return turn, events


def ending(turn, events, failure=None):
    turn.halted(failure)
    check_events(events)
    return events[-1]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ExecutorError(EMPTY, "empty_response", True)),
        ({"usage": UNBILLED}, ExecutorError(EMPTY, "empty_response", True, UNBILLED)),
        ({"usage": BILLED}, TurnComplete(None, BILLED)),
        ({"structured_output": {}}, TurnComplete(structured_output={})),
        ({"usage": BILLED, "continue_turn": True}, TurnComplete(None, BILLED, None, True)),
    ],
)
def test_a_turn_with_no_words(fields, expected):
    turn, events = streaming()
    for name, value in fields.items():
        setattr(turn, name, value)
    assert ending(turn, events) == expected


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (BROKEN, ExecutorError("broken", "server_error", True)),
        (Failure(ErrorCode.POLICY_DENIED, ""), ExecutorError("policy_denied", "policy_denied")),
    ],
)
def test_a_failure_is_the_ending_and_the_cause(failure, expected):
    turn, events = streaming()
    assert ending(turn, events, failure) == expected
    assert turn.cause is failure


def test_a_failure_is_a_rejection_only_if_it_says_so():
    assert Failure(ErrorCode.INVALID_REQUEST, "", rejected=True).rejected is True
    assert Failure(ErrorCode.INVALID_REQUEST, "").rejected is False


def test_the_first_cause_stands():
    turn, events = streaming()
    turn.usage = BILLED
    turn.fire("stop", Cancel("closed"))
    turn.fire("stop", BROKEN)
    assert ending(turn, events, BROKEN) == TurnCancelled("closed", "model", BILLED)


@pytest.mark.parametrize(
    ("stop", "failure", "status", "error"),
    [
        (Cancel(), None, "cancelled", "The turn was stopped before the tool finished."),
        (BROKEN, None, "cancelled", "The turn was stopped before the tool finished."),
        (None, BROKEN, "error", "The turn ended before the tool finished."),
        (None, None, "error", "The turn ended before the tool finished."),
    ],
)
def test_open_calls_are_swept(stop, failure, status, error):
    turn, events = streaming()
    turn.call("a", {})
    turn.call("b", {})
    if stop:
        turn.fire("stop", stop)
    ending(turn, events, failure)
    assert [
        (done.metadata["call_id"], done.status, done.error)
        for done in events
        if isinstance(done, ToolCallComplete)
    ] == [("call_t_1", status, error), ("call_t_2", status, error)]


@pytest.mark.parametrize(("finished", "phase"), [(False, "tool"), (True, "model")])
def test_a_cancel_names_its_phase(finished, phase):
    turn, events = streaming()
    call = turn.call("a", {})
    if finished:
        call.fire("step", Outcome(ToolCallStatus.SUCCESS))
    turn.fire("stop", Cancel())
    assert turn.call("too late", {}) is None
    assert ending(turn, events).phase == phase


@pytest.mark.parametrize(
    ("close", "texts"),
    [
        (Turn.heard, ["ab", "a"]),
        (lambda turn: turn.call("tool", {}), ["ab", "a"]),
        (Turn.halted, ["ab", "a"]),
        (lambda turn: turn.halted(BROKEN), ["ab"]),
    ],
    ids=["steer", "call", "halt", "failure"],
)
def test_held_text_is_let_go_when_its_reply_ends_well(close, texts):
    turn, events = streaming()
    turn.say("ab")
    turn.retry("cut")
    turn.say("a")
    assert events == [TextChunk("ab"), ModelRetry("cut", "ab")]
    close(turn)
    assert [event.text for event in events if isinstance(event, TextChunk)] == texts


@pytest.mark.parametrize(
    ("replies", "state"),
    [
        ("empty empty", "streaming"),
        ("empty empty empty", "stopping"),
        ("empty failed empty failed", "streaming"),
        ("empty empty call empty empty", "streaming"),
        ("call empty empty empty", "stopping"),
    ],
)
def test_the_third_empty_reply_since_a_call_stops_the_turn(replies, state):
    turn, _ = streaming()
    acts = {
        "empty": lambda: turn.retry("why", empty=True),
        "failed": lambda: turn.retry("why"),
        "call": lambda: turn.call("tool", {}),
    }
    for reply in replies.split():
        acts[reply]()
    assert turn.state == state


@pytest.mark.parametrize(
    ("said", "expected"),
    [("", ExecutorError(EMPTY, "empty_response", True)), ("a", TurnComplete("a"))],
)
def test_a_stop_for_empty_replies_fails_only_a_turn_with_no_output(said, expected):
    turn, events = streaming()
    turn.say(said)
    for _ in range(3):
        turn.retry("why", empty=True)
    assert ending(turn, events, BROKEN) == expected


def test_retries_count_toward_the_limit_on_model_calls():
    turn, events = streaming(max_model_calls=3)
    turn.need_model_again()
    turn.retry("allowed")
    turn.retry("one too many")
    message = "The turn used its 3 model calls (Limits.model_calls)."
    assert ending(turn, events) == ExecutorError(message, "limit_exceeded")
    assert events[:-1] == [ModelRetry("allowed")]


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
    turn, events = streaming(secrets=["another key", secret])
    turn.retry(text)
    assert ending(turn, events, Failure(ErrorCode.SERVER_ERROR, text)).message == shown
    assert events[0].reason == shown


@pytest.mark.parametrize(("usage", "tokens"), [(None, 0), (BILLED, 15)])
def test_a_compaction_reports_the_size_of_the_context(usage, tokens):
    turn, events = streaming()
    turn.usage = usage
    turn.fire("compacted", "summary", "model", [{"role": "user"}])
    assert events == [CompactionComplete("summary", tokens, "model", [{"role": "user"}])]


def test_a_turn_in_miniature_runs_as_its_table_says():
    # The real tables are built at import, before a mutant is switched on.
    class Small(Model):
        table = Table(
            "small",
            main_path="idle complete",
            endings="complete errored",
            rows=[
                Row("idle", "text", "idle", "_text"),
                Row("idle", "halted", "complete", guard="answered"),
                Row("idle", "halted", "errored"),
            ],
            ignored={"complete errored": "halted"},
            illegal={"complete errored": "text"},
        )

        def answered(self, answer):
            return answer

        def _text(self, text):
            return TextChunk(text)

    assert (Small.table.states[1:], Small.table.endings) == (["complete", "errored"],) * 2
    for answer, state in [(True, "complete"), (False, "errored")]:
        events, moves = [], []
        small = Small(Wiring(events.append, moves.append))
        taken = [
            small.fire("text", "a"),
            small.fire("halted", answer),
            small.fire("halted", answer),
        ]
        assert (taken, events, small.state) == ([True, True, False], [TextChunk("a")], state)
        assert [(move.machine, move.source) for move in moves] == [("small", "idle")] * 2
        with pytest.raises(IllegalTrigger, match=r"^small: "):
            small.fire("text", "b")
