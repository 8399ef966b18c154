"""An artifact's data as JSON. What JSON lacks is an object whose "$" names its type."""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from importlib import import_module
from operator import methodcaller
from typing import Any

from ..._core.errors import UsageError
from ..._workspace.libraries import is_a

_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "float": float,
    "decimal": Decimal,
    "datetime": dt.datetime.fromisoformat,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
}


def encode(obj: Any) -> Any:
    """Convert an object to JSON values, tagging the types that JSON lacks."""
    if obj is None or isinstance(obj, (str, int)):
        return obj
    if isinstance(obj, float):
        return obj if math.isfinite(obj) else _tagged("float", str(obj))
    if is_a(obj, "numpy", "ndarray", "generic"):
        return _encode_numpy(obj)
    if isinstance(obj, list):
        return [encode(item) for item in obj]
    if isinstance(obj, tuple | set | frozenset):
        return _tagged("tuple" if isinstance(obj, tuple) else "set", encode(list(obj)))
    if isinstance(obj, Mapping):
        if all(isinstance(key, str) and key != "$" for key in obj):
            return {key: encode(item) for key, item in obj.items()}
        return _tagged("dict", [[encode(key), encode(item)] for key, item in obj.items()])
    if type(obj).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(obj, dt.datetime):
        return _tagged("datetime", dt.datetime.isoformat(obj))
    if isinstance(obj, dt.date | dt.time):
        return _tagged("date" if isinstance(obj, dt.date) else "time", obj.isoformat())
    if isinstance(obj, dt.timedelta):
        return _tagged("timedelta", obj.total_seconds())
    if isinstance(obj, Decimal):
        return _tagged("decimal", str(obj))
    if is_a(obj, "pandas", "Interval"):
        return _tagged("interval", encode([obj.left, obj.right, obj.closed]), text=str(obj))
    if is_a(obj, "pandas", "DataFrame", "Series"):
        return _encode_pandas(obj)
    if is_a(obj, "polars", "DataFrame", "Series"):
        columns = obj.get_columns() if hasattr(obj, "columns") else [obj]
        kind = "frame" if hasattr(obj, "columns") else "series"
        return _tagged(f"polars.{kind}", list(map(_polars_column, columns)))
    raise UsageError(
        f"An app cannot be given an object of type {type(obj).__name__}. Pass data frames, arrays, "
        "lists, dicts, numbers, text or dates, such as a model's predictions in place of the model."
    )


def decode(node: Any) -> Any:
    """Rebuild the objects that `encode` was given, for an app."""
    if isinstance(node, list):
        return [decode(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$" not in node:
        return {key: decode(item) for key, item in node.items()}
    kind, value = node["$"], decode(node["value"])
    if kind in _FROM_TEXT:
        return _FROM_TEXT[kind](value)
    if kind == "timedelta":
        return dt.timedelta(seconds=value)
    if kind == "interval":
        return import_module("pandas").Interval(*value)
    if kind == "array":
        return import_module("numpy").array(value, node["dtype"]).reshape(node["shape"])
    if kind.startswith("pandas."):
        return _decode_pandas(kind, value, decode(node["index"]))
    if kind.startswith("polars."):
        columns = list(map(_polars_series, value))
        return import_module("polars").DataFrame(columns) if kind.endswith("frame") else columns[0]
    return {"tuple": tuple, "set": set, "dict": dict}[kind](value)


def plain(node: Any) -> Any:
    """Convert encoded data to ordinary JSON, for a page. A table becomes a list of rows."""
    if isinstance(node, list):
        return [plain(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$" not in node:
        return {key: plain(item) for key, item in node.items()}
    kind, value = node["$"], plain(node["value"])
    if kind == "dict":
        return {_label(key, ""): item for key, item in value}
    if kind.startswith(("pandas.", "polars.")):
        index, labels = plain(node.get("index", [])), list[str]()
        for number, column in enumerate([*value, *index]):
            label = _label(column["name"], "value" if number < len(value) else "index")
            while label in labels:
                label += "_"
            labels.append(label)
        rows = zip(*(column["values"] for column in [*value, *index]), strict=True)
        return [dict(zip(labels, row, strict=True)) for row in rows]
    if kind == "decimal":
        return float(value) if Decimal(value).is_finite() else None
    return None if kind == "float" else node.get("text", value)


def _tagged(kind: str, value: Any, **more: Any) -> dict[str, Any]:
    return {"$": kind, **more, "value": value}


def _label(name: Any, default: str) -> str:
    if isinstance(name, list):
        return " ".join(map(str, name)).strip()
    return default if name is None else str(name)


def _encode_numpy(obj: Any) -> Any:
    if obj.dtype.kind in "Mm" and not obj.shape:
        return encode(obj.astype(f"{obj.dtype.kind}8[us]").item())
    if obj.dtype.kind in "VcS" or obj.dtype.char == "g":
        raise UsageError(f"An app cannot be given an array of {obj.dtype.name}. Convert it first.")
    values = encode((obj.astype(str) if obj.dtype.kind == "M" else obj).tolist())
    return _tagged("array", values, dtype=str(obj.dtype), shape=obj.shape) if obj.shape else values


def _encode_pandas(obj: Any) -> dict[str, Any]:
    pandas, index = import_module("pandas"), obj.index
    is_default = index.names == [None] and index.equals(pandas.RangeIndex(len(index)))
    levels = [] if is_default else map(index.get_level_values, range(index.nlevels))
    columns = [obj] if obj.ndim == 1 else [column for _, column in obj.items()]
    return _tagged(
        "pandas.series" if obj.ndim == 1 else "pandas.frame",
        list(map(_pandas_column, columns)),
        index=list(map(_pandas_column, levels)),
    )


def _pandas_column(column: Any) -> dict[str, Any]:
    dtype = column.dtype
    found = {"name": encode(column.name), "dtype": str(dtype)}
    if str(dtype) == "category":
        kinds = _pandas_column(dtype.categories)
        values = [None if code < 0 else kinds["values"][code] for code in column.array.codes]
        return found | {"categories": kinds, "ordered": bool(dtype.ordered), "values": values}
    # As text, times keep their nanoseconds.
    convert: Callable[[Any], Any] = encode
    if str(dtype).startswith(("datetime64", "timedelta64")):
        convert = methodcaller("isoformat")
    elif str(dtype).startswith("period"):
        convert = str
    pairs = zip(column.tolist(), column.isna().tolist(), strict=True)
    return found | {"values": [None if missing else convert(value) for value, missing in pairs]}


def _decode_pandas(kind: str, columns: list[Any], index: list[Any]) -> Any:
    pandas, made = import_module("pandas"), list(map(_pandas_series, columns))
    if kind == "pandas.series":
        obj = made[0]
    else:
        obj = pandas.DataFrame(dict(enumerate(made)))
        obj.columns = pandas.Index([column["name"] for column in columns])
    if levels := list(map(_pandas_series, index)):
        obj.index = pandas.MultiIndex.from_arrays(levels) if levels[1:] else pandas.Index(levels[0])
    return obj


def _pandas_series(column: dict[str, Any]) -> Any:
    pandas, values, dtype = import_module("pandas"), column["values"], column["dtype"]
    if dtype == "category":
        kinds = column["categories"]
        places = {value: place for place, value in enumerate(kinds["values"])}
        codes = [places.get(value, -1) for value in values]
        values = pandas.Categorical.from_codes(codes, _pandas_series(kinds), column["ordered"])
    try:
        return pandas.Series(values, dtype=dtype, name=column["name"])
    except (TypeError, ValueError, NotImplementedError):  # a type that its name does not restore
        return pandas.Series(values, name=column["name"])


def _polars_column(column: Any) -> dict[str, Any]:
    dtype = column.dtype
    found = {"name": column.name, "dtype": dtype.base_type().__name__}
    if found["dtype"] == "Enum":
        found["options"] = [dtype.categories.to_list()]
    elif found["dtype"] in ("Datetime", "Duration"):
        found["options"] = [dtype.time_unit, *filter(None, [getattr(dtype, "time_zone", None)])]
    return found | {"values": encode(column.to_list())}


def _polars_series(column: dict[str, Any]) -> Any:
    polars = import_module("polars")
    series = polars.Series(column["name"], column["values"], strict=False)
    if column["dtype"] in ("List", "Array", "Struct", "Decimal", "Object"):
        return series
    return series.cast(getattr(polars, column["dtype"])(*column.get("options", ())))
