"""What a host tool returned or raised, to an outcome and a report for the model."""

import re
from typing import Any

from turnfsm.fsm.entries import NULL, Json
from turnfsm.fsm.events import ToolCallStatus
from turnfsm.fsm.messages import Message
from turnfsm.fsm.tool_call import Outcome
from turnfsm.mapping.data import to_json
from turnfsm.mapping.text import describe, well_formed

_MARKERS = {
    "cancelled": ToolCallStatus.CANCELLED,
    "error": ToolCallStatus.ERROR,
    "blocked": ToolCallStatus.BLOCKED,
}
_BESIDE_A_MARKER = {*_MARKERS, "reason"}
_USER_IN_URL = re.compile(r"(?<=://)(?:[^\s/@:]{0,200}:\S{0,1000}|[^\s/]{1,1000})(?=@)")
# A key can have any name, so all values go, but for a small number such as a page's.
_VALUE_IN_QUERY = re.compile(r"([?&#][\w.%\[\]-]{1,80}=)(?!\d{1,4}\b(?![.-]\w))[^\s&#'\"]+")


def classify(result: Any, size_limit: int, *, rows_are_data: bool = False) -> Outcome:
    try:
        report, marker = to_json(result, strict=True), _marker(result, rows_are_data)
    except (ValueError, TypeError, RecursionError) as error:
        return _unsendable(
            result, f"cannot be written as JSON: {without_credentials(describe(error))}"
        )
    if len(report) > size_limit:
        return _too_large(result, len(report), size_limit)
    if not marker:
        return Outcome(ToolCallStatus.SUCCESS, Json.of(result, report))
    why = result.get("error") or result.get("reason") or marker
    why = well_formed(why) if isinstance(why, str) else to_json(why)
    return Outcome(_MARKERS[marker], Json.of(result, report), why)


def with_files(result: Any, content: Message, size_limit: int) -> Outcome:
    files = tuple(content.attachments)
    if (size := len(content.text) + sum(len(file.data) for file in files)) > size_limit:
        return _too_large(result, size, size_limit)
    names = (
        p if isinstance(p, str) else f"[attached: {p.name or p.mime_type}]" for p in content.parts
    )
    report = well_formed("\n".join(names))
    return Outcome(ToolCallStatus.SUCCESS, Json.of(result, to_json(report)), None, report, files)


def failed(error: str, result: Json = NULL) -> Outcome:
    return Outcome(ToolCallStatus.ERROR, result, well_formed(error))


def blocked(reason: str) -> Outcome:
    return Outcome(ToolCallStatus.BLOCKED, error=well_formed(reason))


def without_credentials(text: str) -> str:
    """Errors of HTTP and database clients quote the URL, with any password or key in it."""
    return _VALUE_IN_QUERY.sub(r"\1[redacted]", _USER_IN_URL.sub("[redacted]", text))


def as_json(value: Any) -> Json:
    return NULL if value is None else Json.of(value, to_json(value))


def _marker(result: Any, rows_are_data: bool) -> str | None:
    if not isinstance(result, dict):
        return None
    is_row = rows_are_data and not result.keys() <= _BESIDE_A_MARKER
    return next((key for key in (["error"] if is_row else _MARKERS) if result.get(key)), None)


def _too_large(result: Any, size: int, limit: int) -> Outcome:
    over = f"{size} characters, over the limit of {limit}"
    return _unsendable(result, f"has {over} (Limits.tool_result_size).")


def _unsendable(result: Any, why: str) -> Outcome:
    """The host still gets the object, but neither the log nor the model does."""
    return failed(f"The tool's result {why}", Json.of(result, "null"))
