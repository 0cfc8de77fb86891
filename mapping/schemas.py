"""A host's JSON Schemas, checked."""

import json
from typing import Any

import jsonschema_rs

from turnfsm.mapping.errors import invalid
from turnfsm.mapping.text import well_formed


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
        validator_of(schema)
    except jsonschema_rs.ValidationError as error:
        raise invalid(f"The {owner} schema is bad {fault_in(error)}") from None
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise invalid(f"The {owner} schema is bad: {error}") from None
    return schema


def validator_of(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    if "/draft" not in str(schema.get("$schema")):  # generators write "whichever is the latest"
        schema = {key: value for key, value in schema.items() if key != "$schema"}
    # Offline, so that a $ref to a URL or a file is not fetched.
    return jsonschema_rs.validator_for(schema, validate_formats=False, offline=True)


def fault_in(error: jsonschema_rs.ValidationError) -> str:
    path = ".".join(map(str, ["$", *error.instance_path]))
    return f"at {path}, {error.message[:1000]}"
