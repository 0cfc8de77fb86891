"""A turn's setup, as the arguments of the SDK's `Model.stream_response`."""

import json
from typing import Any, NoReturn

from agents import AgentOutputSchemaBase, FunctionTool, ModelSettings, ModelTracing
from openai.types import Reasoning

from turnfsm.mapping.settings import Setup


class _OutputSchema(AgentOutputSchemaBase):
    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema

    def is_plain_text(self) -> bool:
        return False

    def name(self) -> str:
        return "response"

    def json_schema(self) -> dict[str, Any]:
        return self._schema

    def is_strict_json_schema(self) -> bool:
        return False

    def validate_json(self, json_str: str) -> Any:
        return json.loads(json_str)


async def _run_by_the_driver(*_: object) -> NoReturn:
    raise AssertionError("A model only declares tools; it never calls one.")


def model_arguments(setup: Setup, *, tracing: bool) -> dict[str, Any]:
    settings = setup.settings
    effort, threshold = settings.reasoning_effort, settings.compaction_threshold
    schema = settings.response_schema
    return {
        "system_instructions": setup.system_prompt or None,
        "model_settings": ModelSettings(
            max_tokens=settings.max_tokens,
            parallel_tool_calls=settings.parallel_tool_calls,
            reasoning=Reasoning(effort=effort) if effort else None,
            include_usage=True,
            store=settings.store,
            context_management=(
                [{"type": "compaction", "compact_threshold": threshold}] if threshold else None
            ),
        ),
        "tools": [
            FunctionTool(
                tool.name,
                tool.description,
                {
                    "type": "object",
                    "properties": {},
                    **json.loads(tool.schema),
                },  # OpenAI needs both
                _run_by_the_driver,
                strict_json_schema=False,
            )
            for tool in setup.tools
        ],
        "output_schema": None if schema is None else _OutputSchema(schema),
        "handoffs": [],
        "tracing": ModelTracing.ENABLED if tracing else ModelTracing.DISABLED,
    }
