"""What a host tool returned or raised, to an outcome and a report for the model."""

import json
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import attrs
import msgspec
import pydantic_core

from turnfsm.fsm.entries import NULL, Json
from turnfsm.fsm.events import ToolCallStatus
from turnfsm.fsm.messages import Message
from turnfsm.fsm.tool_call import Outcome
from turnfsm.mapping.text import describe, well_formed

_MARKERS = {
    "cancelled": ToolCallStatus.CANCELLED,
    "error": ToolCallStatus.ERROR,
    "blocked": ToolCallStatus.BLOCKED,
}
_BESIDE_A_MARKER = {*_MARKERS, "reason"}
_USER_IN_URL = re.compile(r"(?<=://)[^\s/'\"]{1,2000}(?=@)")
_SECRET_IN_QUERY = re.compile(
    r"([?&;][\w.-]{0,40}(?:key|token|secret|password|passwd|pwd|sig|signature|credential|auth)=)"
    r"[^\s&#;'\"]+",
    re.IGNORECASE,
)


def classify(result: Any, size_limit: int, *, rows_are_data: bool = False) -> Outcome:
    try:
        report, marker = to_json(result, strict=True), _marker(result, rows_are_data)
    except (ValueError, TypeError, RecursionError) as error:
        return _unsendable(result, f"cannot be written as JSON: {describe(error)}")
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
    return _SECRET_IN_QUERY.sub(r"\1[redacted]", _USER_IN_URL.sub("[redacted]", text))


def as_json(value: Any) -> Json:
    return NULL if value is None else Json.of(value, to_json(value))


def to_json(value: Any, *, strict: bool = False) -> str:
    """`strict` raises for a value that has no data to give; otherwise its text stands in."""
    plain = partial(_plain, strict=strict)
    try:
        return pydantic_core.to_json(
            value, fallback=plain, bytes_mode="base64", inf_nan_mode="strings"
        ).decode()
    except pydantic_core.PydanticSerializationError:  # it refuses lone surrogates
        return well_formed(json.dumps(value, ensure_ascii=False, default=plain))


def _plain(value: Any, *, strict: bool) -> Any:
    """Goes by what a value can do, so that none of these libraries is imported."""
    kind = type(value)
    if hasattr(value, "reset_index") and hasattr(value, "notna"):
        return _rows_of_pandas(value)
    if hasattr(value, "dtype") and getattr(value.dtype, "kind", "") in ("M", "m"):
        value = value.astype(str)  # `tolist` would give nanoseconds
    for method in ("tolist", "to_dicts", "to_pylist", "to_list", "_asdict"):
        if hasattr(kind, method):
            return getattr(value, method)()
    if attrs.has(kind):
        return attrs.asdict(value, recurse=False)
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if isinstance(value, Mapping) or (hasattr(kind, "keys") and hasattr(kind, "__getitem__")):
        return dict(value)
    if hasattr(kind, "__iter__") and not hasattr(value, "shape"):
        return list(value)
    # An id or an address has a text that is all of it. A repr is never that.
    if not strict or (
        any("__str__" in vars(c) for c in kind.__mro__[:-1]) and not hasattr(value, "shape")
    ):
        return str(value)
    raise TypeError(f"there is no JSON for {kind.__name__}")


def _rows_of_pandas(table: Any) -> Any:
    has_labels = type(table.index).__name__ != "RangeIndex" or table.index.name is not None
    if has_labels:
        table = table.reset_index(allow_duplicates=True)
    table = table.astype(object).where(table.notna(), None)
    if table.ndim == 1:
        return table.tolist()
    return table.to_dict("records" if table.columns.is_unique else "split")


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
