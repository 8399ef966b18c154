"""Give a sandbox the application's enums and records, as in `returns=`, without their code.

An enum goes as the class itself, which gets its methods if an object of it is ever copied in. A
record goes as a class with the same fields and defaults, until such an object brings the real one.
"""

from __future__ import annotations

import collections
import dataclasses
import enum
import io
import sys
import types
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ..._core import hints
from ..._workspace.introspection import globals_of
from ..teams import pickling
from . import plain_data
from .link import can_import
from .plain_data import DefaultOutsideSandbox

Fields = dict[str, dict[str, Any]]  # the options of each field
_made: dict[bytes, type] = {}  # in the worker, by the token of the real class


def is_needed(obj: Any) -> bool:
    """Tell whether an object is an enum or a record class of the application's own."""
    if not (isinstance(obj, type) and _is_applications(obj)):
        return False
    return issubclass(obj, enum.Enum) or _is_record(obj)


def pack(classes: dict[str, type]) -> bytes:
    """Pack classes without their code. Unpack them after the objects that may carry them."""
    _StandInPacker(file := io.BytesIO(), {}, (), can_import).dump((classes, []))
    return file.getvalue()


class _StandInPacker(pickling.Packer):
    """A packer that leaves out the methods of the application's classes."""

    def reducer_override(self, obj: Any) -> Any:
        """Say how to build what stands in for a class."""
        if not (isinstance(obj, type) and _is_applications(obj)):
            return super().reducer_override(obj)
        if issubclass(obj, enum.Enum) or not _is_record(obj):
            return pickling.reduce_class(obj)[:2]  # the rest fills in the methods
        return _record, (pickling.token_of(obj), *_recipe(obj))


def _is_applications(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or kind.__module__ == "__main__" or not can_import(module)


def _is_record(kind: type) -> bool:
    """Tell whether a class is a record, without reading its hints, which may be unreadable."""
    marks = ("__dataclass_fields__", "__required_keys__", "_field_defaults")
    return hints.is_pydantic(kind) or any(hasattr(kind, mark) for mark in marks)


def _recipe(kind: Any) -> tuple[Any, ...]:
    """Return the function that builds a record's stand-in, and its arguments."""
    fields: Fields = {}
    if hints.is_pydantic(kind):
        for name, field in kind.model_fields.items():
            alias = field.validation_alias
            fields[name] = {"alias": alias if isinstance(alias, str) else None}
            if not field.is_required():
                fields[name] |= _default(field.default, field.default_factory)
        return _model, kind.__name__, fields, hints.is_pydantic_root(kind)
    if dataclasses.is_dataclass(kind):
        missing = dataclasses.MISSING
        for field in (field for field in dataclasses.fields(kind) if field.init):
            fields[field.name] = {n: getattr(field, n) for n in ("kw_only", "compare", "repr")}
            if field.default_factory is not missing:
                fields[field.name] |= _default(None, field.default_factory)
            elif field.default is not missing:
                fields[field.name] |= _default(field.default, None)
        given = kind.__dataclass_params__  # type: ignore[union-attr]
        options = {name: getattr(given, name) for name in ("eq", "order", "frozen", "unsafe_hash")}
        options["slots"] = "__slots__" in vars(kind)
        return _dataclass, kind.__name__, fields, options  # type: ignore[union-attr]
    if issubclass(kind, tuple):
        record: Any = kind
        defaults = [_default(value, None)["default"] for value in record._field_defaults.values()]
        return _named_tuple, kind.__name__, record._fields, defaults
    return (_typed_dict,)


def _default(value: object, factory: Any) -> dict[str, Any]:
    """Return a field's default if it is plain data, or its factory if that needs nothing else."""
    if factory is None:
        try:
            plain_data.dumps(value)
            return {"default": value}
        except plain_data.NotPlain:
            pass
    elif isinstance(factory, type):
        if is_needed(factory) or not _is_applications(factory):
            return {"default_factory": factory}
    elif isinstance(factory, types.FunctionType) and not factory.__closure__:
        used = factory.__globals__.keys() & globals_of(factory.__code__)
        if not (used or factory.__defaults__ or factory.__kwdefaults__):
            return {"default_factory": factory}
    return {"default": DefaultOutsideSandbox()}


def _record(token: bytes, build: Callable[..., type], *arguments: Any) -> type:
    if real := pickling.class_of(token):
        _made[token] = real
    elif token not in _made:
        _made[token] = build(*arguments)
    return _made[token]


def _model(name: str, fields: Fields, is_root: bool) -> Any:
    pydantic = import_module("pydantic")
    typed: Any = {field: (Any, pydantic.Field(**options)) for field, options in fields.items()}
    if is_root:
        return pydantic.create_model(name, __base__=pydantic.RootModel, **typed)
    # The real class checks the names, in the host.
    config = pydantic.ConfigDict(populate_by_name=True, extra="allow", protected_namespaces=())
    return pydantic.create_model(name, __config__=config, **typed)


def _dataclass(name: str, fields: Fields, options: dict[str, Any]) -> type:
    typed = [(field, Any, dataclasses.field(**given)) for field, given in fields.items()]
    return dataclasses.make_dataclass(name, typed, **options)


def _named_tuple(name: str, fields: tuple[str, ...], defaults: list[Any]) -> type:
    return collections.namedtuple(name, fields, rename=True, defaults=defaults)


def _typed_dict() -> type:
    return dict
