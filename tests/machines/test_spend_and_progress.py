"""What billing, a sub-agent's charge, progress and an approver's edit carry."""

from tests.machines.bench import Bench
from tests.machines.test_turn import usage
from turnfsm.fsm import ModelCallComplete, ToolProgress, TurnComplete
from turnfsm.fsm.entries import Charged, Json, Started
from turnfsm.fsm.tool_call import CallTrigger
from turnfsm.fsm.turn import TurnTrigger


def allowed_call(bench, arguments=None):
    call = bench.turn.call("id", "tool", '{"a": 1}', "server")
    call.fire(CallTrigger.TAKE)
    call.fire(CallTrigger.ALLOW, arguments)
    return call


def test_each_model_call_is_reported_and_any_billed_output_is_an_answer():
    bench, calls = Bench().stream(), [usage(1), usage(2, output_tokens=0), None]
    for spent in calls:
        bench.turn.fire(TurnTrigger.BILL, spent, 2.5)
    bench.turn.halted()
    assert bench.events[:-1] == [ModelCallComplete(spent, 2.5) for spent in calls]
    assert isinstance(bench.events[-1], TurnComplete)


def test_a_charge_adds_tokens_but_is_no_answer_and_keeps_our_model_and_context():
    bench = Bench().stream()
    bench.turn.fire(TurnTrigger.BILL, usage(1, output_tokens=0), 0.0)
    bench.turn.fire(TurnTrigger.BILL, None, 0.0)
    bench.turn.fire(TurnTrigger.CHARGE, usage(2))
    assert bench.of(Charged) == [Charged(usage(2))]
    assert bench.turn.usage == usage(3, output_tokens=6, context_tokens=6, model="model 1")
    bench.turn.halted()
    assert bench.events[-1].code == "empty_response"


def test_progress_names_its_call():
    bench = Bench().stream()
    call = allowed_call(bench)
    call.fire(CallTrigger.START)
    call.fire(CallTrigger.PROGRESS, Json("[1]"))
    assert bench.events[-1] == ToolProgress("tool", [1], {"call_id": "id", "server": "server"})


def test_an_approvers_arguments_are_logged_and_are_the_ones_that_run():
    for edit, runs_with in [(None, '{"a": 1}'), ('{"a": 2}', '{"a": 2}')]:
        bench = Bench().stream()
        assert allowed_call(bench, edit).arguments == runs_with
        assert bench.of(Started) == [Started("id", edit)]
