"""The step-mapper: one turn's steps and hooks in, triggers out."""

import re
from collections.abc import Collection

from attrs import frozen
from google.antigravity import types
from google.antigravity.types import (
    Step,
    StepSource,
    StepStatus,
    StepTarget,
    StepType,
    UsageMetadata,
)

from turnfsm.fsm.events import ErrorCode
from turnfsm.fsm.tool_call import ToolCall
from turnfsm.fsm.turn import Failure, Turn
from turnfsm.mapping.antigravity import builtins, errors
from turnfsm.mapping.antigravity.pairing import Decline, HarnessCalls, HostCalls, Run
from turnfsm.mapping.antigravity.sdk import HOST_TOOL
from turnfsm.mapping.antigravity.signals import (
    CompactionHook,
    Dispatch,
    Idle,
    ModelError,
    OutcomeHook,
    PreHook,
    Signal,
)
from turnfsm.mapping.usage import Tokens, add_call

OUTPUT_RETRIES = 4  # of a reply that was truncated, blocked or malformed
_GIVING_UP = re.compile(r'^Agent execution terminated|\("agent executor error')
_NO_SUMMARY = "The model gave no summary of the history to compact. The history is kept."
_TERMINAL = (StepStatus.DONE, StepStatus.ERROR, StepStatus.CANCELED)


# What the back end must do next.


@frozen
class Allow:
    request_id: str


@frozen
class Acknowledge:
    request_id: str


@frozen
class Admit:
    """Wait for what came before this call, pass it to `announce`, and answer its hook."""

    hook: PreHook
    repeats_id: bool


@frozen
class Rest:
    """The harness has come to rest."""

    failure: Failure | None


Duty = Allow | Acknowledge | Admit | Run | Decline | Rest


class StepMapper:
    def __init__(
        self, turn: Turn, model: str, harness_tools: Collection[str], spent: UsageMetadata
    ) -> None:
        self.spent = spent  # over the conversation's whole life
        self.echoes_due = 1  # the prompt's, and one for each steering message
        self.last_of_reply: ToolCall | None = None
        self.has_blank_summary = False
        self._turn = turn
        self._model = model
        self._harness_tools = harness_tools
        self._first_step: int | None = None  # the prompt's echo; earlier steps are not this turn's
        self._newest_step = -1
        self._text_steps: set[int] = set()
        self._host_calls = HostCalls()
        self._harness_calls = HarnessCalls()
        self._last_position = -2
        self._ids_of_reply: set[str | None] = set()
        self._compactions = 0  # begun, and awaiting their summaries
        self._summaries: list[str] = []
        self._http_code = 0
        self._bad_outputs = 0

    def feed(self, signal: Signal) -> Duty | None:
        if self._summaries and _shows_progress(signal):
            self._end_compactions()
        duty = self._map(signal)
        if self._summaries and self._turn.usage:  # a summary can overtake its call's usage
            self._end_compactions()
        return duty

    def announce(self, admit: Admit) -> ToolCall | None:
        request = admit.hook.call
        call = self._turn.call(request.name, request.args, request.server_name)
        if call and not admit.repeats_id:  # the harness drops such a call, and shows no step
            self.last_of_reply = call
            self._harness_calls.on_announced(admit.hook.position, call)
        return call

    def has_result_in_flight(self) -> bool:
        """Whether the harness has yet to show that it took in a host tool's result."""
        return self._host_calls.has_result_in_flight()

    def _map(self, signal: Signal) -> Duty | None:
        match signal:
            case Step():
                return self._on_step(signal)
            case UsageMetadata():
                self._on_usage(signal)
            case ModelError():
                self._on_model_error(signal)
            case PreHook():
                return self._on_pre_hook(signal)
            case Dispatch():
                return self._host_calls.on_dispatch(signal.call.id or "")
            case OutcomeHook():
                self._harness_calls.on_outcome_hook(signal)
                return Acknowledge(signal.request_id)
            case CompactionHook():
                self._on_summary(signal.summary)
                return Acknowledge(signal.request_id)
            case Idle() if signal.error:
                return Rest(errors.classify(signal.error, self._http_code))
            case Idle() if not self.echoes_due:
                return Rest(None)
        return None

    def _on_step(self, step: Step) -> Run | Decline | None:
        index = step.step_index
        if index in self._text_steps:
            self._stream(step)
            return None
        is_new = self._is_new(step)
        if builtins.is_refusal(step):
            return None  # ours, so its call is complete. It may even bear another call's index
        run = self._on_new_step(step) if is_new else None
        if self._first_step is None or index < self._first_step:
            request = _host_request(step)
            return self._host_calls.on_leftover_step(request.id or "") if request else None
        if step.status in _TERMINAL:
            self._harness_calls.on_last_step(step)
            self._host_calls.on_last_step(step)
        if step.type is StepType.FINISH:
            self._turn.structured_output = step.structured_output
        return run

    def _is_new(self, step: Step) -> bool:
        if self._first_step is None and step.source is StepSource.USER:
            self._first_step = step.step_index
        if self._first_step is None or step.step_index <= self._newest_step:
            return False
        self._newest_step = step.step_index
        return True

    def _on_new_step(self, step: Step) -> Run | Decline | None:
        if step.source is StepSource.USER:
            self.echoes_due -= 1
            self._turn.heard()
        elif step.type is StepType.COMPACTION:
            self._turn.fire("compacting")
            self._compactions += 1
        elif step.source is not StepSource.MODEL or step.type is StepType.FINISH:
            pass
        elif request := _host_request(step):
            return self._on_host_call(step.step_index, request)
        elif step.target is StepTarget.ENVIRONMENT or step.status is StepStatus.ERROR:
            self._harness_calls.on_first_step(step)
        else:
            self._harness_calls.on_new_reply()
            self._text_steps.add(step.step_index)
            self._stream(step)
        return None

    def _stream(self, step: Step) -> None:
        if step.status is StepStatus.ERROR:  # its delta is the error's text
            return
        if step.thinking_delta:
            self._turn.fire("reasoning", step.thinking_delta)
        if step.content_delta:
            self._turn.say(step.content_delta)

    def _on_host_call(self, index: int, request: types.ToolCall) -> Run | Decline | None:
        if not (call := self._turn.call(request.name, request.args)):
            return None
        run, self.last_of_reply = Run(call, request.id or "", self.last_of_reply), call
        return self._host_calls.on_first_step(index, run)

    def _on_pre_hook(self, hook: PreHook) -> Allow | Admit:
        request = hook.call
        # By what is switched on, since the hook renames some host tools to built-ins' names.
        ours = request.server_name is None and request.name not in self._harness_tools
        if request.name == builtins.FINISH and not (ours or request.server_name):
            return Allow(hook.request_id)
        # Positions within a reply are consecutive; the next reply itself takes up one.
        if hook.position > self._last_position + 1:
            self.last_of_reply = None
            self._ids_of_reply.clear()
            self._host_calls.on_new_reply()
            self._bad_outputs = 0
            self._harness_calls.on_new_reply()
            self._turn.need_model_again()
        repeats_id = request.id in self._ids_of_reply
        self._ids_of_reply.add(request.id)
        self._last_position = hook.position - repeats_id
        if ours and not repeats_id:
            return Allow(hook.request_id)
        return Admit(hook, repeats_id)

    def _on_summary(self, summary: str) -> None:
        if summary:
            self._summaries.append(summary)
        else:  # the harness would go on, with nothing in place of the history
            self.has_blank_summary = True
            self._turn.fire("stop", Failure(ErrorCode.EMPTY_RESPONSE, _NO_SUMMARY))

    def _end_compactions(self) -> None:
        while self._compactions and self._summaries:
            self._compactions -= 1
            self._turn.fire("compacted", self._summaries.pop(0), self._model)

    def _on_model_error(self, error: ModelError) -> None:
        self._http_code = error.http_code
        text = error.step.error
        if not self._is_new(error.step) or _GIVING_UP.search(text):
            return
        empty = "cannot both be empty" in text
        self._bad_outputs += "model output error" in text and not empty
        if self._bad_outputs <= OUTPUT_RETRIES:  # else the harness gives up, and will say so
            self._turn.retry(text, empty=empty)

    def _on_usage(self, total: UsageMetadata) -> None:
        rise = Tokens(*map(int.__sub__, _tokens(total), _tokens(self.spent)))
        self.spent = total
        self._turn.usage = add_call(self._turn.usage, rise, self._model)


def _shows_progress(signal: Signal) -> bool:
    """Whether the harness has gone on from a compaction, so that no usage is due for it."""
    if isinstance(signal, Step):
        return signal.source is StepSource.MODEL
    return isinstance(signal, ModelError | Idle)


def _host_request(step: Step) -> types.ToolCall | None:
    is_host_call = step.tool_calls and step.tool_calls[0].server_name == HOST_TOOL
    return step.tool_calls[0] if is_host_call else None


def _tokens(usage: UsageMetadata) -> Tokens:
    thoughts = usage.thoughts_token_count or 0
    return Tokens(
        input=usage.prompt_token_count or 0,
        cached=usage.cached_content_token_count or 0,
        output=(usage.candidates_token_count or 0) + thoughts,
        reasoning=thoughts,
        total=usage.total_token_count or 0,
    )
