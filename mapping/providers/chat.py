"""Chat Completions, as OpenAI speaks it and as other servers imitate it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, zip_longest
from typing import Any

from attrs import Factory, define

from turnfsm.fsm.messages import Attachment, Message
from turnfsm.mapping.messages import block_of, is_text_block
from turnfsm.mapping.providers import errors
from turnfsm.mapping.providers.protocol import (
    Item,
    Protocol,
    each_prompted,
    function_of,
    present,
    user_item,
)
from turnfsm.mapping.providers.reader import RawCall, Reader, Reply
from turnfsm.mapping.providers.usage import usage_of
from turnfsm.mapping.settings import TOOL_MODES, AgentSpec

_REASONING_MODEL = re.compile(r"\b(o\d|gpt-([5-9]|\d\d))\b")
_MISTRALS = re.compile("[sx]tral", re.IGNORECASE)  # Codestral, Pixtral and so on
_ENDED_WELL = (
    "stop",
    "tool_calls",
    "function_call",
    "eos",
    "eos_token",
    "end_turn",
    "stop_sequence",
)
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_AUDIO_FORMATS = {
    **dict.fromkeys(("audio/wav", "audio/x-wav", "audio/wave", "audio/vnd.wave"), "wav"),
    **dict.fromkeys(("audio/mp3", "audio/mpeg"), "mp3"),
}
_NOTED = Message("assistant", ("(No reply.)",))


class Chat(Protocol):
    api = "chat"
    dispensable = ("store", "stream_options", "max_tokens", "max_completion_tokens")

    def reader(self, agent: AgentSpec) -> Reader:
        return _ChatReader(self.model, self._real_names(agent), agent.extras.max_tokens)

    def refusal(self, attachment: Attachment) -> str | None:
        is_recording = attachment.mime_type.startswith(("audio/", "video/"))
        if is_recording and attachment.mime_type not in _AUDIO_FORMATS:
            return f"This API takes no attachment of type {attachment.mime_type}."
        if attachment.file_id if attachment.mime_type.startswith("image/") else attachment.url:
            return "An image's file_id, or a file_url, needs api='responses'."
        return None

    def _body(self, agent: AgentSpec, messages: Sequence[Message]) -> Item:
        extras, schema = agent.extras, agent.extras.response_schema
        system = [{"role": "system", "content": agent.system_prompt}] if agent.system_prompt else []
        tools = [{"type": "function", "function": function_of(tool)} for tool in agent.tools]
        # If a server refuses our guess at the name of this limit, it gets the other.
        is_newer = bool(_REASONING_MODEL.search(self.model))
        is_newer ^= ("max_completion_tokens" if is_newer else "max_tokens") in self._refused
        choice = extras.tool_choice
        if choice and choice not in TOOL_MODES:
            choice = {"type": "function", "function": {"name": choice}}
        output = {"name": "response", "schema": schema, "strict": False}
        return present(
            model=self.model,
            messages=self._history(self._alternating(messages), *system),
            tools=tools or None,
            tool_choice=choice if tools else None,
            temperature=extras.temperature,
            top_p=extras.top_p,
            seed=extras.seed,
            stop=extras.stop,
            service_tier=extras.service_tier,
            parallel_tool_calls=extras.parallel_tool_calls if tools else None,
            reasoning_effort=extras.reasoning_effort,
            response_format=None
            if schema is None
            else {"type": "json_schema", "json_schema": output},
            stream=True,
            stream_options=None if "stream_options" in self._refused else {"include_usage": True},
            store=extras.store or (None if "store" in self._refused else False),
            **{"max_completion_tokens" if is_newer else "max_tokens": extras.max_tokens},
        )

    def _is_own(self, message: Message) -> bool:
        """Servers of this one API differ, so what one sent another may refuse."""
        origin = message.origin
        return origin is not None and (origin.api, origin.model) == (self.api, self.model)

    def _alternating(self, messages: Sequence[Message]) -> Iterator[Message]:
        """Many chat templates refuse a role twice in a row; Mistral's, a user after a tool."""
        after_results, spoken = False, each_prompted(self._with_files(messages), only_calls=False)
        for is_reply, group in groupby(spoken, lambda message: message.role == "assistant"):
            run = list(group)
            if not is_reply and after_results and _MISTRALS.search(self.model):
                yield _NOTED
            if not is_reply and len(run) > 1:
                parts = [part for message in run for part in self._sendable(message).parts]
                texts = [part for part in parts if isinstance(part, str)]
                run = [Message("user", ("\n\n".join(texts),) if texts == parts else tuple(parts))]
            yield from run
            after_results = bool(run[-1].calls)

    def _with_files(self, messages: Sequence[Message]) -> Iterator[Message]:
        """A tool's message holds only text, so its files follow as the user's."""
        for message in messages:
            yield message
            if message.calls and any(call.attachments for call in message.calls):
                calls = self._sendable(message).calls
                if files := tuple(file for call in calls for file in call.attachments):
                    yield Message("user", files)

    def _items(self, message: Message) -> Iterator[Item]:
        if message.role != "assistant":
            yield user_item(message.parts, _block)
            return
        opaque, calls = self._opaque(message) or {}, []
        for call, extra in zip_longest(message.calls, opaque.pop("calls", ())):
            if call is message.calls[0] and "gemini" in self.model:
                extra = extra or _NO_SIGNATURE
            function = {"name": self._alias(call.name), "arguments": call.arguments}
            call_id = self._call_id(message, call)
            calls.append(
                present(id=call_id, type="function", function=function, extra_content=extra)
            )
        if calls and re.search("deepseek|kimi", self.model, re.IGNORECASE):
            opaque.setdefault("reasoning_content", " ")  # they want it even with another's call
        reply = {"role": "assistant", "content": message.text or None, **opaque}
        yield {**reply, "tool_calls": calls} if calls else reply
        for call, sent in zip(message.calls, calls, strict=True):
            yield {"role": "tool", "tool_call_id": sent["id"], "content": call.report}


@define
class _PartialCall:
    id: str
    name: str = ""
    arguments: list[Any] = Factory(list)
    extra: Any = None

    def whole(self) -> RawCall:
        is_text = all(isinstance(piece, str) for piece in self.arguments)
        return RawCall(
            self.name, "".join(self.arguments) if is_text else self.arguments[0], self.id
        )


class _ChatReader(Reader):
    def __init__(self, model: str, real_names: Mapping[str, str], max_tokens: int | None) -> None:
        super().__init__(model, real_names)
        self._max_tokens = max_tokens
        self._calls: list[_PartialCall] = []
        self._by_index: dict[object, _PartialCall] = {}
        self._reasoning: list[str] = []
        self._details: list[Item] = []
        self._refusal: list[str] = []
        self._reason = ""

    def _on_frame(self, frame: dict[str, Any]) -> None:
        if counts := frame.get("usage") or (frame.get("x_groq") or {}).get("usage"):
            cached = (counts.get("prompt_tokens_details") or {}).get("cached_tokens")
            thoughts = (counts.get("completion_tokens_details") or {}).get("reasoning_tokens")
            prompt, output = counts.get("prompt_tokens"), counts.get("completion_tokens")
            total = counts.get("total_tokens")
            self.usage = usage_of(self.model, prompt, cached, output, thoughts, total) or self.usage
        for choice in (frame.get("choices") or ())[:1]:
            if choice.get("error"):
                raise errors.in_stream(choice)
            self._on_delta(choice.get("delta") or {})
            if not self._reason or self._reason in _ENDED_WELL:
                self._reason = str(choice.get("finish_reason") or self._reason).lower()

    def _on_delta(self, delta: Item) -> None:
        if reasoning := delta.get("reasoning_content"):
            self._reasoning.append(reasoning)
        self._emit(reasoning or delta.get("reasoning"), is_reasoning=True)
        content = delta.get("content")
        if isinstance(content, list):  # Mistral sends blocks of several kinds
            thoughts = [b for block in content for b in block.get("thinking") or ()]
            self._emit("".join(b["text"] for b in thoughts if is_text_block(b)), is_reasoning=True)
            content = "".join(block["text"] for block in content if is_text_block(block))
        self._emit(content)
        if refusal := delta.get("refusal"):
            self._refusal.append(refusal)
        for detail in delta.get("reasoning_details") or ():
            self._on_detail(detail)
        for call in delta.get("tool_calls") or ():
            self._on_call(call)

    def _on_detail(self, detail: Item) -> None:
        """OpenRouter streams a block of reasoning in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(
            detail.get("type", "")
        )
        if field and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            joined = (last.get(field) or "") + (detail.get(field) or "")
            last.update({key: value for key, value in detail.items() if value}, **{field: joined})
        else:
            self._details.append(detail)

    def _on_call(self, piece: Item) -> None:
        function, given_id = piece.get("function") or {}, piece.get("id") or ""
        name, arguments = function.get("name") or "", function.get("arguments")
        call = self._by_index.get(index := piece.get("index"))
        # Gemini's endpoint gives all calls one index, or none, and perhaps no ids either.
        is_whole = name and index is None and not given_id
        if call is None or is_whole or _begins_another(call, given_id, name, arguments):
            call = self._by_index[index] = _PartialCall(given_id)
            self._calls.append(call)
        call.id, call.name = call.id or given_id, call.name or name
        call.extra = piece.get("extra_content") or call.extra
        if arguments:
            call.arguments.append(arguments)

    def _judge(self) -> Reply:
        if self._refusal:
            raise errors.blocked("".join(map(str, self._refusal)))
        if self._reason in ("length", "model_length", "max_tokens"):
            is_hosts_limit = self.usage and self.usage["output_tokens"] == self._max_tokens
            is_full = errors.ends_on_a_boundary(self.usage) and not is_hosts_limit
            raise errors.context_full() if is_full else errors.truncated()
        if self._reason.startswith("content_filter"):
            raise errors.blocked("A content filter stopped the reply.")
        if self._reason not in _ENDED_WELL:
            raise errors.unfinished(self._reason)
        extras = [call.extra for call in self._calls]
        opaque = present(
            reasoning_content="".join(map(str, self._reasoning)) or None if self._calls else None,
            reasoning_details=self._details or None,
            calls=extras if any(extras) else None,
        )
        return Reply("".join(self._text), [call.whole() for call in self._calls], opaque)


def _begins_another(call: _PartialCall, given_id: str, name: str, arguments: object) -> bool:
    if not (name and call.name):
        return False
    if given_id and call.id and given_id != call.id:
        return True
    # Some servers repeat the name with every piece of the arguments.
    is_closed = not call.arguments or str(call.arguments[-1]).rstrip().endswith("}")
    is_opening = not isinstance(arguments, str) or arguments.lstrip().startswith("{")
    return name != call.name or bool(is_closed and is_opening and call.arguments and arguments)


def _block(part: str | Attachment) -> Item:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if audio_format := _AUDIO_FORMATS.get(part.mime_type):
        return {"type": "input_audio", "input_audio": {"data": part.data, "format": audio_format}}
    block = block_of(part)
    if "image_url" in block:
        image = present(url=block["image_url"], detail=block.get("detail"))
        return {"type": "image_url", "image_url": image}
    if part.file_id:
        return {"type": "file", "file": {"file_id": part.file_id}}
    file = {"file_data": block["file_data"], "filename": part.name or "attachment"}
    return {"type": "file", "file": file}
