"""The folds of a log: its history, what the model is sent, exclusions and summaries."""

import json

import pytest
from msgspec.structs import replace

from tests.mapping.test_transcripts import logged, sent, spelt
from turnfsm.fsm import entries as e
from turnfsm.fsm.events import ErrorCode, ToolCallStatus, Usage
from turnfsm.fsm.messages import NEVER_RAN, OUTCOME_UNKNOWN, Attachment, Call, Message, Origin
from turnfsm.mapping.history.context import CARRY_ON, context, end_of_turns
from turnfsm.mapping.history.fold import History
from turnfsm.mapping.history.rejections import exclusions
from turnfsm.mapping.history.summaries import request_for, to_compact

ORIGIN = Origin("chat", "m")
ASKED, REPLIED = e.Asked(), e.Replied(ORIGIN)
CALLED = e.Replied(ORIGIN, (Call("id", "tool", "{}"),))
STARTED, DETACHED = e.Started("id"), e.Detached("id", "in the background")
FINISHED, CANCELLED = e.Finished(None, None), e.Cancelled("user_cancelled", "model", None)
REJECTED = e.Failed("no", ErrorCode.INVALID_REQUEST, None, rejected=True)
PHOTO = Attachment("image/png", "AAAA")


def began(words, at=0):
    return e.Began("turn", (e.Edited(at, at, tuple(logged(words))),))


def steered(word):
    return e.Steered(*logged(word))


def completed(status="success", result="null", **fields):
    return e.Completed("id", "tool", ToolCallStatus(status), "hook", 0, e.Json(result), **fields)


def billed(tokens):
    counts = dict.fromkeys(Usage.__annotations__, tokens)
    return e.Billed({**counts, "model": "m"}, 0)


@pytest.mark.parametrize(
    ("log", "expected", "result"),
    [
        ([], "u1", "running"),
        ([e.Text("a"), e.Reasoning("hm"), e.Text("1"), REPLIED, FINISHED], "u1 a1", "complete"),
        ([REPLIED, FINISHED], "u1", "complete"),
        ([e.Text("a1")], "u1 a1(cut)", "running"),
        ([e.Text("a1"), CANCELLED], "u1 a1(cut)", "cancelled"),
        ([e.Text("a1"), e.Withdrawn("a1"), e.Text("a2"), REPLIED], "u1 a2", "running"),
        ([e.Text("a1"), steered("s2"), REPLIED, ASKED], "u1 a1 u2", "running"),
        ([e.Text("a1"), steered("s2"), CANCELLED], "u1 a1(cut) u2", "cancelled"),
        ([e.Text("a1"), began("u2", at=2)], "u1 a1(cut) u2", "running"),
        ([e.Text("a1"), e.Denied(tuple(logged("u2!")))], "u1 a1(cut) u2", "running"),
        ([e.Finished(None, None, continue_turn=True)], "u1", "paused"),
        ([e.Failed("no", ErrorCode.TIMEOUT, None)], "u1", "failed"),
        ([REJECTED], "u1", "rejected"),
        ([CANCELLED, began("u2", at=1), FINISHED, e.Edited(1, 2)], "u1", "cancelled"),
        (
            [e.Text("a1"), REPLIED, began("u2", at=2), CANCELLED, e.Edited(2, 3)],
            "u1 a1",
            "complete",
        ),
    ],
)
def test_what_a_log_comes_to(log, expected, result):
    history = History([began("u1"), ASKED, *log])
    assert " ".join(m.text + "(cut)" * m.cut for m in history.snapshot()) == expected
    assert history.result == result


@pytest.mark.parametrize(
    ("log", "status", "report"),
    [
        ([], "cancelled", NEVER_RAN),
        ([e.Requested("id", "tool", "{}")], "cancelled", NEVER_RAN),
        ([STARTED], "unknown", OUTCOME_UNKNOWN),
        ([STARTED, completed(result="7")], "success", "7"),
        ([STARTED, completed()], "success", "null"),
        ([completed("blocked", error="refused")], "blocked", "refused"),
        ([STARTED, completed("error", '{"error":1}', error="1")], "error", '{"error":1}'),
        ([STARTED, completed(result="7", report="seven")], "success", "seven"),
        ([e.Answered("id", ToolCallStatus.SUCCESS, "taken")], "success", "taken"),
        ([STARTED, DETACHED, completed(result="7")], "success", "7"),
        ([STARTED, DETACHED, ASKED, completed(result="7")], "success", "in the background"),
        ([STARTED, DETACHED, ASKED], "unknown", OUTCOME_UNKNOWN),
    ],
)
def test_what_the_next_turn_is_told_of_a_call_wherever_the_log_ends(log, status, report):
    history = History([began("u1"), ASKED, CALLED, *log, e.Began("next", ())])
    (call,) = history.messages[1].calls
    assert (call.status, call.report) == (status, report)


def test_a_plan_sees_a_lost_background_call_as_the_next_turn_will():
    history = History([began("u1"), ASKED, CALLED, STARTED, DETACHED, ASKED])
    assert history.messages[1].calls[0].report == "in the background"
    assert history.snapshot()[1].calls[0].report == OUTCOME_UNKNOWN


def test_the_end_of_a_background_call_is_news_and_a_denied_steer_is_not():
    history = History([began("u1"), ASKED, CALLED, STARTED, DETACHED, ASKED, steered("s2!")])
    assert not history.has_news
    history.apply(completed(result="7"))
    assert history.has_news and history.snapshot()[-1].text.endswith("Its result: 7")


@pytest.mark.parametrize(
    ("log", "tokens"),
    [
        ([], 100),
        ([began("u2", at=2)], 100),
        ([began("u2", at=2), billed(900), e.Compacted(2, "S", 100, "m")], 0),
        ([began("u2", at=2), billed(900)], 100),
        ([e.Edited(1, 2)], 100),
        ([e.Edited(0, 2)], 0),
    ],
)
def test_the_size_of_the_context_is_the_last_replys_until_the_history_shrinks(log, tokens):
    history = History([began("u1"), ASKED, e.Text("a1"), billed(100), REPLIED, FINISHED, *log])
    assert history.context_tokens == tokens


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ("u1 a1 u2! u3? u4", "u1 a1 u4"),
        ("u1 a1 S1 u2 a2 S2 u3", "S2 u3"),
        ("u1 a1 n1 u2& c1 s3 s4! S1 c2", "S1 n1 u2 u3 c2"),
        ("u1 c1 S1 c2 a1 u2", "S1 u1 c2 a1 u2"),
        ("u1 c1 S1 c2 a1 S2 u2", "S2 u2"),
    ],
)
def test_what_the_model_is_sent(history, expected):
    assert spelt(context(logged(history), "chat")) == expected


def test_a_request_never_ends_in_the_models_own_words():
    assert context(logged("u1 a1 s2!"), "chat")[-1] is CARRY_ON


def test_a_providers_own_summary_is_for_that_provider_alone():
    messages = logged("u1 a1 S1 u2 a2 u3")
    messages[2] = replace(messages[2], origin=Origin("responses", ""))
    assert spelt(context(messages, "responses")) == "S1 u2 a2 u3"
    assert spelt(context(messages, "chat")) == "u1 a1 u2 a2 u3"
    assert [text for _, text in to_compact(messages, "responses")[1]] == ["u1", "a1", "u2", "a2"]


def test_turns_are_counted_by_their_prompts():
    messages = logged("a0 u1 u2& c1 s3 a1 n1 a2")
    assert [end_of_turns(messages, turns) for turns in range(4)] == [0, 6, 8, 8]


def refused(history, accepted, reason="bad request", times=1):
    """What is sent after a rejection. A prompt u7 has a photo."""
    messages = [replace(m, parts=("u7", PHOTO)) if m.text == "u7" else m for m in logged(history)]
    folded = History([e.Imported(tuple(messages)), *[REJECTED] * times])
    folded.accepted = accepted
    for entry in exclusions(folded, len(messages) - messages[-1].cut, "chat", reason):
        folded.apply(entry)
    lost = [
        m for m in folded.messages if m.attachments_left_out or any(c.left_out for c in m.calls)
    ]
    return sent(folded.messages), spelt(lost)


@pytest.mark.parametrize(
    ("case", "expected", "in_part"),
    [
        (("u1 a1 u2", 1), "u1 a1", ""),
        (("u1 a1 n1 u2& x2", 1), "u1 a1", ""),
        (("u1 c1 c2", 2), "u1 c1 c2", "c2"),
        (("u1 c1 s2", 1), "u1 c1", "c1"),
        (("u1 a1 S1 u2", 1), "S1", ""),
        (("u1 c1 S1 c2", 2), "S1 u1 c2", "c2"),
        (("u1 a1 u2 u3", 1), "u1 a1 u2", ""),
        (("u1 a1 u2 u3? u4", 1, "bad request", 2), "u1 a1", ""),
        (("u1 c1 u2", 1), "u1 c1", ""),
        (("u1 a1 u2", 3), "u1 a1", ""),
        (("u1 c1 a1 u2? u3", 1, "bad request", 2), "u1 c1 a1", "c1"),
        (("u1 c1 u2? u3", 1, "bad request", 2), "u1 c1", "c1"),
        (("u7 a1 u2? u3", 0, "bad request", 2), "u7 a1", "u7"),
        (("u7 a1 u2", 1, "image_url is only supported by certain models"), "u7 a1 u2", "u7"),
        (("u7 a1 u2", 1, "Invalid schema for function 'read_file'"), "u7 a1", ""),
        (("u7 a1 u2", 1, "Unknown profile"), "u7 a1", ""),
        (("u7 a1 u7", 1, "That image is damaged"), "u7 a1", ""),
    ],
    ids=str,
)
def test_what_a_rejection_leaves_out(case, expected, in_part):
    assert refused(*case) == (expected, in_part)


@pytest.mark.parametrize(
    ("history", "covered", "then"),
    [
        ("u1", "", None),
        ("u1 c1", "", None),
        ("u1! u2", "", None),
        ("u1 a1 S1 u2 c1", "", None),
        ("u1 c1 S1 c2", "", None),
        ("u1 a1 u2! u3", "u1 a1", "S u3"),
        ("u1 a1 S1 u2 a2 u3", "S1 u2 a2", "S u3"),
        ("u1 a1 u2 c1", "u1 a1 u2", "S u2 c1"),
        ("u1 c1 s2 c2 s3", "u1 tool {} success: c1 u2", "S u1 u2 c2 u3"),
        ("u1 a1 s2 a2 s3", "u1 a1 u2", "S u1 u2 a2 u3"),
    ],
)
def test_what_a_compaction_covers(history, covered, then):
    folded = History([e.Imported(tuple(logged(history)))])
    index, lines = to_compact(folded.messages, "chat")
    assert " ".join(text for _, text in lines) == covered
    if then:
        folded.apply(e.Compacted(index, "S", 0, "m"))
        assert sent(folded.messages) == then


def test_a_summary_request_quotes_nothing_that_was_refused_and_no_attachment():
    call = Call("id", "tool", "{}", report="poison", left_out=True)
    messages = [Message("user", (PHOTO,)), Message("assistant", (), (call,)), *logged("u1")]
    assert [text for _, text in to_compact(messages, "chat")[1]] == [
        "[attached: image/png]",
        "tool {}",
        "cancelled: [left out]",
    ]


@pytest.mark.parametrize("size", [1, 7, 50, 10_000])
def test_a_history_in_parts_loses_no_character(size):
    lines = [("user", 'a\n{"role": "assistant"}' * 3), ("assistant", "b" * 40), ("user", "c")]
    rest, heard = lines, []
    while rest:
        request, rest = request_for("so far", rest, size)
        first, *others = map(json.loads, request.text.split("\n"))
        assert first == {"role": "summary", "text": "so far"}
        heard += [(line["role"], letter) for line in others for letter in line["text"]]
    assert heard == [(role, letter) for role, text in lines for letter in text]
