"""The checkpointer for pandas frames and series. It relies on their private block manager."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from ..libraries import is_array, is_library, library_of
from .arrays import address, cells, same_cells
from .checkpointer import Checkpointer, same_items, same_pickle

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
        self.blocks = [(b.mgr_locs.as_array.tobytes(), _place(b.values)) for b in table._mgr.blocks]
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


def _place(values: Any) -> list[Any]:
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


def _columns(manager: Any) -> Iterator[Any]:
    if manager.ndim == 1:
        return iter([manager.blocks[0].values])
    return (manager.iget_values(number) for number in range(manager.shape[0]))


def _alike_table(old: Table, new: Table) -> bool:
    """Tell whether two states are equal, though pandas may have moved the data."""
    axes = zip(old.axes, new.axes, strict=True)
    if not (_same_labels(old, new) and all(a is b or a.identical(b) for a, b in axes)):
        return False
    return all(map(_same_column, _columns(old.shallow), _columns(new.shallow)))


def _same_column(old: Any, new: Any) -> bool:
    if old.dtype != new.dtype or _place(old) == _place(new):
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
    return {str(_place(column)[1:]): int(column.nbytes) for column in _columns(manager)}
