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
    ModelCallComplete,
    ModelRetry,
    ReasoningChunk,
    TextChunk,
    TextWithdrawn,
    ToolCallComplete,
    ToolCallRequest,
    ToolCallStatus,
    ToolProgress,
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
    "ModelCallComplete",
    "ModelRetry",
    "ReasoningChunk",
    "TextChunk",
    "TextWithdrawn",
    "ToolCallComplete",
    "ToolCallRequest",
    "ToolCallStatus",
    "ToolProgress",
    "Transition",
    "TurnCancelled",
    "TurnComplete",
    "Usage",
    "check_events",
]
