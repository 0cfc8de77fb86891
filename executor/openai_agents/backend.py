"""The back end on a shared `openai` client."""

from collections.abc import Collection, Sequence
from functools import lru_cache

from agents.models.default_models import get_default_model

from turnfsm.executor.openai_agents.clients import Clients
from turnfsm.executor.openai_agents.conversation import TracedConversation
from turnfsm.executor.openai_agents.endpoint import ClientEndpoint
from turnfsm.executor.scratch import Scratch
from turnfsm.executor.turn.request import TurnRequest
from turnfsm.fsm.messages import Message
from turnfsm.mapping.errors import invalid
from turnfsm.mapping.providers.chat import Chat
from turnfsm.mapping.providers.responses import Responses

_DATABRICKS_DEFAULT = "databricks-gpt-5-5"


class OpenAIBackend:
    output_by_tool = False
    can_step = True

    def __init__(self, clients: Clients, api: str, *, tracing: bool) -> None:
        self._clients = clients
        self._api = api
        self._tracing = tracing
        # Kept, since a protocol learns what its server refuses.
        self._protocol = lru_cache(Chat if api == "chat" else Responses)

    def secrets(self) -> Collection[str]:
        return self._clients.secrets

    def check(self, request: TurnRequest, messages: Sequence[Message]) -> None:
        if self._api not in ("responses", "chat"):
            raise invalid(f"api must be 'responses' or 'chat', not {self._api!r}.")
        self._protocol("").check(request.agent.extras, messages)
        self._clients.route(request.agent.model)

    async def endpoint(self, model: str | None) -> ClientEndpoint:
        client = await self._clients.get(model)
        on_databricks = "/ai-gateway/" in str(client.base_url)
        name = model or (_DATABRICKS_DEFAULT if on_databricks else get_default_model())
        return ClientEndpoint(client, self._protocol(name))

    async def open(self, scratch: Scratch) -> TracedConversation:
        return TracedConversation(tracing=self._tracing)

    async def close(self) -> None:
        await self._clients.close()
