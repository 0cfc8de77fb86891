"""A reply's pieces, as each provider's API streams them."""

import json
import uuid
from typing import Any, Protocol

from turnfsm.executor.testing.script import Call, Finish, Spend, Thought

Frame = dict[str, Any] | str


class Dialect(Protocol):
    def piece(self, piece: str | Thought | Call) -> list[Frame]: ...

    def end(self, finish: Finish, spend: Spend) -> list[Frame]: ...


def dialect_for(path: str) -> Dialect:
    return Chat() if path.endswith("/chat/completions") else Gemini()


class Gemini:
    def piece(self, piece: str | Thought | Call) -> list[Frame]:
        part: dict[str, Any]
        if isinstance(piece, Call):
            call = {"name": piece.name, "args": piece.args, "id": piece.id}
            part = {
                "functionCall": {key: value for key, value in call.items() if value is not None}
            }
        elif isinstance(piece, Thought):
            part = {"text": piece.text, "thought": True}
        else:
            part = {"text": piece}
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}}]}]

    def end(self, finish: Finish, spend: Spend) -> list[Frame]:
        candidate = {"content": {"role": "model", "parts": []}, "finishReason": finish.reason}
        usage = {
            "promptTokenCount": spend.input,
            "cachedContentTokenCount": spend.cached,
            "candidatesTokenCount": spend.output - spend.reasoning,
            "thoughtsTokenCount": spend.reasoning,
            "totalTokenCount": spend.input + spend.output,
        }
        return [{"candidates": [candidate], "usageMetadata": usage}]


class Chat:
    def __init__(self) -> None:
        self._calls = 0

    def piece(self, piece: str | Thought | Call) -> list[Frame]:
        delta: dict[str, Any]
        if isinstance(piece, Call):
            function = {"name": piece.name, "arguments": _arguments(piece)}
            call = {
                "index": self._calls,
                "id": _id(piece),
                "type": "function",
                "function": function,
            }
            delta = {"tool_calls": [call]}
            self._calls += 1
        elif isinstance(piece, Thought):
            delta = {"reasoning_content": piece.text}
        else:
            delta = {"content": piece}
        return [self._chunk(choices=[{"index": 0, "delta": {"role": "assistant", **delta}}])]

    def end(self, finish: Finish, spend: Spend) -> list[Frame]:
        reasons = {"STOP": "tool_calls" if self._calls else "stop", "MAX_TOKENS": "length"}
        reason = reasons.get(finish.reason, "content_filter")
        usage = {
            "prompt_tokens": spend.input,
            "completion_tokens": spend.output,
            "total_tokens": spend.input + spend.output,
            "prompt_tokens_details": {"cached_tokens": spend.cached},
            "completion_tokens_details": {"reasoning_tokens": spend.reasoning},
        }
        last = self._chunk(choices=[{"index": 0, "delta": {}, "finish_reason": reason}])
        return [last, self._chunk(choices=[], usage=usage), "[DONE]"]

    def _chunk(self, **fields: Any) -> Frame:
        return {
            "id": "chat",
            "object": "chat.completion.chunk",
            "created": 0,
            "model": "",
            **fields,
        }


def _arguments(call: Call) -> str:
    return "" if call.args is None else json.dumps(call.args)


def _id(call: Call) -> str:
    return call.id or f"call_{uuid.uuid4().hex}"
