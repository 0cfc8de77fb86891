"""What a retried attempt repeats is dropped, and nothing else is."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnfsm.fsm.words import Words

FAIL, END = "<the attempt fails>", "<the reply ends>"


def play(script):
    """Returns what each piece of the script gave back."""
    words = Words()
    acts = {FAIL: words.fail_attempt, END: words.end_reply}
    return [acts[piece]() if piece in acts else words.hear(piece) for piece in script]


def shown(script):
    return "".join(text for piece, text in zip(script, play(script), strict=True) if piece != FAIL)


CASES = {
    "no retry": [("a", "a"), ("a", "a"), (END, "")],
    "a repeat": [("ab", "ab"), (FAIL, "ab"), ("a", ""), ("bc", "c"), ("ab", "ab")],
    "a repeat and no more": [("ab", "ab"), (FAIL, "ab"), ("ab", ""), (END, "")],
    "a continuation": [("ab", "ab"), (FAIL, "ab"), ("c", "c")],
    "a false start": [("ab", "ab"), (FAIL, "ab"), ("a", ""), ("x", "ax")],
    "half a repeat": [("ab", "ab"), (FAIL, "ab"), ("a", ""), (END, "a"), ("ab", "ab")],
    "a failure with no text": [("ab", "ab"), (FAIL, "ab"), (FAIL, ""), ("abc", "c")],
    "a failure in the repeat": [("ab", "ab"), (FAIL, "ab"), ("a", ""), (FAIL, "a"), ("abc", "c")],
    "back to the first start": [("a", "a"), (FAIL, "a"), ("b", "b"), (FAIL, "b"), ("abc", "c")],
    "back to the second start": [("a", "a"), (FAIL, "a"), ("b", "b"), (FAIL, "b"), ("bc", "c")],
    "a repeat that grew": [("ab", "ab"), (FAIL, "ab"), ("aba", "a"), (FAIL, "aba"), ("abac", "c")],
    "an earlier reply": [("a", "a"), (FAIL, "a"), (END, ""), (FAIL, ""), ("ab", "ab")],
    "an earlier reply's text": [("a", "a"), (END, ""), ("b", "b"), (FAIL, "b")],
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_each_piece_gives_what_is_known_to_be_new(case):
    script = [piece for piece, _ in case]
    assert list(zip(script, play(script), strict=True)) == case


def chunked(data, text):
    cuts = sorted(data.draw(st.sets(st.integers(0, len(text)))) | {0, len(text)})
    return [text[start:end] for start, end in itertools.pairwise(cuts)]


@given(st.data(), st.lists(st.characters(categories=["L"]), min_size=1, max_size=12, unique=True))
def test_the_text_comes_once_however_attempts_are_cut_and_restarted(data, letters):
    # The letters differ, or a continuation could not be told from a repeat.
    text = "".join(letters)
    stops = sorted(data.draw(st.sets(st.integers(1, len(text)))) | {len(text)})
    script, starts, reached = [], [], 0
    for stop in stops:
        start = data.draw(st.sampled_from([*starts, reached]))
        script += [*chunked(data, text[start:stop]), FAIL]
        starts.append(start)
        reached = stop
    assert shown([*script[:-1], END]) == text


@given(st.data(), st.text("ab", min_size=1, max_size=6), st.text("ab", max_size=8))
def test_a_retry_loses_only_a_whole_repeat(data, first, second):
    script = [*chunked(data, first), FAIL, *chunked(data, second), END]
    assert shown(script) == first + second.removeprefix(first)
