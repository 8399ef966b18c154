"""Write out an object that holds text, for a model that has no code to read it with."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from .attributes import attributes
from .brief import CONTAINERS
from .describe import custom_description
from .libraries import is_a

_LONGEST_LABEL = 60  # characters; a table with a longer cell holds prose
_ROWS_SEARCHED = 1000


def whole_text(obj: Any) -> str | None:
    """Return all of `obj` if it holds text, and None if its description is what to send."""
    if custom_description(obj) is not None:
        return None
    if isinstance(obj, str):
        return obj
    if _is_table(obj) and not _holds_text(_plain(obj.head(_ROWS_SEARCHED)), _LONGEST_LABEL):
        return None
    plain = _plain(obj)
    return repr(plain) if _holds_text(plain, 0) else None


def _is_table(obj: Any) -> bool:
    return is_a(obj, "pandas", "DataFrame") or is_a(obj, "polars", "DataFrame")


def _plain(obj: Any) -> Any:
    """Turn what would abbreviate its own repr into lists and dicts."""
    if is_a(obj, "pandas", "DataFrame"):
        return obj.to_dict("split")
    if is_a(obj, "pandas", "Series"):
        return obj.to_dict() if obj.index.is_unique else list(obj.items())
    if is_a(obj, "polars", "DataFrame"):
        return obj.to_dicts()
    if is_a(obj, "polars", "Series"):
        return obj.to_list()
    if is_a(obj, "numpy", "ndarray") and obj.dtype.kind in "OUT":
        return obj.tolist()
    if not any("__repr__" in vars(kind) for kind in type(obj).__mro__[:-1]):
        public = {name: item for name, item in attributes(obj).items() if not name.startswith("_")}
        texts = {name: item for name, item in public.items() if isinstance(item, str)}
        return texts if _holds_text(texts, _LONGEST_LABEL) else None
    return obj


def _holds_text(obj: Any, longer_than: int) -> bool:
    pending, seen = [obj], set()
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            if len(item) > longer_than:
                return True
        elif not isinstance(item, int | float) and id(item) not in seen:
            seen.add(id(item))
            pending += _parts(item)
    return False


def _parts(obj: Any) -> list[Any]:
    if isinstance(obj, CONTAINERS):
        return list(obj.values() if isinstance(obj, Mapping) else obj)
    is_record = dataclasses.is_dataclass(type(obj)) or is_a(obj, "pydantic", "BaseModel")
    return list(attributes(obj).values()) if is_record or isinstance(obj, SimpleNamespace) else []
