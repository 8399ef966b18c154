"""Turn values, arrays and text columns into bytes for a fingerprint, in bulk.

The bytes depend only on the values: not on their width, unit or layout in memory, nor on the
version of a library.
"""

from __future__ import annotations

import contextlib
import datetime
import decimal
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from .libraries import is_a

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
