"""The back end on the harness's processes, behind the relay."""

from collections.abc import Collection, Sequence
from functools import lru_cache

from google.antigravity.models import DEFAULT_MODEL

from turnfsm.executor.antigravity import checks
from turnfsm.executor.antigravity.conversation import HarnessConversation
from turnfsm.executor.antigravity.links import Links
from turnfsm.executor.antigravity.options import AntigravityOptions
from turnfsm.executor.antigravity.provider import HttpEndpoint, Provider
from turnfsm.executor.scratch import Scratch
from turnfsm.executor.turn.request import TurnRequest
from turnfsm.fsm.messages import Message
from turnfsm.mapping.providers.chat import Chat
from turnfsm.mapping.providers.gemini import Gemini, Vertex


class AntigravityBackend:
    output_by_tool = True
    can_step = False

    def __init__(self, options: AntigravityOptions) -> None:
        self._options = options
        self._links = Links(options)
        self._provider = Provider(options)
        # Kept, since a protocol learns what its server refuses.
        self._protocol = lru_cache(
            Chat if options.api == "chat" else Vertex if options.vertex else Gemini
        )

    def secrets(self) -> Collection[str]:
        return self._provider.secrets

    def check(self, request: TurnRequest, messages: Sequence[Message]) -> None:
        checks.check_tools(self._options, request)
        self._protocol("").check(request.agent.extras, messages)
        for model in (request.agent.model, *request.fallback_models):
            checks.check_endpoint(self._options, model)

    async def endpoint(self, model: str | None) -> HttpEndpoint:
        return self._provider.endpoint(self._protocol(model or DEFAULT_MODEL))

    async def open(self, scratch: Scratch) -> HarnessConversation:
        conversation = HarnessConversation(self._links, scratch, self._options)
        await conversation.usable_link()
        return conversation

    async def close(self) -> None:
        await self._links.shut_down()
        await self._provider.close()
