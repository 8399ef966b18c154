"""The format of all that leaves the sandbox: JSON, followed by the bytes that it refers to.

In the JSON, every array is a tag and its parts. `loads` trusts nothing. It calls only the
constructors in this file, and what it builds is bounded by the size of what it reads.
"""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import json
import math
import re
import sys
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Set, ValuesView
from importlib import import_module as _library
from pathlib import PurePath
from typing import Any

from ..._core.messages import Image
from ..._workspace import tables
from ..._workspace.figures import draw
from ..._workspace.introspection import is_a, is_array, library_of

MOST_JSON, MOST_BYTES = 32 << 20, 256 << 20
MOST_MESSAGE = MOST_BYTES + MOST_JSON
MOST_OF_VARIABLES = 8 << 20  # bytes, for copies of those that one step changes
LARGEST_PICTURE = 8 << 20  # bytes, of an image or a figure
LIBRARIES = ("numpy", "pandas", "polars")  # whose data it holds
_MOST_COLLISIONS = 64  # of keys with one hash, which take quadratic time to insert
_MOST_DIGITS = 4000
_NUMPY_TYPE = re.compile(r"[<>|](?:[biufcSU][1-9]\d*|[mM]8(?:\[\d*[a-zA-Z]+\])?)")
_PANDAS_TYPE = re.compile(
    r"object|str|string|boolean|U?Int\d+|Float\d+|period\[[\w-]+\]|interval\[[\w\[\]]+, \w+\]"
    r"|(?:u?int\d+|float|double|bool|string|large_string)\[pyarrow\]"
)
_FREQUENCY = re.compile(r"\d{0,3}(?:s|min|h|D|B|[MQY][SE]?|W)(?:-[A-Z]{3})?")
_POLARS_TYPE = re.compile(r"U?Int\d+|Float\d+|Boolean|String|Binary|Date|Time|Null|Categorical")
_PLOTLY = "plotly.basedatatypes.BaseFigure"
_NO_ADDRESS = re.compile(r"[\w-]*|data:image/.*", re.DOTALL)
_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_NEAREST: list[tuple[Any, Any]] = [
    (Mapping, dict),
    (tuple, tuple),
    (Set, set),
    ((list, range, deque, ValuesView), list),
    (bytearray, bytes),
]
_IMAGE_STARTS = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8\xff",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
}


class NotPlain(ValueError):
    """A value cannot be written as plain data, or some bytes cannot be read as it."""


class DefaultOutsideSandbox:
    """Stands for a field's default that only the host can make. The field is left out for it."""

    def __repr__(self) -> str:
        return "<a default that is made outside the sandbox>"

    def __bool__(self) -> bool:
        raise TypeError("This default is made outside the sandbox. Give the field a value.")


def dumps(
    value: object,
    *,
    exact: bool = False,
    room: int = MOST_BYTES,
    without: Collection[str] = (),
    records: Collection[str] = (),
) -> bytes:
    """Encode a value in at most `room` bytes, and `without` the objects of some libraries.

    Unless it must be `exact`, a record becomes a dict, an enum its value, and a figure an image.
    `records` names the classes that the reader will build again from such dicts.
    """
    writer = _Writer(exact, room, without, records)
    try:
        text = json.dumps(writer.node(value), separators=(",", ":")).encode()
    except (RecursionError, ValueError, TypeError) as error:
        raise NotPlain(str(error)) from None
    data = b"".join([len(text).to_bytes(8, "big"), text, *writer.buffers])
    if len(text) > MOST_JSON or len(data) > room:
        raise NotPlain("it is too large")
    return data


def loads(data: bytes) -> Any:
    """Decode untrusted bytes, or raise NotPlain."""
    size = int.from_bytes(data[:8], "big")
    if size > MOST_JSON:
        raise NotPlain("it is too large")
    try:
        return _Reader(memoryview(data)[8 + size :], len(data)).value(
            json.loads(data[8 : 8 + size])
        )
    except Exception as error:
        raise NotPlain(f"it is malformed ({type(error).__name__})") from None


def loads_figure(data: bytes) -> Any:
    """Decode a PNG image or a plotly figure, or raise NotPlain."""
    figure = loads(data) if len(data) <= LARGEST_PICTURE else None
    if not (_fits(figure, _PLOTLY) or (type(figure) is Image and figure.media_type == "image/png")):
        raise NotPlain("it is no figure")
    return figure


def may_hold_categorical(data: bytes) -> bool:
    """Tell, without decoding it, whether what `dumps` wrote may hold a pandas categorical."""
    return data.find(b'["categorical"', 0, 8 + int.from_bytes(data[:8], "big")) >= 0


def can_build(kind: type) -> bool:
    """Tell whether a class from outside the standard library is one that `loads` may build."""
    return kind is Image or kind.__module__.partition(".")[0] in (*LIBRARIES, "plotly")


def dicts_in(value: Any) -> Iterator[dict[Any, Any]]:
    """Yield the dicts in a value, at any depth."""
    pending = [value]
    while pending:
        if isinstance(part := pending.pop(), dict):
            yield part
            pending += part.values()
        elif isinstance(part, list | tuple):
            pending += part


class _Writer:
    """Turns a value into JSON's types, and collects its buffers."""

    def __init__(
        self, exact: bool, room: int, without: Collection[str], records: Collection[str]
    ) -> None:
        self._exact, self._room, self._without, self._records = exact, room, without, records
        self.buffers: list[bytes] = []

    def node(self, value: Any) -> Any:
        """Return the JSON for a value."""
        kind = type(value)
        self._take(len(value) if kind is str else 4)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind in (set, frozenset):
            return [kind.__name__, *self._keys(value)]
        if kind in (list, tuple):
            return [kind.__name__, *map(self.node, value)]
        if kind is dict:
            return ["dict", ["list", *self._keys(value)], self.node(list(value.values()))]
        if kind is bytes:
            self._take(len(value))
            self.buffers.append(value)
            return ["bytes", len(value)]
        library = library_of(value)
        take_apart = {"numpy": _of_numpy, "pandas": self._of_pandas, "polars": self._of_polars}
        if library in self._without:
            raise NotPlain(f"it needs {library}")
        if is_array(value) and value.nbytes > self._room:
            raise NotPlain("it is too large")
        if kind.__name__ == "YesNoArray" and "pandas" not in self._without:  # from `decide`
            return ["yes_no", self.node(value.__getstate__())]
        if parts := take_apart.get(library, _of_standard)(value):
            return [parts[0], *map(self.node, parts[1:])]
        if self._exact:
            raise NotPlain(f"a {kind.__name__} is not plain data")
        if _fits(value, _PLOTLY):
            _plotly(text := value.to_json())  # so that the model hears why the host would refuse it
            return ["plotly", self.node(text)]
        if kind.__name__ in self._records:
            return self.node(_arguments(value))
        return self.node(_simplified(value))

    def _keys(self, keys: Collection[Any]) -> list[Any]:
        nodes = list(map(self.node, keys))
        if any(type(node) is list and node[0] == "dict" for node in nodes):
            raise NotPlain("a record cannot be a key or be in a set, so use a list")
        return nodes

    def _take(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise NotPlain("it is too large")

    def _require_room(self, table: Any) -> None:
        if math.prod(table.shape) > self._room // 4:
            raise NotPlain("it is too large")

    def _of_pandas(self, value: Any) -> tuple[Any, ...] | None:
        pandas = sys.modules["pandas"]
        if isinstance(value, pandas.DataFrame | pandas.Series | pandas.Index):
            self._require_room(value)
        if isinstance(value, pandas.DataFrame):
            columns = [_column(column) for column in tables.columns(value)]
            return "frame", columns, value.index, value.columns
        if isinstance(value, pandas.Series):
            return "series", _column(value), value.index, value.name
        if isinstance(value, pandas.MultiIndex):
            return "levels", [value.get_level_values(n) for n in range(value.nlevels)]
        if isinstance(value, pandas.RangeIndex):
            return "range_index", value.start, value.stop, value.step, value.name
        if isinstance(value, pandas.Index):
            return "index", _column(value), value.name, getattr(value, "freqstr", None)
        if isinstance(value, pandas.Categorical):
            return "categorical", value.codes, value.categories, bool(value.ordered)
        if isinstance(value, pandas.arrays.DatetimeArray) and value.tz:
            return "zoned", value.tz_convert(None).to_numpy(), _zone(value.tz)
        if isinstance(value, pandas.api.extensions.ExtensionArray):
            name = str(value.dtype)
            return "extension", value.tolist(), name if _PANDAS_TYPE.fullmatch(name) else "object"
        if value is pandas.NA or value is pandas.NaT:
            return "missing", value is pandas.NaT
        if isinstance(value, pandas.Timestamp):
            return "timestamp", value.to_datetime64(), _zone(value.tz)
        if isinstance(value, pandas.Timedelta):
            return "duration", value.to_timedelta64()
        if isinstance(value, pandas.Period):
            return "period", value.ordinal, value.freqstr
        if isinstance(value, pandas.Interval):
            return "interval", value.left, value.right, value.closed
        return None

    def _of_polars(self, value: Any) -> tuple[Any, ...] | None:
        if is_a(value, "polars", "DataFrame"):
            self._require_room(value)
            return "polars_frame", value.get_columns()
        if is_a(value, "polars", "Series"):
            self._require_room(value)
            # As whole numbers, times keep their nanoseconds.
            cells = value.to_physical() if value.dtype.is_temporal() else value
            return "polars_series", value.name, cells.to_list(), _polars_type_name(value.dtype)
        return None


def _of_standard(value: Any) -> tuple[Any, ...] | None:
    kind = type(value)
    if kind is complex:
        return "complex", value.real, value.imag
    if kind is decimal.Decimal:
        return "decimal", str(value)
    if is_a(value, "uuid", "UUID"):
        return "uuid", str(value)
    if kind in (datetime.datetime, datetime.time):
        clock = value.replace(tzinfo=None).isoformat()
        return kind.__name__, clock, _zone(value.tzinfo), value.fold
    if kind is datetime.date:
        return "date", value.isoformat()
    if kind is datetime.timedelta:
        return "timedelta", value.days, value.seconds, value.microseconds
    if kind is Image:
        return "image", value.data, value.media_type
    return None


def _of_numpy(value: Any) -> tuple[Any, ...] | None:
    numpy = sys.modules["numpy"]
    if isinstance(value, numpy.str_ | numpy.bytes_):
        return "same", value.item()
    if isinstance(value, numpy.generic):
        return "scalar", numpy.asarray(value)
    if type(value) is not numpy.ndarray:
        return None
    if _NUMPY_TYPE.fullmatch(value.dtype.str):
        return "array", value.tobytes(), value.dtype.str, value.shape
    return ("objects", value.ravel().tolist(), value.shape) if value.dtype.kind in "OT" else None


def _column(column: Any) -> Any:
    return column.to_numpy() if is_a(column.dtype, "numpy", "dtype") else column.array


def _zone(zone: Any) -> str | float | None:
    """Return a time zone's name, or else its offset in seconds."""
    if zone is None:
        return None
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    if (offset := zone.utcoffset(None)) is None:
        raise NotPlain("its time zone has no name")
    return float(offset.total_seconds())


def _polars_type_name(dtype: Any) -> tuple[Any, ...]:
    name = dtype.base_type().__name__
    if name in ("List", "Array"):
        return "List", _polars_type_name(dtype.inner)
    if name == "Enum":
        return name, dtype.categories.to_list()
    if name == "Decimal":
        return name, dtype.precision, dtype.scale
    if name == "Datetime":
        return name, dtype.time_unit, dtype.time_zone
    if name == "Duration":
        return name, dtype.time_unit
    if not _POLARS_TYPE.fullmatch(name):
        raise NotPlain(f"a column of type {name} is not plain data")
    return (name,)


def _arguments(value: Any) -> Any:
    """Return what a record's class would be given to build it again."""
    if is_a(value, "pydantic", "RootModel"):
        return value.root
    if is_a(value, "pydantic", "BaseModel"):
        given = dict(value.model_extra or {})
        for name, field in type(value).model_fields.items():
            alias, item = field.validation_alias, getattr(value, name)
            if name in value.model_fields_set or item is not field.default:  # which is not checked
                given[alias if isinstance(alias, str) else name] = item
    elif isinstance(value, tuple) and hasattr(value, "_asdict"):
        given = value._asdict()
    elif type(given := _simplified(value)) is not dict:
        return given
    return {name: item for name, item in given.items() if type(item) is not DefaultOutsideSandbox}


def _simplified(value: Any) -> Any:
    """Return the plain value that is nearest to one of another class."""
    if isinstance(value, PurePath):  # the host would read a path's file to describe it
        return str(value)
    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    if is_a(value, "pydantic", "BaseModel"):
        return value.model_dump(by_alias=True)
    if is_a(figure := getattr(value, "figure", None), "matplotlib.figure", "Figure"):
        return draw(figure)
    if is_a(value, "numpy", "dtype") or is_a(value, "pandas.api.extensions", "ExtensionDtype"):
        return str(value)
    if isinstance(value, range) and value[MOST_JSON // 8 :]:  # len() could overflow
        raise NotPlain("it is too large")
    for kinds, plain in _NEAREST:
        if isinstance(value, kinds):
            return plain(value)
    raise NotPlain(f"a {type(value).__name__} is not plain data")


class _Reader:
    """Builds the value that some JSON stands for. Each byte after it is used at most once."""

    def __init__(self, buffers: memoryview, size: int) -> None:
        self._rest = buffers
        self._labels = max(size, 1 << 20)  # that ranges may still stand for

    def value(self, node: Any) -> Any:
        """Return the value for some JSON."""
        if type(node) is not list:
            _require(type(node) is not dict)
            return node
        tag, parts = node[0], [self.value(part) for part in node[1:]]
        if tag == "bytes":
            _require(0 <= parts[0] <= len(self._rest))
            data, self._rest = self._rest[: parts[0]], self._rest[parts[0] :]
            return bytes(data)
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](_keys(parts) if tag.endswith("set") else parts)
        if tag == "range_index":
            self._labels -= len(range(*parts[:3]))
            _require(self._labels >= 0)
        kinds, build = _BUILDERS[tag]
        _require(all(map(_fits, parts, kinds)) and len(parts) == len(kinds))
        return build(*parts)


def _fits(part: object, kind: Any) -> bool:
    """Check a part's type. A string names a class of a library, which need not be loaded."""
    return is_a(part, *kind.rsplit(".", 1)) if isinstance(kind, str) else isinstance(part, kind)


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _keys(keys: list[Any]) -> list[Any]:
    _require(max(Counter(map(hash, keys)).values(), default=0) <= _MOST_COLLISIONS)
    return keys


def _decimal(text: str) -> decimal.Decimal:
    number = decimal.Decimal(text)
    _require(len(text) <= _MOST_DIGITS and abs(number.adjusted()) <= _MOST_DIGITS)
    return number


def _time_zone(zone: str | float | None) -> datetime.tzinfo | None:
    import zoneinfo

    if isinstance(zone, str):
        return zoneinfo.ZoneInfo(zone)
    return None if zone is None else datetime.timezone(datetime.timedelta(seconds=zone))


def _clock(kind: Any) -> Callable[..., Any]:
    def build(text: str, zone: str | float | None, fold: int) -> Any:
        return kind.fromisoformat(text).replace(tzinfo=_time_zone(zone), fold=fold)

    return build


def _image(data: bytes, media_type: str) -> Image:
    _require(data.startswith(_IMAGE_STARTS[media_type]))
    return Image(data, media_type)


def _plotly(text: str) -> Any:
    """Build a figure through plotly's own checks. Whatever shows it must have nothing to fetch."""
    if len(text) > LARGEST_PICTURE:
        raise NotPlain("it is too large")
    given, kind = json.loads(text), _library("plotly.graph_objects").Figure
    _require(not any(key.startswith("_") for part in dicts_in(given) for key in part))
    figure = kind(given["data"], given["layout"], given.get("frames"))
    for part in dicts_in(figure.to_dict()):
        named = [part.get(key) for key in ("source", "geojson", "style")]
        is_remote = any(isinstance(x, str) and not _NO_ADDRESS.fullmatch(x) for x in named)
        if is_remote or "layers" in part or isinstance(part.get("style"), dict):
            raise NotPlain("it would load an image or a map from an address of its own")
    return figure


def _shaped(cells: Any, shape: tuple[int, ...]) -> Any:
    # An array without cells could still have a vast number of rows.
    _require(math.prod(filter(None, shape)) <= max(cells.size, 1 << 16))
    return cells.reshape(shape)


def _array(data: bytes, dtype: str, shape: tuple[int, ...]) -> Any:
    _require(_NUMPY_TYPE.fullmatch(dtype))
    cells = _library("numpy").frombuffer(data, dtype)
    if cells.dtype.kind == "U":  # NumPy would make strings that Python cannot handle
        data.decode("utf-32-be" if dtype[0] == ">" else "utf-32-le", "surrogatepass")
    return _shaped(cells.copy(), shape)


def _objects(cells: list[Any], shape: tuple[int, ...]) -> Any:
    return _shaped(_library("numpy").fromiter(cells, object, len(cells)), shape)


def _series(cells: Any, index: Any = None, name: object = None) -> Any:
    _require(cells.ndim == 1)
    return _library("pandas").Series(cells, index, cells.dtype, name)


def _frame(columns: list[Any], index: Any, labels: Any) -> Any:
    pandas = _library("pandas")
    _require(all(len(column) == len(index) for column in columns))
    frame = pandas.DataFrame(dict(enumerate(map(_series, columns))), pandas.RangeIndex(len(index)))
    frame.index, frame.columns = index, labels
    return frame


def _index(cells: Any, name: object, frequency: str | None) -> Any:
    pandas = _library("pandas")
    index = pandas.Index(cells, cells.dtype, name=name, tupleize_cols=False)
    # Some frequencies take very long to check, and leaving one out changes no value.
    if isinstance(index, pandas.DatetimeIndex) and _FREQUENCY.fullmatch(frequency or ""):
        index.freq = frequency
    return index


def _extension(cells: list[Any], dtype: str) -> Any:
    _require(_PANDAS_TYPE.fullmatch(dtype))
    objects = _objects(cells, (len(cells),))
    return objects if dtype == "object" else _library("pandas").array(objects, dtype)


def _yes_no(cells: list[Any]) -> Any:
    from ..decisions.column import yes_no_column

    _require(all(isinstance(cell, bool | None) for cell in cells))
    return yes_no_column(cells)


def _pandas_zone(zone: str | float) -> Any:
    """Check a zone. A name stays a name, since pandas 2 and 3 use different classes for it."""
    checked = _time_zone(zone)
    return zone if isinstance(zone, str) else checked


def _zoned(times: Any, zone: str | float) -> Any:
    return _library("pandas").DatetimeIndex(times, tz="UTC").tz_convert(_pandas_zone(zone)).array


def _timestamp(time: Any, zone: str | float | None) -> Any:
    stamp = _library("pandas").Timestamp(time)
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(_pandas_zone(zone))


def _polars_type(name: str, *details: Any) -> Any:
    polars = _library("polars")
    if name == "List":
        return polars.List(_polars_type(*details[0]))
    if name in ("Enum", "Decimal", "Datetime", "Duration"):
        return getattr(polars, name)(*details)
    _require(_POLARS_TYPE.fullmatch(name))
    return getattr(polars, name)


def _polars_series(name: str, cells: list[Any], kind: tuple[Any, ...]) -> Any:
    polars, dtype = _library("polars"), _polars_type(*kind)
    try:
        if dtype.is_temporal():
            return polars.Series(name, cells, polars.Int64).cast(dtype)
        return polars.Series(name, cells, dtype)
    except polars.exceptions.PanicException:  # which is no Exception
        raise ValueError from None


def _of_all(kind: str, parts: list[Any]) -> list[Any]:
    _require(all(_fits(part, kind) for part in parts))
    return parts


_ZONE = str | float | None
_ARRAY, _INDEX = "numpy.ndarray", "pandas.Index"
# By tag: the types of its parts, and what builds the value from them.
_BUILDERS: dict[str, tuple[tuple[Any, ...], Callable[..., Any]]] = {
    "same": ((object,), lambda value: value),
    "dict": ((list, list), lambda keys, values: dict(zip(_keys(keys), values, strict=True))),
    "complex": ((float, float), complex),
    "decimal": ((str,), _decimal),
    "uuid": ((str,), lambda text: _library("uuid").UUID(text)),
    "datetime": ((str, _ZONE, int), _clock(datetime.datetime)),
    "time": ((str, _ZONE, int), _clock(datetime.time)),
    "date": ((str,), datetime.date.fromisoformat),
    "timedelta": ((int, int, int), datetime.timedelta),
    "image": ((bytes, str), _image),
    "plotly": ((str,), _plotly),
    "array": ((bytes, str, tuple), _array),
    "objects": ((list, tuple), _objects),
    "scalar": ((_ARRAY,), lambda array: array[()]),
    "frame": ((list, _INDEX, _INDEX), _frame),
    "series": ((object, _INDEX, object), _series),
    "index": ((object, object, str | None), _index),
    "levels": ((list,), lambda xs: _library("pandas").MultiIndex.from_arrays(_of_all(_INDEX, xs))),
    "range_index": (
        (int, int, int, object),
        lambda start, stop, step, name: _library("pandas").RangeIndex(start, stop, step, name=name),
    ),
    "categorical": (
        (_ARRAY, _INDEX, bool),
        lambda *parts: _library("pandas").Categorical.from_codes(*parts),
    ),
    "zoned": ((_ARRAY, _ZONE), _zoned),
    "extension": ((list, str), _extension),
    "yes_no": ((list,), _yes_no),
    "missing": ((bool,), lambda is_time: getattr(_library("pandas"), "NaT" if is_time else "NA")),
    "timestamp": (("numpy.datetime64", _ZONE), _timestamp),
    "duration": (("numpy.timedelta64",), lambda time: _library("pandas").Timedelta(time)),
    "period": ((int, str), lambda n, unit: _library("pandas").Period(ordinal=n, freq=unit)),
    "interval": ((object, object, str), lambda *parts: _library("pandas").Interval(*parts)),
    "polars_series": ((str, list, tuple), _polars_series),
    "polars_frame": (
        (list,),
        lambda xs: _library("polars").DataFrame(_of_all("polars.Series", xs)),
    ),
}
