"""Breaks a row, the mapper or the fold on purpose, and sees the exhaustive check catch it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from attrs import evolve

from tests.verify import session_world, turn_world
from tests.verify.search import Violation
from turnfsm.fsm import ExecutorError, TextChunk, ToolCallComplete, ToolCallRequest, entries
from turnfsm.fsm.session import SessionMachine
from turnfsm.fsm.table import Row, Table
from turnfsm.fsm.tool_call import ToolCall
from turnfsm.fsm.turn import Turn
from turnfsm.mapping.antigravity.mapper import PlayedCall, StepMapper
from turnfsm.mapping.history.fold import History


def rewrite(monkeypatch, model, move, *effect):
    """Gives "state trigger destination" as the pair's only row, or has "state trigger" ignored."""
    table = model.table
    states, triggers = type(table.states[0]), type(table.triggers[0])
    source, trigger, *destination = move.split()
    pair = (states(source), triggers(trigger))
    rows = [evolve(row, sources=s) for s, row in table.rows if (s, row.trigger) != pair]
    rows += [Row(*pair, states(state), *effect) for state in destination]

    def by_state(pairs):
        return {s: tuple(t for other, t in pairs if other is s) for s in states}

    broken = Table(
        table.name,
        main_path=table.main_path,
        rows=rows,
        ignored=by_state(table.ignored - {pair} if destination else table.ignored | {pair}),
        illegal=by_state(table.illegal - {pair}),
    )
    monkeypatch.setattr(model, "table", broken)


BREAKS = {
    "no sweep": ((ToolCall, "running sweep"), "rule 2: .* never completes"),
    "a second completion": (
        (ToolCall, "completed sweep completed", ToolCall._by_sweep, ToolCallComplete),
        "rule 2: .* completes, but is not open",
    ),
    "a second ending": ((Turn, "errored halted errored", Turn._error, ExecutorError), "rule 1"),
    "a silent ending": ((Turn, "sending halted errored"), "rule 1"),
    "no wait for the host": (
        (ToolCall, "new request approving", ToolCall._announce, ToolCallRequest),
        "rule 3: listing1 ran before the host took",
    ),
    "a stop that spares calls": (
        (Turn, "streaming stop stopping"),
        "rule 3: host2 ran after a stop",
    ),
    "words after a stop": ((Turn, "stopping text stopping", Turn._text, TextChunk), "rule 4"),
    "lost words": ((Turn, "streaming text streaming"), "rule 4: the host has '' for 'b'"),
    "no withdrawal": ((Turn, "streaming withdraw"), "rule 4: the host has 'ab'"),
    "an unlogged start": ((ToolCall, "taken allow allowed"), "rule 9: listing1 .* never ran"),
    "a lost steering message": ((Turn, "sending steer sending"), "a steering message is lost"),
    "a call that waits for ever": ((ToolCall, "hook_seen step"), "an ending is out of reach"),
}


@pytest.mark.parametrize(("row", "complaint"), BREAKS.values(), ids=BREAKS)
def test_a_broken_row_is_caught(monkeypatch, row, complaint):
    rewrite(monkeypatch, *row)
    with pytest.raises(Violation, match=complaint):
        turn_world.check("'a cut | 'b listing host")


def test_a_result_that_goes_to_another_call_is_caught(monkeypatch):
    monkeypatch.setattr(PlayedCall, "holds_up_others", property(lambda played: not played.report))
    with pytest.raises(Violation, match="command2 got another's result"):
        turn_world.check("command command")


def test_a_call_that_a_lost_harness_leaves_open_is_caught(monkeypatch):
    monkeypatch.setattr(StepMapper, "abandon", lambda mapper: None)
    with pytest.raises(Violation, match="an ending is out of reach"):
        turn_world.check("listing")


@pytest.mark.parametrize(
    ("kind", "complaint"),
    [
        (entries.Started, "rule 9: host1 .* never ran"),
        (entries.Completed, "rule 9: host1 is error, not cancelled"),
        (entries.Withdrawn, "rule 4: the history has 'a' for ''"),
        (entries.Steered, "the history has 0 steering messages"),
    ],
)
def test_a_fold_that_skips_an_entry_is_caught(monkeypatch, kind, complaint):
    apply = History.apply
    monkeypatch.setattr(History, "apply", lambda self, e: isinstance(e, kind) or apply(self, e))
    with pytest.raises(Violation, match=complaint):
        turn_world.check("'a cut | 'b host")


def test_the_trace_is_a_shortest_one(monkeypatch):
    rewrite(monkeypatch, ToolCall, "requested sweep")
    with pytest.raises(Violation) as raised:
        turn_world.check("host")
    steps = [line.split(". ")[1] for line in str(raised.value).splitlines()[2:]]
    assert steps == ["do send", "do ask", "do bill", "do reply host1", "stop cancel"]


def test_a_session_that_never_goes_stale_is_caught(monkeypatch):
    rewrite(monkeypatch, SessionMachine, "busy spoil ready")
    with pytest.raises(Violation, match="conversation that is halted"):
        session_world.check()


def test_a_dead_row_is_caught(monkeypatch):
    rewrite(monkeypatch, SessionMachine, "closed finish ready")
    with pytest.raises(Violation, match=r"dead rows \['closed finish ready'\]"):
        session_world.check().require_all_of(SessionMachine.table)


def test_a_state_that_is_not_reached_is_caught():
    with pytest.raises(Violation, match=r"states \['background', 'hook_seen', 'step_seen'\]"):
        turn_world.check("host").require_all_of(ToolCall.table)


def test_the_count_does_not_depend_on_hashing():
    program = (
        "from tests.verify.turn_world import check\n"
        "for found in map(check, ['together host host', 'background']):\n"
        "    print(found.states, found.edges)"
    )

    def counts(seed):
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        root = Path(__file__).parents[2]
        return subprocess.check_output([sys.executable, "-c", program], cwd=root, env=environment)

    assert counts("1") == counts("2") != b""
