"""One tool call: requested once, completed once.

`allow` has no row before `taken`, `start` follows it only once the log has it, and a stop sweeps
every call to `completed`. That is why no tool runs unannounced, unrecorded, or after a stop.
"""

import json
import time
from enum import StrEnum, auto

from attrs import evolve, frozen

from turnfsm.fsm.entries import NULL, Completed, Detached, Json, Progressed, Requested, Started
from turnfsm.fsm.events import ToolCallComplete, ToolCallRequest, ToolCallStatus, ToolProgress
from turnfsm.fsm.messages import Attachment
from turnfsm.fsm.table import Model, Row, Table, Wiring


class CallState(StrEnum):
    NEW = auto()
    REQUESTED = auto()
    TAKEN = auto()
    APPROVING = auto()
    ALLOWED = auto()
    RUNNING = auto()
    BACKGROUND = auto()
    HOOK_SEEN = auto()
    STEP_SEEN = auto()
    COMPLETED = auto()


class CallTrigger(StrEnum):
    REQUEST = auto()  # the turn: the model has called a tool
    TAKE = auto()  # the executor: the host has taken the request, and asked for the next event
    ASK = auto()  # the executor: the approver is being asked
    ALLOW = auto()  # the executor: nothing stands against the call
    START = auto()  # the executor: that is on disk, so the tool runs
    PROGRESS = auto()  # the tool itself
    RESOLVE = auto()  # the executor knows the whole outcome: a refusal, a timeout, a host's result
    DETACH = auto()  # the mapper: the tool goes on in the background
    HOOK = auto()  # the mapper: a hook gave the outcome of a tool that the SDK runs
    STEP = auto()  # the mapper: the call's terminal step is in
    SETTLE = auto()  # the mapper: the SDK has moved on, so no hook is due
    SWEEP = auto()  # the turn: it was stopped, or has ended


@frozen
class Outcome:
    status: ToolCallStatus
    result: Json = NULL
    error: str | None = None
    report: str | None = None  # what the model is told; by default the result, or else the error
    attachments: tuple[Attachment, ...] = ()  # which it is shown too


class ToolCall(Model[CallState, CallTrigger]):
    call_id: str

    def __init__(
        self, wiring: Wiring, call_id: str, name: str, arguments: str, server: str | None
    ) -> None:
        super().__init__(wiring, call_id)
        self.name = name
        self.arguments = arguments
        self.server = server
        self.outcome: Outcome | None = None  # the best that is known so far
        self._since: float | None = None

    @property
    def awaits_host(self) -> bool:
        return self.state is S.REQUESTED

    @property
    def has_started(self) -> bool:
        return self._since is not None or self.state is S.RUNNING

    @property
    def has_outcome(self) -> bool:
        return self.state in (*HALF_SEEN, S.COMPLETED)

    @property
    def has_succeeded(self) -> bool:
        return self.outcome is not None and self.outcome.status is ToolCallStatus.SUCCESS

    @property
    def is_complete(self) -> bool:
        return self.state is S.COMPLETED

    # Effects.

    def _announce(self) -> Requested:
        return Requested(self.call_id, self.name, self.arguments, self.server)

    def _allow(self, arguments: str | None = None) -> Started:
        self.arguments = arguments or self.arguments
        return Started(self.call_id, arguments)

    def _progress(self, value: Json) -> Progressed:
        return Progressed(self.call_id, self.name, value, self.server)

    def _start_clock(self) -> None:
        self._since = time.monotonic()

    def _detach(self, report: str) -> Detached:
        return Detached(self.call_id, report)

    def _note(self, outcome: Outcome) -> None:
        self.outcome = outcome

    def _by_hook(self, hook: Outcome) -> Completed:
        return self._complete("hook", _merge(hook, self.outcome) if self.outcome else hook)

    def _by_both(self, step: Outcome) -> Completed:
        return self._complete("hook", _merge(self.outcome or step, step))

    def _by_step(self, report: str) -> Completed:
        assert self.outcome
        return self._complete("step", evolve(self.outcome, report=report))

    def _by_sweep(self, status: ToolCallStatus, cause: str) -> Completed:
        when = "while the tool was running. It may have taken effect, in whole or in part"
        if not self.has_started:
            when = "before the tool started. It never ran"
        return self._complete("sweep", self.outcome or Outcome(status, error=f"{cause} {when}."))

    def _complete(self, via: str, outcome: Outcome) -> Completed:
        self.outcome = outcome
        elapsed = 0.0 if self._since is None else (time.monotonic() - self._since) * 1000
        details = (outcome.result, outcome.error, outcome.report, outcome.attachments, self.server)
        return Completed(self.call_id, self.name, outcome.status, via, elapsed, *details)


def _merge(hook: Outcome, step: Outcome) -> Outcome:
    """A failure counts whoever saw it. Only a step has a diff, and only a hook a file's text."""
    verdict = step if hook.status is ToolCallStatus.SUCCESS else hook
    result = hook.result if step.result is NULL else step.result
    if isinstance(hook.result.value, dict) and isinstance(step.result.value, dict):
        result = Json(json.dumps(hook.result.value | step.result.value))
    return Outcome(verdict.status, result, verdict.error, hook.report, hook.attachments)


S = CallState
T = CallTrigger
C = ToolCall
UNDECIDED = (S.TAKEN, S.APPROVING)
AT_WORK = (S.RUNNING, S.BACKGROUND)
HALF_SEEN = (S.HOOK_SEEN, S.STEP_SEEN)
OPEN = (S.REQUESTED, *UNDECIDED, S.ALLOWED, *AT_WORK, *HALF_SEEN)
RESOLVABLE = (*UNDECIDED, *AT_WORK)
ADMISSION = (T.TAKE, T.ASK, T.ALLOW, T.START)
FROM_SDK = (T.DETACH, T.HOOK, T.STEP, T.SETTLE)

# fmt: off
TOOL_CALL = ToolCall.table = Table[S, T](
    "tool_call",
    main_path=(S.NEW, S.REQUESTED, S.TAKEN, S.ALLOWED, S.RUNNING, S.COMPLETED),
    endings=(S.COMPLETED,),
    rows=[
        Row(S.NEW,       T.REQUEST,  S.REQUESTED,  C._announce, ToolCallRequest),
        Row(S.REQUESTED, T.TAKE,     S.TAKEN),
        Row(S.TAKEN,     T.ASK,      S.APPROVING),
        Row(UNDECIDED,   T.ALLOW,    S.ALLOWED,    C._allow),
        Row(S.ALLOWED,   T.START,    S.RUNNING,    C._start_clock),
        Row(S.RUNNING,   T.PROGRESS, S.RUNNING,    C._progress, ToolProgress),
        Row(RESOLVABLE,  T.RESOLVE,  S.COMPLETED,  C._by_hook,  ToolCallComplete),
        Row(S.RUNNING,   T.DETACH,   S.BACKGROUND, C._detach),
        Row(AT_WORK,     T.HOOK,     S.HOOK_SEEN,  C._note),
        Row(AT_WORK,     T.STEP,     S.STEP_SEEN,  C._note),
        Row(S.HOOK_SEEN, T.STEP,     S.COMPLETED,  C._by_both,  ToolCallComplete),
        Row(S.STEP_SEEN, T.HOOK,     S.COMPLETED,  C._by_hook,  ToolCallComplete),
        Row(S.STEP_SEEN, T.SETTLE,   S.COMPLETED,  C._by_step,  ToolCallComplete),
        Row(OPEN,        T.SWEEP,    S.COMPLETED,  C._by_sweep, ToolCallComplete),
    ],
    ignored={
        tuple(state for state in S if state is not S.RUNNING): T.PROGRESS,
        S.RUNNING:    T.SETTLE,
        S.BACKGROUND: (T.DETACH, T.SETTLE),
        S.HOOK_SEEN:  (T.RESOLVE, T.DETACH, T.HOOK, T.SETTLE),
        S.STEP_SEEN:  (T.RESOLVE, T.DETACH, T.STEP),
        S.COMPLETED:  (*ADMISSION, T.RESOLVE, *FROM_SDK, T.SWEEP),
    },
    illegal={
        S.NEW:                  (*ADMISSION, T.RESOLVE, *FROM_SDK, T.SWEEP),
        S.REQUESTED:            (T.REQUEST, T.ASK, T.ALLOW, T.START, T.RESOLVE, *FROM_SDK),
        S.TAKEN:                (T.REQUEST, T.TAKE, T.START, *FROM_SDK),
        S.APPROVING:            (T.REQUEST, T.TAKE, T.ASK, T.START, *FROM_SDK),
        S.ALLOWED:              (T.REQUEST, T.TAKE, T.ASK, T.ALLOW, T.RESOLVE, *FROM_SDK),
        (*AT_WORK, *HALF_SEEN): (T.REQUEST, *ADMISSION),
        S.COMPLETED:            T.REQUEST,
    },
)
# fmt: on
