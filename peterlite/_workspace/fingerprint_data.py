"""Turn values, arrays, tables, queries and figures into bytes for a fingerprint, in bulk.

The bytes depend only on the values: not on their width, unit or layout in memory, nor on the
version of a library. The pickle protocol does not serve here. A table's pickle shows how it is
stored, a query's holds none of its rows, and a figure's changes when it is drawn.
"""

from __future__ import annotations

import contextlib
import datetime
import decimal
import hashlib
import importlib
import importlib.util
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from .connections import database_of, database_tables, query, quoted, would_lose_result
from .introspection import attributes, is_a, library_of

Parts = Iterator[object]
CHUNK = 65536  # cells encoded at a time, to bound memory
SCALARS: dict[type, Callable[[Any], str]] = {
    type(None): repr,
    bool: repr,
    int: hex,
    float: repr,
    complex: repr,
    str: lambda text: "'" + text,
}

_RECORDS = 4096  # items encoded at a time
_PLAIN_DEPTH, _PLAIN_SIZE = 16, 256  # levels, and values for each item; a cycle exceeds them
_PLAIN_VALUES = {type(None), bool, int, float, str}
_PLAIN_VALUES |= {datetime.date, datetime.datetime, decimal.Decimal}
_PLAIN_CONTAINERS = {list, tuple, dict}
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_to_json = json.JSONEncoder(
    sort_keys=True, check_circular=False, separators=(",", ":"), default=lambda v: {"": str(v)}
).encode


class Encoded(NamedTuple):
    """Holds bytes that go into the hash as they are."""

    data: Any


class Bytecode(NamedTuple):
    """Holds a function's instructions, which only the same version of Python can compare."""

    text: str


class Unreadable(NamedTuple):
    """Stands for a part that cannot be read."""

    error: Exception


class AnyOrder(list[object]):
    """Holds parts whose order means nothing."""


def item_parts(items: Iterable[Any]) -> Parts:
    """Encode plain data, such as a list of records, as JSON. Yield any other items one by one."""
    rest = iter(items)
    while chunk := list(islice(rest, _RECORDS)):
        if any(kind.__module__ == "numpy" for kind in set(map(type, chunk))):
            chunk = list(map(unboxed, chunk))
        text = None
        if types := _plain_types(chunk):
            with contextlib.suppress(ValueError):  # an integer with too many digits
                text = _to_json([types, chunk])
        if text is None:
            yield from chunk
        else:
            yield Encoded(text.encode())


def _plain_types(values: list[Any]) -> list[list[str]] | None:
    """Name the types on each level, or return None if JSON would lose something."""
    levels, most = [], _PLAIN_SIZE * len(values)
    for _ in range(_PLAIN_DEPTH):
        kinds = set(map(type, values))
        levels.append(sorted(kind.__name__ for kind in kinds))
        containers = kinds - _PLAIN_VALUES
        if not containers:
            return levels
        if not containers <= _PLAIN_CONTAINERS or {list, tuple} <= containers:
            return None
        if len(kinds) > 1:
            values = [value for value in values if type(value) in containers]
        if sum(map(len, values)) > most:
            return None
        if dict in containers:
            dicts = [value for value in values if type(value) is dict]
            if set(map(type, set(chain.from_iterable(dicts)))) - {str}:
                return None
            values = [value.values() if type(value) is dict else value for value in values]
        values = list(chain.from_iterable(values))
    return None


def unboxed(value: Any) -> Any:
    """Return Python's own number or text for one of NumPy's, and anything else as it is."""
    if is_a(value, "numpy", "generic") and value.dtype.kind in "biufcSU":
        return value.item()
    return value


def array_parts(array: Any) -> Parts:
    """Encode the cells of a NumPy array."""
    if array.dtype.names:
        for name in array.dtype.names:
            yield name
            yield from array_parts(array[name])
        return
    numpy, flat, kind = sys.modules["numpy"], array.reshape(-1), array.dtype.kind
    for start in range(0, flat.size, CHUNK):
        chunk = flat[start : start + CHUNK]
        if kind == "b":
            yield from ("flags", Encoded(numpy.packbits(chunk)))
        elif kind in "iu":
            yield from _integer_parts(chunk)
        elif kind == "f" and chunk.itemsize <= 8:
            numbers = chunk.astype("<f8")
            numbers[numpy.isnan(numbers)] = numpy.nan  # it has many bit patterns
            yield from ("floats", Encoded(numbers))
        elif kind in "Mm":
            yield from _time_parts(chunk)
        elif kind == "c":
            yield from chain(["complex"], array_parts(chunk.real), array_parts(chunk.imag))
        else:
            yield from item_parts(chunk.astype(str).tolist() if kind == "f" else chunk.tolist())


def _integer_parts(numbers: Any) -> Parts:
    """Use the narrowest type that holds them all."""
    least, most = int(numbers.min()), int(numbers.max())
    fitting = (size for size in (1, 2, 4, 8) if max(~least, most).bit_length() < size * 8)
    size = next(fitting, None)
    code = f"<i{size}" if size else "<u8"
    yield from (code, Encoded(numbers.astype(code, order="C")))


def _time_parts(times: Any) -> Parts:
    """Use seconds and nanoseconds, because the unit is a library's choice."""
    numpy, kind = sys.modules["numpy"], times.dtype.kind
    unit, step = numpy.datetime_data(times.dtype)
    if unit not in _TICKS_A_SECOND or step != 1:
        unit = "ns" if unit in (*_TICKS_A_SECOND, "ps", "fs", "as") else "s"
        times = times.astype(f"{kind}8[{unit}]")
    missing, rate = numpy.isnat(times), _TICKS_A_SECOND[unit]
    ticks = times.astype("i8")
    ticks[missing] = 0
    seconds = ticks // rate
    yield kind
    yield from array_parts(missing)
    yield from _integer_parts(seconds)
    yield from _integer_parts((ticks - seconds * rate) * (10**9 // rate))


def text_parts(missing: Any, sizes: Any, data: Any) -> Parts:
    """Encode a chunk of a text column: the missing cells, each cell's size, and all the UTF-8."""
    yield from chain(["text"], array_parts(missing), array_parts(sizes), [Encoded(data)])


def joined_text(cells: list[str]) -> tuple[Any, bytes]:
    """Return the sizes and bytes for `text_parts`. Raise TypeError if a cell is not text."""
    numpy = sys.modules["numpy"]
    data = "\0".join(cells).encode("utf-8", "surrogatepass")
    ends = numpy.flatnonzero(numpy.frombuffer(data, "u1") == 0)
    if len(ends) == len(cells) - 1:
        return numpy.diff(ends, prepend=-1, append=len(data)) - 1, data.replace(b"\0", b"")
    encoded = [cell.encode("utf-8", "surrogatepass") for cell in cells]  # some hold a null
    return numpy.array([len(cell) for cell in encoded]), b"".join(encoded)


# After these steps, a query's rows come in any order.
_SHUFFLES = re.compile(r"\b(AGGREGATE|UNIQUE|JOIN|GROUP BY|DISTINCT|UNION|INTERSECT|EXCEPT)\b")
_ROWS = 4096  # fetched at a time


def library_parts(obj: Any) -> Iterable[object] | None:
    """Return the parts of an object of one of these kinds, or None for any other."""
    if database_of(obj):
        return _database_parts(obj)
    if is_a(obj, "numpy.random", "RandomState") and obj is sys.modules["numpy.random"].mtrand._rand:
        return ["the process's generator"]  # objects refer to it, but it is not theirs
    for module, classes, parts in _READERS:
        if is_a(obj, module, *classes.split()):
            return parts(obj)
    if hasattr(type(obj), "__dlpack__"):  # a tensor, whose pickle may name its address
        return _tensor_parts(obj)
    return None


def _numpy_parts(array: Any) -> Parts:
    numpy = sys.modules["numpy"]
    if is_a(plain := unboxed(array), "numpy", "ndarray", "generic"):
        yield from ("array", array.shape)
    else:
        yield plain
        return
    if library_of(array) != "numpy":
        yield attributes(array)  # such as a unit
    if is_a(array, "numpy.ma", "MaskedArray"):
        yield numpy.ma.getmaskarray(array)
        array = array if array.dtype.names else array.compressed()
    yield from array_parts(numpy.asarray(array))


def _tensor_parts(tensor: Any) -> Parts:
    on_host = tensor.detach().cpu() if hasattr(tensor, "detach") else tensor
    yield importlib.import_module("numpy").asarray(on_host)


def _sliced_parts(array: Any) -> Parts:
    """Read an array that may not fit in memory, a slice at a time."""
    numpy = sys.modules["numpy"]
    if not array.ndim or not array.size > 0:  # a size may be NaN until it is computed
        yield numpy.asarray(array)
        return
    yield array.shape
    rows = max(16 * CHUNK * array.shape[0] // array.size, 1)
    for start in range(0, array.shape[0], rows):
        yield from array_parts(numpy.asarray(array[start : start + rows]))


def _sparse_parts(matrix: Any) -> Parts:
    rows = matrix.tocsr(copy=True)
    rows.sum_duplicates()
    yield from ("sparse", rows.shape, rows.indptr, rows.indices, rows.data)


def _pandas_parts(table: Any) -> Parts:
    yield from ("table", table.shape, table.attrs, table.index)
    if library_of(table) != "pandas":  # a subclass lists what it adds
        yield {name: getattr(table, name, None) for name in table._metadata}
    if table.ndim == 1:
        yield table.name
        yield from _pandas_column(table)
        return
    yield table.columns
    for number in range(table.shape[1]):
        yield from _pandas_column(table.iloc[:, number])


def _pandas_index(index: Any) -> Parts:
    yield from ("index", len(index), list(index.names))
    for level in range(index.nlevels):
        yield from _pandas_column(index.get_level_values(level))


def _pandas_array(array: Any) -> Parts:
    if library_of(array) != "pandas":  # such as geometries, which have a reference system too
        yield getattr(array, "__getstate__", lambda: vars(array))()
    elif is_a(array.dtype, "pandas", "StringDtype"):  # pandas 2 gives a NumPy array in its place
        yield from _numpy_parts(array.to_numpy(dtype=object))
    else:
        yield from _pandas_column(sys.modules["pandas"].Series(array))


def _pandas_column(column: Any) -> Parts:
    pandas, dtype, values = sys.modules["pandas"], column.dtype, column.array
    yield "column"
    if is_a(dtype, "numpy", "dtype") and dtype.kind != "O":
        yield from array_parts(column.to_numpy())
    elif library_of(values) != "pandas":
        yield values
    elif isinstance(dtype, pandas.CategoricalDtype):
        yield from (dtype.ordered, dtype.categories, values.codes)
    elif isinstance(dtype, pandas.DatetimeTZDtype):
        yield str(dtype.tz)
        yield from array_parts(values.tz_convert(None).to_numpy())
    elif str(getattr(dtype, "storage", "")).startswith("pyarrow"):
        yield from _arrow_cells(sys.modules["pyarrow"].array(values))
    elif hasattr(dtype, "numpy_dtype") and dtype.kind in "biuf":  # numbers that may be missing
        yield from array_parts(values.isna())
        yield from array_parts(values.to_numpy(dtype.numpy_dtype, na_value=dtype.type(0)))
    else:
        for start in range(0, len(values), CHUNK):
            yield from _object_cells(
                sys.modules["numpy"].asarray(values[start : start + CHUNK], "O")
            )


def _object_cells(cells: Any) -> Parts:
    """Encode cells alike in every version of pandas, whether a gap is None, NaN or NA."""
    numpy = sys.modules["numpy"]
    try:
        return text_parts(numpy.zeros(len(cells), bool), *joined_text(cells.tolist()))
    except TypeError:
        missing = sys.modules["pandas"].isna(cells)
    try:
        return text_parts(missing, *joined_text(numpy.where(missing, "", cells).tolist()))
    except TypeError:
        return item_parts(numpy.where(missing, None, cells).tolist())


def _pandas_groups(groups: Any) -> Parts:
    yield from ("groups", groups.obj, groups.keys, groups.level, groups._selection)
    yield from (groups.sort, groups.dropna, groups.as_index)


def _arrow_table(table: Any) -> Parts:
    yield from ("table", table.schema.names, *table.columns)
    # What pandas notes there includes its version.
    yield {key: text for key, text in (table.schema.metadata or {}).items() if key != b"pandas"}


def _arrow_cells(column: Any) -> Parts:
    arrow, kind = sys.modules["pyarrow"], column.type
    is_text = kind in (arrow.string(), arrow.large_string())
    is_number = arrow.types.is_integer(kind) or arrow.types.is_floating(kind)
    if arrow.types.is_temporal(kind) and not arrow.types.is_interval(kind):
        yield str(kind)
        column, is_number = column.cast(f"int{kind.bit_width}"), True
    for start in range(0, len(column), CHUNK):
        chunk = column.slice(start, CHUNK)
        if not ((is_text or is_number) and _has_numpy()):
            yield from item_parts(chunk.to_pylist())
            continue
        if isinstance(chunk, arrow.ChunkedArray):
            chunk = chunk.chunk(0) if chunk.num_chunks == 1 else chunk.combine_chunks()
        missing = chunk.is_null().to_numpy(zero_copy_only=False)
        if is_number:
            yield from chain(array_parts(missing), array_parts(chunk.fill_null(0).to_numpy()))
            continue
        chunk = chunk.fill_null("").cast(arrow.large_string())
        _, offsets, data = chunk.buffers()
        ends = sys.modules["numpy"].frombuffer(offsets, "i8", len(chunk) + 1, chunk.offset * 8)
        yield from text_parts(missing, ends[1:] - ends[:-1], memoryview(data)[ends[0] : ends[-1]])


def _polars_column(column: Any) -> Parts:
    polars, dtype = sys.modules["polars"], column.dtype
    yield from ("column", column.name)
    if dtype.is_temporal() or dtype == polars.Enum:
        yield str(dtype)
        column = column.to_physical()
    is_number = column.dtype.is_float() or column.dtype in (polars.Int64, polars.Int32)
    for start in range(0, len(column), CHUNK):
        chunk = column.slice(start, CHUNK)
        if not ((is_number or dtype == polars.String) and _has_numpy()):
            yield from item_parts(chunk.to_list())
            continue
        missing = chunk.is_null().to_numpy()
        if is_number:
            yield from chain(array_parts(missing), array_parts(chunk.fill_null(0).to_numpy()))
        else:
            sizes = chunk.str.len_bytes().fill_null(0).to_numpy()
            yield from text_parts(missing, sizes, chunk.str.join("").cast(polars.Binary).item())


def _has_numpy() -> bool:
    return "numpy" in sys.modules or importlib.util.find_spec("numpy") is not None


def _polars_query(frame: Any) -> Parts:
    yield from ("query", frame.collect_schema().names())
    rows = (row for batch in frame.collect_batches() for row in batch.iter_rows())
    if _SHUFFLES.search(frame.explain(optimized=False)):
        hashes = (hashlib.sha256(ascii(row).encode()).hexdigest() for row in rows)
        yield sum(int(digest, 16) for digest in hashes)
    else:
        yield from item_parts(rows)


def _duckdb_query(relation: Any) -> Parts:
    """Let the database hash the rows, which may not fit in memory."""
    place = "0" if _SHUFFLES.search(relation.sql_query()) else "row_number() OVER ()"
    rows = relation.project(f"{place} || ' ' || CAST(row(*COLUMNS(*)) AS VARCHAR) AS text")
    yield from ("query", relation.columns, rows.aggregate("sum(md5_number_lower(text))").fetchall())


def _fetched(cursor: Any) -> Iterable[object]:
    while rows := cursor.fetchmany(_ROWS):
        yield from rows


def _database_parts(connection: Any) -> Parts:
    """Yield every table and view of a SQLite or DuckDB connection."""
    for name, place in database_tables(connection):
        try:
            cursor = query(connection, f"SELECT * FROM {quoted(*place)}")
            yield from ("table", name, [column[0] for column in cursor.description])
            yield from item_parts(_fetched(cursor))
        except Exception as error:  # such as a view of a dropped table
            yield Unreadable(error)
    # A second cursor sees neither temporary tables nor registered frames.
    if database_of(connection) == "duckdb" and not would_lose_result(connection):
        listing = "SELECT table_name FROM information_schema.tables WHERE table_catalog = 'temp'"
        for (name,) in sorted(connection.sql(listing).fetchall()):
            yield name
            yield from _duckdb_query(connection.sql(f"FROM {quoted('temp', 'main', name)}"))


def _dask_table(table: Any) -> Parts:
    for partition in table.partitions:
        yield from _pandas_parts(partition.compute())


def _xarray_parts(data: Any) -> Parts:
    yield data.attrs
    if is_a(data, "xarray", "Variable"):
        yield data.dims
        yield from _sliced_parts(data)
    elif is_a(data, "xarray", "DataArray"):
        yield from (data.name, data.variable, dict(data.coords.variables))
    else:
        yield from (set(data.coords), dict(data.variables))


def _figure_parts(figure: Any) -> Parts:
    """Yield what is plotted and the words around it. Pixels and layout vary with the fonts."""
    numpy = sys.modules["numpy"]

    def rounded(values: Any) -> Any:  # the last digits of a fit differ between machines
        return numpy.ma.filled(numpy.ma.asarray(values, "f8"), numpy.nan).astype("f4")

    yield [text.get_text() for text in figure.texts]
    yield [rounded(image.get_array()) for image in figure.images]
    for axes in figure.axes:
        if axes.get_label() == "<colorbar>":
            continue
        legend = axes.get_legend()
        texts = [axes.title, axes.xaxis.label, axes.yaxis.label, *axes.texts]
        texts += legend.get_texts() if legend else []
        texts += [cell.get_text() for table in axes.tables for cell in table.get_celld().values()]
        yield [text.get_text() for text in texts]
        for axis in (axes.xaxis, axes.yaxis):
            # Ticks that were placed automatically follow from the data and the figure's size.
            if type(axis.get_major_locator()).__name__ in ("FixedLocator", "StrCategoryLocator"):
                yield axis.get_major_formatter().format_ticks(axis.get_majorticklocs())
        yield [rounded(getattr(line, "get_data_3d", line.get_xydata)()) for line in axes.lines]
        yield [rounded(image.get_array()) for image in axes.images]
        for patch in axes.patches:
            if type(patch).__name__ != "FancyArrowPatch":  # its outline is in pixels
                yield rounded(patch.get_patch_transform().transform(patch.get_path().vertices))
        for group in axes.collections:
            yield rounded(getattr(group, "_offsets3d", group.get_offsets()))
            yield None if group.get_array() is None else rounded(group.get_array())
            if hasattr(group, "get_coordinates"):
                yield rounded(group.get_coordinates())
            else:
                yield [rounded(path.vertices) for path in group.get_paths()]


_READERS: list[tuple[str, str, Callable[[Any], Iterable[object]]]] = [
    ("numpy", "ndarray generic", _numpy_parts),
    ("numpy", "dtype", lambda dtype: ["dtype", str(dtype)]),
    ("numpy.lib.npyio", "NpzFile", lambda archive: [dict(archive)]),
    ("pandas", "DataFrame Series", _pandas_parts),
    ("pandas", "Index", _pandas_index),
    ("pandas.api.extensions", "ExtensionArray", _pandas_array),
    ("pandas.core.groupby", "GroupBy", _pandas_groups),
    ("polars", "DataFrame", lambda table: ["table", *table.get_columns()]),
    ("polars", "Series", _polars_column),
    ("polars", "LazyFrame", _polars_query),
    ("pyarrow", "Table RecordBatch", _arrow_table),
    ("pyarrow", "Array ChunkedArray", _arrow_cells),
    ("pyarrow.dataset", "Dataset", lambda dataset: dataset.to_batches()),
    ("duckdb", "DuckDBPyRelation", _duckdb_query),
    ("scipy.sparse", "spmatrix sparray", _sparse_parts),
    # The pickles of these two hold addresses and memory that was never filled.
    ("scipy.spatial", "cKDTree", lambda tree: [tree.data, tree.boxsize]),
    ("scipy.interpolate", "UnivariateSpline", lambda f: [f.get_knots(), f.get_coeffs(), f.ext]),
    ("dask.dataframe", "DataFrame Series", _dask_table),
    ("dask.array", "Array", _sliced_parts),
    ("xarray", "Dataset DataArray Variable", _xarray_parts),
    ("matplotlib.figure", "Figure", _figure_parts),
    ("matplotlib.artist", "Artist", lambda artist: [artist.figure]),
]
