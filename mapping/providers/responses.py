"""OpenAI's Responses API."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from turnfsm.fsm.messages import Attachment, Message
from turnfsm.mapping.messages import block_of
from turnfsm.mapping.providers import errors
from turnfsm.mapping.providers.protocol import Item, Protocol, function_of, present, user_item
from turnfsm.mapping.providers.reader import RawCall, Reader, Reply
from turnfsm.mapping.providers.usage import usage_of
from turnfsm.mapping.settings import TOOL_MODES, AgentSpec

_LONGEST_ID = 64  # some providers send ids that they refuse to take back
_LLAMA_CPP_ID = re.compile(r"resp_(?=.*[A-Z])[A-Za-z0-9]{32}")
_SENTENCE_END = re.compile(r"[.!?}。]\Z")
_ENDS = ("response.completed", "response.incomplete", "response.failed")
_REASONING = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")


class Responses(Protocol):
    """`Origin.opaque` is a reply's output items in order, without their text and arguments."""

    api = "responses"
    lacks = ("seed", "stop")
    dispensable = ("summary", "include", "store")

    def reader(self, agent: AgentSpec) -> Reader:
        return _ResponsesReader(self.model, self._real_names(agent), agent.extras.max_tokens)

    def refusal(self, attachment: Attachment) -> str | None:
        if attachment.mime_type.startswith(("audio/", "video/")):
            return f"This API takes no attachment of type {attachment.mime_type}."
        return None

    def _body(self, agent: AgentSpec, messages: Sequence[Message]) -> Item:
        extras, schema = agent.extras, agent.extras.response_schema
        tools = [{"type": "function", **function_of(tool), "strict": False} for tool in agent.tools]
        choice = extras.tool_choice
        if choice and choice not in TOOL_MODES:
            choice = {"type": "function", "name": choice}
        effort = extras.reasoning_effort
        summary = None if effort == "none" or "summary" in self._refused else "auto"
        output = {"type": "json_schema", "name": "response", "schema": schema, "strict": False}
        # With nothing stored, reasoning can go back only in this form.
        reasons = (effort or re.search(r"\b(o\d|gpt-[5-9])", self.model)) and not extras.store
        include = reasons and "include" not in self._refused
        return present(
            model=self.model,
            instructions=agent.system_prompt or None,
            input=self._history(messages),
            tools=tools or None,
            tool_choice=choice if tools else None,
            temperature=extras.temperature,
            top_p=extras.top_p,
            service_tier=extras.service_tier,
            parallel_tool_calls=extras.parallel_tool_calls if tools else None,
            max_output_tokens=extras.max_tokens,
            reasoning=effort and present(effort=effort, summary=summary),
            include=["reasoning.encrypted_content"] if include else None,
            text=None if schema is None else {"format": output},
            stream=True,
            store=extras.store or (None if "store" in self._refused else False),
        )

    def _is_own(self, message: Message) -> bool:
        """Another model, perhaps of another provider, cannot decrypt this one's reasoning."""
        origin = message.origin
        return origin is not None and origin.api == self.api and origin.model in ("", self.model)

    def _items(self, message: Message) -> Iterator[Item]:
        if message.role == "summary" and message.origin:
            yield from self._opaque(message)
        elif message.role != "assistant":
            yield user_item(message.parts, _block)
        else:
            yield from self._reply(message)
            for call in message.calls:
                call_id = self._call_id(message, call)
                yield {"type": "function_call_output", "call_id": call_id, "output": call.report}
            if files := [attachment for call in message.calls for attachment in call.attachments]:
                yield user_item(files, _block)

    def _reply(self, message: Message) -> Iterator[Item]:
        text, calls, items = message.text, iter(message.calls), self._opaque(message) or []
        if sum(item.get("length", 0) for item in items) != len(text):  # the host's own words
            items = [item for item in items if item["type"] != "message"]
            first_call = (n for n, item in enumerate(items) if item["type"] == "function_call")
            items.insert(next(first_call, len(items)), {"type": "message", "length": len(text)})
        missing = len(message.calls) - sum(item["type"] == "function_call" for item in items)
        items += [{"type": "function_call"}] * missing
        items = [item for item in items if item.get("length") != 0]
        while items and items[-1]["type"] == "reasoning":  # it cannot stand alone
            items.pop()
        for item in items:
            if item["type"] == "message":
                said, text = text[: item["length"]], text[item.pop("length") :]
                content = [{"type": "output_text", "text": said, "annotations": []}]
                with_id = {"status": "completed", "content": content}
                yield {
                    **item,
                    "role": "assistant",
                    **(with_id if "id" in item else {"content": said}),
                }
            elif item["type"] == "function_call":
                call = next(calls)
                named = {"call_id": self._call_id(message, call), "name": self._alias(call.name)}
                yield {**item, **named, "arguments": call.arguments}
            else:
                yield item


class _ResponsesReader(Reader):
    def __init__(self, model: str, real_names: Mapping[str, str], max_tokens: int | None) -> None:
        super().__init__(model, real_names)
        self._max_tokens = max_tokens
        self._done: list[Item] = []
        self._end: Item | None = None
        self._output: list[Item] = []
        self._refusal = ""
        self._calls: list[RawCall] = []

    def _on_frame(self, frame: dict[str, Any]) -> None:
        kind = frame.get("type")
        if kind == "response.output_text.delta":
            self._emit(frame["delta"])
        elif kind in _REASONING:
            self._emit(frame["delta"], is_reasoning=True)
        elif kind == "response.output_item.done":
            self._done.append(frame["item"])
        elif kind == "error":
            raise errors.in_stream({**frame, "type": None})
        elif kind in _ENDS and self._end is None:
            self._on_end({"status": kind.removeprefix("response."), **frame["response"]})

    def _on_end(self, response: Item) -> None:
        if counts := response.get("usage"):
            cached = (counts.get("input_tokens_details") or {}).get("cached_tokens")
            thoughts = (counts.get("output_tokens_details") or {}).get("reasoning_tokens")
            prompt, output = counts.get("input_tokens"), counts.get("output_tokens")
            total = counts.get("total_tokens")
            self.usage = usage_of(self.model, prompt, cached, output, thoughts, total)
        if response.get("error"):
            raise errors.in_stream(response)
        # Gateways omit either. Where both are whole, the streamed items have the final reasoning.
        output, was_streamed = response.get("output") or [], bool(self._text)
        for item in self._done if len(self._done) >= len(output) else output:
            self._on_item(item, was_streamed)
        reason = (response.get("incomplete_details") or {}).get("reason")
        self.has_ended = True
        self._end = {"status": response["status"], "reason": reason, "id": response.get("id")}

    def _on_item(self, item: Item, was_streamed: bool) -> None:
        given = item.get("id")
        kept = {"type": item["type"], "id": given if given and len(given) <= _LONGEST_ID else None}
        if item["type"] == "message":
            parts = item.get("content") or ()
            text = "".join(part["text"] for part in parts if part["type"] == "output_text")
            self._refusal += "".join(p["refusal"] for p in parts if p["type"] == "refusal")
            self._emit(None if was_streamed else text)
            self._output.append(present(**kept, phase=item.get("phase"), length=len(text)))
        elif item["type"] == "function_call":
            self._calls.append(
                RawCall(item.get("name"), item.get("arguments"), item.get("call_id"))
            )
            self._output.append(present(**kept))
        elif item["type"] == "reasoning" and (item.get("encrypted_content") or item.get("content")):
            self._output.append(present(**{**item, **kept, "status": None}))
        elif item["type"] == "reasoning":
            # With only its id it would be looked for in the store, as would the items that follow.
            self._output.append({"type": "unsendable"})

    def _judge(self) -> Reply:
        if self._end is None:
            raise errors.unfinished(None)
        status, reason = self._end["status"], self._end["reason"]
        spent = self.usage["output_tokens"] if self.usage else 0
        # llama.cpp marks a reply that it has cut as completed.
        if reason == "max_output_tokens" or (self._max_tokens and spent >= self._max_tokens):
            raise errors.truncated()
        if self._refusal or reason == "content_filter":
            raise errors.blocked(self._refusal or "A content filter stopped the reply.")
        if status != "completed":
            raise errors.unfinished(reason or status)
        sendable = [item for item in self._output if item["type"] != "unsendable"]
        if len(sendable) < len(self._output):
            sendable = [present(**{**item, "id": None}) for item in sendable]
        text = "".join(self._text)
        if self._has_filled_llama_cpp(self._end["id"], text):
            raise errors.context_full()
        remarks = sum(item["length"] for item in sendable if item.get("phase") == "commentary")
        return Reply(text[remarks:] or text, self._calls, sendable)

    def _has_filled_llama_cpp(self, response_id: object, text: str) -> bool:
        """It does not say so. Most contexts are a power of two, and for others the text tells."""
        if not (self.usage and _LLAMA_CPP_ID.fullmatch(str(response_id))):
            return False
        is_likely = self.usage["total_tokens"].bit_count() == 1 and self.usage["total_tokens"] > 256
        return errors.ends_on_a_boundary(self.usage) and (
            is_likely or not _SENTENCE_END.search(text)
        )


def _block(part: str | Attachment) -> Item:
    block = block_of(part)
    name = block.pop("filename", "attachment")  # wanted with a file's data, and refused without
    if block["type"] == "input_image":
        block.setdefault("detail", "auto")  # OpenAI's types require it, and vLLM goes by them
    return {**block, "filename": name} if "file_data" in block else block
