"""Turn a value into what a type hint asks for, or say why it cannot be."""

from __future__ import annotations

import datetime
import enum
import sys
from collections import OrderedDict, abc, defaultdict, deque
from pathlib import PurePath
from typing import Any, Literal

from .errors import is_number, unknown
from .hints import (
    MAPPINGS,
    SEQUENCES,
    UNIONS,
    constraints,
    is_pydantic,
    is_pydantic_root,
    label,
    record_fields,
    split,
)
from .schema import Mismatch, check, mismatch, same_constant

_COLLECTIONS = (list, tuple, deque, range, abc.Set, abc.ValuesView)


def unboxed(value: Any) -> Any:
    """Turn a NumPy scalar into the Python one."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.datetime64 | numpy.timedelta64):
        is_fine = isinstance(value.item(), int)  # as it is at nanoseconds
        return (value.astype(f"{value.dtype.kind}8[us]") if is_fine else value).item()
    return value.item() if numpy and isinstance(value, numpy.generic) else value


def plain(value: Any) -> Any:
    """Return `value` as JSON would hold it: lists for tuples and arrays, and no NumPy scalars."""
    if isinstance(value, dict):
        return {unboxed(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple) or _is_array(value):
        return [plain(item) for item in value]
    return unboxed(value)


def convert(value: Any, hint: Any, where: str) -> Any:
    """Convert `value` to the type `hint`. One that already fits is returned itself."""
    value = _convert(value, hint, where)
    if limits := constraints(hint):
        check(value, limits, where)
    return value


def _convert(value: Any, hint: Any, where: str) -> Any:
    kind, args = split(hint)
    if kind is object:
        return value
    if not str(getattr(kind, "__module__", "")).startswith("numpy"):
        value = unboxed(value)
    if kind in UNIONS:
        return _first_fit(value, args, where)
    if kind is Literal:
        for option in args:
            if value is option or same_constant(value, getattr(option, "value", option)):
                return option
    elif kind in (int, float):
        if is_number(value) and (kind is float or value % 1 == 0):
            return kind(value)
    elif kind in SEQUENCES:
        if isinstance(value, _COLLECTIONS) or _is_array(value):
            return _sequence(value, kind, args, where)
    elif kind in MAPPINGS:
        if isinstance(value, abc.Mapping):
            return _mapping(value, kind, args or (Any, Any), where)
    elif kind is type and args:
        if isinstance(value, type) and issubclass(value, split(args[0])[0]):
            return value
    elif (fields := record_fields(kind, args)) is not None:
        return _record(value, kind, fields, where)
    elif isinstance(value, kind):
        return value
    else:
        try:
            if issubclass(kind, enum.Enum) or (issubclass(kind, PurePath) and type(value) is str):
                return kind(value)
            if issubclass(kind, datetime.date | datetime.time) and isinstance(value, str):
                return kind.fromisoformat(value.replace("Z", "+00:00"))
        except ValueError:
            pass
    raise mismatch(where, label(hint), value)


def _is_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return bool(numpy and isinstance(value, numpy.ndarray) and value.ndim)


def _first_fit(value: Any, options: tuple[Any, ...], where: str) -> Any:
    problems = []
    # The value's own type goes first, so that 1.0 stays a float under `int | float`.
    for option in sorted(options, key=lambda option: split(option)[0] is not type(value)):
        try:
            return convert(value, option, where)
        except Mismatch as problem:
            problems.append(str(problem))
    raise Mismatch("; or ".join(problems))


def _sequence(value: Any, kind: Any, args: tuple[Any, ...], where: str) -> Any:
    fixed = kind is tuple and args and args[-1] is not ...
    if fixed and len(value) != len(args):
        raise Mismatch(f"{where} must have {len(args)} items, not {len(value)}")
    hints = args if fixed else [args[0] if args else Any] * len(value)
    items = [
        convert(unboxed(item), hint, f"{where}[{index}]")
        for index, (item, hint) in enumerate(zip(value, hints, strict=True))
    ]
    if isinstance(value, kind) and all(new is old for new, old in zip(items, value, strict=True)):
        return value
    stand_in = set if issubclass(kind, abc.Set) else list
    return (stand_in if kind.__module__ == "collections.abc" else kind)(items)


def _mapping(value: abc.Mapping[Any, Any], kind: Any, args: tuple[Any, ...], where: str) -> Any:
    items = {
        _key(key, args[0], where): convert(unboxed(item), args[1], f"{where}[{key!r}]")
        for key, item in value.items()
    }
    pairs = zip(items.items(), value.items(), strict=False)
    unchanged = all(new[0] is old[0] and new[1] is old[1] for new, old in pairs)
    if unchanged and isinstance(value, dict) and isinstance(value, kind):
        return value
    if kind is defaultdict:
        return defaultdict(getattr(value, "default_factory", None), items)
    return OrderedDict(items) if kind is OrderedDict else items


def _key(key: Any, hint: Any, where: str) -> Any:
    if hint is int and isinstance(key, str) and key.removeprefix("-").isdecimal():
        return int(key)  # JSON has only string keys
    return convert(unboxed(key), hint, f"a key of {where}")


def _record(value: Any, kind: Any, fields: dict[str, tuple[Any, bool]], where: str) -> Any:
    if not issubclass(kind, dict) and isinstance(value, kind):
        if is_pydantic(kind):
            return value
        held = {name: getattr(value, name) for name in fields}
        fitted = _fields(held, fields, where)
        if all(fitted[name] is held[name] for name in fields):
            return value
    elif is_pydantic_root(kind):
        fitted = plain(value)
    elif not isinstance(value, abc.Mapping):
        raise mismatch(where, f"a dict with the fields of {label(kind)}", value)
    else:
        fitted = plain(dict(value)) if is_pydantic(kind) else _fields(value, fields, where)
    try:
        return kind.model_validate(fitted) if is_pydantic(kind) else kind(**fitted)
    except (ValueError, TypeError, AssertionError) as error:  # the class's own checks
        raise Mismatch(f"{where} is not a valid {kind.__name__}: {error}") from None


def _fields(
    value: abc.Mapping[str, Any], fields: dict[str, tuple[Any, bool]], where: str
) -> dict[str, Any]:
    for name in value:
        if name not in fields:
            raise Mismatch(f"{where}: {unknown('field', name, fields)[:-1]}")
    for name, (_, required) in fields.items():
        if required and name not in value:
            raise Mismatch(f"{where} lacks {name!r}")
    return {name: convert(item, fields[name][0], f"{where}.{name}") for name, item in value.items()}
