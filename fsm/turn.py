"""One turn: exactly one ending, and every tool call completed before it.

Triggers, and who sends them:

    send        the driver   a conversation is open, and the prompt is on its way
    heard       the mapper   the back end has taken in the prompt, or a steering message
    text, reasoning, call, retry, compacting, compacted
                the mapper   what the model does
    stop        anyone       an interrupt, a limit or a fatal error; the first cause stands
    halted      the driver   the back end has come to rest, perhaps with a failure
"""

import re
from collections.abc import Collection
from typing import Any

from attrs import frozen

from turnfsm.fsm.events import (
    RETRYABLE,
    CompactionComplete,
    CompactionStarted,
    ErrorCode,
    ExecutorError,
    ModelRetry,
    ReasoningChunk,
    TextChunk,
    ToolCallStatus,
    TurnCancelled,
    TurnComplete,
    Usage,
)
from turnfsm.fsm.table import Model, Row, Table, Wiring
from turnfsm.fsm.tool_call import Outcome, ToolCall
from turnfsm.fsm.words import Words

LIVE = "idle sending streaming"
OUTPUT = "text reasoning call retry compacting compacted"
EMPTY_ATTEMPTS = 3

# fmt: off
TURN = Table(
    "turn",
    main_path="idle sending streaming complete",
    endings="complete cancelled errored",
    rows=[
        Row("idle",               "send",       "sending"),
        Row("sending streaming",  "heard",      "streaming"),
        Row("streaming",          "text",       "streaming", "_text",       TextChunk),
        Row("streaming",          "reasoning",  "streaming", "_reasoning",  ReasoningChunk),
        Row("streaming",          "call",       "streaming", "_call"),
        Row("streaming",          "retry",      "streaming", "_retry",      ModelRetry),
        Row("streaming",          "compacting", "streaming", "_compacting", CompactionStarted),
        Row("streaming",          "compacted",  "streaming", "_compacted",  CompactionComplete),
        Row(LIVE,                 "stop",       "stopping",  "_stop"),
        Row("streaming stopping", "halted", "complete",  "_complete", TurnComplete,  "answered"),
        Row("stopping",           "halted", "cancelled", "_cancel",   TurnCancelled, "called_off"),
        Row(f"{LIVE} stopping",   "halted", "errored",   "_error",    ExecutorError),
    ],
    ignored={
        "sending":                    "send",
        "stopping":                   f"send heard {OUTPUT} stop",
        "complete cancelled errored": f"send heard {OUTPUT} stop halted",
    },
    illegal={
        "idle":      f"heard {OUTPUT}",
        "sending":   OUTPUT,
        "streaming": "send",
    },
)
# fmt: on


class Failure(Exception):
    """Why a turn cannot go on. `rejected`: the provider would refuse this history again."""

    def __init__(self, code: ErrorCode, message: str, *, rejected: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.rejected = rejected


@frozen
class Cancel:
    reason: str = "user_cancelled"


EMPTY = Failure(ErrorCode.EMPTY_RESPONSE, "The model gave an empty reply.")


class Turn(Model):
    __slots__ = (
        "_empty_replies",
        "_max_model_calls",
        "_model_calls",
        "_phase",
        "_secrets",
        "_words",
        "calls",
        "cause",
        "continue_turn",
        "structured_output",
        "usage",
    )
    table = TURN

    def __init__(
        self, wiring: Wiring, max_model_calls: int | None = None, secrets: Collection[str] = ()
    ) -> None:
        super().__init__(wiring)
        self.calls: dict[str, ToolCall] = {}
        self.cause: Cancel | Failure | None = None
        self.usage: Usage | None = None
        self.structured_output: Any = None
        self.continue_turn = False
        self._words = Words()
        self._phase = "model"
        self._secrets = secrets
        self._model_calls = 0
        self._max_model_calls = max_model_calls
        self._empty_replies = 0

    # Triggers that pass through the filter for repeated text, or count toward a limit.

    def heard(self) -> None:
        self._end_reply()
        self.structured_output, self.continue_turn = None, False  # they answered an earlier request
        self.fire("heard")

    def say(self, delta: str) -> None:
        if fresh := self._words.hear(delta):
            self.fire("text", fresh)

    def call(self, name: str, args: dict[str, Any], server: str | None = None) -> ToolCall | None:
        """Announces a tool call, unless the turn is past taking one."""
        self._end_reply()
        call_id = f"call_{self.wiring.turn}_{len(self.calls) + 1}"
        call = ToolCall(self.wiring, call_id, name, args, server)
        return call if self.fire("call", call) else None

    def retry(self, reason: str, *, empty: bool = False) -> None:
        self._empty_replies += empty
        if self._empty_replies >= EMPTY_ATTEMPTS:
            self.fire("stop", EMPTY)
        self.need_model_again()
        self.fire("retry", reason)

    def need_model_again(self) -> None:
        """A model call has asked for tools, or failed, so it will not be the last."""
        self._model_calls += 1
        if self._model_calls == self._max_model_calls:
            message = f"The turn used its {self._model_calls} model calls (Limits.model_calls)."
            self.fire("stop", Failure(ErrorCode.LIMIT_EXCEEDED, message))

    def halted(self, failure: Failure | None = None) -> None:
        if failure is None:
            self._end_reply()
        self.fire("halted", self.cause or failure)

    def _end_reply(self) -> None:
        if rest := self._words.end_reply():
            self.fire("text", rest)

    # Guards.

    def answered(self, cause: Cancel | Failure | None) -> bool:
        billed = self.usage and self.usage["output_tokens"]
        output = self._words.said or self.calls or billed or self.structured_output is not None
        return cause in (None, EMPTY) and bool(output)

    def called_off(self, cause: Cancel | Failure | None) -> bool:
        return isinstance(cause, Cancel)

    # Effects.

    def _text(self, text: str) -> TextChunk:
        self._words.said.append(text)
        return TextChunk(text)

    def _reasoning(self, delta: str) -> ReasoningChunk:
        return ReasoningChunk(delta)

    def _call(self, call: ToolCall) -> None:
        self._empty_replies = 0
        self.calls[call.call_id] = call
        call.fire("request")

    def _retry(self, reason: str) -> ModelRetry:
        return ModelRetry(self._redact(reason), self._words.fail_attempt())

    def _compacting(self) -> CompactionStarted:
        return CompactionStarted()

    def _compacted(
        self, summary: str, model: str, messages: list[dict[str, Any]] | None = None
    ) -> CompactionComplete:
        tokens = self.usage["context_tokens"] if self.usage else 0
        return CompactionComplete(summary, tokens, model, messages)

    def _stop(self, cause: Cancel | Failure) -> None:
        self.cause = cause
        if any(call.outcome is None for call in self.calls.values()):
            self._phase = "tool"
        self._sweep(ToolCallStatus.CANCELLED, "The turn was stopped before the tool finished.")

    def _complete(self, _: Failure | None) -> TurnComplete:
        self._sweep()
        response = "".join(self._words.said) or None
        return TurnComplete(response, self.usage, self.structured_output, self.continue_turn)

    def _cancel(self, cause: Cancel) -> TurnCancelled:
        return TurnCancelled(cause.reason, self._phase, self.usage)

    def _error(self, cause: Failure | None) -> ExecutorError:
        self._sweep()
        failure = self.cause = cause or EMPTY
        message = self._redact(str(failure)) or failure.code.value
        return ExecutorError(message, failure.code.value, failure.code in RETRYABLE, self.usage)

    def _sweep(
        self,
        status: ToolCallStatus = ToolCallStatus.ERROR,
        error: str = "The turn ended before the tool finished.",
    ) -> None:
        for call in self.calls.values():
            call.fire("sweep", Outcome(status, error=error))

    def _redact(self, text: str) -> str:
        for secret in self._secrets:
            # A short placeholder key must not eat into ordinary words.
            pattern = re.escape(secret) if len(secret) >= 8 else rf"\b{re.escape(secret)}\b"
            text = re.sub(pattern, "[redacted]", text)
        return text
