"""A session on the Agents SDK, which keeps nothing for it but its traces.

The SDK's `Runner` is not used. What it adds to a model is tool running, history and limits, and
here those are the same for every back end.
"""

import contextlib
import uuid
from collections.abc import AsyncIterator, Sequence

from agents import generation_span, trace

from turnfsm.executor.turn.port import Port
from turnfsm.fsm.messages import Call
from turnfsm.fsm.turn import Turn
from turnfsm.mapping.providers.reader import Piece
from turnfsm.mapping.settings import ToolSpec


class TracedConversation:
    def __init__(self, *, tracing: bool) -> None:
        self._tracing = tracing
        self._group = uuid.uuid4().hex

    def attend(self) -> contextlib.AbstractContextManager[object]:
        return trace("turnfsm", group_id=self._group) if self._tracing else contextlib.nullcontext()

    async def own_tools(self) -> Sequence[ToolSpec]:
        return ()

    async def hear(self, reply: AsyncIterator[list[Piece]], turn: Turn) -> None:
        said = []
        with generation_span() if self._tracing else contextlib.nullcontext() as span:
            async for pieces in reply:
                for piece in pieces:
                    turn.say(piece.text, is_reasoning=piece.is_reasoning)
                    if span and not piece.is_reasoning:
                        said.append(piece.text)
            if span:
                span.span_data.output = [{"role": "assistant", "content": "".join(said)}]

    async def run(self, call: Call, port: Port) -> None:
        raise AssertionError("This SDK has no tools of its own.")

    async def halt(self) -> None:
        pass

    async def close(self) -> None:
        pass
