"""Read the shape and cells of pandas and polars tables alike, without importing either library.

A table is a frame or a series.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from .introspection import is_a, is_array

_FAMILIES = {
    "boolean": ("bool",),
    "interval": ("interval",),
    "number": ("int", "uint", "float", "double", "complex", "decimal"),
    "datetime": ("datetime", "date", "timestamp", "period"),
    "duration": ("timedelta", "duration"),
}


def library(obj: object) -> str | None:
    """Return "pandas" or "polars" for a table, and None for anything else."""
    if is_a(obj, "pandas", "DataFrame", "Series"):
        return "pandas"
    return "polars" if is_a(obj, "polars", "DataFrame", "Series") else None


def is_frame(obj: object) -> bool:
    """Tell whether `obj` is a data frame."""
    return is_a(obj, "pandas", "DataFrame") or is_a(obj, "polars", "DataFrame")


def is_series(obj: object) -> bool:
    """Tell whether `obj` is a series."""
    return is_a(obj, "pandas", "Series") or is_a(obj, "polars", "Series")


def has_labels(table: Any) -> bool:
    """Tell whether a table's rows have labels, and not only positions."""
    if library(table) != "pandas":
        return False
    return table.index.name is not None or not is_a(table.index, "pandas", "RangeIndex")


def index_levels(table: Any, is_wanted: Callable[[Any], bool]) -> list[Any]:
    """List the levels of a table's index whose names are wanted."""
    names = table.index.names if library(table) == "pandas" else ()
    return [table.index.get_level_values(at) for at, name in enumerate(names) if is_wanted(name)]


def column_types(frame: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each column's name and dtype."""
    return zip(frame.columns, frame.dtypes, strict=True)


def columns(frame: Any) -> list[Any]:
    """List the columns as series."""
    return [column for _, column in frame.items()] if library(frame) == "pandas" else list(frame)


def rows(frame: Any) -> Iterator[tuple[Any, ...]]:
    """Yield the cells of each row."""
    is_pandas = library(frame) == "pandas"
    yield from frame.itertuples(index=False, name=None) if is_pandas else frame.iter_rows()


def records(frame: Any) -> list[dict[Any, Any]]:
    """List the rows as dicts."""
    return list(frame.to_dict("records") if library(frame) == "pandas" else frame.to_dicts())


def cells(table: Any) -> list[Any]:
    """List every cell of a table, row by row."""
    return table.to_list() if is_series(table) else [cell for row in rows(table) for cell in row]


def corner(frame: Any, height: int, width: int) -> Any:
    """Return the first rows of the first columns."""
    if library(frame) == "pandas":
        return frame.iloc[:height, :width]
    return frame.head(height)[:, :width]


def family(dtype: object) -> str:
    """Return a dtype's broad kind, which is the same across library versions and platforms."""
    name = str(dtype).lower()
    return next((kind for kind, starts in _FAMILIES.items() if name.startswith(starts)), "other")


def structure(obj: Any) -> str | dict[str, Any]:
    """Return what a cassette matches an attached object on: its kind and columns, no values."""
    if is_frame(obj):
        return {"table": [f"{name}: {family(dtype)}" for name, dtype in column_types(obj)]}
    if is_series(obj):
        return {"column": f"{obj.name}: {family(obj.dtype)}"}
    if is_array(obj) or is_a(obj, "pandas.api.extensions", "ExtensionArray"):
        return f"{obj.ndim}-d array: {family(obj.dtype)}"
    if is_a(obj, "pathlib", "PurePath"):
        return "path"
    if type(obj) in (int, float) or is_a(obj, "numpy", "number"):
        return "number"
    return type(obj).__name__
