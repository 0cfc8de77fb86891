"""The errors of `openai` and `agents` to our codes."""

import agents
import openai

from turnfsm.fsm.events import ErrorCode
from turnfsm.fsm.turn import Failure
from turnfsm.mapping.errors import from_http
from turnfsm.mapping.text import describe


def classify(error: Exception) -> Failure:
    match error:
        case Failure():
            return error
        case _ if isinstance(error.__cause__, Failure):  # our own, from a credential callback
            return error.__cause__
        case openai.APITimeoutError():
            return Failure(ErrorCode.TIMEOUT, describe(error))
        case openai.APIConnectionError():
            message = f"{describe(error.__cause__ or error)} ({error.request.url.host})"
            return Failure(ErrorCode.CONNECTION_ERROR, message)
        case openai.APIStatusError():
            return from_http(error.status_code, error.message)
        case openai.APIError():
            return in_stream(f"{error.message} ({error.body})")
        case agents.UserError():  # the SDK cannot put some item into this API's form
            return Failure(ErrorCode.INVALID_REQUEST, describe(error), rejected=True)
    return from_http(None, describe(error))


def in_stream(message: str) -> Failure:
    return from_http(429 if "rate_limit" in message else None, message)


def unfinished(reason: str | None) -> Failure:
    """For a reply that ended with this reason, in either API's words, or with none."""
    if reason in ("length", "max_output_tokens"):
        return Failure(ErrorCode.LIMIT_EXCEEDED, "The reply reached its token limit (max_tokens).")
    if reason == "content_filter":
        return Failure(ErrorCode.CONTENT_BLOCKED, "A content filter stopped it.", rejected=True)
    if reason:
        return Failure(ErrorCode.SERVER_ERROR, f"The provider left the reply unfinished: {reason}.")
    return Failure(ErrorCode.CONNECTION_ERROR, "The model's stream ended before its reply did.")
