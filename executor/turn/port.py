"""The seam between a turn and one SDK.

A back end carries requests to the provider, passes a reply's words through its SDK, and runs the
tools that are the SDK's own. History, retries, compaction, approvals and the host's tools are not
its business. It never makes an event or chooses an ending: it reports a fault by raising `Failure`.
"""

import typing
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager

from turnfsm.executor.scratch import Scratch
from turnfsm.executor.turn.request import TurnRequest
from turnfsm.fsm.messages import Call, Message
from turnfsm.fsm.tool_call import Outcome, ToolCall
from turnfsm.fsm.turn import Turn
from turnfsm.mapping.providers.protocol import Protocol
from turnfsm.mapping.providers.reader import Piece
from turnfsm.mapping.settings import ToolSpec

Guard = Callable[[str], Outcome | None]  # the refusal for these arguments, if any. It may block


class Port(typing.Protocol):
    """What a back end sees of a turn."""

    turn: Turn

    async def admit(self, call: ToolCall, guard: Guard) -> Outcome | None:
        """Returns once an announced call may run, or with what it was refused."""


class Endpoint(typing.Protocol):
    """One model at one provider."""

    @property
    def protocol(self) -> Protocol: ...

    def post(self, body: bytes, headers: Mapping[str, str]) -> AsyncGenerator[bytes, None]:
        """Yields the reply's bytes as they come."""


class Conversation(typing.Protocol):
    """What an SDK keeps for a session. It holds no history, so it can always be thrown away."""

    def attend(self) -> AbstractContextManager[object]:
        """Surrounds a turn."""

    async def own_tools(self) -> Sequence[ToolSpec]:
        """The tools that the SDK runs, as the model is to be told of them."""

    async def hear(self, reply: AsyncIterator[list[Piece]], turn: Turn) -> None:
        """Has the turn say all of a reply's text and reasoning."""

    async def run(self, call: Call, port: Port) -> None:
        """Announces and runs a call of its own, until that is complete or in the background."""

    async def halt(self) -> None:
        """Follows any turn but a clean one, and returns when nothing is running any more."""

    async def close(self) -> None:
        """Leaves no file or process behind."""


class Backend(typing.Protocol):
    output_by_tool: bool  # or in the API's own JSON mode
    can_step: bool  # whether `stepwise_internal_turns` applies

    def secrets(self) -> Collection[str]: ...

    def check(self, request: TurnRequest, messages: Sequence[Message]) -> None:
        """Raises `Failure` for what this back end cannot do, before anything is recorded."""

    async def endpoint(self, model: str | None) -> Endpoint: ...

    async def open(self, scratch: Scratch) -> Conversation:
        """Leaves nothing behind if it fails or is cancelled."""

    async def close(self) -> None: ...
