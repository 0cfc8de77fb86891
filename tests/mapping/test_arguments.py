import json

import pytest

from turnfsm.fsm import Failure
from turnfsm.mapping.arguments import checker_for

NUMBER, INTEGER = {"type": "number"}, {"type": "integer"}


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (INTEGER, 1.0, "1"),
        (NUMBER, 1, "1.0"),
        ({}, 1, "1"),
        ({}, True, "True"),
        ({"type": ["number", "integer"]}, 1, "1"),
        ({"anyOf": [NUMBER, {"type": "null"}]}, 1, "1.0"),
        ({"items": NUMBER, "prefixItems": [INTEGER]}, [1, 2], "[1, 2.0]"),
        ({"additionalProperties": {"$ref": "#/$defs/n"}}, {"k": 1}, "{'k': 1.0}"),
    ],
)
def test_numbers_get_the_schemas_type(schema, value, expected):
    whole = json.dumps({"properties": {"x": schema}, "$defs": {"n": NUMBER}})
    assert repr(checker_for(whole, "tool").check({"x": value})["x"]) == expected


def test_a_reference_to_a_url_is_not_fetched():
    with pytest.raises(Failure, match=r"(?i)offline|disabled"):
        checker_for(json.dumps({"properties": {"x": {"$ref": "http://127.0.0.1:9/"}}}), "t")
