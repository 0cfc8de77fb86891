"""The events, and the machines that emit them. Synchronous, with no I/O and no SDK."""

from turnfsm.fsm.causes import Failure
from turnfsm.fsm.check import ContractViolation, check_events
from turnfsm.fsm.events import (
    CompactionComplete,
    CompactionStarted,
    Ending,
    ErrorCode,
    Event,
    ExecutorError,
    ModelRetry,
    ReasoningChunk,
    TextChunk,
    TextWithdrawn,
    ToolCallComplete,
    ToolCallRequest,
    ToolCallStatus,
    TurnCancelled,
    TurnComplete,
    Usage,
)
from turnfsm.fsm.table import Transition

__all__ = [
    "CompactionComplete",
    "CompactionStarted",
    "ContractViolation",
    "Ending",
    "ErrorCode",
    "Event",
    "ExecutorError",
    "Failure",
    "ModelRetry",
    "ReasoningChunk",
    "TextChunk",
    "TextWithdrawn",
    "ToolCallComplete",
    "ToolCallRequest",
    "ToolCallStatus",
    "Transition",
    "TurnCancelled",
    "TurnComplete",
    "Usage",
    "check_events",
]
