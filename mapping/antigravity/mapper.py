"""The step-mapper: one conversation's steps and hooks in, triggers out.

The relay plays a reply's words to the harness, and then its calls, one at a time. So a step of
text is the next of the words, and a new step of a tool is the current call's. Hooks carry the
call's id. Steps come in order, each many times, and may lag behind the hooks and the relay.
"""

from collections import deque

from attrs import define
from google.antigravity.types import Step, StepSource, StepStatus, StepTarget

from turnfsm.fsm.events import ToolCallStatus
from turnfsm.fsm.messages import OUTCOME_UNKNOWN
from turnfsm.fsm.tool_call import CallTrigger, Outcome, ToolCall
from turnfsm.fsm.turn import Turn
from turnfsm.mapping.antigravity import builtins
from turnfsm.mapping.antigravity.signals import OutcomeHook, PreHook, Report
from turnfsm.mapping.providers.reader import Piece

_TERMINAL = (StepStatus.DONE, StepStatus.ERROR, StepStatus.CANCELED)


@define
class PlayedCall:
    """What has come of a call that was played to the harness."""

    id: str
    pre_hook: PreHook | None = None
    call: ToolCall | None = None  # once it is announced
    step_index: int | None = None
    hook: Outcome | None = None
    report: Report | None = None

    @property
    def awaits_step(self) -> bool:
        return bool(self.call and self.call.has_started and self.step_index is None)

    @property
    def holds_up_others(self) -> bool:
        if not (self.call and self.report):
            return True
        # A call in the background must have its step, or the next call's would be taken for it.
        detached = builtins.is_detached(self.report) and self.step_index is not None
        return not (self.call.is_complete or detached)


class StepMapper:
    def __init__(self) -> None:
        self.current: PlayedCall | None = None
        self._turn: Turn | None = None
        self._words: deque[Piece] = deque()
        self._calls: dict[str, PlayedCall] = {}
        self._newest_step = -1

    @property
    def has_open_calls(self) -> bool:
        return any(played.call and not played.call.is_complete for played in self._calls.values())

    def expect_words(self, words: deque[Piece], turn: Turn) -> None:
        """Each is taken from `words` as its step comes."""
        self._words, self._turn = words, turn

    def expect_call(self, call_id: str) -> PlayedCall:
        self._calls = {i: p for i, p in self._calls.items() if p.call and not p.call.is_complete}
        self.current = self._calls[call_id] = PlayedCall(call_id)
        return self.current

    def feed(self, signal: Step | PreHook | OutcomeHook | Report) -> None:
        match signal:
            case Step():
                self._on_step(signal)
            case PreHook() if played := self._calls.get(signal.call.id or ""):
                played.pre_hook = signal
            case OutcomeHook() if (
                played := self._calls.get(signal.result.id or "")
            ) and played.call:
                played.hook = builtins.outcome_of_hook(signal.result)
                self._conclude(played)
            case Report() if played := self._calls.get(signal.call_id):
                played.report = signal
                self._conclude(played)

    def abandon(self) -> None:
        """The harness is gone. What it had told us of each call stands; the rest nobody knows."""
        for played in self._calls.values():
            if (call := played.call) and call.has_started:
                if played.hook:
                    call.fire(CallTrigger.HOOK, played.hook)
                if call.outcome:
                    call.fire(CallTrigger.SWEEP, ToolCallStatus.UNKNOWN, "")
                call.fire(
                    CallTrigger.RESOLVE, Outcome(ToolCallStatus.UNKNOWN, error=OUTCOME_UNKNOWN)
                )

    def _on_step(self, step: Step) -> None:
        if step.source is not StepSource.MODEL or builtins.is_refusal(step):
            return  # our placeholder, a complaint that the report repeats, or a refusal of ours
        has_failed = step.status is StepStatus.ERROR
        if step.target is StepTarget.USER and not has_failed:
            self._newest_step = max(step.step_index, self._newest_step)
            self._say(step.thinking_delta, is_reasoning=True)
            self._say(step.content_delta, is_reasoning=False)
            return
        # A step that names no tool may be a late one, so it counts only once it has failed.
        if step.step_index > self._newest_step and (step.tool_calls or has_failed):
            self._newest_step = step.step_index
            if self.current and self.current.awaits_step:
                self.current.step_index = step.step_index
        for played in self._calls.values():
            if played.call and played.step_index == step.step_index and step.status in _TERMINAL:
                played.call.fire(CallTrigger.STEP, builtins.outcome_of_step(step))
                self._conclude(played)

    def _say(self, delta: str, *, is_reasoning: bool) -> None:
        """In the provider's own chunks, which the relay has joined."""
        words, start = self._words, 0
        while self._turn and start < len(delta):
            index = next((i for i, p in enumerate(words) if p.is_reasoning == is_reasoning), None)
            if index is None:
                return
            text = delta[start : start + len(words[index].text)]
            start += len(text)
            if rest := words[index].text[len(text) :]:
                words[index] = Piece(rest, is_reasoning)
            else:
                del words[index]
            self._turn.say(text, is_reasoning=is_reasoning)

    def _conclude(self, played: PlayedCall) -> None:
        """A hook waits for the report, so that a call completes with what the model is told."""
        call, report = played.call, played.report
        if not (call and report and call.has_started):
            return
        if builtins.is_detached(report):
            call.fire(CallTrigger.DETACH, report.text)
            if played.hook:
                call.fire(CallTrigger.HOOK, played.hook)
        elif played.hook:
            call.fire(CallTrigger.HOOK, builtins.with_report(call, played.hook, report))
        else:  # the harness waits for its hooks before it reports, so none is due
            call.fire(CallTrigger.SETTLE, report.text)
