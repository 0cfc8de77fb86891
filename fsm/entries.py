"""What a session's log holds. All else is a fold of these: events, history and requests.

They are stored as JSON under their class names, so renaming a class or a field changes the format.
"""

import json
from functools import cached_property
from typing import Any, Literal

from msgspec import Struct

from turnfsm.fsm import events
from turnfsm.fsm.events import RETRYABLE, ErrorCode, Event, ToolCallStatus, Usage
from turnfsm.fsm.messages import Attachment, Call, Message, Origin, TurnResult


class Json:
    """A value that is stored as text. The process that made it keeps the very object."""

    def __init__(self, text: str) -> None:
        self.text = text

    @classmethod
    def of(cls, value: Any, text: str) -> "Json":
        made = cls(text)
        made.value = value
        return made

    @cached_property
    def value(self) -> Any:
        return json.loads(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Json) and other.text == self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return f"Json({self.text!r})"


NULL = Json("null")


class _Entry(Struct, frozen=True, omit_defaults=True, tag=True, forbid_unknown_fields=True):
    def event(self) -> Event | None:
        """What a host is told of this entry, if anything."""
        return None


# Changes to the history. Indexes count its messages, as they stand before the change.


class Edited(_Entry, frozen=True):
    """An edit, a trim, a rewind or an addition: `messages` replace those from start to stop."""

    start: int
    stop: int
    messages: tuple[Message, ...] = ()


class LeftOut(_Entry, frozen=True):
    """The provider refused this part of these messages."""

    indexes: tuple[int, ...]
    part: Literal["message", "attachments", "results"]


class Imported(_Entry, frozen=True):
    """The first entry of a fork, or of a session from an older format."""

    messages: tuple[Message, ...]
    result: TurnResult = "complete"


# A turn's beginning, and its model calls.


class Began(_Entry, frozen=True):
    turn: str
    changes: tuple[Edited, ...]


class Denied(_Entry, frozen=True):
    """Kept, though never sent, so that a later transcript cannot pass them for old."""

    messages: tuple[Message, ...]


class Steered(_Entry, frozen=True):
    message: Message


class Asked(_Entry, frozen=True):
    """A model call begins. Messages that were waiting go with it."""


class Text(_Entry, frozen=True):
    text: str

    def event(self) -> Event:
        return events.TextChunk(self.text)


class Reasoning(_Entry, frozen=True):
    text: str

    def event(self) -> Event:
        return events.ReasoningChunk(self.text)


class Withdrawn(_Entry, frozen=True):
    """All the text of the reply so far."""

    text: str

    def event(self) -> Event:
        return events.TextWithdrawn(self.text)


class Retried(_Entry, frozen=True):
    reason: str
    partial_text: str = ""

    def event(self) -> Event:
        return events.ModelRetry(self.reason, self.partial_text)


class Billed(_Entry, frozen=True):
    """One model call's tokens, whether it ended well or not."""

    usage: Usage | None
    duration_ms: float

    def event(self) -> Event:
        return events.ModelCallComplete(self.usage and self.usage.copy(), self.duration_ms)


class Charged(_Entry, frozen=True):
    """Tokens that a tool has spent on the turn's behalf."""

    usage: Usage


class Replied(_Entry, frozen=True):
    """The reply has ended well. Its text is in the entries before."""

    origin: Origin
    calls: tuple[Call, ...] = ()


class Compacting(_Entry, frozen=True):
    def event(self) -> Event:
        return events.CompactionStarted()


class Compacted(_Entry, frozen=True):
    """The summary stands for the messages before `index`."""

    index: int
    summary: str
    token_count: int
    model: str

    def event(self) -> Event:
        return events.CompactionComplete(self.summary, self.token_count, self.model)


# Tool calls.


class Requested(_Entry, frozen=True):
    call_id: str
    name: str
    arguments: str
    server: str | None = None

    def event(self) -> Event:
        metadata = _metadata(self.call_id, self.server)
        return events.ToolCallRequest(self.name, json.loads(self.arguments), metadata)


class Started(_Entry, frozen=True):
    """The call is allowed. This is on disk, synced, before its tool runs."""

    call_id: str
    arguments: str | None = None  # if the approver changed them


class Progressed(_Entry, frozen=True):
    call_id: str
    name: str
    value: Json
    server: str | None = None

    def event(self) -> Event:
        return events.ToolProgress(
            self.name, self.value.value, _metadata(self.call_id, self.server)
        )


class Detached(_Entry, frozen=True):
    """The call goes on in the background, and the model is told so."""

    call_id: str
    report: str


class Completed(_Entry, frozen=True):
    call_id: str
    name: str
    status: ToolCallStatus
    via: str
    duration_ms: float
    result: Json = NULL
    error: str | None = None
    report: str | None = None  # what the model is told, unless that is just the result
    attachments: tuple[Attachment, ...] = ()
    server: str | None = None

    def event(self) -> Event:
        metadata = {**_metadata(self.call_id, self.server), "via": self.via}
        return events.ToolCallComplete(
            self.name, self.status, self.result.value, self.error, self.duration_ms, metadata
        )


class Answered(_Entry, frozen=True):
    """The outcome of a call that carried structured output, of which the host does not hear."""

    call_id: str
    status: ToolCallStatus
    report: str


# Endings.


class Finished(_Entry, frozen=True):
    response: str | None
    usage: Usage | None
    output: Json = NULL
    continue_turn: bool = False

    def event(self) -> Event:
        return events.TurnComplete(self.response, self.usage, self.output.value, self.continue_turn)


class Cancelled(_Entry, frozen=True):
    reason: str
    phase: str
    usage: Usage | None

    def event(self) -> Event:
        return events.TurnCancelled(self.reason, self.phase, self.usage)


class Failed(_Entry, frozen=True):
    message: str
    code: ErrorCode
    usage: Usage | None
    rejected: bool = False

    def event(self) -> Event:
        retryable = self.code in RETRYABLE
        return events.ExecutorError(self.message, self.code.value, retryable, self.usage)


Ended = Finished | Cancelled | Failed
Entry = (
    (Edited | LeftOut | Imported)
    | (Began | Denied | Steered | Asked | Billed | Replied | Compacting | Compacted)
    | (Text | Reasoning | Withdrawn | Retried)
    | (Requested | Started | Progressed | Charged | Detached | Completed | Answered)
    | Ended
)


def _metadata(call_id: str, server: str | None) -> dict[str, Any]:
    return {"call_id": call_id, **({"server": server} if server else {})}
