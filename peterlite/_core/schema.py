"""Read JSON safely, and check a value against a JSON Schema."""

from __future__ import annotations

import json
import operator
import re
import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .errors import UsageError, choose, is_number, unknown

MAX_DEPTH = 100


def is_too_deep(value: Any) -> bool:
    """Tell whether JSON nests so deep that code which walks it could run out of stack."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        holders = [one for one in level if isinstance(one, dict | list)]
        if not holders:
            return False
        level = [x for one in holders for x in (one.values() if isinstance(one, dict) else one)]
    return True


def read_json(text: str | bytes | bytearray) -> Any:
    """Parse JSON from outside. Whatever is wrong with it raises ValueError."""
    try:
        if not is_too_deep(value := json.loads(text)):
            return value
    except RecursionError:
        pass
    raise ValueError(f"it nests over {MAX_DEPTH} deep")


Schema = Mapping[str, Any]

_TYPES: dict[str, Callable[[Any], bool]] = {
    "string": lambda value: isinstance(value, str),
    "integer": lambda value: is_number(value) and value % 1 == 0,
    "number": is_number,
    "boolean": lambda value: isinstance(value, bool),
    "null": lambda value: value is None,
    "array": lambda value: isinstance(value, list),
    "object": lambda value: isinstance(value, dict),
}
# keyword: (the type it applies to, whether a value meets it)
_BOUNDS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "minimum": ("number", operator.ge),
    "maximum": ("number", operator.le),
    "exclusiveMinimum": ("number", operator.gt),
    "exclusiveMaximum": ("number", operator.lt),
    "multipleOf": ("number", lambda value, step: round(value / step, 9) % 1 == 0),
    "minLength": ("string", lambda value, size: len(value) >= size),
    "maxLength": ("string", lambda value, size: len(value) <= size),
    "pattern": ("string", lambda value, pattern: re.search(pattern, value)),
    "minItems": ("array", lambda value, size: len(value) >= size),
    "maxItems": ("array", lambda value, size: len(value) <= size),
    "uniqueItems": ("array", lambda value, on: not on or all(value.count(v) == 1 for v in value)),
    "minProperties": ("object", lambda value, size: len(value) >= size),
    "maxProperties": ("object", lambda value, size: len(value) <= size),
}
_FLAGGED = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_HOLD_ONE = ("items", "additionalProperties", "not")
_HOLD_MANY = ("anyOf", "oneOf", "allOf", "prefixItems")
_HOLD_NAMED = ("properties", "$defs", "definitions")
# Most schemas have only these, which is quick to check.
_STRUCTURE = frozenset({"type", "properties", "required", "additionalProperties", "items"})
_NOTES = "title description default examples format deprecated discriminator $schema $id $comment"
_KEYWORDS = (
    *("type", "enum", "const", "required", "$ref"),
    *(*_BOUNDS, *_HOLD_ONE, *_HOLD_MANY, *_HOLD_NAMED, *_NOTES.split()),
)


class Mismatch(Exception):
    """A value does not have the shape asked for. The text is written for the model."""


def mismatch(where: str, wanted: str, value: object) -> Mismatch:
    """Return the error for a value that is not what was wanted."""
    found = type(value).__name__
    if isinstance(value, str | int | float):
        found += f" {reprlib.repr(value)}"
    return Mismatch(f"{where} must be {wanted}, not {found}")


def require_checkable(schema: Any, root: Schema | None = None) -> None:
    """Refuse a schema with parts that `check` would pass over."""
    if isinstance(schema, bool):
        return
    if not isinstance(schema, Mapping):
        raise UsageError(f"A JSON Schema is a dict such as {{'type': 'string'}}, not {schema!r}.")
    if root is None and is_too_deep(schema):
        raise UsageError(f"The JSON Schema nests over {MAX_DEPTH} deep. Use $ref for what repeats.")
    root = root or schema
    for keyword, value in schema.items():
        choose("JSON Schema keyword", keyword, _KEYWORDS)
        if keyword == "type":
            for name in value if isinstance(value, list) else [value]:
                choose("JSON Schema type", name, _TYPES)
        elif keyword == "$ref":
            _follow(value, root)
        elif keyword in _HOLD_ONE:
            require_checkable(value, root)
        elif keyword in _HOLD_MANY or keyword in _HOLD_NAMED:
            for inner in value.values() if isinstance(value, Mapping) else value:
                require_checkable(inner, root)


def check(value: Any, schema: Schema | bool, where: str, root: Schema | None = None) -> None:
    """Raise Mismatch at the first place where `value` breaks `schema`."""
    if isinstance(schema, bool):
        if not schema:
            raise Mismatch(f"{where} is not allowed")
        return
    root = root or schema
    if "$ref" in schema:
        check(value, _follow(schema["$ref"], root), where, root)
    if (wanted := schema.get("type")) and not _has_type(value, wanted):
        raise mismatch(where, wanted if isinstance(wanted, str) else " or ".join(wanted), value)
    if not _STRUCTURE.issuperset(schema):
        _check_constraints(value, schema, where)
        _check_combinations(value, schema, where, root)
    if isinstance(value, dict):
        _check_object(value, schema, where, root)
    elif isinstance(value, list):
        leading = schema.get("prefixItems", [])
        for index, item in enumerate(value):
            inner = leading[index] if index < len(leading) else schema.get("items", True)
            check(item, inner, f"{where}[{index}]", root)


def _has_type(value: Any, wanted: str | list[str]) -> bool:
    if isinstance(wanted, str):
        return _TYPES.get(wanted, bool)(value)
    return any(_has_type(value, name) for name in wanted)


def _check_constraints(value: Any, schema: Schema, where: str) -> None:
    options = [schema["const"]] if "const" in schema else schema.get("enum")
    if options is not None and not any(same_constant(value, option) for option in options):
        raise mismatch(where, f"one of {options}", value)
    for keyword, bound in _bounds(schema):
        applies_to, holds = _BOUNDS[keyword]
        if _TYPES[applies_to](value) and not holds(value, bound):
            raise mismatch(where, f"within {keyword}={bound!r}", value)


def same_constant(value: object, option: object) -> bool:
    """Compare as JSON does, in which true is not 1."""
    return isinstance(value, bool) == isinstance(option, bool) and (value == option) is True


def _bounds(schema: Schema) -> Iterator[tuple[str, Any]]:
    """Yield each limit. In draft 4, `exclusiveMinimum` is a flag that makes `minimum` strict."""
    for keyword, bound in schema.items():
        if keyword in _FLAGGED and isinstance(bound, bool):
            if bound and _FLAGGED[keyword] in schema:
                yield keyword, schema[_FLAGGED[keyword]]
        elif keyword in _BOUNDS:
            yield keyword, bound


def _check_object(value: dict[str, Any], schema: Schema, where: str, root: Schema) -> None:
    properties, others = schema.get("properties", {}), schema.get("additionalProperties", True)
    for name, item in value.items():
        if name not in properties and others is False:
            raise Mismatch(f"{where}: {unknown('name', name, properties)[:-1]}")
        check(item, properties.get(name, others), f"{where}.{name}", root)
    for name in schema.get("required", ()):
        if name not in value:
            raise Mismatch(f"{where} lacks {name!r}")


def _check_combinations(value: Any, schema: Schema, where: str, root: Schema) -> None:
    def problems(alternatives: list[Schema]) -> list[str]:
        found = []
        for alternative in alternatives:
            try:
                check(value, alternative, where, root)
            except Mismatch as problem:
                found.append(str(problem))
        return found

    for part in schema.get("allOf", ()):
        check(value, part, where, root)
    if "not" in schema and not problems([schema["not"]]):
        raise mismatch(where, f"anything but {schema['not']}", value)
    for keyword in ("anyOf", "oneOf"):
        if keyword in schema:
            failed = problems(schema[keyword])
            matched = len(schema[keyword]) - len(failed)
            if not matched:
                raise Mismatch("; or ".join(failed))
            if keyword == "oneOf" and matched > 1:
                raise Mismatch(f"{where} must match exactly one alternative")


def _follow(reference: str, root: Schema) -> Schema:
    target: Any = {"#": root}
    try:
        for part in reference.split("/"):
            target = target[part.replace("~1", "/").replace("~0", "~")]
    except (KeyError, TypeError, AttributeError):
        raise UsageError(f"$ref {reference!r} must point into the same schema.") from None
    return target  # type: ignore[no-any-return]
