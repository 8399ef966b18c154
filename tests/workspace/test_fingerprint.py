"""Any edit changes the hash; a library's way of storing the same content does not."""

import builtins
import dataclasses
import datetime
import decimal
import enum
import functools
import io
import json
import re
import sqlite3
import threading
from collections import OrderedDict, deque, namedtuple
from pathlib import Path
from xml.etree import ElementTree

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import kinds, python

from peterlite import PeterWarning
from peterlite._workspace.fingerprint import fingerprint

N = 70_000  # more than one chunk


@dataclasses.dataclass(slots=True)
class Slotted:
    _value: object


class Plain:
    def __init__(self, value):
        self._value = value


def database(value, kind=""):
    connection = sqlite3.connect(":memory:")
    connection.row_factory = lambda cursor, row: None
    connection.execute(f"CREATE {kind} TABLE t AS SELECT ? AS a", [value])
    return connection


def row(value):
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    return connection.execute("SELECT ?", [value]).fetchone()


def file(value):
    Path("data.csv").write_text(str(value))
    return Path("data.csv")


def linked(value):
    for _ in range(5000):
        value = [value]
    return value


def among(value, rest=0):
    return [rest] * (N - 2) + [value, rest]


MAKERS = {
    "list": among,
    "text": lambda v: "a" * N + str(v),
    "bytes": lambda v: bytes(among(v)),
    "nested": lambda v: {"a": [({"b": {v}},)], 2: None},
    "key": lambda v: {(v, "a"): 1},
    "deque": lambda v: deque([v]),
    "view": lambda v: {"a": v}.values(),
    "deep": linked,
    "slots": Slotted,
    "instance": Plain,
    "enum": lambda v: enum.Enum("E", {"A": v}).A,
    "int subclass": lambda v: type("Id", (int,), {})(v),
    "date": lambda v: datetime.date(2020, 1, v),
    "delta": lambda v: datetime.timedelta(microseconds=v),
    "decimal": decimal.Decimal,
    "pattern": lambda v: re.compile(str(v)),
    "buffer": lambda v: io.StringIO(str(v)),
    "last bit": lambda v: np.array(among(1 + v * 2.0**-52)),
    "matrix": lambda v: np.array([among(v), among(0)]).T,
    "structured": lambda v: np.array([(0, v)], dtype="i4,f4"),
    "masked": lambda v: np.ma.array([1, 1], mask=[v == 1, False]),
    "scalar": np.float32,
    "nanosecond": lambda v: pd.Series(pd.to_datetime([v], unit="ns")),
    "zoned": lambda v: pd.Series(pd.to_datetime([v], unit="s", utc=True)),
    "strings": lambda v: pd.DataFrame({"a": 0, "s": among(str(v), "x")}),
    "big nullable": lambda v: pd.Series([2**60 + v, None], dtype="Int64"),
    "category": lambda v: pd.Categorical(["a", str(v)]),
    "cell list": lambda v: pd.DataFrame({"a": [[0, v]]}),
    "index": lambda v: pd.DataFrame({"a": [0]}, index=[v]),
    "multi-index": lambda v: pd.Series(0, pd.MultiIndex.from_tuples([("a", v)])),
    "column name": lambda v: pd.DataFrame({v: [0]}),
    "period": lambda v: pd.Series([pd.Period(f"2020-0{v}")]),
    "groupby": lambda v: pd.DataFrame({"g": [0], "a": [v]}).groupby("g"),
    "polars": lambda v: pl.DataFrame({"a": among(v), "s": "x"}),
    "sqlite": database,
    "sqlite row": row,
    "duckdb": lambda v: duckdb.connect().execute(f"CREATE TABLE t AS SELECT {v} AS a"),
    "tensor": lambda v: type("Tensor", (), {"__array__": lambda *a, **k: np.array([v])})(),
    "file": file,
    "open file": lambda v: file(v).open(),
    "lazy": lambda v: pl.LazyFrame({"a": [0, v]}),
    "polars zone": lambda v: pl.Series([0], dtype=pl.Datetime("us", f"Etc/GMT+{v}")),
    "category order": lambda v: pd.Categorical([1, 2], [v, 3 - v], ordered=True),
    "xml": lambda v: ElementTree.fromstring(f"<a><b>{v}</b></a>"),
    "partial": lambda v: functools.partial(sum, [v]),
    "exception": ValueError,
    "class": lambda v: type("Config", (), {"rate": v}),
    "class attribute": lambda v: type("Config", (), {"rate": v})(),
    "field name": lambda v: namedtuple("Point", f"x{v}")(0),
    "record": lambda v: [{"id": n, "tags": ["a", v if n == 4500 else 0]} for n in range(5000)],
    "dated record": lambda v: [{"on": datetime.date(2020, 1, v), "sum": decimal.Decimal(1)}],
    "huge integer": lambda v: [10**5000 + v],
    "largest integer": lambda v: np.array([2**64 - v], dtype="u8"),
    "cell border": lambda v: pd.Series(["a" * v, "a" * (3 - v)], dtype=object),
    "missing text": lambda v: pd.Series(["a", None if v == 1 else ""]),
    "own cache": lambda v: type("Store", (), {"__init__": lambda s: vars(s).update(_cache=v)})(),
    "list subclass": lambda v: type("Rows", (list,), {})([v]),
    "iterator": lambda v: iter([v]),
    "method": lambda v: [v].index,
    "threshold": lambda v: eval(f"lambda x: x > {v}"),
    "operator": lambda v: eval(f"lambda x: x {'+-'[v - 1]} x"),
    "method body": lambda v: type("Shop", (), {"rate": eval(f"lambda self: {v}")})(),
    "registered frame": lambda v: duckdb.connect().register("t", pd.DataFrame({"a": [v]})),
    "temporary table": lambda v: database(v, "TEMP"),
    "duckdb schema": lambda v: duckdb.connect().execute(
        f"CREATE SCHEMA s; CREATE TABLE s.t AS SELECT {v} AS a"
    ),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_one_edit_changes_it_and_a_rebuild_does_not(make):
    assert fingerprint(make(1)) == fingerprint(make(1)) != fingerprint(make(2))


def test_an_unreadable_view_is_reported_and_hides_no_other_table():
    one, other = database(1), database(2)
    for connection in (one, other):
        connection.execute("CREATE VIEW a AS SELECT * FROM dropped")
    with pytest.warns(PeterWarning, match="cannot be read.*dropped"):
        assert fingerprint(one) != fingerprint(other)


def test_sparse_matrices_and_arrow_tables():
    sparse, arrow = pytest.importorskip("scipy.sparse"), pytest.importorskip("pyarrow")
    assert fingerprint(sparse.csr_array([[0, 1]])) == fingerprint(sparse.coo_array([[0, 1]]))
    assert fingerprint(sparse.csr_array([[0, 1]])) != fingerprint(sparse.csr_array([[1, 0]]))
    assert fingerprint(arrow.table({"a": [1]})) != fingerprint(arrow.table({"a": [2]}))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (pd.Series(["a", None], dtype=object), pd.Series(["a", np.nan], dtype="string")),
        (pd.Series(["2020"], dtype="datetime64[ns]"), pd.Series(["2020"], dtype="datetime64[s]")),
        (pd.Series([1, 2]), pd.Series([1, 2], index=[0, 1], dtype="int32")),
        (np.array([np.nan]), -np.array([np.nan])),
        (np.arange(4).reshape(2, 2), np.asfortranarray(np.arange(4).reshape(2, 2))),
        ([np.float64(1.5), np.int8(1), np.str_("a")], [1.5, 1, "a"]),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (threading.Event(), threading.Event()),
        ([[[1], ...]] * 2, [[[1], ...], [[1], ...]]),
        (
            pd.Series(["é\0", None, "b"], dtype=object),
            pd.Series(["", "é\0", None, "b"], dtype="string[pyarrow]")[1:].reset_index(drop=True),
        ),
    ],
)
def test_the_same_content_stored_differently(one, other):
    assert fingerprint(one) == fingerprint(other)


def test_look_alikes_differ():
    values = [1, 1.0, True, "1", b"1", [1], (1,), {1}, [[1]], ["a;b"], ["a", "b"], [[], 1], None]
    values += [[(1,), [2]], [[1], (2,)], [(1,)], [{1: 2}], [{"1": 2}], [1.0], [True], ["1"]]
    values += [OrderedDict(a=1, b=2), OrderedDict(b=2, a=1)]
    assert len(set(map(fingerprint, values))) == len(values)


def test_cycles_end_and_iterators_are_not_consumed():
    loop, numbers = [], iter([1, 2])
    loop += [loop, numbers]
    assert fingerprint(loop) != fingerprint([numbers])
    assert list(numbers) == [1, 2]


texts = st.text("a;'\\) é", max_size=3)  # with the characters that part one token from the next
json_values = st.recursive(
    st.none() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


@given(json_values, json_values)
def test_it_agrees_with_equality(one, other):
    assert (fingerprint(one) == fingerprint(other)) == (one == other)


def test_objects_of_real_libraries_changed_and_unchanged_in_another_process():
    program = f"import runpy; runpy.run_path({kinds.__file__!r}, run_name='__main__')"
    there = json.loads(python("-c", program, env={"PYTHONHASHSEED": "7"}).stdout)
    assert there.keys() == kinds.KINDS.keys()
    assert len(there) >= 30
    assert [
        name for name, build in kinds.KINDS.items() if fingerprint(build(1)) != there[name]
    ] == []
    assert [
        name for name, build in kinds.KINDS.items() if fingerprint(build(2)) == there[name]
    ] == []


@pytest.mark.parametrize(
    ("kind", "use"),
    [
        ("graph", lambda graph: (list(graph.edges), graph.degree["a"])),
        ("netcdf_file", lambda data: data.load()),
        ("regression", lambda fit: (fit.params, fit.rsquared, fit.pvalues)),
        ("geometries", lambda table: table.sindex),
        ("forest", lambda model: model.predict([[1.0]])),
        ("table_labels", lambda table: (table["a"], table.loc[0])),
        ("figure", lambda axes: axes.figure.savefig(io.BytesIO())),
    ],
)
def test_using_an_object_does_not_change_it(kind, use):
    if kind not in kinds.KINDS:
        pytest.skip("its library is not installed")
    obj = kinds.KINDS[kind](1)
    before = fingerprint(obj)
    use(obj)
    assert fingerprint(obj) == before


def test_a_librarys_scratch_memory_is_not_content():
    models = pytest.importorskip("statsmodels.api")
    fit = models.GLM([1, 2, 4], [[1], [2], [3]]).fit()
    before = fingerprint(fit)
    fit.model._tmp_like_exog = np.ones((3, 1))
    assert fingerprint(fit) == before


def defined(source):
    names = {"__name__": "job"}
    exec(compile(source, "job.py", "exec"), names)
    return names["f"]


@pytest.mark.parametrize(
    ("source", "one", "other"),
    [
        ("f = lambda a, b: %s", "a - b", "b - a"),
        ("f = lambda a, b: a %s b", "in", "not in"),
        ("f = lambda a, b: a %s b", "and", "or"),
        ("f = lambda a: %s", "1 if a else 2", "2 if a else 1"),
        ("f = lambda a: [%sx for x in a]", "", "-"),
        ("def f(a):\n  if a:\n    a.pop()\n%s  a.clear()\n  return a", "", "  "),
        ("class f:\n  rate = property(lambda self: %s)", "1", "2"),
        ("class f:\n  def __call__(self): return %s", "1", "2"),
    ],
)
def test_every_edit_to_a_function_counts_but_its_place_does_not(source, one, other):
    assert fingerprint(defined(source % one)) != fingerprint(defined(source % other))
    assert fingerprint(defined(source % one)) == fingerprint(defined("\n# moved\n" + source % one))


def test_another_version_of_python_compares_a_function_by_its_terms():
    here = fingerprint(lambda a: a + 1)
    method = "2.py39.0a1b2c3d"
    there = f"{method}:{here.partition(':')[2]}"
    assert fingerprint(lambda a: a + 1, method) == there != fingerprint(lambda a: a + 2, method)


def test_a_cached_property_is_not_content():
    class Order(Plain):
        double = functools.cached_property(lambda self: self._value * 2)

    used = Order(1)
    assert used.double == 2
    assert fingerprint(used) == fingerprint(Order(1))


def test_what_cannot_be_read_is_reported_and_hides_nothing_beside_it():
    rows = (number for number in range(3))
    with pytest.warns(PeterWarning, match="a generator does not show what it holds"):
        assert fingerprint(Plain([rows, 1])) != fingerprint(Plain([rows, 2]))
    assert list(rows) == [0, 1, 2]


@pytest.mark.skipif(not hasattr(builtins, "frozendict"), reason="it came with Python 3.15")
def test_a_frozendict():
    frozen = builtins.frozendict
    assert fingerprint(frozen(a=1, b=2)) == fingerprint(frozen(b=2, a=1))
    assert fingerprint(frozen(a=1)) != fingerprint(frozen(a=2))


def test_the_methods_never_change():
    """Stored cassettes hold these. A different value needs a new method number."""
    frame = pd.DataFrame({"n": [1, 2], "x": [0.5, None], "s": ["é", None]})
    frame["t"] = pd.to_datetime(["2020-01-01", None])
    mixed = {"a": [1, 2.5, None, ("b", {True})], "p": Plain(b"x")}
    assert [fingerprint(one, "1") for one in (frame, mixed)] == [
        "1:b50b83ac968c1438",
        "1:b1ea03367827f9b3",
    ]
    assert [fingerprint(one, "2").split(":")[1] for one in (frame, mixed, [{"a": 1.5}])] == [
        "ae11422a1de9b18c",
        "48d2b21895bc3632",
        "271462659d10f4dd",
    ]
