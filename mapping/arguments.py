"""A model's arguments, read, and checked against a tool's JSON Schema."""

import json
from functools import lru_cache
from typing import Any

import jsonschema_rs

from turnfsm.mapping.schemas import fault_in, object_schema, validator_of
from turnfsm.mapping.text import well_formed

DEEPEST_NESTING = 100  # far deeper, and every library that touches the value runs out of stack
_LONGEST_COMPLAINT = 1000


def parse_arguments(given: object) -> str:
    """Returns a JSON object that any provider takes back, given it or its text, or raises."""
    try:
        value = json.loads(given.strip() or "{}") if isinstance(given, str) else given
        value = {} if value is None else value
        if not isinstance(value, dict):
            raise ValueError(f"it is a {type(value).__name__}")
        if not nests_within(value, DEEPEST_NESTING):
            raise RecursionError
        return well_formed(json.dumps(value, ensure_ascii=False, allow_nan=False))
    except RecursionError:
        raise ValueError(f"The arguments are nested over {DEEPEST_NESTING} deep.") from None
    except (ValueError, TypeError) as error:
        quoted = well_formed(given[:_LONGEST_COMPLAINT]) if isinstance(given, str) else ""
        raise ValueError(f"The arguments are no JSON object ({error}). {quoted}".strip()) from None


def nests_within(value: object, depth: int) -> bool:
    level: list[Any] = [[value]]
    for _ in range(depth + 1):
        children = (v for item in level for v in _members(item))
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return True
    return False


def _members(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


class ArgumentChecker:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema
        self._validator = validator_of(schema)

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        """Returns a copy whose numbers have the schema's types, or raises ValueError."""
        try:
            self._validator.validate(args)
        except jsonschema_rs.ValidationError as error:
            raise ValueError(fault_in(error)) from None
        return dict(self._typed(args, [self._schema]))

    def _typed(self, value: Any, schemas: list[Any]) -> Any:
        schemas = self._expand(schemas)
        if isinstance(value, dict):
            return {
                key: self._typed(item, [_of_property(s, key) for s in schemas])
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [
                self._typed(item, [_of_item(s, index) for s in schemas])
                for index, item in enumerate(value)
            ]
        if type(value) not in (int, float):
            return value
        types = {name for schema in schemas for name in _as_list(schema.get("type"))}
        if "number" in types and "integer" not in types:
            return float(value)
        if "integer" in types and value == int(value):
            value = int(value)
        return value

    def _expand(self, schemas: list[Any]) -> list[dict[str, Any]]:
        """The schemas, with those that they refer to or offer as alternatives."""
        found: dict[int, dict[str, Any]] = {}
        pending = list(schemas)
        while pending:
            schema = pending.pop()
            if isinstance(schema, dict) and id(schema) not in found:
                found[id(schema)] = schema
                for keyword in ("anyOf", "oneOf", "allOf"):
                    pending.extend(schema.get(keyword, ()))
                if "$ref" in schema:
                    pending.append(self._definition(schema["$ref"]))
        return list(found.values())

    def _definition(self, reference: str) -> Any:
        target: Any = self._schema
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        return target


@lru_cache(maxsize=1024)  # hosts resend their schemas each turn
def checker_for(schema_json: str, tool_name: str) -> ArgumentChecker:
    return ArgumentChecker(object_schema(schema_json, f"{tool_name!r} tool's"))


def _of_property(schema: dict[str, Any], key: str) -> Any:
    return schema.get("properties", {}).get(key, schema.get("additionalProperties"))


def _of_item(schema: dict[str, Any], index: int) -> Any:
    leading = schema.get("prefixItems", ())
    return leading[index] if index < len(leading) else schema.get("items")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
