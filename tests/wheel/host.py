"""A user's host, run against the installed package. Arguments name the extras to try."""

import asyncio
import importlib
import sys

from turnfsm.executor import Executor
from turnfsm.executor.antigravity import AntigravityExecutor
from turnfsm.executor.testing import Call, ScriptedModel
from turnfsm.fsm import TurnComplete

MODULES = {
    "ag-ui": "turnfsm.mapping.ag_ui",
    "databricks": "databricks.sdk.config",
    "http": "turnfsm.executor.http",
    "omnigent": "turnfsm.executor.omnigent",
    "openai": "turnfsm.executor.openai_agents",
}


def add(a: int, b: int) -> int:
    return a + b


async def ask(executor: Executor, model: ScriptedModel) -> str | None:
    model.add(Call("add", {"a": 2, "b": 3}), "It is 5.")
    async with executor:
        async for event in executor.run_turn("What is 2 + 3?", [add]):
            if isinstance(event, TurnComplete):
                # Strict mypy reports this ignore as unused if it cannot see our types.
                _: int = event.response  # type: ignore[assignment]
                return event.response
    return None


async def main(extras: list[str]) -> None:
    modules = {extra: importlib.import_module(MODULES[extra]) for extra in extras}
    async with ScriptedModel() as model:
        assert await ask(AntigravityExecutor(base_url=model.url), model) == "It is 5."
        if "openai" in modules:
            executor = modules["openai"].OpenAIAgentsExecutor(base_url=model.url)
            assert await ask(executor, model) == "It is 5."


asyncio.run(main(sys.argv[1:]))
