import asyncio
import datetime
import json
import threading

import pydantic
import pytest

from tests.support import ADD, Blocker, in_order, next_request, turn
from turnfsm.executor import Limits, current_call
from turnfsm.executor.testing import Call
from turnfsm.fsm import ToolCallComplete, ToolCallRequest


async def echo(name, args):
    return args


async def test_a_spec_runs_on_the_tool_executor_and_the_model_sees_its_schema(make, model):
    result, seen = {"sum": 3}, []

    async def run(name, args):
        seen.append((name, args, current_call()))
        return result

    model.add(["Adding. ", Call("add", {"a": 1, "b": 2})], "Three.")
    events = await turn(make(tool_executor=echo), "hi", [ADD], tool_executor=run)
    assert events.kinds == [
        "TextChunk",
        "ToolCallRequest",
        "ToolCallComplete",
        "TextChunk",
        "TurnComplete",
    ]
    done = events.completion
    assert done.result is result
    assert (done.status, done.error, done.metadata["via"]) == ("success", None, "hook")
    ((name, args, current),) = seen
    assert (name, args) == ("add", {"a": 1, "b": 2})
    assert (type(args["a"]), type(args["b"])) == (int, float)
    assert (current.session_id, current.call_id) == ("s", done.metadata["call_id"])
    declared = json.dumps(model.requests[0].body["tools"])
    assert "Adds two numbers." in declared and '"description": "first"' in declared
    assert '"sum":3' in model.requests[1].last.replace(" ", "")


class Point(pydantic.BaseModel):
    x: int


async def test_a_plain_function_gets_typed_arguments_off_the_loop(executor, model):
    def plot(point: Point, /, day: datetime.date, *, scale: float = 2.0):
        """Plots a point."""
        off_loop = threading.current_thread() is not threading.main_thread()
        return [point, day, scale, off_loop, current_call().session_id]

    model.add(Call("plot", {"point": {"x": 1}, "day": "2020-01-02"}), "ok")
    events = await turn(executor, "hi", [plot])
    assert events.completion.result == [Point(x=1), datetime.date(2020, 1, 2), 2.0, True, "s"]
    assert "Plots a point." in str(model.requests[0].body["tools"])
    assert "2020-01-02" in model.requests[1].last


async def test_any_argument_name_or_value_works(executor, model):
    async def odd(self: int, fn: str, tool_name: str, schema: str, _id: int, **rest):
        return [self, fn, tool_name, schema, _id, rest]

    rest = {"path": "http://[x", "file_path": "file:///a%20b", "function": 1, "args": None}
    args = {"self": 1, "fn": "f", "tool_name": "t", "schema": "s", "_id": 2, **rest}
    model.add(Call("odd", args), "ok")
    events = await turn(executor, "hi", [odd])
    assert events[0].args == args
    assert events.completion.result == [1, "f", "t", "s", 2, rest]


async def test_a_call_with_no_arguments_at_all(make, model):
    model.add(Call("ping", None), "ok")
    events = await turn(make(tool_executor=echo), "hi", [{"name": "ping"}])
    assert (events.completion.status, events.completion.result) == ("success", {})


@pytest.mark.parametrize("args", [{"a": "one"}, {"a": 1.5}, {}])
async def test_bad_arguments_go_back_to_the_model_and_the_tool_does_not_run(make, model, args):
    ran = []

    async def run(name, args):
        ran.append(args)

    model.add(Call("add", args), "sorry")
    events = await turn(make(tool_executor=run), "hi", [ADD])
    assert (events.completion.status, ran, events.response) == ("error", [], "sorry")
    assert "Invalid arguments" in model.requests[1].last


@pytest.mark.parametrize(
    "error", [ValueError("bad"), ValueError(), asyncio.CancelledError(), SystemExit(2)], ids=repr
)
@pytest.mark.parametrize("kind", ["async", "sync"])
async def test_a_tool_that_raises_fails_alone(executor, model, error, kind):
    def sync():
        raise error

    async def not_sync():
        raise error

    tool = sync if kind == "sync" else not_sync
    model.add(Call(tool.__name__), "ok")
    events = await turn(executor, "hi", [tool])
    assert (events.completion.status, events.response) == ("error", "ok")
    assert type(error).__name__ in events.completion.error
    assert events.completion.error in model.requests[1].last


@pytest.mark.parametrize(
    ("result", "status", "error"),
    [
        ({"error": None, "rows": ["kept"]}, "success", None),
        ({"log": {"error": "deep"}, "rows": ["kept"]}, "success", None),
        ({"error": "no luck", "rows": ["kept"]}, "error", "no luck"),
        ({"blocked": True, "reason": "kept out"}, "blocked", "kept out"),
        ({"cancelled": True, "order": "kept"}, "success", None),
        ("kept \ud800", "success", None),
        ({"kept", float("nan")}, "success", None),
    ],
    ids=range(7),
)
async def test_results_are_classified_and_reach_the_model_whole(
    executor, model, result, status, error
):
    async def fetch():
        return result

    model.add(Call("fetch"), "ok")
    done = (await turn(executor, "hi", [fetch])).completion
    assert (done.status, done.error) == (status, error)
    assert done.result is result
    assert "kept" in model.requests[1].last
    assert status != "success" or "failed" not in model.requests[1].last
    await next_request(executor, model)


async def test_ids_are_ours_when_the_model_reuses_or_omits_its_own(make, model):
    executor, ids = make(tool_executor=echo), []
    for first in (1, 4):
        model.add(Call("add", {"a": first}, "same"), Call("add", {"a": first + 1}, "same"))
        model.add(Call("add", {"a": first + 2}), "ok")
        events = await turn(executor, "hi", [ADD])
        assert [d.result["a"] - first for d in events.of(ToolCallComplete)] == [0, 1, 2]
        ids += [request.metadata["call_id"] for request in events.of(ToolCallRequest)]
    assert len(set(ids)) == 6


async def test_no_tool_starts_before_a_slow_reader_asks_for_more(executor, model):
    log = []

    async def work(n: int):
        log.append(f"ran {n}")
        return n

    async def each(event):
        if isinstance(event, ToolCallRequest):
            await asyncio.sleep(0.1)
            log.append(f"took {event.args['n']}")

    model.add([Call("work", {"n": n}) for n in range(3)], "ok")
    events = await turn(executor, "hi", [work], each=each)
    assert all(in_order(str(log), f"took {n}", f"ran {n}") for n in range(3))
    asked = {r.metadata["call_id"]: r.args["n"] for r in events.of(ToolCallRequest)}
    assert {d.metadata["call_id"]: d.result for d in events.of(ToolCallComplete)} == asked


async def test_an_unknown_tool_is_not_fatal(make, model):
    model.add(Call("nonsense"), "sorry")
    assert (await turn(make(tool_executor=echo), "hi", [ADD])).response == "sorry"
    assert "nonsense" in model.requests[1].text


async def test_a_timeout_fails_that_call_alone(make, model):
    blocker = Blocker()
    model.add([Call("block"), Call("add", {"a": 1})], "ok")
    executor = make(tool_executor=echo, limits=Limits(tool=1))
    events = await turn(executor, "hi", [blocker.block, ADD])
    done = {event.name: event for event in events.of(ToolCallComplete)}
    assert (done["block"].status, done["add"].status, events.response) == ("error", "success", "ok")
    assert "timed out" in done["block"].error and blocker.cancelled.is_set()


async def test_a_result_over_the_limit_or_with_a_cycle_fails_that_call(make, model):
    cycle = []
    cycle.append(cycle)

    async def fetch(big: bool):
        return "x" * 2000 if big else cycle

    model.add(Call("fetch", {"big": True}), Call("fetch", {"big": False}), "ok")
    events = await turn(make(limits=Limits(tool_result_size=1000)), "hi", [fetch])
    too_big, circular = events.of(ToolCallComplete)
    assert "tool_result_size" in too_big.error and "JSON" in circular.error


async def test_a_tool_can_run_a_turn_in_another_session_but_not_in_its_own(executor, model):
    async def delegate(key: str):
        return type((await turn(executor, "inner", session_id=key))[-1]).__name__

    model.add(Call("delegate", {"key": "s"}), Call("delegate", {"key": "t"}), "inner reply", "ok")
    events = await turn(executor, "hi", [delegate])
    assert [done.result for done in events.of(ToolCallComplete)] == [
        "ExecutorError",
        "TurnComplete",
    ]


@pytest.mark.parametrize("number", [2**60 + 1, 7**400], ids=["long", "huge"])
async def test_large_integers_in_a_result_reach_the_model_exactly(executor, model, number):
    async def fetch():
        return {"id": number}

    model.add(Call("fetch"), "ok")
    await turn(executor, "hi", [fetch])
    assert str(number) in model.requests[1].last


async def test_editing_an_event_changes_nothing(make, model):
    model.add(Call("add", {"a": 1}), "ok")
    stream = make(tool_executor=echo).run_turn("hi", [ADD])
    _, request = await anext(stream), await anext(stream)
    request.args.clear()
    request.metadata.clear()
    done, *_, ending = [event async for event in stream]
    assert (done.result, ending.response) == ({"a": 1}, "ok")
