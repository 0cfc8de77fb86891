"""One turn: exactly one ending, and every tool call completed before it. The table is last."""

import re
from collections.abc import Collection
from enum import StrEnum, auto
from itertools import chain

from turnfsm.fsm import entries
from turnfsm.fsm.causes import Cancel, Cause, Failure
from turnfsm.fsm.entries import NULL, Entry, Json
from turnfsm.fsm.events import (
    CompactionComplete,
    CompactionStarted,
    ErrorCode,
    ExecutorError,
    ModelCallComplete,
    ModelRetry,
    ReasoningChunk,
    TextChunk,
    TextWithdrawn,
    ToolCallStatus,
    TurnCancelled,
    TurnComplete,
    Usage,
    add_usage,
)
from turnfsm.fsm.table import Model, Row, Table, Wiring
from turnfsm.fsm.tool_call import CallTrigger, ToolCall
from turnfsm.fsm.words import Words

EMPTY = Failure(ErrorCode.EMPTY_RESPONSE, "The model gave an empty reply.")


class TurnState(StrEnum):
    IDLE = auto()
    SENDING = auto()
    STREAMING = auto()
    COMPACTING = auto()
    STOPPING = auto()
    COMPLETE = auto()
    CANCELLED = auto()
    ERRORED = auto()


class TurnTrigger(StrEnum):
    """The step-mapper sends `text` and `reasoning` on Antigravity, and the driver all others."""

    SEND = auto()  # the policy allows the turn, and its messages join the history
    STEER = auto()  # so does a steering message, at the next model call
    ASK = auto()  # a model call begins
    TEXT = auto()
    REASONING = auto()
    WITHDRAW = auto()  # a retry has not repeated what the failed attempt said
    BILL = auto()  # the model call is over, well or not
    RETRY = auto()
    REPLY = auto()  # its provider says that it ended well
    CALL = auto()  # one of its tool calls is announced
    OUTPUT = auto()  # or was for structured output
    CHARGE = auto()  # a tool has spent tokens of its own
    COMPACT = auto()
    COMPACTED = auto()
    GIVE_UP = auto()  # on the compaction, which then changes nothing
    STOP = auto()  # from anyone: an interrupt, a limit or a fatal error. The first cause stands
    HALTED = auto()  # the back end has come to rest, perhaps with a failure


class Turn(Model[TurnState, TurnTrigger]):
    def __init__(self, wiring: Wiring, *secrets: Collection[str]) -> None:
        super().__init__(wiring)
        self.calls: dict[str, ToolCall] = {}
        self.cause: Cause | None = None
        self.usage: Usage | None = None
        self.output: Json = NULL
        self.continue_turn = False
        self._words = Words()
        self._phase = "model"
        self._reply_tokens = 0  # without those of summaries and sub-agents
        self._secrets = secrets

    @property
    def has_begun(self) -> bool:
        return self.state is not S.IDLE

    @property
    def is_under_way(self) -> bool:
        return self.state in UNDER_WAY

    @property
    def is_stopping(self) -> bool:
        return self.state is S.STOPPING

    @property
    def is_complete(self) -> bool:
        return self.state is S.COMPLETE

    # Triggers that take more than a row.

    def say(self, delta: str, *, is_reasoning: bool = False) -> None:
        if is_reasoning:
            self.fire(T.REASONING, delta)
        else:
            self._show(*self._words.hear(delta))

    def reply(self, reply: entries.Replied) -> None:
        self._show(*self._words.end_attempt())
        self.fire(T.REPLY, reply)

    def call(
        self, call_id: str, name: str, arguments: str, server: str | None = None
    ) -> ToolCall | None:
        """Announces a tool call, unless the turn is past taking one."""
        call = ToolCall(self.wiring, call_id, name, arguments, server)
        return call if self.fire(T.CALL, call) else None

    def halted(self, failure: Failure | None = None) -> None:
        self.fire(T.HALTED, self.cause or failure)

    def _show(self, withdrawn: str, new: str) -> None:
        if withdrawn:
            self.fire(T.WITHDRAW, withdrawn)
        if new:
            self.fire(T.TEXT, new)

    # Guards.

    def answered(self, cause: Cause | None) -> bool:
        return cause is None and bool(
            self._words.said or self.calls or self._reply_tokens or self.output is not NULL
        )

    def called_off(self, cause: Cause | None) -> bool:
        return isinstance(cause, Cancel)

    # Effects.

    def _log(self, entry: Entry) -> Entry:
        return entry

    def _ask(self) -> Entry:
        self.output, self.continue_turn = NULL, False  # they answered an earlier request
        return entries.Asked()

    def _text(self, text: str) -> Entry:
        self._words.said.append(text)
        return entries.Text(text)

    def _reasoning(self, delta: str) -> Entry:
        return entries.Reasoning(delta)

    def _withdraw(self, text: str) -> Entry:
        self._words.withdraw()
        return entries.Withdrawn(text)

    def _bill(self, usage: Usage | None, duration_ms: float) -> Entry:
        self.usage = add_usage(self.usage, usage)
        return entries.Billed(usage, duration_ms)

    def _bill_reply(self, usage: Usage | None, duration_ms: float) -> Entry:
        self._reply_tokens += usage["output_tokens"] if usage else 0
        return self._bill(usage, duration_ms)

    def _charge(self, usage: Usage) -> Entry:
        self.usage = add_usage(usage, self.usage)  # the model and the context stay our own
        return entries.Charged(usage)

    def _retry(self, reason: str) -> Entry:
        return entries.Retried(self._redact(reason), self._words.fail_attempt())

    def _reply(self, reply: entries.Replied) -> Entry:
        self._words.end_reply()
        return reply

    def _call(self, call: ToolCall) -> None:
        self.calls[call.call_id] = call
        call.fire(CallTrigger.REQUEST)

    def _compact(self) -> Entry:
        self._words.fail_attempt()  # a reply can overflow the context after it has begun
        return entries.Compacting()

    def _stop(self, cause: Cause) -> None:
        self.cause = cause
        if any(call.outcome is None for call in self.calls.values()):
            self._phase = "tool"
        self._sweep(ToolCallStatus.CANCELLED, "The turn was stopped")

    def _complete(self, _: None) -> Entry:
        self._sweep()
        response = "".join(self._words.said) or None
        return entries.Finished(response, self.usage, self.output, self.continue_turn)

    def _cancel(self, cause: Cancel) -> Entry:
        return entries.Cancelled(cause.reason, self._phase, self.usage)

    def _error(self, cause: Failure | None) -> Entry:
        self._sweep()
        failure = self.cause = cause or EMPTY
        message = self._redact(str(failure)) or failure.code.value
        return entries.Failed(message, failure.code, self.usage, failure.rejected)

    def _sweep(
        self, status: ToolCallStatus = ToolCallStatus.ERROR, cause: str = "The turn ended"
    ) -> None:
        for call in self.calls.values():
            call.fire(CallTrigger.SWEEP, status, cause)

    def _redact(self, text: str) -> str:
        for secret in chain(*self._secrets):
            # A short placeholder key must not eat into ordinary words.
            pattern = re.escape(secret) if len(secret) >= 8 else rf"\b{re.escape(secret)}\b"
            text = re.sub(pattern, "[redacted]", text)
        return text


S = TurnState
T = TurnTrigger
UNDER_WAY = (S.SENDING, S.STREAMING, S.COMPACTING)
LIVE = (S.IDLE, *UNDER_WAY)
UNENDED = (*LIVE, S.STOPPING)
ENDINGS = (S.COMPLETE, S.CANCELLED, S.ERRORED)
BETWEEN_CALLS = (S.SENDING, S.STREAMING)
IN_A_REPLY = (T.TEXT, T.REASONING, T.WITHDRAW, T.REPLY, T.CALL, T.OUTPUT)
OF_A_CALL = (T.BILL, T.RETRY)
COMPACTION_ENDS = (T.COMPACTED, T.GIVE_UP)

# fmt: off
TURN = Turn.table = Table[S, T](
    "turn",
    main_path=(S.IDLE, S.SENDING, S.STREAMING, S.COMPLETE),
    endings=ENDINGS,
    rows=[
        Row(S.IDLE,        T.SEND,      S.SENDING,    Turn._log),
        Row(BETWEEN_CALLS, T.ASK,       S.STREAMING,  Turn._ask),
        Row(S.STREAMING,   T.TEXT,      S.STREAMING,  Turn._text,      TextChunk),
        Row(S.STREAMING,   T.REASONING, S.STREAMING,  Turn._reasoning, ReasoningChunk),
        Row(S.STREAMING,   T.WITHDRAW,  S.STREAMING,  Turn._withdraw,  TextWithdrawn),
        Row(S.STREAMING,   T.BILL,      S.STREAMING,  Turn._bill_reply, ModelCallComplete),
        Row(S.STREAMING,   T.RETRY,     S.STREAMING,  Turn._retry,     ModelRetry),
        Row(S.STREAMING,   T.REPLY,     S.STREAMING,  Turn._reply),
        Row(S.STREAMING,   T.CALL,      S.STREAMING,  Turn._call),
        Row(S.STREAMING,   T.CHARGE,    S.STREAMING,  Turn._charge),
        Row(S.STREAMING,   T.OUTPUT,    S.STREAMING,  Turn._log),

        Row(BETWEEN_CALLS, T.COMPACT,   S.COMPACTING, Turn._compact,   CompactionStarted),
        Row(S.COMPACTING,  T.BILL,      S.COMPACTING, Turn._bill,      ModelCallComplete),
        Row(S.COMPACTING,  T.RETRY,     S.COMPACTING, Turn._retry,     ModelRetry),
        Row(S.COMPACTING,  T.COMPACTED, S.SENDING,    Turn._log,       CompactionComplete),
        Row(S.COMPACTING,  T.GIVE_UP,   S.SENDING),

        Row(S.SENDING,     T.STEER,     S.SENDING,    Turn._log),
        Row(S.STREAMING,   T.STEER,     S.STREAMING,  Turn._log),
        Row(S.COMPACTING,  T.STEER,     S.COMPACTING, Turn._log),

        Row(LIVE,          T.STOP,      S.STOPPING,   Turn._stop),
        Row(S.STOPPING,    T.SEND,      S.STOPPING,   Turn._log),  # an interrupted prompt is kept
        Row(S.STOPPING,    T.CHARGE,    S.STOPPING,   Turn._charge),
        Row(S.STOPPING,    T.BILL,      S.STOPPING,   Turn._bill,      ModelCallComplete),

        Row(S.STREAMING, T.HALTED, S.COMPLETE,  Turn._complete, TurnComplete,  Turn.answered),
        Row(S.STOPPING,  T.HALTED, S.CANCELLED, Turn._cancel,   TurnCancelled, Turn.called_off),
        Row(UNENDED,     T.HALTED, S.ERRORED,   Turn._error,    ExecutorError),
    ],
    ignored={
        (S.IDLE, S.SENDING, S.COMPACTING): T.CHARGE,  # by a tool that has outlived its call
        S.STOPPING: tuple(t for t in T if t not in (T.SEND, T.BILL, T.CHARGE, T.HALTED)),
        ENDINGS:    tuple(T),
    },
    illegal={
        S.IDLE:       (T.STEER, T.ASK, *IN_A_REPLY, *OF_A_CALL, T.COMPACT, *COMPACTION_ENDS),
        S.SENDING:    (T.SEND, *IN_A_REPLY, *OF_A_CALL, *COMPACTION_ENDS),
        S.STREAMING:  (T.SEND, *COMPACTION_ENDS),
        S.COMPACTING: (T.SEND, T.ASK, *IN_A_REPLY, T.COMPACT),
    },
)
# fmt: on
