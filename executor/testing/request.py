"""A request that the scripted model has received, and its refusal."""

import json
import re
from typing import Any, Literal

from attrs import frozen

Api = Literal["gemini", "chat", "responses"]
Item = dict[str, Any]

# Kept out of `text`, where their random letters could match what a test looks for.
_NOT_WORDS = {
    *("role", "type", "detail"),
    *("thoughtSignature", "extra_content", "encrypted_content", "signature"),
}


@frozen
class ModelRequest:
    path: str
    headers: dict[str, str]  # names in lower case
    body: dict[str, Any]

    @property
    def api(self) -> Api:
        if self.path.endswith("/responses"):
            return "responses"
        return "chat" if self.path.endswith("/chat/completions") else "gemini"

    @property
    def model(self) -> str:
        in_path = re.search(r"([^/]+):\w+$", self.path)
        return in_path[1] if in_path else str(self.body.get("model", ""))

    @property
    def history(self) -> list[Item]:
        """The conversation in the protocol's own form, without the system prompt."""
        body = self.body
        entries = body.get("contents") or body.get("messages") or body.get("input") or []
        if isinstance(entries, str):
            return [{"role": "user", "content": entries}]
        return [entry for entry in entries if entry.get("role") != "system"]

    @property
    def text(self) -> str:
        """Every string in `history`, in order, for simple assertions."""
        return "\n".join(_strings(self.history))

    @property
    def last(self) -> str:
        """The strings of the last entry in `history`: a prompt, or tools' results."""
        return "\n".join(_strings(self.history[-1:]))


class Refusal(Exception):
    """What the real service would answer instead of a reply."""

    def __init__(
        self, message: str, param: str | None = None, code: str | None = None, status: int = 400
    ) -> None:
        super().__init__(message)
        self.param = param
        self.code = code
        self.status = status


def _strings(value: object) -> list[str]:
    if isinstance(value, dict) and value.keys() == {"result"}:  # Gemini's need hold no string
        return [json.dumps(value, ensure_ascii=False, separators=(",", ":"))]
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key not in _NOT_WORDS]
    if isinstance(value, list):
        return [string for item in value for string in _strings(item)]
    return [value] if isinstance(value, str) else []
