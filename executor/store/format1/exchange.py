"""What either back end's files come to."""

import json
from typing import Any

from msgspec import Struct

from turnfsm.fsm.events import ToolCallStatus
from turnfsm.fsm.messages import Message

_MARKERS = (ToolCallStatus.CANCELLED, ToolCallStatus.ERROR, ToolCallStatus.BLOCKED)
_REFUSALS = ("The user did not approve", "The call was not approved")


class Exchange(Struct):
    """One prompt or steering message, and the replies and summaries that followed it."""

    prompt: str
    replies: list[Message] = []


def json_object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text, parse_constant=str)  # no provider takes NaN back
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def status_of(report: str) -> ToolCallStatus:
    """Only the record has statuses, but a host tool's result was JSON and an error was not."""
    if (wrapped := json_object(f'{{"result":{report}}}')) is not None:
        fields = wrapped["result"] if isinstance(wrapped["result"], dict) else {}
        return next((status for status in _MARKERS if fields.get(status)), ToolCallStatus.SUCCESS)
    if report.startswith(_REFUSALS):
        return ToolCallStatus.BLOCKED
    return ToolCallStatus.CANCELLED if report == "The call was cancelled." else ToolCallStatus.ERROR
