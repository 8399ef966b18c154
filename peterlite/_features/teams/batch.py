"""Take a fan-out's input apart into named elements."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Set, Sized
from typing import Any

from ..._core.errors import UsageError
from ..._workspace.libraries import is_a


def place_of_batch(objects: Iterable[object]) -> int:
    """Return the position of the attached object that is the batch. The others are shared."""
    found = [n for n, obj in enumerate(objects) if _is_batch(obj)]
    if len(found) != 1:
        advice = " Give what all the children share as workspace={'name': obj}." if found else ""
        raise UsageError(
            "parallel= needs exactly one attached object to take apart (a dict, list, iterator, "
            f"DataFrame or groupby), and this call has {len(found)}.{advice}"
        )
    return found[0]


def is_table(obj: object) -> bool:
    """Tell whether an object is a pandas or Polars data frame."""
    return is_a(obj, "pandas", "DataFrame") or is_a(obj, "polars", "DataFrame")


def size(batch: Any) -> int | None:
    """Return the number of elements, or None if only reading the batch can tell."""
    return len(batch) if isinstance(batch, Sized) and not _is_grouped(batch) else None


def is_lazy(batch: object) -> bool:
    """Tell whether a batch has no length, and so may be endless or not fit in memory."""
    return not (isinstance(batch, Sized) or _is_grouped(batch))


def elements(batch: Any, *, schema_only: bool) -> Iterator[tuple[Any, Any]]:
    """Iterate over each key and its element. `schema_only` keeps a row's label out of the row."""
    if isinstance(batch, Mapping):
        return iter(list(batch.items()))
    if _is_grouped(batch):
        return ((_bare(key), group) for key, group in batch)
    if is_a(batch, "pandas", "DataFrame"):
        return zip(_keys(batch), _rows(batch, schema_only), strict=True)
    if is_a(batch, "pandas", "Series"):
        return zip(_keys(batch), batch, strict=True)
    if is_a(batch, "polars", "DataFrame"):
        return enumerate(batch.iter_rows(named=True))
    if isinstance(batch, set | frozenset):  # its order changes from run to run; a cassette's not
        with contextlib.suppress(TypeError):
            batch = sorted(batch)
    return enumerate(list(batch) if isinstance(batch, list | Set) else batch)


def label(key: object, position: int) -> str:
    """Return a name for an element that is the same in every run and library version."""
    text = ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)
    return str(position) if " at 0x" in text or not text.strip() else " ".join(text.split())


def _is_batch(obj: object) -> bool:
    is_whole = isinstance(obj, str | bytes | bytearray | type) or getattr(obj, "ndim", 1) == 0
    return (isinstance(obj, Iterable) or _is_grouped(obj)) and not is_whole


def _is_grouped(obj: object) -> bool:
    kind = type(obj)
    return kind.__module__.startswith(("pandas.", "polars.")) and kind.__name__.endswith(
        ("GroupBy", "Resampler")
    )


def _bare(key: Any) -> Any:
    return key[0] if type(key) is tuple and len(key) == 1 else key


def _keys(table: Any) -> Iterable[Any]:
    return table.index if table.index.is_unique else range(len(table))


def _rows(frame: Any, schema_only: bool) -> Iterator[Any]:
    """Yield each row as a Series. Unlike in `iterrows`, whole numbers beside floats stay whole."""
    kinds = set(frame.dtypes)
    kind = kinds.pop() if len(kinds) == 1 else object
    for name, *cells in frame.itertuples(name=None):
        yield sys.modules["pandas"].Series(
            cells, frame.columns, kind, None if schema_only else name
        )
