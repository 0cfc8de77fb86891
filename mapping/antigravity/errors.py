"""The harness's errors to our codes."""

import re

from turnfsm.fsm.events import ErrorCode
from turnfsm.fsm.turn import Failure
from turnfsm.mapping.errors import from_http

_NETWORK = 2  # the harness's `http_code` for a request that got no answer
_STATUS = re.compile(r"Error ([45]\d\d)\b")
_REJECTIONS = (
    ErrorCode.CONTENT_BLOCKED,
    ErrorCode.INVALID_REQUEST,
    ErrorCode.CONTEXT_LENGTH_EXCEEDED,
)
_BY_TEXT = [
    (r"model output error.*(safety|recitation|blocked|prohibited)", ErrorCode.CONTENT_BLOCKED),
    (r"agent max token limit error", ErrorCode.CONTEXT_LENGTH_EXCEEDED),
    (r"max (tokens|output token) limit", ErrorCode.LIMIT_EXCEEDED),
    (r"credentials|oauth2|auth: ", ErrorCode.AUTHENTICATION_ERROR),
    (r"MCP load failed", ErrorCode.BACKEND_UNAVAILABLE),
    (r"unsupported MIME type", ErrorCode.INVALID_REQUEST),
    (r"model unreachable|dial tcp|connection re|unexpected EOF|tls: ", ErrorCode.CONNECTION_ERROR),
]


def classify(message: str, http_code: int) -> Failure:
    if stated := _STATUS.search(message):
        return from_http(int(stated[1]), message)
    if http_code >= 400:
        return from_http(http_code, message)
    for pattern, code in _BY_TEXT:
        if re.search(pattern, message, re.IGNORECASE):
            rejected = code in _REJECTIONS
            return Failure(code, message, rejected=rejected)
    if http_code == _NETWORK:
        return Failure(ErrorCode.CONNECTION_ERROR, message)
    return from_http(None, message)
