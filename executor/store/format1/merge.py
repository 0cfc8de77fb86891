"""Joins the record's turns and the back ends' exchanges into one history.

The record has the last word on what was asked and on how each call ended. A back end knows where
replies begin and end, what the model was told, and what happened in a turn that crashed.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, pairwise
from typing import Any

from msgspec.structs import replace

from turnfsm.executor.store.format1.exchange import Exchange, json_object
from turnfsm.executor.store.format1.record import Turn
from turnfsm.fsm.events import ToolCallStatus
from turnfsm.fsm.messages import Call, Message
from turnfsm.mapping.text import well_formed

_RAN = (ToolCallStatus.SUCCESS, ToolCallStatus.ERROR)
_MODELS_NAMES = {
    "list_directory": "list_dir",
    "search_directory": "grep_search",
    "find_file": "find_by_name",
    "create_file": "write_to_file",
    "edit_file": "replace_file_content",
}
_HARNESS_ARGUMENTS = ("toolAction", "toolSummary")  # the record lacks them
_DEEPEST_NESTING = 100
_NO_REPORT = "The call finished, but its output was not stored."


def history(turns: Sequence[Turn], conversations: Mapping[str, list[Exchange]]) -> list[Message]:
    sent = [turn for turn in turns if turn.conversation]
    ends = {id(a): b.prompt for a, b in pairwise(sent) if a.conversation == b.conversation}
    messages: list[Message] = []
    for turn in turns:
        exchanges = conversations.get(turn.conversation, [])[turn.prompt : ends.get(id(turn))]
        said = _said(turn, exchanges)
        # A later conversation was seeded without it, or it may quote what was then refused.
        if exchanges and (turn.conversation != sent[-1].conversation or turn.result == "rejected"):
            said = [message for message in said if message.role != "summary"]
        if said and turn.result not in ("complete", "paused") and _is_plain_reply(said[-1]):
            said[-1] = replace(said[-1], cut=True)
        messages += [*_opening_turns(turn.asked), *said]
    numbers = count(1)
    return [replace(m, calls=tuple(_final(c, next(numbers)) for c in m.calls)) for m in messages]


def _opening_turns(asked: Sequence[Message]) -> Iterator[Message]:
    opens = True
    for message in asked:
        yield replace(message, opens_turn=opens and message.role != "assistant")
        opens = message.role == "assistant" or bool(message.left_out)


def _said(turn: Turn, exchanges: Sequence[Exchange]) -> list[Message]:
    untaken = dict(enumerate(turn.said))
    steers = [index for index, message in untaken.items() if message.steers]
    said: list[Message] = []
    texts: list[str] = []  # of the replies since the last call that both sides have
    last_shared = -1
    for number, exchange in enumerate(exchanges):
        if number and steers:
            said.append(untaken.pop(steers.pop(0)))
        elif number:  # a turn that crashed did not record its steering
            said.append(Message("user", (exchange.prompt,), steers=True))
        for reply in exchange.replies:
            calls = []
            texts += [reply.text] if reply.role == "assistant" and reply.text else []
            for call in reply.calls:
                if (index := _counterpart(call, untaken)) is not None:
                    call = _joined(call, untaken.pop(index).calls[0])
                    texts, last_shared = [], max(last_shared, index)
                elif call.status is ToolCallStatus.UNKNOWN and turn.result != "running":
                    call = Call("", call.name, call.arguments, call.provider_id)  # never announced
                calls.append(call)
            said.append(replace(reply, calls=tuple(calls)))
    # The rest never reached the back end's files, or those are gone.
    rest: list[Message] = []
    for index, message in untaken.items():
        if message.calls and rest and _is_plain_reply(rest[-1]):
            rest[-1] = replace(rest[-1], calls=message.calls)
        elif not _is_plain_reply(message):
            rest.append(message)
        elif index > last_shared and (text := _beyond(message.text, texts)):
            rest.append(Message("assistant", (text,)))
    return said + rest


def _counterpart(call: Call, recorded: Mapping[int, Message]) -> int | None:
    """Calls were recorded as they completed, without ids, and under the host's names."""
    candidates = {
        index: other
        for index, message in recorded.items()
        for other in message.calls
        if call.name in (other.name, _MODELS_NAMES.get(other.name))
        or (call.name.startswith("mcp_") and call.name.endswith(f"_{other.name}"))
    }
    arguments = _arguments(call)
    alike = [index for index, other in candidates.items() if _arguments(other) == arguments]
    same = [index for index in alike if candidates[index].report == call.report]
    # A call that succeeded is on record, even if the harness tidied its arguments on the way.
    named = list(candidates) if call.status is ToolCallStatus.SUCCESS else []
    return next(iter(same or alike or named), None)


def _arguments(call: Call) -> dict[str, object]:
    arguments = json_object(call.arguments) or {}
    return {key: value for key, value in arguments.items() if key not in _HARNESS_ARGUMENTS}


def _joined(stored: Call, recorded: Call) -> Call:
    """Each side cuts long results, and the record has only a note of what a built-in showed."""
    status, report = recorded.status, recorded.report
    if stored.status in _RAN and status in _RAN:
        if len(stored.report) > len(report.removesuffix(" [cut short]")):
            report = stored.report
    elif stored.status is ToolCallStatus.SUCCESS and status is ToolCallStatus.CANCELLED:
        status, report = stored.status, stored.report  # it finished as its turn was stopped
    return replace(stored, status=status, report=report, left_out=recorded.left_out)


def _beyond(text: str, known: Sequence[str]) -> str:
    """The record runs the text of several replies together."""
    for piece in known:
        text = "" if text in piece else text.split(piece, 1)[-1]
    return text


def _is_plain_reply(message: Message) -> bool:
    return message.role == "assistant" and not message.calls


def _final(call: Call, number: int) -> Call:
    arguments, report = _sendable(call.arguments), call.report or _NO_REPORT
    return replace(call, id=f"call_imported_{number}", arguments=arguments, report=report)


def _sendable(arguments: str) -> str:
    """Format 1 kept whatever the model wrote, even what no provider would take back."""
    if (value := json_object(arguments)) is None:
        return "{}"
    level: list[Any] = [value]
    for _ in range(_DEEPEST_NESTING):
        groups = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for group in groups for item in group if isinstance(item, dict | list)]
    if level:
        return "{}"
    return well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
