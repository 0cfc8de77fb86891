"""What a client may post."""

import json
from typing import Any, Literal

import msgspec
from msgspec import Struct

from turnfsm.mapping.messages.blocks import BLOCKS, is_text_block


class Reasoning(Struct):
    effort: str | None = None


class UserMessage(Struct, tag="message"):
    role: Literal["user"]
    model: str  # the agent's name, which never selects the LLM
    content: str | list[dict[str, Any]]
    instructions: str | None = None
    model_override: str | None = None
    reasoning: Reasoning | None = None
    max_output_tokens: int | None = None
    tools: list[dict[str, Any]] | None = None
    injection_id: str | None = None
    previous_response_id: str | None = None

    def __post_init__(self) -> None:
        items = self.content if isinstance(self.content, list) and self.is_history() else []
        if any(str(item.get("type")) in BLOCKS and "role" not in item for item in items):
            raise ValueError("content holds both history items and bare blocks.")

    def extra(self) -> dict[str, Any]:
        effort = self.reasoning.effort if self.reasoning else None
        extra = {"reasoning_effort": effort, "max_tokens": self.max_output_tokens}
        return {name: value for name, value in extra.items() if value is not None}

    def tool_specs(self) -> list[dict[str, Any]]:
        specs = (tool.get("function", tool) for tool in self.tools or ())
        return [spec for spec in specs if isinstance(spec, dict) and spec.get("name")]

    def is_history(self) -> bool:
        items = [] if isinstance(self.content, str) else self.content
        return any(item.get("type") == "message" or "role" in item for item in items)

    def messages(self, session_id: str) -> list[dict[str, Any]]:
        if isinstance(self.content, str) or not self.is_history():
            return [{"role": "user", "content": _joined(self.content), "session_id": session_id}]
        items = ({**_plain(item), "session_id": session_id} for item in self.content)
        return [item for item in items if not _is_blank(item)]


class Interrupt(Struct, tag="interrupt"):
    pass


class ToolResult(Struct, tag="tool_result"):
    call_id: str
    output: str

    def value(self) -> dict[str, Any]:
        try:
            value = json.loads(self.output)
        except (ValueError, RecursionError):
            value = self.output
        return value if isinstance(value, dict) else {"result": value}


class Approval(Struct, tag="approval"):
    elicitation_id: str
    action: Literal["accept", "decline", "cancel"]


class PolicyVerdict(Struct, tag="policy_verdict"):
    evaluation_id: str
    action: str
    reason: str | None = None

    @property
    def allows(self) -> bool:
        return self.action in ("POLICY_ACTION_ALLOW", "POLICY_ACTION_UNSPECIFIED")

    @property
    def asks(self) -> bool:
        return self.action == "POLICY_ACTION_ASK"


Body = UserMessage | Interrupt | ToolResult | Approval | PolicyVerdict


def parse_body(data: bytes) -> Body:
    """Raises ValueError, naming the field."""
    try:
        # Not msgspec's parser, which refuses the lone surrogates that JavaScript clients send.
        body: Body = msgspec.convert(json.loads(data), Body)
    except RecursionError:
        raise ValueError("The body is nested too deeply.") from None
    return body


def _plain(item: dict[str, Any]) -> dict[str, Any]:
    """A message as any executor reads it. Other items, such as calls, are left as they are."""
    if item.get("type", "message") != "message":
        return item
    fields = {name: value for name, value in item.items() if name != "type"}
    return {**fields, "role": item.get("role"), "content": _joined(item.get("content"))}


def _is_blank(item: dict[str, Any]) -> bool:
    filled = {name for name, value in item.items() if value} - {"id", "status", "session_id"}
    return filled == {"role"} and item["role"] in ("user", "assistant")


def _joined(content: Any) -> Any:
    """Plain text becomes one string. Anything else is left whole, for the executor to judge."""
    if isinstance(content, list) and all(map(is_text_block, content)):
        return "\n".join(block["text"] for block in content)
    return content
