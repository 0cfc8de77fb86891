"""What an MCP server returned, to a result for the host and a report for the model."""

import base64
import json
from collections.abc import Mapping
from typing import Any

from attrs import evolve

from turnfsm.fsm.causes import Failure
from turnfsm.fsm.entries import NULL
from turnfsm.fsm.events import ToolCallStatus
from turnfsm.fsm.messages import Attachment, Message
from turnfsm.fsm.tool_call import Outcome
from turnfsm.mapping.data import to_json
from turnfsm.mapping.messages import file_part
from turnfsm.mapping.results import as_json, failed, with_files, without_credentials


def outcome_of_call(returned: Mapping[str, Any], size_limit: int) -> Outcome:
    blocks, structured = returned.get("content") or [], returned.get("structuredContent")
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    parts = [_part(block) for block in blocks]
    # The official SDKs wrap what is no object, under one of these names.
    is_wrapped = isinstance(structured, dict) and [*structured] in (["result"], ["content"])
    value = next(iter(structured.values())) if structured and is_wrapped else structured
    readings = [_parsed(text) for text in texts]
    is_repeat = value is None or value in (*texts, *readings, texts, readings, blocks)
    if not (is_repeat or structured in readings):
        parts.append(to_json(structured))
    is_plain = len(texts) == len(blocks) and is_repeat and not isinstance(value, dict | list)
    result = as_json(
        ("\n".join(texts) if texts else None)
        if is_plain
        else {"content": blocks, "structuredContent": structured}
    )
    if len(result.text) > size_limit:
        over = f"{len(result.text)} characters, over the limit of {size_limit}"
        return failed(f"The tool's result has {over} (Limits.tool_result_size).")
    told = with_files(None, Message("user", tuple(parts)), size_limit)
    outcome = evolve(told, result=result, report=told.report or None)
    if not returned.get("isError"):
        return outcome
    why = (
        without_credentials(told.report or "") or "The tool failed, and its server did not say why."
    )
    return evolve(
        outcome,
        status=ToolCallStatus.ERROR,
        error=why,
        report=why,
        result=NULL if is_plain else result,
    )


def outcome_of_resource(returned: Mapping[str, Any], size_limit: int) -> Outcome:
    blocks = [
        {"type": "text", "text": item["text"]}
        if "text" in item
        else {"type": "resource", "resource": item}
        for item in returned["contents"]
    ]
    return outcome_of_call({"content": blocks}, size_limit)


def _part(block: Mapping[str, Any]) -> str | Attachment:
    item = block.get("resource", block)
    uri, data = item.get("uri", ""), item.get("data", item.get("blob"))
    if "text" in item:
        return f"Resource {uri}:\n{item['text']}" if uri else item["text"]
    if data is None:  # a link
        return to_json(block)
    try:
        return file_part(base64.b64decode(data), item.get("mimeType") or "", uri)
    except (Failure, ValueError) as error:
        return f"[left out, as it cannot be read: {uri or block['type']}. {error}]"


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
