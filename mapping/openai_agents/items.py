"""Prompts and tool results, as the input items of the Responses API."""

import re
from itertools import groupby
from typing import Any

from turnfsm.mapping.messages import Attachment, Message
from turnfsm.mapping.record import CARRY_ON, Prompt
from turnfsm.mapping.text import well_formed

Item = dict[str, Any]

_LONGEST_ID = 64  # some providers send ids that they refuse to take back


def of_prompt(prompt: Prompt, history: list[Item]) -> list[Item]:
    items = []
    for index, message in enumerate((*prompt.history, *prompt.messages)):
        if message.role == "tool_call":
            name, arguments = message.parts
            call = {"call_id": f"earlier_{index}", "name": name, "arguments": arguments}
            items.append(resendable_item({"type": "function_call", **call}))
        elif message.role == "tool_result":  # it follows its call directly
            items.append(tool_output(f"earlier_{index - 1}", message.text))
        elif message.role == "assistant":
            items.append(assistant_text(message.text))
        else:
            items.append(_user_item(message))
    # Servers take a last message of the assistant's for a prefill, or refuse it.
    if (items or history)[-1:] and (items or history)[-1].get("role") == "assistant":
        items.append({"role": "user", "content": CARRY_ON})
    return items


def alternating(history: list[Item]) -> list[Item]:
    """Joins runs of user messages, which many local models' chat templates refuse."""
    joined: list[Item] = []
    for from_user, run in groupby(history, lambda item: item.get("role") == "user"):
        items = list(run)
        if from_user and len(items) > 1 and all(isinstance(i["content"], str) for i in items):
            items = [{"role": "user", "content": "\n\n".join(i["content"] for i in items)}]
        joined += items
    return joined


def since_compaction(items: list[Item]) -> list[Item]:
    """Of one reply's items. Its calls' outputs all come last, so the calls must stay."""
    starts = (index for index, item in enumerate(items) if item.get("type") == "compaction")
    start = max(starts, default=0)
    open_calls = [item for item in items[:start] if item.get("type") == "function_call"]
    return [*items[start : start + 1], *open_calls, *items[start + 1 :]]


def assistant_text(text: str) -> Item:
    content = [{"type": "output_text", "text": well_formed(text)}]
    return {"type": "message", "role": "assistant", "content": content}


def tool_output(call_id: str, output: str) -> Item:
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def resendable_item(item: Item) -> Item:
    if item["type"] == "function_call":  # a model can call a name that its provider then refuses
        item = {**item, "name": re.sub("[^a-zA-Z0-9_-]", "_", item.get("name", ""))[:64] or "_"}
    return dict(_resendable(item))


def _resendable(value: Any) -> Any:
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, list):
        return [_resendable(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _resendable(item)
        for key, item in value.items()
        if not (key == "id" and isinstance(item, str) and len(item) > _LONGEST_ID)
    }


def _user_item(message: Message) -> Item:
    if not message.attachments:
        return {"role": "user", "content": message.text}
    return {"role": "user", "content": [_block(part) for part in message.parts]}


def _block(part: str | Attachment) -> Item:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    data_url = part.data and f"data:{part.mime_type};base64,{part.data}"
    if part.mime_type.startswith("image/"):
        block = {"type": "input_image", "image_url": data_url or part.url, "detail": part.detail}
    else:
        name = part.data and (part.name or "attachment")  # wanted with data, refused without
        block = {
            "type": "input_file",
            "file_data": data_url,
            "file_url": part.url,
            "filename": name,
        }
    return {key: value for key, value in {**block, "file_id": part.file_id}.items() if value}
