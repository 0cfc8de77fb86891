"""The history rules: what a turn's messages do to a session's record."""

from collections.abc import Sequence

from turnfsm.mapping.messages import Message
from turnfsm.mapping.record import Change, Record, unanswered_from, user_places, users_of
from turnfsm.mapping.refusals import asked_again, still_refused, still_unreadable


def begin_turn(record: Record, messages: Sequence[Message]) -> Change:
    """The first rule that matches wins; docs/sessions.md has them as a table."""
    given = user_places(messages)
    recorded = users_of(record.transcript)
    follows_record = [messages[index] for index in given[: len(recorded)]] == recorded
    last_answer = max((i for i, m in enumerate(messages) if m.role == "assistant"), default=-1)
    last_recorded = given[len(recorded) - 1] if follows_record and recorded else -1
    added = messages[max(last_answer, last_recorded) + 1 :]

    if _is_retry(record, users_of(messages)):
        sent = [record.transcript[index] for index in record.asked]
        tail = messages[max(last_answer, *given[-1:], -1) + 1 :]
        notices = [notice for notice in tail if notice not in sent]
        return _carry_on(record, notices, restore=asked_again(record, len(given)))
    if len(messages) == 1:
        return _carry_on(record, messages)
    if follows_record and recorded and added and _all_after(given[len(recorded) :], last_answer):
        return _carry_on(record, added)
    if last_answer < 0:
        return _carry_on(record, messages)
    return Change(
        restart=True,
        add=tuple(messages),
        leave_out=still_refused(record, messages),
        attachments_from=still_unreadable(record, messages),
        conversation="",
        send=(0, 0),
        result="running",
    )


def new_messages(record: Record, change: Change) -> list[Message]:
    """What the user is asking in the turn that `change` begins."""
    added = [message for index, message in enumerate(change.add) if index not in change.leave_out]
    asked = [*(record.transcript[index] for index in change.restore), *added]
    return asked[unanswered_from(asked) :] or users_of(record.transcript)[-1:]


def _is_retry(record: Record, users: list[Message]) -> bool:
    """The host's transcript may or may not have the unfinished turn's steering messages."""
    if not record.is_unfinished():
        return False
    asked = [index for index in record.asked if record.transcript[index].role == "user"]
    unsteered = record.transcript[: asked[-1] + 1] if asked else record.transcript
    return users in (users_of(record.transcript), users_of(unsteered))


def _carry_on(record: Record, added: Sequence[Message], restore: Sequence[int] = ()) -> Change:
    start = min([*restore, len(record.transcript)])
    return Change(
        add=tuple(added), restore=tuple(restore), send=(len(record.sends), start), result="running"
    )


def _all_after(indexes: Sequence[int], position: int) -> bool:
    return all(index > position for index in indexes)
