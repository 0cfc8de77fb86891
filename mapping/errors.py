"""Providers' errors to our codes."""

import contextlib
import json
import re

from turnfsm.fsm.events import ErrorCode
from turnfsm.fsm.turn import Failure

_OVERFLOW = re.compile(
    r"input token count.*exceeds|context_length_exceeded|exceed_context_size|max_tokens_exceeded"
    r"|string_above_max_length|maximum context length|exceeds the (available )?context",
    re.IGNORECASE,
)
# Gemini answers a bad key with a plain 400.
_BAD_KEY = re.compile(r"API[ _]key[ _](not valid|invalid|expired)", re.IGNORECASE)
# llama.cpp and Ollama refuse an attachment with a 500, which no retry would cure.
_UNREADABLE = re.compile(r"input is not supported|missing data required for image input")
_ADDRESS = re.compile(r"https?://([^/\s]*@)?([^/\s:]+|\[[\w:.]+\])(?::(\d{1,5}))?(/|$)")
_BY_STATUS = {
    401: ErrorCode.AUTHENTICATION_ERROR,
    403: ErrorCode.AUTHENTICATION_ERROR,
    408: ErrorCode.TIMEOUT,
    429: ErrorCode.RATE_LIMIT_EXCEEDED,
    504: ErrorCode.TIMEOUT,
}
_REJECTIONS = (400, 413, 415, 422)
_LONGEST_MESSAGE = 10_000
BROKEN_OFF = ("error", "abort")  # finish reasons by which gateways and vLLM say that a reply failed


def invalid(message: str) -> Failure:
    return Failure(ErrorCode.INVALID_REQUEST, message)


def require_usable(api_key: object, base_url: object) -> None:
    key = "" if api_key is None else api_key
    if not (isinstance(key, str) and key.isascii() and key.strip().isprintable()):
        raise invalid("The API key must be one line of ASCII text.")
    address = _ADDRESS.match(str(base_url))
    if base_url and not (address and int(address[3] or 0) < 2**16):
        raise invalid("base_url must be an address such as http://host:8000/v1.")


def from_http(status: int | None, message: str) -> Failure:
    """`status` is None where the provider failed in mid-stream."""
    message = message[:_LONGEST_MESSAGE]  # a gateway may send a whole page
    if "insufficient_quota" in message:  # a 429 that waiting does not cure
        return Failure(ErrorCode.LIMIT_EXCEEDED, message)
    if status in _BY_STATUS:
        return Failure(_BY_STATUS[status], message)
    if _BAD_KEY.search(message):
        return Failure(ErrorCode.AUTHENTICATION_ERROR, message)
    if _OVERFLOW.search(message):
        return Failure(ErrorCode.CONTEXT_LENGTH_EXCEEDED, message, rejected=True)
    if _UNREADABLE.search(message):
        return Failure(ErrorCode.INVALID_REQUEST, message, rejected=True)
    if status and 400 <= status < 500:
        return Failure(ErrorCode.INVALID_REQUEST, message, rejected=status in _REJECTIONS)
    return Failure(ErrorCode.SERVER_ERROR, message)


def in_stream(error: object) -> Failure:
    """For an error object, in OpenAI's form, that came after a status of 200."""
    fields = error if isinstance(error, dict) else {"message": error}
    kinds = " ".join(str(fields[name]) for name in ("code", "type") if fields.get(name))
    message = f"{fields.get('message') or error} ({kinds})".removesuffix(" ()")
    if re.match(r"[45]\d\d\b", kinds):
        return from_http(int(kinds[:3]), message)
    if "rate_limit" in message:
        return from_http(429, message)
    return from_http(400 if re.search("invalid_(prompt|request)|image", kinds) else None, message)


def require_stream(line: str) -> None:
    """Some servers answer a wrong path with 200, and a page or a JSON object."""
    if line.startswith(("<", "{")):
        with contextlib.suppress(ValueError, KeyError):
            if isinstance(error := json.loads(line)["error"], dict):  # or send an error bare
                raise in_stream(error)
        raise invalid(
            f"The server's answer is no event stream. Check base_url. It said: {line:.300}"
        )


def unfinished(reason: str | None) -> Failure:
    """For a reply that ended with this reason, in either API's words, or with none."""
    if reason in ("length", "max_output_tokens"):
        return Failure(ErrorCode.LIMIT_EXCEEDED, "The reply reached its token limit (max_tokens).")
    if reason == "content_filter":
        return Failure(ErrorCode.CONTENT_BLOCKED, "A content filter stopped it.", rejected=True)
    if reason:
        return Failure(ErrorCode.SERVER_ERROR, f"The provider left the reply unfinished: {reason}.")
    return Failure(ErrorCode.CONNECTION_ERROR, "The model's stream ended before its reply did.")
