"""What a call's two events carry. `test_tables.py` covers when they are emitted."""

import time

import pytest

from turnfsm.fsm import ToolCallRequest, ToolCallStatus
from turnfsm.fsm.table import Wiring
from turnfsm.fsm.tool_call import Outcome, ToolCall

BARE = Outcome(ToolCallStatus.SUCCESS)
HOOKED = Outcome(ToolCallStatus.SUCCESS, "the hook's")
STEPPED = Outcome(ToolCallStatus.SUCCESS, "the step's")
HOOK_FAILED = Outcome(ToolCallStatus.ERROR, error="says the hook")
STEP_FAILED = Outcome(ToolCallStatus.ERROR, "exit 3", "says the step")
SWEPT = Outcome(ToolCallStatus.CANCELLED, error="stopped")


def taken_call(server=None):
    events, moves = [], []
    call = ToolCall(Wiring(events.append, moves.append, "s", "t"), "id", "tool", {"a": [1]}, server)
    call.fire("request")
    call.fire("take")
    return call, events, moves


def completion(*triggers):
    call, events, _ = taken_call()
    for trigger in [("start",), *triggers]:
        call.fire(*trigger)
    _, done = events
    assert call.outcome == Outcome(done.status, done.result, done.error)
    return done.metadata["via"], call.outcome


@pytest.mark.parametrize(
    ("hook", "step", "merged"),
    [
        (HOOKED, BARE, HOOKED),
        (HOOKED, STEPPED, STEPPED),
        (HOOKED, STEP_FAILED, STEP_FAILED),
        (HOOK_FAILED, BARE, HOOK_FAILED),
        (HOOK_FAILED, STEP_FAILED, Outcome(ToolCallStatus.ERROR, "exit 3", "says the hook")),
    ],
)
def test_a_hook_and_a_step_merge_alike_in_either_order(hook, step, merged):
    assert completion(("hook", hook), ("step", step)) == ("hook", merged)
    assert completion(("step", step), ("hook", hook)) == ("hook", merged)


@pytest.mark.parametrize(
    ("triggers", "expected"),
    [
        ([("resolve", HOOKED)], ("hook", HOOKED)),
        ([("step", STEPPED), ("settle",)], ("step", STEPPED)),
        ([("sweep", SWEPT)], ("sweep", SWEPT)),
        ([("hook", HOOKED), ("sweep", SWEPT)], ("sweep", HOOKED)),
        ([("step", STEP_FAILED), ("sweep", SWEPT)], ("sweep", STEP_FAILED)),
    ],
)
def test_a_lone_outcome_is_used_as_it_is(triggers, expected):
    assert completion(*triggers) == expected


@pytest.mark.parametrize(("server", "extra"), [(None, {}), ("shop", {"server": "shop"})])
def test_both_events_name_the_call(server, extra):
    call, events, _ = taken_call(server)
    call.fire("step", STEPPED)
    request, done = events
    assert request == ToolCallRequest("tool", {"a": [1]}, {"call_id": "id", **extra})
    assert (done.name, done.metadata) == ("tool", {"call_id": "id", "via": "step", **extra})


@pytest.mark.parametrize(("triggers", "duration_ms"), [(["ask", "start"], 2000), (["ask"], 0)])
def test_only_running_time_counts(monkeypatch, triggers, duration_ms):
    clock = [100]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    call, events, _ = taken_call()
    for trigger in triggers:
        call.fire(trigger)
        clock[0] += 2
    call.fire("resolve", BARE)
    assert events[-1].duration_ms == duration_ms


def test_editing_a_request_does_not_change_what_runs():
    call, (request,), _ = taken_call()
    request.args["a"].append(2)
    assert call.args == {"a": [1]}


def test_a_transition_says_who_moved_and_when():
    before = time.time()
    *_, (_, move) = taken_call()
    assert move[:-1] == ("tool_call", "s", "t", "id", "requested", "take", "taken")
    assert before <= move.time <= time.time()
