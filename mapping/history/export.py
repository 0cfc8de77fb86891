"""A history as JSON-ready messages in Chat Completions' form, which `parse_messages` reads back."""

from collections.abc import Iterator, Sequence
from typing import Any

from turnfsm.fsm.messages import Attachment, Message
from turnfsm.mapping.messages import block_of


def export(messages: Sequence[Message]) -> list[dict[str, Any]]:
    return [item for message in messages if message.role != "summary" for item in _items(message)]


def _items(message: Message) -> Iterator[dict[str, Any]]:
    role = "assistant" if message.role == "assistant" else "user"
    item: dict[str, Any] = {"role": role, "content": _content(message.parts)}
    if message.calls:
        item["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.calls
        ]
    yield item | _metadata(
        framework=message.role == "notice",
        steering=message.steers,
        cut=message.cut,
        left_out=message.left_out,
        attachments_left_out=message.attachments_left_out,
    )
    for call in message.calls:
        content = _content((call.report, *call.attachments))
        result = {"role": "tool", "tool_call_id": call.id, "content": content}
        yield result | _metadata(status=call.status.value, left_out=call.left_out and "rejected")


def _content(parts: Sequence[str | Attachment]) -> object:
    if len(parts) == 1 and isinstance(parts[0], str):
        return parts[0]
    return [block_of(part) for part in parts] or None


def _metadata(**marks: object) -> dict[str, Any]:
    present = {name: mark for name, mark in marks.items() if mark}
    return {"metadata": present} if present else {}
