"""What a turn asks of its client: to run a tool, to approve a call, or for a policy verdict."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from turnfsm.executor.callbacks import current_call
from turnfsm.mapping.http.bodies import Approval, PolicyVerdict, ToolResult
from turnfsm.mapping.http.frames import Frame, Frames, elicitation, evaluation, new_id

Answer = ToolResult | Approval | PolicyVerdict
A = TypeVar("A", bound=Answer)


class Client:
    def __init__(self, frames: Frames, send: Callable[..., None], stop: Callable[[], None]) -> None:
        self._frames = frames
        self._send = send
        self._stop = stop
        self._awaited: dict[tuple[type, str], asyncio.Future[Any]] = {}

    def answer(self, body: Answer) -> bool:
        """False if no such answer is awaited."""
        match body:
            case ToolResult(key) | Approval(key) | PolicyVerdict(key):
                future = self._awaited.get((type(body), key))
        if future is None or future.done():
            return False
        future.set_result(body)
        return True

    def give_up(self) -> None:
        for future in self._awaited.values():
            future.cancel()

    async def run_tool(self, name: str, args: dict[str, Any]) -> dict[str, Any]:
        current = current_call()
        call_id = (current and current.call_id) or new_id("call")
        dispatch = self._frames.dispatch(name, args, call_id)
        result = await self._ask(ToolResult, call_id, dispatch)
        self._send(*self._frames.dispatched(dispatch, result.output))
        return result.value()

    async def approve(self, name: str, args: object, phase: str = "tool_call") -> bool:
        key = new_id("elicit")
        approval = await self._ask(Approval, key, elicitation(key, phase, name, args))
        if approval.action == "decline":
            self._stop()
        return approval.action == "accept"

    async def verdict(self, phase: str, data: object) -> PolicyVerdict:
        key = new_id("poleval")
        return await self._ask(PolicyVerdict, key, evaluation(key, phase, data))

    async def _ask(self, kind: type[A], key: str, question: Frame) -> A:
        future: asyncio.Future[A] = asyncio.get_running_loop().create_future()
        self._awaited[kind, key] = future
        try:
            self._send(question)
            return await future
        finally:
            del self._awaited[kind, key]
