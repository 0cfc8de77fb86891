"""The step-mapper, given orders of signals that no recorded trace shows."""

import json
from collections import deque
from itertools import permutations

import pytest
from google.antigravity import types
from google.antigravity.types import Step, StepSource, StepStatus, StepTarget

from tests.machines.bench import Bench
from turnfsm.fsm import ReasoningChunk, TextChunk, ToolCallStatus
from turnfsm.fsm.causes import Cancel
from turnfsm.fsm.entries import Completed, Detached
from turnfsm.fsm.messages import OUTCOME_UNKNOWN, Attachment
from turnfsm.fsm.tool_call import CallTrigger
from turnfsm.fsm.turn import TurnTrigger
from turnfsm.mapping.antigravity import wire
from turnfsm.mapping.antigravity.mapper import StepMapper
from turnfsm.mapping.antigravity.signals import OutcomeHook, PreHook, Report
from turnfsm.mapping.providers.reader import Piece

ACTIVE, DONE, ERROR = StepStatus.ACTIVE, StepStatus.DONE, StepStatus.ERROR
PICTURE = (Attachment("image/png", "data"),)
DETACHED = "Tool is running as a background task"
FAILED = "Encountered error in step execution"


def step(index, status=ACTIVE, source=StepSource.MODEL, target=StepTarget.USER, **fields):
    return Step(step_index=index, source=source, target=target, status=status, **fields)


def nameless_step(index, status=ACTIVE, **fields):
    return step(index, status, target=StepTarget.ENVIRONMENT, **fields)


def ran(code):
    return {"exit_code": code, "combined_output": "out"}


def command_step(index, status=DONE, code=0, **fields):
    call = types.ToolCall(name="run_command", args=ran(code))
    return nameless_step(index, status, tool_calls=[call], **fields)


def hook(call_id="a", code=0):
    result = types.ToolResult(name="run_command", id=call_id, result=json.dumps(ran(code)))
    return OutcomeHook("request", result)


class Mapped(Bench):
    def __init__(self):
        super().__init__()
        self.stream()
        self.mapper = StepMapper()

    def feed(self, *signals):
        for signal in signals:
            self.mapper.feed(signal)

    def announce(self, call_id="a", name="run_command"):
        played = self.mapper.expect_call(call_id)
        played.call = self.turn.call(call_id, name, "{}")
        played.call.fire(CallTrigger.TAKE)
        return played

    def start(self, *args, **options):
        played = self.announce(*args, **options)
        played.call.fire(CallTrigger.ALLOW)
        played.call.fire(CallTrigger.START)
        return played

    @property
    def outcomes(self):
        return [(done.call_id, done.status, done.error) for done in self.of(Completed)]


@pytest.fixture
def mapped():
    return Mapped()


@pytest.mark.parametrize(
    ("deltas", "chunks", "left"),
    [
        (["abcde"], ["ab", "c", "de"], []),
        (["a", "bcd"], ["a", "b", "c", "d"], ["e"]),
        (["abcde and more", "again"], ["ab", "c", "de"], []),
    ],
)
def test_text_is_said_in_the_providers_chunks(mapped, deltas, chunks, left):
    words = deque(map(Piece, ["ab", "c", "de"]))
    mapped.mapper.expect_words(words, mapped.turn)
    mapped.feed(*(step(1, content_delta=delta) for delta in deltas))
    assert mapped.events == list(map(TextChunk, chunks))
    assert list(words) == list(map(Piece, left))


def test_reasoning_and_text_are_kept_apart(mapped):
    words = deque([Piece("hm", True), Piece("yes")])
    mapped.mapper.expect_words(words, mapped.turn)
    mapped.feed(step(1, thinking_delta="h"), step(1, thinking_delta="m", content_delta="yes"))
    assert mapped.events == [ReasoningChunk("h"), ReasoningChunk("m"), TextChunk("yes")]


@pytest.mark.parametrize(
    "other",
    [
        step(1, source=StepSource.USER, content_delta="the placeholder"),
        step(1, source=StepSource.SYSTEM, content_delta="a notice"),
        step(1, ERROR, content_delta="an error"),
        command_step(1, ACTIVE, content_delta="a caption"),
    ],
    ids=lambda other: other.content_delta,
)
def test_only_the_models_words_are_said(mapped, other):
    mapped.mapper.expect_words(deque([Piece("words")]), mapped.turn)
    mapped.feed(other, step(2, content_delta="words"))
    assert mapped.events == [TextChunk("words")]


def test_signals_that_nothing_waits_for_are_dropped(mapped):
    stray = PreHook("request", types.ToolCall(name="run_command", id="stray"))
    mapped.feed(step(1, content_delta="words"), command_step(2), stray)
    played = mapped.start()
    mapped.feed(stray, hook("stray"), Report("stray", "text"), command_step(2), step(1, ERROR))
    assert (played.pre_hook, played.hook, played.report, played.step_index) == (None,) * 4
    assert len(mapped.events) == 1


def test_a_call_gets_its_pre_hook_but_no_step_before_it_starts(mapped):
    played = mapped.mapper.expect_call("a")
    asked = PreHook("request", types.ToolCall(name="run_command", id="a"))
    mapped.feed(asked, command_step(1), hook())
    assert (played.pre_hook, played.step_index, played.hook) == (asked, None, None)
    assert played.holds_up_others and not mapped.mapper.has_open_calls


@pytest.mark.parametrize(
    "signals",
    [
        order
        for order in permutations(
            [hook(code=3), command_step(1, code=3), Report("a", "told", PICTURE)]
        )
        if order.index(hook(code=3)) < order.index(Report("a", "told", PICTURE))
    ],
)
def test_a_call_completes_once_its_step_its_hook_and_its_report_are_in(mapped, signals):
    played = mapped.start()
    for signal in signals:
        assert played.holds_up_others and mapped.mapper.has_open_calls
        mapped.feed(signal)
    assert not (played.holds_up_others or mapped.mapper.has_open_calls)
    (done,) = mapped.of(Completed)
    assert (done.status, done.result.value) == ("error", {"exit_code": 3, "output": "out"})
    assert (done.via, done.report, done.attachments) == ("hook", "told", PICTURE)


@pytest.mark.parametrize("order", [1, -1], ids=["step first", "report first"])
@pytest.mark.parametrize(
    ("last", "status"),
    [
        (command_step(1), "success"),
        (command_step(1, ERROR), "error"),
        (command_step(1, StepStatus.CANCELED), "cancelled"),
    ],
)
def test_a_call_with_no_hook_completes_by_its_step(mapped, last, status, order):
    mapped.start()
    mapped.feed(*[last, Report("a", "told")][::order])
    assert [(d.status, d.via, d.report) for d in mapped.of(Completed)] == [(status, "step", "told")]


def test_a_late_refusal_is_not_the_next_calls_failure(mapped):
    played = mapped.start()
    mapped.feed(step(1, ERROR, error='No. ("denied by pre-tool hook: No.")'), command_step(2))
    assert played.step_index == 2


def test_a_call_in_the_background_holds_up_others_until_its_step_is_in(mapped):
    first = mapped.start()
    mapped.feed(Report("a", DETACHED))
    assert first.holds_up_others and mapped.of(Detached) == [Detached("a", DETACHED)]
    mapped.feed(command_step(1, ACTIVE))
    assert not first.holds_up_others
    mapped.start("b")
    mapped.feed(command_step(1, code=3), command_step(2), hook("b"), Report("b", "told"))
    mapped.feed(hook("a", code=3))
    assert mapped.outcomes == [
        ("b", "success", None),
        ("a", "error", "The command exited with code 3."),
    ]


@pytest.mark.parametrize("earlier", [[], [nameless_step(1, DONE), nameless_step(2)]])
def test_a_call_fails_by_a_nameless_step_that_may_have_begun_before(mapped, earlier):
    mapped.start(name="view_file")
    mapped.feed(Report("a", FAILED), *earlier, step(2, ERROR, error="no such file"))
    assert mapped.outcomes == [("a", "error", "no such file")]


def test_a_late_nameless_step_is_not_the_next_calls(mapped):
    played = mapped.start()
    mapped.feed(nameless_step(1, DONE), command_step(2))
    assert played.step_index == 2


@pytest.mark.parametrize(
    ("signals", "status", "error"),
    [
        ([], ToolCallStatus.UNKNOWN, OUTCOME_UNKNOWN),
        ([Report("a", DETACHED)], ToolCallStatus.UNKNOWN, OUTCOME_UNKNOWN),
        ([hook()], ToolCallStatus.SUCCESS, None),
        ([hook(code=3)], ToolCallStatus.ERROR, "The command exited with code 3."),
        ([command_step(1, code=3)], ToolCallStatus.ERROR, "The command exited with code 3."),
    ],
)
def test_what_a_lost_harness_had_said_of_a_call_stands(mapped, signals, status, error):
    mapped.start()
    mapped.feed(*signals)
    mapped.mapper.abandon()
    assert mapped.outcomes == [("a", status, error)]


def test_a_lost_harness_leaves_a_call_that_had_not_started_to_the_executor(mapped):
    played = mapped.announce()
    mapped.mapper.abandon()
    assert not played.call.has_outcome


def test_a_failed_command_is_no_success_when_a_stop_overtakes_its_step(mapped):
    mapped.start()
    mapped.feed(hook(code=3), Report("a", "told"))
    mapped.turn.fire(TurnTrigger.STOP, Cancel())
    assert mapped.outcomes == [("a", "error", "The command exited with code 3.")]


@pytest.mark.parametrize(
    ("response", "text"),
    [
        ({"output": "Created At: 1\nCompleted At: 2\n\nwords"}, "words"),
        ({"results": [{"line": None, "found": True}]}, '[{"line":null,"found":true}]'),
    ],
)
def test_a_report_is_plain_text_or_json(response, text):
    picture = {"inlineData": {"mimeType": "image/png", "data": "data"}}
    answer = {"id": "a", "response": response, "parts": [picture]}
    request = json.dumps({"contents": [{"parts": [{"functionResponse": answer}]}]}).encode()
    assert wire.report_in(request, "a", "id") == Report("a", text, PICTURE)
    assert wire.report_in(request, "b", "id") is None
