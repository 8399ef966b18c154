"""Find the secrets that objects, files and databases hold under telling names.

Code can print a value without its name, as a database's row does. Redaction then knows it by value.
"""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from itertools import dropwhile, islice
from pathlib import Path
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from .._core.errors import UsageError
from .._core.risk import effects_of
from .._system import audit, patches, secrets
from .._system.places import home
from .._system.secret_shapes import (
    always_holds_secret,
    is_distinctive,
    is_placeholder,
    is_secret,
    is_strong,
    name_kind,
)
from . import tables
from .connections import database_of, database_tables, query, quoted
from .introspection import attributes, globals_of, is_a, is_array, is_library, module_of, reachable
from .reads import quoted_texts

if TYPE_CHECKING:
    from .secret_cells import CellIndex

_SEARCHED = 200  # objects in the variables, and items or rows in each
_TRIES, _FRAME_TRIES = 200, 3  # searches of what one line loads, which find nothing new
_BATCH = 1000  # fetched rows that are kept until they are searched
_FOLDERS = 10_000  # below the one that a program searches
_NOT_DATA = (".git", ".venv", "node_modules", "site-packages")
_TITLE_LINES = 10  # at the top of a delimited file, among which its header is looked for
_SHORTEST_TOKEN = 16  # characters of a secret in a column that otherwise holds words
_MOST_STATES, _MOST_TOKENS = 20, 20_000  # different values at the top of such a column, and below
_START = 4  # characters, by which the cells of a long column are sifted
_LOGIN = re.compile(r"[\w+:]{1,40}://(?P<login>(?P<user>[^\s/:@]*):(?P<password>[^\s/]{1,200}))@")
_SPLITS_LOGIN = re.compile(r"""(?:split|partition)\(["'][:@]""")  # its pieces may be printed
_LABEL = re.compile(r"[A-Za-z]{0,15}|[A-Za-z]*_[A-Za-z_]*|\[\w+\]")  # such as a column's name
_SELECTED = re.compile(r"(?is)\bselect\s(.{1,1000}?)\sfrom\s")
_ERROR = re.compile(r"(?:Caused by )?[\w.]*(?:Error|Exception)\b")
_LEAVES = (str, bytes, int, float, type(None), date, timedelta)
_DELIMITED = (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".gz")
_SQLITE = (".db", ".db3", ".sqlite", ".sqlite3")


class _SecretColumn(NamedTuple):
    """The cells of a column with a secret's name, less those that are ordinary data beside it."""

    name: str
    cells: Collection[str]
    is_single: bool = False  # it is one value under that name, and not part of a table
    user: str = ""  # whose password it is, if known


class HeldSecrets:
    """Learns the secrets in the data that one conversation uses, to notice them in its texts."""

    def __init__(self) -> None:
        self._cells: CellIndex | None = None  # those that are unlike any word or number
        self._others: dict[tuple[str, bool, str], set[str]] = {}  # by the column's other fields
        # The files that the running step has opened, each with its database library or "".
        self._opened: dict[str, str] = {}
        self._programs: list[tuple[Any, str]] = []  # the command and folder of each that it ran
        self._tables: set[object] = set()  # those that have been seen, each with its database
        self._stamps: dict[object, object] = {}  # of each file or table that this prompt searched
        self._fetched: dict[tuple[str, ...], list[Any]] = {}  # rows not yet searched, by headings
        self._ordinary: set[tuple[str, ...]] = set()  # this step's results without a secret column
        self._empty_searches: Counter[object] = Counter()  # of what this step loaded

    def learn(self, variables: Mapping[str, Any]) -> None:
        """Learn the secrets that these variables hold."""
        if variables:
            with audit.unobserved():
                self._keep(_secrets_in(variables))

    def begin(self) -> None:
        """Start a prompt, before which the user may have changed any table."""
        self._stamps = {}

    def observe(self, kind: str, target: Any) -> None:
        """Note a file that code is about to read, as `_system/audit.py` reports it."""
        if kind == "read":
            self._opened.setdefault(target, "")
        elif kind == "open_database":
            library, path = target
            self._opened[path] = library
        elif kind in ("process", "admitted") and target not in self._programs[-1:]:
            self._programs.append(target)

    def wants(self, names: Sequence[str]) -> bool:
        """Tell whether a query's result may have a secret column."""
        return tuple(names) not in self._ordinary and any(map(_is_suspect, names))

    def take_row(self, names: Sequence[str], row: Sequence[Any]) -> bool:
        """Keep the secrets in a row that code has fetched, and tell whether to pass on more."""
        waiting = self._fetched.setdefault(tuple(names), [])
        waiting.append(row)
        if len(waiting) <= _BATCH:
            return True
        self._search_fetched()
        return self.wants(names)

    def take_object(self, obj: Any, line: int) -> None:
        """Keep the secrets in what running code has loaded. A loop that finds none is given up."""
        is_frame = tables.is_frame(obj)
        kind = (line, *obj.columns) if is_frame else line
        if self._empty_searches[kind] < (_FRAME_TRIES if is_frame else _TRIES):
            known = self._count()
            self.learn({"": obj})
            if self._count() == known:
                self._empty_searches[kind] += 1

    def after_step(self, variables: Mapping[str, Any], code: str, printed: str) -> None:
        """Learn the secrets of the files, databases and programs that this code has used."""
        opened, self._opened = self._opened, {}
        programs, self._programs = self._programs, []
        self._search_fetched()
        self._empty_searches.clear()
        self._ordinary.clear()
        if "(" in code:  # it takes a call to fetch rows
            with audit.unobserved():
                for command, folder in programs:
                    opened = _within_reach_of(command, folder) | opened
                    for selected in _SELECTED.findall(str(command)):  # `psql -t` prints no header
                        self._keep(_columns_selected(selected, printed))
                self._search_sources(variables, code, opened)

    def notice(self, text: str, code: str = "") -> None:
        """Mark for redaction the learned secrets that `text` shows. `code` is what printed it."""
        self.notice_distinctive(text)
        others = (_SecretColumn(key[0], cells, *key[1:]) for key, cells in self._others.items())
        _notice_columns(list(others), text, code)

    def notice_distinctive(self, text: str) -> None:
        """Mark those secrets in `text` that cannot be ordinary words, quickly for any number."""
        shown = defaultdict(list)
        if self._cells:
            for name, cell in self._cells.find(text):
                shown[name].append(cell)
        for name, cells in shown.items():
            secrets.notice_cells(name, cells, text)

    def _count(self) -> int:
        return sum(map(len, [self._cells.names if self._cells else (), *self._others.values()]))

    def _search_fetched(self) -> None:
        fetched, self._fetched = self._fetched, {}
        for names, rows in fetched.items():
            with contextlib.suppress(Exception):  # a row factory can make anything
                found = _secret_columns(names, rows.__iter__)
                self._keep(found)
                if not found and len(rows) > _BATCH:
                    self._ordinary.add(names)

    def _keep(self, columns: Iterable[_SecretColumn]) -> None:
        for name, cells, is_single, user in columns:
            from .secret_cells import CellIndex

            self._cells = index = self._cells or CellIndex()
            new = {cell for cell in cells if cell not in index.names}
            distinctive = set(filter(is_distinctive, new))
            index.add(name, distinctive)
            # Under some names, a value counts alone that would not in a column.
            others = cells if is_single else new - distinctive
            if others:
                self._others.setdefault((name, is_single, user), set()).update(others)

    def _search_sources(
        self, variables: Mapping[str, Any], code: str, opened: dict[str, str]
    ) -> None:
        held = (str(obj)[:500] for obj in variables.values() if isinstance(obj, str | Path))
        text = "\n".join([code, *held])
        # Native code and commands read the files that they are told of, unseen.
        named = dict.fromkeys([*quoted_texts(text), *re.split(r"""[\s'"]""", text)], "")
        for pattern in [word for word in named if "*" in word and word.endswith(_DELIMITED)]:
            named |= dict.fromkeys(islice(glob.iglob(pattern), _SEARCHED), "")
        for obj in _holders(variables):
            with contextlib.suppress(Exception):  # it may be closed, or belong to another thread
                if is_a(obj, "sqlalchemy", "Engine", "Connection") and obj.dialect.name == "sqlite":
                    named[obj.engine.url.database or ""] = "sqlite3"
                elif database_of(connection := _connection_of(obj)):
                    self._search_database(connection, id(connection), text)
        for path in opened:
            secrets.notice_file(path)
        for path, library in (named | opened).items():
            if (library or path.lower().endswith(_DELIMITED)) and os.path.isfile(path):
                with contextlib.suppress(Exception):  # it may be of another format, or locked
                    self._search_file(os.path.abspath(path), library, text)

    def _search_file(self, path: str, library: str, code: str) -> None:
        if library:
            with contextlib.closing(_connect(library, path)) as own:
                self._search_database(own, path, code)
        elif self._has_changed(path, os.stat(path).st_mtime_ns):
            self._keep(_columns_in_file(path))

    def _search_database(self, connection: Any, database: object, code: str) -> None:
        """Search each table at first sight, and again if code names it and it may have changed."""
        for _, place in database_tables(connection, with_views=False):
            key, table = (database, place), quoted(*place)
            is_named = place[-1].lower() in code.lower()
            if key in self._tables and not is_named:
                continue
            self._tables.add(key)
            with contextlib.suppress(Exception):  # such as a virtual table without its module
                select = functools.partial(_select, connection, table)
                names = [column[0] for column in select("*", "LIMIT 0").description]
                is_suspect = any(map(_is_suspect, names))
                if is_suspect and self._has_changed(key, select("count(*)").fetchall()):
                    self._keep(_columns_in_table(names, select))

    def _has_changed(self, key: object, stamp: object) -> bool:
        before, self._stamps[key] = self._stamps.get(key), stamp
        return before != stamp


def notice_secrets(variables: Mapping[str, Any], text: str) -> None:
    """Mark for redaction each secret that these variables hold and `text` shows."""
    _notice_columns(list(_secrets_in(variables)), text)


def refuse_secret_column(inputs: Any) -> None:
    """Raise if each of a model's inputs would be a secret, cut off from the name that shows it."""
    if not (tables.is_series(inputs) and _is_suspect(inputs.name)):
        return
    texts = [cell for cell in inputs.head(_SEARCHED).to_list() if isinstance(cell, str)]
    words = (text for text in texts if " " not in text.strip())
    if 2 * sum(is_secret(inputs.name, word, in_column=True) for word in words) > len(texts):
        raise UsageError(
            f"The column {inputs.name!r} seems to hold secrets, and each would be sent to the "
            "model. Nothing was sent. If you mean to send them, pass column.to_list()."
        )


def _notice_columns(columns: list[_SecretColumn], text: str, code: str = "") -> None:
    if not columns:
        return
    starts = {text[place : place + _START] for place in range(len(text))}
    for name, cells, is_single, user in columns:
        shown = [cell for cell in cells if cell[:_START] in starts and cell in text]
        if not is_single:
            secrets.notice_cells(name, shown, text)
            continue
        for value in shown:
            secrets.notice(name, value)
            if not is_distinctive(value):
                secrets.notice_cells(name, [value], _lines_about(name, user, text, code))


def _lines_about(name: str, user: str, text: str, code: str) -> str:
    """Return the lines in which a plain word is likely to be the secret of this name."""
    is_printed = re.search(rf"""\bprint\b.*(?:[\[(]["']|[.,({{ ]){re.escape(name)}\b""", code)
    if is_printed or ".values()" in code:
        return text
    is_used = re.search(rf"\b{re.escape(name)}\b", code)  # so an error may quote it
    cues = [name, "//"] if _SPLITS_LOGIN.search(code) else [name]
    login = re.compile(rf"\b{re.escape(user)}\b")
    return "\n".join(
        line
        for line in text.splitlines()
        if any(cue in line for cue in cues)
        or (user and login.search(line))
        or (is_used and _ERROR.match(line))
    )


def _secrets_in(variables: Mapping[str, Any]) -> Iterator[_SecretColumn]:
    for holder in _holders(variables):
        with contextlib.suppress(Exception):  # an object of any class can fail to be read
            yield from _columns_in_object(holder)
            for name, value in _members(holder):
                if isinstance(name, str) and name_kind(name):
                    yield from _columns_in_value(name, value)
                if isinstance(value, str):
                    yield from _password_in(value)


def _password_in(address: str) -> Iterator[_SecretColumn]:
    """Find a URL's password. One as in postgres://postgres:postgres@ is hidden only in place."""
    if not (found := _LOGIN.match(address)):
        return
    password = found["password"]
    if not password.isalpha():
        yield _SecretColumn("password", [password])
    elif address.count(password) == 1:
        yield _SecretColumn("password", [password], is_single=True, user=found["user"])
        yield _SecretColumn("password", [found["login"]])


def _columns_in_value(name: str, value: Any) -> list[_SecretColumn]:
    """Find the secrets in what an object holds under a secret's name."""
    if isinstance(value, bytes):
        value = value.decode("utf-8", "replace")
    if isinstance(value, str):
        return [_SecretColumn(name, [value], is_single=True)] if is_secret(name, value) else []
    if isinstance(value, list | tuple) and len(value) == 2 and re.search("(?i)auth|cred", name):
        return _columns_in_value(name, value[1])  # a user and a password
    if isinstance(value, dict) and name.lower().endswith(("passwords", "keys", "tokens")):
        return _secret_columns([name], lambda: zip(value.values()))
    if isinstance(value, list | tuple) or tables.is_series(value) or is_array(value):
        return _secret_columns([name], lambda: zip(value))
    return []


def _secret_columns(
    names: Sequence[Any],
    rows: Callable[[], Iterable[Sequence[Any]]],
    column: Callable[[int], Iterable[Any]] | None = None,
) -> list[_SecretColumn]:
    """Return the columns whose name and values mark them as secret.

    `column` reads one by its position, if that is quicker than reading the `rows`.
    """
    suspects = [at for at, name in enumerate(names) if _is_suspect(name)]
    first = list(islice(rows(), _SEARCHED)) if suspects else []
    beside = (cell for row in first for at, cell in enumerate(row) if at not in suspects)
    texts = (str(cell) for cell in (*names, *beside) if isinstance(cell, str | int))
    ordinary = {text for text in texts if text.isalpha() or text.isdigit()}
    found = []
    for at in suspects:
        top = [row[at] for row in first if len(row) > at]
        if _is_login(names, at, top):
            names = [*names[:at], "password", *names[at + 1 :]]
        if _holds_ids(names[at], top):
            continue
        cells = column(at) if column else (row[at] for row in rows() if len(row) > at)
        held = {cell for cell in cells if isinstance(cell, str)}
        if not (always_holds_secret(names[at]) or _has_secret(names[at], top)):
            long = (cell for cell in held if len(cell) >= _SHORTEST_TOKEN and is_distinctive(cell))
            held = {cell for cell in islice(long, _MOST_TOKENS) if _has_secret(names[at], [cell])}
        found.append(_SecretColumn(names[at], held - ordinary))
    return found


def _is_suspect(name: object) -> bool:
    """Tell whether this could head a column of secrets. A sentence cannot."""
    return isinstance(name, str) and len(name.split()) <= 3 and bool(name_kind(name))


def _is_login(names: Sequence[Any], at: int, top: list[Any]) -> bool:
    """Tell whether a column named `pass` holds the passwords of the users beside it."""
    if names[at].lower() != "pass":
        return False
    has_users = any(str(name).lower() in ("user", "username", "login") for name in names)
    return has_users and any(isinstance(cell, str) and is_strong(cell) for cell in top)


def _has_secret(name: str, cells: list[Any]) -> bool:
    return any(isinstance(cell, str) and is_secret(name, cell, in_column=True) for cell in cells)


def _holds_ids(name: str, top: list[Any]) -> bool:
    """Tell whether a column starts with numbers or varied values, of which none is a secret.

    One that starts with gaps or a few words, such as "revoked", may hold secrets further down.
    """
    filled = {text for text in map(str, top) if not is_placeholder(text)}
    is_varied = len(filled) > _MOST_STATES or any(isinstance(cell, int) for cell in top)
    are_numbers = bool(filled) and all(text.replace(".", "").isdigit() for text in filled)
    return (is_varied or are_numbers) and not _has_secret(name, top)


def _columns_in_object(obj: Any) -> list[_SecretColumn]:
    """Find the secret columns of a table and its index, or of a list of records or rows."""
    levels = tables.index_levels(obj, _is_suspect)
    in_index = [one for level in levels for one in _columns_in_value(level.name, level.to_numpy())]
    return [*in_index, *_columns_in_cells(obj), *_settings_in(obj), *_fields_in(obj)]


def _fields_in(obj: Any) -> Iterator[_SecretColumn]:
    """Find the secrets in a named tuple or a short Series, which may be one row of a table."""
    fields: Iterable[tuple[Any, Any]] = ()
    if isinstance(obj, tuple) and hasattr(obj, "_fields"):
        fields = zip(obj._fields, obj, strict=True)
    elif is_a(obj, "pandas", "Series") and len(obj) <= _SEARCHED:
        fields = ((name, obj.iloc[at]) for at, name in enumerate(obj.index) if _is_suspect(name))
    for name, value in fields:
        if not isinstance(value, str):
            continue
        if is_secret(name, value, in_column=True):
            yield _SecretColumn(name, [value], is_single=always_holds_secret(name))
        else:
            yield from _password_in(value)


def _settings_in(obj: Any) -> Iterator[_SecretColumn]:
    """Find the secrets in a frame whose rows each have a name and, next to it, a value."""
    headings = [str(name).lower() for name in obj.columns] if tables.is_frame(obj) else []
    for at, heading in enumerate(headings[1:], 1):
        if heading in ("value", "setting"):
            for row in tables.rows(obj.head(_SEARCHED)):
                name = str(row[at - 1])
                if _is_suspect(name) and always_holds_secret(name):
                    yield from _columns_in_value(name, row[at])


def _columns_in_cells(obj: Any) -> list[_SecretColumn]:
    if tables.is_series(obj):
        return _secret_columns([obj.name], lambda: zip(obj))
    if is_a(obj, "pyarrow", "Table", "RecordBatch"):
        return _secret_columns(
            obj.schema.names,
            lambda: zip(*(column.to_pylist() for column in obj[:_SEARCHED].columns), strict=True),
            lambda at: obj.column(at).to_pylist(),
        )
    if is_array(obj) and obj.dtype.names:
        return _secret_columns(obj.dtype.names, lambda: (row.tolist() for row in obj.flat))
    if tables.is_frame(obj):
        return _secret_columns(
            list(obj.columns),
            lambda: tables.rows(obj.head(_SEARCHED)),
            lambda at: tables.columns(obj)[at].to_list(),
        )
    first = obj[:_SEARCHED] if type(obj) is list else []
    kinds = set(map(type, first))
    if kinds == {dict}:
        keys = list(dict.fromkeys(key for record in first for key in record))
        return _secret_columns(
            keys,
            lambda: ([record.get(key) for key in keys] for record in first),
            lambda at: (record.get(keys[at]) for record in obj if type(record) is dict),
        )
    if kinds == {list} and len(set(map(len, first))) == 1:  # rows below their headings
        return _secret_columns(obj[0], lambda: islice(obj, 1, None))
    return []


def _columns_selected(selected: str, printed: str) -> list[_SecretColumn]:
    """Find the secret columns of printed rows, given the list after SELECT that asked for them."""
    expressions = re.sub(r"\([^()]*\)", "", selected).split(",")
    names = [
        re.split(r"[\s.]", expression.strip())[-1].strip("[]'\"`\\") for expression in expressions
    ]
    if not any(map(_is_suspect, names)):
        return []
    rows = []
    for line in re.split(r"\n|\\n", printed):
        delimiter = next((one for one in ("|", "\t", "\\t") if one in line), ",")
        row = [cell.strip(" '\r") for cell in line.split(delimiter)]
        if len(row) == len(names) and row != names and (len(row) > 1 or " " not in row[0]):
            rows.append(row)
    return _secret_columns(names, rows.__iter__)


def _select(connection: Any, table: str, what: str, limit: str = "") -> Any:
    return query(connection, f"SELECT {what} FROM {table} {limit}")


def _columns_in_table(names: list[str], select: Callable[..., Any]) -> list[_SecretColumn]:
    return _secret_columns(
        names,
        lambda: select("*", f"LIMIT {_SEARCHED}").fetchall(),
        lambda at: (cell for (cell,) in select(f"DISTINCT {quoted(names[at])}").fetchall()),
    )


def _columns_in_file(path: str) -> list[_SecretColumn]:
    import csv

    def lines() -> Iterator[str]:
        with _open_text(path) as file:
            every = iter(lambda: file.readline(1 << 20), "")
            yield from dropwhile(lambda line: line.startswith("# ") or not line.strip(), every)

    top = list(islice(lines(), _TITLE_LINES))

    def likelihood(delimiter: str) -> tuple[int, int]:
        """Rank by the lines that have it, and the first by its count. One later line is too few."""
        lines_with_it = sum(delimiter in line for line in top) + (delimiter in top[0])
        return max(lines_with_it, 1), top[0].count(delimiter)

    delimiter = max(",;\t|", key=likelihood)

    def rows() -> Iterator[list[str]]:
        return filter(None, csv.reader(lines(), delimiter=delimiter, skipinitialspace=True))

    first = [[cell.strip() for cell in row] for row in islice(rows(), _TITLE_LINES)]
    # A title fills one cell of its line.
    is_header = [sum(map(bool, row)) > 1 or always_holds_secret(row[-1]) for row in first]
    header = is_header.index(True) if any(is_header) else 0
    return _secret_columns(first[header], lambda: islice(rows(), header + 1, None))


def _open_text(path: str) -> IO[str]:
    opener: Callable[..., IO[str]] = open
    if path.lower().endswith(".gz"):
        import gzip

        opener = gzip.open
    return opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="")


def _within_reach_of(command: Any, folder: str) -> dict[str, str]:
    """List the files that a command may have read, each with its database library or ""."""
    from .._analysis.classify import classify_shell
    from .._analysis.paths import PathContext
    from .undo.files import is_database_open_here

    found: dict[str, str] = {}
    for effect in effects_of(classify_shell(command, PathContext(folder, str(home()), folder))):
        if effect.category == "read" and (effect.path == "*" or effect.path.endswith("**")):
            found |= dict.fromkeys(_files_below(effect.path.rstrip("*") or folder), "")
        elif effect.category == "read":
            found.setdefault(effect.path, "")
        if not effect.native:
            continue
        for word in effect.command.split():  # of an unknown program
            path = os.path.join(folder, word)
            is_sqlite = path.lower().endswith(_SQLITE)
            may_be_duckdbs = is_sqlite and "duckdb" in sys.modules and is_database_open_here(path)
            found[path] = "sqlite3" if is_sqlite and not may_be_duckdbs else ""
    return found


def _files_below(top: str) -> Iterator[str]:
    """Yield the files to search in a folder, apart from those of tools and installed packages."""
    for parent, folders, names in islice(os.walk(top), _FOLDERS):
        folders[:] = [name for name in folders if name not in _NOT_DATA]
        yield from filter(_may_hold_secrets, (os.path.join(parent, name) for name in names))


def _may_hold_secrets(path: str) -> bool:
    return path.lower().endswith(_DELIMITED) or bool(secrets.secret_named_by(path))


def _connection_of(obj: Any) -> Any:
    """Return the connection that a SQLite cursor or the `duckdb` module uses, or else `obj`."""
    if isinstance(obj, ModuleType) and obj.__name__ == "duckdb":
        return patches.default_connection()
    return obj.connection if is_a(obj, "sqlite3", "Cursor") else obj


def _connect(library: str, path: str) -> Any:
    """Open a database for reading. Closing it with another library would drop the user's locks."""
    if library == "duckdb":
        return sys.modules["duckdb"].connect(path, read_only=True)
    import sqlite3

    # A reader that may not write would leave an empty log behind.
    options = "mode=ro" if os.path.exists(f"{path}-wal") else "mode=ro&immutable=1"
    return sqlite3.connect(f"{Path(path).as_uri()}?{options}", uri=True, timeout=0)


def _holders(variables: Mapping[str, Any]) -> Iterator[Any]:
    return islice(reachable([variables], _parts), _SEARCHED)


def _members(obj: Any) -> Iterator[tuple[Any, Any]]:
    """Yield what an object holds by name: its items or attributes, or a function's variables."""
    if isinstance(obj, dict):
        yield from islice(obj.items(), _SEARCHED)
    elif isinstance(obj, MethodType):
        yield from (("", obj.__self__), ("", obj.__func__))
    elif isinstance(obj, FunctionType) and not is_library(obj.__module__):
        yield from ((name, obj.__globals__.get(name)) for name in globals_of(obj.__code__))
        for name, cell in zip(obj.__code__.co_freevars, obj.__closure__ or (), strict=True):
            yield name, cell.cell_contents
    elif is_a(obj, "configparser", "RawConfigParser"):
        yield from ((name, dict(obj.items(name, raw=True))) for name in obj)
    elif is_a(obj, "sqlalchemy", "Row"):
        yield from obj._asdict().items()
    elif isinstance(obj, SimpleNamespace) or is_a(obj, "argparse", "Namespace"):
        yield from vars(obj).items()
    elif isinstance(obj, ModuleType | type):
        yield from _constants(obj)
    elif not (callable(obj) or is_library(module_of(type(obj)))):
        yield from (*attributes(obj).items(), *_constants(type(obj)))


def _constants(owner: ModuleType | type) -> Iterator[tuple[str, str]]:
    """Yield the strings that a module or a class of the user's defines."""
    for one in owner.__mro__ if isinstance(owner, type) else [owner]:
        if not is_library(module_of(one) if isinstance(one, type) else vars(one).get("__name__")):
            for name, value in list(vars(one).items()):
                if type(value) is str and not _LABEL.fullmatch(value):
                    yield name, value


def _parts(obj: Any) -> list[Any]:
    parts = obj[:_SEARCHED] if isinstance(obj, list | tuple) else (v for _, v in _members(obj))
    return [part for part in parts if not isinstance(part, _LEAVES)]
