"""Describe objects to the model, in bounded time and space, and write out those that hold text."""

from __future__ import annotations

import builtins
import csv
import dataclasses
import io
import os
import sys
import types
from collections import UserDict, UserList, abc, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from itertools import chain, islice
from pathlib import Path, PurePath
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar

from .._core import extensions
from .._core.errors import expect
from .._core.messages import CHARACTERS_PER_TOKEN
from .._system.secrets import redact_cell
from . import tables
from .connections import database_of, database_tables, query, quoted
from .introspection import attributes, is_a, is_array, library_of, native_fields, reachable

CONTAINERS = (list, tuple, set, frozenset, dict, deque, UserList, UserDict)
_SMALL = 300  # items within reach of an object whose own repr can be afforded
_DEPTH = 4


def cut(text: str, room: int) -> str:
    """Shorten text to `room` characters, ending it with "..." if any is left out."""
    return text if len(text) <= room else text[: max(room - 3, 0)] + "..."


def listed(parts: Iterable[str], total: int, room: int, *, count: bool = True) -> str:
    """Join as many `parts` as fit, and say how many did not. Later ones are never computed."""
    shown: list[str] = []
    for part in parts:
        room -= len(part) + 2
        if shown and room < (18 if len(shown) + 1 < total else -2):
            break
        shown.append(part)
    if len(shown) < total:
        shown.append(f"... {total - len(shown):,} more" if count else "...")
    return ", ".join(shown)


def brief(obj: Any, room: int, depth: int = 0) -> str:
    """Return a repr of about `room` characters, reading no more of the object than it shows."""
    try:
        return _brief(obj, max(room, 20), depth)
    except (Exception, SystemExit) as error:
        return f"<{type(obj).__name__}, whose repr raised {type(error).__name__}>"


def is_small(obj: object) -> bool:
    """Tell whether little lies within reach of `obj`, so that its repr cannot take long."""
    pending, left = [obj], _SMALL
    while pending and left > 0:
        item, left = pending.pop(), left - 1
        if isinstance(item, str | bytes | bytearray):
            left -= len(item) // 100
        elif is_array(item) or isinstance(item, range | type | ModuleType):
            continue  # their reprs are bounded
        elif isinstance(item, CONTAINERS):
            if len(item) > left:
                return False
            pending += chain(item, item.values()) if isinstance(item, abc.Mapping) else item
        elif state := [*attributes(item).values(), *native_fields(item)]:
            pending += state
        elif hasattr(type(item), "__len__") and len(item) > left:  # type: ignore[arg-type]
            return False
    return left > 0


def _brief(obj: Any, room: int, depth: int) -> str:
    name = type(obj).__name__
    if isinstance(obj, str | bytes | bytearray):
        return cut(repr(obj[:room]), room)
    if isinstance(obj, int) and obj.bit_length() > 1000:
        return f"<int of {obj.bit_length():,} bits>"
    if is_a(obj, "numpy", "generic"):
        return cut(str(obj), room)
    if library_of(obj) in ("numpy", "pandas", "polars") and hasattr(obj, "shape"):
        return f"<{name} {'x'.join(map(str, obj.shape))}>"
    if isinstance(obj, abc.Iterator):  # its repr might read it
        return f"<{name}>"
    is_record = dataclasses.is_dataclass(obj) and not isinstance(obj, type)
    if not (is_record or isinstance(obj, CONTAINERS)):
        return cut(repr(obj), room) if is_small(obj) else f"<{name}>"
    if depth >= _DEPTH:
        return f"<{name}>"
    if is_record or hasattr(obj, "_fields"):
        fields = (
            obj._fields if not is_record else [f.name for f in dataclasses.fields(obj) if f.repr]
        )
        fields = [field for field in fields if hasattr(obj, field)]
        each = max(room // max(len(fields), 1), 40)
        parts = (f"{field}={brief(getattr(obj, field), each, depth + 1)}" for field in fields)
        return f"{name}({listed(parts, len(fields), room - len(name) - 2)})"
    each = room if len(obj) == 1 else room // 2 - 12
    if isinstance(obj, abc.Mapping):
        parts = (
            f"{brief(key, 40, depth + 1)}: {brief(item, each - 12, depth + 1)}"
            for key, item in obj.items()
        )
    else:
        parts = (brief(item, each, depth + 1) for item in obj)
    # Numbers and punctuation take more tokens than their length suggests.
    shown = listed(islice(parts, max(room // 50, 8)), len(obj), room - 2)
    if isinstance(obj, tuple):
        return f"({shown},)" if len(obj) == 1 else f"({shown})"
    if isinstance(obj, abc.Set | abc.Mapping):
        return f"{{{shown}}}"
    return f"[{shown}]"


_COLUMNS, _ROWS, _VALUES = 60, 3, 10
_COUNTED_ROWS, _WRITTEN_CELLS = 100_000, 100_000
_SAMPLED_RECORDS = 1000


def describe_data(obj: Any, room: int) -> str | None:
    """Describe an array, table or database by its shape and first rows; None for others."""
    if library := database_of(obj):
        names = database_tables(obj)
        each = (f"{name}({_table_columns(obj, place)})" for name, place in names)
        return f"{library} connection; tables: {listed(each, len(names), room - 30) or 'none'}"
    if is_a(obj, "sqlalchemy", "Engine"):
        return _engine(obj, room)
    if is_a(obj, "pyarrow", "Table", "RecordBatch", "Array", "ChunkedArray"):
        return _arrow(obj, room)
    text = outline_data(obj, room)
    if text is None:
        return None
    if tables.is_frame(obj):
        text += _missing(obj, min(room // 5, room - len(text)))
        corner = tables.corner(obj, _ROWS, _COLUMNS)
        names, columns = list(corner.columns), list(map(_first_cells, tables.columns(corner)))
        heading = "first rows"
        if tables.has_labels(obj):
            names, columns = [obj.index.name, *names], [list(corner.index), *columns]
            heading += ", each after its index label"
        return _with_rows(text, names, list(zip(*columns, strict=True)), room, heading)
    if is_array(obj):
        values, total = [_cell(value) for value in obj.flat[:_VALUES]], obj.size
    elif tables.is_series(obj):
        head, total = obj.head(_VALUES), len(obj)
        values = [redact_cell(obj.name, _cell(value)) for value in _first_cells(head)]
        if tables.has_labels(head):
            values = [f"{_cell(k)}: {v}" for k, v in zip(head.index, values, strict=True)]
    elif is_a(obj, "pandas", "Index"):
        values, total = [redact_cell(obj.name, _cell(v)) for v in obj[:_VALUES]], len(obj)
    else:
        return text
    return f"{text}: {listed(values, total, room - len(text) - 2)}"


def outline_data(obj: Any, room: int) -> str | None:
    """Return the shape, columns and types of an array or table; None for others."""
    library = "pandas" if is_a(obj, "pandas", "Index") else tables.library(obj)
    if tables.is_frame(obj):
        text = f"{library} DataFrame, {obj.shape[0]:,} rows x {obj.shape[1]:,} columns"
        if tables.has_labels(obj):
            text += f", index {brief(list(obj.index.names), 60)} ({obj.index.dtype})"
        pairs = tables.column_types(tables.corner(obj, 0, _COLUMNS))
        columns = (f"{brief(name, 60)} {cut(str(dtype), 50)}" for name, dtype in pairs)
        return f"{text}: {listed(columns, obj.shape[1], room - len(text) - 2)}"
    if library:
        name = f" {brief(obj.name, 60)}" if obj.name not in (None, "") else ""
        return f"{library} {type(obj).__name__}{name}, {len(obj):,} x {obj.dtype}"
    if is_a(obj, "polars", "LazyFrame"):
        schema = obj.collect_schema()
        typed = (f"{brief(name, 60)} {cut(str(dtype), 50)}" for name, dtype in schema.items())
        return f"polars LazyFrame, not collected: {listed(typed, len(schema), room - 35)}"
    if is_array(obj):
        return f"numpy {type(obj).__name__}, shape {obj.shape}, {obj.dtype}"
    return None


def _arrow(data: Any, room: int) -> str:
    """Describe Arrow data by its rows. Its repr also shows values that no row uses."""
    text = f"pyarrow {type(data).__name__}, {len(data):,}"
    if not hasattr(data, "schema"):
        values = map(_cell, data[:_VALUES].to_pylist())
        return f"{text} x {data.type}: {listed(values, len(data), room - 60)}"
    typed = (f"{brief(field.name, 60)} {cut(str(field.type), 50)}" for field in data.schema)
    text += f" rows x {data.num_columns:,} columns: {listed(typed, data.num_columns, room - 60)}"
    columns = [column.to_pylist() for column in data[:_ROWS].columns[:_COLUMNS]]
    rows = list(zip(*columns, strict=True))
    return _with_rows(text, data.schema.names[:_COLUMNS], rows, room, "first rows")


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
        return str(obj.to_csv(index=tables.has_labels(obj), lineterminator="\n"))
    if is_a(obj, "polars", "Series"):
        obj = obj.to_frame()
    if is_a(obj, "polars", "DataFrame") and obj.height * obj.width <= _WRITTEN_CELLS:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([obj.columns, *obj.iter_rows()])
        return text.getvalue()
    if is_array(obj) and obj.size <= _WRITTEN_CELLS:
        return str(obj.tolist())
    return None


def _first_cells(column: Any) -> list[Any]:
    if tables.library(column) == "pandas":
        return list(column)
    # A list cell can be of any length, and only a cell read alone stays a view.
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
        exact = repr(float(value))
        return f"{value:.6g}" if value % 1 and len(exact) > 12 else exact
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


Function = TypeVar("Function", bound=Callable[[Any], str])
_FOLDER_ENTRIES = 30


class Describer(extensions.Spec):
    """Describes instances of `type` to the model with `function(obj)`, which may return None."""

    def __init__(self, type: type, function: Callable[[Any], str | None]) -> None:
        expect("A Describer's type", type, isinstance(type, builtins.type), "a class")
        self.type, self.function = type, extensions.plain_function(function)


def custom_description(obj: object) -> str | None:
    """Return the text of the describer for the nearest class; among equals, the newest."""
    bases = type(obj).__mro__
    newest_first = reversed(extensions.active(Describer))
    fitting = [one for one in newest_first if issubclass(type(obj), one.type)]
    # An abstract class need not be among the bases. It comes just before `object`.
    fitting.sort(key=lambda one: bases.index(one.type) if one.type in bases else len(bases) - 1.5)
    return next((text for one in fitting if (text := one.function(obj)) is not None), None)


class _Describe:
    """Describe an object in about `budget` tokens. Iterators are never consumed.

    `@describe.register(MyType)` adds a function from such an object to its description.
    """

    def __call__(self, obj: object, budget: int = 150) -> str:
        expect("budget", budget, type(budget) is int and budget > 0, "a number of tokens above 0")
        room = budget * CHARACTERS_PER_TOKEN
        try:
            if (text := custom_description(obj)) is None:
                text = describe_data(obj, room) or _describe(obj, room)
            return cut(str(text), room)
        except Exception as error:
            return cut(f"{type(obj).__name__} (describing it raised {type(error).__name__})", room)

    def register(self, kind: type) -> Callable[[Function], Function]:
        """Return a decorator that makes a function the describer for `kind`."""
        expect("What register is given", kind, isinstance(kind, type), "a class")

        def add(function: Function) -> Function:
            extensions.add([Describer(kind, function)])
            return function

        return add


describe = _Describe()


def outline(obj: Any, room: int = 200) -> str:
    """Return an object's type, size and column names, with no values."""
    try:
        if isinstance(obj, types.ModuleType):
            return f"module {obj.__name__}"
        if type(obj) in CONTAINERS:
            return f"{type(obj).__name__} of {len(obj):,}"
        return cut(outline_data(obj, room) or type(obj).__name__, room)
    except Exception:
        return type(obj).__name__


def _describe(obj: Any, room: int) -> str:
    name = type(obj).__name__
    if isinstance(obj, str | bytes | bytearray):
        unit = "characters" if isinstance(obj, str) else "bytes"
        return f"{name}, {len(obj):,} {unit}: {brief(obj, room - 40)}"
    if _is_records(obj):
        return _records(obj, room)
    if isinstance(obj, CONTAINERS) and not hasattr(obj, "_fields"):
        return f"{name} of {len(obj):,}: {brief(obj, room - 40)}"
    if isinstance(obj, PurePath):
        return _path(Path(obj), room)
    if isinstance(obj, types.ModuleType):
        return f"module {obj.__name__}"
    if isinstance(obj, type | types.FunctionType | types.MethodType | types.BuiltinFunctionType):
        return _callable(obj)
    if isinstance(obj, Iterator):
        return f"{name}: an iterator, not read here; it can be read only once"
    if dataclasses.is_dataclass(obj) or isinstance(obj, tuple):
        return brief(obj, room)
    if _is_connection(obj):
        # Its repr can hold a password, and a query would begin a transaction.
        return f"{library_of(obj)} {name}: a database connection; query it for its tables"
    return _instance(obj, room)


def _is_records(obj: Any) -> bool:
    """Tell whether `obj` is a long list of dicts with the same keys, as `csv.DictReader` gives."""
    if type(obj) is not list or len(obj) <= _VALUES or type(obj[0]) is not dict:
        return False
    keys = obj[0].keys()
    if not (0 < len(keys) <= _COLUMNS and all(type(key) is str for key in keys)):
        return False
    return all(type(row) is dict and row.keys() == keys for row in obj[:_SAMPLED_RECORDS])


def _records(rows: list[dict[str, Any]], room: int) -> str:
    """Describe records as a table, since a small model retypes a literal and invents its rest."""
    keys, sample, columns = list(rows[0]), rows[:_SAMPLED_RECORDS], []
    for key in keys:
        values = [row[key] for row in sample]
        kinds = dict.fromkeys(type(value).__name__ for value in values)
        has_blanks = any(type(value) is str and not value for value in values)
        columns.append(f"{key!r} ({' or '.join(kinds)}{', some empty' if has_blanks else ''})")
    text = f"list of {len(rows):,} dicts with the keys {listed(columns, len(keys), room - 60)}"
    first = [[row[key] for key in keys] for row in rows[:_ROWS]]
    return _with_rows(text, keys, first, room, "first rows")


def _is_connection(obj: Any) -> bool:
    is_dbapi = all(hasattr(type(obj), method) for method in ("cursor", "commit", "close"))
    return is_dbapi or is_a(obj, "sqlalchemy", "Engine", "Connection")


def _path(path: Path, room: int) -> str:
    here = Path.cwd()
    shown = f"Path {(path.relative_to(here) if path.is_relative_to(here) else path).as_posix()!r}"
    if path.is_dir():
        with os.scandir(path) as entries:
            names = sorted(entry.name for entry in islice(entries, _FOLDER_ENTRIES + 1))
        more = ["..."] if len(names) > _FOLDER_ENTRIES else []
        held = listed([*names, *more], len(names) + len(more), room - len(shown) - 20, count=False)
        return f"{shown}: a folder with {held or 'nothing'}"
    if path.exists():
        return f"{shown}: a file of {path.stat().st_size:,} bytes"
    return f"{shown}: does not exist"


def _callable(obj: Any) -> str:
    from .._core.hints import signature_of

    try:
        # Default values are left out: they can be of any size.
        signature = signature_of(obj)
        parameters = [
            p.replace(default=p.default if is_small(p.default) else ...)
            for p in signature.parameters.values()
        ]
        arguments = str(signature.replace(parameters=parameters))
    except (ValueError, TypeError):
        arguments = "(...)"
    summary = (obj.__doc__ or "").strip().partition("\n")[0]
    kind = "class" if isinstance(obj, type) else "function"
    return f"{kind} {obj.__name__}{arguments}" + (f": {summary}" if summary else "")


def _instance(obj: Any, room: int) -> str:
    name = type(obj).__name__
    has_repr = any("__repr__" in vars(kind) for kind in type(obj).__mro__[:-1])
    if has_repr and is_small(obj):
        text = brief(obj, room - len(name) - 2)
        return text if text.lstrip("<").startswith(name) else f"{name}: {text}"
    public = {key: item for key, item in attributes(obj).items() if not key.startswith("_")}
    held = (f"{key}={brief(item, 60)}" for key, item in public.items())
    methods = [key for key, item in vars(type(obj)).items() if callable(item) and key[0] != "_"]
    text = f"{name}({listed(held, len(public), room * 2 // 3)})"
    if not public and isinstance(obj, Sized):
        text = f"{name} of {len(obj):,}"
    return f"{text}, methods: {listed(methods, len(methods), room // 4)}" if methods else text


# A text that is longer, or has more words in lower case, is prose and no label.
_LONGEST_LABEL, _MOST_SMALL_WORDS = 60, 3
_EMAIL_HEADERS = ("From", "To", "Cc", "Date", "Subject")
_SHORT_TABLE = 8000  # characters; in such a table any text counts


def whole_text(obj: Any) -> str | None:
    """Return all of `obj` if it holds text, and None if its description is what to send."""
    if custom_description(obj) is not None:
        return None
    if isinstance(obj, str):
        return obj
    if isinstance(obj, bytes):
        return repr(obj)
    return repr(_plain(obj, ())) if any(map(_is_text, contents(obj))) else None


def contents(obj: Any) -> Iterator[Any]:
    """Yield `obj` and what it holds at any depth, apart from the cells of frames."""
    return reachable([obj], _parts)


def _is_text(obj: Any) -> bool:
    if not tables.is_frame(obj):
        return isinstance(obj, str) and bool(obj)
    columns = [*tables.columns(obj), *([obj.index] if tables.has_labels(obj) else [])]
    cells = [cell for one in columns if _may_hold_text(one) for cell in one.to_list()]
    nested = contents([cell for cell in cells if isinstance(cell, CONTAINERS)])
    texts = {cell for cell in chain(cells, nested) if isinstance(cell, str)}
    return any(texts) if _is_short(obj) else any(map(_is_prose, texts))


def _is_short(frame: Any) -> bool:
    has_few_cells = frame.shape[0] * frame.shape[1] <= _SHORT_TABLE
    return bool(has_few_cells and len(repr(tables.cells(frame))) <= _SHORT_TABLE)


def _may_hold_text(column: Any) -> bool:
    return tables.family(column.dtype) == "other"


def _is_prose(text: str) -> bool:
    return len(text) > _LONGEST_LABEL or sum(map(str.islower, text.split())) > _MOST_SMALL_WORDS


def _plain(obj: Any, holders: tuple[int, ...]) -> Any:
    """Turn all that would abbreviate its own repr into lists and dicts, at any depth."""
    if id(obj) in holders:
        return ...
    opened, holders = _opened(obj), (*holders, id(obj))
    if opened is obj and all(_opened(part) is part for part in contents(obj) if part is not obj):
        return obj
    if isinstance(opened, str):
        return opened
    if isinstance(opened, tuple) and hasattr(opened, "_asdict"):
        opened = opened._asdict()
    if isinstance(opened, CONTAINERS) and not isinstance(opened, Mapping):
        return [_plain(item, holders) for item in opened]
    if not isinstance(opened, Mapping):  # a record, whose repr may leave a field out or mask it
        shown = repr(obj)
        opened = {name: x for name, x in attributes(obj).items() if f"{name}={x!r}" in shown}
        if not opened:
            return obj
    return {key: _plain(item, holders) for key, item in opened.items()}


def _opened(obj: Any) -> Any:
    """Return an object's content as a list, a dict or a text if its repr would leave some out."""
    if type(obj) in (str, int, float, bool, list, dict, tuple, type(None)):
        return obj
    if tables.is_frame(obj):
        if not (_is_short(obj) or _is_text(obj)):
            return f"(A long table, of which this is only a part:)\n{obj!r}"
        if tables.library(obj) == "polars":
            return obj.to_dicts()
        data = list(map(list, tables.rows(obj)))
        return {"index": obj.index.to_list(), "columns": list(obj.columns), "data": data}
    if (tables.is_series(obj) or is_a(obj, "pandas", "Index")) and _may_hold_text(obj):
        if is_a(obj, "pandas", "Series"):
            return obj.to_dict() if obj.index.is_unique else list(obj.items())
        return obj.to_list()
    if is_a(obj, "numpy", "ndarray") and obj.dtype.kind in "OUT" and obj.ndim:
        return obj.tolist()
    if isinstance(obj, abc.MappingView):
        return list(obj)  # type: ignore[call-overload]
    if isinstance(obj, io.StringIO) and not obj.closed:
        return obj.getvalue()
    if is_email(obj):
        return decoded_email(obj)
    if not any("__repr__" in vars(kind) for kind in type(obj).__mro__[:-1]):
        public = {name: item for name, item in attributes(obj).items() if not name.startswith("_")}
        texts = {name: x for name, x in public.items() if any(map(_is_prose, _texts_in(x)))}
        return texts or obj
    return obj


def is_email(obj: object) -> bool:
    """Tell whether `obj` is a message of the `email` package."""
    return is_a(obj, "email.message", "Message")


def decoded_email(message: Any) -> dict[str, object] | str:
    """Return an email's main headers and its body as a reader would see them."""
    try:
        return _email_parts(message)
    except (UnicodeError, LookupError):  # it is decoded already, or names an unknown charset
        return str(message.as_string())


def _email_parts(message: Any) -> dict[str, object]:
    import email.policy

    parsed: Any = email.message_from_bytes(message.as_bytes(), policy=email.policy.default)
    body = parsed.get_body(("plain", "html"))
    return {
        **{name: str(parsed[name]) for name in _EMAIL_HEADERS if name in parsed},
        "body": "" if body is None else body.get_content(),
        "attachments, not shown": [part.get_filename() for part in parsed.iter_attachments()],
    }


def _texts_in(attribute: object) -> list[str]:
    items = attribute if isinstance(attribute, list | tuple) else [attribute]
    return [item for item in items if isinstance(item, str)]


def _parts(obj: Any) -> list[Any]:
    if isinstance(obj, str | int | float) or tables.is_frame(obj):
        return []
    obj = _opened(obj)
    if isinstance(obj, str):
        return [obj]
    if isinstance(obj, CONTAINERS):
        return list(obj.values() if isinstance(obj, Mapping) else obj)
    is_record = dataclasses.is_dataclass(type(obj)) or is_a(obj, "pydantic", "BaseModel")
    return list(attributes(obj).values()) if is_record or isinstance(obj, SimpleNamespace) else []
