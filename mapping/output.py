"""Structured output: asked for in the API's JSON mode, or as the arguments of a tool."""

import contextlib
import json

from attrs import evolve
from msgspec.structs import replace

from turnfsm.fsm.entries import NULL, Answered, Json
from turnfsm.fsm.events import ToolCallStatus
from turnfsm.fsm.messages import Call
from turnfsm.mapping.arguments import checker_for, parse_arguments
from turnfsm.mapping.settings import AgentSpec, ToolSpec

FINISH = "finish"
_DESCRIPTION = "Gives the final answer, and ends the turn. Always end by calling this."


def with_finish_tool(agent: AgentSpec) -> AgentSpec:
    """Many models take no JSON mode beside other tools."""
    if (schema := agent.extras.response_schema) is None:
        return agent
    finish = ToolSpec(FINISH, _DESCRIPTION, json.dumps({"type": "object", **schema}))
    extras = replace(agent.extras, response_schema=None)
    return evolve(agent, tools=(*agent.tools, finish), extras=extras)


def from_call(call: Call, schema: object, fault: str | None) -> tuple[Json, Answered]:
    try:
        if fault:
            raise ValueError(fault)
        checker_for(json.dumps(schema), FINISH).check(json.loads(call.arguments))
    except Exception as error:  # a schema's $ref or pattern can raise too
        complaint = f"The answer does not fit its schema: {error}"
        return NULL, Answered(call.id, ToolCallStatus.ERROR, complaint)
    return Json(call.arguments), Answered(call.id, ToolCallStatus.SUCCESS, "The answer was taken.")


def from_text(text: str) -> Json:
    with contextlib.suppress(ValueError):
        return Json(parse_arguments(text)) if text.strip().startswith("{") else NULL
    return NULL
