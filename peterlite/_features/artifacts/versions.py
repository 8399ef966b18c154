"""Store an artifact: its source, its frozen versions, and their data.

Its folder is `.peterlite/artifacts/ID/`. Both JSON formats are at version 1.

v001/               a copy of the files, without hidden ones
v001/artifact.json  format peterlite-artifact: time, entry, data (names and their files), failed
data/HASH.json      format peterlite-artifact-data: value. An object's "$" names a type JSON lacks
.working/v001/      where that version's app runs, and what it has written
"""

from __future__ import annotations

import datetime as dt
import filecmp
import functools
import hashlib
import json
import math
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from importlib import import_module
from operator import methodcaller
from pathlib import Path
from typing import Any

from ..._core.errors import ConfigError, UsageError
from ..._core.schema import read_json
from ..._system import audit, places
from ..._system.files import read_regular, require_version
from ..._workspace import tables
from ..._workspace.introspection import is_a

MANIFEST = "artifact.json"
ENTRIES = ("app.py", "index.html", "page.html")  # the first found counts
ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
MAX_SOURCE_BYTES = 64 * 1024 * 1024
_FORMAT, _DATA_FORMAT, _VERSION = "peterlite-artifact", "peterlite-artifact-data", 1
_FROZEN = re.compile(r"v([0-9]{3,})")
_WORKING = ".working"
_CODE = (".py", ".pyc", ".pyd", ".so")  # what an import would run
_DATA_FILE = re.compile(r"[0-9a-f]{32}\.json")


def home(*, make: bool = False) -> Path | None:
    """Return the folder of artifacts. Without `.peterlite/`, it is a temporary one."""
    if folder := places.project_folder():
        return folder / "artifacts"
    return Path(_temporary().name).resolve() if make or _temporary.cache_info().currsize else None


@functools.cache
def _temporary() -> tempfile.TemporaryDirectory[str]:
    with audit.unobserved():
        return tempfile.TemporaryDirectory(prefix="peterlite-artifacts-")


def is_source(name: str) -> bool:
    """Tell whether a file of this relative name, with forward slashes, belongs in a version."""
    parts = name.split("/")
    is_ours = parts[0] in ("data", MANIFEST) or _FROZEN.fullmatch(parts[0])
    return not is_ours and all(x and x[0] != "." and x != "__pycache__" for x in parts)


def read_source(folder: Path) -> dict[str, bytes]:
    """Read an artifact's source files, by relative name."""
    found, size = {}, 0
    for parent, folders, files in os.walk(folder):
        names = {x: Path(parent, x).relative_to(folder).as_posix() for x in (*folders, *files)}
        folders[:] = [x for x in folders if is_source(names[x])]
        for name in filter(is_source, names.values()):
            path = folder / name
            if path.is_symlink():
                raise UsageError(f"{name} is a link, which is not frozen. Put a copy in its place.")
            if (size := size + path.stat().st_size) > MAX_SOURCE_BYTES:
                raise UsageError("The app's files are over 64 MB. Pass large tables with data=.")
            if path.is_file():
                found[name] = read_regular(path)
    strays = [path for path in folder.glob("data/[!.]*") if not _DATA_FILE.fullmatch(path.name)]
    if strays or (folder / MANIFEST).exists():
        raise UsageError(
            f"The names data/ and {MANIFEST} are taken in an app's folder. Move what you put "
            "there, or load it and pass it with data=."
        )
    return found


def data_file(node: Any) -> bytes:
    """Return the contents of the file that stores one encoded variable."""
    stored = {"format": _DATA_FORMAT, "version": _VERSION, "value": node}
    return json.dumps(stored, separators=(",", ":"), allow_nan=False).encode()


def freeze(folder: Path, source: Mapping[str, bytes], data: Mapping[str, bytes]) -> int:
    """Store a new version and return its number. Equal data is stored once.

    The manifest is written last, so a version that was cut short does not count.
    """
    stored = {name: f"{hashlib.sha256(x).hexdigest()[:32]}.json" for name, x in data.items()}
    for name, content in data.items():
        path = folder / "data" / stored[name]
        if not path.is_file() or path.stat().st_size != len(content):
            write(path, content)
    # What an undone version's app wrote is kept, and so its number stays taken.
    number = max([0, *_numbered(folder), *_numbered(folder / _WORKING)]) + 1
    while True:
        try:
            frozen(folder, number).mkdir(parents=True)
            break
        except FileExistsError:  # another process took the number
            number += 1
    for name, content in source.items():
        write(frozen(folder, number) / name, content)
    entry = next(name for name in ENTRIES if name in source)
    facts = {"time": round(time.time()), "entry": entry, "data": stored}
    _write_manifest(folder, number, {"format": _FORMAT, "version": _VERSION, **facts})
    return number


def note_start(folder: Path, number: int, *, failed: bool) -> None:
    """Record whether a version started. The reason is left out, since it can quote the data."""
    facts = manifest(folder, number)
    if facts.get("failed", False) != failed:
        _write_manifest(folder, number, facts | {"failed": failed})


def frozen(folder: Path, number: int) -> Path:
    """Return the folder of a version."""
    return folder / f"v{number:03}"


def working(folder: Path, number: int) -> Path:
    """Return the folder in which a version's app runs, and which keeps what it writes."""
    return frozen(folder / _WORKING, number)


def prepare_working_folder(folder: Path, number: int) -> None:
    """Fill a version's working folder. A new one gets what the last app to run had written."""
    target, source = working(folder, number), files_in(frozen(folder, number))
    del source[MANIFEST]
    written = {} if target.exists() else _written_before(folder, source)
    for name, path in (source | written).items():
        # The code that runs is always the version's.
        if name.endswith(_CODE) or not (target / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target / name)
    write(target.parent / ".gitignore", b"*\n")
    os.utime(target)


def _written_before(folder: Path, source: Mapping[str, Path]) -> dict[str, Path]:
    """Return the files that the last app to run wrote, except code and those `source` renews."""
    ran = [n for n in numbers(folder) if working(folder, n).is_dir() and not has_failed(folder, n)]
    if not ran:
        return {}
    last = max(ran, key=lambda number: (working(folder, number).stat().st_mtime_ns, number))
    given, written = files_in(frozen(folder, last)), {}

    def is_as_given(name: str, path: Path) -> bool:
        return name in given and filecmp.cmp(given[name], path, shallow=False)

    for name, path in files_in(working(folder, last)).items():
        is_renewed = name in source and not is_as_given(name, source[name])
        if not (name.endswith(_CODE) or is_renewed or is_as_given(name, path)):
            written[name] = path
    return written


def files_in(root: Path) -> dict[str, Path]:
    """Return the files below a folder, by relative name."""
    return {path.relative_to(root).as_posix(): path for path in root.rglob("*") if path.is_file()}


def has_failed(folder: Path, number: int) -> bool:
    """Tell whether a version did not start, or is damaged."""
    try:
        return bool(manifest(folder, number).get("failed"))
    except ConfigError:
        return True


def numbers(folder: Path) -> list[int]:
    """List the numbers of an artifact's complete versions."""
    return sorted(n for n in _numbered(folder) if (frozen(folder, n) / MANIFEST).is_file())


def manifest(folder: Path, number: int) -> dict[str, Any]:
    """Read a version's manifest. Raise ConfigError if it is damaged."""
    path = frozen(folder, number) / MANIFEST
    facts = _read(path, _FORMAT)
    data = facts.get("data")
    is_whole = isinstance(data, dict) and all(_DATA_FILE.fullmatch(str(x)) for x in data.values())
    if not is_whole or str(facts.get("entry")) not in ENTRIES:
        raise ConfigError(f"{path} is damaged. Call peter.app() again for a new version.")
    return facts


def data_paths(folder: Path, number: int) -> dict[str, Path]:
    """Return the file of each of a version's variables. Raise ConfigError if one is missing."""
    paths = {name: folder / "data" / x for name, x in manifest(folder, number)["data"].items()}
    if missing := [name for name, path in paths.items() if not path.is_file()]:
        raise ConfigError(
            f"The data of {folder.name} is not here, perhaps since data/ is left out of git. "
            f"Call peter.app({folder.name!r}, data={missing}) to freeze it again."
        )
    return paths


def read_data(folder: Path, number: int) -> dict[str, Any]:
    """Read a version's variables, still encoded."""
    paths = data_paths(folder, number)
    return {name: _read(path, _DATA_FORMAT).get("value") for name, path in paths.items()}


def write(path: Path, content: bytes) -> None:
    """Write a file, making its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _numbered(folder: Path) -> list[int]:
    return [int(found[1]) for path in folder.glob("v*") if (found := _FROZEN.fullmatch(path.name))]


def _write_manifest(folder: Path, number: int, facts: Mapping[str, Any]) -> None:
    write(frozen(folder, number) / MANIFEST, json.dumps(facts, indent=2).encode() + b"\n")


def _read(path: Path, format: str) -> dict[str, Any]:
    try:
        stored = read_json(read_regular(path))
    except (OSError, ValueError):
        stored = None
    if not isinstance(stored, dict) or stored.get("format") != format:
        raise ConfigError(f"{path} is damaged. Call peter.app() again for a new version.")
    require_version(path, stored, _VERSION)
    return stored


_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "float": float,
    "decimal": Decimal,
    "datetime": dt.datetime.fromisoformat,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
}


def encode(obj: Any) -> Any:
    """Convert an object to JSON values, tagging the types that JSON lacks."""
    if obj is None or isinstance(obj, (str, int)):
        return obj
    if isinstance(obj, float):
        return obj if math.isfinite(obj) else _tagged("float", str(obj))
    if is_a(obj, "numpy", "ndarray", "generic"):
        return _encode_numpy(obj)
    if isinstance(obj, list):
        return [encode(item) for item in obj]
    if isinstance(obj, tuple | set | frozenset):
        return _tagged("tuple" if isinstance(obj, tuple) else "set", encode(list(obj)))
    if isinstance(obj, Mapping):
        if all(isinstance(key, str) and key != "$" for key in obj):
            return {key: encode(item) for key, item in obj.items()}
        return _tagged("dict", [[encode(key), encode(item)] for key, item in obj.items()])
    if type(obj).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(obj, dt.datetime):
        return _tagged("datetime", dt.datetime.isoformat(obj))
    if isinstance(obj, dt.date | dt.time):
        return _tagged("date" if isinstance(obj, dt.date) else "time", obj.isoformat())
    if isinstance(obj, dt.timedelta):
        return _tagged("timedelta", obj.total_seconds())
    if isinstance(obj, Decimal):
        return _tagged("decimal", str(obj))
    if is_a(obj, "pandas", "Interval"):
        return _tagged("interval", encode([obj.left, obj.right, obj.closed]), text=str(obj))
    if tables.library(obj) == "pandas":
        return _encode_pandas(obj)
    if tables.library(obj) == "polars":
        kind = "polars.frame" if tables.is_frame(obj) else "polars.series"
        return _tagged(kind, list(map(_polars_column, _columns(obj))))
    raise UsageError(
        f"An app cannot be given an object of type {type(obj).__name__}. Pass data frames, arrays, "
        "lists, dicts, numbers, text or dates, such as a model's predictions in place of the model."
    )


def decode(node: Any) -> Any:
    """Rebuild the objects that `encode` was given, for an app."""
    if isinstance(node, list):
        return [decode(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$" not in node:
        return {key: decode(item) for key, item in node.items()}
    kind, value = node["$"], decode(node["value"])
    if kind in _FROM_TEXT:
        return _FROM_TEXT[kind](value)
    if kind == "timedelta":
        return dt.timedelta(seconds=value)
    if kind == "interval":
        return import_module("pandas").Interval(*value)
    if kind == "array":
        return import_module("numpy").array(value, node["dtype"]).reshape(node["shape"])
    if kind.startswith("pandas."):
        return _decode_pandas(kind, value, decode(node["index"]))
    if kind.startswith("polars."):
        columns = list(map(_polars_series, value))
        return import_module("polars").DataFrame(columns) if kind.endswith("frame") else columns[0]
    return {"tuple": tuple, "set": set, "dict": dict}[kind](value)


def plain(node: Any) -> Any:
    """Convert encoded data to JSON's types, for a page. A table becomes a list of rows."""
    if isinstance(node, list):
        return [plain(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$" not in node:
        return {key: plain(item) for key, item in node.items()}
    kind, value = node["$"], plain(node["value"])
    if kind == "dict":
        labels = _distinct(_label(key, "") for key, _ in value)
        return dict(zip(labels, (item for _, item in value), strict=True))
    if kind.startswith(("pandas.", "polars.")):
        index = plain(node.get("index", []))
        parts = [(value, "value"), (index, "index")]
        labels = _distinct(_label(one["name"], unnamed) for part, unnamed in parts for one in part)
        rows = zip(*(column["values"] for column in [*value, *index]), strict=True)
        return [dict(zip(labels, row, strict=True)) for row in rows]
    if kind in ("decimal", "float"):
        return _as_number(Decimal(value))
    return node.get("text", value)


def _as_number(exact: Decimal) -> int | float | None:
    if exact.is_nan():
        return None
    is_whole = exact.is_finite() and exact == exact.to_integral_value()
    return int(exact) if is_whole else float(exact)


def _tagged(kind: str, value: Any, **more: Any) -> dict[str, Any]:
    return {"$": kind, **more, "value": value}


def _label(name: Any, default: str) -> str:
    if isinstance(name, list):
        return " ".join(map(str, name)).strip()
    return default if name is None else str(name)


def _distinct(labels: Iterable[str]) -> list[str]:
    """Add underscores to each label that an earlier one has taken."""
    taken: dict[str, None] = {}
    for label in labels:
        while label in taken:
            label += "_"
        taken[label] = None
    return list(taken)


def _encode_numpy(obj: Any) -> Any:
    if obj.dtype.kind in "Mm" and not obj.shape:
        return encode(obj.astype(f"{obj.dtype.kind}8[us]").item())
    if obj.dtype.kind in "VcS" or obj.dtype.char == "g":
        raise UsageError(f"An app cannot be given an array of {obj.dtype.name}. Convert it first.")
    values = encode((obj.astype(str) if obj.dtype.kind == "M" else obj).tolist())
    return _tagged("array", values, dtype=str(obj.dtype), shape=obj.shape) if obj.shape else values


def _columns(table: Any) -> list[Any]:
    return tables.columns(table) if tables.is_frame(table) else [table]


def _encode_pandas(obj: Any) -> dict[str, Any]:
    pandas, index = import_module("pandas"), obj.index
    is_default = index.names == [None] and index.equals(pandas.RangeIndex(len(index)))
    levels = [] if is_default else map(index.get_level_values, range(index.nlevels))
    return _tagged(
        "pandas.frame" if tables.is_frame(obj) else "pandas.series",
        list(map(_pandas_column, _columns(obj))),
        index=list(map(_pandas_column, levels)),
    )


def _pandas_column(column: Any) -> dict[str, Any]:
    dtype = column.dtype
    found = {"name": encode(column.name), "dtype": str(dtype)}
    if str(dtype) == "category":
        kinds = _pandas_column(dtype.categories)
        values = [None if code < 0 else kinds["values"][code] for code in column.array.codes]
        return found | {"categories": kinds, "ordered": bool(dtype.ordered), "values": values}
    # As text, times keep their nanoseconds.
    convert: Callable[[Any], Any] = encode
    if str(dtype).startswith(("datetime64", "timedelta64")):
        convert = methodcaller("isoformat")
    elif str(dtype).startswith("period"):
        convert = str
    pairs = zip(column.tolist(), column.isna().tolist(), strict=True)
    return found | {"values": [None if missing else convert(value) for value, missing in pairs]}


def _decode_pandas(kind: str, columns: list[Any], index: list[Any]) -> Any:
    pandas, made = import_module("pandas"), list(map(_pandas_series, columns))
    if kind == "pandas.series":
        obj = made[0]
    else:
        obj = pandas.DataFrame(dict(enumerate(made)))
        obj.columns = pandas.Index([column["name"] for column in columns])
    if levels := list(map(_pandas_series, index)):
        obj.index = (
            pandas.MultiIndex.from_arrays(levels) if len(levels) > 1 else pandas.Index(levels[0])
        )
    return obj


def _pandas_series(column: dict[str, Any]) -> Any:
    pandas, values, dtype = import_module("pandas"), column["values"], column["dtype"]
    if dtype == "category":
        kinds = column["categories"]
        places = {value: place for place, value in enumerate(kinds["values"])}
        codes = [places.get(value, -1) for value in values]
        values = pandas.Categorical.from_codes(codes, _pandas_series(kinds), column["ordered"])
    try:
        return pandas.Series(values, dtype=dtype, name=column["name"])
    except (TypeError, ValueError, NotImplementedError):  # a type that its name does not restore
        return pandas.Series(values, name=column["name"])


def _polars_column(column: Any) -> dict[str, Any]:
    dtype = column.dtype
    found = {"name": column.name, "dtype": dtype.base_type().__name__}
    if found["dtype"] == "Enum":
        found["options"] = [dtype.categories.to_list()]
    elif found["dtype"] in ("Datetime", "Duration"):
        found["options"] = [dtype.time_unit, *filter(None, [getattr(dtype, "time_zone", None)])]
    return found | {"values": encode(column.to_list())}


def _polars_series(column: dict[str, Any]) -> Any:
    polars = import_module("polars")
    series = polars.Series(column["name"], column["values"], strict=False)
    if column["dtype"] in ("List", "Array", "Struct", "Decimal", "Object"):
        return series
    return series.cast(getattr(polars, column["dtype"])(*column.get("options", ())))
