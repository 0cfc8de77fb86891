"""A turn's events, without what differs between runs: ids, timings, tokens and chunk sizes."""

from typing import Any, NamedTuple

from attrs import evolve

from turnfsm.fsm import ReasoningChunk, TextChunk, ToolCallComplete, ToolCallRequest, TurnComplete


class Tool(NamedTuple):
    """A request and its completion, in the request's place."""

    name: str
    args: dict
    status: str = "success"
    result: Any = None
    error: str | None = None
    via: str = "hook"


def story(events):
    done = {e.metadata["call_id"]: e for e in events if isinstance(e, ToolCallComplete)}
    told = []
    for event in events:
        match told[-1:], event:
            case _, ToolCallComplete():
                pass
            case _, ToolCallRequest(name, args, metadata):
                end = done[metadata["call_id"]]
                outcome = end.status.value, end.result, end.error, end.metadata["via"]
                told.append(Tool(name, args, *outcome))
            case [TextChunk(before)], TextChunk(text):
                told[-1] = TextChunk(before + text)
            case [ReasoningChunk(before)], ReasoningChunk(delta):
                told[-1] = evolve(event, delta=before + delta)
            case _, TurnComplete():
                told.append(evolve(event, usage=None))
            case _:
                told.append(event)
    return told
