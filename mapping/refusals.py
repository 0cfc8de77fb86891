"""What a denial or a provider's rejection keeps from the model, and for how long."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from turnfsm.mapping.messages import Message
from turnfsm.mapping.record import Change, Record, unanswered_from, user_places, users_of

_ATTACHMENT_WORDS = re.compile(r"\b(image|audio|video|file|pdf|mime|media|multimodal|vision)s?\b")
_TOOL_WORDS = re.compile("schema|function|tool")  # a tool's name may well be read_file


def deny_turn(record: Record, change: Change) -> Change:
    """Keeps a denied prompt in the record, so that no later transcript passes it for new."""
    first = 0 if change.restart else len(record.transcript)
    denied = range(first + unanswered_from(change.add), first + len(change.add))
    left_out = (*change.leave_out, *denied)
    return replace(change, leave_out=left_out, restore=(), send=None, result="failed")


def reject_turn(record: Record, reason: str, *, unsent: int) -> Change:
    """Abandons the conversation, and leaves out what the provider most likely refused.

    That is what this request added since the model last spoke. If the turn before was refused too,
    it is also any earlier prompt, attachment or result that the provider has never accepted.
    The last `unsent` messages are steering that never reached it.
    """
    transcript = record.transcript
    tail = len(transcript)
    while tail and transcript[tail - 1].role != "assistant":
        tail -= 1
    own, again = max(tail, min(record.asked, default=0)), record.rejections
    suspects = [
        index
        for index in range(record.accepted, len(transcript) - unsent)
        if transcript[index].role not in ("assistant", "tool_call")
        and (index >= own or (again and _may_offend(transcript, index, tail)))
    ]
    shown = set(range(record.attachments_from, len(transcript))) - record.left_out
    carriers = {index for index in shown if transcript[index].attachments}
    if carriers and carriers.isdisjoint(suspects) and _is_about_attachments(reason):
        # Another model or API took them, and this one does not.
        return Change(attachments_from=max(carriers) + 1, conversation="", result="rejected")
    return Change(leave_out=tuple(suspects), conversation="", result="rejected")


def asked_again(record: Record, user_messages: int) -> list[int]:
    """What was left out of the request that a retry repeats. Its last message may be a steer."""
    last = user_places(record.transcript)[:user_messages][-1:]
    return sorted(record.left_out.intersection([*record.asked, *last]))


def still_refused(record: Record, messages: Sequence[Message]) -> tuple[int, ...]:
    """Finds what was left out in a transcript that the host has edited, or trimmed."""
    places, given = user_places(record.transcript), user_places(messages)
    recorded = list(zip(places, _with_previous(record.transcript), strict=True))
    refused = {pair for place, pair in recorded if place in record.left_out}
    passed = {pair for place, pair in recorded if place not in record.left_out}
    texts, place_of = {message for _, message in refused}, dict(zip(given, places, strict=False))
    found = {
        index
        for index, pair in zip(given, _with_previous(messages), strict=True)
        if messages[index] in texts
        # The same words may also have passed. The message before tells them apart, or the place.
        and (pair not in passed or (pair in refused and place_of.get(index) in record.left_out))
    }
    start = unanswered_from(messages)
    unanswered = [index for index in given if index >= start]
    last_request = users_of([record.transcript[index] for index in record.asked])
    repeated = unanswered[-len(last_request) :]
    is_retry = [messages[index] for index in repeated] == last_request
    return tuple(sorted(found.difference(repeated if is_retry else unanswered[-1:])))


def still_unreadable(record: Record, messages: Sequence[Message]) -> int | None:
    stripped = {m for m in record.transcript[: record.attachments_from] if m.attachments}
    answered = messages[: unanswered_from(messages)]
    return max((index + 1 for index, m in enumerate(answered) if m in stripped), default=None)


def _with_previous(messages: Sequence[Message]) -> list[tuple[Message | None, Message]]:
    users = users_of(messages)
    return list(zip([None, *users], users, strict=False))


def _is_about_attachments(reason: str) -> bool:
    words = reason.lower().replace("_", " ")
    return bool(_ATTACHMENT_WORDS.search(words) and not _TOOL_WORDS.search(words))


def _may_offend(transcript: list[Message], index: int, tail: int) -> bool:
    return index >= tail or bool(transcript[index].attachments)
