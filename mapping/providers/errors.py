"""Providers' errors and unfinished replies, to our codes."""

import contextlib
import json
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

from turnfsm.fsm.causes import Failure
from turnfsm.fsm.events import ErrorCode, Usage
from turnfsm.mapping.text import well_formed

_words = partial(re.compile, flags=re.IGNORECASE)
_OVERFLOW = _words(
    r"input token count.{0,80}exceeds|input token count is \d+ but|context_length_exceeded"
    r"|exceed_context_size|max_tokens_exceeded|maximum context length|exceeded model token limit"
    r"|string_above_max_length.{0,80}(content|text|output|input)\)|context size has been exceeded"
    r"|request too large for.{0,200}tokens per min"  # no wait makes it fit
    r"|exceeds? the (available |model's )?context|exceeds? context limit|(prompt|input) is too long"
    r"|reduce the length of the messages|context length of only|context (the )?overflows"
    r"|(greater|larger|longer) than the (context|maximum model) length|maximum prompt length"
)
_FILTERED = _words(
    r"content_filter|content management policy|bio_policy|cyber_policy|policy_violation"
    r"|invalid_prompt|moderation"
)
_NO_QUOTA = _words(
    r"insufficient_quota|credit balance|insufficient (credits|balance)|hard_limit"
    r"|API usage limits|exceeded_current_quota|free-models-per-day"
)
_BAD_KEY = _words(r"API[ _]key[ _](not valid|invalid|expired)|(incorrect|invalid)[ _]API[ _]key")
# llama.cpp and Ollama refuse an attachment with a 500, which no retry would cure.
_UNREADABLE = _words(r"input is not supported|missing data required for image input")
# So they do when the model's chat template cannot take the tools or the history.
_BAD_TEMPLATE = _words(r"--jinja|Jinja Exception|roles must alternate|does not support tools")
_NO_SUCH_FIELD = _words(
    r"(unsupported|unknown|unrecognized|unexpected|extra)[ _](parameter|request argument|field)"
    r"|extra.(inputs|forbidden)|Unknown name|unsupported_value|property \S+ is unsupported"
    r"|argument not supported|not support parameters|Encrypted content is not supported"
    r"|enabled only for api version|\b(store|stream_options)\W+(is )?not (supported|allowed)"
)
_DELAY_IN_WORDS = _words(r"(?:try again in|retry (?:in|after)) (?:(\d+)m)?(\d+(?:\.\d+)?) ?(m?)s")
# A 400 that names one of these is about the account, the model, a setting or a tool's schema.
_NOT_THE_CONTENT = _words(
    r"FAILED_PRECONDITION|billing|location is not supported|unsupported_country|region"
    r"|does not support thinking|tool.?choice|tool_?config|tools(\[|\.\d)|data_residency"
    r"|function_?declarations|schema|generation_?config|thinking.?(level|budget|config)"
    r"|is not enabled for|does not support \W?(system|developer)"
    r"|model_not_found|(invalid|not a valid|unknown) model"
    # Or about what we send back of the model's own, which leaving out a prompt would not cure.
    r"|thought.?signature|reasoning_content|thinking.? block|encrypted.content|tool.call.id"
    r"|max_?(completion_|output_?)?tokens|temperature|top_?p\b|reasoning.effort|response_format"
    r"|stop_?sequences|\bseed\b|service_?tier"
)
_CONTENT_PARAMETERS = ("messages", "input", "prompt", "url")
_BY_STATUS = {
    401: ErrorCode.AUTHENTICATION_ERROR,
    402: ErrorCode.LIMIT_EXCEEDED,
    403: ErrorCode.AUTHENTICATION_ERROR,
    408: ErrorCode.TIMEOUT,
    429: ErrorCode.RATE_LIMIT_EXCEEDED,
    504: ErrorCode.TIMEOUT,
}
_REJECTIONS = (400, 413, 415, 422)
_LONGEST_MESSAGE = 10_000  # a gateway may send a whole page


class StaleConnection(Failure):
    """The server had closed a kept-alive connection. Asking again at once is no retry."""

    def __init__(self, message: str) -> None:
        super().__init__(ErrorCode.CONNECTION_ERROR, message)


class NoSuchField(Failure):
    """The server does not take one of the request's fields."""

    def __init__(self, message: str, parameter: str) -> None:
        super().__init__(ErrorCode.INVALID_REQUEST, message)
        self._subject = parameter or message

    def names(self, field: str) -> bool:
        return bool(re.search(rf"\b{field}\b", self._subject))


class NoQuota(Failure):
    """Waiting will not help, though another model may."""

    def __init__(self, message: str) -> None:
        super().__init__(ErrorCode.LIMIT_EXCEEDED, message)


class TooLarge(Failure):
    """In bytes, as a few photos can be."""

    def __init__(self, message: str) -> None:
        super().__init__(ErrorCode.INVALID_REQUEST, message, rejected=True)


def is_overflow(failure: Failure) -> bool:
    """Whether a shorter history might be taken."""
    return failure.code == ErrorCode.CONTEXT_LENGTH_EXCEEDED or isinstance(failure, TooLarge)


def from_response(status: int, headers: Mapping[str, str], body: str) -> Failure:
    try:
        error = _error_in(json.loads(body))
    except (ValueError, RecursionError):
        error = {"message": body or "(no body)"}
    return _classify(status, f"HTTP {status}: {_text_of(error)}", error, _delay_in(headers))


def in_stream(sent: object) -> Failure:
    """For an error that came after a status of 200."""
    error = _error_in(sent)
    message, kinds = _text_of(error), f"{error.get('code')} {error.get('type')}"
    status = None
    if re.match(r"[45]\d\d\b", kinds):
        status = int(kinds[:3])
    elif "rate_limit" in message:
        status = 429
    elif re.search("invalid_request|image|data_residency", kinds):
        status = 400
    return _classify(status, message, error, None)


def no_stream(text: str) -> Failure:
    """Some servers answer a wrong path with 200 and a page, and some send an error bare."""
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        sent = json.loads(text)
        if isinstance(error := (sent[0] if isinstance(sent, list) else sent)["error"], dict):
            return in_stream(error)
    message = f"The server's answer is no event stream. Check base_url. It said: {text:.300}"
    return Failure(ErrorCode.INVALID_REQUEST, message)


def blocked(why: str) -> Failure:
    return Failure(ErrorCode.CONTENT_BLOCKED, well_formed(why)[:_LONGEST_MESSAGE], rejected=True)


def truncated() -> Failure:
    return Failure(ErrorCode.LIMIT_EXCEEDED, "The reply reached max_tokens, yours or the model's.")


def context_full() -> Failure:
    """The prompt was taken, so it stays."""
    return Failure(ErrorCode.CONTEXT_LENGTH_EXCEEDED, "The reply filled the model's context.")


def ends_on_a_boundary(usage: Usage | None) -> bool:
    """Whether a call has used a round number of tokens, as the size of any context is."""
    return bool(usage and usage["total_tokens"] % 256 == 0)


def unfinished(reason: object) -> Failure:
    """For a reply that ended for a reason which says nothing of its content, or for none."""
    if reason:
        message = f"The provider left the reply unfinished: {reason!s:.300}."
        return Failure(ErrorCode.SERVER_ERROR, well_formed(message))
    return Failure(ErrorCode.CONNECTION_ERROR, "The model's stream ended before its reply did.")


def _classify(status: int | None, text: str, error: dict[str, Any], delay: float | None) -> Failure:
    message = well_formed(text[:_LONGEST_MESSAGE])
    details = str(error.get("details", ""))  # Google's; their shapes vary, and their words do not
    if _NO_QUOTA.search(message) or re.search(r"quotaId': '[^']*PerDay", details):
        return NoQuota(message)
    if stated := re.search(r"retryDelay': '(\d+(?:\.\d+)?)s", details):
        delay = float(stated[1])
    elif delay is None and (stated := _DELAY_IN_WORDS.search(message)):  # a stream has no headers
        delay = 60 * float(stated[1] or 0) + float(stated[2]) / (1000 if stated[3] else 1)
    if _OVERFLOW.search(message) and (status not in _BY_STATUS or "too large" in message):
        is_setting = re.search(r"max_(completion_)?tokens\W+ is too large", message)
        return Failure(ErrorCode.CONTEXT_LENGTH_EXCEEDED, message, rejected=not is_setting)
    if "tool_use_failed" in message:  # Groq's 400 for a malformed call of the model's own
        return Failure(ErrorCode.SERVER_ERROR, message)
    if status in _BY_STATUS and not (status == 403 and _FILTERED.search(message)):
        return Failure(_BY_STATUS[status], message, retry_after=delay)
    if _BAD_KEY.search(message):
        return Failure(ErrorCode.AUTHENTICATION_ERROR, message)
    if _BAD_TEMPLATE.search(message):
        return Failure(ErrorCode.INVALID_REQUEST, message)
    if status == 413 or "payload size exceeds" in message:
        return TooLarge(message)
    if _UNREADABLE.search(message):
        return Failure(ErrorCode.INVALID_REQUEST, message, rejected=True)
    parameter = str(error.get("param") or "")
    if _FILTERED.search(message) and (status or 0) < 500 and not parameter.startswith("tools"):
        return blocked(message)
    if status and status < 500:
        return _bad_request(status, message, parameter)
    return Failure(ErrorCode.SERVER_ERROR, message, retry_after=delay)


def _bad_request(status: int, message: str, parameter: str) -> Failure:
    names_content = parameter.startswith(_CONTENT_PARAMETERS)
    if _NO_SUCH_FIELD.search(message) and not names_content:
        return NoSuchField(message, parameter)
    is_content = names_content if parameter else not _NOT_THE_CONTENT.search(message)
    is_content &= not parameter.endswith(".role")
    rejected = is_content and status in _REJECTIONS
    return Failure(ErrorCode.INVALID_REQUEST, message, rejected=rejected)


def _error_in(sent: object) -> dict[str, Any]:
    """Of `{"error": {...}}`, `{"error": "text"}`, a list of either, or the bare error."""
    if isinstance(sent, list) and sent:
        sent = sent[0]
    if isinstance(sent, dict) and isinstance(sent.get("error"), str):
        return {**sent, "message": f"{sent['error']} {sent.get('message') or ''}".strip()}
    if isinstance(sent, dict):
        sent = sent.get("error") or sent
    return sent if isinstance(sent, dict) else {"message": sent}


def _text_of(error: dict[str, Any]) -> str:
    metadata = error.get("metadata")
    raw = metadata.get("raw") if isinstance(metadata, dict) else None  # OpenRouter's upstream error
    kinds = " ".join(
        str(error[key]) for key in ("code", "type", "status", "param") if error.get(key)
    )
    said = error.get("message") or error.get("detail") or error
    return " ".join(str(piece) for piece in (said, raw, kinds and f"({kinds})") if piece)


def _delay_in(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    with contextlib.suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0)
    return None
