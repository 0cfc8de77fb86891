"""A host's messages, checked and brought into one form."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from turnfsm.fsm.messages import Message
from turnfsm.mapping.errors import invalid
from turnfsm.mapping.messages.blocks import block_of, is_text_block, parse_block, text_of
from turnfsm.mapping.messages.fields import Fields
from turnfsm.mapping.messages.files import file_part
from turnfsm.mapping.messages.items import is_system, read_item
from turnfsm.mapping.messages.pairing import Transcript

__all__ = [
    "HostMessages",
    "block_of",
    "file_part",
    "is_text_block",
    "parse_block",
    "parse_messages",
    "session_key",
    "with_system_messages",
]

HostMessages = str | Mapping[str, Any] | Sequence[Mapping[str, Any]]


def session_key(messages: HostMessages, session_id: object) -> str | None:
    last = messages[-1] if isinstance(messages, list | tuple) and messages else messages
    if session_id is None and isinstance(last, Mapping):
        session_id = last.get("session_id")
        if session_id is None:
            session_id = Fields(last, "messages[-1]").metadata.get("session_id")
    if session_id is None or isinstance(session_id, str):
        return session_id
    raise invalid(f"session_id must be a string, not {type(session_id).__name__}.")


def parse_messages(messages: HostMessages, size_limit: int) -> list[Message]:
    """All but the system messages. The last is a prompt, or a reply whose calls have results."""
    transcript = Transcript()
    for item in _items(messages):
        read_item(item, transcript)
    parsed = transcript.messages()
    if sum(map(_size, parsed)) > size_limit:
        raise invalid(f"The messages are over {size_limit} characters (Limits.prompt_size).")
    if all(message.role == "assistant" for message in parsed):
        raise invalid("messages must end with a user message, or hold one and end with results.")
    if parsed[-1].role != "assistant":
        if not (parsed[-1].text.strip() or parsed[-1].attachments):
            raise invalid("The prompt is empty.")
        parsed[-1] = replace(parsed[-1], left_out="", attachments_left_out=False)  # asked anew
    elif not transcript.ends_in_result:
        raise invalid("messages must end with a user message, or with a tool's result.")
    return [message for message in parsed if message.parts or message.calls]


def with_system_messages(system_prompt: str | None, messages: HostMessages) -> str:
    if not isinstance(system_prompt, str | None):
        raise invalid("The system prompt must be a string.")
    added = (
        text_of(item.blocks("content"), f"{item.where}, a {item.text('role')} message,")
        for item in filter(is_system, _items(messages))
    )
    return "\n\n".join(filter(None, (system_prompt, *added)))


def _items(messages: HostMessages) -> list[Fields]:
    if isinstance(messages, str):
        messages = {"role": "user", "content": messages}
    if isinstance(messages, Mapping):
        messages = [messages]
    if not isinstance(messages, list | tuple):
        raise invalid(f"messages must be a string or a list, not {type(messages).__name__}.")
    return [Fields(item, f"messages[{index}]") for index, item in enumerate(messages)]


def _size(message: Message) -> int:
    parts = [*message.parts]
    for call in message.calls:
        parts += (call.name, call.arguments, call.report, *call.attachments)
    return sum(
        len(p) if isinstance(p, str) else len(p.data) + len(p.url + p.file_id + p.name + p.detail)
        for p in parts
    )
