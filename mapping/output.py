"""Structured output: asked for in the API's JSON mode, or as the arguments of a tool."""

import json
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import msgspec
import pydantic

from turnfsm.fsm.entries import Json
from turnfsm.fsm.messages import Message
from turnfsm.mapping.arguments import checker_for, parse_arguments
from turnfsm.mapping.errors import invalid
from turnfsm.mapping.schemas import object_schema, to_schema_json
from turnfsm.mapping.settings import OutputSpec, ToolSpec
from turnfsm.mapping.text import describe

FINISH = "finish"
_DESCRIPTION = "Gives the final answer, and ends the turn. Always end by calling this."
_FENCED = re.compile(r"\A\s*```(?:json)?(.*)```\s*\Z", re.DOTALL)  # as small models write it
_LONGEST_COMPLAINT = 2000
_LONGEST_QUOTE = 20_000


def output_spec(given: object) -> OutputSpec | None:
    if given is None:
        return None
    if isinstance(given, type) or hasattr(given, "__origin__"):
        return _of_type(given)
    if not isinstance(given, Mapping):
        kinds = "a JSON Schema, a pydantic model, a dataclass or a TypedDict"
        raise invalid(f"response_schema must be {kinds}, not {type(given).__name__}.")
    text = to_schema_json(dict(given), "response_schema")
    schema = object_schema(text, "response")

    def parse(answer: str) -> Any:
        checker_for(text, FINISH).check(value := json.loads(answer))
        return value

    return OutputSpec(schema, parse)


def finish_tool(spec: OutputSpec) -> ToolSpec:
    """Many models take no JSON mode beside other tools."""
    return ToolSpec(FINISH, _DESCRIPTION, json.dumps({"type": "object", **spec.schema}))


def read(spec: OutputSpec, answer: str) -> Json:
    """Raises ValueError, with what the model is to be told."""
    try:
        if not answer.strip():
            raise ValueError("It is empty.")
        text = parse_arguments(_FENCED.sub(r"\1", answer))
        return Json.of(spec.parse(text), text)
    except Exception as error:  # a schema's $ref or pattern, or a host's validator, can raise
        why = str(error) if isinstance(error, ValueError) else describe(error)
        why = why.replace("The arguments are", "It is")[:_LONGEST_COMPLAINT]
        raise ValueError(f"The answer does not fit its schema. {why}") from None


def correction(spec: OutputSpec, answer: str, complaint: str, *, by_tool: bool) -> Message:
    """The answer itself is withdrawn, so it is quoted. So is the schema: a server may ignore it."""
    schema = json.dumps(spec.schema, ensure_ascii=False)
    how = f"by calling {FINISH}" if by_tool else f"with only a JSON object of the schema {schema}"
    quoted = json.dumps(answer[:_LONGEST_QUOTE], ensure_ascii=False)
    return Message("notice", (f"You answered {quoted}\n{complaint}\nAnswer again, {how}.",))


@lru_cache(maxsize=256)
def _of_type(kind: Any) -> OutputSpec:
    parse: Callable[[str], Any]
    try:
        try:
            adapter = pydantic.TypeAdapter(kind)
            schema, parse = adapter.json_schema(), adapter.validate_json
        except pydantic.PydanticUserError as error:
            if error.code != "typed-dict-version":  # before Python 3.12 it refuses typing's own
                raise
            schema, parse = msgspec.json.schema(kind), msgspec.json.Decoder(kind).decode
    except (NameError, TypeError, ValueError, pydantic.PydanticUserError) as error:
        raise invalid(f"response_schema has no JSON Schema: {describe(error)}") from None
    if reference := schema.pop("$ref", None):  # providers want the object itself at the top
        schema = {**schema["$defs"][reference.rpartition("/")[2]], **schema}
    return OutputSpec(object_schema(to_schema_json(schema, "response_schema"), "response"), parse)
