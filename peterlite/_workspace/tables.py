"""Descriptions of arrays, frames and databases, from their shape and first rows alone."""

from __future__ import annotations

import csv
import io
import sys
from collections.abc import Sequence
from typing import Any

from .._system.secrets import redact_cell
from .brief import brief, cut, listed
from .libraries import database_of, database_tables, is_a, is_array, query, quoted

_COLUMNS, _ROWS, _VALUES = 60, 3, 10
_COUNTED_ROWS, _WRITTEN_CELLS = 100_000, 100_000


def describe_data(obj: Any, room: int) -> str | None:
    """Describe an array, table or database by its shape and first rows; None for others."""
    if library := database_of(obj):
        names = database_tables(obj)
        tables = (f"{name}({_table_columns(obj, place)})" for name, place in names)
        return f"{library} connection; tables: {listed(tables, len(names), room - 30) or 'none'}"
    if is_a(obj, "sqlalchemy", "Engine"):
        return _engine(obj, room)
    is_table = is_a(obj, "pandas", "DataFrame") or is_a(obj, "polars", "DataFrame")
    text = outline_data(obj, room)
    if text is None:
        return None
    if is_table:
        text += _missing(obj, min(room // 5, room - len(text)))
    if is_a(obj, "pandas", "DataFrame"):
        labelled = not is_a(obj.index, "pandas", "RangeIndex")
        heading = "first rows, each after its index label" if labelled else "first rows"
        rows = list(_corner(obj).itertuples(index=labelled, name=None))
        columns = [obj.index.name] if labelled else []
        return _with_rows(text, [*columns, *obj.columns[:_COLUMNS]], rows, room, heading)
    if is_a(obj, "polars", "DataFrame"):
        # A list cell can be of any length, and only a cell read alone stays a view.
        rows = list(zip(*map(_polars_cells, _corner(obj).get_columns()), strict=True))
        return _with_rows(text, obj.columns, rows, room, "first rows")
    if is_array(obj):
        values, total = [_cell(value) for value in obj.flat[:_VALUES]], obj.size
    elif is_a(obj, "pandas", "Series"):
        head = obj.iloc[:_VALUES]
        labelled = not is_a(head.index, "pandas", "RangeIndex")
        values = [redact_cell(obj.name, _cell(value)) for value in head]
        if labelled:
            values = [f"{_cell(k)}: {v}" for k, v in zip(head.index, values, strict=True)]
        total = len(obj)
    elif is_a(obj, "polars", "Series"):
        values = [redact_cell(obj.name, _cell(value)) for value in _polars_cells(obj[:_VALUES])]
        total = len(obj)
    elif is_a(obj, "pandas", "Index"):
        values, total = [redact_cell(obj.name, _cell(v)) for v in obj[:_VALUES]], len(obj)
    else:
        return text
    return f"{text}: {listed(values, total, room - len(text) - 2)}"


def outline_data(obj: Any, room: int) -> str | None:
    """Return the shape, columns and types of an array or table; None for others."""
    for library in ("pandas", "polars"):
        if is_a(obj, library, "DataFrame"):
            text = f"{library} DataFrame, {obj.shape[0]:,} rows x {obj.shape[1]:,} columns"
            corner = _corner(obj)
            if library == "pandas" and not is_a(obj.index, "pandas", "RangeIndex"):
                text += f", index {brief(list(obj.index.names), 60)} ({obj.index.dtype})"
            pairs = zip(corner.columns, corner.dtypes, strict=True)
            columns = (f"{brief(name, 60)} {cut(str(dtype), 50)}" for name, dtype in pairs)
            return f"{text}: {listed(columns, obj.shape[1], room - len(text) - 2)}"
        if is_a(obj, library, "Series", "Index"):
            name = f" {brief(obj.name, 60)}" if obj.name not in (None, "") else ""
            return f"{library} {type(obj).__name__}{name}, {len(obj):,} x {obj.dtype}"
    if is_a(obj, "polars", "LazyFrame"):
        schema = obj.collect_schema()
        typed = (f"{brief(name, 60)} {cut(str(dtype), 50)}" for name, dtype in schema.items())
        return f"polars LazyFrame, not collected: {listed(typed, len(schema), room - 35)}"
    if is_array(obj):
        return f"numpy {type(obj).__name__}, shape {obj.shape}, {obj.dtype}"
    return None


def _missing(frame: Any, room: int) -> str:
    """Count each column's missing values: in a long pandas frame, those of its first rows."""
    scope = ""
    if is_a(frame, "polars", "DataFrame"):
        counts = frame.null_count().row(0) if frame.width else ()
    else:
        counts = frame.iloc[:_COUNTED_ROWS, :_COLUMNS].isna().sum().tolist()
        if len(frame) > _COUNTED_ROWS:
            scope = f" in the first {_COUNTED_ROWS:,} rows"
    pairs = zip(frame.columns, counts, strict=False)
    found = [f"{brief(name, 60)} {count:,}" for name, count in pairs if count]
    if not found or room < 40:
        return ""
    return f"\nmissing{scope}: {listed(found, len(found), room - len(scope) - 10)}"


def _engine(engine: Any, room: int) -> str:
    """List the tables of a SQLAlchemy engine, but not its URL, which can hold a password."""
    text = f"sqlalchemy Engine ({engine.dialect.name})"
    try:
        inspector = sys.modules["sqlalchemy"].inspect(engine)
        names = [*inspector.get_table_names(), *inspector.get_view_names()]

        def table(name: str) -> str:
            columns = [f"{one['name']} {one['type']}" for one in inspector.get_columns(name)]
            return f"{name}({listed(columns, len(columns), 250)})"

        return f"{text}; tables: {listed(map(table, names), len(names), room - 50) or 'none'}"
    except Exception as error:
        return f"{text}; listing its tables raised {type(error).__name__}"


def in_full(obj: Any) -> str | None:
    """Write a table of up to 100,000 cells as CSV, since its repr leaves out rows and text."""
    if is_a(obj, "pandas", "DataFrame", "Series") and obj.size <= _WRITTEN_CELLS:
        has_labels = not is_a(obj.index, "pandas", "RangeIndex")
        return str(obj.to_csv(index=has_labels, lineterminator="\n"))
    if is_a(obj, "polars", "Series"):
        obj = obj.to_frame()
    if is_a(obj, "polars", "DataFrame") and obj.height * obj.width <= _WRITTEN_CELLS:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([obj.columns, *obj.iter_rows()])
        return text.getvalue()
    if is_array(obj) and obj.size <= _WRITTEN_CELLS:
        return str(obj.tolist())
    return None


def _corner(frame: Any) -> Any:
    if is_a(frame, "pandas", "DataFrame"):
        return frame.iloc[:_ROWS, :_COLUMNS]
    return frame.head(_ROWS)[:, :_COLUMNS]


def _polars_cells(column: Any) -> list[Any]:
    return [column[row] for row in range(len(column))]


def _with_rows(
    text: str, columns: Sequence[Any], rows: Sequence[Sequence[Any]], room: int, heading: str
) -> str:
    """Add rows to a description while there is room."""
    heading = f"\n{heading}:"
    for row in rows:
        line = f"{heading}\n  {', '.join(map(redact_cell, columns, map(_cell, row)))}"
        if len(text) + len(line) > room:
            break
        text, heading = text + line, ""
    return text


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}" if value % 1 else repr(float(value))
    return str(value) if hasattr(value, "isoformat") else brief(value, 30)


def _table_columns(connection: Any, place: tuple[str, ...]) -> str:
    try:
        if database_of(connection) == "sqlite3":
            listing = "PRAGMA {}.table_info({})".format(*map(quoted, place))
            rows = [row[1:] for row in query(connection, listing).fetchall()]
        else:
            rows = query(connection, f"DESCRIBE {quoted(*place)}").fetchall()
    except Exception:  # such as a view of a dropped table
        return "unreadable"
    return listed((f"{row[0]} {row[1]}".strip() for row in rows), len(rows), 250)
