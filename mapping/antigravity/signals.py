"""What the harness tells us, besides the SDK's `Step` and `UsageMetadata`."""

from attrs import frozen
from google.antigravity.types import Step, ToolCall, ToolResult, UsageMetadata


@frozen
class ModelError:
    """A SYSTEM step with status ERROR. The public `Step` has no place for the status code."""

    step: Step
    http_code: int


@frozen
class PreHook:
    """The harness waits for leave to run a call. `position` is not a step's index."""

    request_id: str
    position: int
    call: ToolCall


@frozen
class OutcomeHook:
    """The post-tool hook or the tool-error hook."""

    request_id: str
    position: int
    result: ToolResult


@frozen
class CompactionHook:
    request_id: str
    summary: str


@frozen
class Dispatch:
    """The harness waits for a host tool's result."""

    call: ToolCall


@frozen
class Idle:
    error: str = ""


Signal = (
    Step | ModelError | PreHook | OutcomeHook | CompactionHook | Dispatch | UsageMetadata | Idle
)
