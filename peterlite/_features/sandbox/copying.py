"""Pack the host's objects for a sandbox, without the rows that were cut from them."""

from __future__ import annotations

import io
import operator
import pickle
import sys
from importlib import import_module
from typing import IO, Any

from ..._workspace.introspection import is_a
from ..teams import pickling
from .link import can_import

_WITHOUT_VIEWS = {"string_view": "large_string", "binary_view": "large_binary"}


def pack_into(file: IO[bytes], values: dict[str, Any]) -> dict[str, str]:
    """Pack values into a file, and say why any is left out."""

    def dump(sound: dict[str, Any]) -> None:
        file.seek(0)
        _RowsPacker(file).dump((sound, []))

    try:
        dump(values)
    except Exception:
        failed = {name: why for name, obj in values.items() if (why := obstacle(obj))}
        dump({name: obj for name, obj in values.items() if name not in failed})
        return failed
    return {}


def obstacle(obj: object) -> str:
    """Say why an object cannot be copied into a sandbox, or return "" if it can."""
    return _RowsPacker(pickling.NullFile()).obstacle(obj)


class _RowsPacker(pickling.Packer):
    """A packer for a worker that may see only what an object shows."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, {}, (), can_import)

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
            return obj.remove_unused_categories().__reduce__()
        if is_a(obj, "pyarrow", "DictionaryScalar"):  # it holds its column's whole dictionary
            return operator.getitem, (sys.modules["pyarrow"].repeat(obj, 1), 0)
        if is_a(obj, "pyarrow", "ChunkedArray") and _chunks_share_dictionary(obj):
            # Trimmed one by one, the dictionaries would differ, and Arrow cannot group by those.
            return sys.modules["pyarrow"].chunked_array, ([obj.combine_chunks()],)
        reduced = super().reducer_override(obj)
        if is_a(obj, "pyarrow", "Array"):
            restore, (parts,) = obj.__reduce__() if reduced is NotImplemented else reduced
            return restore, (_arrow_rows(restore, parts),)
        return reduced


def _chunks_share_dictionary(column: Any) -> bool:
    if not (is_a(column.type, "pyarrow", "DictionaryType") and column.num_chunks > 1):
        return False
    first, *others = (chunk.dictionary for chunk in column.chunks)
    return all(map(first.equals, others))


def _arrow_rows(restore: Any, parts: tuple[Any, ...]) -> tuple[Any, ...]:
    """Compact a pickled Arrow array. Views, at any depth, keep the text of rows that were cut."""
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
        trimmed = _without_unused_values(restore((stored, *parts[1:])))
        *indices, dictionary = trimmed.__reduce__()[1][0][1:]
        return kind, *indices, _arrow_rows(restore, dictionary)
    children = [_arrow_rows(restore, child) for child in children]
    return kind, length, nulls, offset, buffers, children, None


def _without_unused_values(array: Any) -> Any:
    """Return a dictionary array whose dictionary has only the values in use, in the same order."""
    kind, used = array.type, array.indices.unique().drop_null().sort()
    if len(used) == len(array.dictionary):
        return array
    indices = import_module("pyarrow.compute").index_in(array.indices, used).cast(kind.index_type)
    wide = _WITHOUT_VIEWS.get(str(kind.value_type), kind.value_type)  # `take` refuses views
    values = array.dictionary.cast(wide).take(used).cast(kind.value_type)
    return type(array).from_arrays(indices, values, ordered=kind.ordered)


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
