"""The history rules: what a turn's messages, and a turn's end, do to a session's record."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from turnfsm.mapping.messages import Message
from turnfsm.mapping.record import Change, Record, unanswered_from

_ABOUT_ATTACHMENTS = re.compile(
    r"(?<![a-z])(image|audio|video|file|pdf|mime|media|multimodal|vision)s?(?![a-z])", re.IGNORECASE
)


def begin_turn(record: Record, messages: Sequence[Message]) -> Change:
    """The first rule that matches wins; docs/sessions.md has them as a table."""
    given = _user_places(messages)
    recorded = _users(record.transcript)
    follows_record = [messages[index] for index in given[: len(recorded)]] == recorded
    last_answer = max((i for i, m in enumerate(messages) if m.role == "assistant"), default=-1)
    last_recorded = given[len(recorded) - 1] if follows_record and recorded else -1
    added = messages[max(last_answer, last_recorded) + 1 :]

    if _is_retry(record, _users(messages)):
        sent = [record.transcript[index] for index in record.asked]
        tail = messages[max(last_answer, *given[-1:], -1) + 1 :]
        notices = [notice for notice in tail if notice not in sent]
        return _carry_on(record, notices, restore=_asked_again(record, len(given)))
    if len(messages) == 1:
        return _carry_on(record, messages)
    if follows_record and recorded and added and _all_after(given[len(recorded) :], last_answer):
        return _carry_on(record, added)
    if last_answer < 0:
        return _carry_on(record, messages)
    return Change(
        restart=True,
        add=tuple(messages),
        leave_out=_still_refused(record, messages[:-1]),
        conversation="",
        send=(0, 0),
        result="running",
    )


def new_messages(record: Record, change: Change) -> list[Message]:
    """What the user is asking in the turn that `change` begins."""
    asked = [*(record.transcript[index] for index in change.restore), *change.add]
    return asked[unanswered_from(asked) :] or _users(record.transcript)[-1:]


def deny_turn(record: Record, change: Change) -> list[Change]:
    """Keeps a denied prompt in the record, so that no later transcript passes it for new."""
    first = 0 if change.restart else len(record.transcript)
    denied = range(first + unanswered_from(change.add), first + len(change.add))
    return [
        replace(change, restore=(), send=None, result="failed"),
        Change(leave_out=tuple(denied)),
    ]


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
    if carriers and carriers.isdisjoint(suspects) and _ABOUT_ATTACHMENTS.search(reason):
        # Another model or API took them, and this one does not.
        return Change(attachments_from=max(carriers) + 1, conversation="", result="rejected")
    return Change(leave_out=tuple(suspects), conversation="", result="rejected")


def _users(messages: Sequence[Message]) -> list[Message]:
    return [message for message in messages if message.role == "user"]


def _user_places(messages: Sequence[Message]) -> list[int]:
    return [index for index, message in enumerate(messages) if message.role == "user"]


def _is_retry(record: Record, users: list[Message]) -> bool:
    """The host's transcript may or may not have the unfinished turn's steering messages."""
    if record.result in ("complete", "cancelled"):
        return False
    unsteered = record.transcript[: record.asked[-1] + 1] if record.asked else record.transcript
    return users in (_users(record.transcript), _users(unsteered))


def _still_refused(record: Record, messages: Sequence[Message]) -> tuple[int, ...]:
    """By content, as the host may have trimmed the start; by place, if that has also passed."""
    places = _user_places(record.transcript)
    given = _user_places(messages)
    place_of = dict(zip(given, places, strict=False))
    refused = {record.transcript[place] for place in places if place in record.left_out}
    passed = {record.transcript[place] for place in places if place not in record.left_out}
    return tuple(
        index
        for index in given
        if messages[index] in refused
        and (messages[index] not in passed or place_of.get(index) in record.left_out)
    )


def _may_offend(transcript: list[Message], index: int, tail: int) -> bool:
    return index >= tail or bool(transcript[index].attachments)


def _carry_on(record: Record, added: Sequence[Message], restore: Sequence[int] = ()) -> Change:
    start = min([*restore, len(record.transcript)])
    return Change(
        add=tuple(added), restore=tuple(restore), send=(len(record.sends), start), result="running"
    )


def _asked_again(record: Record, user_messages: int) -> list[int]:
    """What was left out of the request that a retry repeats. Its last message may be a steer."""
    last = _user_places(record.transcript)[:user_messages][-1:]
    return sorted(record.left_out.intersection([*record.asked, *last]))


def _all_after(indexes: Sequence[int], position: int) -> bool:
    return all(index > position for index in indexes)
