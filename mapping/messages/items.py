"""A transcript's items, in the forms of Chat Completions, Responses and Anthropic."""

import json
from itertools import groupby
from typing import Any

from turnfsm.fsm.events import ToolCallStatus
from turnfsm.fsm.messages import Message, Role
from turnfsm.mapping.arguments import parse_arguments
from turnfsm.mapping.errors import invalid
from turnfsm.mapping.messages.blocks import Part, parts_of
from turnfsm.mapping.messages.fields import Fields
from turnfsm.mapping.messages.pairing import Transcript
from turnfsm.mapping.text import well_formed

_SYSTEM_ROLES = ("system", "developer")
_ROLES = ("user", "assistant", "tool", "function", *_SYSTEM_ROLES)
# These are for the provider that wrote them, or for a screen.
_SKIPPED_ROLES = ("reasoning", "activity")  # AG-UI's
_SKIPPED_ITEMS = ("reasoning", "mcp_list_tools")
_SKIPPED_BLOCKS = ("thinking", "redacted_thinking", "reasoning")
_CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use")
# Tools that OpenAI runs have one item for both: the field of the call, and that of the result.
_HOSTED_CALLS = {
    "web_search_call": ("action", "results"),
    "file_search_call": ("queries", "results"),
    "code_interpreter_call": ("code", "outputs"),
}


def is_system(item: Fields) -> bool:
    return item.get("role") in _SYSTEM_ROLES and not item.metadata.get("framework")


def read_item(item: Fields, transcript: Transcript) -> None:
    role, kind = item.text("role"), item.text("type")
    stray = next((name for name in ("parts", "text", "output") if item.get(name)), None)
    if stray and role in _ROLES and item.get("content") is None:
        raise invalid(f"{item.where} has {stray!r}, but a message's text must be its 'content'.")
    if role in ("tool", "function"):
        call_id = item.text("tool_call_id") or item.text("toolCallId")
        _add_result(item, call_id, parts_of(item.blocks("content")), transcript)
    elif role and item.metadata.get("framework"):
        _read_prompt(item, "notice", transcript)
    elif role == "user":
        _read_prompt(item, "user", transcript)
    elif role == "assistant":
        _read_reply(item, transcript)
    elif not role and kind not in ("", "message"):
        _read_responses_item(item, kind, transcript)
    elif role not in (*_SYSTEM_ROLES, *_SKIPPED_ROLES):
        fault = f"the role {role!r}" if role else "no 'role'"
        raise invalid(f"{item.where} has {fault}. Roles are: {', '.join(_ROLES)}.")


def _read_prompt(item: Fields, role: Role, transcript: Transcript) -> None:
    blocks = item.blocks("content", required=True)
    for block in filter(_is_result, blocks):
        _read_result_block(block, transcript)
    parts = parts_of(block for block in blocks if not _is_result(block))
    if parts or not any(map(_is_result, blocks)):
        transcript.add(_marked(item, role, parts))


def _read_reply(item: Fields, transcript: Transcript) -> None:
    blocks = [b for b in item.blocks("content") if b.get("type") not in _SKIPPED_BLOCKS]
    # Anthropic puts the results of the tools that it runs in the midst of a reply.
    runs = [list(run) for _, run in groupby(blocks, _is_result)] or [[]]
    for run in runs:
        if run and _is_result(run[0]):
            for block in run:
                _read_result_block(block, transcript)
            continue
        parts = parts_of(block for block in run if block.get("type") not in _CALL_BLOCKS)
        transcript.add(_marked(item, "assistant", parts + _spoken(item) * (run is runs[-1])))
        for block in run:
            if block.get("type") in _CALL_BLOCKS:
                _add_call(block, block.text("id"), transcript, "input")
    if any(block.get("type") in _CALL_BLOCKS for block in blocks):
        return  # LangChain and LiteLLM give the same calls again in Chat's form
    for call in item.children("tool_calls") or item.children("toolCalls"):
        if call.get("type") == "custom":
            _add_custom_call(call.child("custom"), call.text("id"), transcript)
        else:
            _add_call(call.child("function"), call.text("id"), transcript)
    if item.get("function_call"):
        _add_call(item.child("function_call"), "", transcript)


def _spoken(reply: Fields) -> list[Part]:
    """What Chat Completions keeps out of `content`."""
    said = [reply.text("refusal")]
    if reply.get("audio"):
        said.append(reply.child("audio").text("transcript", required=not reply.get("content")))
    return [text for text in said if text]


def _read_result_block(block: Fields, transcript: Transcript) -> None:
    if block.get("type") in ("tool_result", "mcp_tool_result"):
        parts = parts_of(block.blocks("content"))
    else:
        parts = [_as_text(block, "content")]
    _add_result(block, block.text("tool_use_id"), parts, transcript)


def _read_responses_item(item: Fields, kind: str, transcript: Transcript) -> None:
    call_id = item.text("call_id") or item.text("id")
    if kind == "function_call":
        _add_call(item, call_id, transcript)
    elif kind == "custom_tool_call":
        _add_custom_call(item, call_id, transcript)
    elif kind in ("function_call_output", "custom_tool_call_output"):
        output = parts_of(item.blocks("output", required=True))
        _add_result(item, item.text("call_id"), output, transcript)
    elif kind == "mcp_call":
        _add_call(item, call_id, transcript)
        _add_result(item, call_id, parts_of(item.blocks("output")), transcript)
    elif kind in _HOSTED_CALLS:
        asked, answered = _HOSTED_CALLS[kind]
        arguments = _arguments({asked: item.get(asked)}, item.where)
        transcript.add_call(call_id, kind.removesuffix("_call"), arguments)
        report = _as_text(item, answered) or "The provider ran this call, and kept the result."
        _add_result(item, call_id, [report], transcript)
    elif kind not in _SKIPPED_ITEMS:
        raise invalid(f"{item.where} has no 'role', and an item of type {kind!r} cannot be sent.")


def _add_call(call: Fields, call_id: str, transcript: Transcript, key: str = "arguments") -> None:
    transcript.add_call(call_id, _name(call), _arguments(call.get(key), call.where))


def _add_custom_call(call: Fields, call_id: str, transcript: Transcript) -> None:
    transcript.add_call(call_id, _name(call), _arguments({"input": call.text("input")}, call.where))


def _add_result(item: Fields, call_id: str, parts: list[Part], transcript: Transcript) -> None:
    status = ToolCallStatus.SUCCESS
    if item.get("is_error") or item.get("error") or item.get("status") in ("failed", "error"):
        status = ToolCallStatus.ERROR
        error = "" if item.get("error") is True else _as_text(item, "error")
        texts = [part for part in (error, *parts) if part and isinstance(part, str)]
        told = "\n".join(dict.fromkeys(texts)) or "the call failed."
        # OpenAI's APIs have no flag for it.
        told = told if told.lower().startswith("error") else f"Error: {told}"
        parts = [told, *(part for part in parts if not isinstance(part, str))]
    status = next((s for s in ToolCallStatus if s == item.metadata.get("status")), status)
    transcript.add_result(call_id, item.text("name"), status, _marked(item, "notice", parts))


def _is_result(block: Fields) -> bool:
    return block.text("type").endswith("tool_result")


def _name(call: Fields) -> str:
    if not (name := call.text("name")):
        raise invalid(f"{call.where} is a call with no name.")
    return name


def _arguments(given: object, where: str) -> str:
    try:
        return parse_arguments(given)
    except ValueError as error:
        if isinstance(given, str):  # a model did write this, and providers take only an object
            return parse_arguments({"invalid_arguments": given})
        raise invalid(f"{where}: {error}") from None


def _as_text(item: Fields, name: str) -> str:
    value = item.get(name)
    if isinstance(value, str | None):
        return item.text(name)
    try:
        return well_formed(json.dumps(_legible(value), ensure_ascii=False))
    except (ValueError, TypeError, RecursionError) as error:
        raise invalid(f"{item.where}.{name} is not JSON ({error}).") from None


def _legible(value: Any) -> Any:
    if isinstance(value, dict):
        kept = (k for k, v in value.items() if v is not None and k != "encrypted_content")
        return {key: _legible(value[key]) for key in kept}
    return list(map(_legible, value)) if isinstance(value, list | tuple) else value


def _marked(item: Fields, role: Role, parts: list[Part]) -> Message:
    """With the marks that `history()` gives."""
    metadata = item.metadata
    left_out = metadata.get("left_out")
    return Message(
        role,
        tuple(parts),
        steers=metadata.get("steering") is True,
        cut=metadata.get("cut") is True and role == "assistant",
        left_out=left_out if left_out in ("denied", "rejected") else "",
        attachments_left_out=metadata.get("attachments_left_out") is True,
    )
