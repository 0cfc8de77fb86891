import pytest

from turnfsm.fsm import (
    ContractViolation,
    ExecutorError,
    TextChunk,
    TextWithdrawn,
    ToolCallComplete,
    ToolCallRequest,
    ToolProgress,
    TurnCancelled,
    TurnComplete,
    check_events,
)

ASK = ToolCallRequest("t", {}, {"call_id": "1"})
DONE = ToolCallComplete("t", metadata={"call_id": "1"})
STEP = ToolProgress("t", 1, {"call_id": "1"})
END = TurnComplete()
NOT_THE_END = "(the agent's words): a TextWithdrawn is not the end of the text so far"


@pytest.mark.parametrize(
    "events",
    [
        [END],
        [TextChunk("a"), ASK, DONE, TextChunk("b"), TurnComplete("ab")],
        [TextChunk("a"), TurnCancelled()],
        [ASK, STEP, DONE, ExecutorError("x")],
        [TextChunk("ab"), TextChunk("c"), TextWithdrawn("bc"), TextChunk("d"), TurnComplete("ad")],
        [TextChunk("a"), TextWithdrawn("a"), END],
    ],
)
def test_a_good_stream_passes(events):
    assert check_events(iter(events)) is None


@pytest.mark.parametrize(
    ("events", "rule", "message"),
    [
        ([], 1, "(one ending): the stream has 0 endings"),
        ([TurnCancelled(), END], 1, "(one ending): the stream has 2 endings"),
        ([END, ASK, TextChunk("a")], 1, "(one ending): TextChunk follows the ending"),
        ([ASK, DONE, STEP, END], 2, "(one completion): t makes progress outside its call"),
        ([ASK, END], 2, "(one completion): 1 never completes"),
        ([DONE, ASK, END], 2, "(one completion): 1 completes with no request"),
        ([ASK, DONE, DONE, END], 2, "(one completion): 1 completes twice"),
        ([ASK, DONE, ASK, DONE, END], 2, "(one completion): 1 is requested twice"),
        (
            [ToolCallRequest("t", {}), END],
            2,
            "(one completion): ToolCallRequest of t has no call_id",
        ),
        (
            [ASK, ToolCallComplete("u", metadata=DONE.metadata), END],
            2,
            "(one completion): 1 completes under another name, u",
        ),
        ([TextChunk(""), END], 4, "(the agent's words): a TextChunk is empty"),
        (
            [TextChunk("a"), END],
            4,
            "(the agent's words): the response is not the TextChunks joined",
        ),
        (
            [TextChunk("a"), TextWithdrawn(""), END],
            4,
            "(the agent's words): a TextWithdrawn is empty",
        ),
        ([TextWithdrawn("a"), TurnCancelled()], 4, NOT_THE_END),
        ([TextChunk("ab"), TextWithdrawn("a"), TurnComplete("b")], 4, NOT_THE_END),
        ([TextChunk("a"), TextWithdrawn("a"), TextWithdrawn("a"), END], 4, NOT_THE_END),
        (
            [TextChunk("a"), TextWithdrawn("a"), TurnComplete("a")],
            4,
            "(the agent's words): the response is not the TextChunks joined",
        ),
        ([TurnComplete("")], 4, "(the agent's words): the response is not the TextChunks joined"),
    ],
)
def test_a_bad_stream_names_its_rule(events, rule, message):
    with pytest.raises(ContractViolation) as raised:
        check_events(events)
    assert (raised.value.rule, str(raised.value)) == (rule, f"rule {rule} {message}")
