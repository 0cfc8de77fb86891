"""The arguments of `run_turn`, checked."""

from collections.abc import Mapping, Sequence

from attrs import asdict, frozen
from msgspec.structs import replace

from turnfsm.executor.callbacks import Approver, OnToolError, Policy, PolicyRequest
from turnfsm.executor.config import ExecutorConfig, Limits
from turnfsm.executor.tools.host_tool import HostTool
from turnfsm.fsm.messages import Message
from turnfsm.mapping.errors import invalid
from turnfsm.mapping.mcp.servers import Server
from turnfsm.mapping.output import output_spec
from turnfsm.mapping.settings import AgentSpec, parse_extras
from turnfsm.mapping.text import well_formed


@frozen
class TurnRequest:
    key: str | None
    messages: list[Message]
    whole_transcript: bool
    agent: AgentSpec
    fallback_models: Sequence[str]
    tools: dict[str, HostTool]
    approver: Approver | None
    policy: Policy | None
    on_tool_error: OnToolError | None
    mcp_servers: list[Server]

    def for_policy(self, asked: Sequence[Message], messages: Sequence[Message]) -> PolicyRequest:
        from_user = (message.text for message in reversed(messages) if message.role == "user")
        return PolicyRequest(
            session_id=self.key,
            model=self.agent.model,
            prompt="\n\n".join(message.text for message in asked),
            last_user_message=next(from_user, "")[:500],
            system_prompt_preview=self.agent.system_prompt[:200],
            messages_count=len(messages),
            tools_count=len(self.tools),
        )


def agent_for(
    config: ExecutorConfig,
    default_model: str | None,
    system_prompt: str,
    tools: Mapping[str, HostTool],
    limits: Limits,
) -> AgentSpec:
    try:
        model, extra = config.model or default_model, config.extra
    except AttributeError:
        raise invalid("config must be an ExecutorConfig.") from None
    if len(system_prompt) > limits.prompt_size:
        raise invalid("The system prompt is too long (Limits.prompt_size).")
    # Another library's config has fields of these names too, with defaults that nobody chose.
    fields = asdict(config, recurse=False) if isinstance(config, ExecutorConfig) else {}
    extras = parse_extras(extra, fields)
    return AgentSpec(
        model_names([model])[0] if model else None,
        well_formed(system_prompt),
        tuple(tool.spec for tool in tools.values()),
        replace(extras, response_schema=None),
        output_spec(extras.response_schema),
    )


def model_names(names: Sequence[str]) -> Sequence[str]:
    if not isinstance(names, list | tuple):
        raise invalid("fallback_models must be a list of models' names.")
    for name in names:
        if not (name and isinstance(name, str) and name.isprintable() and name == name.strip()):
            raise invalid(f"{name!r} is not a model's name.")
    return names
