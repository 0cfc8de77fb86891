"""What the harness leaves out of a Chat Completions request, and overlooks in the reply."""

from typing import Any

import msgspec

from turnfsm.fsm.events import ErrorCode
from turnfsm.fsm.turn import Failure
from turnfsm.mapping.errors import BROKEN_OFF, in_stream, require_stream, unfinished
from turnfsm.mapping.settings import Settings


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


def data_of(line: bytes) -> bytes:
    """Empty for a line of the stream that holds no chunk."""
    require_stream(line.decode(errors="replace"))
    field, _, data = line.partition(b":")
    if field == b"error":  # older llama.cpp servers
        return b'{"error":%s}' % data
    return data.strip() if field == b"data" else b""


def finishes_reply(data: bytes) -> bool:
    """Raises `Failure` for a chunk that reports an error, or is garbled."""
    try:
        chunk = msgspec.json.decode(data, type=_Chunk)
    except ValueError as error:
        raise Failure(ErrorCode.SERVER_ERROR, f"The model's stream is garbled: {error}") from None
    if chunk.error:
        raise in_stream(chunk.error)
    reason = chunk.choices[0].finish_reason if chunk.choices else None
    if reason in BROKEN_OFF:
        raise unfinished(reason)
    return bool(reason)
