"""Opens conversations on a shared client."""

import asyncio
import re
import uuid
from collections.abc import Collection, Sequence

from agents import OpenAIResponsesModel
from agents.models.default_models import get_default_model

from turnfsm.executor.backend import CannotResume, Place
from turnfsm.executor.openai_agents.clients import Clients
from turnfsm.executor.openai_agents.conversation import ModelConversation
from turnfsm.executor.openai_agents.journal import Journal
from turnfsm.executor.openai_agents.streams import ChatModel
from turnfsm.executor.request import Request
from turnfsm.mapping.errors import invalid
from turnfsm.mapping.messages import Message
from turnfsm.mapping.openai_agents.request import model_arguments
from turnfsm.mapping.settings import Setup

_TOOL_NAME = "[a-zA-Z0-9_-]{1,64}"
_DATABRICKS_DEFAULT = "databricks-gpt-5-5"


class OpenAIBackend:
    largest_integer: int | None = None

    def __init__(self, clients: Clients, api: str, *, tracing: bool) -> None:
        self._clients = clients
        self._api = api
        self._tracing = tracing

    def secrets(self) -> Collection[str]:
        return self._clients.secrets

    def check(self, request: Request, messages: Sequence[Message]) -> None:
        if self._api not in ("responses", "chat"):
            raise invalid(f"api must be 'responses' or 'chat', not {self._api!r}.")
        if self._api == "chat" and request.setup.settings.compaction_threshold:
            raise invalid("compaction_threshold needs api='responses'.")
        for tool in request.setup.tools:
            if not re.fullmatch(_TOOL_NAME, tool.name):
                raise invalid(f"On this API the tool name {tool.name!r} must match {_TOOL_NAME}.")
        for message in messages:
            for attachment in message.attachments:
                if message.role == "assistant":
                    raise invalid("An assistant's message cannot carry an attachment on this API.")
                is_image = attachment.mime_type.startswith("image/")
                if self._api == "chat" and (attachment.file_id if is_image else attachment.url):
                    raise invalid("An image's file_id, or a file_url, needs api='responses'.")
                if attachment.mime_type.startswith(("audio/", "video/")):
                    raise invalid(f"This API takes no attachment of type {attachment.mime_type}.")
        self._clients.route(request.setup.model)

    async def open(self, setup: Setup, place: Place, resume: str | None) -> ModelConversation:
        client = await self._clients.get(setup.model)
        on_databricks = "/ai-gateway/" in str(client.base_url)
        name = setup.model or (_DATABRICKS_DEFAULT if on_databricks else get_default_model())
        model = (
            ChatModel(name, client) if self._api == "chat" else OpenAIResponsesModel(name, client)
        )
        conversation_id = resume or uuid.uuid4().hex
        journal = Journal(place.folder / conversation_id)
        if resume:
            await asyncio.to_thread(journal.load)
            if self._api == "chat" and any(i.get("type") == "compaction" for i in journal.items):
                raise CannotResume  # only the Responses API can read it
        arguments = model_arguments(setup, tracing=self._tracing)
        return ModelConversation(conversation_id, journal, model, arguments)

    async def close(self) -> None:
        await self._clients.close()
