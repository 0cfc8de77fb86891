"""The public class."""

import os
from collections.abc import Callable, Sequence
from typing import Literal

from openai import AsyncOpenAI

from turnfsm.executor.base import Executor
from turnfsm.executor.callbacks import Approver, OnToolError, Policy, ToolExecutor
from turnfsm.executor.config import Limits
from turnfsm.executor.openai_agents.backend import OpenAIBackend
from turnfsm.executor.openai_agents.clients import Clients
from turnfsm.fsm.table import Transition
from turnfsm.mapping.mcp.servers import McpServers


class OpenAIAgentsExecutor(Executor):
    """Runs turns on the OpenAI Agents SDK's models. The constructor starts nothing."""

    def __init__(
        self,
        model: str | None = None,
        *,
        fallback_models: Sequence[str] = (),
        api_key: str | None = None,
        base_url: str | None = None,
        api: Literal["responses", "chat"] = "responses",
        client: AsyncOpenAI | None = None,
        token_command: str | None = None,
        databricks_profile: str | None = None,
        tracing: bool = False,
        tool_executor: ToolExecutor | None = None,
        approver: Approver | None = None,
        policy: Policy | None = None,
        on_tool_error: OnToolError | None = None,
        mcp_servers: McpServers | None = None,
        state_dir: str | os.PathLike[str] | None = None,
        limits: Limits = Limits(),  # noqa: B008 (frozen)
        on_transition: Callable[[Transition], object] | None = None,
    ) -> None:
        clients = Clients(client, api_key, base_url, token_command, databricks_profile)
        super().__init__(
            OpenAIBackend(clients, api, tracing=tracing),
            model=model,
            fallback_models=fallback_models,
            tool_executor=tool_executor,
            approver=approver,
            policy=policy,
            mcp_servers=mcp_servers,
            on_tool_error=on_tool_error,
            state_dir=state_dir,
            limits=limits,
            on_transition=on_transition,
        )
