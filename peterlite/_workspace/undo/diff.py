"""Say how data has changed: a `TableDiff` for frames and series, and a line for the rest."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress, count, islice
from operator import is_, is_not, ne
from typing import Any

from ..._system.secrets import redact, redact_cell
from .. import tables
from ..changes import CellChange, TableDiff, counted
from ..introspection import is_a, is_array, is_pandas
from .checkpointer import SCALARS, same_item
from .graph import ObjectSnapshot, walk
from .kinds import Kinds
from .libraries import array_as_saved, columns_of, frame_as_saved, place_of, plain

_EXAMPLES = 3
_SAMPLED_ROWS = 2000
_SORTED_BY_CHANCE = 3  # different values
_SHOWN_CELL = 40  # characters
_CHUNK = 2**20  # values of an array that are compared at a time


def compare(old: Any, new: Any, snapshots: Iterable[ObjectSnapshot]) -> TableDiff | str:
    """Compare `new` with `old` as the `snapshots` saved it. Return "" for nothing to say."""
    saved = {id(snapshot.obj): snapshot for snapshot in snapshots}
    state = saved[id(old)].state if id(old) in saved else None
    try:
        if tables.library(old) and tables.library(new):
            return _table_diff(_table(old, saved), _table(new, {}), _edited(old, saved))
        if is_array(old) and is_array(new):
            # A change through a view is saved with the view, and a mask is not compared.
            is_whole = (state is not None or old is not new) and not hasattr(new, "mask")
            return _array_line(array_as_saved(old, state), plain(new)) if is_whole else ""
        if type(old) is type(new) and type(old) in (list, dict, set):
            before = old if state is None else state
            line = _container_line(before, new, len(_edited(old, saved)))
            inside = islice(_tables_inside(before, new, saved), _EXAMPLES)
            return "; ".join(filter(None, [line, *inside]))
    except Exception as error:  # cells can hold objects of any kind
        why = f"comparing them raised {type(error).__name__}"
        return TableDiff(unmatched=why) if tables.library(old) else ""
    return ""


def _tables_inside(old: Any, new: Any, saved: Mapping[int, ObjectSnapshot]) -> Iterator[str]:
    """Describe each changed table in a dict of them, such as a workbook's sheets."""
    if type(old) is not dict or not tables.library(next(iter(old.values()), None)):
        return
    for key, was in old.items():
        if tables.library(was) and (was is not new.get(key) or id(was) in saved):
            diff = compare(was, new.get(key), saved.values())
            if diff and diff != TableDiff():
                yield f"in {_shown(key)}: {diff}"


def _edited(outer: Any, saved: Mapping[int, ObjectSnapshot]) -> set[int]:
    """Return the ids of the objects inside `outer` that were changed in place."""
    inner = (snapshot for key, snapshot in saved.items() if key != id(outer))
    return {id(snapshot.obj) for snapshot in inner if snapshot.differs(visibly=True)}


def _holding(cells: Iterable[Any], edited: set[int]) -> int:
    """Count the cells that are, or hold, one of the `edited` objects."""
    kinds = Kinds({})
    objects = (cell for cell in cells if type(cell) not in SCALARS)
    return sum(any(id(obj) in edited for obj, _ in walk([cell], kinds)) for cell in objects)


def _table(obj: Any, saved: Mapping[int, ObjectSnapshot]) -> Table:
    if is_pandas(obj):
        name = saved[id(obj)].state.labels[0] if id(obj) in saved else vars(obj).get("_name")
        return _PandasTable(frame_as_saved(obj, saved), name)
    return _PolarsTable(saved[id(obj)].state if id(obj) in saved else obj)


class _PandasTable:
    """Reads the columns of a frame or series from its block manager."""

    def __init__(self, manager: Any, series_name: Any) -> None:
        self.index, self.height = manager.axes[-1], len(manager.axes[-1])
        self.names = list(manager.axes[0]) if manager.ndim == 2 else [series_name]
        self.columns, self.is_series = list(columns_of(manager)), manager.ndim == 1
        self.label_name = self.index.name

    def rows_by_label(self, new: _PandasTable) -> tuple[Any, Any] | str | None:
        """Return the places of the common rows on each side, or why there is no telling.

        None means that the index does not identify the rows.
        """
        before, after = self.index, new.index
        if self.has_index_of(new):
            return slice(None), slice(None)
        is_numbered = is_a(after, "pandas", "RangeIndex") and (after.start, after.step) == (0, 1)
        is_retyped = (before.dtype.kind in "mM") != (after.dtype.kind in "mM")
        if is_numbered or is_retyped or before.names != after.names:
            return None
        is_unique = before.is_unique and after.is_unique
        if before.equals(after):
            return (slice(None), slice(None)) if is_unique else None
        if not is_unique:
            return "their labels repeat"
        places = before.get_indexer(after)
        kept = (places >= 0).nonzero()[0]
        if len(before) == len(after) and (not len(kept) or _are_only_tidied(before, after)):
            return None  # the same rows may have new labels
        return places[kept], kept

    def label(self, row: int) -> object:
        return self.index[row]

    def has_index_of(self, other: _PandasTable) -> bool:
        return bool(self.index.is_(other.index))

    def has_labels_of(self, other: _PandasTable) -> bool:
        return bool(self.index.equals(other.index) and self.index.names == other.index.names)

    @staticmethod
    def is_shared(old: Any, new: Any) -> bool:
        return place_of(old) == place_of(new)

    @staticmethod
    def masks(old: Any, new: Any) -> tuple[Any, Any, Any]:
        """Return where two columns differ, where the old one is null, and where the new one is."""
        pandas, numpy = sys.modules["pandas"], sys.modules["numpy"]
        was_null, is_null = (numpy.asarray(pandas.isna(column)) for column in (old, new))
        try:
            was, now = pandas.Series(old, copy=False), pandas.Series(new, copy=False)
            if (old.dtype.kind in "mM") != (new.dtype.kind in "mM"):  # or pandas parses a text
                was, now = was.astype(object), now.astype(object)
            unequal = was != now
            unequal = unequal.to_numpy(dtype=bool, na_value=True)
            if {old.dtype.kind, new.dtype.kind} in ({"i", "f"}, {"u", "f"}):
                unequal = unequal | _rounded(old, new, ~(was_null | is_null))
        except (TypeError, ValueError):  # such as other categories, or arrays in cells
            unequal = numpy.fromiter(map(_differ, old, new), bool, len(old))
        return (unequal | (was_null != is_null)) & ~(was_null & is_null), was_null, is_null

    @staticmethod
    def places(mask: Any) -> Any:
        return mask.nonzero()[0]

    @staticmethod
    def cast(column: Any, dtype: Any) -> Any:
        return sys.modules["pandas"].Series(column, copy=False).astype(dtype).array

    @staticmethod
    def is_sorted(column: Any) -> bool:
        filled = sys.modules["pandas"].Series(column, copy=False).dropna()
        return bool(filled.is_monotonic_increasing or filled.is_monotonic_decreasing)

    @staticmethod
    def hashes(columns: list[Any]) -> Any:
        """Return a hash of each row of these columns."""
        pandas = sys.modules["pandas"]
        table = pandas.DataFrame(dict(enumerate(columns)), copy=False)
        try:
            return pandas.util.hash_pandas_object(table, index=False)
        except TypeError:  # such as lists in cells
            return pandas.util.hash_pandas_object(table.astype(str), index=False)


class _PolarsTable:
    """Reads the columns of a polars frame or series, whose rows have no labels."""

    label_name = None

    def __init__(self, table: Any) -> None:
        self.is_series = not hasattr(table, "get_columns")
        self.columns = [table] if self.is_series else table.get_columns()
        self.names, self.height = [column.name for column in self.columns], len(table)

    def rows_by_label(self, new: _PolarsTable) -> None:
        return None

    def label(self, row: int) -> object:
        return row

    def has_index_of(self, other: _PolarsTable) -> bool:
        return False

    def has_labels_of(self, other: _PolarsTable) -> bool:
        return True

    @staticmethod
    def is_shared(old: Any, new: Any) -> bool:
        return old.dtype == new.dtype and str(old.dtype) != "Object" and bool(old.equals(new))

    @staticmethod
    def masks(old: Any, new: Any) -> tuple[Any, Any, Any]:
        """Return where two columns differ, where the old one is null, and where the new one is."""
        are_numbers = old.dtype.is_numeric() and new.dtype.is_numeric()
        if are_numbers or (old.dtype == new.dtype and str(old.dtype) != "Object"):
            unequal = old.ne_missing(new)
            if old.dtype.is_integer() and new.dtype.is_float():  # large ones are rounded
                unequal |= old.ne_missing(new.cast(old.dtype, strict=False))
        else:
            unequal = sys.modules["polars"].Series(list(map(_differ, old, new)), dtype=bool)
        return unequal, old.is_null(), new.is_null()

    @staticmethod
    def places(mask: Any) -> Any:
        return mask.arg_true()

    @staticmethod
    def cast(column: Any, dtype: Any) -> Any:
        return column.cast(dtype)

    @staticmethod
    def is_sorted(column: Any) -> bool:
        filled = column.drop_nulls()
        return bool(filled.is_sorted() or filled.is_sorted(descending=True))

    @staticmethod
    def hashes(columns: list[Any]) -> Any:
        """Return a hash of each row of these columns."""
        named = {str(place): column for place, column in enumerate(columns)}
        return sys.modules["polars"].DataFrame(named).hash_rows()


Table = Any  # one of the two classes above


def _are_only_tidied(before: Any, after: Any) -> bool:
    """Tell whether labels differ only in letter case and in spaces around them."""
    pairs = zip(before, after, strict=True)
    return all(str(old).strip().lower() == str(new).strip().lower() for old, new in pairs)


def _differ(old: Any, new: Any) -> bool:
    try:
        is_same: Any = old is new or old == new
        return not (is_same.all() if hasattr(is_same, "all") else is_same)
    except (TypeError, ValueError):
        return True


def _rounded(old: Any, new: Any, is_filled: Any) -> Any:
    """Return where an integer is too large for the float that NumPy takes as equal to it."""
    numpy = sys.modules["numpy"]
    found = numpy.zeros(len(old), bool)
    rows = is_filled.nonzero()[0]
    for row in rows[numpy.asarray(abs(old[rows]) >= 2**53, bool)]:
        found[row] = numpy.asarray(old[row]).item() != numpy.asarray(new[row]).item()
    return found


def _numbered(table: Table) -> dict[tuple[Any, int], Any]:
    """Return the columns by name and occurrence, since a name can repeat."""
    seen: Counter[Any] = Counter()
    found = {}
    for name, column in zip(table.names, table.columns, strict=True):
        found[name, seen[name]] = column
        seen[name] += 1
    return found


def _table_diff(old: Table, new: Table, edited: set[int]) -> TableDiff:
    renamed = {}
    if old.is_series and new.is_series and old.names != new.names:
        renamed, old.names = {old.names[0]: new.names[0]}, new.names
    before, after = _numbered(old), _numbered(new)
    pairs = [(key[0], before[key], column) for key, column in after.items() if key in before]
    removed = [(key[0], column) for key, column in before.items() if key not in after]
    added = [(key[0], column) for key, column in after.items() if key not in before]
    diff = TableDiff(
        rows_added=max(new.height - old.height, 0),
        rows_removed=max(old.height - new.height, 0),
        columns_added=[name for name, _ in added],
        columns_removed=[name for name, _ in removed],
        columns_renamed=renamed,
        are_columns_reordered=[k for k in before if k in after]
        != [k for k in after if k in before],
    )
    if type(old) is not type(new):
        diff.unmatched = "the table is now another library's"
        return diff
    diff.columns_retyped = [name for name, was, now in pairs if was.dtype != now.dtype]
    rows = old.rows_by_label(new) or _rows_by_position(old, new, pairs)
    is_by_label = isinstance(rows, tuple) and not isinstance(rows[0], slice)
    if is_by_label and old.height == new.height and _are_all_equal(old, pairs):
        rows = slice(None), slice(None)  # only the labels have changed
    elif isinstance(rows, tuple) and not old.has_index_of(new):
        rows = "their values seem to have moved" if _seem_mismatched(old, pairs, *rows) else rows
    if isinstance(rows, str):
        diff.unmatched = rows
        return diff
    old_rows, new_rows = rows
    common = len(range(new.height)[new_rows] if isinstance(new_rows, slice) else new_rows)
    diff.rows_added, diff.rows_removed = new.height - common, old.height - common
    if not isinstance(old_rows, slice):
        diff.is_reordered = bool((old_rows[1:] < old_rows[:-1]).any())
    elif old.height == new.height:
        diff.is_relabelled = not new.has_labels_of(old)
    for name, was, now in pairs:
        if edited and str(now.dtype) == "object" and (number := _holding(now[new_rows], edited)):
            diff.cells_changed[name] = number
        if not (isinstance(new_rows, slice) and old.is_shared(was, now)):
            _count_cells(diff, name, was[old_rows], now[new_rows], new, new_rows)
    if not common:
        return diff
    for name, was in removed:
        for place, (other, now) in enumerate(added):
            if was.dtype == now.dtype and _are_equal(old, was[old_rows], now[new_rows]):
                diff.columns_renamed[name] = other
                diff.columns_removed.remove(name)
                diff.columns_added.remove(other)
                del added[place]
                break
    return diff


def _are_equal(table: Table, old: Any, new: Any) -> bool:
    """Tell whether two columns of one length are equal. Most that are not differ at the start."""
    parts = ((old[:100], new[:100]), (old, new))
    return table.is_shared(old, new) or not any(table.masks(*part)[0].any() for part in parts)


def _are_all_equal(table: Table, pairs: list[Any]) -> bool:
    return bool(pairs) and all(_are_equal(table, was, now) for _, was, now in pairs)


def _rows_by_position(old: Table, new: Table, pairs: list[Any]) -> tuple[slice, slice] | str:
    """Match rows that have no labels, if the columns show that they have kept their places."""
    rows = slice(min(old.height, new.height))
    kept: list[Any] = []
    differing: list[Any] = []
    if rows.stop:
        for _, column, now in pairs:
            was = _in_type_of(old, column, now)
            (kept if _are_equal(old, was[rows], now[rows]) else differing).append((was, now))
    if old.height != new.height:
        has_moved = bool(differing or (rows.stop and not kept))
    else:
        has_moved = _seem_moved(old, kept, differing)
    # The columns that stayed as they were settle a doubt only if they tell all the rows apart.
    sides = zip(*kept, strict=True)
    if has_moved and not (kept and all(_are_distinct(old, list(side)) for side in sides)):
        return "they have no labels, and seem to have moved"
    return rows, rows


def _in_type_of(table: Table, old: Any, new: Any) -> Any:
    """Return a column's old values in its new type, if they can be converted."""
    with contextlib.suppress(Exception):  # each library has errors of its own
        if old.dtype != new.dtype:
            return table.cast(old, new.dtype)
    return old


def _has_become_sorted(table: Table, old: Any, new: Any) -> bool:
    with contextlib.suppress(Exception):  # not all values have an order
        if old.dtype == new.dtype and table.is_sorted(new) and not table.is_sorted(old):
            return len(table.hashes([new]).unique()) > _SORTED_BY_CHANCE
    return False


def _are_distinct(table: Table, columns: list[Any]) -> bool:
    return len(table.hashes(columns).unique()) == len(columns[0])


def _seem_moved(table: Table, kept: list[Any], differing: list[Any]) -> bool:
    """Tell whether a column has its old values in a new order, or most rows are found elsewhere."""
    if any(table.hashes([was]).sum() == table.hashes([now]).sum() for was, now in differing):
        return True
    # A column that has stayed as it was shows nothing if all its values are equal.
    if not differing or any(table.masks(was[1:], was[:-1])[0].any() for was, _ in kept):
        return False
    if any(_has_become_sorted(table, *columns) for columns in differing):
        return True
    if len(differing) < 2:
        return False
    before, after = (table.hashes(list(side)).to_list() for side in zip(*differing, strict=True))
    changed = [now for was, now in zip(before, after, strict=True) if was != now]
    return 2 * sum(map(set(before).__contains__, changed)) > len(changed)


def _seem_mismatched(table: Table, pairs: list[Any], old_rows: Any, new_rows: Any) -> bool:
    """Tell whether rows were paired wrongly, as by number after they were numbered anew.

    That takes several columns that differ, one of them by values that have moved, and none that
    shows the pairs to be right.
    """
    differing = []
    for _, was, now in pairs:
        before, after = _first_rows(was, old_rows), _first_rows(now, new_rows)
        if not _are_equal(table, before, after):
            differing.append((was, before, after))
        elif _identifies_rows(table, before):
            return False
    return len(differing) > 1 and any(_has_moved(table, *columns) for columns in differing)


def _first_rows(column: Any, rows: Any) -> Any:
    if isinstance(rows, slice):
        return column[rows][:_SAMPLED_ROWS]
    return column[rows[:_SAMPLED_ROWS]]


def _identifies_rows(table: Table, column: Any) -> bool:
    """Tell whether a column varies from row to row, other than by counting them."""
    first = [str(value) for value in column[:100]]
    start = int(first[0]) if first and first[0].isdecimal() else 0
    if first == [str(start + row) for row in range(len(first))]:
        return False
    return bool(3 * table.masks(column[1:], column[:-1])[0].sum() >= len(column))


def _has_moved(table: Table, whole: Any, before: Any, after: Any) -> bool:
    """Tell whether a column's nulls have changed places, or all its new values are old ones."""
    changed, was_null, is_null = table.masks(before, after)
    if min((was_null & ~is_null).sum(), (is_null & ~was_null).sum()) > 1:
        return True
    values = table.hashes([after[table.places(changed & ~was_null & ~is_null)]]).to_list()
    are_varied = len(set(values)) > max(1, len(values) // 2)
    if not (are_varied and before.dtype == after.dtype):
        return False
    return set(values).issubset(table.hashes([whole]).to_list())


def _count_cells(diff: TableDiff, name: Any, old: Any, new: Any, table: Table, rows: Any) -> None:
    changed, was_null, is_null = table.masks(old, new)
    counts = (
        (diff.cells_changed, changed),
        (diff.nulls_filled, was_null & ~is_null),
        (diff.nulls_made, is_null & ~was_null),
    )
    for by_column, mask in counts:
        if number := int(mask.sum()):
            by_column[name] = by_column.get(name, 0) + number
    for place in map(int, table.places(changed)[:_EXAMPLES]):
        row = table.label(place if isinstance(rows, slice) else rows[place])
        cells = _shown(old[place], name), _shown(new[place], name)
        diff.add_example(CellChange(_shown(row, table.label_name), _shown(name), *cells), _EXAMPLES)


def _shown(cell: object, column: object = "") -> str:
    """Write a cell briefly. A secret is hidden before a cut could make it unrecognisable."""
    text = " ".join(str(cell).split()) or repr(str(cell))
    if isinstance(cell, str) and text != cell:  # only spaces may have changed
        text = repr(str(cell))
    text = redact(redact_cell(column, text))
    return text if len(text) <= _SHOWN_CELL else f"{text[: _SHOWN_CELL - 3]}..."


def _array_line(old: Any, new: Any) -> str:
    parts = [f"retyped from {old.dtype} to {new.dtype}"] if old.dtype != new.dtype else []
    are_numbers = old.dtype.kind in "biuf" and new.dtype.kind in "biuf"
    if old.shape != new.shape or old.dtype.hasobject or (parts and not are_numbers):
        return ", ".join(parts)
    old, new, changed = old.reshape(-1), new.reshape(-1), 0
    for start in range(0, old.size, _CHUNK):
        was, now = old[start : start + _CHUNK], new[start : start + _CHUNK]
        unequal = (was != now) & ((was == was) | (now == now))  # NaN stays NaN
        changed += int((unequal | _rounded(was, now, was == now) if parts else unequal).sum())
    return ", ".join([*parts, f"{changed:,} changed"])


def _container_line(old: Any, new: Any, edited: int) -> str:
    """Describe a list, dict or set. `edited` objects inside it were changed in place."""
    counts = {"added": 0, "removed": 0, "replaced": 0}
    parts = []
    if type(old) is list and all(map(is_, old, new)):  # only its end has changed
        counts["added" if len(new) > len(old) else "removed"] = abs(len(new) - len(old))
    elif type(old) is list:
        gone, came = _differing_items(old, new)
        added = (Counter(came) - Counter(gone)).total()
        removed = len(gone) - len(came) + added
        if gone and not (added or removed):
            parts.append("reordered")
        elif len(old) == len(new) and not _is_shifted(gone, came, added):
            counts["replaced"] = sum(map(ne, gone, came))
        else:
            counts["added"], counts["removed"] = added, removed
    else:
        counts["added"], counts["removed"] = len(set(new) - set(old)), len(set(old) - set(new))
    if type(old) is dict:
        counts["replaced"] = sum(not same_item(old[key], new[key]) for key in old.keys() & new)
    parts += [f"{number:,} {verb}" for verb, number in counts.items() if number]
    if edited:
        parts.append(f"{counted(edited, 'object')} in it changed")
    return ", ".join(parts)


def _is_shifted(gone: list[Any], came: list[Any], added: int) -> bool:
    """Tell whether objects have only moved up, as after `pop(0)` and `append`."""
    are_objects = all(type(key) is int for key in gone[added:])  # ids, and not values
    return 0 < added < len(gone) and are_objects and gone[added:] == came[:-added]


def _differing_items(old: list[Any], new: list[Any]) -> tuple[list[Any], list[Any]]:
    """Return a key for each item of both lists, from the first place where they differ."""
    start = next(compress(count(), map(is_not, old, new)), min(len(old), len(new)))
    gone, came = old[start:], new[start:]
    in_both = set(map(id, gone)) & set(map(id, came))

    def key(item: Any) -> object:
        is_by_value = type(item) in (dict, list, tuple, set) and id(item) not in in_both
        return repr(item) if is_by_value or type(item) in SCALARS else id(item)

    gone, came = list(map(key, gone)), list(map(key, came))
    return ([], []) if gone == came else (gone, came)
