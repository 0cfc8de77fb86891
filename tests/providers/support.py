"""What the tests of providers' behaviour share."""

import pytest

from tests.support import frame, next_request, turn
from turnfsm.executor import ExecutorConfig
from turnfsm.executor.testing import HttpError
from turnfsm.fsm import ModelRetry

GEMINI = ["antigravity"]
CHAT = ["antigravity-chat", "chat"]
RESPONSES = ["responses"]
OPENAI = [*CHAT, *RESPONSES]
EVERY_API = [*GEMINI, *OPENAI]

RETRIES = 2
_RETRYABLE = ("server_error", "connection_error", "rate_limit_exceeded")


def on(backends):
    return pytest.mark.parametrize("backend", backends)


def rows(table):
    """Of `{name: (back ends, *values)}`."""
    return [
        pytest.param(backend, *values, id=f"{name}-{backend}")
        for name, (backends, *values) in table.items()
        for backend in backends
    ]


def config(model=None, **extra):
    return ExecutorConfig(model, extra)


def openai_error(status, message, code=None, param=None, **options):
    error = {"message": message, "type": "invalid_request_error", "param": param, "code": code}
    return HttpError(status, body={"error": error}, **options)


def google_error(code, status, message, *details):
    error = {"code": code, "message": message, "status": status, "details": details}
    return HttpError(code, body={"error": error})


def retry_info(delay):
    return {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}


def quota_failure(quota):
    kind = "type.googleapis.com/google.rpc.QuotaFailure"
    return {"@type": kind, "violations": [{"quotaId": quota}]}


def candidate(*parts, **fields):
    content = {"content": {"role": "model", "parts": parts}} if parts else {}
    return frame({"candidates": [{**content, **fields}]})


def delta(**fields):
    return frame({"choices": [{"index": 0, "delta": fields}]})


async def fails(executor, model, reply, code, *, prompt_stays, **options):
    """Runs a turn whose every request gets `reply`, checks all that follows, and returns it."""
    model.otherwise = lambda request: reply
    events = await turn(executor, "the question", **options)
    retries = RETRIES if code in _RETRYABLE else 0
    assert (events.error.code, events.error.retryable) == (code, code in _RETRYABLE)
    assert (len(model.requests), len(events.of(ModelRetry))) == (1 + retries, retries)
    prompt = (await executor.history("s"))[0]
    assert prompt["content"] == "the question"
    assert prompt.get("metadata", {}).get("left_out") == (None if prompt_stays else "rejected")
    assert ("the question" in (await next_request(executor, model)).text) == prompt_stays
    return events
