"""How the servers that imitate OpenAI's APIs differ from it, in their streams and their rules."""

import re
import uuid
from itertools import pairwise

from attrs import evolve

from turnfsm.executor.testing import rules
from turnfsm.executor.testing.dialects import Chat, Frame, Responses, whole_call
from turnfsm.executor.testing.ledger import Ledger, seal
from turnfsm.executor.testing.request import Item, ModelRequest, Refusal
from turnfsm.executor.testing.script import Call, Spend

_NOT_MISTRALS = {"store", "stream_options", "max_completion_tokens", "seed", "service_tier", "user"}
_MISTRAL_MESSAGE = {"role", "content", "tool_calls", "tool_call_id", "name", "prefix"}


class ThinkingAloud(Chat):
    """DeepSeek, Kimi and llama.cpp show their reasoning unasked."""

    def _thought(self, text: str) -> list[Frame]:
        return [self._delta(content=None, reasoning_content=text)]


class Mistral(Chat):
    def _thought(self, text: str) -> list[Frame]:
        block = {"type": "thinking", "thinking": [{"type": "text", "text": text}]}
        return [self._delta(content=[block])]

    def _text(self, text: str) -> list[Frame]:
        return [self._delta(content=[{"type": "text", "text": text}] if self._thoughts else text)]

    def _call(self, call: Call) -> list[Frame]:
        whole = whole_call(call, uuid.uuid4().hex[:9])
        return [self._delta(tool_calls=[{"index": self._calls, **whole}])]

    def _reports_usage(self) -> bool:
        return True


class OpenRouter(Chat):
    def _encode(self, frame: Frame) -> str:
        return f": OPENROUTER PROCESSING\n\n{super()._encode(frame)}"

    def _thought(self, text: str) -> list[Frame]:
        return [self._delta(content="", reasoning=text, reasoning_details=[_detail(text=text)])]

    def _call(self, call: Call) -> list[Frame]:
        if self._calls or not self._thoughts:
            return super()._call(call)
        call, signature = evolve(call, id=whole_call(call)["id"]), seal(self._thoughts)
        whole = _detail(text="".join(self._thoughts), signature=signature)
        self._ledger.reasoning[str(call.id)] = [whole]
        return [self._delta(reasoning_details=[_detail(signature=signature)]), *super()._call(call)]


class GeminiChat(Chat):
    """Its calls come whole, with no index and no id."""

    def _thought(self, text: str) -> list[Frame]:
        return []

    def _call(self, call: Call) -> list[Frame]:
        signed = {"extra_content": {"google": {"thought_signature": seal(call)}}}
        return [self._delta(tool_calls=[whole_call(call, "") | ({} if self._calls else signed)])]

    def _word(self, reason: str) -> str:
        return "stop" if reason == "STOP" else super()._word(reason)


class LlamaResponses(Responses):
    def _thought(self, text: str) -> list[Frame]:
        content = [{"type": "reasoning_text", "text": text}]
        frames = self._begin("reasoning", "rs", summary=[], content=content, encrypted_content="")
        return [*frames, self._event("reasoning_text.delta", delta=text, content_index=0)]

    def _end(self, reason: str, spend: Spend) -> list[Frame]:
        if reason == "MAX_TOKENS":  # only the usage shows it
            spend = evolve(spend, output=self._body.get("max_output_tokens", spend.output))
        return super()._end("STOP", spend)


def mistral(request: ModelRequest, ledger: Ledger) -> None:
    unknown = {key for message in request.history for key in message} - _MISTRAL_MESSAGE
    if extra := sorted(unknown | (request.body.keys() & _NOT_MISTRALS)):
        raise Refusal("Extra inputs are not permitted", extra[0], "extra_forbidden", 422)
    for before, message in pairwise([{}, *request.history]):
        if (before.get("role"), message["role"]) == ("tool", "user"):
            raise Refusal("Unexpected role 'user' after role 'tool'")
        for call in message.get("tool_calls", ()):
            if not re.fullmatch("[a-zA-Z0-9]{9}", call["id"]):
                rule = "must be a-z, A-Z, 0-9, with a length of 9"
                raise Refusal(f"Tool call id was {call['id']} but {rule}.")
    if request.history[-1]["role"] == "assistant":
        raise Refusal("Expected last role User or Tool for serving but got assistant")


def deepseek(request: ModelRequest, ledger: Ledger) -> None:
    for index, message in enumerate(request.history):
        if message.get("tool_calls") and not message.get("reasoning_content"):
            where = f"in assistant tool call message at index {index}"
            raise Refusal(f"thinking is enabled but reasoning_content is missing {where}")


def openrouter(request: ModelRequest, ledger: Ledger) -> None:
    for index, message in enumerate(request.history):
        for call in message.get("tool_calls", ()):
            sent = ledger.reasoning.get(call["id"])
            if sent and message.get("reasoning_details") != sent:
                raise Refusal(f"messages.{index}: the thinking block is missing or was modified.")


def gemini_chat(request: ModelRequest, ledger: Ledger) -> None:
    if "store" in request.body:
        raise Refusal('Invalid JSON payload received. Unknown name "store": Cannot find field.')
    in_this_turn = rules.gemini_version(request.model) >= 3
    for message in reversed(request.history):
        in_this_turn = in_this_turn and message["role"] != "user"
        for call in message.get("tool_calls", ())[:1]:
            signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
            if in_this_turn:
                rules.require_signature(signature)
            if signature:
                rules.check_signature(signature, ledger)


def alternating_roles(request: ModelRequest, ledger: Ledger) -> None:
    """As many of the chat templates that llama.cpp runs demand."""
    for before, message in pairwise([{"role": "assistant"}, *request.history]):
        if before["role"] == message["role"] != "tool":
            raise Refusal("Conversation roles must alternate user/assistant/user/assistant/...")


def _detail(**fields: str) -> Item:
    return {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0, **fields}
