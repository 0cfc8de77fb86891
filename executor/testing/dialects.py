"""A reply's pieces, as Google's and OpenAI's APIs stream them."""

import json
import uuid
from abc import ABC, abstractmethod
from typing import Any

from turnfsm.executor.testing.ledger import Ledger, seal
from turnfsm.executor.testing.request import Item, ModelRequest
from turnfsm.executor.testing.script import Call, Finish, Output, Spend, Thought

Frame = Item | str

_FILTERED = ("SAFETY", "RECITATION", "MALFORMED_FUNCTION_CALL")


class Dialect(ABC):
    """One reply. Unless it is strict, it sends what was not asked for, and no opaque parts."""

    def __init__(self, request: ModelRequest, ledger: Ledger, *, strict: bool) -> None:
        self._request = request
        self._body = request.body
        self._ledger = ledger
        self._strict = strict
        self._calls = 0  # sent so far
        self._thoughts: list[str] = []
        self._output: list[Item] = []

    def piece(self, piece: Output) -> bytes:
        if isinstance(piece, Call):
            frames = self._call(piece)
            self._calls += 1
        elif isinstance(piece, Thought):
            frames = self._thought(piece.text)
            self._thoughts.append(piece.text)
        else:
            frames = self._text(piece)
        return "".join(map(self._encode, frames)).encode()

    def end(self, finish: Finish, spend: Spend) -> bytes:
        return "".join(map(self._encode, self._end(finish.reason, spend))).encode()

    def _encode(self, frame: Frame) -> str:
        return f"data: {frame if isinstance(frame, str) else json.dumps(frame)}\n\n"

    @abstractmethod
    def _text(self, text: str) -> list[Frame]: ...

    @abstractmethod
    def _thought(self, text: str) -> list[Frame]: ...

    @abstractmethod
    def _call(self, call: Call) -> list[Frame]: ...

    @abstractmethod
    def _end(self, reason: str, spend: Spend) -> list[Frame]: ...


class Gemini(Dialect):
    def _encode(self, frame: Frame) -> str:
        return super()._encode(frame).replace("\n", "\r\n")

    def _text(self, text: str) -> list[Frame]:
        return self._part(text=text)

    def _thought(self, text: str) -> list[Frame]:
        thinking = self._body.get("generationConfig", {}).get("thinkingConfig", {})
        is_shown = thinking.get("includeThoughts") or not self._strict
        return self._part(text=text, thought=True) if is_shown else []

    def _call(self, call: Call) -> list[Frame]:
        fields = {"name": call.name, "args": call.args, "id": call.id}
        made = {key: value for key, value in fields.items() if value is not None}
        if self._strict and not self._calls:  # of parallel calls, only the first is signed
            return self._part(functionCall=made, thoughtSignature=seal(call))
        return self._part(functionCall=made)

    def _end(self, reason: str, spend: Spend) -> list[Frame]:
        usage = {
            "promptTokenCount": spend.input,
            "cachedContentTokenCount": spend.cached,
            "candidatesTokenCount": spend.output - spend.reasoning,
            "thoughtsTokenCount": spend.reasoning,
            "totalTokenCount": spend.input + spend.output,
        }
        counts = {name: count for name, count in usage.items() if count}
        last = {"candidates": [{"finishReason": reason, "index": 0}], "usageMetadata": counts}
        if self._strict and self._thoughts and not self._calls and reason == "STOP":
            return [*self._part(text="", thoughtSignature=seal(self._thoughts)), last]
        return [last]

    def _part(self, **part: Any) -> list[Frame]:
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "index": 0}]}]


class Chat(Dialect):
    """OpenAI's own never shows reasoning. This does when asked, as most of its imitators do."""

    def _text(self, text: str) -> list[Frame]:
        return [self._delta(content=text)]

    def _thought(self, text: str) -> list[Frame]:
        is_shown = self._body.get("reasoning_effort", "none") != "none" or not self._strict
        return [self._delta(content=None, reasoning_content=text)] if is_shown else []

    def _call(self, call: Call) -> list[Frame]:
        opening = {**whole_call(call), "function": {"name": call.name, "arguments": ""}}
        rest = [{"function": {"arguments": half}} for half in _halves(_arguments(call))]
        return [self._delta(tool_calls=[{"index": self._calls, **p}]) for p in (opening, *rest)]

    def _end(self, reason: str, spend: Spend) -> list[Frame]:
        usage = {
            "prompt_tokens": spend.input,
            "completion_tokens": spend.output,
            "total_tokens": spend.input + spend.output,
            "prompt_tokens_details": {"cached_tokens": spend.cached},
            "completion_tokens_details": {"reasoning_tokens": spend.reasoning},
        }
        last = self._chunk(choices=[{"index": 0, "delta": {}, "finish_reason": self._word(reason)}])
        counts = [self._chunk(choices=[], usage=usage)] if self._reports_usage() else []
        return [last, *counts, "[DONE]"]

    def _reports_usage(self) -> bool:
        return not self._strict or bool(self._body.get("stream_options", {}).get("include_usage"))

    def _word(self, reason: str) -> str:
        words = {"STOP": "tool_calls" if self._calls else "stop", "MAX_TOKENS": "length"}
        return "content_filter" if reason in _FILTERED else words.get(reason, reason)

    def _delta(self, **delta: Any) -> Frame:
        choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": None}
        return self._chunk(choices=[choice])

    def _chunk(self, **fields: Any) -> Frame:
        about = {"object": "chat.completion.chunk", "created": 0, "model": self._request.model}
        return {"id": "chatcmpl-scripted", **about, **fields}


class Responses(Dialect):
    def _encode(self, frame: Frame) -> str:
        assert not isinstance(frame, str)
        return f"event: {frame['type']}\n{super()._encode(frame)}"

    def _text(self, text: str) -> list[Frame]:
        frames = []
        if not self._output or self._output[-1]["type"] != "message":
            content = [{"type": "output_text", "text": "", "annotations": []}]
            frames = self._begin("message", "msg", role="assistant", content=content)
        self._output[-1]["content"][0]["text"] += text
        return [*frames, self._event("output_text.delta", delta=text, content_index=0)]

    def _thought(self, text: str) -> list[Frame]:
        frames = self._begin("reasoning", "rs", summary=[])
        item = self._output[-1]
        if self._strict and "reasoning.encrypted_content" in self._body.get("include", ()):
            item["encrypted_content"] = seal(text)
        if self._strict and not self._body.get("reasoning", {}).get("summary"):
            return frames
        item["summary"] = [{"type": "summary_text", "text": text}]
        return [*frames, self._event("reasoning_summary_text.delta", delta=text, summary_index=0)]

    def _call(self, call: Call) -> list[Frame]:
        named = {"call_id": whole_call(call)["id"], "name": call.name}
        frames = self._begin("function_call", "fc", **named, arguments="")
        arguments = self._output[-1]["arguments"] = _arguments(call)
        kind = "function_call_arguments.delta"
        return [*frames, *(self._event(kind, delta=half) for half in _halves(arguments))]

    def _end(self, reason: str, spend: Spend) -> list[Frame]:
        usage = {
            "input_tokens": spend.input,
            "output_tokens": spend.output,
            "total_tokens": spend.input + spend.output,
            "input_tokens_details": {"cached_tokens": spend.cached},
            "output_tokens_details": {"reasoning_tokens": spend.reasoning},
        }
        status = "completed" if reason == "STOP" else "incomplete"
        response = {"id": "resp_scripted", "status": status, "output": self._output, "usage": usage}
        if status == "incomplete":
            words = {"MAX_TOKENS": "max_output_tokens"} | dict.fromkeys(_FILTERED, "content_filter")
            response["incomplete_details"] = {"reason": words.get(reason, reason)}
        if self._body.get("store", True):
            self._ledger.stored.update(item["id"] for item in self._output)
        done: list[Frame] = [
            {"type": "response.output_item.done", "output_index": index, "item": item}
            for index, item in enumerate(self._output)
        ]
        return [*done, {"type": f"response.{status}", "response": response}]

    def _begin(self, kind: str, prefix: str, **fields: Any) -> list[Frame]:
        item = {"type": kind, "id": f"{prefix}_{uuid.uuid4().hex}", **fields}
        self._output.append(item if kind == "reasoning" else {**item, "status": "completed"})
        return [self._event("output_item.added", item=json.loads(json.dumps(item)))]

    def _event(self, kind: str, **fields: Any) -> Frame:
        place = {"output_index": len(self._output) - 1, "item_id": self._output[-1]["id"]}
        return {"type": f"response.{kind}", **place, **fields}


def whole_call(call: Call, usual_id: str | None = None) -> Item:
    """In the form of Chat Completions."""
    ids = (call.id, usual_id, f"call_{uuid.uuid4().hex}")
    function = {"name": call.name, "arguments": _arguments(call)}
    return {"id": next(i for i in ids if i is not None), "type": "function", "function": function}


def _arguments(call: Call) -> str:
    return "" if call.args is None else json.dumps(call.args)


def _halves(text: str) -> list[str]:
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]
