"""One turn's approver and policy. The client can add to the executor's own, never overrule them."""

import asyncio
from typing import Any

from turnfsm.executor.base import Executor
from turnfsm.executor.callbacks import PolicyRequest, is_mcp_call
from turnfsm.executor.http.client import Client
from turnfsm.executor.http.options import ServerOptions
from turnfsm.executor.tools.options import Approve, Deny, edited_args
from turnfsm.mapping.http.bodies import PolicyVerdict, UserMessage


class Checks:
    def __init__(
        self, executor: object, client: Client, message: UserMessage, options: ServerOptions
    ) -> None:
        self._own = executor if isinstance(executor, Executor) else None
        self._client = client
        self._options = options
        self._client_tools = [spec["name"] for spec in message.tool_specs()]

    async def approve(self, name: str, args: dict[str, Any]) -> bool | Approve | Deny:
        own = await self._own.own_approval(name, args) if self._own else True
        return own and await self._client_approves(name, edited_args(own, args)) and own

    async def _client_approves(self, name: str, args: dict[str, Any]) -> bool:
        if name in self._client_tools and not is_mcp_call():
            return True
        if not self._options.ask_policy:
            return await self._client.approve(name, args)
        verdict = await self._verdict("PHASE_TOOL_CALL", {"name": name, "arguments": args}, "DENY")
        if verdict.asks or (verdict.allows and self._options.ask_approval):
            return await self._client.approve(name, args)
        return verdict.allows

    async def judge(self, request: PolicyRequest) -> str | None:
        if self._own and (denial := await self._own.own_denial(request)):
            return denial
        verdict = await self._verdict("PHASE_LLM_REQUEST", request, "ALLOW")
        allowed = verdict.allows
        if verdict.asks:
            allowed = await self._client.approve("the request", request["prompt"], "llm_request")
        return None if allowed else verdict.reason or f"the client answered {verdict.action}"

    async def _verdict(self, phase: str, data: object, default: str) -> PolicyVerdict:
        try:
            async with asyncio.timeout(self._options.verdict_limit):
                return await self._client.verdict(phase, data)
        except TimeoutError:
            return PolicyVerdict("", f"POLICY_ACTION_{default}")
