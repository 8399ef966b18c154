"""Find the secrets that objects, files and databases hold under telling names.

Code can print a value without its name, as a database's row does. Redaction then knows it by value.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from .._system import audit, secrets
from .._system.secret_shapes import is_secret, name_kind
from . import tables
from .connections import database_of, database_tables, query, quoted
from .introspection import attributes, is_a, is_library, module_of, reachable

_SEARCHED = 200  # objects in the variables, and items or rows in each
_START = 4  # characters, by which the cells of a long column are sifted
_DELIMITED = (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat")
_DATABASES = (".db", ".db3", ".sqlite", ".sqlite3", ".duckdb", ".ddb")
_FILE_NAME = re.compile(r"""['"\n]|sqlite:///|file:|\?""")


class _SecretColumn(NamedTuple):
    """The cells of a column with a secret's name, less those that are ordinary data beside it."""

    name: str
    cells: Collection[str]


class HeldSecrets:
    """Keeps the secret columns of the files and databases that one conversation's code has used."""

    def __init__(self) -> None:
        self.paths: set[str] = set()  # the files that the running step has read
        self._columns: dict[object, list[_SecretColumn]] = {}  # by file, or connection and table
        self._stamps: dict[str, object] = {}

    def after_step(self, variables: Mapping[str, Any], code: str, shown: str) -> None:
        """Have each secret hidden that a step's output shows. Its code reaches these variables."""
        paths, self.paths = self.paths, set()
        if "(" in code:  # it takes a call to fetch rows
            with audit.unobserved():
                self._search_sources(variables, code, paths)
        if shown:
            _notice_columns([one for found in self._columns.values() for one in found], shown)
            notice_secrets(variables, shown)

    def _search_sources(self, variables: Mapping[str, Any], code: str, paths: set[str]) -> None:
        texts = [
            code,
            *(str(obj)[:500] for obj in variables.values() if isinstance(obj, str | Path)),
        ]
        for obj in _holders(variables):
            with contextlib.suppress(Exception):  # it may be closed, or belong to another thread
                if is_a(obj, "sqlalchemy", "Engine", "Connection"):
                    texts.append(obj.engine.url.database or "")
                connection = obj.connection if is_a(obj, "sqlite3", "Cursor") else obj
                if database_of(connection):
                    self._search_database(connection, id(connection), "\n".join(texts))
        # Native code and commands read the files that they are told of, unseen.
        names = _FILE_NAME.split("\n".join(texts))
        for path in {*paths, *names, *(word for name in names for word in name.split())}:
            if path.lower().endswith(_DELIMITED + _DATABASES) and os.path.isfile(path):
                with contextlib.suppress(Exception):  # it may be of another format, or locked
                    self._search_file(os.path.abspath(path), code)

    def _search_file(self, path: str, code: str) -> None:
        found = os.stat(path)
        is_known = self._stamps.get(path) == (stamp := (found.st_size, found.st_mtime_ns))
        self._stamps[path] = stamp
        if path.lower().endswith(_DATABASES):
            with contextlib.closing(_connect(path, code)) as own:
                self._search_database(own, path, code)
        elif not is_known:
            self._columns[path] = _columns_in_file(path)

    def _search_database(self, connection: Any, key: object, code: str) -> None:
        """Read each table's secret columns at first sight, and again when code names the table."""
        for _, place in database_tables(connection):
            if (key, place) not in self._columns or place[-1].lower() in code.lower():
                self._columns[key, place] = []
                with contextlib.suppress(Exception):  # such as a view of a table that is gone
                    self._columns[key, place] = _columns_in_table(connection, quoted(*place))


def notice_secrets(variables: Mapping[str, Any], text: str) -> None:
    """Have each secret hidden that these variables hold and `text` shows."""
    for holder in _holders(variables):
        with contextlib.suppress(Exception):  # an object of any class can fail to be read
            _notice_columns(_columns_in_object(holder), text)
            for name, value in _members(holder):
                if isinstance(name, str) and name_kind(name):
                    _notice_value(name, value, text)


def _notice_value(name: str, value: Any, text: str) -> None:
    if isinstance(value, bytes):
        value = value.decode("utf-8", "replace")
    if isinstance(value, str) and value in text:
        secrets.notice(name, value)
    elif isinstance(value, list | tuple) or tables.is_series(value):
        _notice_columns(_secret_columns([name], lambda: zip(value)), text)


def _notice_columns(columns: list[_SecretColumn], text: str) -> None:
    starts = {text[place : place + _START] for place in range(len(text) if columns else 0)}
    for name, cells in columns:
        secrets.notice_cells(name, [c for c in cells if c[:_START] in starts and c in text], text)


def _secret_columns(
    names: Sequence[Any],
    rows: Callable[[], Iterable[Sequence[Any]]],
    column: Callable[[int], Iterable[Any]] | None = None,
) -> list[_SecretColumn]:
    """Return the columns whose name and first rows mark them as secret. Only they are read whole.

    `column` reads one by its position, if that is quicker than reading the `rows`.
    """
    suspects = [at for at, name in enumerate(names) if isinstance(name, str) and name_kind(name)]
    first = list(islice(rows(), _SEARCHED)) if suspects else []
    beside = (cell for row in first for at, cell in enumerate(row) if at not in suspects)
    ordinary = {cell for cell in (*names, *beside) if isinstance(cell, str) and cell.isalpha()}
    found = []
    for at in suspects:
        texts = [row[at] for row in first if len(row) > at and isinstance(row[at], str)]
        if any(is_secret(names[at], text, in_column=True) for text in texts):
            cells = column(at) if column else (row[at] for row in rows() if len(row) > at)
            secret = {cell for cell in cells if isinstance(cell, str)}
            found.append(_SecretColumn(names[at], secret - ordinary))
    return found


def _columns_in_object(obj: Any) -> list[_SecretColumn]:
    """Find the secret columns of a frame, a series, or a list of rows below their headings."""
    if tables.is_series(obj):
        return _secret_columns([obj.name], lambda: zip(obj))
    if tables.is_frame(obj):
        names = list(obj.columns)
        first = functools.partial(tables.rows, obj.head(_SEARCHED))
        return _secret_columns(names, first, lambda at: tables.columns(obj)[at].to_list())
    is_listed = type(obj) is list and obj and all(type(row) is list for row in obj[:_SEARCHED])
    if is_listed and len(set(map(len, obj[:_SEARCHED]))) == 1:
        return _secret_columns(obj[0], lambda: islice(obj, 1, None))
    return []


def _columns_in_table(connection: Any, table: str) -> list[_SecretColumn]:
    def select(what: str, limit: str = "") -> Any:
        return query(connection, f"SELECT {what} FROM {table} {limit}")

    names = [column[0] for column in select("*", "LIMIT 0").description]
    return _secret_columns(
        names,
        lambda: select("*", f"LIMIT {_SEARCHED}").fetchall(),
        lambda at: (cell for (cell,) in select(quoted(names[at])).fetchall()),
    )


def _columns_in_file(path: str) -> list[_SecretColumn]:
    import csv

    def lines() -> Iterator[str]:
        with open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
            yield from iter(lambda: file.readline(1 << 20), "")

    header = next(filter(str.strip, lines()), "")
    delimiter = max(",;\t|", key=header.count)

    def rows() -> Iterator[list[str]]:
        return filter(None, csv.reader(lines(), delimiter=delimiter, skipinitialspace=True))

    names = [name.strip() for name in next(rows(), [])]
    is_header = all(len(name.split()) <= 3 for name in names)
    return _secret_columns(names, lambda: islice(rows(), 1, None)) if is_header else []


def _connect(path: str, code: str) -> Any:
    """Open a file for reading, as a database of the library that the code uses."""
    if "duckdb" in code or path.endswith((".duckdb", ".ddb")):
        offline = {"autoinstall_known_extensions": False}
        return sys.modules["duckdb"].connect(path, read_only=True, config=offline)
    # A reader that may not write would leave an empty log behind.
    options = "mode=ro" if os.path.exists(f"{path}-wal") else "mode=ro&immutable=1"
    return sys.modules["sqlite3"].connect(f"{Path(path).as_uri()}?{options}", uri=True, timeout=0)


def _holders(variables: Mapping[str, Any]) -> Iterator[Any]:
    return islice(reachable([variables], _parts), _SEARCHED)


def _members(obj: Any) -> Iterator[tuple[Any, Any]]:
    """Yield what an object holds by name: its items, fields or attributes."""
    if isinstance(obj, dict):
        yield from islice(obj.items(), _SEARCHED)
    elif is_a(obj, "sqlalchemy", "Row"):
        yield from obj._asdict().items()
    elif not (callable(obj) or is_library(module_of(type(obj)))):
        yield from attributes(obj).items()


def _parts(obj: Any) -> list[Any]:
    parts = obj[:_SEARCHED] if isinstance(obj, list | tuple) else (v for _, v in _members(obj))
    return [part for part in parts if not isinstance(part, str | bytes | int | float | None)]
