"""The long tail of errors and endings, read without a server."""

import json
import time
from email.utils import formatdate

import pytest

from tests.providers.support import candidate, delta
from tests.support import frame
from turnfsm.fsm.causes import Failure
from turnfsm.mapping.providers.chat import Chat
from turnfsm.mapping.providers.errors import NoSuchField, from_response
from turnfsm.mapping.providers.gemini import Gemini
from turnfsm.mapping.providers.responses import Responses
from turnfsm.mapping.settings import AgentSpec, Extras


def failure(status, message, headers=None, **fields):
    body = json.dumps({"error": {"message": message, **fields}})
    return from_response(status, headers or {}, body)


def read(protocol, data, size=2**20):
    reader = protocol("model").reader(AgentSpec(None, "", (), Extras()))
    for start in range(0, len(data), size):
        reader.feed(data[start : start + size])
    reader.close()
    return reader.reply()


def verdict(protocol, raw):
    with pytest.raises(Failure) as caught:
        read(protocol, raw.data)
    return caught.value.code, caught.value.rejected


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
        (400, "This model's maximum context length is 8192 tokens."),
        (400, "Your input exceeds the context window of this model."),
        (400, "input length and `max_tokens` exceed context limit: 199759 + 8192 > 200000"),
        (400, "Input is too long for requested model."),
        (
            400,
            "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
        ),
        (400, "Invalid request: Your request exceeded model token limit: 262144"),
        (400, "This model's maximum prompt length is 131072 but the request contains 140000."),
        (400, "The number of tokens to keep from the prompt is greater than the context length"),
        (400, "Trying to keep the first 9000 tokens when context the overflows."),
        (400, "the request exceeds the available context size, try increasing it"),
        (500, "Context size has been exceeded."),
        (413, "Request too large for model `llama` in organization `o` on tokens per minute (TPM)"),
        (429, "Request too large for gpt-5 in organization o on tokens per min (TPM): Limit 30000"),
    ],
)
def test_an_overflow(status, message):
    found = failure(status, message)
    assert (found.code, found.rejected) == ("context_length_exceeded", True)


@pytest.mark.parametrize(
    ("param", "code", "rejected"),
    [
        ("messages[1].content", "context_length_exceeded", True),
        ("input[4].output", "context_length_exceeded", True),
        ("tools[0].function.description", "invalid_request", False),
        ("instructions", "invalid_request", False),
    ],
)
def test_a_string_that_is_too_long(param, code, rejected):
    found = failure(400, "String too long.", code="string_above_max_length", param=param)
    assert (found.code, found.rejected) == (code, rejected)


@pytest.mark.parametrize(
    ("status", "message", "code"),
    [
        (402, "Insufficient credits. Add more.", "limit_exceeded"),
        (400, "Billing hard limit has been reached (billing_hard_limit_reached)", "limit_exceeded"),
        (429, "Rate limit exceeded: free-models-per-day", "limit_exceeded"),
        (429, "Your account is suspended (exceeded_current_quota_error)", "limit_exceeded"),
        (429, "Rate limit reached for gpt-5 on tokens per min (TPM)", "rate_limit_exceeded"),
        (400, "API key expired. Please renew the API key.", "authentication_error"),
        (400, "Incorrect API key provided: sk-***", "authentication_error"),
        (403, "Country, region, or territory not supported", "authentication_error"),
        (400, "The model is not available in this region.", "invalid_request"),
        (400, "nonsense is not a valid model ID", "invalid_request"),
        (404, "The model `nonsense` does not exist", "invalid_request"),
        (400, "Thinking level MINIMAL is not supported for this model.", "invalid_request"),
        (400, "Invalid schema for function 'add': array schema missing items.", "invalid_request"),
        (400, '"auto" tool choice requires --enable-auto-tool-choice', "invalid_request"),
        (400, "This response_format type is unavailable now", "invalid_request"),
        (500, "tools param requires --jinja flag", "invalid_request"),
        (500, "Conversation roles must alternate user/assistant/...", "invalid_request"),
        (400, "Function call is missing a thought_signature.", "invalid_request"),
        (400, "Missing `reasoning_content` field in the assistant message", "invalid_request"),
        (400, "The encrypted content for item rs_1 could not be verified.", "invalid_request"),
        (400, "Tool call id was call_1 but must be a-z, A-Z, 0-9", "invalid_request"),
        (529, "Overloaded", "server_error"),
    ],
)
def test_an_error_that_spares_the_prompt(status, message, code):
    found = failure(status, message)
    assert (found.code, found.rejected) == (code, False)


@pytest.mark.parametrize(
    ("status", "message", "code"),
    [
        (400, "Request contains an invalid argument.", "invalid_request"),
        (400, "Unable to process input image. Please retry.", "invalid_request"),
        (400, "Unsupported MIME type: image/tiff", "invalid_request"),
        (400, "unknown variant `image_url`, expected `text`", "invalid_request"),
        (400, "The prompt triggered our content management policy.", "content_blocked"),
        (403, "This model requires moderation. Your input was flagged.", "content_blocked"),
    ],
)
def test_an_error_about_the_content(status, message, code):
    found = failure(status, message)
    assert (found.code, found.rejected) == (code, True)


@pytest.mark.parametrize(
    "message",
    [
        "Unrecognized request argument supplied: store",
        "Unknown parameter: 'store'.",
        "property 'store' is unsupported",
        'Bad request: json: unknown field "store"',
        'Invalid JSON payload received. Unknown name "store": Cannot find field.',
        "Argument not supported: store",
        "bedrock does not support parameters: ['store']",
        "Extra parameters ['store'] are not allowed when extra-parameters is not set",
        "store: Extra inputs are not permitted",
        {"detail": [{"type": "extra_forbidden", "loc": ["body", "store"]}]},
    ],
    ids=str,
)
def test_a_field_that_the_server_does_not_take(message):
    found = failure(400, message)
    assert isinstance(found, NoSuchField) and found.names("store") and not found.rejected


@pytest.mark.parametrize(
    ("headers", "message", "delay"),
    [
        ({"retry-after": "2.5"}, "", 2.5),
        ({"retry-after": "Sun, 06 Nov 1994 08:49:37 GMT"}, "", 0),
        ({"retry-after": "soon"}, "", None),
        ({"retry-after": "-1"}, "", None),
        ({"retry-after": "3"}, "Please try again in 9s.", 3),
        ({}, "Please try again in 1.5s.", 1.5),
        ({}, "Please try again in 250ms.", 0.25),
        ({}, "Please try again in 2m30s.", 150),
        ({}, "Please retry after 20 seconds.", 20),
        ({}, "Please try again in 5 minutes.", None),
    ],
    ids=str,
)
def test_a_stated_delay(headers, message, delay):
    assert failure(429, message, headers).retry_after == delay


def test_a_delay_as_a_date(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_000_000)
    assert failure(503, "", {"retry-after": formatdate(1_000_040, usegmt=True)}).retry_after == 40


@pytest.mark.parametrize("parts", [[], [{"text": "more"}]], ids=["no content", "content"])
@pytest.mark.parametrize(
    ("reason", "code", "rejected"),
    [
        *((r, "content_blocked", True) for r in ("SAFETY", "RECITATION", "BLOCKLIST", "SPII")),
        ("IMAGE_PROHIBITED_CONTENT", "content_blocked", True),
        ("ESCALATION", "content_blocked", True),
        ("MAX_TOKENS", "limit_exceeded", False),
        ("CONTINUATION", "limit_exceeded", False),
        ("PUP_LIMITED_DISABLED", "authentication_error", False),
        ("MISSING_THOUGHT_SIGNATURE", "invalid_request", False),
        ("UNEXPECTED_TOOL_CALL", "server_error", False),
        ("FINISH_REASON_UNSPECIFIED", "server_error", False),
    ],
)
def test_geminis_reasons(parts, reason, code, rejected):
    assert verdict(Gemini, candidate(*parts, finishReason=reason)) == (code, rejected)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("server_error", ("server_error", False)),
        ("rate_limit_exceeded", ("rate_limit_exceeded", False)),
        ("insufficient_quota", ("limit_exceeded", False)),
        ("data_residency_mismatch", ("invalid_request", False)),
        ("context_length_exceeded", ("context_length_exceeded", True)),
        ("invalid_prompt", ("content_blocked", True)),
        ("image_content_policy_violation", ("content_blocked", True)),
        ("failed_to_download_image", ("invalid_request", True)),
    ],
)
def test_the_codes_in_a_responses_stream(code, expected):
    error = {"code": code, "message": "No."}
    for event in (
        {"type": "response.failed", "response": {"error": error}},
        {"type": "error", **error},
        {"type": "error", "error": error},
    ):
        assert verdict(Responses, frame(event)) == expected


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize("size", [1, 2, 7, 100])
@pytest.mark.parametrize(
    ("protocol", "frames"),
    [
        (Gemini, [candidate({"text": "WORDS"}), candidate(finishReason="STOP")]),
        (Chat, [delta(content="WORDS"), frame({"choices": [{"finish_reason": "stop"}]})]),
        (
            Responses,
            [
                frame({"type": "response.output_text.delta", "delta": "WORDS"}),
                frame({"type": "response.completed", "response": {}}),
            ],
        ),
    ],
    ids=["gemini", "chat", "responses"],
)
def test_a_stream_reads_the_same_however_it_is_split(protocol, frames, size, newline):
    words = "wörld \u2028 🌍"
    data = b"".join(raw.data for raw in frames).replace(b"WORDS", words.encode())
    assert read(protocol, data.rstrip().replace(b"\n", newline), size).text == words
