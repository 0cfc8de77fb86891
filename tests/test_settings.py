"""Settings, typed output, budgets and fallbacks, on every protocol."""

import dataclasses
import json
import typing

import pydantic
import pytest

from tests.support import BACKENDS, in_order, next_request, turn
from turnfsm.executor import ExecutorConfig, Limits
from turnfsm.executor.testing import Call, Cut, HttpError, Spend
from turnfsm.fsm import ModelRetry


@pytest.fixture(params=[*BACKENDS, "antigravity-chat"])
def backend(request):
    return request.param


def lookup():
    return "the result"


@pytest.mark.parametrize("typed", [True, False])
async def test_sampling_settings_are_sent(executor, model, backend, typed):
    settings = {"temperature": 0, "top_p": 0.5, "service_tier": "flex"}
    settings |= {} if backend == "responses" else {"seed": 7, "stop": "END"}
    config = (
        ExecutorConfig(extra={"top_p": 1}, **settings) if typed else ExecutorConfig(extra=settings)
    )
    body = (await next_request(executor, model, config=config)).body
    if backend == "antigravity":
        sent = {"temperature": 0, "topP": 0.5, "seed": 7, "stopSequences": ["END"]}
        assert (body["generationConfig"], body["serviceTier"]) == (sent, "flex")
    else:
        assert {name: body[name] for name in settings} == settings | (
            {"stop": ["END"]} if "stop" in settings else {}
        )


async def test_extra_body_and_headers_go_with_every_request(executor, model, backend):
    extra = {"generationConfig": {"topK": 3}} if backend == "antigravity" else {"user": "ann"}
    config = ExecutorConfig(
        extra={"compaction_threshold": 1},
        extra_body=extra,
        extra_headers={"X-Team": "blue"},
        temperature=1,
    )
    for _ in range(2):
        last = await next_request(executor, model, config=config)
    assert [request.headers["x-team"] for request in model.requests] == ["blue"] * 3
    if backend == "antigravity":
        assert last.body["generationConfig"] == {"temperature": 1, "topK": 3}
    else:
        assert [request.body["user"] for request in model.requests] == ["ann"] * 3


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"temprature": 1}, "'temperature'"),
        ({"maxTokens": 1}, "'max_tokens'"),
        ({"topP": 1}, "'top_p'"),
        ({"temperature": "hot"}, "temperature"),
        ({"top_p": 2}, "top_p"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": {"type": "any"}}, "tool_choice"),
        ({"extra_body": {"stream": False}}, "stream"),
        ({"extra_body": {"n": float("nan")}}, "JSON"),
        ({"extra_headers": {"X-A": "a\r\nX-B: b"}}, "X-A"),
        ({"response_schema": "json"}, "response_schema"),
        ({"response_schema": int}, "object"),
    ],
    ids=str,
)
@pytest.mark.parametrize("backend", ["chat"])
async def test_a_bad_setting_is_named(executor, model, extra, cause):
    error = (await turn(executor, config=ExecutorConfig(extra=extra))).error
    assert error.code == "invalid_request" and cause in error.message and not model.requests


@pytest.mark.parametrize("backend", ["responses"])
@pytest.mark.parametrize("setting", [{"seed": 0}, {"stop": ["x"]}])
async def test_a_setting_that_the_api_lacks_is_refused(executor, setting):
    assert repr(*setting) in (await turn(executor, config=ExecutorConfig(**setting))).error.message


@pytest.mark.parametrize("backend", ["chat"])
async def test_a_hosts_own_keys_pass_and_a_lookalike_is_logged(executor, model, caplog):
    await next_request(executor, model, config=ExecutorConfig(extra={"team": 1, "top_k": 1}))
    assert "'top_k', which is not sent" in caplog.text and "team" not in caplog.text


FORCED = {
    "antigravity": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["lookup"]}},
    "responses": {"type": "function", "name": "lookup"},
}


async def test_a_forced_tool_is_forced_until_it_has_been_called(executor, model, backend):
    def choice(request):
        return request.body.get("tool_choice") or request.body.get("toolConfig")

    named = {"type": "function", "function": {"name": "lookup"}}
    model.otherwise = lambda request: Call("lookup") if choice(request) else "done"
    for given in ("lookup", named, "required"):
        events = await turn(executor, "hi", [lookup], None, ExecutorConfig(tool_choice=given))
        assert (events.statuses, events.response) == (["success"], "done")
    assert choice(model.requests[0]) == choice(model.requests[2]) == FORCED.get(backend, named)
    missing = await turn(executor, "hi", [lookup], None, ExecutorConfig(tool_choice="other"))
    assert "'other'" in missing.error.message


class Order(pydantic.BaseModel):
    size: int
    parts: list["Order"] = []


@dataclasses.dataclass
class Plain:
    size: int


class Keyed(typing.TypedDict):
    size: int


SCHEMA = {"type": "object", "properties": {"size": {"type": "integer"}}, "required": ["size"]}


def answer(backend, value):
    return Call("finish", value) if backend.startswith("antigravity") else json.dumps(value)


@pytest.mark.parametrize(
    ("schema", "expected"),
    [(Order, Order(size=7)), (Plain, Plain(7)), (Keyed, {"size": 7}), (SCHEMA, {"size": 7})],
    ids=["model", "dataclass", "TypedDict", "schema"],
)
async def test_output_that_does_not_fit_goes_back(executor, model, backend, schema, expected):
    model.add("Seven, I think.", answer(backend, {"size": "big"}), answer(backend, {"size": 7}))
    events = await turn(executor, config=ExecutorConfig(response_schema=schema))
    assert events[-1].structured_output == expected and len(events.of(ModelRetry)) == 2
    assert events.response == (None if backend.startswith("antigravity") else '{"size": 7}')
    assert '"size"' in json.dumps(model.requests[0].body)
    assert "Seven, I think." in model.requests[1].last and "size" in model.requests[2].last
    assert "does not fit" in model.requests[2].last
    await next_request(executor, model)


@pytest.mark.parametrize("bad", ["words", {"size": None}])
async def test_output_that_never_fits_fails_the_turn(make, model, backend, bad):
    executor = make(limits=Limits(output_retries=2))
    model.otherwise = lambda request: bad if bad == "words" else answer(backend, bad)
    error = (
        await turn(executor, "the question", config=ExecutorConfig(response_schema=Order))
    ).error
    assert (error.code, error.retryable, len(model.requests)) == ("invalid_output", False, 3)
    assert "the question" in (await next_request(executor, model)).text


async def test_a_token_budget_stops_the_next_call_but_not_an_answer(make, model):
    executor = make(limits=Limits(tokens=100))
    model.otherwise = lambda request: [Call("lookup"), Spend(50, 10)]
    events = await turn(executor, "hi", [lookup])
    assert (events.error.code, events.error.usage["total_tokens"]) == ("limit_exceeded", 120)
    assert "Limits.tokens" in events.error.message and events.statuses == ["success"]
    model.add(["a long answer", Spend(500, 500)])
    assert (await turn(executor)).response == "a long answer"


def model_of(request):
    return request.body.get("model") or request.path.rpartition("/")[2].partition(":")[0]


async def test_a_turn_goes_on_with_the_next_model_and_no_tool_runs_again(make, model):
    limits = Limits(retries=1, first_backoff=0.01)
    executor = make(model="a", fallback_models=["b", "c"], limits=limits)
    model.add(Call("lookup"), HttpError(503), ["Half", Cut()], HttpError(429, "insufficient_quota"))
    model.add("Whole.", "again")
    events = await turn(executor, "the question", [lookup])
    assert (events.statuses, events.response) == (["success"], "Whole.")
    assert events[-1].usage["model"] == "c" and "back to c" in events.of(ModelRetry)[-1].reason
    assert in_order(model.requests[-1].text, "the question", "the result")
    await turn(executor)
    assert "".join(map(model_of, model.requests)) == "aaabca"


async def test_a_refusal_does_not_fall_back_and_the_last_fault_stands(make, model):
    executor = make(model="a", fallback_models=["b"], limits=Limits(retries=0))
    model.add(HttpError(401), HttpError(503), HttpError(429))
    assert (await turn(executor)).error.code == "authentication_error"
    assert (await turn(executor)).error.code == "rate_limit_exceeded"
    assert "list" in (await turn(make(fallback_models="b"))).error.message


async def test_a_header_that_is_a_key_stays_out_of_errors(executor, model):
    model.add(HttpError(401, "Bad key sk-tenant-123 for blue"))
    headers = {"X-Authorization": "Bearer sk-tenant-123", "X-Team": "blue"}
    error = (await turn(executor, config=ExecutorConfig(extra_headers=headers))).error
    assert "Bad key [redacted] for blue" in error.message


@pytest.mark.parametrize("backend", ["antigravity"])
async def test_vertex_takes_its_tier_as_a_header(make, model):
    sent = await next_request(make(vertex=True), model, config=ExecutorConfig(service_tier="flex"))
    assert sent.headers["x-vertex-ai-llm-shared-request-type"] == "flex"
    assert "serviceTier" not in sent.body


@pytest.mark.parametrize("backend", ["antigravity"])
async def test_finish_neither_satisfies_a_forced_choice_nor_outruns_a_failure(executor, model):
    model.add(Call("lookup"), [Call("lookup", {"bad": 1}), Call("finish", {"size": 1})])
    model.add([Call("lookup"), Call("finish", {"size": 2})])
    config = ExecutorConfig(response_schema=Plain, tool_choice="required")
    assert (await turn(executor, "hi", [lookup], None, config))[-1].structured_output == Plain(2)
    assert ["finish" in str(r.body["tools"]) for r in model.requests] == [False, True, True]
