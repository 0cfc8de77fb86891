"""Our own record of a session: what was said, and how much of it the back end was given."""

from collections.abc import Sequence
from typing import Literal

from attrs import Factory, define, frozen
from msgspec import Struct

from turnfsm.mapping.messages import Message

# A turn that is still "running" in a record just loaded was cut short by the host's death.
TurnResult = Literal["running", "complete", "paused", "cancelled", "failed", "rejected"]

# In place of a failed turn's prompt, since sending that again could repeat its effects.
CARRY_ON = "Your last attempt was cut short. Carry on with the latest request."
LEFT_OUT = "[left out: the model provider refused it]"


class Change(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One step in a record's life, and one line of its file. Fields apply in this order."""

    restart: bool = False
    add: tuple[Message, ...] = ()
    leave_out: tuple[int, ...] = ()  # indexes into the transcript
    restore: tuple[int, ...] = ()
    attachments_from: int | None = None  # earlier messages are seeded without theirs
    conversation: str | None = None  # "" abandons the present one
    send: tuple[int, int] | None = None  # the conversation's nth prompt starts at this index
    accepted: int | None = None
    result: TurnResult | None = None


@frozen
class Prompt:
    """What a conversation has not yet been told. With no `messages`, the model is to carry on."""

    history: tuple[Message, ...]
    messages: tuple[Message, ...]


@define
class Record:
    transcript: list[Message] = Factory(list)
    left_out: set[int] = Factory(set)
    attachments_from: int = 0
    conversation: str = ""
    sends: list[int] = Factory(list)
    accepted: int = 0  # the provider has answered a request that held this much of the transcript
    result: TurnResult = "complete"
    asked: list[int] = Factory(list)  # where the latest request's messages are, steering aside
    rejections: int = 0  # of turns in a row

    def apply(self, change: Change) -> None:
        if change.restart:
            self.transcript, self.left_out = [], set()
            self.accepted = self.attachments_from = 0
        first_new = len(self.transcript)
        self.transcript.extend(change.add)
        if change.add and change.result:  # a turn begins
            self._note_request(change, first_new)
        self.left_out.update(change.leave_out)
        self.left_out.difference_update(change.restore)
        self.attachments_from = change.attachments_from or self.attachments_from
        if change.conversation is not None:
            self.conversation, self.sends = change.conversation, []
        if change.send:
            number, start = change.send
            self.sends[number:] = [start] * (max(number - len(self.sends), 0) + 1)
        if change.accepted is not None:
            self.accepted = change.accepted
        if change.result == "rejected":
            self.rejections += 1
        elif change.result == "running" and self.result != "rejected":
            self.rejections = 0
        self.result = change.result or self.result

    def is_unfinished(self) -> bool:
        return self.result not in ("complete", "cancelled")

    def first_untold(self, prompts_held: int) -> int:
        """Where to start, for a conversation that holds so many of the prompts sent its way."""
        return self.sends[min(prompts_held, len(self.sends) - 1)] if prompts_held else 0

    def prompt(self, start: int) -> Prompt:
        split = max(start, unanswered_from(self.transcript))
        history = [self._as_seeded(index) for index in range(start, split)]
        indexes = range(split, len(self.transcript))
        return Prompt(
            tuple(message for message in history if message),
            tuple(self._as_shown(index) for index in indexes if index not in self.left_out),
        )

    def _note_request(self, change: Change, first_new: int) -> None:
        new = range(max(first_new, unanswered_from(self.transcript)), len(self.transcript))
        denied = change.result == "failed"
        asked = [index for index in new if denied or index not in change.leave_out]
        only_notices = all(message.role == "notice" for message in change.add)
        self.asked = [*self.asked, *asked] if only_notices and self.is_unfinished() else asked

    def _as_seeded(self, index: int) -> Message | None:
        message = self.transcript[index]
        if message.role == "notice":
            return None
        if index not in self.left_out:
            return self._as_shown(index)
        # A call must not stand in the history with no result.
        return Message("tool_result", (LEFT_OUT,)) if message.role == "tool_result" else None

    def _as_shown(self, index: int) -> Message:
        message = self.transcript[index]
        if index >= self.attachments_from:
            return message
        return Message(
            message.role, tuple(p if isinstance(p, str) else LEFT_OUT for p in message.parts)
        )


def unanswered_from(messages: Sequence[Message]) -> int:
    """Where the run of user messages and notices at the end begins."""
    index = len(messages)
    while index and messages[index - 1].role in ("user", "notice"):
        index -= 1
    return index


def users_of(messages: Sequence[Message]) -> list[Message]:
    return [message for message in messages if message.role == "user"]


def user_places(messages: Sequence[Message]) -> list[int]:
    return [index for index, message in enumerate(messages) if message.role == "user"]
