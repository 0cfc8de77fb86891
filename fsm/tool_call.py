"""One tool call: requested once, completed once.

Triggers, and who sends them:

    request  the turn     the model has called a tool
    take     the driver   the host has taken the request, and asked for the next event
    ask      the driver   the approver is being asked
    start    the driver   the tool may run
    resolve  the driver   we know the whole outcome: a refusal, a timeout, a host tool's result
    hook     the mapper   a hook gave the outcome of a tool that the SDK runs
    step     the mapper   the call's terminal step is in
    settle   the mapper   the model has moved on, so no hook is due
    sweep    the turn     the turn was stopped, or has ended

`start` has no row before `taken`, and a stop sweeps every call to `completed`. That is why no tool
runs unannounced, or after a stop.
"""

import copy
import time
from typing import Any

from attrs import evolve, frozen

from turnfsm.fsm.events import ToolCallComplete, ToolCallRequest, ToolCallStatus
from turnfsm.fsm.table import Model, Row, Table, Wiring

NOT_STARTED = "requested taken approving"
OPEN = f"{NOT_STARTED} running hook_seen step_seen"

# fmt: off
TOOL_CALL = Table(
    "tool_call",
    main_path="new requested taken running completed",
    endings="completed",
    rows=[
        Row("new",                     "request", "requested", "_announce", ToolCallRequest),
        Row("requested",               "take",    "taken"),
        Row("taken",                   "ask",     "approving"),
        Row("taken approving",         "start",   "running",   "_start_clock"),
        Row("taken approving running", "resolve", "completed", "_by_hook",  ToolCallComplete),
        Row("running",                 "hook",    "hook_seen", "_note"),
        Row("running",                 "step",    "step_seen", "_note"),
        Row("hook_seen",               "step",    "completed", "_by_both",  ToolCallComplete),
        Row("step_seen",               "hook",    "completed", "_by_hook",  ToolCallComplete),
        Row("step_seen",               "settle",  "completed", "_by_step",  ToolCallComplete),
        Row(NOT_STARTED,               "step",    "completed", "_by_step",  ToolCallComplete),
        Row(OPEN,                      "sweep",   "completed", "_by_sweep", ToolCallComplete),
    ],
    ignored={
        f"{NOT_STARTED} running": "settle",
        "hook_seen":              "resolve hook settle",
        "step_seen":              "resolve step",
        "completed":              "take ask start resolve hook step settle sweep",
    },
    illegal={
        "new":                         "take ask start resolve hook step settle sweep",
        "requested":                   "request ask start resolve hook",
        "taken":                       "request take hook",
        "approving":                   "request take ask hook",
        "running hook_seen step_seen": "request take ask start",
        "completed":                   "request",
    },
)
# fmt: on


@frozen
class Outcome:
    status: ToolCallStatus
    result: Any = None
    error: str | None = None
    report: str | None = None  # what the model is told, where that is more than `error`


class ToolCall(Model):
    __slots__ = ("_since", "args", "name", "outcome", "server", "via")
    table = TOOL_CALL
    call_id: str

    def __init__(
        self, wiring: Wiring, call_id: str, name: str, args: dict[str, Any], server: str | None
    ) -> None:
        super().__init__(wiring, call_id)
        self.name = name
        self.args = args
        self.server = server
        self.outcome: Outcome | None = None  # the best that is known so far
        self.via: str | None = None
        self._since: float | None = None

    def _announce(self) -> ToolCallRequest:
        # A copy, so that a host that edits the event does not change what runs.
        return ToolCallRequest(self.name, copy.deepcopy(self.args), self._metadata())

    def _start_clock(self) -> None:
        self._since = time.monotonic()

    def _note(self, outcome: Outcome) -> None:
        self.outcome = outcome

    def _by_hook(self, hook: Outcome) -> ToolCallComplete:
        return self._complete("hook", _merge(hook, self.outcome or hook))

    def _by_both(self, step: Outcome) -> ToolCallComplete:
        return self._complete("hook", _merge(self.outcome or step, step))

    def _by_step(self, step: Outcome | None = None) -> ToolCallComplete:
        known = step or self.outcome
        assert known
        return self._complete("step", known)

    def _by_sweep(self, otherwise: Outcome) -> ToolCallComplete:
        return self._complete("sweep", self.outcome or otherwise)

    def _complete(self, via: str, outcome: Outcome) -> ToolCallComplete:
        self.outcome, self.via = outcome, via
        elapsed = 0.0 if self._since is None else (time.monotonic() - self._since) * 1000
        metadata = {**self._metadata(), "via": via}
        return ToolCallComplete(
            self.name, outcome.status, outcome.result, outcome.error, elapsed, metadata
        )

    def _metadata(self) -> dict[str, Any]:
        return {"call_id": self.call_id, **({"server": self.server} if self.server else {})}


def _merge(hook: Outcome, step: Outcome) -> Outcome:
    """A failure counts whoever saw it. Only a step has a diff or a command's exit code."""
    verdict = step if hook.status is ToolCallStatus.SUCCESS else hook
    return evolve(verdict, result=hook.result if step.result is None else step.result)
