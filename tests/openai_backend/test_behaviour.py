import asyncio
import json
import os
import sys

import pytest

from tests.support import (
    ADD,
    assistant,
    frame,
    image,
    in_order,
    interrupt_on,
    next_request,
    start,
    turn,
    user,
)
from turnfsm.executor import ExecutorConfig, Limits
from turnfsm.executor.testing import (
    Call,
    Cut,
    Finish,
    Gate,
    HttpError,
    Raw,
    Spend,
    Thought,
)
from turnfsm.fsm import ToolCallComplete, ToolCallRequest

responses_only = pytest.mark.parametrize("backend", ["responses"])
chat_only = pytest.mark.parametrize("backend", ["chat"])


def delta(**fields):
    return frame({"choices": [{"index": 0, "delta": fields}]})


def extra(**settings):
    return ExecutorConfig(extra=settings)


async def echo(name, args):
    return args


async def test_calls_run_side_by_side_and_each_completes_as_it_finishes(executor, model):
    go = asyncio.Event()

    async def work(slow: bool):
        if slow:
            await go.wait()
        return slow

    async def each(event):
        if isinstance(event, ToolCallComplete):
            go.set()

    model.add([Call("work", {"slow": True}, "same"), Call("work", {"slow": False}, "same")], "ok")
    events = await turn(executor, "hi", [work], each=each)
    assert [done.result for done in events.of(ToolCallComplete)] == [False, True]
    first, second = model.requests[1].history[-2:]
    assert [item.get("output") or item["content"] for item in (first, second)] == ["true", "false"]
    assert len({item.get("call_id") or item["tool_call_id"] for item in (first, second)}) == 2


async def test_an_interrupt_leaves_no_call_unanswered(make, model):
    executor = make(tool_executor=echo)
    model.add([Call("add", {"a": 1}, "id-one"), Call("add", {"a": 2}, "id-two")])
    await turn(executor, "hi", [ADD], each=interrupt_on(executor, ToolCallRequest))
    text = (await next_request(executor, model)).text
    assert text.count("id-one") == text.count("id-two") == 2


async def test_settings_are_sent_only_when_set(make, model):
    executor = make(tool_executor=echo)
    plain = (await next_request(executor, model, tools=[ADD])).body
    assert not [key for key in plain if key.startswith(("max_", "parallel", "reasoning"))]
    tool = plain["tools"][0].get("function", plain["tools"][0])
    assert tool["parameters"] == ADD["parameters"] and not tool.get("strict")
    config = extra(parallel_tool_calls=False, reasoning_effort="xhigh")
    body = (await next_request(executor, model, tools=[ADD], config=config)).body
    assert body["parallel_tool_calls"] is False and "xhigh" in str(body)


async def test_stepwise_turns(make, model):
    executor, config = make(tool_executor=echo), extra(stepwise_internal_turns=True)
    model.add(Call("add", {"a": 1}), Call("add", {"a": 2}), "done")
    messages = [user("the task")]
    for calls_made, sent in enumerate([messages, messages, [*messages, user("new")]], 1):
        ending = (await turn(executor, sent, [ADD], None, config))[-1]
        assert (ending.continue_turn, len(model.requests)) == (calls_made < 3, calls_made)
    assert in_order(model.requests[-1].text, "the task", '{"a":1}', '{"a":2}', "new")


async def test_max_turns(make, model):
    model.otherwise = lambda request: Call("add", {"a": 1})
    events = await turn(make(tool_executor=echo), "hi", [ADD], None, extra(max_turns=2))
    assert (events.error.code, len(model.requests)) == ("limit_exceeded", 2)


async def test_an_empty_reply_is_tried_three_times_and_leaves_no_trace(executor, model):
    model.otherwise = lambda request: Spend(10, 0)
    assert (await turn(executor)).error.code == "empty_response"
    assert [len(request.history) for request in model.requests] == [1, 1, 1]


async def test_structured_output(executor, model):
    model.add(['{"n":', " 7}"], "not JSON")
    config = extra(response_schema={"type": "object", "properties": {"the_number": {}}})
    assert (await turn(executor, config=config))[-1].structured_output == {"n": 7}
    assert "the_number" in str(model.requests[0].body)
    assert (await turn(executor))[-1].structured_output is None


@responses_only
async def test_content_is_normalised_without_touching_the_hosts_data(executor, model):
    picture = {**image(), "detail": "low", "filename": "a.png"}
    linked = {"type": "input_file", "file_id": "file-1"}
    messages = [
        user("q"),
        assistant("a"),
        user([{"type": "text", "text": "t", "x": 1}, picture, {**linked, "filename": "a"}]),
    ]
    before = json.dumps(messages)
    assert (await next_request(executor, model, messages)).history == [
        {"role": "user", "content": "q"},
        {"type": "message", "role": "assistant", "content": "a"},
        user([{"type": "input_text", "text": "t"}, {**image(), "detail": "low"}, linked]),
    ]
    assert json.dumps(messages) == before


@responses_only
async def test_unstreamed_text_is_said_and_long_ids_are_not_sent_back(executor, model):
    content = [{"type": "output_text", "text": "all at once \ud800"}]
    output = [{"type": "message", "id": "i" * 65, "role": "assistant", "content": content}]
    model.add(
        [
            frame({"type": "response.completed", "response": {"id": "r", "output": output}}),
            Cut(True),
        ]
    )
    assert (await turn(executor)).response.startswith("all at once")
    text = (await next_request(executor, model)).text
    assert "all at once" in text and "i" * 65 not in text


@responses_only
async def test_a_call_that_the_last_event_leaves_out_still_runs(make, model):
    last = frame({"type": "response.completed", "response": {"id": "r", "output": []}})
    item = {"type": "function_call", "call_id": "c", "name": "add", "arguments": '{"a": 1}'}
    done = frame({"type": "response.output_item.done", "output_index": 0, "item": item})
    model.add([done, last, Cut(True)], "ok")
    assert (await turn(make(tool_executor=echo), "hi", [ADD])).completion.result == {"a": 1}


@chat_only
async def test_roles_alternate(executor, model):
    request = await next_request(executor, model, [user("one"), user("two")])
    assert request.history == [user("one\n\ntwo")]


@chat_only
async def test_list_valued_deltas_and_other_names_for_reasoning(executor, model):
    blocks = [{"type": "reasoning", "summary": []}, {"type": "text", "text": "in a block, "}]
    model.add([delta(reasoning="hm"), delta(content=blocks[:1]), delta(content=blocks), "plain"])
    events = await turn(executor)
    assert (events[0].delta, events.response) == ("hm", "in a block, plain")


@chat_only
async def test_arguments_that_are_not_json_go_back_to_the_model(make, model):
    call = {"index": 0, "id": "c", "function": {"name": "add", "arguments": '{"a": '}}
    model.add(delta(tool_calls=[call]), "sorry")
    assert (await turn(make(tool_executor=echo), "hi", [ADD])).statuses == ["error"]
    assert "no JSON object" in model.requests[1].last


async def test_blank_keep_alives_are_passed_over(executor, model):
    model.add(["a", Raw(b"data:\n\n"), Raw(b": ping\n\n"), "b"])
    assert (await turn(executor)).response == "ab"


async def test_a_stream_that_ends_early_is_no_success(make, model):
    model.add(["half", Cut(clean=True)])
    assert (await turn(make(limits=Limits(retries=0)))).error.code == "connection_error"


def failed(code):
    response = {"status": "failed", "output": [], "error": {"code": code, "message": "m"}}
    return frame({"type": "response.failed", "response": response})


@pytest.mark.parametrize(
    ("backend", "fault", "code"),
    [
        (
            "chat",
            frame({"error": {"type": "exceed_context_size_error"}}),
            "context_length_exceeded",
        ),
        ("chat", HttpError(400, "exceed_context_size_error"), "context_length_exceeded"),
        ("chat", frame({"error": {"message": "out of memory"}}), "server_error"),
        ("chat", HttpError(429, "insufficient_quota"), "limit_exceeded"),
        ("chat", delta(refusal="I will not"), "content_blocked"),
        ("responses", failed("context_length_exceeded"), "context_length_exceeded"),
        ("responses", failed("rate_limit_exceeded"), "rate_limit_exceeded"),
        ("responses", frame({"type": "error", "code": "x", "message": "m"}), "server_error"),
        ("responses", Raw(b"data: {nonsense\n\n"), "server_error"),
    ],
)
async def test_error_codes(make, model, fault, code):
    executor = make(limits=Limits(retries=0))
    model.add(fault)
    assert (await turn(executor)).error.code == code
    await next_request(executor, model)


async def test_a_rejection_spares_a_steer_that_was_never_sent(executor, model):
    gate = Gate()
    model.add([gate, HttpError(400)])
    running = start(executor, "poison")
    await gate.reached.wait()
    assert await executor.enqueue_session_message("s", "the steer")
    gate.open()
    await running
    text = (await next_request(executor, model)).text
    assert "the steer" in text and "poison" not in text


TRACED_HOST = """
import asyncio, sys
import agents
from tests.support import build, turn

class Spy(agents.TracingProcessor):
    on_trace_start = on_span_end = lambda self, item: print(type(item).__name__)
    on_trace_end = on_span_start = shutdown = force_flush = lambda *args, **kwargs: None

async def main(backend, url):
    agents.set_trace_processors([Spy()])
    for options in ({}, {"tracing": True}):
        async with build(backend, url, **options) as executor:
            with agents.trace("the host's own", disabled=bool(options)):
                print((await turn(executor)).response)

asyncio.run(main(*sys.argv[1:]))
"""


async def test_tracing_is_off_unless_the_host_turns_it_on(backend, model):
    model.add("off", "on")
    host = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", TRACED_HOST, backend, model.url),
        env={**os.environ, "OPENAI_AGENTS_DISABLE_TRACING": "0"},
        stdout=asyncio.subprocess.PIPE,
    )
    lines = (await host.communicate())[0].decode().split()
    assert lines == ["TraceImpl", "off", "TraceImpl", "SpanImpl", "on"]


async def test_a_call_by_an_illegal_name_can_be_sent_back(executor, model):
    model.add(Call("multi_tool_use.parallel"), "ok", HttpError(400))
    assert (await turn(executor)).completion.name == "multi_tool_use.parallel"
    assert '"name": "multi_tool_use_parallel_' in json.dumps(model.requests[-1].body)
    await turn(executor, "rejected")
    assert '"name": "multi_tool_use_parallel_' in json.dumps(
        (await next_request(executor, model)).body
    )


async def test_a_reply_cut_off_while_reasoning_is_billed(executor, model):
    model.add([Thought("hm"), Finish("MAX_TOKENS"), Spend(100, 50, cached=30, reasoning=50)])
    error = (await turn(executor)).error
    assert (error.code, *list(error.usage.values())[:5]) == ("limit_exceeded", 70, 30, 50, 50, 150)


async def test_a_cut_stream_and_then_an_empty_reply(make, model):
    executor = make(limits=Limits(first_backoff=0.01))
    model.add(["Hello", Cut()], [], "Hello world")
    assert (await turn(executor)).response == "Hello world"
    assert "Hello" not in model.requests[-1].text
    assert (await next_request(executor, model)).text.count("Hello") == 1


async def test_a_later_step_that_overflows_leaves_out_every_result(executor, model):
    async def fetch(size: int):
        return "x" * size

    transcript, stepwise = [user("fetch")], extra(stepwise_internal_turns=True)
    model.add([Call("fetch", {"size": 999}), Call("fetch", {"size": 1})], HttpError(400))
    assert (await turn(executor, transcript, [fetch], None, stepwise))[-1].continue_turn
    assert (await turn(executor, transcript, [fetch], None, stepwise)).error
    assert "xx" not in (await next_request(executor, model)).text
