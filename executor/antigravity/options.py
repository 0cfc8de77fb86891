"""The constructor's arguments, and the configuration of a conversation that follows from them."""

import os
from collections.abc import Sequence
from pathlib import Path

from attrs import field, frozen
from google.antigravity import types
from google.antigravity.models import DEFAULT_MODEL

from turnfsm.executor.config import Limits
from turnfsm.mapping.antigravity import sdk

_NEVER_COMPACT = 2_000_000_000  # tokens


@frozen(kw_only=True)
class AntigravityOptions:
    api_key: str | None = field(repr=False)
    base_url: str | None
    api: str
    vertex: bool
    project: str | None
    location: str | None
    builtin_tools: Sequence[str]
    workspace: str | None
    enable_sandbox: bool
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

    @property
    def starts_processes(self) -> bool:
        return "run_command" in self.builtin_tools

    def vertex_endpoint(self) -> types.VertexEndpoint:
        """The SDK fills in the project and the location from the environment."""
        return types.VertexEndpoint(
            base_url=self.url, api_key=self.key, project=self.project, location=self.location
        )

    def opening(self, folder: Path, conversation: str, relay_url: str) -> bytes:
        """It has nothing of any turn's, so a conversation suits every session and setting."""
        relay = types.GeminiAPIEndpoint(base_url=relay_url, api_key="none")
        return sdk.opening(
            models=[types.ModelTarget(name=DEFAULT_MODEL, endpoint=relay)],
            system_instructions=types.CustomSystemInstructions(text=""),
            capabilities_config=types.CapabilitiesConfig(
                enable_subagents=False,
                enabled_tools=[types.BuiltinTools(name) for name in self.builtin_tools],
                run_command_config=types.RunCommandConfig(
                    timeout_seconds=self.limits.tool, enable_sandbox=self.enable_sandbox
                ),
            ),
            compaction_config=types.CompactionConfig(token_threshold=_NEVER_COMPACT),
            conversation_id=conversation,
            session_continuation_mode=types.SessionContinuationMode.CREATE_OR_RESUME,
            app_data_dir=str(folder / conversation),
            workspaces=[self.workspace] if self.workspace else [],
            retry_config=types.RetryConfig(api_retry=types.ModelAPIRetryConfig(max_retries=0)),
        )
