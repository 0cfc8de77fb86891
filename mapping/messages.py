"""A host's messages, checked and brought into one form."""

import base64
import mimetypes
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote_to_bytes

from msgspec.structs import replace

from turnfsm.fsm.events import ToolCallStatus
from turnfsm.fsm.messages import OUTCOME_UNKNOWN, Attachment, Call, Message, Role
from turnfsm.mapping.arguments import parse_arguments
from turnfsm.mapping.errors import invalid
from turnfsm.mapping.text import well_formed

HostMessages = str | Mapping[str, Any] | Sequence[Mapping[str, Any]]

_TEXT_BLOCKS = ("text", "input_text", "output_text")
_TEXT_TYPES = ("text/", "application/json", "application/xml", "application/yaml")
_MEDIA_TYPES = ("image/", "audio/", "video/", "application/pdf")
_DATA_URL = re.compile(r"data:[\w.+/-]*(;[^,\n]{0,200})?,")
_BYTE_ORDER_MARKS = {b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}
_KNOWN_TYPES = mimetypes.MimeTypes()


def session_key(messages: HostMessages, session_id: object) -> str | None:
    last = messages[-1] if isinstance(messages, list | tuple) and messages else messages
    if session_id is None and isinstance(last, Mapping):
        session_id = last.get("session_id")
        if session_id is None:
            session_id = _metadata(last).get("session_id")
    if session_id is None or isinstance(session_id, str):
        return session_id
    raise invalid(f"session_id must be a string, not {type(session_id).__name__}.")


def parse_messages(messages: HostMessages, size_limit: int) -> list[Message]:
    """Returns the user's and the assistant's messages, and notices. The last is no assistant's."""
    if isinstance(messages, str):
        messages = {"role": "user", "content": messages}
    if isinstance(messages, Mapping):
        messages = [messages]
    if not isinstance(messages, list | tuple):
        raise invalid(f"messages must be a string or a list, not {type(messages).__name__}.")
    parsed: list[Message] = []
    room = size_limit
    for index, raw in enumerate(messages):
        where = f"messages[{index}]"
        if not isinstance(raw, Mapping) or not isinstance(raw.get("role"), str):
            raise invalid(f"{where} must be a dict with a 'role' and a 'content'.")
        role: Role = "notice" if _metadata(raw).get("framework") else raw["role"]
        if role != "notice" and raw["role"] not in ("user", "assistant", "tool"):
            continue
        blocks = _blocks(raw.get("content"), role, where)
        room -= sum(len(v) for block in blocks for v in block.values() if isinstance(v, str))
        if room < 0:
            raise invalid(f"The messages are over {size_limit} characters (Limits.prompt_size).")
        parts = (parse_block(block, f"{where}.content[{n}]") for n, block in enumerate(blocks))
        message = _marked(Message(role, tuple(part for part in parts if part)), _metadata(raw))
        if raw["role"] == "tool":
            _add_result(parsed, raw, message)
        else:
            parsed.append(replace(message, calls=_calls(raw, where)))
    if not parsed or parsed[-1].role == "assistant":
        raise invalid("messages must end with a user message.")
    if not (parsed[-1].text.strip() or parsed[-1].attachments):
        raise invalid("The prompt is empty.")
    parsed[-1] = replace(parsed[-1], left_out="", attachments_left_out=False)  # it is asked anew
    return [message for message in parsed if message.parts or message.calls]


def block_of(part: str | Attachment) -> dict[str, str]:
    """The block that is read as this part. It is also the Responses API's form."""
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    data_url = part.data and f"data:{part.mime_type};base64,{part.data}"
    block = {"type": "input_file", "file_data": data_url, "file_url": part.url}
    if part.mime_type.startswith("image/"):
        block = {"type": "input_image", "image_url": data_url or part.url}
    block |= {"file_id": part.file_id, "filename": part.name, "detail": part.detail}
    return {key: value for key, value in block.items() if value}


def is_text_block(block: Any) -> bool:
    is_block = isinstance(block, Mapping) and block.get("type") in _TEXT_BLOCKS
    return is_block and isinstance(block.get("text"), str)


def _metadata(message: Mapping[str, Any]) -> Mapping[str, Any]:
    metadata = message.get("metadata")
    return metadata if isinstance(metadata, Mapping) else {}


def _marked(message: Message, metadata: Mapping[str, Any]) -> Message:
    """With the marks that `history()` gives."""
    if not metadata:
        return message
    left_out = metadata.get("left_out")
    return replace(
        message,
        steers=metadata.get("steering") is True,
        cut=metadata.get("cut") is True and message.role == "assistant",
        left_out=left_out if left_out in ("denied", "rejected") else "",
        attachments_left_out=metadata.get("attachments_left_out") is True,
    )


def _calls(message: Mapping[str, Any], where: str) -> tuple[Call, ...]:
    calls = []
    try:
        for given in message.get("tool_calls") or () if message["role"] == "assistant" else ():
            name, arguments = given["function"]["name"], given["function"].get("arguments")
            call_id, name = well_formed(given["id"]), well_formed(name)
            # Until a tool message says otherwise.
            unknown = (ToolCallStatus.UNKNOWN, OUTCOME_UNKNOWN)
            calls.append(Call(call_id, name, parse_arguments(arguments), "", *unknown))
    except (TypeError, LookupError, AttributeError):
        form = "{'id': ..., 'function': {'name': ..., 'arguments': ...}}"
        raise invalid(f"{where}.tool_calls must be a list of {form}.") from None
    except ValueError as error:
        raise invalid(f"{where}.tool_calls: {error}") from None
    return tuple(calls)


def _add_result(parsed: list[Message], raw: Mapping[str, Any], result: Message) -> None:
    """A result whose call the host has trimmed away is passed over: no API takes one alone."""
    call_id, given = raw.get("tool_call_id"), _metadata(raw).get("status")
    status = next((s for s in ToolCallStatus if s == given), ToolCallStatus.SUCCESS)
    for index in reversed(range(len(parsed))):
        calls = list(parsed[index].calls)
        for n, call in enumerate(calls):
            if call.id == call_id and call.report is OUTCOME_UNKNOWN:
                outcome = (status, result.text, tuple(result.attachments), bool(result.left_out))
                calls[n] = Call(call.id, call.name, call.arguments, "", *outcome)
                parsed[index] = replace(parsed[index], calls=tuple(calls))
                return
        if calls:
            break


def _blocks(content: object, role: Role, where: str) -> Sequence[Mapping[str, Any]]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if content is None and role not in ("user", "notice"):  # a reply that only called tools
        return []
    if isinstance(content, list | tuple) and all(isinstance(b, Mapping) for b in content):
        return content
    raise invalid(f"{where}.content must be a string or a list of blocks (dicts).")


def parse_block(block: Mapping[str, Any], where: str) -> str | Attachment:
    def field(name: str) -> str:
        value = block.get(name) or ""
        if not isinstance(value, str):
            raise invalid(f"{where}.{name} must be a string.")
        return well_formed(value)

    kind = block.get("type")
    if is_text_block(block):
        return field("text")
    if kind not in ("input_image", "input_file"):
        known = "text, input_text, output_text (each with 'text'), input_image and input_file"
        raise invalid(f"{where} of type {kind!r} cannot be sent. Blocks are: {known}.")
    name, detail = field("filename"), field("detail")
    source = field("image_url") if kind == "input_image" else field("file_data")
    if _DATA_URL.match(source):
        return _from_data_url(source, name, detail, where)
    if kind == "input_file" and source:
        return _from_bare_data(source, name, where)
    url, file_id = source or field("file_url"), field("file_id")
    if not (url or file_id):
        raise invalid(f"{where} is an empty {kind}.")
    mime_type = "image/*" if kind == "input_image" else "application/*"
    return Attachment(mime_type, url=url, file_id=file_id, name=name, detail=detail)


def file_part(data: bytes, mime_type: str, name: str) -> str | Attachment:
    """A text file's text under its name, or else an attachment. Raises `Failure`."""
    url = f"data:{mime_type};base64,{base64.b64encode(data).decode()}"
    return _from_data_url(url, name, "", name or "The file")


def _from_data_url(url: str, name: str, detail: str, where: str) -> str | Attachment:
    header, _, payload = url.partition(",")
    mime_type, *parameters = header.removeprefix("data:").lower().replace(" ", "").split(";")
    if mime_type in ("", "application/octet-stream"):  # what browsers say of a type unknown to them
        mime_type = _KNOWN_TYPES.guess_type(name)[0] or "text/plain"
    data = _decode(payload, where) if "base64" in parameters else unquote_to_bytes(payload)
    if not data:
        raise invalid(f"{where} is an empty file.")

    def as_it_is() -> Attachment:
        return Attachment(mime_type, base64.b64encode(data).decode(), name=name, detail=detail)

    if mime_type.startswith(_MEDIA_TYPES):
        return as_it_is()
    stated = dict(p.split("=", 1) for p in parameters if "=" in p).get("charset", "utf-8")
    charset = _BYTE_ORDER_MARKS.get(data[:2], stated)
    try:
        text = data.decode(charset).removeprefix("\ufeff")
        if "\0" in text:
            raise ValueError("it holds NUL bytes")
    except (ValueError, LookupError) as error:
        # Scripts and CSV files come under many types, so only a failure shows that it is not text.
        if not mime_type.startswith(_TEXT_TYPES):
            return as_it_is()
        advice = "Save it as UTF-8, or state its charset in the data URL."
        raise invalid(f"{where} is not {charset} text ({error}). {advice}") from None
    return _text_file(well_formed(text), name)


def _from_bare_data(data: str, name: str, where: str) -> str | Attachment:
    """Without a data URL, `file_data` is base64 if its name says binary, and else the text."""
    mime_type = _KNOWN_TYPES.guess_type(name)[0] or ""
    is_office_file = name.lower().endswith((".doc", ".docx", ".xls", ".xlsx", ".pptx", ".zip"))
    if mime_type.startswith(_MEDIA_TYPES) or is_office_file:
        return _from_data_url(
            f"data:{mime_type or 'application/zip'};base64,{data}", name, "", where
        )
    return _text_file(data, name)


def _text_file(text: str, name: str) -> str:
    return f"Attached file {name!r}:\n{text}" if name else text


def _decode(payload: str, where: str) -> bytes:
    try:
        return base64.b64decode("".join(payload.split()), validate=True)
    except ValueError as error:
        raise invalid(f"{where} is not valid base64 ({error}).") from None
