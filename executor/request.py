"""The arguments of `run_turn`, checked."""

from attrs import frozen

from turnfsm.executor.callbacks import Approver, Policy, PolicyRequest
from turnfsm.executor.tools import HostTool
from turnfsm.mapping.messages import Message
from turnfsm.mapping.settings import Setup


@frozen
class Request:
    key: str | None
    messages: list[Message]
    setup: Setup
    tools: dict[str, HostTool]
    approver: Approver | None
    policy: Policy | None

    def for_policy(self, asked: list[Message], messages: list[Message]) -> PolicyRequest:
        from_user = [message.text for message in messages if message.role == "user"]
        return PolicyRequest(
            session_id=self.key,
            model=self.setup.model,
            prompt="\n\n".join(message.text for message in asked),
            last_user_message=from_user[-1][:500] if from_user else "",
            system_prompt_preview=self.setup.system_prompt[:200],
            messages_count=len(messages),
            tools_count=len(self.tools),
        )
