"""Taking a host's messages into the history, without losing what only we know."""

import json
from collections import defaultdict, deque
from itertools import accumulate

from msgspec.structs import replace

from turnfsm.fsm.messages import OUTCOME_UNKNOWN, Call, Message
from turnfsm.mapping.history.matching import Messages, words


def retold(ours: Messages, theirs: Messages) -> Messages:
    """One exchange with the host's words in it. Our calls stay, unless the host has others."""
    if _calls(theirs) and not _have_same_calls(ours, theirs):
        return adopted(theirs, ours)
    if words(ours) == words(theirs):
        return ours
    heard = [message.parts for message in ours if message.role == "notice"]
    told = deque(
        Message(message.role, message.parts)
        for message in theirs
        if words([message]) or (message.role == "notice" and message.parts not in heard)
    )
    merged: list[Message] = []
    end = None  # of our replies
    for message in ours:
        if message.role == "assistant":
            merged += _reworded(message, told)
            end = len(merged)
        else:  # a summary too: the fold drops one that follows a change
            merged.append(message)
    end = len(merged) if end is None else end
    return [*merged[:end], *adopted(list(told), ()), *merged[end:]]


def up_to_results(
    ours: Messages, theirs: Messages, known: Messages, *, carries_on: bool
) -> Messages:
    """An exchange that the host ends in results. If it carries on, our later calls stay."""
    counts, given = accumulate(len(message.calls) for message in ours), len(_calls(theirs))
    stop = next((n for n, count in enumerate(counts, 1) if count >= given), len(ours))
    if not _have_same_calls(ours[:stop], theirs):
        return adopted(theirs, known)
    later = [message for message in ours[stop:] if carries_on and not message.cut]
    if later and later[-1].role == "assistant" and not later[-1].calls:
        later.pop()
    is_reworded = words(ours[:stop]) != words(theirs)
    return [*(adopted(theirs, known) if is_reworded else ours[:stop]), *later]


def adopted(theirs: Messages, known: Messages, *, ends_in_prompt: bool = False) -> list[Message]:
    """Marks where turns open. What is known as left out stays out, unless it is now asked again."""
    twins = defaultdict[object, deque[Message]](deque)
    for message in known:
        twins[message.role, message.parts].append(message)
    marks = [twins[m.role, m.parts].popleft() if twins[m.role, m.parts] else m for m in theirs]
    asked = len(theirs) - ends_in_prompt
    while (
        ends_in_prompt
        and asked > after_last_reply(theirs)
        and _was_refused_with_previous(marks[asked])
    ):
        asked -= 1
    added: list[Message] = []
    for message, mark in zip(theirs, [*marks[:asked], *theirs[asked:]], strict=True):
        left_out, steers = mark.left_out or message.left_out, mark.steers or message.steers
        joins = added and added[-1].role != "assistant" and not (left_out or added[-1].left_out)
        added.append(
            replace(
                message,
                opens_turn=not (message.role == "assistant" or steers or joins),
                steers=steers,
                left_out=left_out,
                attachments_left_out=mark.attachments_left_out or message.attachments_left_out,
            )
        )
    return added


def after_last_reply(messages: Messages) -> int:
    """Where the last reply ends, or 0."""
    replies = (i for i in reversed(range(len(messages))) if messages[i].role == "assistant")
    return next(replies, -1) + 1


def with_unique_ids(messages: Messages) -> list[Message]:
    """A host may have numbered each reply's calls afresh, and providers refuse an id twice."""
    taken: set[str] = set()

    def unique(call: Call) -> Call:
        while call.id in taken:
            call = replace(call, id=f"{call.id}_{len(taken)}")
        taken.add(call.id)
        return call

    renamed = ((message, tuple(map(unique, message.calls))) for message in messages)
    return [m if calls == m.calls else replace(m, calls=calls) for m, calls in renamed]


def _reworded(reply: Message, told: deque[Message]) -> list[Message]:
    """Takes the host's next text for this reply. Its last is kept for the end, after the calls."""
    if not words([reply]):
        return [reply]
    if told and words([told[0]]) == words([reply]):
        told.popleft()
        return [reply]
    parts = told.popleft().parts if len(told) > 1 and told[0].role == "assistant" else ()
    if reply.calls:
        return [replace(reply, parts=parts)]
    return [Message("assistant", parts)] if parts else []


def _was_refused_with_previous(message: Message) -> bool:
    return bool(message.left_out) and not (message.opens_turn or message.steers)


def _calls(messages: Messages) -> list[Call]:
    return [call for message in messages for call in message.calls]


def _have_same_calls(ours: Messages, theirs: Messages) -> bool:
    calls, given = _calls(ours), _calls(theirs)
    return len(calls) == len(given) and all(map(_is_same, calls, given))


def _is_same(ours: Call, theirs: Call) -> bool:
    """A host that has no result for a call does not take ours away."""
    return (
        ours.name == theirs.name
        and theirs.report in (ours.report, OUTCOME_UNKNOWN)
        and json.loads(ours.arguments) == json.loads(theirs.arguments)
    )
