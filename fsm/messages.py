"""A session's history as plain data, in no provider's form."""

from functools import cached_property
from typing import Literal

from msgspec import Struct

from turnfsm.fsm.events import ToolCallStatus

Role = Literal["user", "assistant", "notice", "summary"]
# Of a session's latest turn. "running" in a log that nobody holds means that its host was lost.
TurnResult = Literal["running", "complete", "paused", "cancelled", "failed", "rejected"]

NEVER_RAN = "The call never ran: its turn ended before it could start."
OUTCOME_UNKNOWN = (
    "The outcome is unknown: the call had started when the process that ran it was lost. "
    "It may or may not have taken effect, so check before repeating it."
)


class Attachment(Struct, frozen=True, omit_defaults=True):
    """An image or a document. One of `data` (base64), `url` and `file_id` holds it."""

    mime_type: str
    data: str = ""
    url: str = ""
    file_id: str = ""
    name: str = ""
    detail: str = ""


class Call(Struct, frozen=True, omit_defaults=True):
    """A tool call of the model's, with what the model is told of its outcome."""

    id: str  # ours, and unique in the session
    name: str  # as the model wrote it
    arguments: str  # a JSON object
    provider_id: str = ""
    status: ToolCallStatus = ToolCallStatus.CANCELLED
    report: str = NEVER_RAN
    attachments: tuple[Attachment, ...] = ()
    left_out: bool = False  # the provider refused the report


class Origin(Struct, frozen=True, omit_defaults=True):
    """Who wrote a reply, and the parts of it that only they can read, such as signatures."""

    api: str
    model: str
    opaque: str = ""  # JSON, in a form that is up to the API's module


class Message(Struct, frozen=True, omit_defaults=True, dict=True):
    """A summary stands for all that is before it. A notice is the host's word, not the user's."""

    role: Role
    parts: tuple[str | Attachment, ...] = ()
    calls: tuple[Call, ...] = ()
    origin: Origin | None = None
    opens_turn: bool = False
    steers: bool = False  # it joined a running turn
    cut: bool = False  # the reply never ended
    left_out: Literal["", "denied", "rejected"] = ""
    attachments_left_out: bool = False

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if isinstance(part, str))

    @property
    def attachments(self) -> list[Attachment]:
        return [part for part in self.parts if isinstance(part, Attachment)]

    @cached_property
    def encodings(self) -> dict[object, bytes]:
        """A message never changes, so a request need not encode it again."""
        return {}
