"""What a turn's messages do to a session's history. docs/sessions.md has the rules in words.

The rules give the history as it should now stand, and the log gets the difference.
"""

from bisect import bisect_left
from collections.abc import Iterator

from attrs import frozen
from msgspec.structs import replace

from turnfsm.fsm.entries import Edited
from turnfsm.fsm.messages import Message, TurnResult
from turnfsm.mapping.history.context import prompt_of_turn
from turnfsm.mapping.history.matching import Match, Messages, is_required, match, words
from turnfsm.mapping.history.merging import (
    adopted,
    after_last_reply,
    retold,
    up_to_results,
    with_unique_ids,
)


@frozen
class Plan:
    changes: tuple[Edited, ...]  # from the history's end backwards, so that indexes hold
    asked: Messages  # what the policy is to judge


def plan_turn(ours: Messages, result: TurnResult, theirs: Messages, *, whole: bool) -> Plan:
    whole = whole or any(message.role == "assistant" for message in theirs)
    if not whole and len(theirs) == 1 and result == "complete":  # the usual case, made quick
        return _continue(ours, theirs)
    found = match(ours, theirs, may_be_trimmed=whole)
    last, rest = found.pairs[-1]
    known, new = _recognise(last, rest)
    is_repeat = new == len(rest)
    carries_on = is_repeat and not found.later and _is_unfinished(last, known, result)
    if not (whole or _is_transcript(found, known, carries_on, result)):
        return _continue(ours, theirs)

    # A list with no reply in it says nothing about ours.
    merged = retold if whole else lambda exchange, _: exchange
    wanted: list[Message] = []
    for number, (exchange, told) in enumerate(found.pairs[:-1]):
        is_cut = found.trimmed and not number
        wanted += adopted(told, exchange) if is_cut else merged(exchange, told)
    unknown = [message for place, message in enumerate(last) if place not in known.values()]
    if theirs[-1].role == "assistant":  # it ends in results, and so asks its last prompt again
        prompt = next((m.parts for m in reversed(theirs) if m.role != "assistant"), None)
        marks = [m for m in (last if is_repeat else [*unknown, *found.later]) if m.parts != prompt]
        if is_repeat:
            wanted += up_to_results(last, rest, marks, carries_on=carries_on)
        else:
            wanted += [*merged(last, rest[:new]), *adopted(rest[new:], marks)]
        asked = [wanted[n] for n in prompt_of_turn(wanted, len(wanted)) if not wanted[n].left_out]
    elif is_repeat:
        start = _turn_start(last, max(known.values()))
        first = min(index for index, place in known.items() if place >= start)
        turn, asked = _repeat(last, rest, known, carries_on)
        wanted += [*merged(last[:start], rest[:first]), *turn]
    else:
        added = adopted(rest[new:], [*unknown, *found.later], ends_in_prompt=True)
        asked = [message for message in added[after_last_reply(added) :] if not message.left_out]
        wanted += [*merged(last, rest[:new]), *added]
    return Plan(tuple(_difference(ours, with_unique_ids(wanted)))[::-1], asked)


def denied(ours: Messages, asked: Messages, theirs: Messages) -> tuple[Message, ...]:
    """What to log of a denied turn: nothing for a retry, but a mark for each copy of a prompt."""
    marked = [replace(m, left_out="denied", opens_turn=not n) for n, m in enumerate(asked)]
    prompts = {message.parts for message in asked}
    marks = sum(m.parts in prompts and m.left_out == "denied" for m in ours)
    is_retry = list(ours[-len(marked) :]) == marked
    return () if is_retry and marks >= sum(m.parts in prompts for m in theirs) else tuple(marked)


def _continue(ours: Messages, theirs: Messages) -> Plan:
    added = adopted(theirs, ())
    asked = [message for message in added if not message.left_out]
    return Plan((Edited(len(ours), len(ours), tuple(added)),), asked)


def _recognise(ours: Messages, theirs: Messages) -> tuple[dict[int, int], int]:
    """Our place for each of the host's prompts and notices, and where its new messages begin."""
    unanswered, said = after_last_reply(theirs), words(theirs)
    # What the host asks now is none of the messages that its own transcript goes on to answer.
    earliest = bisect_left(range(len(ours)), True, key=lambda n: words(ours[:n]).startswith(said))
    free = {place: (m.role, m.parts) for place, m in enumerate(ours) if m.role != "assistant"}
    known: dict[int, int] = {}
    new = 0
    for index, message in enumerate(theirs):
        is_asked = index >= unanswered and (message.role == "notice" or index == len(theirs) - 1)
        floor = max(earliest, _turn_start(ours, max(known.values(), default=0))) if is_asked else 0
        twins = (place for place, key in free.items() if key == (message.role, message.parts))
        if (place := next((place for place in twins if place >= floor), None)) is not None:
            known[index] = place
            del free[place]
        elif message.role == "user":
            return known, new
        if place is not None or message.role == "assistant":
            new = index + 1
    # A notice after a prompt that awaits its answer does not make it another turn.
    place = known.get(new - 1)
    awaits = place is not None and place >= earliest and not ours[place].left_out
    return known, len(theirs) if awaits else new


def _is_unfinished(last: Messages, known: dict[int, int], result: TurnResult) -> bool:
    """Whether what the host repeats is the session's latest turn, and that did not complete."""
    later = last[max(known.values(), default=0) + 1 :]
    return result != "complete" and not any(m.opens_turn and m.left_out != "denied" for m in later)


def _is_transcript(
    found: Match, known: dict[int, int], carries_on: bool, result: TurnResult
) -> bool:
    """Of a list with no reply in it: does it begin with our first turn, or come after our last?"""
    prompts = sum(message.role == "user" for _, told in found.pairs for message in told)
    last, rest = found.pairs[-1]
    adds_prompt = any(m.role == "user" and index not in known for index, m in enumerate(rest))
    if not known or (found.later and not (adds_prompt and any(map(is_required, last)))):
        return False
    if adds_prompt:
        return not found.later or found.later[0].opens_turn
    return prompts > 1 or (carries_on and result != "cancelled")


def _repeat(
    ours: Messages, theirs: Messages, known: dict[int, int], carries_on: bool
) -> tuple[list[Message], list[Message]]:
    """The turn that the host asks for again, as it is to stand, and what is asked of it."""
    latest, unanswered = max(known.values()), after_last_reply(theirs)
    start, stop = _turn_start(ours, latest), latest + 1
    while carries_on and stop < len(ours) and not ours[stop].opens_turn:
        stop += 1
    turn = dict(enumerate(ours[start:stop], start))
    asked, notices = [], []
    for index in range(unanswered, len(theirs)):
        if index not in known:
            notices.append(theirs[index])
        elif (message := turn.get(known[index])) and message.left_out in (
            "",
            ours[latest].left_out,
        ):
            if message.left_out or (message.attachments_left_out and not carries_on):
                turn[known[index]] = replace(message, left_out="", attachments_left_out=False)
            asked.append(turn[known[index]])
    kept = [message for message in turn.values() if not message.cut]
    if kept[-1].role == "assistant" and not kept[-1].calls:  # it failed after that reply
        kept.pop()
    return [*kept, *notices], [*asked, *notices]


def _turn_start(messages: Messages, place: int) -> int:
    return next((index for index in range(place, 0, -1) if messages[index].opens_turn), 0)


def _difference(ours: Messages, wanted: Messages) -> Iterator[Edited]:
    """A message that is to stay is the very same object."""
    places = {id(message): place for place, message in enumerate(ours)}
    start, added = 0, list[Message]()
    for message in wanted:
        place = places.get(id(message), -1)
        if place < start:
            added.append(message)
            continue
        if added or start < place:
            yield Edited(start, place, tuple(added))
        start, added = place + 1, []
    if added or start < len(ours):
        yield Edited(start, len(ours), tuple(added))
