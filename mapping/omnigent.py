"""Our events as Omnigent's. It tells events apart by class, and passes over any of another."""

from typing import assert_never

from omnigent.inner import executor as theirs

from turnfsm.fsm import events as ours


def translate(event: ours.Event) -> theirs.ExecutorEvent | None:
    """None for an event that Omnigent has no class for."""
    match event:
        case ours.TextChunk():
            return theirs.TextChunk(event.text)
        case ours.TextWithdrawn():  # it cannot take text back, so the retry starts a paragraph
            return theirs.TextChunk("\n\n")
        case ours.ReasoningChunk():
            return theirs.ReasoningChunk(event.delta, event.event_type)
        case ours.ToolCallRequest():
            return theirs.ToolCallRequest(event.name, event.args, event.metadata)
        case ours.ToolCallComplete():
            is_known = event.status is not ours.ToolCallStatus.UNKNOWN
            status = theirs.ToolCallStatus(event.status.value if is_known else "error")
            return theirs.ToolCallComplete(
                event.name, status, event.result, event.error, event.duration_ms, event.metadata
            )
        case ours.ModelRetry() | ours.ModelCallComplete() | ours.ToolProgress():
            return None
        case ours.CompactionStarted():
            return theirs.CompactionStarted()
        case ours.CompactionComplete():
            return theirs.CompactionComplete(
                event.summary, event.token_count, event.model, event.compacted_messages
            )
        case ours.TurnComplete():
            return theirs.TurnComplete(
                event.response, continue_turn=event.continue_turn, usage=_usage(event)
            )
        case ours.TurnCancelled():
            return theirs.TurnCancelled(event.reason, event.phase)
        case ours.ExecutorError():
            return theirs.ExecutorError(
                event.message,
                retryable=event.retryable,
                usage=_usage(event),
                code=event.code,
                preserve_session=True,  # or Omnigent replaces the executor, history and all
            )
        case _:
            assert_never(event)


def _usage(ending: ours.Ending) -> theirs.ExecutorUsage | None:
    return dict(ending.usage) if ending.usage else None
