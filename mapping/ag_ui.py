"""A turn's events as an AG-UI run.

The contract has already paired every call and placed the one ending. All that is left to keep
track of is which message is open, since AG-UI brackets what we send as bare chunks.
"""

import contextlib
import itertools
import json
from collections.abc import Iterator
from typing import assert_never

from ag_ui import core as ag

from turnfsm.fsm import events as ours
from turnfsm.mapping.data import to_json
from turnfsm.mapping.text import well_formed


class AgUiEncoder:
    """Encodes one turn. Message ids are made from `run_id`, so give each run its own."""

    def __init__(self, thread_id: str, run_id: str) -> None:
        self._thread_id = thread_id
        self._run_id = run_id
        self._ids = (f"{run_id}-{number}" for number in itertools.count(1))
        self._open: ag.TextMessageStartEvent | ag.ReasoningMessageStartEvent | None = None

    def start(self) -> ag.RunStartedEvent:
        """Send this first. It need not wait for the model."""
        return ag.RunStartedEvent(thread_id=self._thread_id, run_id=self._run_id)

    def encode(self, event: ours.Event) -> list[ag.BaseEvent]:
        return list(self._encode(event))

    def _encode(self, event: ours.Event) -> Iterator[ag.BaseEvent]:
        match event:
            case ours.TextChunk():
                yield from self._text(event.text)
            case ours.TextWithdrawn():  # the retry's words go in a message of their own
                yield from self._close()
                yield ag.CustomEvent(name="turnfsm.text_withdrawn", value={"text": event.text})
            case ours.ReasoningChunk():
                yield from self._reasoning(event.delta)
            case ours.ToolCallRequest():
                yield from self._call(event)
            case ours.ToolCallComplete():
                yield from self._close()
                yield _result(event, next(self._ids))
            case ours.ToolProgress():
                progress = {"toolCallId": event.call_id, "value": json.loads(to_json(event.value))}
                yield ag.CustomEvent(name="turnfsm.tool_progress", value=progress)
            case ours.ModelCallComplete():  # the ending has the sum
                pass
            case ours.ModelRetry():  # the next attempt carries on in the open message
                value = {"reason": event.reason, "partialText": event.partial_text}
                yield ag.CustomEvent(name="turnfsm.model_retry", value=value)
            case ours.CompactionStarted():  # not a step: a stop can leave it with no end
                yield ag.CustomEvent(name="turnfsm.compaction_started", value={})
            case ours.CompactionComplete():
                summary = {"summary": event.summary, "tokenCount": event.token_count}
                yield ag.CustomEvent(name="turnfsm.compaction_complete", value=summary)
            case ours.TurnComplete() | ours.TurnCancelled() | ours.ExecutorError():
                yield from self._close()
                yield self._ending(event)
            case _:
                assert_never(event)

    def _text(self, delta: str) -> Iterator[ag.BaseEvent]:
        if not isinstance(self._open, ag.TextMessageStartEvent):
            yield from self._close()
            self._open = ag.TextMessageStartEvent(message_id=next(self._ids), role="assistant")
            yield self._open
        yield ag.TextMessageContentEvent(message_id=self._open.message_id, delta=well_formed(delta))

    def _reasoning(self, delta: str) -> Iterator[ag.BaseEvent]:
        if not isinstance(self._open, ag.ReasoningMessageStartEvent):
            yield from self._close()
            self._open = ag.ReasoningMessageStartEvent(message_id=next(self._ids))
            yield ag.ReasoningStartEvent(message_id=self._open.message_id)
            yield self._open
        yield ag.ReasoningMessageContentEvent(
            message_id=self._open.message_id, delta=well_formed(delta)
        )

    def _call(self, request: ours.ToolCallRequest) -> Iterator[ag.BaseEvent]:
        call_id = request.metadata["call_id"]
        parent = self._open.message_id if isinstance(self._open, ag.TextMessageStartEvent) else None
        yield from self._close()
        yield ag.ToolCallStartEvent(
            tool_call_id=call_id, tool_call_name=well_formed(request.name), parent_message_id=parent
        )
        yield ag.ToolCallArgsEvent(tool_call_id=call_id, delta=to_json(request.args))
        yield ag.ToolCallEndEvent(tool_call_id=call_id)

    def _close(self) -> Iterator[ag.BaseEvent]:
        message, self._open = self._open, None
        if isinstance(message, ag.TextMessageStartEvent):
            yield ag.TextMessageEndEvent(message_id=message.message_id)
        elif message:
            yield ag.ReasoningMessageEndEvent(message_id=message.message_id)
            yield ag.ReasoningEndEvent(message_id=message.message_id)

    def _ending(self, ending: ours.Ending) -> ag.BaseEvent:
        usage = [_usage(ending.usage)] if ending.usage else None
        if isinstance(ending, ours.ExecutorError):
            return ag.RunErrorEvent(
                message=well_formed(ending.message),
                code=ending.code,
                usage=usage,
                metadata={"retryable": ending.retryable},
            )
        finished = ag.RunFinishedEvent(thread_id=self._thread_id, run_id=self._run_id, usage=usage)
        if isinstance(ending, ours.TurnCancelled):
            finished.outcome = ag.RunFinishedCancelledOutcome()
            finished.metadata = {"reason": ending.reason, "phase": ending.phase}
        else:
            finished.outcome = ag.RunFinishedSuccessOutcome()
            finished.result = json.loads(to_json(ending.structured_output))
        return finished


def _result(done: ours.ToolCallComplete, message_id: str) -> ag.ToolCallResultEvent:
    error = done.error and well_formed(done.error)
    content = error or ""
    if isinstance(done.result, str):
        content = well_formed(done.result)
    elif done.result is not None:
        with contextlib.suppress(ValueError, TypeError, RecursionError):  # the error says so
            content = to_json(done.result)
    return ag.ToolCallResultEvent(
        message_id=message_id,
        tool_call_id=done.metadata["call_id"],
        role="tool",
        content=content,
        metadata={"status": done.status.value, "error": error, "durationMs": done.duration_ms},
    )


def _usage(usage: ours.Usage) -> ag.TokenUsage:
    # AG-UI counts cached tokens as part of the input, and we count them beside it.
    all_input = usage["input_tokens"] + usage["cache_read_input_tokens"]
    return ag.TokenUsage(
        model=usage["model"],
        input_tokens=all_input,
        cached_input_tokens=usage["cache_read_input_tokens"],
        output_tokens=usage["output_tokens"],
        reasoning_tokens=usage["reasoning_tokens"],
        total_tokens=all_input + usage["output_tokens"],
    )
