"""The arguments of `run_turn`, checked."""

from collections.abc import Sequence

from attrs import frozen

from turnfsm.executor.callbacks import Approver, Policy, PolicyRequest
from turnfsm.executor.tools import HostTool
from turnfsm.fsm.messages import Message
from turnfsm.mapping.settings import AgentSpec


@frozen
class TurnRequest:
    key: str | None
    messages: list[Message]
    whole_transcript: bool
    agent: AgentSpec
    tools: dict[str, HostTool]
    approver: Approver | None
    policy: Policy | None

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
