"""An agent that may read this folder freely, but write only Markdown and run nothing."""

import asyncio

from turnfsm.executor.antigravity import AntigravityExecutor
from turnfsm.fsm import ExecutorError, TextChunk, ToolCallComplete


async def approve(name, args):
    return name != "create_file" or args["TargetFile"].endswith(".md")


async def main():
    tools = ["list_directory", "view_file", "create_file"]
    async with AntigravityExecutor(builtin_tools=tools, workspace=".", approver=approve) as agent:
        async for event in agent.run_turn("How many Python files are in this folder?"):
            match event:
                case TextChunk(text):
                    print(text, end="", flush=True)
                case ToolCallComplete(name, status):
                    print(f"\n[{name}: {status}]")
                case ExecutorError(message):
                    raise SystemExit(message)


asyncio.run(main())
