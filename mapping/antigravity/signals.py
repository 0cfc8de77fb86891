"""What the harness tells us, besides the SDK's `Step`."""

from attrs import frozen
from google.antigravity.types import Step, ToolCall, ToolResult

from turnfsm.fsm.messages import Attachment


@frozen
class PreHook:
    """The harness waits for leave to run a call."""

    request_id: str
    call: ToolCall


@frozen
class OutcomeHook:
    """The post-tool hook or the tool-error hook."""

    request_id: str
    result: ToolResult


@frozen
class Report:
    """What the harness would tell the model of a call, in its next request to the relay."""

    call_id: str
    text: str
    attachments: tuple[Attachment, ...] = ()


@frozen
class Fatal:
    """The conversation is of no more use."""

    error: str


Signal = Step | PreHook | OutcomeHook | Report | Fatal
