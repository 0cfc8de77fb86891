"""The step-mapper: one turn's steps and hooks in, triggers out.

Steps arrive in order, each many times. Hooks and dispatches travel apart from them, and can be
early or late. They are joined like this:

- A host tool is announced by its step, and runs once its dispatch is in as well. They share an id.
- A tool that the harness runs has no step until its pre-tool hook is answered, so the hook
  announces it. Later hooks share its position; its step shares nothing, and is found by order.
"""

import re
from collections import deque
from collections.abc import Collection

from attrs import frozen
from google.antigravity.types import (
    Step,
    StepSource,
    StepStatus,
    StepTarget,
    StepType,
    UsageMetadata,
)

from turnfsm.fsm.tool_call import ToolCall
from turnfsm.fsm.turn import Failure, Turn
from turnfsm.mapping.antigravity import builtins, errors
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
from turnfsm.mapping.results import failed
from turnfsm.mapping.usage import Tokens, add_call

OUTPUT_RETRIES = 4  # of a reply that was truncated, blocked or malformed
_GIVING_UP = re.compile(r'^Agent execution terminated|\("agent executor error')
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
    first_of_reply: bool
    repeats_id: bool


@frozen
class Run:
    call: ToolCall
    dispatch_id: str


@frozen
class Rest:
    """The harness has come to rest."""

    failure: Failure | None


Duty = Allow | Acknowledge | Admit | Run | Rest


class StepMapper:
    def __init__(
        self, turn: Turn, model: str, harness_tools: Collection[str], spent: UsageMetadata
    ) -> None:
        self.spent = spent  # over the conversation's whole life
        self.echoes_due = 1  # the prompt's, and one for each steering message
        self._turn = turn
        self._model = model
        self._harness_tools = harness_tools
        self._first_step: int | None = None  # the prompt's echo; earlier steps are not this turn's
        self._newest_step = -1
        self._text_steps: set[int] = set()
        self._call_steps: dict[int, ToolCall] = {}
        self._host_steps: dict[int, ToolCall] = {}
        self._awaiting_step: deque[ToolCall] = deque()
        self._awaiting_dispatch: dict[str, ToolCall] = {}
        self._early_dispatches: set[str] = set()
        self._by_position: dict[int, ToolCall] = {}
        self._last_position = -2
        self._ids_of_reply: set[str | None] = set()
        self._compactions = 0  # begun, and awaiting their summaries
        self._summaries: list[str] = []
        self._http_code = 0
        self._bad_outputs = 0

    def feed(self, signal: Signal) -> Duty | None:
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
                return self._on_dispatch(signal.call.id or "")
            case OutcomeHook():
                self._on_outcome_hook(signal)
                return Acknowledge(signal.request_id)
            case CompactionHook():
                self._summaries.append(signal.summary)
                self._end_compaction()
                return Acknowledge(signal.request_id)
            case Idle() if signal.error:
                return Rest(errors.classify(signal.error, self._http_code))
            case Idle() if not self.echoes_due:
                return Rest(None)
        return None

    def announce(self, admit: Admit) -> ToolCall | None:
        request = admit.hook.call
        call = self._turn.call(request.name, request.args, request.server_name)
        if call and not admit.repeats_id:  # the harness drops such a call, and shows no step
            self._awaiting_step.append(call)
            self._by_position[admit.hook.position] = call
        return call

    def has_result_in_flight(self) -> bool:
        """Whether the harness has yet to show that it took in a host tool's result."""
        return any(call.via == "hook" for call in self._host_steps.values())

    def _on_step(self, step: Step) -> Run | None:
        index = step.step_index
        if index in self._text_steps:
            self._stream(step)
            return None
        run = self._on_new_step(step) if self._is_new(step) else None
        if step.status in _TERMINAL:
            self._on_terminal_step(step)
        if step.type is StepType.FINISH and self._is_ours(index):
            self._turn.structured_output = step.structured_output
        return run

    def _on_terminal_step(self, step: Step) -> None:
        if call := self._call_steps.pop(step.step_index, None):
            call.fire("step", builtins.outcome_of_step(step))
        elif call := self._host_steps.pop(step.step_index, None):
            # Normally we have answered by now. If not, the harness has stopped waiting.
            call.fire("step", failed(step.error or "The harness gave up on the call."))
            call.fire("settle")

    def _is_ours(self, index: int) -> bool:
        return self._first_step is not None and index >= self._first_step

    def _is_new(self, step: Step) -> bool:
        if self._first_step is None and step.source is StepSource.USER:
            self._first_step = step.step_index
        if self._first_step is None or step.step_index <= self._newest_step:
            return False
        self._newest_step = step.step_index
        return True

    def _on_new_step(self, step: Step) -> Run | None:
        if step.source is StepSource.USER:
            self.echoes_due -= 1
            self._turn.heard()
        elif step.type is StepType.COMPACTION:
            self._turn.fire("compacting")
            self._compactions += 1
            self._end_compaction()
        elif step.source is not StepSource.MODEL or step.type is StepType.FINISH:
            pass
        elif step.tool_calls and step.tool_calls[0].server_name == HOST_TOOL:
            return self._on_host_call(step)
        elif step.target is StepTarget.ENVIRONMENT or step.status is StepStatus.ERROR:
            if self._awaiting_step:
                self._call_steps[step.step_index] = self._awaiting_step.popleft()
        else:
            # The harness waits for its hooks before it asks the model again.
            self._settle()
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

    def _on_host_call(self, step: Step) -> Run | None:
        request = step.tool_calls[0]
        dispatch_id = request.id or ""
        if not (call := self._turn.call(request.name, request.args)):
            return None
        self._host_steps[step.step_index] = self._awaiting_dispatch[dispatch_id] = call
        if dispatch_id not in self._early_dispatches:
            return None
        self._early_dispatches.remove(dispatch_id)
        return self._on_dispatch(dispatch_id)

    def _on_dispatch(self, dispatch_id: str) -> Run | None:
        call = self._awaiting_dispatch.pop(dispatch_id, None)
        if call and call.state != "completed":
            return Run(call, dispatch_id)
        self._early_dispatches.add(dispatch_id)
        return None

    def _on_pre_hook(self, hook: PreHook) -> Allow | Admit:
        request = hook.call
        # By what is switched on, since the hook renames some host tools to built-ins' names.
        ours = request.server_name is None and request.name not in self._harness_tools
        if request.name == builtins.FINISH and not (ours or request.server_name):
            return Allow(hook.request_id)
        # Positions within a reply are consecutive; the next reply itself takes up one.
        first_of_reply = hook.position > self._last_position + 1
        if first_of_reply:
            self._ids_of_reply.clear()
            self._bad_outputs = 0
            self._settle()
            self._turn.need_model_again()
        repeats_id = request.id in self._ids_of_reply
        self._ids_of_reply.add(request.id)
        self._last_position = hook.position - repeats_id
        if ours and not repeats_id:
            return Allow(hook.request_id)
        return Admit(hook, first_of_reply, repeats_id)

    def _on_outcome_hook(self, hook: OutcomeHook) -> None:
        if call := self._by_position.get(hook.position):
            call.fire("hook", builtins.outcome_of_hook(hook.result, builtin=not call.server))

    def _settle(self) -> None:
        for position, call in list(self._by_position.items()):
            call.fire("settle")
            if call.state == "completed":
                del self._by_position[position]

    def _end_compaction(self) -> None:
        if self._compactions and self._summaries:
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


def _tokens(usage: UsageMetadata) -> Tokens:
    thoughts = usage.thoughts_token_count or 0
    return Tokens(
        input=usage.prompt_token_count or 0,
        cached=usage.cached_content_token_count or 0,
        output=(usage.candidates_token_count or 0) + thoughts,
        reasoning=thoughts,
        total=usage.total_token_count or 0,
    )
