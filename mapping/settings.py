"""What a turn tells the model, besides the history."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from attrs import frozen
from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for

from turnfsm.mapping.errors import invalid
from turnfsm.mapping.text import well_formed

_Count = Annotated[int, msgspec.Meta(gt=0, lt=2**31)]


class Extras(msgspec.Struct, frozen=True):
    """What we read of `config.extra`. Hosts keep keys of their own there too."""

    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh"] | None = None
    max_tokens: _Count | None = None
    response_schema: dict[str, Any] | None = None
    compaction_threshold: _Count | None = None
    compact_on_overflow: bool = True
    max_turns: _Count | None = None  # this turn's `Limits.model_calls`
    parallel_tool_calls: bool | None = None
    stepwise_internal_turns: bool | None = None
    store: bool = False  # whether OpenAI may keep the request


@frozen
class ToolSpec:
    name: str
    description: str
    schema: str  # JSON, so that a host that edits its dict later is seen to change it


@frozen
class AgentSpec:
    model: str | None
    system_prompt: str
    tools: tuple[ToolSpec, ...]
    extras: Extras


def parse_extras(extra: Mapping[str, Any] | None) -> Extras:
    try:
        extras = msgspec.convert({} if extra is None else extra, Extras)
    except msgspec.ValidationError as error:
        raise invalid(f"Bad setting in config.extra: {error}") from None
    if extras.response_schema is None:
        return extras
    schema = object_schema(to_schema_json(extras.response_schema, "response_schema"), "response")
    return msgspec.structs.replace(extras, response_schema=schema)


def to_schema_json(schema: object, where: str) -> str:
    try:
        return well_formed(json.dumps(schema, ensure_ascii=False, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise invalid(f"{where} is not JSON: {error}") from None


def object_schema(schema_json: str, owner: str) -> dict[str, Any]:
    schema = json.loads(schema_json)
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise invalid(f"The {owner} schema must be a JSON Schema of type 'object'.")
    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise invalid(f"The {owner} schema is bad at {error.json_path}: {error.message}") from None
    return schema
