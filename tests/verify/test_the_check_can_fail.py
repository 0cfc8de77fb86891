"""Breaks a row on purpose, and sees the exhaustive check catch it."""

import pytest
from attrs import evolve

from tests.verify import session_world, turn_world
from tests.verify.search import Violation
from turnfsm.fsm.session import SessionMachine
from turnfsm.fsm.table import Row, Table
from turnfsm.fsm.tool_call import ToolCall
from turnfsm.fsm.turn import Turn


def rewrite(monkeypatch, model, state, trigger, destination=None, effect=None):
    """Gives the pair one new row, or has it ignored."""
    table, pair = model.table, (state, trigger)
    rows = [evolve(row, sources=s) for s, row in table.rows if (s, row.trigger) != pair]
    ignored = table.ignored - {pair} if destination else table.ignored | {pair}
    if destination:
        rows.append(Row(state, trigger, destination, effect))

    def by_state(pairs):
        return {s: " ".join(t for other, t in pairs if other == s) for s in table.states}

    broken = Table(
        table.name,
        main_path=" ".join(table.states),
        endings=" ".join(table.endings),
        rows=rows,
        ignored=by_state(ignored),
        illegal=by_state(table.illegal - {pair}),
    )
    monkeypatch.setattr(model, "table", broken)


BREAKS = {
    "no sweep": ((ToolCall, "running", "sweep"), "rule 2: call .* never completes"),
    "a second completion": (
        (ToolCall, "completed", "sweep", "completed", "_by_sweep"),
        "rule 2: a call completes twice",
    ),
    "a second ending": ((Turn, "errored", "halted", "errored", "_error"), "rule 1"),
    "a silent ending": ((Turn, "sending", "halted", "errored"), "rule 1"),
    "no wait for the host": ((ToolCall, "new", "request", "approving", "_announce"), "rule 3"),
    "a stop that spares calls": (
        (Turn, "streaming", "stop", "stopping"),
        "rule 3: .* after a stop",
    ),
    "words after a stop": ((Turn, "stopping", "text", "stopping", "_text"), "rule 4"),
    "lost words": ((Turn, "streaming", "text", "streaming"), "rule 4: words were lost"),
    "a call that waits for ever": ((ToolCall, "hook_seen", "step"), "the turn hangs"),
    "a turn that cannot end": ((Turn, "stopping", "halted", "stopping"), "ending is out of reach"),
}


@pytest.mark.parametrize(("row", "complaint"), BREAKS.values(), ids=BREAKS)
def test_a_broken_row_is_caught(monkeypatch, row, complaint):
    rewrite(monkeypatch, *row)
    with pytest.raises(Violation, match=complaint):
        turn_world.check("text mcp")


def test_the_trace_is_a_shortest_one(monkeypatch):
    rewrite(monkeypatch, ToolCall, "requested", "sweep")
    with pytest.raises(Violation) as raised:
        turn_world.check("host")
    steps = [line.split(". ")[1] for line in str(raised.value).splitlines()[2:]]
    assert steps == ["send", "step 0", "pre 1", "step 1", "idle"]


def test_a_session_that_never_goes_stale_is_caught(monkeypatch):
    rewrite(monkeypatch, SessionMachine, "busy", "spoil", "ready")
    with pytest.raises(Violation, match="conversation that is halted"):
        session_world.check()


def test_a_dead_row_is_caught(monkeypatch):
    rewrite(monkeypatch, SessionMachine, "closed", "finish", "ready")
    with pytest.raises(Violation, match=r"dead rows \[\('closed', 'finish', 'ready'\)\]"):
        session_world.check().require_all_of(SessionMachine.table)


def test_a_state_that_is_not_reached_is_caught():
    with pytest.raises(Violation, match=r"unreachable states \['hook_seen'\]"):
        turn_world.check("host").require_all_of(ToolCall.table)
