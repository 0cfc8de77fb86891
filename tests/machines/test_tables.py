"""Every (state, trigger) pair, against tables that are written out again here.

A cell is "." for ignored, "!" for illegal, or "destination/logged entry/emitted event". "=" is the
state that the machine was in.
"""

from enum import StrEnum, auto

import pytest

from tests.machines.bench import Bench
from turnfsm.fsm import ErrorCode, Failure, ReasoningChunk, TextChunk, ToolCallStatus, entries
from turnfsm.fsm.causes import Cancel
from turnfsm.fsm.messages import Message, Origin
from turnfsm.fsm.session import SESSION, SessionMachine
from turnfsm.fsm.table import IllegalTrigger, Model, Row, Table
from turnfsm.fsm.tool_call import TOOL_CALL, Outcome, ToolCall
from turnfsm.fsm.turn import TURN, Turn, TurnState, TurnTrigger

EXPECTED_TURN = """
          idle          sending         streaming                   compacting stopping complete cancelled errored
send      sending/Began !               !                           !          =/Began  . . .
steer     !             =/Steered       =/Steered                   =/Steered  .        . . .
ask       !             streaming/Asked =/Asked                     !          .        . . .
text      !             !               =/Text/TextChunk            !          .        . . .
reasoning !             !               =/Reasoning/ReasoningChunk  !          .        . . .
withdraw  !             !               =/Withdrawn/TextWithdrawn   !          .        . . .
bill      !             !               BILL                        BILL       BILL     . . .
charge    .             .               =/Charged                   .          =/Charged . . .
retry     !             !               RETRY                       RETRY      .        . . .
reply     !             !               =/Replied                   !          .        . . .
call      !             !               =/Requested/ToolCallRequest !          .        . . .
output    !             !               =/Answered                  !          .        . . .
compact   !             COMPACT         COMPACT                     !          .        . . .
compacted !             !               !                           SUMMARY    .        . . .
give_up   !             !               !                           sending    .        . . .
stop      stopping      stopping        stopping                    stopping   .        . . .
halted    ERROR         ERROR           ERROR                       ERROR      ERROR    . . .
"""  # noqa: E501
EXPECTED_TOOL_CALL = """
        new     requested taken     approving allowed running   background hook_seen step_seen completed
request REQUEST !         !         !         !       !         !          !         !         !
take    !       taken     !         !         !       !         !          !         !         .
ask     !       !         approving !         !       !         !          !         !         .
allow   !       !         ALLOW     ALLOW     !       !         !          !         !         .
start   !       !         !         !         running !         !          !         !         .
progress .      .         .         .         .       PROGRESS  .          .         .         .
resolve !       !         DONE      DONE      !       DONE      DONE       .         .         .
detach  !       !         !         !         !       DETACH    .          .         .         .
hook    !       !         !         !         !       hook_seen hook_seen  .         DONE      .
step    !       !         !         !         !       step_seen step_seen  DONE      .         .
settle  !       !         !         !         !       .         .          .         DONE      .
sweep   !       DONE      DONE      DONE      DONE    DONE      DONE       DONE      DONE      .
"""  # noqa: E501
EXPECTED_SESSION = """
        closed  opening ready  busy  stale
open    opening !       !      !     opening
opened  !       ready   !      !     !
begin   !       !       busy   !     !
finish  .       !       .      ready .
spoil   .       !       .      stale .
release .       closed  closed !     closed
"""
SHORTHAND = {
    "BILL": "=/Billed/ModelCallComplete",
    "PROGRESS": "=/Progressed/ToolProgress",
    "RETRY": "=/Retried/ModelRetry",
    "COMPACT": "compacting/Compacting/CompactionStarted",
    "SUMMARY": "sending/Compacted/CompactionComplete",
    "ERROR": "errored/Failed/ExecutorError",
    "REQUEST": "requested/Requested/ToolCallRequest",
    "ALLOW": "allowed/Started",
    "DETACH": "background/Detached",
    "DONE": "completed/Completed/ToolCallComplete",
}
OK = Outcome(ToolCallStatus.SUCCESS)
FAILURE = Failure(ErrorCode.SERVER_ERROR, "failed")


def cells(text):
    states, *rows = (line.split() for line in text.strip().splitlines())
    return {
        (state, trigger): SHORTHAND.get(cell, cell).replace("=", state)
        for trigger, *row in rows
        for state, cell in zip(states, row, strict=True)
    }


def observed(build, state, trigger, arguments):
    bench = Bench()
    model = build(bench.wiring)
    model.state = state
    try:
        taken = model.fire(trigger, *arguments(bench.wiring).get(trigger, ()))
    except IllegalTrigger as error:
        assert str(error) == f"{model.table.name}: '{trigger}' is illegal in '{state}'"
        taken = None
    if not taken:
        assert (model.state, bench.log, bench.moves) == (state, [], [])
        return "!" if taken is None else "."
    move = bench.moves[0]
    assert (move.source, move.trigger, move.destination) == (state, trigger, model.state)
    return "/".join([model.state, *(type(made).__name__ for made in bench.log + bench.events)])


def new_call(wiring):
    call = ToolCall(wiring, "id", "tool", "{}", None)
    call.outcome = OK
    return call


def turn_arguments(wiring):
    return {
        **dict.fromkeys(["text", "reasoning", "withdraw", "retry"], ("words",)),
        "send": [entries.Began("turn", ())],
        "steer": [entries.Steered(Message("user"))],
        "bill": [None, 0.0],
        "charge": [None],
        "reply": [entries.Replied(Origin("api", "model"))],
        "call": [new_call(wiring)],
        "output": [entries.Answered("id", ToolCallStatus.SUCCESS, "report")],
        "compacted": [entries.Compacted(0, "summary", 0, "model")],
        "stop": [Cancel()],
        "halted": [FAILURE],
    }


def call_arguments(wiring):
    return {
        **dict.fromkeys(["resolve", "hook", "step"], (OK,)),
        **dict.fromkeys(["detach", "settle"], ("report",)),
        "progress": [entries.NULL],
        "sweep": [ToolCallStatus.CANCELLED, "cause"],
    }


MACHINES = {
    "turn": (TURN, EXPECTED_TURN, Turn, turn_arguments),
    "tool_call": (TOOL_CALL, EXPECTED_TOOL_CALL, new_call, call_arguments),
    "session": (SESSION, EXPECTED_SESSION, SessionMachine, lambda wiring: {}),
}


@pytest.mark.parametrize(
    ("table", "expected", "build", "arguments"), MACHINES.values(), ids=MACHINES
)
def test_every_pair(table, expected, build, arguments):
    assert {
        (state, trigger): observed(build, state, trigger, arguments)
        for state in table.states
        for trigger in table.triggers
    } == cells(expected)


@pytest.mark.parametrize(
    ("state", "cause", "answered", "expected"),
    [
        (TurnState.STREAMING, None, True, "complete/Finished/TurnComplete"),
        (TurnState.STREAMING, None, False, SHORTHAND["ERROR"]),
        (TurnState.STREAMING, FAILURE, True, SHORTHAND["ERROR"]),
        (TurnState.STOPPING, Cancel(), True, "cancelled/Cancelled/TurnCancelled"),
        (TurnState.STOPPING, FAILURE, True, SHORTHAND["ERROR"]),
    ],
)
def test_the_guards_on_halted(state, cause, answered, expected):
    def build(wiring):
        turn = Turn(wiring)
        turn.output = entries.Json("{}") if answered else entries.NULL
        return turn

    assert observed(build, state, TurnTrigger.HALTED, lambda _: {"halted": [cause]}) == expected


@pytest.mark.parametrize(
    ("build", "question", "states"),
    [
        (Turn, "has_begun", "sending streaming compacting stopping complete cancelled errored"),
        (Turn, "is_under_way", "sending streaming compacting"),
        (Turn, "is_stopping", "stopping"),
        (Turn, "is_complete", "complete"),
        (new_call, "awaits_host", "requested"),
        (new_call, "has_outcome", "hook_seen step_seen completed"),
        (new_call, "is_complete", "completed"),
        (SessionMachine, "is_ready", "ready"),
        (SessionMachine, "is_closed", "closed"),
    ],
)
def test_the_questions_that_a_machine_answers(build, question, states):
    model = build(Bench().wiring)

    def answer(state):
        model.state = state
        return getattr(model, question)

    assert [state for state in model.table.states if answer(state)] == states.split()


class Door(StrEnum):
    SHUT = auto()
    OPEN = auto()


class Push(StrEnum):
    PUSH = auto()


def door(bench, *rows, ignored=None):
    ignored = {Door.OPEN: Push.PUSH} if ignored is None else ignored

    class Small(Model):
        table = Table("door", main_path=tuple(Door), rows=rows, ignored=ignored, illegal={})

    return Small(bench.wiring)


@pytest.mark.parametrize(
    ("ignored", "pair"),
    [({}, "open push"), ({tuple(Door): Push.PUSH}, "shut push")],
    ids=["forgotten", "declared twice"],
)
def test_a_table_must_declare_each_pair_once(ignored, pair):
    with pytest.raises(ValueError, match=rf"door table must declare each pair once: \['{pair}'\]"):
        door(Bench(), Row(Door.SHUT, Push.PUSH, Door.OPEN), ignored=ignored)


@pytest.mark.parametrize(
    ("entry", "declared"),
    [
        (entries.Text("creak"), None),
        (entries.Text("creak"), ReasoningChunk),
        (entries.Asked(), TextChunk),
        (None, TextChunk),
    ],
    ids=["undeclared", "another event", "an entry with no event", "no entry"],
)
def test_a_row_may_emit_only_the_event_that_it_declares(entry, declared):
    bench = Bench()
    model = door(bench, Row(Door.SHUT, Push.PUSH, Door.OPEN, lambda _: entry, declared))
    with pytest.raises(IllegalTrigger, match=r"door: 'push' gave .*, against its row"):
        model.fire(Push.PUSH)
    assert bench.log == []


@pytest.mark.parametrize(
    ("force", "state", "said"), [(1, Door.SHUT, "rattle 1"), (9, Door.OPEN, "creak 9")]
)
def test_the_first_row_whose_guard_holds_is_taken(force, state, said):
    def sound(name):
        return lambda model, force: entries.Text(f"{name} {force}")

    bench = Bench()
    model = door(
        bench,
        Row(Door.SHUT, Push.PUSH, Door.OPEN, sound("creak"), TextChunk, lambda _, force: force > 5),
        Row(Door.SHUT, Push.PUSH, Door.SHUT, sound("rattle"), TextChunk),
    )
    assert model.fire(Push.PUSH, force) is True
    assert (model.state, bench.log, bench.events) == (
        state,
        [entries.Text(said)],
        [TextChunk(said)],
    )
    assert [move[:-1] for move in bench.moves] == [
        ("door", "session", "turn", None, "shut", "push", state)
    ]
