"""Reads a request back, holding its calls and results to their API's own form."""

import json
import re

from tests.support import BACKENDS
from turnfsm.executor.testing import HttpError

VARIANTS = [*BACKENDS, "antigravity-chat"]
OVERFLOW = HttpError(400, "This model's maximum context length is exceeded.")


def items(request):
    """("user" or "assistant", text), ("photo", data), ("call", arguments) and ("result", text)."""
    if request.path.endswith("/responses"):
        entries = map(_responses, request.history)
    else:
        entries = map(_chat if request.path.endswith("/completions") else _gemini, request.history)
    found, open_calls, used = [], [], set()
    for kind, value, call_id in (item for entry in entries for item in entry):
        if kind == "call":
            assert call_id is None or call_id not in used, f"{call_id} is used twice"
            used.add(call_id)
            open_calls.append(call_id)
        elif kind == "result":
            assert open_calls.pop(0) == call_id
        else:
            assert not open_calls, f"{open_calls} have no results"
        found.append((kind, value))
    assert not open_calls and found[-1][0] != "assistant"
    return found


def story(request):
    """The request in short, if each text is one word and each call has one argument."""
    forms = {
        "call": lambda arguments: f"call({','.join(map(str, arguments.values()))})",
        "result": lambda text: f"result({','.join(re.findall(r'<(.*?)>', text))})",
        "photo": lambda data: "photo",
        "assistant": lambda text: text.replace("\n", " "),  # replies in a row may be joined
        "user": lambda text: " ".join(re.sub(r"(?s)^The conversation began.*?:", "", text).split()),
    }
    return " ".join(forms.get(kind, str)(value) for kind, value in items(request))


def summarised(request):
    """The lines that a request for a summary quotes, or None for any other request."""
    if "You summarise a conversation" not in json.dumps(request.body):
        return None
    ((_, record),) = items(request)
    return [tuple(json.loads(line).values()) for line in record.split("\n")]


async def note(what: str):
    return f"<{what}>"


def _gemini(entry):
    role = {"user": "user", "model": "assistant"}[entry["role"]]
    assert entry["parts"]
    for part in entry["parts"]:
        if call := part.get("functionCall"):
            assert role == "assistant"
            yield "call", call["args"], call.get("id")
        elif result := part.get("functionResponse"):
            assert role == "user"
            yield "result", json.dumps(result["response"]), result.get("id")
        elif "inlineData" in part:
            yield "photo", part["inlineData"]["data"], None
        else:
            yield role, part["text"], None


def _chat(entry):
    if entry["role"] == "tool":
        yield "result", entry["content"], entry["tool_call_id"]
        return
    assert entry["content"] or entry["tool_calls"]
    yield from _content(entry)
    for call in entry.get("tool_calls", ()):
        yield "call", json.loads(call["function"]["arguments"]), call["id"]


def _responses(entry):
    if entry.get("type") == "function_call":
        yield "call", json.loads(entry["arguments"]), entry["call_id"]
    elif entry.get("type") == "function_call_output":
        yield "result", entry["output"], entry["call_id"]
    elif entry.get("type") != "reasoning":
        yield from _content(entry)


def _content(entry):
    content = entry["content"] or []
    for block in [{"text": content}] if isinstance(content, str) else content:
        if url := block.get("image_url"):
            yield "photo", (url if isinstance(url, str) else url["url"]).partition(",")[2], None
        else:
            yield entry["role"], block["text"], None
