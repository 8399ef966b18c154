"""`peter.sql`: on the user's connection, or on copies of tables in a database of its own."""

from __future__ import annotations

import contextlib
import contextvars
import datetime
import decimal
import importlib
import inspect
import numbers
import random
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count
from typing import Any

from ..._analysis.paths import PathContext, file_effect
from ..._analysis.sql import sql_effects
from ..._core.errors import UsageError, expect, is_number
from ..._core.risk import Effect
from ..._workspace.connections import database_of, quoted
from ..._workspace.introspection import is_a
from ..._workspace.tables import columns as columns_of
from ..._workspace.tables import is_frame, library
from ..._workspace.tables import rows as rows_of
from .. import gated
from ..gated import checked_text, real_path, through_gate

Rows = list[dict[str, Any]]
# The tables are all that such a query can reach, which is why it needs no approval.
_SEALED = {"enable_external_access": False, "autoinstall_known_extensions": False}
# With more threads, the order of rows would vary from run to run, and a replay would drift.
_SET_UP = "SET threads = 1; SET python_enable_replacements = false; SET lock_configuration = true"
_ZONES_AT_OFFSET = (
    "SELECT name FROM pg_timezone_names() WHERE epoch(utc_offset) = ? AND name LIKE '%/%' "
    "ORDER BY name NOT LIKE 'Etc/%', name"
)
_SEVERAL_ZONES = "*"
_PART_OF_TIME = (
    r"\b(?:(?:iso)?year\w*|quarter|month\w*|week\w*|\w*day\w*|isodow|hour|minute|date"
    r"|date_?(?:part|trunc)|extract(?! *\(epoch)|strftime|time_bucket) *\("
)
_CAST_OF_TIME = r"(?:::|\bas )(?:date|time|timestamp|varchar)\b"
_QUOTED_DATE = r"'\d{4}-\d\d"
_SAMPLED_ROWS = 100
# A word in double quotes that can only be meant as a column's name.
_QUOTED_COLUMN = (
    r"(?:(?<=sum\(|avg\(|min\(|max\()|(?<=count\()|(?<=by )"
    r'|(?="[^"]*" *[<>=]+ *-?\d))"([^\W\d][\w ]*)"'
)
_COMPARISON = re.compile(r"(?i)[<>=]|\b(?:between|using|in)\b")
# Beside a column of such a type, SQLite reads text as a number, as in a join.
_NUMERIC_TYPES = {frozenset({int}): "INTEGER", frozenset({float}): "REAL"}
_NUMBER = re.compile(r"-?[\d.]+")
# Arithmetic on either side makes a number of the text.
_BESIDE_A_NUMBER = (
    r"(?i)(?<![-+*/%])(?<![-+*/%] ){name} *(?:[<>=!]+|(?:not )?(?:between|in *\()) *-?\.?\d"
    r"|(?<![\w.|])(?<!\| )\d[\d.]* *[<>=!]+ *(?:\w+\.)?{name}(?! *[-+*/%(])"
)
_MIDNIGHT = "0000-00-00 00:00:00"
_TRUE_DIVISION = "*1.0/"
_COMMENT = r"--.*|/\*[\s\S]*?\*/"
_QUOTED_OR_COMMENT = rf"""'[^']*'|"[^"]*"|`[^`]*`|\[[^]]*]|//|{_COMMENT}"""


def sql(query: str, connection: Any, params: Any, tables: dict[str, Any]) -> Any:
    """Do the work of `peter.sql`."""
    is_sqlalchemy = is_a(connection, "sqlalchemy.engine", "Engine", "Connection")
    is_valid = connection is None if tables else is_sqlalchemy or hasattr(connection, "cursor")
    if not is_valid:
        raise UsageError(
            "Give either a connection or an Engine, as in peter.sql(query, connection), or tables "
            "by name, as in peter.sql('select * from t', t=df)."
        )
    expect("params", params, isinstance(params, list | tuple | Mapping), "a list or a dict")
    # A connection, a cell or a parameter can be of a class that agent code wrote: keep its guard.
    params, outside = _each(_plain, params), contextvars.copy_context()

    def run(query: str) -> Any:
        if tables:
            return outside.run(_on_tables, query, params, tables)
        return outside.run(
            _on_sqlalchemy if is_sqlalchemy else _on_connection, connection, query, params
        )

    def effects(path_context: PathContext, query: str) -> Iterator[Effect]:
        for effect in sql_effects(query, path_context):
            if tables:
                yield Effect(0, "read", "queries data frames", sql=effect.sql)
                continue
            yield effect
            if effect.category.startswith("file"):
                for place in _where_it_lands(connection, path_context):
                    yield place._replace(sql=effect.sql)

    return through_gate(run, effects, "sql", query=checked_text("query", query))


def _where_it_lands(connection: Any, path_context: PathContext) -> list[Effect]:
    """Describe a change by its place, so that a database file meets the rules for that file."""
    if is_a(connection, "sqlalchemy.engine", "Engine", "Connection"):
        url = connection.engine.url
        if url.get_backend_name() == "sqlite":
            is_file = url.database not in (None, "", ":memory:")
            return (
                [file_effect("write", real_path(url.database, path_context), path_context)]
                if is_file
                else []
            )
    if not database_of(connection):
        return [Effect(2, "network", "changes a database through peter.sql")]
    from ..._workspace.undo.databases.tracking import engine_of

    file = engine_of(connection).path_of(connection)
    return [file_effect("write", real_path(file, path_context), path_context)] if file else []


def _on_sqlalchemy(source: Any, query: str, params: Any) -> Rows:
    """Run a query on an Engine or a Connection. Named parameters are written `:name`."""
    is_engine = hasattr(source, "connect")
    if is_engine and (shared := _shared_connection(source)):
        return _on_connection(shared, query, params)
    with contextlib.ExitStack() as stack:
        connection = stack.enter_context(source.connect()) if is_engine else source
        if not connection.in_transaction():
            stack.enter_context(connection.begin())
        if isinstance(params, Mapping):
            result = connection.execute(sys.modules["sqlalchemy"].text(query), params)
        else:
            options = {"no_parameters": not params}  # or some drivers would read % as a marker
            result = connection.exec_driver_sql(query, tuple(params), execution_options=options)
        return _records(_numbered(result.keys()), result.fetchall()) if result.returns_rows else []


def _shared_connection(engine: Any) -> Any:
    """Return the one connection of a SQLite engine in memory, if the user's transaction is open."""
    if engine.driver != "pysqlite" or type(engine.pool).__name__ == "QueuePool":
        return None
    from ..._workspace.undo.kinds import pooled

    return next((one for one in pooled(engine) if one.in_transaction), None)


def _is_idle(connection: Any) -> bool | None:
    """Tell whether a connection has no transaction open, or return None if it does not say."""
    if isinstance(is_open := getattr(connection, "in_transaction", None), bool):
        return not is_open
    status = getattr(getattr(connection, "info", None), "transaction_status", None)  # PostgreSQL's
    return None if status is None else not status


def _on_connection(connection: Any, query: str, params: Any) -> Rows:
    """Run a query, and commit only a transaction that the query is known to have begun."""
    was_idle = _is_idle(connection)
    is_duckdb = database_of(connection) == "duckdb"  # whose cursors lack its temporary tables
    cursor = connection if is_duckdb else connection.cursor()
    is_ours = was_idle and not query.lstrip().lower().startswith(("begin", "savepoint", "start"))
    try:
        with _interruptible(connection):
            if params:
                cursor.execute(query, params)
            else:
                cursor.execute(query)
            names, rows = _fetched(cursor)
        if is_ours and not _is_idle(connection):
            connection.commit()
        elif was_idle is None and not (is_duckdb or names):
            gated.note("That is not committed: this driver does not say if a transaction was open.")
        elif was_idle is False and not names and gated.current() and not _is_idle(connection):
            gated.note("That is not committed, because a transaction was already open.")
    except BaseException:
        if is_ours and not _is_idle(connection):
            connection.rollback()
        raise
    finally:
        if not is_duckdb:
            cursor.close()
    return _records(names, rows)


def _on_tables(query: str, params: Any, tables: dict[str, Any]) -> Any:
    """Query tables with DuckDB if it can read them, and otherwise with SQLite."""
    kinds = [_library(name, table) for name, table in tables.items()]
    tables = {name: _with_index(table) for name, table in tables.items()}
    is_readable = all(kinds) and ("polars" not in kinds or _optional("pyarrow"))
    if is_readable and (duckdb := _optional("duckdb")):
        config = _SEALED if gated.current() else {"autoinstall_known_extensions": False}
        with duckdb.connect(config=config) as database, _interruptible(database):
            _read_exactly(database, list(tables.values()), query)
            for name, table in tables.items():
                database.register(name, table)
            database.execute(_SET_UP)
            if generator := _generator_for(query):
                database.execute("SELECT setseed(?)", [generator.random()]).fetchall()
            # Past the guard's wrapper, which would ask about files that this cannot reach.
            result = inspect.unwrap(type(database).sql)(database, query, params=params or None)
            if result is None:  # not a query
                return sys.modules[str(kinds[0])].DataFrame()
            return result.df() if kinds[0] == "pandas" else result.pl()
    names, rows = _in_sqlite(query, params, tables)
    if kinds[0] == "pandas":
        return sys.modules["pandas"].DataFrame(rows, columns=names)
    if kinds[0] == "polars":
        return sys.modules["polars"].DataFrame(rows, names, orient="row", infer_schema_length=None)
    return _records(names, rows)


def _generator_for(query: str) -> random.Random | None:
    """Return a generator from a child's own stream, if a query of a child's may draw."""
    if not re.search(r"(?i)random|sample", query):
        return None
    from ..._workspace.random_streams import new_seed

    seed = new_seed()
    return None if seed is None else random.Random(seed)


def _read_exactly(database: Any, tables: list[Any], query: str) -> None:
    """Have DuckDB infer the type of Python numbers from all the rows, and keep a time's zone."""
    columns = [column for table in tables for column in columns_of(table)]
    named = _used_by(query, columns)
    objects = (one for one in named if str(one.dtype) == "object" and len(one))
    if any(isinstance(column.iloc[0], numbers.Number) for column in objects):
        database.execute(f"SET pandas_analyze_sample = {max(map(len, tables))}")
    by_name = [(str(column.name), _zone_name(database, column)) for column in named]
    zones = {zone for _, zone in by_name if zone}
    is_mixed = len(zones) > 1 or _SEVERAL_ZONES in zones
    if is_mixed and _needs_zone(query, [name for name, zone in by_name if not zone]):
        raise UsageError(
            "The query's times are in several zones, and SQL reads dates and hours in one. Give "
            "them one with .dt.tz_convert(...), or write: column AT TIME ZONE 'Europe/Oslo'."
        )
    if zones:
        database.execute("SET TimeZone = ?", ["UTC" if is_mixed else zones.pop()])


def _needs_zone(query: str, without_zone: list[str]) -> bool:
    """Tell whether a query names no zone, yet reads a date or an hour from a column with one."""
    for column in without_zone:
        name = rf'(?<!\w)"?{re.escape(column)}(?!\w)"?'
        part = rf"{_PART_OF_TIME}(?:'\w+', *|\w+ from )?{name} *[,)]"
        compared = rf"{name} *(?:{_CAST_OF_TIME}|(?:[<>=!]+|between)(?:[ a-z]*'[^']*'){{1,2}})"
        query = re.sub(f"(?i){part}|{compared}", "", query)
    is_local = re.search(f"(?i){_PART_OF_TIME}|{_CAST_OF_TIME}|{_QUOTED_DATE}", query)
    return bool(is_local and not re.search(r"(?i)time ?zone", query))


def _used_by(query: str, columns: list[Any]) -> list[Any]:
    """Return the columns that a query names, or all of them if it may take every column."""
    star = r"(?:select|distinct|all|[.,]|on ?\([^)]*\))\s*\*"
    every = rf"{star}|\bcolumns\(|^\s*(?:from|summarize|(?:un)?pivot|table)\b"
    plain = re.sub(_COMMENT, " ", query)
    if re.search(f"(?i){every}", plain):
        return columns
    return [c for c in columns if re.search(rf"(?i)(?<!\w){re.escape(str(c.name))}(?!\w)", plain)]


def _zone_name(database: Any, column: Any) -> str:
    """Name a time zone in which a column's times read as they do now, or return "" if it has none.

    DuckDB takes only names, and would misread an offset such as "UTC+05:30".
    """
    if str(column.dtype) == "object":
        if not any(getattr(cell, "tzinfo", None) for cell in column.dropna().head(1)):
            return ""
        column = column.infer_objects()
        if str(column.dtype) == "object":
            return _SEVERAL_ZONES
    if not getattr(getattr(column.dtype, "pyarrow_dtype", column.dtype), "tz", None):
        return getattr(column.dtype, "time_zone", None) or ""  # polars has only named ones
    zone = column.dt.tz
    if own := getattr(zone, "key", None) or getattr(zone, "zone", None):  # zoneinfo's, or pytz's
        return str(own)
    local = column.dt.tz_localize(None)
    for name in _zones_like(database, zone):
        with contextlib.suppress(LookupError, ValueError):  # Python does not know it
            if column.dt.tz_convert(name).dt.tz_localize(None).equals(local):
                return name
    raise UsageError(
        f"SQL cannot work in {zone}, the time zone of {column.name}. Give it a named one with "
        ".dt.tz_convert(...), or keep its local times with .dt.tz_localize(None)."
    )


def _zones_like(database: Any, zone: datetime.tzinfo) -> Iterator[str]:
    """Yield the names of the zones that have this one's offset today."""
    offset = (datetime.datetime.now(zone).utcoffset() or datetime.timedelta()).total_seconds()
    if not offset:
        yield "UTC"
    found = database.execute(_ZONES_AT_OFFSET, [offset]).fetchall()
    yield from (name for (name,) in found)


def _in_sqlite(query: str, params: Any, tables: dict[str, Any]) -> tuple[list[str], list[Any]]:
    import sqlite3

    with contextlib.closing(sqlite3.connect(":memory:")) as database, _interruptible(database):
        database.create_collation("moment", _compare_moments)
        if generator := _generator_for(query):
            database.create_function("random", 0, lambda: generator.getrandbits(64) - 2**63)
        params = _each(_like_a_cell, params)
        samples = [pair for name in tables for pair in _load(database, name, tables[name], query)]
        _check_use_of_text(samples, query, params)
        database.commit()
        # Attaching, which VACUUM INTO also does, is the only way from here to a file.
        database.set_authorizer(lambda action, *_: int(action == sqlite3.SQLITE_ATTACH))
        stops: list[BaseException] = []
        ticks = _ticks(stops)
        next(ticks)
        database.set_progress_handler(ticks.__next__, 100_000)
        try:
            if (strict := _with_strict_names(query)) != query and "explain" not in query.lower():
                database.execute(f"EXPLAIN {strict}", params)
            cursor = database.execute(_with_true_division(query), params)
            names, found = _fetched(cursor)
            return [name.replace(_TRUE_DIVISION, "/") for name in names], found
        except sqlite3.IntegrityError as error:  # these tables have no constraints
            raise UsageError(f"{error}: after LIMIT or OFFSET, write cast(a / b as int).") from None
        except sqlite3.OperationalError as error:
            raise (stops[0] if stops else error) from None


def _load(database: Any, name: str, table: Any, query: str) -> list[tuple[str, list[Any]]]:
    """Copy a table into SQLite. Return the name and the first cells of each column."""
    columns, rows = _cells(name, table)
    rows = list(rows)
    stored = [list(map(_stored, row)) for row in rows]
    first = rows[:_SAMPLED_ROWS]
    samples = [(column, [row[place] for row in first]) for place, column in enumerate(columns)]
    declared, compares = [], _COMPARISON.search(query)  # the collation is slow
    for place, (column, cells) in enumerate(samples):
        kinds = frozenset(type(row[place]) for row in stored if row[place] is not None)
        is_moment = compares and any(isinstance(cell, datetime.date) for cell in cells)
        kind = "COLLATE moment" if is_moment else _NUMERIC_TYPES.get(kinds, "")
        declared.append(f"{quoted(column)} {kind}")
    database.execute(f"CREATE TABLE {quoted(name)} ({', '.join(declared)})")
    marks = ", ".join("?" * len(columns))
    database.executemany(f"INSERT INTO {quoted(name)} VALUES ({marks})", stored)
    return samples


def _check_use_of_text(samples: list[tuple[str, list[Any]]], query: str, params: Any) -> None:
    """Refuse to compare text with a number, as DuckDB does, and point out numbers in text order."""
    plain = " ".join(_with_numbers_filled_in(query, params).split())
    numeric = {name.lower() for name, cells in samples if any(map(is_number, map(_plain, cells)))}
    for column, cells in samples:
        name = rf'(?<![\w"])"?{re.escape(column)}"?(?!\w)'
        digits = [cell for cell in cells if isinstance(cell, str) and _NUMBER.fullmatch(cell)]
        if not digits or column.lower() in numeric or re.search(rf"(?i)(?:\bas|\)) {name}", plain):
            continue  # the name may stand for numbers
        # To SQLite, any text is greater than any number.
        if re.search(_BESIDE_A_NUMBER.format(name=name), plain):
            raise UsageError(
                f"{column} holds text, which cannot be compared with a number. "
                f"Write cast({quoted(column)} as real), or put the number in single quotes."
            )
        is_ordered = re.search(rf"(?i)\b(?:max\(|min\(|order by ){name}(?! *[+*])", plain)
        if is_ordered and 2 * len(digits) > len(cells) and len(set(map(len, digits))) > 1:
            gated.note(f"{column} holds text, and is ordered as text. Cast it to a number.")


def _with_numbers_filled_in(query: str, params: Any) -> str:
    """Return a query with 0 for each parameter that is a number, and without its texts."""
    named = params if isinstance(params, Mapping) else {str(n): p for n, p in enumerate(params, 1)}
    places = map(str, count(1))

    def filled(found: re.Match[str]) -> str:
        if found["name"] is None:
            return found[0] if found[0].startswith('"') else "''"
        return "0" if is_number(named.get(found["name"] or next(places))) else "''"

    return re.sub(rf"{_QUOTED_OR_COMMENT}|[?:](?P<name>\w*)", filled, query)


def _compare_moments(first: str, second: str) -> int:
    """Compare dates and times, which SQLite holds as text. A date stands for its midnight."""
    one, other = (text.replace("T", " ") + _MIDNIGHT[len(text) :] for text in (first, second))
    if one == other:
        return 0
    return 1 if one > other else -1


def _with_strict_names(query: str) -> str:
    """Put column names in backticks. In double quotes, SQLite takes an unknown one for a text."""
    return re.sub(
        f"(?i){_QUOTED_COLUMN}|{_QUOTED_OR_COMMENT}",
        lambda found: f"`{found[1]}`" if found[1] else found[0],
        query,
    )


def _with_true_division(query: str) -> str:
    """Make `7 / 2` give 3.5 in SQLite, as it does in DuckDB and in Python."""
    return re.sub(f"({_QUOTED_OR_COMMENT})|/", lambda found: found[1] or _TRUE_DIVISION, query)


def _ticks(stops: list[BaseException]) -> Iterator[int]:
    """Let Ctrl-C or a timeout end a query, and keep it in `stops`, since sqlite3 drops it."""
    try:
        while True:
            yield 0
    except GeneratorExit:
        raise
    except BaseException as stop:
        stops.append(stop)
        yield 1


def _library(name: str, table: Any) -> str | None:
    found = library(table) if is_frame(table) else None
    is_rows = isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table)
    expect(f"The table {name}", table, bool(found) or is_rows, "a data frame or a list of dicts")
    return found


def _with_index(table: Any) -> Any:
    """Turn a named index, such as a groupby leaves, into columns."""
    if not is_a(table, "pandas", "DataFrame"):
        return table
    levels = [name for name in table.index.names if name is not None and name not in table]
    return table.reset_index(levels) if levels else table


def _cells(name: str, table: Any) -> tuple[list[str], Any]:
    rows: Iterable[Any]
    if is_frame(table):
        columns, rows = list(table.columns), rows_of(table)
    else:
        columns = list({key: None for row in table for key in row})
        rows = ([row.get(key) for key in columns] for row in table)
    if not columns:
        raise UsageError(f"The table {name} has no columns.")
    return list(map(str, columns)), rows


def _each(convert: Callable[[Any], Any], params: Any) -> Any:
    if isinstance(params, Mapping):
        return {name: convert(value) for name, value in params.items()}
    return tuple(map(convert, params))


def _plain(value: Any) -> Any:
    """Convert a NumPy or pandas scalar. sqlite3 takes one for a blob, and DuckDB refuses it."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if not is_a(value, "numpy", "generic"):
        return value
    if value.dtype.kind in "mM" and value.dtype.name.endswith("[ns]"):  # whose item is an int
        value = value.astype(value.dtype.name.replace("[ns]", "[us]"))
    return value.item()


def _stored(cell: Any) -> Any:
    """Convert a cell to a type that sqlite3 can hold."""
    cell = _plain(cell)
    if isinstance(cell, decimal.Decimal):
        return float(cell)
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    return cell if isinstance(cell, str | bytes | int | float | None) else str(cell)


def _like_a_cell(param: Any) -> Any:
    """Convert a parameter as a cell is converted.

    A list is left for sqlite3 to refuse, because as text it would silently match nothing.
    """
    kinds = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal)
    return _stored(param) if isinstance(param, kinds) else param


def _fetched(cursor: Any) -> tuple[list[str], list[Any]]:
    """Return a query's column names and rows."""
    names = _numbered(column[0] for column in cursor.description or ())
    return names, cursor.fetchall() if names else []


def _numbered(given: Iterable[str]) -> list[str]:
    """Make column names distinct. A repeated one becomes `name_1`."""
    names: list[str] = []
    for name in given:
        numbered = (f"{name}_{n}" if n else name for n in range(len(names) + 1))
        names.append(next(one for one in numbered if one not in names))
    return names


def _records(names: list[str], rows: list[Any]) -> Rows:
    return [dict(r) if isinstance(r, Mapping) else dict(zip(names, r, strict=True)) for r in rows]


@contextlib.contextmanager
def _interruptible(connection: Any) -> Iterator[None]:
    context = gated.current()
    with contextlib.ExitStack() as stack:
        if context and database_of(connection):
            stack.enter_context(context.meter.cancel.calling(connection.interrupt))
        yield


def _optional(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None
