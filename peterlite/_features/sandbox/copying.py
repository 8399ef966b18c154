"""Copy the host's objects and classes into a sandbox, with no more than the code should see.

A table goes without the rows that were cut from it. The application's enums and records, as in
`returns=`, go without their methods. An enum goes as the class itself, which gets its methods if an
object of it is ever copied in. A record goes as a stand-in: a class with the same fields and
defaults, which is used until such an object brings the real one.
"""

from __future__ import annotations

import collections
import dataclasses
import enum
import io
import operator
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import IO, Any

from ..._core import hints
from ..._core.errors import UsageError
from ..._workspace.introspection import globals_of, is_a
from ..teams import pickling
from . import plain_data
from .link import can_import
from .plain_data import DefaultOutsideSandbox

_WITHOUT_VIEWS = {"string_view": "large_string", "binary_view": "large_binary"}
Fields = dict[str, dict[str, Any]]  # the options of each field
_stand_ins: dict[bytes, type] = {}  # in the worker, by the token of the real class
# By id, the pandas categoricals that may go as they are, such as those that a sandbox has sent.
_allowed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def pack_into(file: IO[bytes], values: dict[str, Any]) -> dict[str, str]:
    """Pack values into a file, and say why any is left out."""

    def dump(sound: dict[str, Any]) -> None:
        file.seek(0)
        file.truncate()
        _RowsPacker(file).dump((sound, []))

    try:
        dump(values)
    except Exception:
        failed = obstacles(values)
        dump({name: obj for name, obj in values.items() if name not in failed})
        return failed
    return {}


def obstacles(values: dict[str, Any]) -> dict[str, str]:
    """Say why each value that cannot be copied into a sandbox cannot."""

    def obstacle(obj: object) -> str:
        return _RowsPacker(pickling.NullFile()).obstacle(obj)

    if not obstacle(values):  # together, one table's rows may use another's categories
        return {}
    return {name: why for name, obj in values.items() if (why := obstacle(obj))}


def receive(data: bytes) -> Any:
    """Decode plain data from a sandbox, and let its categoricals go back into one."""
    value = plain_data.loads(data)
    if plain_data.may_hold_categorical(data):
        packer = _RowsPacker(pickling.NullFile())
        packer.obstacle(value)
        packer.allow_categories()
    return value


def parts_of_one_table(parts: list[Any]) -> Iterator[Any]:
    """Iterate over a fan-out's elements. Each may keep the categories that the others' rows use."""
    packer = _RowsPacker(pickling.NullFile())
    if "pandas" in sys.modules and not packer.obstacle(parts):
        packer.allow_categories()
    return iter(parts)


def check_answer(data: bytes) -> None:
    """Raise if a tool's encoded answer holds what a table may not take into a sandbox."""
    if plain_data.may_hold_categorical(data):
        for why in obstacles({"": plain_data.loads(data)}).values():
            raise UsageError(f"The tool's answer cannot be copied into the sandbox ({why}).")


class _RowsPacker(pickling.Packer):
    """A packer that leaves out the rows that were cut from a table, or else refuses the table."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, {}, (), can_import)
        self.categoricals: list[Any] = []  # of pandas, and Arrow's dictionary arrays

    def dump(self, obj: Any) -> None:
        """Pack an object. Unused categories count in results, so they cannot be dropped."""
        super().dump(obj)
        if _have_unused_categories(self.categoricals):
            raise pickle.PicklingError(
                "a column has categories that no row uses, which may be private. Convert it to "
                "text, or in pandas drop them with .cat.remove_unused_categories(), or send them "
                "all with .cat.as_ordered()"
            )

    def allow_categories(self) -> None:
        """Let the categoricals that it has met go into a sandbox with all their categories."""
        _allowed.update((id(column), column) for column in self.categoricals)

    def reducer_override(self, obj: Any) -> Any:
        """Say how to rebuild an object from its own rows alone, or refuse it."""
        if is_a(obj, "polars", "LazyFrame"):
            raise pickle.PicklingError(
                "a lazy frame holds the rows that it filters out, so call .collect() first"
            )
        if is_a(obj, "polars", "DataFrame"):
            return _polars_frame, (_polars_rows(obj),)
        if is_a(obj, "polars", "Series"):
            return _polars_series, (_polars_rows(obj.to_frame()),)
        if is_a(obj, "pandas", "Categorical"):
            self.categoricals.append(obj)
        if is_a(obj, "pyarrow", "DictionaryScalar"):  # it holds its column's whole dictionary
            return operator.getitem, (sys.modules["pyarrow"].repeat(obj, 1), 0)
        reduced = super().reducer_override(obj)
        if is_a(obj, "pyarrow", "Array"):
            restore, (parts,) = obj.__reduce__() if reduced is NotImplemented else reduced
            return restore, (self._arrow_rows(restore, parts),)
        return reduced

    def _arrow_rows(self, restore: Any, parts: tuple[Any, ...]) -> tuple[Any, ...]:
        """Compact a pickled Arrow array. Views, at any depth, keep the text of cut rows."""
        kind, length, nulls, offset, buffers, children, dictionary = parts
        stored = getattr(kind, "storage_type", kind)
        if wide := _WITHOUT_VIEWS.get(str(stored)):
            compact = restore((stored, *parts[1:])).cast(wide).cast(stored)
            return kind, *compact.__reduce__()[1][0][1:]
        if getattr(stored, "mode", "") == "dense" and sum(child[1] for child in children) > length:
            raise pickle.PicklingError(
                "a slice of a dense union holds the rows that were cut, so select them with .take()"
            )
        if dictionary:
            self.categoricals.append(restore((stored, *parts[1:])))
            dictionary = self._arrow_rows(restore, dictionary)
        children = [self._arrow_rows(restore, child) for child in children]
        return kind, length, nulls, offset, buffers, children, dictionary


def _have_unused_categories(columns: list[Any]) -> bool:
    """Tell whether a category is in no row of any column. A scale's levels do not count."""
    doubtful, used = set(), []
    for column in columns:
        if is_a(column, "pandas", "Categorical"):
            categories, is_scale = column.categories, column.ordered
            used.append(column.remove_unused_categories().categories)
        else:
            categories, is_scale = column.dictionary.to_pylist(), column.type.ordered
            used.append([categories[n] for n in column.indices.unique().drop_null().to_pylist()])
        if len(used[-1]) < len(categories) and not (is_scale or id(column) in _allowed):
            doubtful.update(categories)
    return bool(doubtful and doubtful.difference(*used))


def _polars_rows(frame: Any) -> bytes:
    """Encode a frame in Arrow's oldest format, which has no views."""
    polars = sys.modules["polars"]
    if polars.Object in frame.dtypes:  # it would be written as addresses
        raise pickle.PicklingError("a polars column of type Object cannot be pickled")
    # A cut column of lists still has the other rows' items, and their categories would be written.
    frame = frame.select(polars.all().gather(polars.int_range(polars.len())))
    frame.write_ipc_stream(file := io.BytesIO(), compat_level=polars.CompatLevel.oldest())
    return file.getvalue()


def _polars_frame(rows: bytes) -> Any:
    return import_module("polars").read_ipc_stream(rows)


def _polars_series(rows: bytes) -> Any:
    return _polars_frame(rows).to_series()


def goes_without_methods(obj: Any) -> bool:
    """Tell whether an object is an enum or a record class of the application's own."""
    if not (isinstance(obj, type) and _is_applications(obj)):
        return False
    return issubclass(obj, enum.Enum) or _is_record(obj)


def pack_classes(classes: dict[str, type]) -> bytes:
    """Pack classes without their methods. Unpack them after the objects that may carry them."""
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
    """Tell whether a class is the application's own, so that the worker cannot import it."""
    module = sys.modules.get(kind.__module__)
    return module is None or kind.__module__ == "__main__" or not can_import(module)


def _is_record(kind: type) -> bool:
    try:
        return hints.record_fields(kind) is not None
    except Exception:  # it is one, with hints that cannot be read. A stand-in needs none of them.
        return True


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
        if goes_without_methods(factory) or not _is_applications(factory):
            return {"default_factory": factory}
    elif isinstance(factory, types.FunctionType) and not factory.__closure__:
        used = factory.__globals__.keys() & globals_of(factory.__code__)
        if not (used or factory.__defaults__ or factory.__kwdefaults__):
            return {"default_factory": factory}
    return {"default": DefaultOutsideSandbox()}


def _record(token: bytes, build: Callable[..., type], *arguments: Any) -> type:
    """In the worker, return a record's real class if that has arrived, or else its stand-in."""
    if real := pickling.class_of(token):
        _stand_ins[token] = real
    elif token not in _stand_ins:
        _stand_ins[token] = build(*arguments)
    return _stand_ins[token]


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
