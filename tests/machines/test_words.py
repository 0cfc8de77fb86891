"""A retried reply either repeats its text, which is then not said again, or takes it back."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.machines.bench import Bench
from turnfsm.fsm import ModelRetry, TextChunk, TextWithdrawn, check_events
from turnfsm.fsm.entries import Replied
from turnfsm.fsm.messages import Origin
from turnfsm.fsm.turn import TurnTrigger
from turnfsm.mapping.history.fold import History

FAIL, END = "/", "."


def play(bench, piece):
    """Returns the piece's events: "+" is text, "-" is withdrawn text, and "/" is a retry."""
    before = len(bench.events)
    if piece == FAIL:
        bench.turn.fire(TurnTrigger.RETRY, "cut")
    elif piece == END:
        bench.turn.reply(Replied(Origin("api", "model")))
    else:
        bench.turn.say(piece)
    return "".join(map(written, bench.events[before:]))


def written(event):
    if isinstance(event, ModelRetry):
        return f"/{event.partial_text}"
    return {TextChunk: "+", TextWithdrawn: "-"}[type(event)] + event.text


CASES = {
    "no retry": ("a a .", ["+a", "+a", ""]),
    "a repeat": ("ab / a bc ab", ["+ab", "/ab", "", "+c", "+ab"]),
    "a repeat in three pieces": ("abc / a b c d", ["+abc", "/abc", "", "", "", "+d"]),
    "a repeat and no more": ("a b / ab .", ["+a", "+b", "/ab", "", ""]),
    "other words": ("ab / c d", ["+ab", "/ab", "-ab+c", "+d"]),
    "a false start": ("ab / a x", ["+ab", "/ab", "", "-ab+ax"]),
    "half a repeat": ("ab / a . ab", ["+ab", "/ab", "", "-ab+a", "+ab"]),
    "a retry with no text": ("ab / . ab", ["+ab", "/ab", "-ab", "+ab"]),
    "a failure with no text": ("ab / / abc", ["+ab", "/ab", "/", "+c"]),
    "a failure in the repeat": ("ab / a / abc", ["+ab", "/ab", "", "/a", "+c"]),
    "back to withdrawn words": ("a / b / ab", ["+a", "/a", "-a+b", "/b", "-b+ab"]),
    "a repeat that grew": ("ab / aba / abac", ["+ab", "/ab", "+a", "/aba", "+c"]),
    "an earlier reply is not repeated": ("a . / ab", ["+a", "", "/", "+ab"]),
    "nor withdrawn": ("a . b / c", ["+a", "", "+b", "/b", "-b+c"]),
}


@pytest.mark.parametrize(("script", "expected"), CASES.values(), ids=CASES)
def test_each_piece_gives_what_is_known_to_have_changed(script, expected):
    bench = Bench().stream()
    assert [play(bench, piece) for piece in script.split()] == expected


@pytest.mark.parametrize(("again", "expected"), [("abc", "+c"), ("c", "-ab+c")])
def test_a_reply_that_overflowed_midway_is_a_failed_attempt(again, expected):
    bench = Bench().stream()
    play(bench, "ab")
    for trigger in (TurnTrigger.COMPACT, TurnTrigger.GIVE_UP, TurnTrigger.ASK):
        bench.turn.fire(trigger)
    assert play(bench, again) == expected


attempts = st.lists(st.text("ab", min_size=1, max_size=3), max_size=3)  # few letters, many repeats
replies = st.lists(attempts, min_size=1, max_size=4)


@settings(max_examples=300, derandomize=True)
@given(st.lists(replies, min_size=1, max_size=3))
def test_only_each_replys_last_attempt_stands_and_no_repeat_is_withdrawn(turn):
    bench, kept = Bench().stream(), []
    for reply in turn:
        standing = ""
        for number, attempt in enumerate(reply, 1):
            is_last, text = number == len(reply), "".join(attempt)
            events = "".join(play(bench, piece) for piece in [*attempt, END if is_last else FAIL])
            may_yet_repeat = standing.startswith(text) and not is_last
            assert ("-" not in events) == (text.startswith(standing) or may_yet_repeat)
            standing = standing if may_yet_repeat else text
        kept.append(standing)
    bench.turn.halted()
    check_events(bench.events)
    assert getattr(bench.events[-1], "response", "") == "".join(kept)
    history = History(bench.log)
    assert [message.text for message in history.messages] == list(itertools.compress(kept, kept))
