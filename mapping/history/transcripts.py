"""What a turn's messages do to a session's history. docs/sessions.md has the rules in words."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import pairwise

from attrs import frozen
from msgspec.structs import replace

from turnfsm.fsm.entries import Edited, Restored
from turnfsm.fsm.messages import Message, TurnResult
from turnfsm.mapping.history.context import prompt_of_turn, turn_start
from turnfsm.mapping.history.matching import Pair, is_optional, match, user_places, words

Change = Edited | Restored


@frozen
class Plan:
    changes: tuple[Change, ...]  # from the history's end backwards, so that indexes hold
    asked: Sequence[Message]  # what the policy is to judge


def plan_turn(
    ours: Sequence[Message], result: TurnResult, theirs: Sequence[Message], *, whole: bool
) -> Plan:
    unsure = not whole and all(message.role != "assistant" for message in theirs)
    if unsure and len(theirs) == 1 and result in ("complete", "cancelled"):
        return _continue(ours, theirs)
    pairs = match(ours, theirs)
    if unsure and not _is_transcript(ours, theirs, pairs):
        return _continue(ours, theirs)
    if not pairs:
        added = _as_new(theirs, ours)
        return Plan((Edited(0, len(ours), added),), _unanswered(added))

    place, index = pairs[-1]
    later = (i for i in range(place + 1, len(ours)) if ours[i].role == "user")
    end = next((i for i in later if not is_optional(ours[i])), len(ours))
    new = _first_new(ours[place:end], theirs, index)
    turns = [pair for pair in pairs if pair == pairs[0] or not ours[pair[0]].steers]
    if new < len(theirs):
        added = _as_new(theirs[new:], ours[end:])
        last: list[Change] = [Edited(end, len(ours), added)]
        turns, asked = [*turns, (end, new)], _unanswered(added)
    elif end == len(ours) and result != "complete" and _is_last_turn(ours, place):
        last, asked = _carry_on(ours, theirs[index + 1 :]), _unanswered(theirs)
    else:
        # Regenerate: the host's own last messages take the place of ours, and of their answer.
        start = len(theirs) - len(_unanswered(theirs[index:]))
        place += start > index and _notice_turn(ours[place:end])
        again = [replace(ours[place], left_out=""), *theirs[start + 1 :]]
        last, asked = [Edited(place, len(ours), tuple(again))], _unanswered(theirs)
        turns = [*(pair for pair in turns if pair[0] < place), (place, start)]
    return Plan((*last, *([] if unsure else _earlier_edits(ours, theirs, turns))), asked)


def denied(ours: Sequence[Message], asked: Sequence[Message]) -> tuple[Message, ...]:
    """What to log of a denied turn: nothing, if that was the last to be denied too."""
    marked = [replace(m, left_out="denied", opens_turn=not n) for n, m in enumerate(asked)]
    return () if list(ours[-len(marked) :]) == marked else tuple(marked)


def _continue(ours: Sequence[Message], theirs: Sequence[Message]) -> Plan:
    added = _as_new(theirs, ())
    return Plan((Edited(len(ours), len(ours), added),), _unanswered(added))


def _is_transcript(ours: Sequence[Message], theirs: Sequence[Message], pairs: list[Pair]) -> bool:
    """Of a list with no answer in it: does it begin with our whole first turn, or add to it?"""
    required = [place for place in user_places(ours) if not is_optional(ours[place])]
    if not pairs or (required and required[0] < pairs[0][0]):
        return False
    unmatched = next((place for place in required if place > pairs[-1][0]), None)
    return unmatched is None or (
        ours[unmatched].opens_turn and len(pairs) < len(user_places(theirs))
    )


def _first_new(turn: Sequence[Message], theirs: Sequence[Message], matched: int) -> int:
    """Where the host's messages go beyond the turn of the last user message that matches."""
    rest = range(matched + 1, len(theirs))
    if new_user := next((i for i in rest if theirs[i].role == "user"), None):
        return new_user - len(_unanswered(theirs[matched + 1 : new_user]))
    notices = _unanswered(theirs[matched + 1 :])
    if len(notices) == len(rest):  # the host has no answer to that user message
        return len(theirs)
    opener = _notice_turn(turn)
    is_repeat = opener and turn[opener].parts == notices[0].parts
    if is_repeat and words(turn[:opener]) == words(theirs[matched:]):
        return len(theirs)
    return len(theirs) - len(notices)


def _notice_turn(turn: Sequence[Message]) -> int:
    """Where the last turn that a notice opened begins, or 0."""
    return max((i for i, m in enumerate(turn) if m.role == "notice" and m.opens_turn), default=0)


def _is_last_turn(ours: Sequence[Message], place: int) -> bool:
    """Whether no user message has opened a turn since this one, not even one that was rejected."""
    start = turn_start(ours, len(ours))
    return ours[place].left_out != "denied" and (start <= place or ours[start].role == "notice")


def _carry_on(ours: Sequence[Message], tail: Sequence[Message]) -> list[Change]:
    """The unfinished turn keeps its calls, and loses the words that it broke off in."""
    start, prompt = turn_start(ours, len(ours)), prompt_of_turn(ours, len(ours))
    sent = [ours[index].parts for index in prompt]
    notices = tuple(notice for notice in _unanswered(tail) if notice.parts not in sent)
    last = max(index for index in range(start, len(ours)) if ours[index].left_out != "denied")
    unfinished = [
        index
        for index in range(start, len(ours))
        if ours[index].cut or (index == last and words([ours[index]]) and not ours[index].calls)
    ]
    return [
        Restored(tuple(index for index in prompt if ours[index].left_out == "rejected")),
        Edited(len(ours), len(ours), notices),
        *(Edited(index, index + 1) for index in reversed(unfinished)),
    ]


def _earlier_edits(
    ours: Sequence[Message], theirs: Sequence[Message], turns: list[Pair]
) -> Iterator[Edited]:
    for (start, first), (stop, last) in reversed(list(pairwise(turns))):
        if (answer := _answer(ours[start + 1 : stop], theirs[first + 1 : last])) is not None:
            yield Edited(start + 1, stop, answer)
    place, index = turns[0]
    before, greeting = ours[:place], tuple(theirs[:index])
    if any(m.role == "user" and not is_optional(m) for m in before):
        yield Edited(0, place, _as_new(greeting, ()))  # a trim
    elif (answer := _answer(before, greeting)) is not None:
        yield Edited(0, place, answer)


def _answer(ours: Sequence[Message], theirs: Sequence[Message]) -> tuple[Message, ...] | None:
    """What followed a user message, if the host tells it otherwise. Our calls stay."""
    if (calls := _calls(theirs)) and calls != _calls(ours):
        return tuple(theirs)
    if words(ours) == words(theirs):
        return None
    texts = deque(message for message in theirs if words([message]))
    kept = []
    for message in ours:
        if message.role == "assistant" and texts and words([texts[0]]) == words([message]):
            kept.append(message)
            texts.popleft()
        elif message.calls:
            kept.append(replace(message, parts=()))
        elif message.role in ("user", "notice"):
            kept.append(message)
    return (*kept, *(Message("assistant", message.parts) for message in texts))


def _calls(messages: Sequence[Message]) -> list[tuple[str, str, str]]:
    return [(call.name, call.arguments, call.report) for m in messages for call in m.calls]


def _as_new(messages: Sequence[Message], replaced: Sequence[Message]) -> tuple[Message, ...]:
    """Marks where turns open. What was left out stays out, unless it is what is now asked."""
    marks = defaultdict[object, deque[Message]](deque)
    for message in replaced:
        if message.role == "user":
            marks[message.parts].append(message)
    added: list[Message] = []
    for index, message in enumerate(messages):
        if message.role != "assistant" and not message.steers:
            opens = not added or added[-1].role == "assistant" or bool(added[-1].left_out)
            message = replace(message, opens_turn=opens)
        if message.role == "user" and marks[message.parts] and index < len(messages) - 1:
            known = marks[message.parts].popleft()
            left_out = known.left_out or message.left_out
            stripped = known.attachments_left_out or message.attachments_left_out
            message = replace(message, left_out=left_out, attachments_left_out=stripped)
        added.append(message)
    return tuple(added)


def _unanswered(messages: Sequence[Message]) -> list[Message]:
    """The run of user messages and notices at the end, without those that are left out."""
    start = len(messages)
    while start and messages[start - 1].role != "assistant" and not messages[start - 1].left_out:
        start -= 1
    return list(messages[start:])
