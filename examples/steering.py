"""Changes the request while the turn is running, and then asks a follow-up."""

import asyncio

from turnfsm.executor.antigravity import AntigravityExecutor
from turnfsm.fsm import ToolCallRequest


async def add(a: int, b: int) -> int:
    """Adds two integers."""
    return a + b


async def main():
    async with AntigravityExecutor() as executor:
        async for event in executor.run_turn("What is 2 + 3?", [add], session_id="s1"):
            print(event)
            if isinstance(event, ToolCallRequest):
                await executor.enqueue_session_message("s1", "Answer in one short sentence.")
        async for event in executor.run_turn("Say that again.", [add], session_id="s1"):
            print(event)


asyncio.run(main())
