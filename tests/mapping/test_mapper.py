"""The step-mapper's duties, and orders of signals that no recorded trace shows."""

from itertools import permutations

import pytest
from google.antigravity import types
from google.antigravity.types import Step, StepSource, StepStatus, StepTarget, StepType

from turnfsm.fsm import (
    CompactionComplete,
    CompactionStarted,
    ModelRetry,
    TextChunk,
    ToolCallComplete,
)
from turnfsm.fsm.table import Wiring
from turnfsm.fsm.turn import Cancel, Turn
from turnfsm.mapping.antigravity.mapper import (
    Acknowledge,
    Admit,
    Allow,
    Decline,
    Rest,
    Run,
    StepMapper,
)
from turnfsm.mapping.antigravity.sdk import HOST_TOOL
from turnfsm.mapping.antigravity.signals import (
    CompactionHook,
    Dispatch,
    Idle,
    ModelError,
    OutcomeHook,
    PreHook,
)
from turnfsm.mapping.results import failed

ACTIVE, DONE, ERROR = StepStatus.ACTIVE, StepStatus.DONE, StepStatus.ERROR
TRUNCATED = "model output error: max tokens limit reached"
EMPTY = "model output error: these cannot both be empty"


def step(index, source=StepSource.MODEL, target=StepTarget.USER, status=ACTIVE, **fields):
    return Step(step_index=index, source=source, target=target, status=status, **fields)


def echo(index):
    return step(index, StepSource.USER, status=DONE, content_delta="the prompt")


def text(index, delta, status=ACTIVE):
    return step(index, status=status, content_delta=delta)


def tool_step(index, status=ACTIVE, **fields):
    return step(index, target=StepTarget.ENVIRONMENT, status=status, **fields)


def host_step(index, status=ACTIVE, call_id="x", **fields):
    call = types.ToolCall(name="add", id=call_id, server_name=HOST_TOOL)
    return tool_step(index, status, tool_calls=[call], **fields)


def finish(index, output):
    return step(index, type=StepType.FINISH, structured_output=output)


def compaction(index):
    return step(index, StepSource.SYSTEM, type=StepType.COMPACTION)


def error(index, message, code=0):
    return ModelError(step(index, StepSource.SYSTEM, status=ERROR, error=message), code)


def pre(position, name="view_file", call_id=None, server=None):
    call = types.ToolCall(name=name, id=call_id or f"id{position}", server_name=server)
    return PreHook("request", position, call)


def dispatch(call_id="x"):
    return Dispatch(types.ToolCall(name="add", id=call_id))


class Bench:
    def __init__(self, *signals, tools=("view_file",), spent=None, **limits):
        self.events = []
        self.turn = Turn(Wiring(self.events.append, lambda move: None), **limits)
        self.turn.fire("send")
        self.mapper = StepMapper(self.turn, "m", tools, spent or types.UsageMetadata())
        self.feed(*signals)

    def feed(self, *signals):
        return [self.mapper.feed(signal) for signal in signals]

    def start(self, hook):
        call = self.mapper.announce(self.mapper.feed(hook))
        call.fire("take")
        call.fire("start")
        return call

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


@pytest.mark.parametrize(
    ("signals", "said"),
    [
        ([text(4, "an earlier turn's"), echo(5), text(4, "again"), text(6, "new")], ["new"]),
        ([echo(0), echo(0), text(1, "a"), text(1, "b", DONE)], ["a", "b"]),
        ([echo(0), text(1, "a"), text(1, "an error's text", ERROR)], ["a"]),
        ([echo(0), text(1, "a refusal", ERROR), text(2, "a")], ["a"]),
        ([echo(0), step(1, StepSource.SYSTEM, content_delta="a notice"), text(2, "a")], ["a"]),
    ],
)
def test_only_this_turns_model_text_is_said(signals, said):
    assert Bench(*signals).events == [TextChunk(piece) for piece in said]


@pytest.mark.parametrize(
    ("signals", "output"),
    [
        ([finish(4, "earlier"), echo(5), finish(4, "earlier")], None),
        ([echo(5), finish(6, None), finish(6, "ours"), text(7, "a")], "ours"),
    ],
)
def test_only_this_turns_structured_output_is_kept(signals, output):
    assert Bench(*signals).turn.structured_output == output


def test_idle_is_rest_only_once_every_echo_is_in():
    bench = Bench()
    assert bench.feed(Idle(), echo(0), Idle()) == [None, None, Rest(None)]
    bench.mapper.echoes_due += 2
    assert bench.feed(echo(1), Idle(), echo(2), Idle()) == [None, None, None, Rest(None)]


@pytest.mark.parametrize(
    ("signals", "code"),
    [([], "server_error"), ([echo(0), error(1, "slow down", 429)], "rate_limit_exceeded")],
)
def test_an_idle_error_takes_its_code_from_the_last_error_step(signals, code):
    (rest,) = Bench(*signals).feed(Idle("failed"))
    assert (rest.failure.code, str(rest.failure)) == (code, "failed")


@pytest.mark.parametrize(
    ("hook", "tools", "duty"),
    [
        (pre(2, "add"), ["view_file"], Allow),
        (pre(2, "view_file"), [], Allow),
        (pre(2, "view_file"), ["view_file"], Admit),
        (pre(2, "price", server="shop"), [], Admit),
        (pre(2, "finish"), ["finish"], Allow),
        (pre(2, "finish", server="shop"), ["finish"], Admit),
    ],
)
def test_only_what_the_harness_runs_is_admitted_at_its_hook(hook, tools, duty):
    expected = Allow("request") if duty is Allow else Admit(hook, False)
    assert Bench(echo(0), tools=tools).feed(hook) == [expected]


@pytest.mark.parametrize(("tools", "state"), [(["finish"], "streaming"), ([], "stopping")])
def test_finish_needs_no_further_model_call_unless_it_is_the_hosts(tools, state):
    assert Bench(echo(0), pre(2, "finish"), tools=tools, max_model_calls=1).turn.state == state


def test_positions_show_where_a_reply_begins():
    hooks = [pre(0, call_id="x"), pre(1, call_id="x"), pre(1), pre(2), pre(4, call_id="x")]
    bench, seen = Bench(echo(0)), []
    for hook in hooks:
        (duty,) = bench.feed(hook)
        seen.append((bench.mapper.last_of_reply is None, duty.repeats_id))
        bench.mapper.announce(duty)
    assert seen == [(True, False), (False, True), (False, False), (False, False), (True, False)]


def test_a_repeated_id_takes_up_no_position():
    (duty,) = Bench(echo(0), pre(2, call_id="x"), pre(3, call_id="x")).feed(pre(4, call_id="x"))
    assert not duty.repeats_id


def test_other_hooks_are_acknowledged():
    outcome = OutcomeHook("one", 2, types.ToolResult(name="add"))
    duties = Bench(echo(0)).feed(outcome, CompactionHook("two", "gist"))
    assert duties == [Acknowledge("one"), Acknowledge("two")]


@pytest.mark.parametrize("call_id", ["x", None])
@pytest.mark.parametrize("order", [1, -1], ids=["step first", "dispatch first"])
def test_a_host_tool_runs_once_its_step_and_its_dispatch_are_in(order, call_id):
    bench = Bench(echo(0))
    for index in (1, 2):  # the next reply uses the same id
        duties = bench.feed(*[host_step(index, call_id=call_id), dispatch(call_id)][::order])
        *_, before, call = None, *bench.turn.calls.values()
        assert duties == [None, Run(call, call_id or "", before)]


def test_an_early_dispatch_serves_one_call():
    assert Bench(echo(0), dispatch(), host_step(1)).feed(host_step(2)) == [None]


def test_a_result_is_in_flight_from_our_answer_to_its_terminal_step():
    bench = Bench(echo(0), host_step(1))
    (run,) = bench.feed(dispatch())
    run.call.fire("take")
    assert not bench.mapper.has_result_in_flight()
    run.call.fire("resolve", failed("no"))
    assert bench.mapper.has_result_in_flight()
    bench.feed(host_step(1, DONE))
    assert not bench.mapper.has_result_in_flight()


def test_nothing_runs_or_is_announced_after_a_stop():
    bench = Bench(echo(0), host_step(1))
    (admit,) = bench.feed(pre(3))
    bench.turn.fire("stop", Cancel())
    assert bench.feed(dispatch(), host_step(2, call_id="y"), dispatch("y")) == [None] * 3
    assert bench.mapper.announce(admit) is None


@pytest.mark.parametrize("triggers", [[], ["take", "start"]], ids=["waiting", "running"])
@pytest.mark.parametrize(
    ("given", "shown"), [("timed out", "timed out"), ("", "The harness gave up on the call.")]
)
def test_a_host_call_that_the_harness_gives_up_on_fails(triggers, given, shown):
    bench = Bench(echo(0), host_step(1))
    (call,) = bench.turn.calls.values()
    for trigger in triggers:
        call.fire(trigger)
    bench.feed(host_step(1, ERROR, error=given))
    assert [(done.status, done.error) for done in bench.of(ToolCallComplete)] == [("error", shown)]


@pytest.mark.parametrize(
    ("signal", "state"),
    [(text(2, "a"), "completed"), (pre(4), "completed"), (pre(3), "step_seen")],
    ids=["text", "the next reply's call", "this reply's call"],
)
def test_a_call_with_no_hook_completes_when_the_model_moves_on(signal, state):
    bench = Bench(echo(0))
    call = bench.start(pre(2))
    bench.feed(tool_step(1, DONE), signal)
    assert call.state == state


def test_a_cancelled_step_cancels_its_call():
    bench = Bench(echo(0))
    bench.start(pre(2))
    bench.feed(tool_step(1, StepStatus.CANCELED), text(2, "a"))
    assert [done.status for done in bench.of(ToolCallComplete)] == ["cancelled"]


ONE, TWO = CompactionHook("r", "one"), CompactionHook("r", "two")
BEGUN = CompactionStarted()
ONE_DONE, TWO_DONE = CompactionComplete("one", 7, "m"), CompactionComplete("two", 7, "m")
BILL = types.UsageMetadata(total_token_count=7)


@pytest.mark.parametrize(
    ("signals", "events"),
    [
        ([compaction(1), compaction(1), ONE, TWO], [BEGUN, ONE_DONE]),
        ([ONE, TWO, compaction(1), compaction(2)], [BEGUN, ONE_DONE, BEGUN, TWO_DONE]),
        ([compaction(1), compaction(2), ONE, TWO], [BEGUN, BEGUN, ONE_DONE, TWO_DONE]),
    ],
)
def test_compactions_and_summaries_pair_in_order(signals, events):
    assert Bench(echo(0), BILL, *signals).events == events


@pytest.mark.parametrize(
    ("then", "tokens"), [(BILL, 7), (text(2, "a"), 0), (error(2, "503"), 0), (Idle(), 0)]
)
def test_a_summary_waits_for_its_usage_until_the_harness_moves_on(then, tokens):
    bench = Bench(echo(0), compaction(1), ONE, compaction(1))
    assert bench.events == [BEGUN]
    bench.feed(then)
    assert bench.events[1] == CompactionComplete("one", tokens, "m")


def test_a_blank_summary_stops_the_turn():
    bench = Bench(echo(0), BILL, compaction(1), ONE)
    assert bench.mapper.has_blank_summary is False
    bench.feed(compaction(2), CompactionHook("r", ""))
    assert bench.mapper.has_blank_summary and bench.events == [BEGUN, ONE_DONE, BEGUN]
    assert bench.turn.cause.code == "empty_response" and "summary" in str(bench.turn.cause)


def errors(message, indices):
    return [error(index, message) for index in indices]


@pytest.mark.parametrize(
    ("signals", "retries"),
    [
        (errors("busy", [1, 1]), 1),
        (errors("busy", range(1, 7)), 6),
        (errors(TRUNCATED, range(1, 6)), 4),
        ([*errors(TRUNCATED, range(1, 5)), error(5, EMPTY)], 5),
        ([*errors(TRUNCATED, range(1, 5)), pre(9, "add"), *errors(TRUNCATED, range(6, 11))], 8),
        ([error(1, "Agent execution terminated due to error.")], 0),
    ],
)
def test_only_an_error_that_the_harness_will_retry_is_a_retry(signals, retries):
    assert len(Bench(echo(0), *signals).of(ModelRetry)) == retries


def test_usage_leaves_out_earlier_turns():
    def total(calls):
        return types.UsageMetadata(
            prompt_token_count=10 * calls,
            cached_content_token_count=3 * calls,
            candidates_token_count=4 * calls,
            thoughts_token_count=calls,
            total_token_count=20 * calls,
        )

    bench = Bench(total(6), total(7), spent=total(5))
    assert bench.mapper.spent == total(7)
    assert bench.turn.usage == {
        "input_tokens": 14,
        "cache_read_input_tokens": 6,
        "output_tokens": 10,
        "reasoning_tokens": 2,
        "total_tokens": 40,
        "context_tokens": 20,
        "model": "m",
    }


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_a_call_left_by_a_crash_is_declined_and_never_announced(order):
    signals = [host_step(1), dispatch(), echo(4)]
    bench = Bench()
    assert [duty for duty in bench.feed(*(signals[n] for n in order)) if duty] == [Decline("x")]
    assert not bench.turn.calls


def test_a_new_call_may_reuse_a_leftovers_id():
    bench = Bench(text(0, "old"), host_step(1), echo(4), pre(6, "add", "x"), tools=[])
    assert bench.feed(dispatch()) == [None]
    assert isinstance(bench.feed(host_step(5))[0], Run)


def test_a_result_is_in_flight_from_its_tools_end_until_its_last_step():
    bench = Bench(echo(0), host_step(1))
    (call,) = bench.turn.calls.values()
    call.fire("take")
    assert not bench.mapper.has_result_in_flight()
    call.fire("resolve", failed("no"))
    assert bench.mapper.has_result_in_flight()
    bench.feed(host_step(1, DONE))
    assert not bench.mapper.has_result_in_flight()


@pytest.mark.parametrize(
    ("server", "state"), [(None, "completed"), ("a server with a tool of that name", "running")]
)
def test_a_resource_tool_needs_no_step_to_succeed(server, state):
    bench = Bench(echo(0), tools=["list_resources"])
    call = bench.start(pre(2, "list_resources", server=server))
    bench.feed(text(1, "words"))
    assert call.state == state
    assert [(e.status, e.metadata["via"]) for e in bench.of(ToolCallComplete)] == [
        ("success", "step")
    ] * (server is None)


def test_a_repeated_id_waits_for_no_step():
    bench = Bench(echo(0))
    first = bench.start(pre(2, call_id="x"))
    repeat = bench.mapper.announce(*bench.feed(pre(3, call_id="x")))
    assert bench.mapper.last_of_reply is first is not repeat


def test_a_leftover_call_may_have_no_id():
    assert Bench(host_step(1, call_id=None)).feed(dispatch(None)) == [Decline("")]
