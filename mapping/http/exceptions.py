"""Codes for what a host's own executor raises. Ours raise nothing."""

import sys
from collections.abc import Iterator

from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import RETRYABLE, ErrorCode

_PROVIDERS, _HTTPX = ("openai", "anthropic"), ("httpx", "httpx2")
_BY_CLASS = [
    (_PROVIDERS, "RateLimitError", ErrorCode.RATE_LIMIT_EXCEEDED),
    (_PROVIDERS, "APITimeoutError", ErrorCode.TIMEOUT),
    (_HTTPX, "TimeoutException", ErrorCode.TIMEOUT),
    (_PROVIDERS, "APIConnectionError", ErrorCode.CONNECTION_ERROR),
    (_HTTPX, "NetworkError", ErrorCode.CONNECTION_ERROR),
    (_HTTPX, "RemoteProtocolError", ErrorCode.CONNECTION_ERROR),
    (_PROVIDERS, "InternalServerError", ErrorCode.SERVER_ERROR),
]
_OVERFLOW = ("context_length_exceeded", "max_tokens_exceeded", "string_above_max_length")


def code_of(error: BaseException) -> tuple[str, bool]:
    """The code, and whether it is retryable."""
    code = _known_code(error)
    return (code.value if code else type(error).__name__), code in RETRYABLE


def _known_code(error: BaseException) -> ErrorCode | None:
    if isinstance(error, Failure):
        return error.code
    for modules, name, code in _BY_CLASS:
        # A library that was never imported cannot have raised.
        if any(isinstance(error, getattr(sys.modules.get(m), name, ())) for m in modules):
            return code
    if any(code in _OVERFLOW for link in _chain(error) for code in _stated_codes(link)):
        return ErrorCode.CONTEXT_LENGTH_EXCEEDED
    return None


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen, pending = set(), [error]
    while pending:
        if id(link := pending.pop()) not in seen:
            seen.add(id(link))
            yield link
            pending += filter(None, [link.__cause__, link.__context__])


def _stated_codes(error: BaseException) -> Iterator[object]:
    yield getattr(error, "code", None)
    if isinstance(body := getattr(error, "body", None), dict):
        yield body.get("code")
        if isinstance(inner := body.get("error"), dict):
            yield inner.get("code")
