"""Find the secrets that objects and databases hold under telling names, to hide any print."""

from __future__ import annotations

import contextlib
import os
import re
import reprlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from .._system import audit, secrets
from .._system.secret_shapes import name_kind
from . import tables
from .connections import database_of, database_tables, query, quoted
from .introspection import attributes, is_a, is_library, module_of, reachable
from .reads import quoted_texts

_SEARCHED = 200  # objects in the variables, and items in each
_START = 4  # characters, by which the cells of a long column are sifted


def notice_secrets(variables: Mapping[str, Any], text: str) -> None:
    """Have each secret hidden that these variables hold and `text` shows."""
    for holder in _holders(variables):
        with contextlib.suppress(Exception):  # an object of any class can fail to be read
            for name, value in _members(holder):
                if isinstance(name, str) and name_kind(name):
                    _notice(name, value, text)


def notice_fetched(variables: Mapping[str, Any], code: str, text: str) -> None:
    """Have each secret hidden that code has fetched from a database, whose rows have no headings.

    The rows are in `text`, or in the variables, for a later step to print.
    """
    sources = [obj for obj in _holders(variables) if hasattr(type(obj), "execute")]
    paths = _files_named(variables, code) if re.search("connect|engine", code) else []
    if not (sources or paths):
        return
    start = reprlib.Repr()
    start.maxlevel = 2
    start.maxlist = start.maxtuple = start.maxdict = start.maxstring = _SEARCHED
    rows = [obj for obj in variables.values() if type(obj) in (list, tuple, dict, str)]
    text = "\n".join([text, *map(start.repr, rows)])
    with audit.watching(None):
        for source in sources:
            with contextlib.suppress(Exception):  # it may be closed, or belong to another thread
                _notice_in_source(source, text)
        for path in paths:
            with contextlib.suppress(Exception), contextlib.closing(_opened(path, code)) as own:
                _notice_in_source(own, text)


def _files_named(variables: Mapping[str, Any], code: str) -> list[str]:
    held = (str(obj) for obj in variables.values() if isinstance(obj, str | Path))
    texts = {re.sub(r"^sqlite:///|^file:|\?.*", "", t[:500]) for t in (*quoted_texts(code), *held)}
    return [os.path.abspath(text) for text in texts if os.path.isfile(text)]


def _opened(path: str, code: str) -> Any:
    """Open a file for reading, as a database of the library that the code uses."""
    if "duckdb.connect" in code:
        offline = {"autoinstall_known_extensions": False}
        return sys.modules["duckdb"].connect(path, read_only=True, config=offline)
    return sys.modules["sqlite3"].connect(f"{Path(path).as_uri()}?mode=ro", uri=True, timeout=0)


def _notice_in_source(source: Any, text: str) -> None:
    """Search the secret columns of SQLite or DuckDB, or go by the headings of another's cursor."""
    connection = source.connection if is_a(source, "sqlite3", "Cursor") else source
    if not database_of(connection):
        from .._system.secret_places import in_rows

        names = [column[0] for column in source.description]
        for row in islice(re.finditer(r"(?m)(?:^|\[)(?=\()", text), _SEARCHED):
            for cell in in_rows(text, row.end(), names):
                secrets.notice(cell.name, [text[cell.start : cell.end]], in_column=True)
        return
    for table in (quoted(*place) for _, place in database_tables(connection)):
        with contextlib.suppress(Exception):  # such as a view of a table that is gone
            columns = query(connection, f"SELECT * FROM {table} LIMIT 0").description
            for name in filter(name_kind, (column[0] for column in columns)):
                found = query(connection, f"SELECT {quoted(name)} FROM {table}").fetchall()
                _notice_cells(name, (cell for (cell,) in found), text)


def _notice(name: str, value: Any, text: str) -> None:
    if isinstance(value, bytes):
        value = value.decode("utf-8", "replace")
    if isinstance(value, str):
        if value in text:
            secrets.notice(name, [value])
    elif tables.is_series(value) or isinstance(value, list | tuple):
        _notice_cells(name, value if isinstance(value, list | tuple) else value.to_list(), text)


def _notice_cells(name: str, cells: Iterable[Any], text: str) -> None:
    starts = {text[place : place + _START] for place in range(len(text))}
    shown = [c for c in cells if isinstance(c, str) and c[:_START] in starts and c in text]
    secrets.notice(name, shown, in_column=True)


def _holders(variables: Mapping[str, Any]) -> Iterator[Any]:
    return islice(reachable([variables], _parts), _SEARCHED)


def _members(obj: Any) -> Iterator[tuple[Any, Any]]:
    """Yield what an object holds by name: its items, columns or attributes."""
    if isinstance(obj, dict):
        yield from islice(obj.items(), _SEARCHED)
    elif tables.is_frame(obj):
        yield from ((name, obj[name]) for name in obj.columns if name_kind(str(name)))
    elif tables.is_series(obj):
        yield obj.name, obj
    elif not (callable(obj) or is_library(module_of(type(obj)))):
        yield from attributes(obj).items()


def _parts(obj: Any) -> list[Any]:
    parts = obj[:_SEARCHED] if isinstance(obj, list | tuple) else (v for _, v in _members(obj))
    return [part for part in parts if not isinstance(part, str | bytes | int | float | None)]
