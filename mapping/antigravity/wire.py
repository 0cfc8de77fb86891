"""What passes between the harness and the relay: Gemini's protocol, whatever the provider."""

import json
import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any

import msgspec

from turnfsm.fsm.messages import Attachment, Call
from turnfsm.mapping.antigravity.signals import Report
from turnfsm.mapping.data import to_json
from turnfsm.mapping.providers.reader import Piece
from turnfsm.mapping.settings import ToolSpec

_TIMES = re.compile(r"\A(?:(?:Created|Completed) At: \S+\n)+\s*")
_NEWS = r"\n\nThe following is a <SYSTEM_MESSAGE>.*\s+<SYSTEM_MESSAGE>\n\[Message\] \S+ sender="


class _Request(msgspec.Struct):
    contents: list[msgspec.Raw] = []
    tools: list[dict[str, Any]] = []


def tools_in(request: bytes) -> list[ToolSpec]:
    tools = msgspec.json.decode(request, type=_Request).tools
    return [
        ToolSpec(f["name"], f.get("description", ""), json.dumps(f["parametersJsonSchema"]))
        for tool in tools
        for f in tool["functionDeclarations"]
    ]


def report_in(request: bytes, call_id: str, conversation: str) -> Report | None:
    for content in reversed(msgspec.json.decode(request, type=_Request).contents):
        for part in msgspec.json.decode(content)["parts"]:
            if (answer := part.get("functionResponse", {})).get("id") == call_id:
                files = [p["inlineData"] for p in answer.get("parts", ()) if "inlineData" in p]
                values = answer["response"].values()
                text = "\n".join(v if isinstance(v, str) else to_json(v) for v in values)
                shown = tuple(Attachment(file["mimeType"], file["data"]) for file in files)
                # The harness adds its news of background commands, which we give by ourselves.
                text = re.split(f"{_NEWS}{conversation}/", text, maxsplit=1)[0]
                return Report(call_id, _TIMES.sub("", text), shown)
    return None


def words(pieces: Iterable[Piece]) -> bytes:
    """Joined, since each frame costs a step that repeats all the text so far."""
    runs = groupby(pieces, lambda piece: piece.is_reasoning)
    parts = ({"text": "".join(p.text for p in run), "thought": thought} for thought, run in runs)
    return b"".join(_frame([part]) for part in parts)


def call(made: Call) -> bytes:
    arguments = msgspec.Raw(made.arguments.encode())
    return _frame([{"functionCall": {"id": made.id, "name": made.name, "args": arguments}}])


def _frame(parts: list[Any], **more: str) -> bytes:
    candidate = {"content": {"role": "model", "parts": parts}, **more}
    return b"data: %b\n\n" % msgspec.json.encode({"candidates": [candidate]})


END = _frame([], finishReason="STOP")
