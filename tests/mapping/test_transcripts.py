"""The transcript rules, as tables.

In a history, u is a user's message, n a notice, s a steering message, a a reply, x a reply that was
cut, c a reply that only calls a tool, and S a summary; a1+c is a reply with a call. After a
message, ! is denied, ? is rejected, and & joins it to the turn of the message before it. s1 and u1
have the same words, as do x1 and a1, and a1.a2 is two replies that a host has joined.
"""

import hypothesis
import pytest
from hypothesis import strategies as st
from msgspec.structs import replace

from turnfsm.fsm.entries import Began, Denied, Imported
from turnfsm.fsm.events import ToolCallStatus
from turnfsm.fsm.messages import OUTCOME_UNKNOWN, Attachment, Call, Message, Origin
from turnfsm.mapping.history.context import prompt_of_turn, shown
from turnfsm.mapping.history.export import export
from turnfsm.mapping.history.fold import History
from turnfsm.mapping.history.transcripts import denied, plan_turn
from turnfsm.mapping.messages import parse_messages

ROLES = {"u": "user", "s": "user", "n": "notice", "S": "summary"}
MARKS = {"!": "denied", "?": "rejected"}


def message(word, *, ours):
    name = word.strip("&!?")
    kind, text = name[0], name.removesuffix("+c").replace("s", "u").replace("x", "a")
    has_call = kind == "c" or name.endswith("+c")
    call = Call(f"id-{name}", "tool", "{}", status=ToolCallStatus.SUCCESS, report=name)
    return Message(
        ROLES.get(kind, "assistant"),
        () if kind == "c" else (text.replace(".", "\n\n"),),
        (call,) * has_call,
        opens_turn=ours and kind in "un" and "&" not in word,
        steers=kind == "s",
        cut=kind == "x",
        left_out=MARKS.get(word.rstrip("&")[-1], ""),
    )


def logged(words):
    return [message(word, ours=True) for word in words.split()]


def given(words):
    return [message(word, ours=False) for word in words.split()]


def spelt(messages):
    names = ((m.text.replace("\n\n", "."), m.calls) for m in messages)
    return " ".join(t + "+c" * bool(cs) if t else cs[0].report.split("+")[-1] for t, cs in names)


def begin(ours, result, theirs, whole):
    history = History([Imported(tuple(ours), result)])
    plan = plan_turn(history.messages, result, theirs, whole=whole)
    history.apply(Began("turn", plan.changes))
    return history.messages, plan


def sent(messages):
    return spelt(messages[index] for index in shown(messages, "chat"))


def rows(table):
    """Each line is: the history | how its last turn ended | the host's list | sent | judged."""
    cells = [[cell.strip() for cell in line.split("|")] for line in table.strip().splitlines()]
    return [
        pytest.param(ours, result or "complete", *rest, id=f"{ours}|{result}|{rest[0]}")
        for ours, result, *rest in cells
    ]


ADDING = """
                          |           | u1 a1 u2          | u1 a1 u2             | u2
                          |           | a0 u1             | a0 u1                | u1
    u1 c1 a1              |           | u1 a1 u2          | u1 c1 a1 u2          | u2
    u1 c1 a1              |           | u1 a1 u1          | u1 c1 a1 u1          | u1
    u1 c1 a1              |           | u1 a1 u2 u3       | u1 c1 a1 u2 u3       | u2 u3
    u1 c1 a1              |           | u1 a1 u2 a2 u3    | u1 c1 a1 u2 a2 u3    | u3
    u1 a1+c a2            |           | u1 a1.a2 u2       | u1 a1+c a2 u2        | u2
    u1 c1 a1.a2           |           | u1 a1 a2 u2       | u1 c1 a1.a2 u2       | u2
    u1 c1                 | cancelled | u1 u2             | u1 c1 u2             | u2
    u1 c1 x1              | cancelled | u1 a1 u2          | u1 c1 a1 u2          | u2
    u1 c1 x1              | cancelled | u1 u2             | u1 c1 u2             | u2
"""
REPEATING = """
    u1 c1 a1 u2 c2 a2     |           | u1 a1 u2          | u1 c1 a1 u2          | u2
    u1 c1 a1 u2 c2 a2     |           | u1                | u1                   | u1
    u1 c1 a1 u2 c2 x2     | cancelled | u1 a1 u2          | u1 c1 a1 u2 c2       | u2
    u1 c1 a1 u2 c2 x2     | failed    | u1 a1 u2          | u1 c1 a1 u2 c2       | u2
    u1 c1 a1 u2 c2        | running   | u1 a1 u2          | u1 c1 a1 u2 c2       | u2
    u1 a1+c               | paused    | u1                | u1 a1+c              | u1
    u1 c1 a1              | failed    | u1                | u1 c1                | u1
    u1 c1 a1 u2 c2        | failed    | u1                | u1                   | u1
    u1 u2& c1             | failed    | u1 u2             | u1 u2 c1             | u2
    u1 c1 u2 c2           | failed    | u1 u2             | u1 c1 u2 c2          | u2
    u1 c1 u1!             | failed    | u1                | u1 c1                | u1
"""
EDITING = """
    u1 c1 a1 u2 c2 a2     |           | u1 a1 u9          | u1 c1 a1 u9          | u9
    u1 c1 a1 u2 c2 a2     |           | u9 a1 u2 a2 u3    | u9 a1 u2 a2 u3       | u3
    u1 c1 a1 u2 c2 a2     |           | u9                | u9                   | u9
    u1 u2& c1 a1          |           | u1 u9             | u1 u9                | u9
    u1 c1 a1 u2 c2 a2     |           | u1 a9 u2 a2 u3    | u1 c1 a9 u2 c2 a2 u3 | u3
    u1 c1 a1 u2 c2 a2     |           | u1 u2 a2 u3       | u1 c1 u2 c2 a2 u3    | u3
    u1 c1 a1              |           | u1 a1 a9 u2       | u1 c1 a1 a9 u2       | u2
    u1 c1 a1              |           | a0 u1 a1 u2       | a0 u1 c1 a1 u2       | u2
    u1 a1+c a2            |           | u1 a9 a2 u2       | u1 a9+c a2 u2        | u2
    u1 a1+c a2            |           | u1 a1.a9 u2       | u1 c a1.a9 u2        | u2
    u1 a1 n1 c1 a2        |           | u1 a9 a2 u2       | u1 a9 n1 c1 a2 u2    | u2
    u1 a1 n1              | failed    | u1 a9 u2          | u1 a9 n1 u2          | u2
    u1 c1 a1              |           | u1 c9 a1 u2       | u1 c9 a1 u2          | u2
    u1 c1 a1 u2!          |           | u1 c9 a1 u2 u3    | u1 c9 a1 u3          | u3
"""
TRIMMING = """
    u1 c1 a1 u2 c2 a2     |           | u2 a2 u3          | u2 c2 a2 u3          | u3
    u1 c1 a1 u2 c2 a2     |           | a1 u2 a2 u3       | a1 u2 c2 a2 u3       | u3
    u1 a1 u2 c2 a2 u3 a3  |           | u2 a2 u9          | u2 c2 a2 u9          | u9
    u1 a1 u2 c2 a2 u3 a3  |           | u2 a2 u3          | u2 c2 a2 u3          | u3
    u1 c1 a1 u2 c2 x2     | failed    | u2                | u2 c2                | u2
    u1 a1 n1 u2& c2 a2    |           | n1 u2 a2 u3       | n1 u2 c2 a2 u3       | u3
    u1 a1 u2! u3 c3 a3    |           | u2 u3 a3 u4       | u3 c3 a3 u4          | u4
    u1 c1 a1 u1 c2 a2     |           | u1 a2 u1          | u1 c2 a2 u1          | u1
    u1 c1 a1 u1 c2 a2     |           | u1 a1 u1          | u1 c1 a1 u1          | u1
    u1 a1 u2? u3?&        | rejected  | u2 u3             | u2 u3                | u2 u3
    u1 a1 u2? u3?         | rejected  | u2 u3             | u3                   | u3
"""
STEERING = """
    u1 c1 s2 a1           |           | u1 a1 u3          | u1 c1 u2 a1 u3       | u3
    u1 c1 s2 a1           |           | u1 u2 a1 u3       | u1 c1 u2 a1 u3       | u3
    u1 c1 s2 a1           |           | u1 a1 u2 u3       | u1 c1 u2 a1 u3       | u3
    u1 c1 s2 a1           |           | u1 a1 u2          | u1 c1 u2 a1 u2       | u2
    u1 c1 s2 a1           |           | u1 u2             | u1 c1 u2             | u1 u2
    u1 c1 s2 a1           |           | u1                | u1                   | u1
    u1 s2 a1 u2 c2 a2     |           | u1 a1 u2 a2 u3    | u1 u2 a1 u2 c2 a2 u3 | u3
    u1 s2 a1 u2 c2 a2     |           | u1 u2 a1 u2 a2 u3 | u1 u2 a1 u2 c2 a2 u3 | u3
    u1 s2 a1 u2 c2 a2     |           | u1 u2 a1 u9       | u1 u2 a1 u9          | u9
    u1 a1+c x2 s2         | cancelled | u1                | u1 a1+c u2           | u1
    u1 a1+c x2 s2         | cancelled | u1 u2             | u1 a1+c u2           | u1 u2
    u1 c1 s2?             | rejected  | u1                | u1 c1                | u1
    u1 c1 s2?             | rejected  | u1 u2             | u1 c1 u2             | u1 u2
    u1 c1 s2! s3?         | rejected  | u1 u2 u3          | u1 c1 u3             | u1 u3
    u1 s2! a1             |           | u1 u2 a1 u3       | u1 a1 u3             | u3
"""
NOTICES = """
    u1 c1 a1              |           | u1 a1 n1          | u1 c1 a1 n1          | n1
    u1 c1 a1              |           | u1 a1 n1 u2       | u1 c1 a1 n1 u2       | n1 u2
    u1 c1 a1              |           | u1 a1 n1 a2 u2    | u1 c1 a1 n1 a2 u2    | u2
    u1 a1 n1 c1 a2        |           | u1 a1 a2 u2       | u1 a1 n1 c1 a2 u2    | u2
    u1 a1 n1 c1 a2        |           | u1 a1 n1 a2 u2    | u1 a1 n1 c1 a2 u2    | u2
    u1 a1 n1 c1 a2        |           | u1 a1 n1          | u1 a1 n1             | n1
    u1 a1 n1 c1 a2        |           | u1 a1 a2 n1       | u1 a1 n1 c1 a2 n1    | n1
    u1 a1 n1 c1 x2        | failed    | u1 a1 n1          | u1 a1 n1 c1          | n1
    u1 a1 n1              | failed    | u1 a1 n1 u2       | u1 a1 n1 u2          | u2
    u1 a1 n1 c1           | failed    | u1                | u1                   | u1
    u1 n1& a1             |           | u1 a1 n1 u2       | u1 n1 a1 n1 u2       | n1 u2
    u1 a1 n1 u2& a2       |           | u1 a1 u9          | u1 a1 u9             | u9
    u1 a1 n1 u2& a2       |           | u1 a1 n1 u9       | u1 a1 n1 u9          | n1 u9
    u1 a1 n1 u2& a2       |           | u1 a1 n1 u2       | u1 a1 n1 u2          | n1 u2
    u1 c1                 | failed    | u1 n1             | u1 c1 n1             | u1 n1
    u1 c1 n1&             | failed    | u1 n1             | u1 c1 n1             | u1 n1
    n1! n1 u1& a1 n1      | failed    | n1 n1 u1 a1 n1 u2 | n1 u1 a1 n1 u2       | u2
    u1 a1 u2!             |           | u1 a1 u2 n1       | u1 a1 n1             | n1
"""
REFUSALS = """
    u1 a1 u2?             | rejected  | u1 a1 u2          | u1 a1 u2             | u2
    u1 a1 u2? x2?         | rejected  | u1 a1 u2          | u1 a1 u2             | u2
    u1 a1 u2? x2?         | rejected  | u1 a1 u2 a2 u3    | u1 a1 u3             | u3
    u1 a1 u2?             | rejected  | u1 a1 u2 u3       | u1 a1 u3             | u3
    u1 a1 u2?             | rejected  | u1 a1 u3          | u1 a1 u3             | u3
    u1 a1 u2! u3!&        |           | u1 a1 u2 u3       | u1 a1 u2 u3          | u2 u3
    u1 a1 u2! u3!         |           | u1 a1 u2 u3       | u1 a1 u3             | u3
    u1 a1 u2! u3!         |           | u1 a1 u3 u2       | u1 a1 u2             | u2
    u1 a1 u2!             |           | u1 a1 u2 a9 u3    | u1 a1 a9 u3          | u3
    u1 a1 u2 a2 u9!       |           | u1 a1 u9 a9 u3    | u1 a1 a9 u3          | u3
    u1 a1 u2 a2 u9!       |           | u1 a1 u8 u9 u3    | u1 a1 u8 u3          | u8 u3
    u1 a1 u2 c2 a2 u9!    |           | u1 a1 u2 a2 u3    | u1 a1 u2 c2 a2 u3    | u3
    u1! u1 c1 a1          |           | u1 a1 u2          | u1 c1 a1 u2          | u2
    u1! u1 c1 a1          |           | u1 u1 a1 u2       | u1 c1 a1 u2          | u2
    u1! u1 c1 a1 u1 a2    |           | u1 a1 u1 a2 u2    | u1 c1 a1 u1 a2 u2    | u2
    u1 a1 u1!             |           | u1 a1 u1 a9 u2    | u1 a1 a9 u2          | u2
"""
SUMMARIES = """
    u1 a1 S1 u2 a2        |           | u1 a1 u2 a2 u3    | S1 u2 a2 u3          | u3
    u1 a1 S1 u2 a2        |           | u1 a1 u2          | S1 u2                | u2
    u1 a1 S1 u2 a2        |           | u1 a1 u9          | S1 u9                | u9
    u1 a1 S1 u2 a2        |           | u1 a1 u2 a9 u3    | S1 u2 a9 u3          | u3
    u1 a1 S1 u2 a2        |           | u1 a9 u2 a2 u3    | u1 a9 u2 a2 u3       | u3
    u1 a1 u2 a2 S1 u3 a3  |           | u1 a9 u2 a2 u3    | u1 a9 u2 a2 u3       | u3
    u1 a1 u2 a2 S1 u3 a3  |           | u2 a2 u3 a3 u4    | u2 a2 u3 a3 u4       | u4
    u1 a1 S1 u2 c1 S2 c2  | failed    | u1 a1 u2          | S2 u2 c2             | u2
    u1 a1 S1 u2 c1 S2 c2  |           | u1 a1 u2          | S1 u2                | u2
"""
ENDING_IN_RESULTS = """
                          |           | u1 c1             | u1 c1                | u1
                          |           | u1 a1 u2 u3 c1    | u1 a1 u2 u3 c1       | u2 u3
    u1 c1 a1              |           | u1 a1 u2 c2       | u1 c1 a1 u2 c2       | u2
    u1 c1 a1              |           | u1 c1             | u1 c1                | u1
    u1 c1 c2 a1           |           | u1 c1             | u1 c1                | u1
    u1 c1 a1 u2 a2        | failed    | u1 c1             | u1 c1                | u1
    u1 c1 c2 x1           | failed    | u1 c1             | u1 c1 c2             | u1
    u1 c1 c2 a1           | failed    | u1 c1             | u1 c1 c2             | u1
    u1 c1 c2              | failed    | u1 c9             | u1 c9                | u1
    u1 c1                 | cancelled | u1 c1 c2          | u1 c1 c2             | u1
    u1 a1 u2 c2 a2        |           | u2 c2             | u2 c2                | u2
    u1!                   |           | u1 c1             | u1 c1                | u1
    u1!                   |           | u1 u2 c1          | u2 c1                | u2
                          |           | n1 c1             | n1 c1                | n1
"""
# With no reply in the list, and no whole_transcript.
BARE_LISTS = """
                          |           | u1 u2             | u1 u2                | u1 u2
    u1 a1                 |           | u1                | u1 a1 u1             | u1
    u1 a1                 |           | u2 u3             | u1 a1 u2 u3          | u2 u3
    u1 a1                 |           | u1 u2             | u1 a1 u2             | u2
    u1 a1 u2 a2           |           | u1 u2 u3          | u1 a1 u2 a2 u3       | u3
    u1 a1 u2 a2           |           | u2 u3             | u1 a1 u2 a2 u2 u3    | u2 u3
    u1 u2 a2              |           | u1 u9             | u1 u9                | u9
    u1 u2& a1             |           | u1 u9             | u1 u2 a1 u1 u9       | u1 u9
    u1 u2& a1             |           | u1 u2             | u1 u2                | u2
    u1 u2& a1 u3 a3       |           | u1 u2             | u1 u2 a1 u3 a3 u1 u2 | u1 u2
    n1 u1& a1             |           | n1 u1             | n1 u1 a1 n1 u1       | n1 u1
    n1 u1& a1             |           | n1 u2             | n1 u1 a1 n1 u2       | n1 u2
    u1 c1 x1              | failed    | u1                | u1 c1                | u1
    u1 c1                 | paused    | u1                | u1 c1                | u1
    u1?                   | rejected  | u1                | u1                   | u1
    u1 c1                 | cancelled | u1                | u1 c1 u1             | u1
    u1 a1 u2              | failed    | u2                | u1 a1 u2 u2          | u2
    u1 a1 u2              | failed    | u1                | u1 a1 u2 u1          | u1
    u1 a1 n1              | failed    | u1                | u1 a1 n1 u1          | u1
    u1!                   |           | u1 u2             | u2                   | u2
    u1! u2 a2             |           | u1 u3             | u2 a2 u1 u3          | u1 u3
"""
WHOLE = ADDING + REPEATING + EDITING + TRIMMING + STEERING + NOTICES + REFUSALS + SUMMARIES
WHOLE += ENDING_IN_RESULTS
WHOLE_ROWS = rows(WHOLE.replace("\n\n", "\n"))
COLUMNS = ("ours", "result", "theirs", "expected", "judged")


@pytest.mark.parametrize(COLUMNS, WHOLE_ROWS)
def test_a_whole_transcript(ours, result, theirs, expected, judged):
    messages, plan = begin(logged(ours), result, given(theirs), whole=True)
    assert (sent(messages), spelt(plan.asked)) == (expected, judged)
    # If that turn fails at once, the same transcript again changes nothing.
    assert plan_turn(messages, "failed", given(theirs), whole=True).changes == ()


@pytest.mark.parametrize(COLUMNS, rows(BARE_LISTS))
def test_a_list_with_no_reply(ours, result, theirs, expected, judged):
    messages, plan = begin(logged(ours), result, given(theirs), whole=False)
    assert (sent(messages), spelt(plan.asked)) == (expected, judged)


def test_any_history_can_be_exported_and_taken_back():
    for ours, result in {row.values[:2] for row in [*WHOLE_ROWS, *rows(BARE_LISTS)]}:
        messages = logged(ours)
        theirs = parse_messages([*export(messages), {"role": "user", "content": "u1"}], 10**6)
        same, _ = begin(messages, result, theirs, whole=False)
        assert same == [*messages, *logged("u1")], ours
        fresh, _ = begin([], "complete", theirs, whole=False)
        assert sent(fresh) == sent([m for m in same if m.role != "summary"]), ours


def test_a_sliding_window_logs_only_what_is_new():
    _, plan = begin(logged("u1 a1 u2 c2 a2"), "complete", given("u2 a2 u3"), whole=True)
    assert [(c.start, c.stop, spelt(c.messages)) for c in plan.changes] == [
        (5, 5, "u3"),
        (0, 2, ""),
    ]


def test_a_window_is_found_among_a_thousand_equal_prompts():
    ours = logged(" ".join(f"u1 a{n}+c" for n in range(1000)))
    messages, _ = begin(ours, "complete", given("u1 a998 u1 a999 u1"), whole=True)
    assert sent(messages) == "u1 a998+c u1 a999+c u1"


def test_a_reworded_reply_keeps_its_signatures_only_for_its_calls():
    origin = Origin("gemini", "m", "{}")
    ours = [replace(m, origin=origin) if m.role == "assistant" else m for m in logged("u1 a1+c a2")]
    messages, _ = begin(ours, "complete", given("u1 a8 a9 u2"), whole=True)
    assert [m.origin for m in messages] == [None, origin, None, None]


@pytest.mark.parametrize(
    "change", [{"arguments": "{ }"}, {"id": "the host's"}, {"report": OUTCOME_UNKNOWN}], ids=str
)
def test_a_call_in_another_spelling_or_with_no_result_is_still_ours(change):
    ours, theirs = logged("u1 c1 a1"), given("u1 c1 a1 u2")
    theirs[1] = replace(theirs[1], calls=(replace(theirs[1].calls[0], **change),))
    assert begin(ours, "complete", theirs, whole=True)[0][:3] == ours


def test_a_host_may_use_one_call_id_again_and_again():
    messages, _ = begin([], "complete", given("u1 c1 c1 c1 a1 u2"), whole=True)
    assert len({call.id for m in messages for call in m.calls}) == 3


@pytest.mark.parametrize(
    ("theirs", "left_out"), [("u1 a1 u2", True), ("a1 u2", None), ("u1", False)], ids=str
)
def test_attachments_stay_out_until_their_prompt_is_asked_again(theirs, left_out):
    def with_photo(messages, **marks):
        parts = ("u1", Attachment("image/png", "AAAA"))
        return [replace(m, parts=parts, **marks) if m.text == "u1" else m for m in messages]

    ours = with_photo(logged("u1 a1"), attachments_left_out=True)
    messages, _ = begin(ours, "complete", with_photo(given(theirs)), whole=True)
    assert next((m.attachments_left_out for m in messages if m.attachments), None) == left_out


def test_a_denial_is_logged_once_however_often_it_is_repeated():
    history = History([Imported(tuple(logged("u1 a1")))])
    for _ in range(3):
        plan = plan_turn(history.messages, "complete", given("u1 a1 n1 u2"), whole=True)
        history.apply(Denied(denied(history.messages, plan.asked, plan.asked)))
    assert history.messages == logged("u1 a1 n1! u2!&")


def phrases(*choices, most):
    return st.lists(st.sampled_from(choices), max_size=most).map(" ".join)


TURNS = st.tuples(
    st.sampled_from(["u1", "u2", "n1", "n1 u1&", "u1 u2&", "u1 n2&"]),
    phrases("c1", "a1+c", "a1 s1", "s2", "s1!", most=2),
    st.sampled_from(["", "a1", "a2", "x1", "a1 S1"]),
).map(" ".join) | st.sampled_from(["u1!", "u2?", "u3!", "n1!", "u1? u2?&"])


@hypothesis.settings(max_examples=500)
@hypothesis.given(
    st.lists(TURNS, max_size=3).map(" ".join),
    st.sampled_from(["complete", "failed", "cancelled"]),
    phrases("u1", "u2", "u3", "n1", "a1", "a2", most=5),
    st.sampled_from(["u1", "u2", "n1", "n2"]),
    st.booleans(),
)
def test_however_words_repeat_the_last_message_is_judged_and_sent(ours, result, past, last, whole):
    messages, plan = begin(logged(ours), result, given(f"{past} {last}"), whole)
    assert last in spelt(plan.asked).split()
    assert last in spelt(messages[i] for i in prompt_of_turn(messages, len(messages))).split()
    assert last in sent(messages).split()
