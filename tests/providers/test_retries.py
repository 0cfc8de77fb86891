"""The one retry policy, and what is asked again without the host's hearing of it."""

import asyncio

import pytest

from tests.providers.support import (
    CHAT,
    EVERY_API,
    GEMINI,
    OPENAI,
    RESPONSES,
    config,
    fails,
    google_error,
    on,
    openai_error,
    retry_info,
    rows,
)
from tests.support import next_request, start, turn
from turnfsm.executor import Limits
from turnfsm.executor.testing import Gate, HangUp, HttpError
from turnfsm.fsm import ModelRetry

UNSEEN = ["TextChunk", "TurnComplete"]
STATED_DELAYS = {
    "seconds": (EVERY_API, HttpError(429, headers={"Retry-After": "47"})),
    "milliseconds": (
        OPENAI,
        HttpError(503, headers={"retry-after-ms": "47000", "Retry-After": "1"}),
    ),
    "RetryInfo": (GEMINI, google_error(429, "RESOURCE_EXHAUSTED", "Wait.", retry_info("47s"))),
}


@pytest.mark.parametrize(("backend", "error"), rows(STATED_DELAYS))
async def test_a_stated_delay_is_waited_for_and_is_not_silence(make, model, waits, error):
    model.add(error, "answer")
    events = await turn(make(limits=Limits(model_silence=30)))
    assert (events.kinds, len(model.requests)) == (["ModelRetry", *UNSEEN], 2)
    (waited,) = waits
    assert 47 <= waited <= 52


@pytest.mark.parametrize(("backend", "error"), rows(STATED_DELAYS))
async def test_a_delay_past_the_ceiling_fails_at_once_and_is_given(make, model, waits, error):
    executor = make(limits=Limits(longest_retry_delay=46))
    model.add(error)
    ending = (await turn(executor, "the question")).error
    assert (ending.retryable, len(model.requests), waits) == (True, 1, [])
    assert "47 s" in ending.message
    assert "the question" in (await next_request(executor, model)).text


async def test_with_no_stated_delay_the_backoff_doubles(make, model, waits):
    model.otherwise = lambda request: HttpError(503)
    events = await turn(make(limits=Limits(retries=3, first_backoff=10, model_silence=30)))
    assert (events.error.code, len(model.requests)) == ("server_error", 4)
    assert waits == pytest.approx([10, 20, 40], rel=0.25)


async def test_a_kept_alive_connection_that_the_server_closed_is_unseen(make, model):
    executor = make(limits=Limits(retries=0))
    model.add("one", HangUp(), "two")
    await turn(executor)
    assert ((await turn(executor)).kinds, len(model.requests)) == (UNSEEN, 3)


async def test_a_server_that_always_hangs_up_is_not_asked_for_ever(make, model):
    model.otherwise = lambda request: HangUp()
    events = await turn(make(limits=Limits(retries=1, first_backoff=0.001)))
    assert (events.error.code, len(events.of(ModelRetry))) == ("connection_error", 1)
    assert len(model.requests) == 4


def has(body, field):
    outer, _, inner = field.partition(".")
    return inner in body.get(outer, ()) if inner else outer in body


def unknown(field):
    return HttpError(400, f"Unrecognized request argument supplied: {field}")


UNVERIFIED = "Your organization must be verified to generate reasoning summaries."
REFUSED_FIELDS = {
    "store": (OPENAI, "store", unknown("store")),
    "stream_options": (CHAT, "stream_options", unknown("stream_options")),
    "summary": (
        RESPONSES,
        "reasoning.summary",
        openai_error(400, UNVERIFIED, "unsupported_value", "reasoning.summary"),
    ),
    "include": (
        RESPONSES,
        "include",
        openai_error(400, "Encrypted content is not supported with this model.", param="include"),
    ),
}


@pytest.mark.parametrize(("backend", "field", "error"), rows(REFUSED_FIELDS))
async def test_a_refused_field_of_our_own_is_dropped_unseen(executor, model, field, error):
    model.otherwise = lambda request: error if has(request.body, field) else "answer"
    for _ in range(2):
        assert (await turn(executor, config=config(reasoning_effort="low"))).kinds == UNSEEN
    assert [has(request.body, field) for request in model.requests] == [True, False, False]


@on(CHAT)
@pytest.mark.parametrize(
    ("name", "refused", "taken"),
    [
        ("local", "max_tokens", "max_completion_tokens"),
        ("openai/gpt-5", "max_completion_tokens", "max_tokens"),
    ],
)
async def test_a_refused_limit_goes_under_its_other_name(executor, model, name, refused, taken):
    model.otherwise = lambda request: unknown(refused) if refused in request.body else "answer"
    assert (await turn(executor, config=config(name, max_tokens=99))).kinds == UNSEEN
    assert [request.body.get(taken) for request in model.requests] == [None, 99]


@on(CHAT)
async def test_turns_that_are_refused_together_all_ask_again(executor, model):
    gates = [Gate(), Gate()]
    model.add(*([gate, unknown("store")] for gate in gates), "one", "two")
    turns = [start(executor, session_id=key) for key in "ab"]
    for gate in gates:
        await gate.reached.wait()
    for gate in gates:
        gate.open()
    assert [events.kinds for events in await asyncio.gather(*turns)] == [UNSEEN, UNSEEN]


@on(OPENAI)
async def test_a_refused_field_of_the_hosts_is_an_error(executor, model):
    asked = config(store=True)
    await fails(
        executor, model, unknown("store"), "invalid_request", prompt_stays=True, config=asked
    )


@on(OPENAI)
@pytest.mark.parametrize(("code", "param"), [(None, None), ("unknown_parameter", "top_k")])
async def test_an_error_that_only_mentions_a_field_changes_nothing(executor, model, code, param):
    words = "The summary of a store must include max_completion_tokens."
    asked = config("gpt-5", reasoning_effort="low", max_tokens=99)
    model.add(openai_error(400, words, code, param))
    assert words in (await turn(executor, config=asked)).error.message
    await next_request(executor, model, config=asked)
    before, after = model.requests
    assert before.body.keys() == after.body.keys()
    assert before.body.get("reasoning") == after.body.get("reasoning")


@on(CHAT)
async def test_a_limit_that_is_too_large_does_not_change_its_name(executor, model):
    error = openai_error(400, "Too large.", "invalid_value", "max_completion_tokens")
    asked = config("gpt-5", max_tokens=10**9)
    await fails(executor, model, error, "invalid_request", prompt_stays=True, config=asked)
    request = await next_request(executor, model, config=config("gpt-5", max_tokens=99))
    assert request.body["max_completion_tokens"] == 99
