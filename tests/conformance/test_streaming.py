import pytest

from tests.support import ADD, KEY, THINKING, assistant, next_request, turn, user
from turnfsm.executor import ExecutorConfig, Limits
from turnfsm.executor.testing import Call, Gate, Spend, Stall, Thought
from turnfsm.fsm import ReasoningChunk, TextChunk
from turnfsm.fsm.turn import TURN


async def test_text_and_reasoning_arrive_while_the_model_is_still_talking(executor, model):
    gate = Gate()
    model.add([Thought("hm"), "Hello", gate, " wörld"])

    async def each(event):
        if event == TextChunk("Hello"):
            gate.open()

    events = await turn(executor, config=THINKING, each=each)
    assert events[:-1] == [ReasoningChunk("hm"), TextChunk("Hello"), TextChunk(" wörld")]
    assert events.response == "Hello wörld"


async def test_usage_is_summed_over_the_turn_and_starts_again_with_the_next(make, model):
    def noop():
        pass

    executor = make(model="m")
    model.add([Call("noop"), Spend(900, 100, cached=600, reasoning=30)])
    model.add(["done", Spend(1100, 50, cached=800)], ["again", Spend(7, 3)])
    assert (await turn(executor, "hi", [noop]))[-1].usage == {
        "input_tokens": 600,
        "cache_read_input_tokens": 1400,
        "output_tokens": 150,
        "reasoning_tokens": 30,
        "total_tokens": 2150,
        "context_tokens": 1150,
        "model": "m",
    }
    events = await turn(executor)
    (call,) = events.model_calls
    assert call.usage == events[-1].usage and call.usage["total_tokens"] == 10 and call.duration_ms


async def test_usage_is_in_the_log_though_the_reader_has_left(executor, model):
    def noop():
        pass

    model.add([Call("noop"), Spend(30, 12)])
    stream = executor.run_turn("hi", [noop], session_id="s")
    assert (await anext(stream)).usage["total_tokens"] == 42
    await stream.aclose()
    await executor.close_session("s")
    assert (await executor.list_sessions())[0].usage["total_tokens"] == 42


async def test_the_model_gets_only_the_hosts_system_prompt_and_the_key(executor, model):
    model.add("ok")
    await turn(executor, "hi", None, "Be brief.")
    (request,) = model.requests
    assert "Be brief." in str(request.body)
    assert not request.body.get("tools")
    assert len(str(request.body)) < 1000
    assert KEY in str(request.headers)


async def test_the_turns_model_beats_the_constructors(make, model):
    executor = make(model="first-model")
    for config, name in [(None, "first-model"), (ExecutorConfig("other-model"), "other-model")]:
        request = await next_request(executor, model, config=config)
        assert name in request.path + str(request.body)


async def test_transitions_are_reported_and_a_raising_listener_harms_nothing(make, model, caplog):
    moves = []

    def listener(move):
        moves.append(move)
        raise RuntimeError("listener")

    def noop():
        pass

    model.add(Call("noop"), "ok")
    events = await turn(make(on_transition=listener), "hi", [noop])
    assert events.response == "ok"
    assert len(caplog.records) == len(moves)
    caplog.clear()
    path = [m.destination for m in moves if m.machine == "turn" and m.source != m.destination]
    assert path == ["sending", "streaming", "complete"]
    assert {m.call_id for m in moves if m.machine == "tool_call"} == {events[0].metadata["call_id"]}
    assert {m.session for m in moves} == {"s"}
    assert len({m.turn for m in moves if m.machine != "session"}) == 1
    assert [m.time for m in moves] == sorted(m.time for m in moves)


async def run_anything(name, args):
    return {}


BAD_TURNS = {
    "empty": ({"messages": " \n"}, "empty"),
    "no messages": ({"messages": []}, "end with a user message"),
    "not a list": ({"messages": 3}, "string or a list"),
    "no role": ({"messages": [{"content": "x"}]}, "messages[0]"),
    "bad content": ({"messages": [user(3)]}, "messages[0].content"),
    "unknown block": ({"messages": [user([{"type": "hologram"}])]}, "hologram"),
    "ends with assistant": ({"messages": [user("a"), assistant("b")]}, "end with a user"),
    "too long": ({"messages": "x" * 1001}, "prompt_size"),
    "bad key": ({"session_id": 7}, "session_id"),
    "nameless tool": ({"tools": [{"description": "x"}]}, "no name"),
    "nothing to run it": ({"tools": [ADD], "tool_executor": None}, "tool_executor"),
    "bad name": ({"tools": [{"name": "a b"}]}, "must match"),
    "twice": ({"tools": [ADD, ADD]}, "Two tools"),
    "bad schema": ({"tools": [{"name": "t", "parameters": {"properties": 3}}]}, "properties"),
    "not a tool": ({"tools": ["add"]}, "tools[0]"),
    "bad effort": ({"config": ExecutorConfig(extra={"reasoning_effort": "most"})}, "reasoning_eff"),
    "bad max_tokens": ({"config": ExecutorConfig(extra={"max_tokens": -1})}, "max_tokens"),
    "bad config": ({"config": "fast"}, "ExecutorConfig"),
    "bad system prompt": ({"system_prompt": ["x"]}, "system prompt"),
}


@pytest.mark.parametrize(("arguments", "cause"), BAD_TURNS.values(), ids=BAD_TURNS)
async def test_bad_input_is_one_clear_event(make, model, arguments, cause):
    executor = make(limits=Limits(prompt_size=1000))
    (error,) = await turn(executor, **{"tool_executor": run_anything, **arguments})
    assert (error.code, error.retryable) == ("invalid_request", False)
    assert cause in error.message
    assert not model.requests


async def test_a_missing_key_says_what_to_do(make):
    (error,) = await turn(make(api_key=None, base_url=None))
    assert (error.code, error.retryable) == ("authentication_error", False)
    assert "_API_KEY" in error.message


async def test_a_closed_executor_refuses_turns(executor):
    await executor.close()
    assert (await turn(executor)).error.code == "backend_unavailable"


async def test_capabilities_and_unknown_keys(executor, temp):
    assert executor.supports_streaming() and executor.supports_tool_calling()
    assert executor.handles_tools_internally() and executor.supports_tool_boundary_interrupt()
    assert executor.supports_live_message_queue() and executor.max_context_tokens() is None
    assert await executor.interrupt_session("nobody") is False
    assert await executor.enqueue_session_message("nobody", "x") is False
    await executor.close_session("nobody")
    assert not list(temp.iterdir())
    await executor.delete_session("nobody")


async def test_an_illegal_trigger_ends_the_turn_as_an_internal_error(
    executor, model, monkeypatch, caplog
):
    model.add(["words", Stall()])
    with monkeypatch.context() as patch:
        patch.setattr(TURN, "illegal", TURN.illegal | {("streaming", "text")})
        error = (await turn(executor)).error
    assert error.code == "internal_error" and "'text' is illegal in 'streaming'" in error.message
    caplog.clear()
    await next_request(executor, model)


async def test_an_emoji_that_is_split_between_chunks_is_joined(executor, model):
    model.add(["a\ud83d", "\ude42b"])
    assert (await turn(executor)).response == "a🙂b"
