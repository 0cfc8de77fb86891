"""Joins the signals that belong to one tool call.

Steps arrive in order, each many times. Hooks and dispatches travel apart from them, and can be
early or late.
"""

from collections import deque

from attrs import frozen
from google.antigravity.types import Step

from turnfsm.fsm.events import ToolCallStatus
from turnfsm.fsm.tool_call import Outcome, ToolCall
from turnfsm.mapping.antigravity import builtins
from turnfsm.mapping.antigravity.signals import OutcomeHook
from turnfsm.mapping.results import failed


@frozen
class Run:
    call: ToolCall
    dispatch_id: str
    after: ToolCall | None  # the call before it in the reply, which it can overtake


@frozen
class Decline:
    """A call left queued by a crash. It belongs to a turn that has ended, and must not run."""

    dispatch_id: str


class HostCalls:
    """A host tool is announced by its step, and runs once its dispatch is in. They share an id."""

    def __init__(self) -> None:
        self._by_step: dict[int, ToolCall] = {}
        self._awaiting_dispatch: dict[str, Run] = {}
        self._early_dispatches: set[str] = set()
        self._leftovers: set[str] = set()

    def on_first_step(self, index: int, run: Run) -> Run | Decline | None:
        self._by_step[index] = run.call
        self._awaiting_dispatch[run.dispatch_id] = run
        return self._replay_dispatch(run.dispatch_id)

    def on_leftover_step(self, dispatch_id: str) -> Run | Decline | None:
        self._leftovers.add(dispatch_id)
        return self._replay_dispatch(dispatch_id)

    def on_dispatch(self, dispatch_id: str) -> Run | Decline | None:
        run = self._awaiting_dispatch.pop(dispatch_id, None)
        if run and run.call.state != "completed":
            return run
        if dispatch_id in self._leftovers:
            return Decline(dispatch_id)
        self._early_dispatches.add(dispatch_id)
        return None

    def on_last_step(self, step: Step) -> None:
        if call := self._by_step.pop(step.step_index, None):
            # Normally we have answered by now. If not, the harness has stopped waiting.
            call.fire("step", failed(step.error or "The harness gave up on the call."))
            call.fire("settle")

    def on_new_reply(self) -> None:
        self._leftovers.clear()  # their ids are free for the model to use again

    def has_result_in_flight(self) -> bool:
        return any(call.via == "hook" for call in self._by_step.values())

    def _replay_dispatch(self, dispatch_id: str) -> Run | Decline | None:
        if dispatch_id not in self._early_dispatches:
            return None
        self._early_dispatches.remove(dispatch_id)
        return self.on_dispatch(dispatch_id)


class HarnessCalls:
    """A built-in or MCP tool has no step until its pre-tool hook is answered, so that announces it.

    Its later hooks share that hook's position. Its step shares nothing, and is found by order.
    """

    def __init__(self) -> None:
        self._awaiting_step: deque[ToolCall] = deque()
        self._by_step: dict[int, ToolCall] = {}
        self._by_position: dict[int, ToolCall] = {}

    def on_announced(self, position: int, call: ToolCall) -> None:
        self._awaiting_step.append(call)
        self._by_position[position] = call

    def on_first_step(self, step: Step) -> None:
        self._awaiting_step = deque(c for c in self._awaiting_step if c.state != "completed")
        if step.tool_calls:
            self._pass_over_stepless_calls()
        if self._awaiting_step:
            self._by_step[step.step_index] = self._awaiting_step.popleft()

    def on_last_step(self, step: Step) -> None:
        if call := self._by_step.pop(step.step_index, None):
            call.fire("step", builtins.outcome_of_step(step))

    def on_outcome_hook(self, hook: OutcomeHook) -> None:
        if call := self._by_position.get(hook.position):
            call.fire("hook", builtins.outcome_of_hook(hook.result, builtin=not call.server))

    def on_new_reply(self) -> None:
        """The harness waits for its tools and their hooks before it asks the model again."""
        self._pass_over_stepless_calls()
        for position, call in list(self._by_position.items()):
            call.fire("settle")
            if call.state == "completed":
                del self._by_position[position]

    def _pass_over_stepless_calls(self) -> None:
        """MCP's resource tools fire no outcome hook, and need show no step unless they fail."""
        for call in list(self._awaiting_step):
            if call.state == "running" and builtins.is_resource_tool(call.name, call.server):
                self._awaiting_step.remove(call)
                call.fire("step", Outcome(ToolCallStatus.SUCCESS))
