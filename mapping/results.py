"""What a host tool returned or raised, to an outcome and a report for the model."""

import json
from typing import Any

import pydantic_core

from turnfsm.fsm.entries import NULL, Json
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
        return _unsendable(result, f"cannot be written as JSON: {describe(error)}")
    if len(report) > size_limit:
        size = f"{len(report)} characters, over the limit of {size_limit}"
        return _unsendable(result, f"has {size} (Limits.tool_result_size).")
    if not marker:
        return Outcome(ToolCallStatus.SUCCESS, Json.of(result, report))
    why = result.get("error") or result.get("reason") or marker
    why = well_formed(why) if isinstance(why, str) else to_json(why)
    return Outcome(_MARKERS[marker], Json.of(result, report), why)


def failed(error: str, result: Json = NULL) -> Outcome:
    return Outcome(ToolCallStatus.ERROR, result, well_formed(error))


def blocked(reason: str) -> Outcome:
    return Outcome(ToolCallStatus.BLOCKED, error=well_formed(reason))


def as_json(value: Any) -> Json:
    return NULL if value is None else Json.of(value, to_json(value))


def _unsendable(result: Any, why: str) -> Outcome:
    """The host still gets the object, but neither the log nor the model does."""
    return failed(f"The tool's result {why}", Json.of(result, "null"))


def to_json(value: Any) -> str:
    try:
        return pydantic_core.to_json(
            value, fallback=str, bytes_mode="base64", inf_nan_mode="strings"
        ).decode()
    except pydantic_core.PydanticSerializationError:  # it refuses lone surrogates
        return well_formed(json.dumps(value, ensure_ascii=False, default=str))
