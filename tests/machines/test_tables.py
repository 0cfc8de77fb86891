"""Every (state, trigger) pair, against tables that are written out here by hand.

A cell is "." for ignored, "!" for illegal, or "destination/emitted event".
"""

import pytest

from turnfsm.fsm import ErrorCode, Failure, ToolCallStatus
from turnfsm.fsm.session import SESSION, SessionMachine
from turnfsm.fsm.table import IllegalTrigger, Row, Table, Wiring
from turnfsm.fsm.tool_call import TOOL_CALL, Outcome, ToolCall
from turnfsm.fsm.turn import TURN, Cancel, Turn

EXPECTED_TURN = """
           idle                  sending               streaming                    stopping              complete cancelled errored
send       sending               .                     !                            .                     . . .
heard      !                     streaming             streaming                    .                     . . .
text       !                     !                     streaming/TextChunk          .                     . . .
reasoning  !                     !                     streaming/ReasoningChunk     .                     . . .
call       !                     !                     streaming/ToolCallRequest    .                     . . .
retry      !                     !                     streaming/ModelRetry         .                     . . .
compacting !                     !                     streaming/CompactionStarted  .                     . . .
compacted  !                     !                     streaming/CompactionComplete .                     . . .
stop       stopping              stopping              stopping                     .                     . . .
halted     errored/ExecutorError errored/ExecutorError errored/ExecutorError        errored/ExecutorError . . .
"""  # noqa: E501
EXPECTED_TOOL_CALL = """
        new               requested taken     approving running   hook_seen step_seen completed
request requested/Request !         !         !         !         !         !         !
take    !                 taken     !         !         !         !         !         .
ask     !                 !         approving !         !         !         !         .
start   !                 !         running   running   !         !         !         .
resolve !                 !         DONE      DONE      DONE      .         .         .
hook    !                 !         !         !         hook_seen .         DONE      .
step    !                 DONE      DONE      DONE      step_seen DONE      .         .
settle  !                 .         .         .         .         .         DONE      .
sweep   !                 DONE      DONE      DONE      DONE      DONE      DONE      .
""".replace("DONE", "completed/ToolCallComplete").replace("/Request", "/ToolCallRequest")
EXPECTED_SESSION = """
        closed  opening ready  busy  stale
open    opening !       !      !     opening
opened  !       ready   !      !     !
begin   !       !       busy   !     !
finish  !       !       !      ready !
spoil   .       !       stale  stale .
release .       closed  closed !     closed
"""
OK = Outcome(ToolCallStatus.SUCCESS)
FAILURE = Failure(ErrorCode.SERVER_ERROR, "failed")


def cells(text):
    states, *rows = (line.split() for line in text.strip().splitlines())
    return {
        (state, trigger): cell
        for trigger, *row in rows
        for state, cell in zip(states, row, strict=True)
    }


def observed(build, state, trigger, arguments):
    events, moves = [], []
    wiring = Wiring(events.append, moves.append)
    model = build(wiring)
    model.state = state
    try:
        taken = model.fire(trigger, *arguments(wiring).get(trigger, ()))
    except IllegalTrigger as error:
        assert repr(state) in str(error) and repr(trigger) in str(error)
        taken = None
    if not taken:
        assert (model.state, events, moves) == (state, [], [])
        return "!" if taken is None else "."
    assert (moves[0].source, moves[0].trigger, moves[0].destination) == (
        state,
        trigger,
        model.state,
    )
    return "/".join([model.state, *(type(event).__name__ for event in events)])


def new_call(wiring):
    call = ToolCall(wiring, "id", "tool", {}, None)
    call.outcome = OK
    return call


def turn_arguments(wiring):
    return {
        **dict.fromkeys(["text", "reasoning", "retry"], ("words",)),
        "call": [new_call(wiring)],
        "compacted": ["summary", "model"],
        "stop": [Cancel()],
        "halted": [FAILURE],
    }


def call_arguments(wiring):
    return dict.fromkeys(["resolve", "hook", "step", "sweep"], (OK,))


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
    ("state", "cause", "said", "expected"),
    [
        ("streaming", None, True, "complete/TurnComplete"),
        ("streaming", None, False, "errored/ExecutorError"),
        ("streaming", FAILURE, True, "errored/ExecutorError"),
        ("stopping", Cancel(), True, "cancelled/TurnCancelled"),
        ("stopping", FAILURE, True, "errored/ExecutorError"),
    ],
)
def test_the_guards_on_halted(state, cause, said, expected):
    def build(wiring):
        turn = Turn(wiring)
        turn.structured_output = {} if said else None
        return turn

    assert observed(build, state, "halted", lambda wiring: {"halted": [cause]}) == expected


@pytest.mark.parametrize("ignored", [{}, {"a b": "go"}], ids=["forgotten", "declared twice"])
def test_a_table_must_declare_each_pair_once(ignored):
    with pytest.raises(ValueError, match="each pair once"):
        Table("t", main_path="a b", rows=[Row("a", "go", "b")], ignored=ignored, illegal={})
