"""Reads the OpenAI back end's items.jsonl. A line is a prompt, or a reply with its outputs."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from turnfsm.executor.store.format1.exchange import Exchange, status_of
from turnfsm.fsm.messages import Call, Message, Origin
from turnfsm.mapping.text import well_formed

Item = dict[str, Any]

_CHAT_ITEM_ID = "__fake_id__"  # what the SDK gives to the items that it makes of a Chat reply


def read_journal(path: Path) -> list[Exchange]:
    """Raises ValueError if it is damaged."""
    exchanges: list[Exchange] = []
    *lines, torn = path.read_bytes().split(b"\n")
    if torn[:1] not in (b"", b"{"):
        raise ValueError("it ends in something that we did not write")
    try:
        for line in map(json.loads, lines):
            if line["prompt"]:
                exchanges.append(Exchange("\n".join(map(_text, line["items"][-1:]))))
            else:
                exchanges[-1].replies += _reply(line["items"])
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(repr(error)) from error
    return exchanges


def _reply(items: list[Item]) -> Iterator[Message]:
    def of_type(*kinds: str) -> list[Item]:
        return [item for item in items if item["type"] in kinds]

    if compactions := of_type("compaction"):
        yield Message("summary", origin=_origin(compactions[-1:]))
    reports = {item["call_id"]: item["output"] for item in of_type("function_call_output")}
    calls = tuple(_call(item, reports.get(item["call_id"])) for item in of_type("function_call"))
    text = "".join(map(_text, of_type("message")))
    output = of_type("reasoning", "message", "function_call")
    # Reasoning that is not encrypted lives on the provider's server, and the ids depend on it.
    can_go_back = all(item.get("encrypted_content") for item in of_type("reasoning"))
    is_responses = all(item.get("id", _CHAT_ITEM_ID) != _CHAT_ITEM_ID for item in output)
    origin = _origin(list(map(_outline, output))) if can_go_back and is_responses else None
    if text or calls:
        yield Message("assistant", (text,) if text else (), calls, origin)


def _call(item: Item, report: str | None) -> Call:
    name, arguments, call_id = (well_formed(item[key]) for key in ("name", "arguments", "call_id"))
    if report is None:
        return Call("", name, arguments, call_id)
    return Call("", name, arguments, call_id, status_of(report), well_formed(report))


def _text(item: Item) -> str:
    content = item.get("content", "")
    blocks = [{"text": content}] if isinstance(content, str) else content
    return well_formed("".join(block.get("text", "") for block in blocks))


def _outline(item: Item) -> Item:
    if item["type"] == "reasoning":
        return item
    outline: Item = {key: item[key] for key in ("type", "id", "phase") if key in item}
    return {**outline, "length": len(_text(item))} if item["type"] == "message" else outline


def _origin(items: list[Item]) -> Origin:
    return Origin("responses", "", well_formed(json.dumps(items, ensure_ascii=False)))
