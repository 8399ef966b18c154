"""The checkpointers for NumPy, pandas and polars. SciPy and scikit-learn objects need none."""

from __future__ import annotations

import copy
import functools
import sys
import zlib
from collections.abc import Iterator
from typing import Any

from ..libraries import is_a, loaded
from .checkpointer import Checkpointer, no_parts, same_items
from .kinds import OPAQUE, holder, with_attributes

SMALL_FRAME = 4 * 2**20  # bytes; below this a real copy is too cheap to go without
_CHUNK = 2**20  # items compared at a time, to bound memory


class Cells:
    """An array's layout, with its content or only a checksum of it."""

    def __init__(self, array: Any, data: Any) -> None:
        self.layout = (array.shape, array.dtype, array.strides, array.flags.writeable)
        self.data = data

    @functools.cached_property
    def checksum(self) -> int:
        return functools.reduce(lambda sum, part: zlib.crc32(part, sum), _bytes(self.data), 0)


def _plain(array: Any) -> Any:
    return sys.modules["numpy"].ndarray.view(array, sys.modules["numpy"].ndarray)


def _bytes(array: Any) -> Iterator[bytes]:
    array = array.T if array.flags.f_contiguous else array
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for start in range(0, array.size, _CHUNK):
        yield flat[start : start + _CHUNK].tobytes()


def same_cells(old: Any, new: Any) -> bool:
    """Bit for bit, so that NaN equals itself."""
    if old.shape != new.shape or old.dtype != new.dtype:
        return False
    if old.dtype.names:  # the padding between fields is not copied
        return all(same_cells(old[name], new[name]) for name in old.dtype.names)
    if old.dtype.kind in "OT":
        return same_items(old.ravel().tolist(), new.ravel().tolist())
    if old.flags.f_contiguous != new.flags.f_contiguous:
        old, new = old.copy(), new.copy()
    return all(map(bytes.__eq__, _bytes(old), _bytes(new)))


def _save_array(array: Any) -> Cells:
    return Cells(array, _plain(array).copy(order="A"))


def _mark_array(array: Any) -> Cells:
    if array.dtype.hasobject or array.dtype.names:
        return _save_array(array)
    mark = Cells(array, _plain(array))
    mark.checksum, mark.data = mark.checksum, None
    return mark


def _same_array(old: Cells, new: Cells) -> bool:
    if old.layout != new.layout:
        return False
    if old.data is None or new.data is None:
        return old.checksum == new.checksum
    return same_cells(old.data, new.data)


def _restore_array(array: Any, state: Cells) -> None:
    shape, dtype, _, writeable = state.layout
    if array.dtype != dtype:
        array.dtype = dtype
    if array.shape != shape:
        array.resize(shape, refcheck=array.size != state.data.size)
    if not same_cells(state.data, _plain(array)):
        # A read-only view changes with its base, and may be restored before it.
        target = _plain(array)
        target.flags.writeable = True
        target[...] = state.data
    if array.flags.writeable != writeable:
        array.flags.writeable = writeable


def _array_parts(array: Any) -> Any:
    if not array.dtype.hasobject:
        return ()
    return _plain(array).ravel().tolist()


def _arrays(kind: type) -> Checkpointer:
    made = Checkpointer(
        kind, _save_array, _restore_array, same=_same_array, parts=_array_parts, size=_nbytes
    )
    made._look, made._mark = lambda array: Cells(array, _plain(array)), _mark_array
    return with_attributes(kind, made)


def _nbytes(array: Any) -> int:
    return int(array.nbytes)


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def shows_change(view: Any, array: Any, state: Any) -> bool:
    """Whether `view` looks at cells of `array` that differ from those saved in `state`."""
    numpy = sys.modules["numpy"]
    if not numpy.may_share_memory(view, array):
        return False
    old = state.data if isinstance(state, Cells) else state[0].data
    try:
        if old.strides == array.strides and not old.dtype.hasobject:
            offset = _address(view) - _address(array)
            was = numpy.ndarray(view.shape, view.dtype, old, offset, view.strides)
            return not same_cells(was, _plain(view))
    except (ValueError, TypeError):  # it reaches beyond the array
        pass
    return bool(numpy.shares_memory(view, array))


class Table:
    """A frame or series as a shallow copy. While one lives, pandas 3 copies before it writes."""

    def __init__(self, table: Any) -> None:
        self.shallow = table._mgr.copy(deep=False)
        self.axes = list(table._mgr.axes)
        self.blocks = [(b.mgr_locs.as_array.tobytes(), _place(b.values)) for b in table._mgr.blocks]
        self.labels = [vars(table).get("_name"), table.flags.allows_duplicate_labels]
        self.attrs = dict(table.attrs)
        self.own = {name: value for name, value in vars(table).items() if name[0] != "_"}
        self.own.update({name: getattr(table, name, None) for name in table._metadata})


def _stores(values: Any) -> list[Any]:
    """Where a block's values really are: NumPy arrays, or an Arrow array."""
    if is_a(values, "numpy", "ndarray"):
        return [values]
    names = ("_ndarray", "_pa_array", "_data", "_mask", "_left", "_right", "_sparse_values")
    found = [getattr(values, name) for name in names if hasattr(values, name)]
    return [x for store in found for x in _stores(store)] if found else [values]


def _place(values: Any) -> list[Any]:
    return [values.dtype] + [
        (_address(x), x.shape, x.strides) if is_a(x, "numpy", "ndarray") else id(x)
        for x in _stores(values)
    ]


def _same_labels(old: Table, new: Table) -> bool:
    pairs = ((old.attrs, new.attrs), (old.own, new.own))
    return same_items(old.labels, new.labels) and all(
        a.keys() == b.keys() and same_items(a.values(), b.values()) for a, b in pairs
    )


def _same_table(old: Table, new: Table) -> bool:
    return old.blocks == new.blocks and same_items(old.axes, new.axes) and _same_labels(old, new)


def _columns(manager: Any) -> Iterator[Any]:
    if manager.ndim == 1:
        return iter([manager.blocks[0].values])
    return (manager.iget_values(number) for number in range(manager.shape[0]))


def _alike_table(old: Table, new: Table) -> bool:
    """Equal, though pandas may have moved the data."""
    axes = zip(old.axes, new.axes, strict=True)
    if not (_same_labels(old, new) and all(a is b or a.identical(b) for a, b in axes)):
        return False
    return all(map(_same_column, _columns(old.shallow), _columns(new.shallow)))


def _same_column(old: Any, new: Any) -> bool:
    if old.dtype != new.dtype or _place(old) == _place(new):
        return bool(old.dtype == new.dtype)
    if is_a(old, "numpy", "ndarray"):
        return same_cells(old, new)
    categories = getattr(old.dtype, "categories", None)  # their order is no part of ==
    return bool(old.equals(new)) and (categories is None or categories.equals(new.categories))


def _restore_table(table: Any, state: Table) -> None:
    manager = state.shallow.copy(deep=False)  # a fresh one, or later writes would reach the state
    manager.axes = list(state.axes)
    object.__setattr__(table, "_mgr", manager)
    vars(table).get("_item_cache", {}).clear()
    for name in [name for name in vars(table) if name[0] != "_"]:
        del vars(table)[name]
    for name, value in state.own.items():
        object.__setattr__(table, name, value)
    table.attrs, table.flags.allows_duplicate_labels = state.attrs, state.labels[1]


def copies_on_write() -> bool:
    pandas = sys.modules["pandas"]
    return (
        int(pandas.__version__.partition(".")[0]) >= 3 or pandas.options.mode.copy_on_write is True
    )


def is_table(obj: object) -> bool:
    return is_a(obj, "pandas", "DataFrame", "Series")


def buffers(table: Any) -> list[Any]:
    """The arrays that hold a frame's cells."""
    values = [block.values for block in table._mgr.blocks]
    return [x for v in values for x in ([v] if hasattr(v, "_pa_array") else _stores(v))]


def _tables(kind: type, careful: bool) -> Checkpointer:
    def parts(table: Any) -> Iterator[Any]:
        yield from (*table._mgr.axes, *table.attrs.values())
        values = [block.values for block in table._mgr.blocks]
        is_small = sum(v.size for v in values) * 8 < SMALL_FRAME
        if careful or is_small or not copies_on_write():
            yield from buffers(table)
        else:  # only what is inside cells can change behind pandas' back
            for block in values:
                yield from _array_parts(block) if is_a(block, "numpy", "ndarray") else ()

    made = Checkpointer(
        kind, Table, _restore_table, same=_same_table, parts=parts, size=lambda _: 0
    )
    made._alike = _alike_table
    return made


def spans(table: Any) -> dict[Any, int]:
    """The bytes of each column, by where they lie, so that shared ones can be told."""
    manager = table.shallow if isinstance(table, Table) else table._mgr
    return {str(_place(column)[1:]): int(column.nbytes) for column in _columns(manager)}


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
    return bool(old.schema == new.schema and old.equals(new))


def library_kind(kind: type, *, careful: bool) -> Checkpointer | None:
    """OPAQUE for a type that is not known here, and None for one that cannot change."""

    def among(module: str, *names: str) -> bool:
        return issubclass(kind, loaded(module, *names))

    if among("numpy", "ndarray"):
        return _arrays(kind)
    if among("pandas", "DataFrame", "Series"):
        return _tables(kind, careful)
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
        return Checkpointer(kind, copy.copy, restore, same=_same_polars)
    is_value = (
        str(kind.__module__).startswith(("pandas._libs", "polars.")) or kind.__name__ in _VALUES
    )
    if is_value or among("numpy", "generic", "dtype", "ufunc"):
        return None
    if among("pandas.api.extensions", "ExtensionDtype") or among("pandas", *_PANDAS_VALUES):
        return holder(kind, no_parts)
    return OPAQUE


_VALUES = ("_ArrayFunctionDispatcher", "cython_function_or_method", "fused_cython_function")
_PANDAS_VALUES = ("Timestamp", "Timedelta", "Period", "Interval", "DateOffset")
