import collections
import dataclasses
import sqlite3
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

from peterlite import UsageError, describe, peter


@dataclasses.dataclass
class Study:
    name: str
    rows: list
    token: str = dataclasses.field(default="hidden-value", repr=False)


class Broken:
    def __repr__(self):
        raise RuntimeError


class Counted:
    """Counts how often anything looks at it."""

    looks = 0

    def __repr__(self):
        Counted.looks += 1
        return "c"


class Wrapper:
    def __init__(self, rows):
        self.rows = rows

    def __repr__(self):
        return f"Wrapper({self.rows})"

    def total(self): ...


def scale(x: float, by: int = 2) -> float:
    """Multiply.

    More."""


@pytest.mark.parametrize(
    ("obj", "expected"),
    [
        (3.5, "float: 3.5"),
        pytest.param(10**5000, "<int of 16,610 bits>", id="huge-int"),
        ("héllo", "str, 5 characters: 'héllo'"),
        ((1,), "tuple of 1: (1,)"),
        ({"a": [1, {2}]}, "dict of 1: {'a': [1, {2}]}"),
        (list(range(99)), "list of 99: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, ... 88 more]"),
        (Study("pilot", [1]), "Study(name='pilot', rows=[1])"),
        (collections.namedtuple("P", "x y")(1, 2), "P(x=1, y=2)"),
        (Wrapper([1]), "Wrapper([1])"),
        (scale, "function scale(x: float, by: int = 2) -> float: Multiply."),
        (np, "module numpy"),
        (np.eye(2), "numpy ndarray, shape (2, 2), float64: 1.0, 0.0, 0.0, 1.0"),
        (pd.Series([1.25], ["a"], name="w"), "pandas Series 'w', 1 x float64: 'a': 1.25"),
        (pl.Series("w", [1]), "polars Series 'w', 1 x Int64: 1"),
        ([np.zeros((4, 5))], "list of 1: [<ndarray 4x5>]"),
        ([Broken(), 1], "list of 2: [<Broken, whose repr raised RuntimeError>, 1]"),
        (Broken(), "<Broken, whose repr raised RuntimeError>"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_small_objects(obj, expected):
    assert describe(obj) == expected


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames(frame):
    text = describe(frame({"n": range(5000), "half": [0.5] * 5000})).lower()
    assert "5,000 rows x 2 columns: 'n' int64, 'half' float64\nfirst rows:\n  0, 0.5\n" in text
    wide = describe(frame({f"column_{n}": [n] for n in range(500)}))
    assert "'column_0'" in wide
    assert wide.endswith("more")
    assert "0 rows x 0 columns" in describe(frame())


def test_an_index_that_matters_is_named():
    assert "index ['day']" in describe(pd.DataFrame({"day": [7, 2, 4], "n": 1}).set_index("day"))
    assert "not collected" in describe(pl.LazyFrame({"a": [1]}))


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        tuple,
        set,
        collections.deque,
        collections.UserList,
        lambda items: dict(enumerate(items)),
        lambda items: [[items]] * 1000,
        lambda items: Study("big", items),
        Wrapper,
        lambda items: [Wrapper(items)],
        np.array,
        pd.Series,
        lambda items: pd.DataFrame({"c": items}),
    ],
)
def test_a_large_object_is_barely_looked_at(wrap):
    obj, Counted.looks = wrap([Counted() for _ in range(20_000)]), 0
    assert len(describe(obj)) <= 600
    assert Counted.looks < 150
    assert len(describe(obj, budget=20)) <= 80


def test_cycles_and_iterators():
    loop = []
    loop.append(loop)
    assert describe(loop) == "list of 1: [[[[<list>]]]]"
    numbers = (n for n in range(3))
    assert "iterator" in describe(numbers)
    describe([numbers])
    assert list(numbers) == [0, 1, 2]


def test_paths():
    Path("data").mkdir()
    Path("data/a.csv").write_text("xy")
    assert describe(Path("data/a.csv").absolute()) == "Path 'data/a.csv': a file of 2 bytes"
    assert describe(Path("data")) == "Path 'data': a folder with a.csv"
    assert describe(Path("nope")) == "Path 'nope': does not exist"


@pytest.mark.parametrize("connect", [sqlite3.connect, duckdb.connect])
def test_databases(connect):
    connection = connect(":memory:")
    connection.execute('CREATE TABLE "my sales" (id INTEGER, amount DOUBLE)')
    assert describe(connection).endswith("tables: my sales(id INTEGER, amount DOUBLE)")
    connection.close()
    assert "describing it raised" in describe(connection)


def test_another_database_connection_is_neither_queried_nor_printed():
    methods = dict.fromkeys(["cursor", "commit", "close", "__repr__"], pytest.fail)
    assert "a database connection" in describe(type("Connection", (), methods)())


def test_a_type_can_have_its_own_description():
    class Tensor: ...

    class Sparse(Tensor): ...

    describe.register(Tensor)(lambda obj: "a tensor " * 1000)
    assert describe(Sparse(), budget=5) == "a tensor a tensor..."
    assert "item: a tensor" in peter.preview("Look.", Tensor()).messages[0].text
    with pytest.raises(UsageError, match="budget"):
        describe(1, budget=0)


def test_awkward_objects():
    reading = type("Reading", (map,), {"__repr__": lambda self: str(list(self))})(str, [1])
    assert (describe([reading]), list(reading)) == ("list of 1: [<Reading>]", ["1"])
    assert describe(dict.fromkeys(range(9000)).keys()).startswith("dict_keys of 9,000")
    assert "2020-01-01 00:00:00, 7" in describe(pd.DataFrame([7], pd.to_datetime(["2020"])))
    assert "<Series 9000>" in describe(pl.DataFrame({"a": [list(range(9000))]}))
    connection = sqlite3.connect(":memory:")
    connection.executescript("CREATE VIEW a AS SELECT * FROM gone; CREATE TABLE b (c INT)")
    assert describe(connection).endswith("a(unreadable), b(c INT)")


def test_a_long_list_of_records_is_described_as_a_table():
    rows = [
        {"soil": "sand", "cm": "" if n == 20 else str(n), "password": "hunter22"} for n in range(36)
    ]
    heading, _, first, *_ = describe(rows).splitlines()
    assert heading.startswith("list of 36 dicts with the keys 'soil' (str), 'cm' (str, some empty)")
    assert first.startswith("  'sand', '0', ") and "hunter22" not in first
