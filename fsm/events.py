"""What a host receives."""

from enum import StrEnum
from typing import Any, TypedDict

from attrs import Factory, frozen


class ToolCallStatus(StrEnum):
    SUCCESS = "success"
    ERROR = "error"
    BLOCKED = "blocked"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"  # it had started when the process that ran it was lost


class ErrorCode(StrEnum):
    RATE_LIMIT_EXCEEDED = "rate_limit_exceeded"
    SERVER_ERROR = "server_error"
    CONNECTION_ERROR = "connection_error"
    TIMEOUT = "timeout"
    EMPTY_RESPONSE = "empty_response"
    CONTEXT_LENGTH_EXCEEDED = "context_length_exceeded"
    AUTHENTICATION_ERROR = "authentication_error"
    INVALID_REQUEST = "invalid_request"
    INVALID_OUTPUT = "invalid_output"
    CONTENT_BLOCKED = "content_blocked"
    POLICY_DENIED = "policy_denied"
    LIMIT_EXCEEDED = "limit_exceeded"
    SESSION_LOCKED = "session_locked"
    BACKEND_UNAVAILABLE = "backend_unavailable"
    INTERNAL_ERROR = "internal_error"


RETRYABLE = frozenset(
    {
        ErrorCode.RATE_LIMIT_EXCEEDED,
        ErrorCode.SERVER_ERROR,
        ErrorCode.CONNECTION_ERROR,
        ErrorCode.TIMEOUT,
        ErrorCode.EMPTY_RESPONSE,
    }
)


class Usage(TypedDict):
    """Tokens, summed over a turn's model calls."""

    input_tokens: int  # without the cached ones
    cache_read_input_tokens: int
    output_tokens: int  # with reasoning
    reasoning_tokens: int
    total_tokens: int
    context_tokens: int  # the last call's total
    model: str


def add_usage(total: Usage | None, call: Usage | None) -> Usage | None:
    if not (total and call):
        return total or call
    return Usage(
        input_tokens=total["input_tokens"] + call["input_tokens"],
        cache_read_input_tokens=total["cache_read_input_tokens"] + call["cache_read_input_tokens"],
        output_tokens=total["output_tokens"] + call["output_tokens"],
        reasoning_tokens=total["reasoning_tokens"] + call["reasoning_tokens"],
        total_tokens=total["total_tokens"] + call["total_tokens"],
        context_tokens=call["context_tokens"],
        model=call["model"],
    )


@frozen
class TextChunk:
    text: str


@frozen
class TextWithdrawn:
    """Takes back the end of the text so far: a failed attempt's, which its retry did not repeat."""

    text: str


@frozen
class ReasoningChunk:
    delta: str
    event_type: str = "reasoning_text"


class _OfACall:
    __slots__ = ()
    metadata: dict[str, Any]

    @property
    def call_id(self) -> str:
        return str(self.metadata["call_id"])


@frozen
class ToolCallRequest(_OfACall):
    name: str
    args: dict[str, Any]
    metadata: dict[str, Any] = Factory(dict)


@frozen
class ToolProgress(_OfACall):
    name: str
    value: Any
    metadata: dict[str, Any] = Factory(dict)


@frozen
class ToolCallComplete(_OfACall):
    name: str
    status: ToolCallStatus = ToolCallStatus.SUCCESS
    result: Any = None
    error: str | None = None
    duration_ms: float = 0.0
    metadata: dict[str, Any] = Factory(dict)


@frozen
class ModelCallComplete:
    usage: Usage | None
    duration_ms: float


@frozen
class ModelRetry:
    reason: str
    partial_text: str = ""


@frozen
class CompactionStarted:
    pass


@frozen
class CompactionComplete:
    summary: str
    token_count: int = 0
    model: str | None = None
    compacted_messages: list[dict[str, Any]] | None = None


@frozen
class TurnComplete:
    response: str | None = None
    usage: Usage | None = None
    structured_output: Any = None
    continue_turn: bool = False


@frozen
class TurnCancelled:
    reason: str = "user_cancelled"
    phase: str = "model"
    usage: Usage | None = None


@frozen
class ExecutorError:
    message: str
    code: str = ErrorCode.INTERNAL_ERROR.value
    retryable: bool = False
    usage: Usage | None = None


Ending = TurnComplete | TurnCancelled | ExecutorError
Event = (
    TextChunk
    | TextWithdrawn
    | ReasoningChunk
    | ToolCallRequest
    | ToolProgress
    | ToolCallComplete
    | ModelCallComplete
    | ModelRetry
    | CompactionStarted
    | CompactionComplete
    | Ending
)
