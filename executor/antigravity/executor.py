"""The public class."""

import os
from collections.abc import Callable, Sequence
from typing import Literal

from turnfsm.executor.antigravity.backend import AntigravityBackend
from turnfsm.executor.antigravity.options import AntigravityOptions
from turnfsm.executor.base import Executor
from turnfsm.executor.callbacks import Approver, OnToolError, Policy, ToolExecutor
from turnfsm.executor.config import Limits
from turnfsm.fsm.table import Transition
from turnfsm.mapping.mcp.servers import McpServers


class AntigravityExecutor(Executor):
    """Runs turns on the Antigravity harness. The constructor starts nothing."""

    def __init__(
        self,
        model: str | None = None,
        *,
        fallback_models: Sequence[str] = (),
        api_key: str | None = None,
        base_url: str | None = None,
        api: Literal["gemini", "chat"] = "gemini",
        vertex: bool = False,
        project: str | None = None,
        location: str | None = None,
        tool_executor: ToolExecutor | None = None,
        approver: Approver | None = None,
        policy: Policy | None = None,
        on_tool_error: OnToolError | None = None,
        builtin_tools: Sequence[str] = (),
        workspace: str | os.PathLike[str] | None = None,
        enable_sandbox: bool = False,
        mcp_servers: McpServers | None = None,
        state_dir: str | os.PathLike[str] | None = None,
        limits: Limits = Limits(),  # noqa: B008 (frozen)
        sessions_per_process: int = 32,
        on_transition: Callable[[Transition], object] | None = None,
    ) -> None:
        options = AntigravityOptions(
            api_key=api_key,
            base_url=base_url,
            api=api,
            vertex=vertex,
            project=project,
            location=location,
            builtin_tools=builtin_tools,
            enable_sandbox=enable_sandbox,
            workspace=None if workspace is None else os.path.abspath(os.path.expanduser(workspace)),
            state_dir=None if state_dir is None else os.path.abspath(os.path.expanduser(state_dir)),
            limits=limits,
            sessions_per_process=sessions_per_process,
        )
        super().__init__(
            AntigravityBackend(options),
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
