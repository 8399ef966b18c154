"""Save and restore the objects of NumPy, pandas and polars.

The part for pandas relies on its private block manager. SciPy's and scikit-learn's objects are
saved as plain instances.
"""

from __future__ import annotations

import copy
import functools
import re
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from ..introspection import is_array, is_library, is_pandas, library_of, loaded, module_of
from .checkpointer import (
    OPAQUE,
    Checkpointer,
    holder,
    no_parts,
    same_items,
    same_pickle,
    with_attributes,
)

if TYPE_CHECKING:
    from .graph import ObjectSnapshot

_CHUNK = 2**17  # items compared at a time, to bound memory
_WRITEABLE = 0x400


class Cells:
    """Holds an array's layout, with its content or only a checksum of it."""

    def __init__(self, array: Any, data: Any) -> None:
        # Asking a broadcast array for `flags.writeable` gives a warning.
        self.layout = (array.shape, array.dtype, array.strides, bool(array.flags.num & _WRITEABLE))
        self.data = data

    @functools.cached_property
    def checksum(self) -> int:
        """The CRC-32 of the content."""
        data = self.data.T if self.data.flags.f_contiguous else self.data
        if data.flags.c_contiguous and data.size and data.dtype.kind != "T":
            return zlib.crc32(data.reshape(-1).view("u1"))
        checksum = 0
        for part in _bytes(data):
            checksum = zlib.crc32(part, checksum)
        return checksum


def plain(array: Any) -> Any:
    """Return a view of an array as a plain `ndarray`, without its subclass's behaviour."""
    return sys.modules["numpy"].ndarray.view(array, sys.modules["numpy"].ndarray)


def _bytes(array: Any) -> Iterator[bytes]:
    array = array.T if array.flags.f_contiguous else array
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for start in range(0, array.size, _CHUNK):
        yield flat[start : start + _CHUNK].tobytes()


def same_cells(old: Any, new: Any) -> bool:
    """Tell whether two arrays are equal bit for bit, so that NaN equals itself."""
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
    getattr(array, "fill_value", None)  # a masked array sets this when it is first looked at
    return Cells(array, plain(array).copy(order="A"))


def mark_array(array: Any) -> Cells:
    """Return a state that can detect a change: a checksum where one will do, or else a copy."""
    if array.dtype.hasobject or array.dtype.names:
        return _save_array(array)
    getattr(array, "fill_value", None)
    mark = Cells(array, plain(array))
    mark.checksum = mark.checksum  # computed now, while the data is still held
    mark.data = None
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
        array.resize(shape)
    if not same_cells(state.data, plain(array)):
        # A read-only view changes with its base, and may be restored before it.
        target = plain(array)
        target.flags.writeable = True
        target[...] = state.data
    if array.flags.writeable != writeable:
        array.flags.writeable = writeable


def cells(array: Any) -> Any:
    """Return the Python objects that an array holds."""
    if not array.dtype.hasobject:
        return ()
    return plain(array).ravel().tolist()


def array_kind(kind: type) -> Checkpointer:
    """Return the checkpointer for an array class."""
    made = Checkpointer(
        kind, _save_array, _restore_array, same=_same_array, parts=cells, size=_nbytes
    )
    made._look, made._mark = lambda array: Cells(array, plain(array)), mark_array
    return with_attributes(kind, made)


def _nbytes(array: Any) -> int:
    return int(array.nbytes)


def address(array: Any) -> int:
    """Return where an array's data begins in memory."""
    return int(array.__array_interface__["data"][0])


def shows_change(view: Any, array: Any, state: Any) -> bool:
    """Tell whether `view` shows cells of `array` that differ from those saved in `state`."""
    numpy = sys.modules["numpy"]
    if not numpy.may_share_memory(view, array):
        return False
    old = state.data if isinstance(state, Cells) else state.base.data
    try:
        if old.strides == array.strides and not old.dtype.hasobject:
            offset = address(view) - address(array)
            was = numpy.ndarray(view.shape, view.dtype, old, offset, view.strides)
            return not same_cells(was, plain(view))
    except (ValueError, TypeError):  # it reaches beyond the array
        pass
    return bool(numpy.shares_memory(view, array))


def owner(array: Any) -> Any:
    """Return the array whose memory this one views."""
    while isinstance(array.base, sys.modules["numpy"].ndarray):
        array = array.base
    return array


_SMALL = 500_000  # cells; below this a real copy is too cheap to go without
# Ways to write that pandas does not notice: to any column, and to those of its own dtypes.
_TO_ANY = re.compile(
    r"\.(array|_values|_mgr|base|setflags|writeable)\b"
    r"|\bcopy\w*\s*=\s*False|\boverwrite_\w+\s*=\s*True"
)
_TO_EXTENSIONS = re.compile(r"\.(values|to_numpy|asarray)\b")


class Table:
    """Holds a shallow copy of a frame or series. While it lives, pandas 3 copies on write."""

    def __init__(self, table: Any) -> None:
        self.shallow = table._mgr.copy(deep=False)
        self.axes = list(table._mgr.axes)
        self.blocks = [
            (b.mgr_locs.as_array.tobytes(), place_of(b.values)) for b in table._mgr.blocks
        ]
        self.labels = [vars(table).get("_name"), table.flags.allows_duplicate_labels]
        self.attrs = dict(table.attrs)
        self.own = {name: value for name, value in vars(table).items() if name[0] != "_"}
        self.own.update({name: getattr(table, name, None) for name in table._metadata})


def _stores(values: Any) -> list[Any]:
    """Return the NumPy or Arrow arrays in which a block keeps its values."""
    if is_array(values):
        return [values]
    names = ("_ndarray", "_pa_array", "_data", "_mask", "_left", "_right", "_sparse_values")
    found = [getattr(values, name) for name in names if hasattr(values, name)]
    return [x for store in found for x in _stores(store)] if found else [values]


def place_of(values: Any) -> list[Any]:
    """Return where a column's values lie in memory, and their type."""
    return [values.dtype] + [
        (address(x), x.shape, x.strides) if is_array(x) else id(x) for x in _stores(values)
    ]


def _same_labels(old: Table, new: Table) -> bool:
    pairs = ((old.attrs, new.attrs), (old.own, new.own))
    return same_items(old.labels, new.labels) and all(
        a.keys() == b.keys() and same_items(a.values(), b.values()) for a, b in pairs
    )


def _same_table(old: Table, new: Table) -> bool:
    return old.blocks == new.blocks and same_items(old.axes, new.axes) and _same_labels(old, new)


def columns_of(manager: Any) -> Iterator[Any]:
    """Yield the values of each column that a block manager holds."""
    if manager.ndim == 1:
        return iter([manager.blocks[0].values])
    return (manager.iget_values(number) for number in range(manager.shape[0]))


def _alike_table(old: Table, new: Table) -> bool:
    """Tell whether two states are equal, though pandas may have moved the data."""
    axes = zip(old.axes, new.axes, strict=True)
    if not (_same_labels(old, new) and all(a is b or a.identical(b) for a, b in axes)):
        return False
    return all(map(_same_column, columns_of(old.shallow), columns_of(new.shallow)))


def _same_column(old: Any, new: Any) -> bool:
    if old.dtype != new.dtype or place_of(old) == place_of(new):
        return bool(old.dtype == new.dtype)
    if is_array(old):
        return same_cells(old, new)
    if library_of(old) != "pandas":  # `equals` may pass over what else it holds, such as a CRS
        return same_pickle(old, new)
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


def array_as_saved(array: Any, state: Any) -> Any:
    """Return an array's content as `state` saved it, or with None, as it is."""
    return plain(array) if state is None else getattr(state, "base", state).data


def frame_as_saved(table: Any, snapshots: Mapping[int, ObjectSnapshot]) -> Any:
    """Return a block manager with a frame as it was, given the `snapshots` of what changed."""
    if id(table) not in snapshots:
        return table._mgr
    state = snapshots[id(table)].state
    # Where pandas wrote without a copy, the saved manager shares the changed buffers.
    stores = (
        one for one in snapshots.values() if hasattr(one.obj, "dtype") and not is_pandas(one.obj)
    )
    written = {str(place_of(snapshot.obj)): snapshot for snapshot in stores}

    def earlier(values: Any) -> Any:
        snapshot = snapshots.get(id(values)) or written.get(str(place_of(values)))
        if is_array(values):
            return array_as_saved(values, snapshot and snapshot.state)
        if hasattr(values, "_ndarray"):
            return values._from_backing_data(earlier(values._ndarray))
        clone = object.__new__(type(values))
        for name, part in (snapshot.state.attributes if snapshot else vars(values)).items():
            vars(clone)[name] = earlier(part) if is_array(part) else part
        return clone

    manager = state.shallow.apply(earlier) if written else state.shallow.copy(deep=False)
    manager.axes = list(state.axes)
    return manager


def copies_on_write() -> bool:
    """Tell whether pandas copies shared data before it writes to it."""
    pandas = sys.modules["pandas"]
    return (
        int(pandas.__version__.partition(".")[0]) >= 3 or pandas.options.mode.copy_on_write is True
    )


def buffers(table: Any, *, extensions_only: bool = False) -> list[Any]:
    """Return the arrays that hold a frame's cells."""
    found = []
    for values in (block.values for block in table._mgr.blocks):
        if not (extensions_only and is_array(values)):
            found += [values] if hasattr(values, "_pa_array") else _stores(values)
            if not is_array(values) and library_of(values) != "pandas":
                found.append(values)  # for its own attributes
    return found


def inner_objects(table: Any) -> Iterator[Any]:
    """Yield the objects in a frame's cells and `attrs`, whose changes pandas cannot see."""
    yield from table.attrs.values()
    for block in table._mgr.blocks:
        if is_array(block.values) and block.values.dtype.hasobject:
            infer = sys.modules["pandas"].api.types.infer_dtype  # far faster than our own look
            for column in block.values if block.values.ndim > 1 else [block.values]:
                yield from cells(column) if infer(column) not in ("string", "empty") else ()


def frame_kind(kind: type) -> Checkpointer:
    """Return the checkpointer for a frame or series class."""

    def parts(table: Any) -> Iterable[Any]:
        if table.size < _SMALL or not copies_on_write():
            return [*table._mgr.axes, *table.attrs.values(), *buffers(table)]
        return [*table._mgr.axes, *inner_objects(table)]

    made = Checkpointer(
        kind, Table, _restore_table, same=_same_table, parts=parts, size=lambda _: 0
    )
    made._alike = _alike_table
    return made


def unguarded(tables: list[Any], code: str, used: Iterable[Any]) -> list[list[Any]]:
    """List, for each frame, the buffers that this code and these objects could write unseen."""
    texts = [re.sub(r"\b(np|numpy|pd|pandas)\.array\b", "", code)]
    for obj in used:
        if type(obj) is FunctionType and not is_library(obj.__globals__.get("__name__")):
            texts += _hints(obj.__code__)
        elif library_of(obj) == "sklearn":
            options = getattr(obj, "__dict__", {}).items()
            texts += [f"{name}=False" for name, value in options if value is False]
    text = " ".join(texts)
    if not (is_any := _TO_ANY.search(text)) and not _TO_EXTENSIONS.search(text):
        return [[] for _ in tables]
    return [buffers(table, extensions_only=not is_any) for table in tables]


def _hints(code: CodeType) -> Iterator[str]:
    """Yield each attribute and keyword that a function might use, as it would be written."""
    yield from (f".{name}" for name in code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _hints(constant)
        elif type(constant) is tuple:
            yield from (f"{name}=False {name}=True" for name in constant if type(name) is str)


def spans(manager: Any) -> dict[Any, int]:
    """Return the bytes of each column by its place in memory, so that shared ones count once."""
    return {str(place_of(column)[1:]): int(column.nbytes) for column in columns_of(manager)}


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
