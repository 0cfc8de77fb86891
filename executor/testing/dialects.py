"""A reply's pieces, as each provider's API streams them."""

import copy
import json
import uuid
from typing import Any, Protocol

from turnfsm.executor.testing.script import Call, Finish, Output, Spend, Thought

Frame = dict[str, Any] | str


class Dialect(Protocol):
    def piece(self, piece: Output) -> list[Frame]: ...

    def end(self, finish: Finish, spend: Spend) -> list[Frame]: ...


def dialect_for(path: str) -> Dialect:
    if path.endswith("/responses"):
        return Responses()
    return Chat() if path.endswith("/chat/completions") else Gemini()


class Gemini:
    def piece(self, piece: Output) -> list[Frame]:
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

    def piece(self, piece: Output) -> list[Frame]:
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


class Responses:
    def __init__(self) -> None:
        self._output: list[dict[str, Any]] = []

    def piece(self, piece: Output) -> list[Frame]:
        if isinstance(piece, Call):
            call = {"call_id": _id(piece), "name": piece.name, "arguments": _arguments(piece)}
            return self._begin("function_call", **call)
        if isinstance(piece, Thought):
            frames = self._begin(
                "reasoning", summary=[{"type": "summary_text", "text": piece.text}]
            )
            return [*frames, self._event("reasoning_summary_text.delta", delta=piece.text)]
        frames = []
        if not self._output or self._output[-1]["type"] != "message":
            content = [{"type": "output_text", "text": "", "annotations": []}]
            frames = self._begin("message", role="assistant", status="completed", content=content)
        self._output[-1]["content"][0]["text"] += piece
        return [*frames, self._event("output_text.delta", delta=piece, content_index=0)]

    def end(self, finish: Finish, spend: Spend) -> list[Frame]:
        usage = {
            "input_tokens": spend.input,
            "output_tokens": spend.output,
            "total_tokens": spend.input + spend.output,
            "input_tokens_details": {"cached_tokens": spend.cached},
            "output_tokens_details": {"reasoning_tokens": spend.reasoning},
        }
        status = "completed" if finish.reason == "STOP" else "incomplete"
        response = {"id": "resp", "status": status, "output": self._output, "usage": usage}
        if status == "incomplete":
            reason = "max_output_tokens" if finish.reason == "MAX_TOKENS" else "content_filter"
            response["incomplete_details"] = {"reason": reason}
        done: list[Frame] = [
            {"type": "response.output_item.done", "output_index": index, "item": item}
            for index, item in enumerate(self._output)
        ]
        return [*done, {"type": f"response.{status}", "response": response}]

    def _begin(self, kind: str, **item: Any) -> list[Frame]:
        self._output.append({"type": kind, "id": f"item_{uuid.uuid4().hex}", **item})
        return [self._event("output_item.added", item=copy.deepcopy(self._output[-1]))]

    def _event(self, kind: str, **fields: Any) -> Frame:
        place = {"output_index": len(self._output) - 1, "item_id": self._output[-1]["id"]}
        return {"type": f"response.{kind}", **place, **fields}


def _arguments(call: Call) -> str:
    return "" if call.args is None else json.dumps(call.args)


def _id(call: Call) -> str:
    return call.id or f"call_{uuid.uuid4().hex}"
