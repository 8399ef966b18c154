import pytest

from peterlite._core.schema import Mismatch, check, require_checkable

NODE = {"type": "object", "properties": {"next": {"$ref": "#"}}}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": ["string", "null"]}, None, 1),
        ({"type": "integer"}, 2.0, 2.5),
        ({"const": 1}, 1, True),
        ({"exclusiveMaximum": 3}, 2, 3),
        ({"minimum": 0, "exclusiveMinimum": True}, 0.5, 0),
        ({"maximum": 5, "exclusiveMaximum": False}, 5, 6),
        ({"multipleOf": 0.1}, 0.3, 0.35),
        ({"pattern": "^a"}, "ab", "ba"),
        ({"uniqueItems": True}, [1, 2], [1, 1]),
        ({"prefixItems": [{"type": "string"}], "items": False}, ["a"], ["a", 1]),
        ({"additionalProperties": {"type": "number"}}, {"a": 1}, {"a": "1"}),
        ({"allOf": [{"minimum": 1}, {"maximum": 2}]}, 2, 3),
        ({"anyOf": [{"type": "string"}, {"minimum": 1}]}, 1, 0),
        ({"oneOf": [{"minimum": 1}, {"minimum": 5}]}, 2, 6),
        ({"not": {"type": "null"}}, 0, None),
        ({"$defs": {"n": {"type": "number"}}, "items": {"$ref": "#/$defs/n"}}, [1], ["1"]),
        (NODE, {"next": {"next": {}}}, {"next": {"next": 1}}),
    ],
)
def test_keywords(schema, good, bad):
    require_checkable(schema)
    check(good, schema, "x")
    with pytest.raises(Mismatch, match=r"^x"):
        check(bad, schema, "x")
