"""What a host tool returned or raised, to an outcome and a report for the model."""

import json
from typing import Any

import pydantic_core

from turnfsm.fsm.events import ToolCallStatus
from turnfsm.fsm.tool_call import Outcome
from turnfsm.mapping.text import describe, well_formed

_MARKERS = {
    "cancelled": ToolCallStatus.CANCELLED,
    "error": ToolCallStatus.ERROR,
    "blocked": ToolCallStatus.BLOCKED,
}


def classify(result: Any, size_limit: int) -> Outcome:
    try:
        report = to_json(result)
        marker = next((key for key in _MARKERS if isinstance(result, dict) and result.get(key)), "")
    except (ValueError, TypeError, RecursionError) as error:
        return failed(f"The tool's result cannot be written as JSON: {describe(error)}", result)
    if len(report) > size_limit:
        size = f"{len(report)} characters, over the limit of {size_limit}"
        return failed(f"The tool's result has {size} (Limits.tool_result_size).", result)
    if not marker:
        return Outcome(ToolCallStatus.SUCCESS, result, report=report)
    why = result.get("error") or result.get("reason") or marker
    return Outcome(_MARKERS[marker], result, why if isinstance(why, str) else to_json(why), report)


def failed(error: str, result: Any = None) -> Outcome:
    return Outcome(ToolCallStatus.ERROR, result, error)


def blocked(reason: str) -> Outcome:
    return Outcome(ToolCallStatus.BLOCKED, error=reason)


def for_model(outcome: Outcome) -> str:
    """A host tool's whole result as JSON, whatever its status, or else the error."""
    return outcome.report or well_formed(outcome.error or to_json(outcome.result))


def to_json(value: Any) -> str:
    try:
        return pydantic_core.to_json(
            value, fallback=str, bytes_mode="base64", inf_nan_mode="strings"
        ).decode()
    except pydantic_core.PydanticSerializationError:  # it refuses lone surrogates
        return well_formed(json.dumps(value, ensure_ascii=False, default=str))
