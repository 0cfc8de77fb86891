"""An executor's options and a turn's setup, to the configuration of a conversation."""

import json
import math
import os
from collections.abc import Sequence
from pathlib import Path

from attrs import field, frozen
from google.antigravity import types
from google.antigravity.models import DEFAULT_MODEL

from turnfsm.executor.config import Limits
from turnfsm.mapping.antigravity import sdk
from turnfsm.mapping.antigravity.builtins import FINISH, MCP_RESOURCE_TOOLS
from turnfsm.mapping.antigravity.mapper import OUTPUT_RETRIES
from turnfsm.mapping.settings import Settings, Setup

McpServer = types.McpStdioServer | types.McpStreamableHttpServer

_THINKING = {"none": "minimal", "xhigh": "extra_high"}  # the other levels have the same names


@frozen(kw_only=True)
class Options:
    api_key: str | None = field(repr=False)
    base_url: str | None
    api: str
    vertex: bool
    project: str | None
    location: str | None
    builtin_tools: Sequence[str]
    workspace: str | None
    mcp_servers: Sequence[McpServer]
    state_dir: str | None
    limits: Limits
    sessions_per_process: int

    @property
    def key(self) -> str | None:
        if self.vertex or self.api == "chat":
            return self.api_key
        return (self.api_key or os.environ.get("GEMINI_API_KEY", "")).strip() or None

    @property
    def url(self) -> str | None:
        if self.vertex or self.api == "chat":
            return self.base_url
        return self.base_url or os.environ.get("GOOGLE_GEMINI_BASE_URL")

    def harness_tools(self, setup: Setup) -> set[str]:
        """The tools that the harness runs itself, apart from MCP servers' own."""
        names = {*self.builtin_tools, *(MCP_RESOURCE_TOOLS if self.mcp_servers else ())}
        return names if setup.settings.response_schema is None else {*names, FINISH}

    def endpoint(self, settings: Settings) -> types.ModelEndpoint:
        effort = settings.reasoning_effort
        options = types.GeminiModelOptions(
            thinking_level=types.ThinkingLevel(_THINKING.get(effort, effort)) if effort else None,
            max_output_tokens=settings.max_tokens,
        )
        if not self.vertex:
            key = self.key or "none"  # a gateway may need no key, but the harness insists on one
            return types.GeminiAPIEndpoint(base_url=self.url, api_key=key, options=options)
        return types.VertexEndpoint(
            base_url=self.url,
            api_key=self.key,
            project=self.project,
            location=self.location,
            options=options,
        )

    def opening(
        self, setup: Setup, folder: Path, conversation: str, relay_url: str | None, *, resume: bool
    ) -> bytes:
        settings, limits, model = setup.settings, self.limits, model_of(setup)
        schema, threshold = settings.response_schema, settings.compaction_threshold
        modes = types.SessionContinuationMode
        return sdk.opening(
            setup.tools,
            (model, relay_url) if relay_url else None,
            models=[types.ModelTarget(name=model, endpoint=self.endpoint(settings))],
            system_instructions=types.CustomSystemInstructions(text=setup.system_prompt),
            capabilities_config=types.CapabilitiesConfig(
                enable_subagents=False,
                # Otherwise a result of 4 kB goes to a file that the model may not open.
                mcp_max_output_bytes=min(limits.tool_result_size, 2**31 - 1),
                enabled_tools=[types.BuiltinTools(name) for name in self.builtin_tools],
                finish_tool_schema_json=None if schema is None else json.dumps(schema),
                run_command_config=types.RunCommandConfig(timeout_seconds=limits.tool),
            ),
            compaction_config=threshold and types.CompactionConfig(token_threshold=threshold),
            conversation_id=conversation,
            session_continuation_mode=modes.RESUME if resume else modes.CREATE_OR_RESUME,
            app_data_dir=str(folder / conversation),
            workspaces=[self.workspace] if self.workspace else [],
            mcp_servers=[self._mcp_server(server, conversation) for server in self.mcp_servers],
            retry_config=types.RetryConfig(
                api_retry=types.ModelAPIRetryConfig(
                    max_retries=limits.retries,
                    initial_sleep_duration_ms=math.ceil(limits.first_backoff * 1000),
                    exponential_multiplier=2,
                ),
                model_output_retry=types.ModelOutputRetryConfig(max_retries=OUTPUT_RETRIES),
            ),
        )

    def _mcp_server(self, server: McpServer, conversation: str) -> McpServer:
        # Otherwise the model must read each tool's schema from a file that it may not open.
        changes: dict[str, object] = {"force_all_tools_eager": True}
        if self.limits.tool and not server.timeout_seconds:
            changes["timeout_seconds"] = math.ceil(self.limits.tool)
        if isinstance(server, types.McpStdioServer):
            changes["env"] = {**(server.env or {}), sdk.COMMAND_MARKER: conversation}
        return server.model_copy(update=changes)


def model_of(setup: Setup) -> str:
    return setup.model or DEFAULT_MODEL
