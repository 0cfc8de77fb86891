"""Each error has its code, and costs the prompt only if the provider refused the content."""

import json

import pytest

from tests.providers.support import (
    CHAT,
    EVERY_API,
    GEMINI,
    OPENAI,
    fails,
    google_error,
    openai_error,
    quota_failure,
    retry_info,
    rows,
)
from turnfsm.executor.testing import HttpError

OVER_QUOTA = "You exceeded your current quota, please check your plan and billing details."
DAILY = quota_failure("GenerateRequestsPerDayPerProjectPerModel-FreeTier")
BY_MINUTE = quota_failure("GenerateRequestsPerMinutePerProjectPerModel-FreeTier")
UPSTREAM = {"raw": json.dumps({"error": {"message": "The upstream is down."}})}


def exhausted(*details):
    return google_error(429, "RESOURCE_EXHAUSTED", OVER_QUOTA, *details)


def in_a_list(error):
    return HttpError(error.status, body=[error.body])


PROMPT_STAYS = {
    "no quota": (OPENAI, openai_error(429, OVER_QUOTA, "insufficient_quota"), "limit_exceeded"),
    "daily quota": (GEMINI, exhausted(DAILY, retry_info("26s")), "limit_exceeded"),
    "daily quota in a list": (CHAT, in_a_list(exhausted(DAILY)), "limit_exceeded"),
    "minute's quota": (GEMINI, exhausted(BY_MINUTE), "rate_limit_exceeded"),
    "region": (
        GEMINI,
        google_error(400, "FAILED_PRECONDITION", "User location is not supported for the API use."),
        "invalid_request",
    ),
    "billing": (
        GEMINI,
        google_error(400, "FAILED_PRECONDITION", "The free tier is not available in your country."),
        "invalid_request",
    ),
    "key": (
        EVERY_API,
        HttpError(400, "API key not valid. Please pass a valid API key."),
        "authentication_error",
    ),
    "credit": (OPENAI, HttpError(400, "Your credit balance is too low."), "limit_exceeded"),
    "setting": (OPENAI, openai_error(400, "Too high.", param="verbosity"), "invalid_request"),
    "tool's schema": (
        OPENAI,
        openai_error(400, "Array is missing items.", param="tools[0].function.parameters"),
        "invalid_request",
    ),
    "declaration": (
        GEMINI,
        HttpError(400, "* tools[0].function_declarations[0].parameters.items: missing field."),
        "invalid_request",
    ),
    "no tools": (OPENAI, HttpError(400, "gemma:2b does not support tools"), "invalid_request"),
}


@pytest.mark.parametrize(("backend", "error", "code"), rows(PROMPT_STAYS))
async def test_an_error_that_is_not_about_the_prompt_keeps_it(executor, model, error, code):
    await fails(executor, model, error, code, prompt_stays=True)


OVERFLOWS = {
    "only the code": (OPENAI, openai_error(400, "No.", "context_length_exceeded", "input")),
    "Vertex": (
        GEMINI,
        HttpError(400, "The input token count is 1200000 but model only supports up to 1048576."),
    ),
    "Anthropic": (CHAT, HttpError(400, "prompt is too long: 210000 tokens > 200000 maximum")),
    "Groq": (OPENAI, HttpError(400, "Please reduce the length of the messages or completion.")),
    "LM Studio": (
        OPENAI,
        HttpError(400, body={"error": "The model is loaded with context length of only 4096."}),
    ),
}


@pytest.mark.parametrize(("backend", "error"), rows(OVERFLOWS))
async def test_a_prompt_that_overflows_is_left_out(executor, model, error):
    await fails(executor, model, error, "context_length_exceeded", prompt_stays=False)


@pytest.mark.parametrize("backend", OPENAI)
async def test_azures_filter(executor, model):
    error = openai_error(400, "The response was filtered.", "content_filter", "prompt")
    await fails(executor, model, error, "content_blocked", prompt_stays=False)


ODD_BODIES = {
    "a list": (CHAT, [{"error": {"code": 502, "message": "The upstream is down."}}]),
    "a string": (EVERY_API, {"error": "The upstream is down."}),
    "raw": (OPENAI, {"error": {"message": "Provider returned error", "metadata": UPSTREAM}}),
    "a page": (EVERY_API, b"<html>The upstream is down.</html>"),
}


@pytest.mark.parametrize(("backend", "body"), rows(ODD_BODIES))
async def test_an_errors_text_is_found_in_any_body(executor, model, body):
    error = HttpError(502, body=body)
    events = await fails(executor, model, error, "server_error", prompt_stays=True)
    assert "The upstream is down." in events.error.message
