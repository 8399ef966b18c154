"""Recognise other libraries' objects without importing the libraries."""

from __future__ import annotations

import sys
from types import FunctionType
from typing import Any

_OUR_PACKAGE = __name__.rsplit(".", 2)[0] + "."
_CONNECTIONS = {"sqlite3": "Connection", "duckdb": "DuckDBPyConnection"}
_FAMILIES = {
    "boolean": ("bool",),
    "interval": ("interval",),
    "number": ("int", "uint", "float", "double", "complex", "decimal"),
    "datetime": ("datetime", "date", "timestamp", "period"),
    "duration": ("timedelta", "duration"),
}
# Their state is machinery, not data, and differs from run to run.
MACHINERY = frozenset(
    {"asyncio", "concurrent", "logging", "multiprocessing", "socket", "ssl", "subprocess"}
    | {"tempfile", "threading", "unittest", "weakref"}
    | {"httpx", "matplotlib", "requests", "sqlalchemy", "urllib3"}
)
# Their private attributes are caches and details that differ between versions.
PUBLIC_ONLY = frozenset({"pandas", "polars", "scipy", "sklearn", "statsmodels"})


def loaded(module: str, *classes: str) -> tuple[type, ...]:
    """Return those of these classes that have been imported so far."""
    found = sys.modules.get(module)
    kinds = [getattr(found, name, None) for name in classes] if found else []
    return tuple(kind for kind in kinds if isinstance(kind, type))


def is_a(obj: object, module: str, *classes: str) -> bool:
    """Tell whether `obj` is an instance of one of these classes, without importing the module."""
    found = sys.modules.get(module)
    for name in classes if found else ():
        if isinstance(kind := getattr(found, name, None), type) and issubclass(type(obj), kind):
            return True
    return False


def is_array(obj: object) -> bool:
    """Tell whether `obj` is a NumPy array."""
    return is_a(obj, "numpy", "ndarray")


def is_frame(obj: object) -> bool:
    """Tell whether `obj` is a pandas frame or series."""
    return is_a(obj, "pandas", "DataFrame", "Series")


def is_library(module: object) -> bool:
    """Tell whether the module of this name is Python's or installed, and not the user's."""
    name = str(module)
    if name.partition(".")[0] in sys.stdlib_module_names or f"{name}.".startswith(_OUR_PACKAGE):
        return True
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return name != "__main__" and ("site-packages" in str(file) or "dist-packages" in str(file))


def library_of(obj: object) -> str:
    """Return the top-level package that defines an object's class."""
    return module_of(type(obj)).partition(".")[0]


def module_of(owner: object) -> str:
    """Return the name of the module that defines a class or function."""
    return str(getattr(owner, "__module__", ""))


def is_peterlites(obj: object) -> bool:
    """Tell whether `obj` is one of this package's objects, classes or functions."""
    owner = obj if isinstance(obj, type | FunctionType) else type(obj)
    return module_of(owner).startswith(_OUR_PACKAGE)


def family(dtype: object) -> str:
    """Return a dtype's broad kind, which is the same across library versions and platforms."""
    name = str(dtype).lower()
    return next((kind for kind, starts in _FAMILIES.items() if name.startswith(starts)), "other")


def structure(obj: Any) -> str | dict[str, Any]:
    """Return what a cassette matches an attached object on: its kind and columns, no values."""
    if is_a(obj, "pandas", "DataFrame") or is_a(obj, "polars", "DataFrame"):
        pairs = zip(obj.columns, obj.dtypes, strict=True)
        return {"table": [f"{column}: {family(dtype)}" for column, dtype in pairs]}
    if is_a(obj, "pandas", "Series") or is_a(obj, "polars", "Series"):
        return {"column": f"{obj.name}: {family(obj.dtype)}"}
    if is_array(obj) or is_a(obj, "pandas.api.extensions", "ExtensionArray"):
        return f"{obj.ndim}-d array: {family(obj.dtype)}"
    if is_a(obj, "pathlib", "PurePath"):
        return "path"
    if type(obj) in (int, float) or is_a(obj, "numpy", "number"):
        return "number"
    return type(obj).__name__


def database_of(obj: object) -> str | None:
    """Return "sqlite3" or "duckdb" for a connection of that library, and otherwise None."""
    return next((name for name, kind in _CONNECTIONS.items() if is_a(obj, name, kind)), None)


def database_tables(connection: Any) -> list[tuple[str, tuple[str, ...]]]:
    """List each table and view: its short name, and the parts of its full one."""
    places: list[tuple[str, ...]]
    if database_of(connection) == "sqlite3":
        listing = "SELECT name FROM {}.sqlite_master WHERE type IN ('table', 'view') ORDER BY name"
        places = [
            (schema, name)
            for (schema,) in _texts(connection, "SELECT name FROM pragma_database_list")
            for (name,) in _texts(connection, listing.format(quoted(schema)))
            if not name.startswith("sqlite_")
        ]
    else:
        columns = "table_catalog, table_schema, table_name"
        places = _texts(connection, f"SELECT {columns} FROM information_schema.tables ORDER BY ALL")
    return [(".".join(place[-2:]).removeprefix("main."), place) for place in places]


def _texts(connection: Any, sql: str) -> list[tuple[str, ...]]:
    rows = query(connection, sql).fetchall()
    return [tuple(x.decode() if isinstance(x, bytes) else x for x in row) for row in rows]


def quoted(*names: str) -> str:
    """Return the parts of a name as one quoted SQL identifier."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def query(connection: Any, sql: str) -> Any:
    """Run SQL on a new cursor, which leaves the user's results and row factory alone."""
    cursor = connection.cursor()
    if hasattr(cursor, "row_factory"):
        cursor.row_factory = None
    return cursor.execute(sql)
