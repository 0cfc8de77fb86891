"""The history rules: what a turn's messages, and a turn's end, do to a session's record."""

from collections.abc import Sequence

from turnfsm.mapping.messages import Message
from turnfsm.mapping.record import Change, Record


def begin_turn(record: Record, messages: Sequence[Message]) -> Change:
    """The first rule that matches wins; docs/sessions.md has them as a table."""
    given = [index for index, message in enumerate(messages) if message.role == "user"]
    recorded = [message for message in record.transcript if message.role == "user"]
    follows_record = [messages[index] for index in given[: len(recorded)]] == recorded
    last_answer = max((i for i, m in enumerate(messages) if m.role == "assistant"), default=-1)
    last_recorded = given[len(recorded) - 1] if follows_record and recorded else -1
    added = messages[max(last_answer, last_recorded) + 1 :]
    unfinished = record.result not in ("complete", "cancelled")

    if follows_record and len(given) == len(recorded) and unfinished:
        return _carry_on(record, added, restore=_last_prompt(record))
    if len(messages) == 1:
        return _carry_on(record, messages)
    if follows_record and recorded and added and _all_after(given[len(recorded) :], last_answer):
        return _carry_on(record, added)
    if last_answer < 0:
        return _carry_on(record, messages)
    places = [index for index, message in enumerate(record.transcript) if message.role == "user"]
    still_refused = [
        index
        for index, place in zip(given, places, strict=False)
        if place in record.left_out and messages[index] == record.transcript[place]
    ]
    return Change(
        restart=True,
        add=tuple(messages),
        leave_out=tuple(index for index in still_refused if index < len(messages) - 1),
        conversation="",
        send=(0, 0),
        result="running",
    )


def new_messages(record: Record, change: Change) -> list[Message]:
    """What the user is asking in the turn that `change` begins."""
    asked = Record([*(record.transcript[index] for index in change.restore), *change.add])
    return (
        asked.transcript[asked.unanswered_from() :]
        or [message for message in record.transcript if message.role == "user"][-1:]
    )


def deny_turn(record: Record, change: Change) -> Change:
    """Keeps a denied prompt in the record, so that no later transcript passes it for new."""
    first = 0 if change.restart else len(record.transcript)
    denied = range(first + Record(list(change.add)).unanswered_from(), first + len(change.add))
    return Change(
        restart=change.restart,
        add=change.add,
        leave_out=(*change.leave_out, *denied),
        conversation=change.conversation,
        result="failed",
    )


def reject_turn(record: Record, first_added: int, *, again: bool, unsent: int) -> Change:
    """Abandons the conversation, and leaves out what the provider most likely refused.

    That is what this turn added since the model last spoke. If the turn before was refused too,
    it is also any earlier prompt, attachment or result that the provider has never accepted.
    The last `unsent` messages are steering that never reached it.
    """
    transcript = record.transcript
    tail = len(transcript)
    while tail and transcript[tail - 1].role != "assistant":
        tail -= 1
    suspects = [
        index
        for index in range(record.accepted, len(transcript) - unsent)
        if transcript[index].role not in ("assistant", "tool_call")
        and (index >= max(tail, first_added) or (again and _may_offend(transcript, index, tail)))
    ]
    return Change(leave_out=tuple(suspects), conversation="", result="rejected")


def _may_offend(transcript: list[Message], index: int, tail: int) -> bool:
    return index >= tail or bool(transcript[index].attachments)


def _carry_on(record: Record, added: Sequence[Message], restore: Sequence[int] = ()) -> Change:
    start = min([*restore, len(record.transcript)])
    return Change(
        add=tuple(added), restore=tuple(restore), send=(len(record.sends), start), result="running"
    )


def _last_prompt(record: Record) -> list[int]:
    """The last user message, if it was left out: a retry asks for it again."""
    users = [index for index, message in enumerate(record.transcript) if message.role == "user"]
    return [index for index in users[-1:] if index in record.left_out]


def _all_after(indexes: Sequence[int], position: int) -> bool:
    return all(index > position for index in indexes)
