"""What the harness leaves out of a Chat Completions request, and overlooks in the reply."""

import re
from typing import Any

import msgspec

from turnfsm.fsm.events import ErrorCode
from turnfsm.fsm.turn import Failure
from turnfsm.mapping.errors import in_stream
from turnfsm.mapping.settings import Settings

END_OF_STREAM = re.compile(rb"data: ?\[DONE]")


class _Choice(msgspec.Struct):
    finish_reason: str | None = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None
    error: Any = None


def amended(request: bytes, settings: Settings) -> bytes:
    body: dict[str, Any] = msgspec.json.decode(request, type=dict[str, msgspec.Raw])
    body.pop("max_completion_tokens", None)  # the harness's 65,535 would beat the server's limit
    if "tools" not in body:
        body.pop("tool_choice", None)
    own = {"max_tokens": settings.max_tokens, "reasoning_effort": settings.reasoning_effort}
    return msgspec.json.encode(body | {name: value for name, value in own.items() if value})


def finishes_reply(line: bytes) -> bool:
    """Raises `Failure` for a line of the stream that reports an error, or is garbled."""
    data = line.removeprefix(b"data:").strip() if line.startswith(b"data:") else b""
    if not data:
        return False
    try:
        chunk = msgspec.json.decode(data, type=_Chunk)
    except ValueError as error:
        raise Failure(ErrorCode.SERVER_ERROR, f"The model's stream is garbled: {error}") from None
    if chunk.error:
        raise in_stream(str(chunk.error))
    return any(choice.finish_reason for choice in chunk.choices or ())
