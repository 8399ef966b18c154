"""Read type hints: as a JSON Schema for tools, and as a label for prompts and cassettes."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import types
import typing
from collections import OrderedDict, abc, defaultdict, deque
from pathlib import PurePath
from typing import Annotated, Any, Literal, get_args, get_origin

from .errors import UsageError

SEQUENCES = (
    *(list, set, frozenset, tuple, deque, abc.Collection, abc.Iterable),
    *(abc.Sequence, abc.MutableSequence, abc.Set, abc.MutableSet),
)
MAPPINGS = (dict, OrderedDict, defaultdict, abc.Mapping, abc.MutableMapping)
UNIONS = (typing.Union, types.UnionType)
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_FORMATS = {datetime.datetime: "date-time", datetime.date: "date", datetime.time: "time"}
# The attributes of annotated-types' and pydantic's markers, and their JSON Schema keywords.
_CONSTRAINTS = {
    "gt": ("exclusiveMinimum",),
    "ge": ("minimum",),
    "lt": ("exclusiveMaximum",),
    "le": ("maximum",),
    "min_length": ("minLength", "minItems"),
    "max_length": ("maxLength", "maxItems"),
    "description": ("description",),
}


def split(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return a hint's origin and arguments, seeing through Annotated, NewType and aliases."""
    origin = get_origin(hint)
    if getattr(origin, "__name__", None) in ("Annotated", "Required", "NotRequired", "ReadOnly"):
        return split(get_args(hint)[0])
    if isinstance(hint, typing.NewType):
        return split(hint.__supertype__)
    if type(hint).__name__ == "TypeAliasType":
        return split(hint.__value__)
    if hint is Any or isinstance(hint, typing.TypeVar):
        return object, ()
    return origin or (type(None) if hint is None else hint), get_args(hint)


def resolved(owner: Any) -> dict[str, Any]:
    """Return the hints of a function or class, with string annotations evaluated."""
    try:
        own_name = {owner.__name__: owner} if isinstance(owner, type) else None
        source = owner if own_name else _without_return(owner)
        return typing.get_type_hints(source, localns=own_name, include_extras=True)
    except NameError as error:
        raise UsageError(
            f"The type hints of {owner.__name__} cannot be read: {error}. "
            "Define or import that name at the top level of its module."
        ) from None


def _without_return(function: Any) -> Any:
    """Drop the return hint, which is never checked and so need not be readable."""
    hints = {k: v for k, v in getattr(function, "__annotations__", {}).items() if k != "return"}
    return types.SimpleNamespace(__annotations__=hints, __wrapped__=function)


def constraints(hint: Any) -> dict[str, Any]:
    """Return what `Annotated` adds to a hint, as JSON Schema keywords."""
    found: dict[str, Any] = {}
    for outer in getattr(hint, "__metadata__", ()):
        if isinstance(outer, str):
            found.setdefault("description", outer)
        for marker in (outer, *getattr(outer, "metadata", ())):
            for name, keywords in _CONSTRAINTS.items():
                if isinstance(value := getattr(marker, name, None), int | float | str):
                    found.update(dict.fromkeys(keywords, value))
    return found


def is_pydantic_root(kind: Any) -> bool:
    """Tell whether a class is a pydantic RootModel."""
    return bool(getattr(kind, "__pydantic_root_model__", False))


def is_pydantic(kind: Any) -> bool:
    """Tell whether a class is a pydantic model."""
    return isinstance(kind, type) and hasattr(kind, "model_validate")


def record_fields(kind: Any, args: tuple[Any, ...] = ()) -> dict[str, tuple[Any, bool]] | None:
    """Map each field of a dataclass, TypedDict, NamedTuple or model to (hint, required)."""
    if not isinstance(kind, type):
        return None
    record: Any = kind
    if is_pydantic(record):
        return {
            alias if isinstance(alias, str) else name: (Annotated[f.annotation, f], f.is_required())
            for name, f in record.model_fields.items()
            for alias in [f.validation_alias]
        }
    if dataclasses.is_dataclass(kind):
        given = dict(zip(getattr(kind, "__parameters__", ()), args, strict=False))
        hints = {
            name: given.get(hint, hint) if isinstance(hint, typing.TypeVar) else hint
            for name, hint in resolved(kind).items()
        }
        missing = dataclasses.MISSING
        return {
            f.name: (hints[f.name], f.default is missing and f.default_factory is missing)
            for f in dataclasses.fields(kind)
            if f.init
        }
    if hasattr(record, "__required_keys__"):
        # With string annotations, __required_keys__ does not see these two markers.
        markers = {"Required": True, "NotRequired": False}
        return {
            name: (hint, markers.get(getattr(get_origin(hint), "__name__", ""), required))
            for name, hint in resolved(kind).items()
            for required in [name in record.__required_keys__]
        }
    if hasattr(record, "_field_defaults"):
        hints = resolved(kind)
        return {n: (hints.get(n, Any), n not in record._field_defaults) for n in record._fields}
    return None


def schema_of(hint: Any, within: tuple[type, ...] = ()) -> dict[str, Any]:
    """Return the JSON Schema of what a model must send for `hint`."""
    return {**_schema(*split(hint), within), **constraints(hint)}


def object_schema(
    fields: dict[str, tuple[Any, bool]], within: tuple[type, ...] = ()
) -> dict[str, Any]:
    """Return the JSON Schema of an object with these fields."""
    return {
        "type": "object",
        "properties": {name: schema_of(hint, within) for name, (hint, _) in fields.items()},
        "required": [name for name, (_, required) in fields.items() if required],
        "additionalProperties": False,
    }


def _schema(kind: Any, args: tuple[Any, ...], within: tuple[type, ...]) -> dict[str, Any]:
    if kind is object:
        return {}
    if kind in _SCALARS:
        return {"type": _SCALARS[kind]}
    if kind in _FORMATS:
        return {"type": "string", "format": _FORMATS[kind]}
    if kind in UNIONS:
        return {"anyOf": [schema_of(arg, within) for arg in args]}
    if kind is Literal or isinstance(kind, enum.EnumMeta):
        values = [getattr(option, "value", option) for option in args or _members(kind)]
        names = {_SCALARS.get(type(value)) for value in values}
        return {"type": names.pop(), "enum": values} if len(names) == 1 else {"enum": values}
    if kind is tuple and args and args[-1] is not ...:
        items, size = [schema_of(arg, within) for arg in args], len(args)
        return {"type": "array", "prefixItems": items, "minItems": size, "maxItems": size}
    if kind in SEQUENCES:
        return {"type": "array", "items": schema_of(args[0], within) if args else {}}
    if kind in MAPPINGS:
        values_schema = schema_of(args[1], within) if args else {}
        return {"type": "object", "additionalProperties": values_schema}
    if isinstance(kind, type) and issubclass(kind, PurePath):
        return {"type": "string"}
    if kind in within:
        return {"type": "object"}  # a record that contains itself; conversion checks the rest
    fields = record_fields(kind)
    if fields is None:
        raise UsageError(
            f"A model cannot send a {label(kind)}: tool arguments are JSON. Use str, numbers, "
            "lists, dicts or dataclasses, or attach the function to the call so code can use it."
        )
    if is_pydantic_root(kind):
        return schema_of(fields["root"][0], (*within, kind))
    return object_schema(fields, (*within, kind))


def _members(kind: Any) -> list[Any]:
    return list(kind)


def label(hint: Any, within: tuple[type, ...] = ()) -> str:
    """Put `hint` in words. Cassettes match on this, so it is the same on every Python version."""
    if hint is ...:
        return "..."
    if isinstance(hint, list):  # the parameters of a Callable
        return f"[{', '.join(label(arg, within) for arg in hint)}]"
    kind, args = split(hint)
    if kind in UNIONS:
        return " | ".join(label(arg, within) for arg in args)
    if kind is Literal:
        return f"Literal{list(args)}"
    name = "None" if kind is type(None) else str(getattr(kind, "__name__", kind))
    if isinstance(kind, enum.EnumMeta):
        return f"{name}{[member.value for member in _members(kind)]}"
    fields = None if kind in within else record_fields(kind)
    if fields and is_pydantic_root(kind):
        return label(fields["root"][0], (*within, kind))
    if fields is not None:
        parts = [
            f"{field}{'' if required else '?'}: {label(inner, (*within, kind))}"
            for field, (inner, required) in fields.items()
        ]
        return f"{name}{{{', '.join(parts)}}}"
    return f"{name}[{', '.join(label(arg, within) for arg in args)}]" if args else name
