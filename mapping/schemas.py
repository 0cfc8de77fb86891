"""A host's JSON Schemas, checked."""

import json
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for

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
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise invalid(f"The {owner} schema is bad at {error.json_path}: {error.message}") from None
    return schema
