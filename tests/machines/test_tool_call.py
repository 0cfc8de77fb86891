"""What a call's entries and events carry. `test_tables.py` covers when they are made."""

import time

import pytest
from attrs import evolve

from tests.machines.bench import Bench
from turnfsm.fsm import ToolCallRequest, ToolCallStatus
from turnfsm.fsm.entries import Detached, Json, Started
from turnfsm.fsm.messages import Attachment
from turnfsm.fsm.tool_call import CallTrigger as T
from turnfsm.fsm.tool_call import Outcome

SUCCESS, ERROR, CANCELLED = ToolCallStatus.SUCCESS, ToolCallStatus.ERROR, ToolCallStatus.CANCELLED
BARE = Outcome(SUCCESS)
HOOKED = Outcome(SUCCESS, Json('"hook"'), None, "report", (Attachment("image/png", "data"),))
STEPPED = Outcome(SUCCESS, Json('"step"'))
HOOK_FAILED = Outcome(ERROR, error="says the hook")
STEP_FAILED = Outcome(ERROR, Json("3"), "says the step")
RUN = [(T.ALLOW,), (T.START,)]
SWEEP = (T.SWEEP, CANCELLED, "Stopped")
NEVER_RAN = Outcome(CANCELLED, error="Stopped before the tool started. It never ran.")
IN_DOUBT = Outcome(
    CANCELLED,
    error="Stopped while the tool was running. It may have taken effect, in whole or in part.",
)


def taken_call(*triggers, server=None):
    bench = Bench().stream()
    call = bench.turn.call("id", "tool", '{"a": [1]}', server)
    for trigger in [(T.TAKE,), *triggers]:
        call.fire(*trigger)
    return call, bench


def completion(*triggers):
    call, bench = taken_call(*triggers)
    entry, event = bench.log[-1], bench.events[-1]
    outcome = Outcome(entry.status, entry.result, entry.error, entry.report, entry.attachments)
    assert call.outcome == outcome
    assert (event.status, event.result, event.error) == (
        outcome.status,
        outcome.result.value,
        outcome.error,
    )
    return event.metadata["via"], outcome


@pytest.mark.parametrize(
    ("hook", "step", "merged"),
    [
        (HOOKED, BARE, HOOKED),
        (HOOKED, STEPPED, evolve(HOOKED, result=STEPPED.result)),
        (
            HOOKED,
            STEP_FAILED,
            evolve(HOOKED, status=ERROR, result=Json("3"), error="says the step"),
        ),
        (HOOK_FAILED, BARE, HOOK_FAILED),
        (HOOK_FAILED, STEP_FAILED, evolve(HOOK_FAILED, result=Json("3"))),
    ],
)
def test_a_hook_and_a_step_merge_alike_in_either_order(hook, step, merged):
    assert completion(*RUN, (T.HOOK, hook), (T.STEP, step)) == ("hook", merged)
    assert completion(*RUN, (T.STEP, step), (T.HOOK, hook)) == ("hook", merged)


@pytest.mark.parametrize(
    ("triggers", "expected"),
    [
        ([(T.RESOLVE, HOOKED)], ("hook", HOOKED)),
        ([(T.STEP, STEPPED), (T.SETTLE, "told")], ("step", evolve(STEPPED, report="told"))),
        ([(T.HOOK, HOOKED), SWEEP], ("sweep", HOOKED)),
        ([(T.STEP, STEP_FAILED), SWEEP], ("sweep", STEP_FAILED)),
    ],
)
def test_a_lone_outcome_is_used_as_it_is(triggers, expected):
    assert completion(*RUN, *triggers) == expected


@pytest.mark.parametrize(
    ("triggers", "outcome"),
    [
        ([], NEVER_RAN),
        ([(T.ASK,)], NEVER_RAN),
        ([(T.ALLOW,)], NEVER_RAN),
        (RUN, IN_DOUBT),
        ([*RUN, (T.DETACH, "report")], IN_DOUBT),
    ],
)
def test_a_swept_call_says_whether_it_ran(triggers, outcome):
    assert completion(*triggers, SWEEP) == ("sweep", outcome)


def test_a_start_is_logged_before_the_call_has_started():
    call, bench = taken_call((T.ALLOW,))
    assert (bench.log[-1], call.has_started) == (Started("id"), False)
    call.fire(T.START)
    call.fire(T.DETACH, "in the background")
    assert (bench.log[-1], call.has_started) == (Detached("id", "in the background"), True)


@pytest.mark.parametrize(("server", "extra"), [(None, {}), ("shop", {"server": "shop"})])
def test_both_events_name_the_call(server, extra):
    _, bench = taken_call((T.RESOLVE, BARE), server=server)
    request, done = bench.events
    assert request == ToolCallRequest("tool", {"a": [1]}, {"call_id": "id", **extra})
    assert (done.name, done.metadata) == ("tool", {"call_id": "id", "via": "hook", **extra})


@pytest.mark.parametrize(
    ("triggers", "duration_ms"), [([T.ASK, T.ALLOW, T.START], 2000), ([T.ASK], 0)]
)
def test_only_running_time_counts(monkeypatch, triggers, duration_ms):
    clock = [100]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    call, bench = taken_call()
    for trigger in triggers:
        call.fire(trigger)
        clock[0] += 2
    call.fire(T.RESOLVE, BARE)
    assert bench.events[-1].duration_ms == duration_ms


def test_a_transition_says_who_moved_and_when(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 7.0)
    _, bench = taken_call()
    who = ("tool_call", "session", "turn", "id")
    assert bench.moves[-1] == (*who, "requested", "take", "taken", 7.0)


def test_results_compare_by_their_stored_text():
    result = object()
    made = Json.of(result, '"text"')
    assert made.value is result
    assert made in {Json('"text"')} and made not in (Json('"other"'), '"text"')
