"""Gemini's streamGenerateContent, on the Gemini API and on Vertex."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import msgspec
from google.antigravity import types

from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ErrorCode, ToolCallStatus
from turnfsm.fsm.messages import Attachment, Call, Message
from turnfsm.mapping.arguments import nests_within
from turnfsm.mapping.providers import errors
from turnfsm.mapping.providers.protocol import Item, Protocol, each_prompted, present
from turnfsm.mapping.providers.reader import RawCall, Reader, Reply
from turnfsm.mapping.providers.usage import count, usage_of
from turnfsm.mapping.settings import AgentSpec, Extras

IMAGES = types.SUPPORTED_IMAGE_MIMES | {"image/gif"}
_MEDIA = IMAGES | types.SUPPORTED_AUDIO_MIMES | types.SUPPORTED_VIDEO_MIMES | {"application/pdf"}
_NO_SIGNATURE = "skip_thought_signature_validator"  # Google's placeholder for a call from elsewhere
_BLOCKED = re.compile(
    "SAFETY|RECITATION|PROHIBITED|BLOCKLIST|SPII|MODEL_ARMOR|JAILBREAK|ESCALATION"
)
_INCURABLE = {
    "PUP_LIMITED_DISABLED": ErrorCode.AUTHENTICATION_ERROR,  # the account is disabled
    "MISSING_THOUGHT_SIGNATURE": ErrorCode.INVALID_REQUEST,
}
_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 8192}
_LARGEST_BUDGET = 24_576
_LEVELS = {"none": "minimal", "max": "xhigh"}
_TIER_HEADER = "X-Vertex-AI-LLM-Shared-Request-Type"
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
# A result with one of these goes as text: Gemini rounds a long number, and follows a reference.
_MISREAD = re.compile(r'\d{16}|"\$ref"')
_DEEPEST_RESULT = 20
_FAILED = (ToolCallStatus.ERROR, ToolCallStatus.BLOCKED, ToolCallStatus.CANCELLED)


class Gemini(Protocol):
    api = "gemini"
    tool_name = re.compile("[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}")

    def __init__(self, model: str) -> None:
        super().__init__(model)
        stated = re.search(r"gemini-(\d+(?:\.\d+)?)", model)
        self._version = float(stated[1]) if stated else 3.0

    def reader(self, agent: AgentSpec) -> Reader:
        return _GeminiReader(self.model, self._real_names(agent))

    def refusal(self, attachment: Attachment) -> str | None:
        if not attachment.data:
            return "Gemini cannot fetch an attachment: give it as a data URL."
        if attachment.mime_type not in _MEDIA:
            what = f"{attachment.name or 'An attachment'} is {attachment.mime_type}"
            return f"{what}, which Gemini does not take."
        return None

    def _body(self, agent: AgentSpec, messages: Sequence[Message]) -> Item:
        extras = agent.extras
        declarations = [
            {"name": t.name, "description": t.description, "parametersJsonSchema": _raw(t.schema)}
            for t in agent.tools
        ]
        generation = present(
            temperature=extras.temperature,
            topP=extras.top_p,
            seed=extras.seed,
            stopSequences=extras.stop,
            maxOutputTokens=extras.max_tokens,
            thinkingConfig=self._thinking(extras.reasoning_effort),
        )
        system = {"parts": [{"text": agent.system_prompt}]}
        return present(
            contents=self._history(each_prompted(messages, only_calls=True)),
            systemInstruction=system if agent.system_prompt else None,
            tools=[{"functionDeclarations": declarations}] if declarations else None,
            toolConfig=_tool_config(extras.tool_choice) if declarations else None,
            generationConfig=generation or None,
            serviceTier=extras.service_tier,
        )

    def _thinking(self, effort: str | None) -> Item | None:
        if effort is None:
            return None
        if self._version < 3:  # these take a budget, and Pro cannot do without one
            budget = max(_BUDGETS.get(effort, _LARGEST_BUDGET), 128 * ("pro" in self.model))
            return {"includeThoughts": budget > 0, "thinkingBudget": budget}
        level = _LEVELS.get(effort, effort)
        if level == "minimal" and (self._version >= 3.7 or "pro" in self.model):
            level = "low"  # the least that these take
        if level == "xhigh" and self._version < 3.8:
            level = "high"
        return {"includeThoughts": True, "thinkingLevel": level}

    def _items(self, message: Message) -> Iterator[Item]:
        parts = [_part(part) for part in message.parts]
        if message.role != "assistant":
            yield {"role": "user", "parts": parts}
            return
        signatures = self._opaque(message) or {}
        if parts and signatures.get("text"):
            parts[-1]["thoughtSignature"] = signatures["text"]
        results, files = [], []
        for call, signature in zip_longest(message.calls, signatures.get("calls", ())):
            own_id = call.provider_id if self._is_own(message) else None
            named = present(name=self._alias(call.name), id=own_id or None)
            if call is message.calls[0] and self._version >= 3:
                signature = signature or _NO_SIGNATURE
            function_call = {**named, "args": _raw(call.arguments)}
            parts.append(present(functionCall=function_call, thoughtSignature=signature))
            shown = [_part(attachment) for attachment in call.attachments]
            nested = shown if shown and self._version >= 3 else None  # older ones take them beside
            files += [] if nested else shown
            results.append({"functionResponse": present(**named, **_result(call), parts=nested)})
        yield {"role": "model", "parts": parts}
        if results:
            yield {"role": "user", "parts": [*results, *files]}


class Vertex(Gemini):
    """It takes the service tier as a header, and refuses it in the body."""

    def headers(self, extras: Extras) -> Mapping[str, str]:
        if extras.service_tier in (None, "standard"):
            return extras.extra_headers
        return {_TIER_HEADER: str(extras.service_tier), **extras.extra_headers}

    def _body(self, agent: AgentSpec, messages: Sequence[Message]) -> Item:
        return present(**{**super()._body(agent, messages), "serviceTier": None})


class _GeminiReader(Reader):
    def __init__(self, model: str, real_names: Mapping[str, str]) -> None:
        super().__init__(model, real_names)
        self._calls: list[RawCall] = []
        self._signatures: dict[str, Any] = {}
        self._reason = self._remark = ""

    def _on_frame(self, frame: dict[str, Any]) -> None:
        if counts := frame.get("usageMetadata"):
            prompt = count(counts.get("promptTokenCount"))
            thoughts = count(counts.get("thoughtsTokenCount"))
            output = count(counts.get("candidatesTokenCount")) + thoughts
            cached, total = counts.get("cachedContentTokenCount"), counts.get("totalTokenCount")
            self.usage = usage_of(self.model, prompt, cached, output, thoughts, total) or self.usage
        if reason := (frame.get("promptFeedback") or {}).get("blockReason"):
            raise errors.blocked(f"The provider blocked the prompt: {reason}.")
        for candidate in (frame.get("candidates") or ())[:1]:
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._on_part(part)
            # Older models put STOP on every chunk, so it never outweighs another reason.
            if self._reason in ("", "STOP") and (reason := candidate.get("finishReason")):
                self._reason, self._remark = str(reason), candidate.get("finishMessage", "")

    def _on_part(self, part: dict[str, Any]) -> None:
        signature = part.get("thoughtSignature")
        if (call := part.get("functionCall")) is not None:
            self._calls.append(RawCall(call.get("name"), call.get("args"), call.get("id")))
            self._signatures.setdefault("calls", []).append(signature)
        else:
            self._emit(part.get("text"), is_reasoning=bool(part.get("thought")))
            if signature:
                self._signatures["text"] = signature

    def _judge(self) -> Reply:
        reason = f"{self._reason} {self._remark}".strip()
        if self._reason == "STOP":
            return Reply("".join(self._text), self._calls, self._signatures)
        if self._reason in ("MAX_TOKENS", "CONTINUATION"):
            raise errors.truncated()
        if code := _INCURABLE.get(self._reason):
            raise Failure(code, str(errors.unfinished(reason)))
        if _BLOCKED.search(self._reason):
            raise errors.blocked(f"The provider stopped the reply: {reason}.")
        raise errors.unfinished(reason)


def _tool_config(choice: object) -> Item | None:
    if choice is None:
        return None
    mode = _MODES.get(str(choice))
    config = {"mode": mode} if mode else {"mode": "ANY", "allowedFunctionNames": [choice]}
    return {"functionCallingConfig": config}


def _raw(text: str) -> msgspec.Raw:
    return msgspec.Raw(text.encode())


def _part(part: str | Attachment) -> Item:
    if isinstance(part, str):
        return {"text": part}
    return {"inlineData": {"mimeType": part.mime_type, "data": part.data}}


def _result(call: Call) -> Item:
    if call.status in _FAILED:
        return {"response": {"error": call.report}}
    with contextlib.suppress(ValueError, RecursionError):
        value = msgspec.json.decode(call.report)
        if not _MISREAD.search(call.report) and nests_within(value, _DEEPEST_RESULT):
            return {"response": {"result": value}}
    return {"response": {"output": call.report}}
