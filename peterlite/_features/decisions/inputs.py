"""Split a list, column or table into inputs, and write each as JSON."""

from __future__ import annotations

import dataclasses
import json
import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from ..._agent.session import Session
from ..._core.errors import UsageError
from ..._core.hints import unboxed
from ..._workspace import tables
from ..._workspace.introspection import is_a, is_array

_encode = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode


def split_inputs(inputs: Any) -> tuple[list[Any], Any] | None:
    """Return the items and their pandas index, if any; or None for a single input."""
    if tables.is_frame(inputs):
        if len(set(inputs.columns)) < len(inputs.columns):
            raise UsageError("inputs has two columns of one name. Rename or drop one.")
        return tables.records(inputs), getattr(inputs, "index", None)
    if is_a(inputs, "pandas", "Series"):
        return inputs.tolist(), inputs.index
    if hasattr(inputs, "to_pylist"):  # Arrow
        return inputs.to_pylist(), None
    if isinstance(inputs, set | frozenset):
        raise UsageError("inputs must have an order, so that answers line up. Pass a list.")
    is_one = isinstance(inputs, str | bytes | Mapping | Session) or not isinstance(inputs, Iterable)
    return None if is_one or getattr(inputs, "ndim", 1) == 0 else (list(inputs), None)


def input_state(item: Any) -> str | None:
    """Return an input as JSON text, or None if it is missing."""
    if type(item) is str:
        return _encode(item) if item.strip() else None
    try:
        value = _plain(item)
    except RecursionError:
        raise UsageError("An input holds itself, or is nested too deeply.") from None
    if isinstance(value, dict):
        parts = list(value.values())
    else:
        parts = value if isinstance(value, list) else [value]
    if all(part is None or not str(part).strip() for part in parts):
        return None
    return _encode(value if isinstance(value, dict | list) else str(value))


def _plain(value: Any) -> Any:
    value = value.text if isinstance(value, Session) else unboxed(value)
    if is_array(value) and not value.ndim:  # such as a masked cell
        value = value.tolist()
    if isinstance(value, set | frozenset):  # its own order differs in each process
        value = sorted(value, key=str)
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if is_a(value, "pandas", "Series"):  # a row; its text would be cut short
        value = value.to_dict()
    if tables.is_frame(value):
        value = (split_inputs(value) or [None])[0]
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple) or is_array(value) or tables.is_series(value):
        return [_plain(item) for item in value]
    pandas = sys.modules.get("pandas")
    if value is None or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return None
    if isinstance(value, float) and math.isfinite(value):
        # One missing cell turns a whole column of integers into floats.
        return int(value) if value.is_integer() else value
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, str | int):
        return value
    is_table = hasattr(type(value), "columns")  # a lazy one, which prints as its plan
    if is_table or isinstance(value, bytes) or " at 0x" in str(value):
        raise UsageError(
            f"inputs holds a {type(value).__name__}, which has no text. Pass text, dicts or rows."
        )
    return str(value)
