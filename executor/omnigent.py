"""Any of our executors, in the shape that Omnigent's `ExecutorAdapter` drives."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from omnigent.inner import executor as theirs
from omnigent.llms._usage_observer import notify_from_dict
from omnigent.runtime.harnesses._scaffold import PolicyVerdictPayload

from turnfsm.executor.base import Executor
from turnfsm.executor.callbacks import PolicyRequest, current_call, is_mcp_call
from turnfsm.executor.config import ExecutorConfig
from turnfsm.executor.tools.options import Approve, Deny, edited_args
from turnfsm.fsm.events import Ending
from turnfsm.mapping.omnigent import translate

_Evaluator = Callable[[str, dict[str, Any]], Awaitable[PolicyVerdictPayload]]


class OmnigentExecutor(theirs.Executor):
    """Owns `executor`. Omnigent runs the tools, and adds its checks to the executor's own."""

    # The adapter assigns these, under these names, before the first turn.
    _tool_executor: Callable[..., Awaitable[dict[str, Any]]]
    _elicitation_handler: Callable[[str, dict[str, Any]], Awaitable[bool]]
    _policy_evaluator: _Evaluator

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    async def run_turn(
        self,
        messages: list[theirs.Message],
        tools: list[theirs.ToolSpec],
        system_prompt: str,
        config: theirs.ExecutorConfig | None = None,
    ) -> AsyncIterator[theirs.ExecutorEvent]:
        offered = [tool.get("name") for tool in tools]

        async def approve(name: str, args: dict[str, Any]) -> bool | Approve | Deny:
            own = await self._executor.own_approval(name, args)
            return own and await omnigent_approves(name, edited_args(own, args)) and own

        async def omnigent_approves(name: str, args: dict[str, Any]) -> bool:
            if name in offered and not is_mcp_call():  # Omnigent polices a call that it runs itself
                return True
            call = {"name": name, "arguments": args}
            verdict = await self._policy_evaluator("PHASE_TOOL_CALL", call)
            return await self._allows(verdict, name, args)

        turn = self._executor.run_turn(
            messages,
            tools,
            system_prompt,
            ExecutorConfig(config.model, config.extra) if config else None,
            tool_executor=self._dispatch,
            approver=approve,
            policy=self._check_prompt,
        )
        async with aclosing(turn):
            async for event in turn:
                if isinstance(event, Ending) and event.usage:
                    notify_from_dict(model=event.usage["model"], usage=event.usage)
                if translated := translate(event):
                    yield translated

    async def interrupt_session(self, session_key: str) -> bool:
        return await self._executor.interrupt_session(session_key)

    async def enqueue_session_message(self, session_key: str, content: Any) -> bool:
        return await self._executor.enqueue_session_message(session_key, content)

    async def close_session(self, session_key: str) -> None:
        await self._executor.close_session(session_key)

    async def close(self) -> None:
        await self._executor.close()

    def supports_streaming(self) -> bool:
        return self._executor.supports_streaming()

    def supports_tool_calling(self) -> bool:
        return self._executor.supports_tool_calling()

    def handles_tools_internally(self) -> bool:
        return self._executor.handles_tools_internally()

    def supports_tool_boundary_interrupt(self) -> bool:
        return self._executor.supports_tool_boundary_interrupt()

    def supports_live_message_queue(self) -> bool:
        return self._executor.supports_live_message_queue()

    def max_context_tokens(self) -> int | None:
        return self._executor.max_context_tokens()

    async def _dispatch(self, name: str, args: dict[str, Any]) -> dict[str, Any]:
        # Given no id, the adapter pairs by position, which any undispatched call throws off.
        call = current_call()
        return await self._tool_executor(name, args, call_id=call and call.call_id)

    async def _check_prompt(self, request: PolicyRequest) -> str | None:
        if denial := await self._executor.own_denial(request):
            return denial
        data = {key: value for key, value in request.items() if key not in ("prompt", "session_id")}
        verdict = await self._policy_evaluator("PHASE_LLM_REQUEST", data)
        if await self._allows(verdict, "the model", data):
            return None
        return verdict.reason or "no reason was given"

    async def _allows(self, verdict: PolicyVerdictPayload, what: str, args: dict[str, Any]) -> bool:
        if verdict.action == "POLICY_ACTION_ASK":
            return await self._elicitation_handler(what, args)
        return verdict.action in ("POLICY_ACTION_ALLOW", "POLICY_ACTION_UNSPECIFIED")
