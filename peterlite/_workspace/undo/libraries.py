"""Which checkpointer a library's type gets. SciPy's and scikit-learn's are plain instances."""

from __future__ import annotations

import copy
from typing import Any

from ..libraries import loaded, module_of
from .arrays import array_kind
from .checkpointer import OPAQUE, Checkpointer, holder, no_parts, same_items
from .frames import frame_kind
from .instances import with_attributes

_VALUES = (
    "_ArrayFunctionDispatcher",
    "SeedSequence",
    "NAType",
    "NaTType",
    "cython_function_or_method",
    "fused_cython_function",
)
_PANDAS_VALUES = ("Timestamp", "Timedelta", "Period", "Interval", "DateOffset")


def _index_state(index: Any) -> list[Any]:
    return [getattr(index, "freq", None), *index.names]


def _restore_index(index: Any, state: list[Any]) -> None:
    index.names = state[1:]
    if getattr(index, "freq", None) != state[0]:
        index.freq = state[0]


def _set_state(generator: Any, state: Any) -> None:
    generator.state = state


def _set_polars(field: str) -> Any:
    return lambda obj, state: setattr(obj, field, getattr(state.clone(), field))


def _same_polars(old: Any, new: Any) -> bool:
    old, new = (x.to_frame() if hasattr(x, "to_frame") else x for x in (old, new))
    if old.schema != new.schema:
        return False
    # To polars, no two columns of Python objects are equal.
    objects = [name for name, dtype in old.schema.items() if str(dtype) == "Object"]
    is_same = all(same_items(old[name].to_list(), new[name].to_list()) for name in objects)
    return is_same and bool(old.drop(objects).equals(new.drop(objects)))


def _polars_objects(table: Any) -> list[Any]:
    columns = table.get_columns() if hasattr(table, "get_columns") else [table]
    return [
        cell for column in columns if str(column.dtype) == "Object" for cell in column.to_list()
    ]


def library_kind(kind: type) -> Checkpointer | None:
    """Return a type's checkpointer: OPAQUE if it is unknown here, None if it cannot change."""

    def among(module: str, *names: str) -> bool:
        return issubclass(kind, loaded(module, *names))

    if among("numpy", "ndarray"):
        return array_kind(kind)
    if among("pandas", "DataFrame", "Series"):
        return frame_kind(kind)
    if among("pandas", "Index"):
        return Checkpointer(kind, _index_state, _restore_index, size=lambda _: 0)
    if among("pandas.api.extensions", "ExtensionArray"):
        inner = holder(kind, lambda array: [getattr(array, "_ndarray", None)])
        return with_attributes(kind, inner)
    if among("pandas.core.groupby", "GroupBy") or among("pandas.core.window.rolling", "BaseWindow"):
        return holder(kind, lambda grouped: [grouped.obj])
    if among("numpy.random", "Generator"):
        return holder(kind, lambda generator: [generator.bit_generator])
    if among("numpy.random", "BitGenerator"):
        return Checkpointer(kind, lambda generator: generator.state, _set_state)
    if among("numpy.random", "RandomState"):
        return Checkpointer(kind, lambda r: r.get_state(legacy=False), lambda r, s: r.set_state(s))
    if among("polars", "DataFrame", "Series"):
        restore = _set_polars("_df" if among("polars", "DataFrame") else "_s")
        return Checkpointer(kind, copy.copy, restore, same=_same_polars, parts=_polars_objects)
    is_value = module_of(kind).startswith(("pandas._libs", "polars.")) or kind.__name__ in _VALUES
    if is_value or among("numpy", "generic", "dtype", "ufunc"):
        return None
    if among("pandas.api.extensions", "ExtensionDtype") or among("pandas", *_PANDAS_VALUES):
        return holder(kind, no_parts)
    return OPAQUE
