"""Values against the less common hints."""

import dataclasses
import enum
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, MutableMapping
from datetime import date, timedelta
from typing import Generic, Literal, TypeVar

import numpy as np
import pydantic
import pytest

from peterlite._core.hints import convert, schema_of
from peterlite._core.schema import Mismatch

T = TypeVar("T")
Color = enum.Enum("Color", {"RED": "red"})
Numbers = pydantic.RootModel[list[int]]


@dataclasses.dataclass
class Box(Generic[T]):
    held: T


class Person(pydantic.BaseModel):
    first_name: str = pydantic.Field(alias="firstName", description="Given name")
    age: int = pydantic.Field(0, ge=0)


@pytest.mark.parametrize(
    ("hint", "given", "wanted", "wrong"),
    [
        (timedelta, np.timedelta64(10**9, "ns"), timedelta(seconds=1), 1),
        (float, np.int8(1), 1.0, np.timedelta64(2, "ns")),
        (date, np.datetime64("2020-01-01"), date(2020, 1, 1), 1),
        (pydantic.PositiveInt, 1, 1, -1),
        (Box[int], {"held": 1}, Box(1), Box("s")),
        (deque[int], [1], deque([1]), deque("s")),
        (Iterable[int], {1: 0}.keys(), {1: 0}.keys(), ["s"]),
        (OrderedDict[str, int], {"a": 1}, OrderedDict(a=1), OrderedDict(a="s")),
        (defaultdict[str, int], {"a": 1}, defaultdict(None, a=1), {"a": "s"}),
        (MutableMapping[str, int], {"a": 1}, {"a": 1}, {"a": "s"}),
        (type[Exception], KeyError, KeyError, int),
        (Literal[Color.RED], "red", Color.RED, "blue"),
        (Numbers, [1], Numbers([1]), ["s"]),
        (Person, {"firstName": "A"}, Person(firstName="A"), {"firstName": "A", "age": -1}),
    ],
)
def test_what_fits_is_converted_and_the_rest_refused(hint, given, wanted, wrong):
    value = convert(given, hint, "it")
    assert (value, type(value)) == (wanted, type(wanted))
    with pytest.raises(Mismatch):
        convert(wrong, hint, "it")


def test_a_pydantic_schema_asks_for_what_validation_takes():
    assert schema_of(Person)["properties"] == {
        "firstName": {"type": "string", "description": "Given name"},
        "age": {"type": "integer", "minimum": 0},
    }
    assert schema_of(Numbers) == {"type": "array", "items": {"type": "integer"}}
