"""An artifact's data comes back as it went in, and a page gets plain JSON."""

import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from peterlite import UsageError
from peterlite._features.artifacts.versions import data_file, decode, encode, plain

WHEN = dt.datetime(2026, 3, 29, 1, 30, tzinfo=dt.timezone.utc)
FRAME = pd.DataFrame(
    {
        "n": np.array([1, 2, 3], "int16"),
        "x": [0.1, np.nan, np.inf],
        "text": ["é", None, "</script>"],
        "maybe": pd.array([2**60 + 1, None, 3], "Int64"),
        "flag": pd.array([True, None, False], "boolean"),
        "size": pd.Categorical(["l", None, "s"], ["s", "m", "l"], ordered=True),
        "band": pd.cut([1, 5, 99], [0, 3, 9]),
        "day": pd.to_datetime(["2026-01-01 00:00:00.000000001", None, "2026-06-01 00:00:00.0"]),
        "local": pd.date_range("2026-03-28", periods=3, tz="Europe/Paris"),
        "took": pd.to_timedelta(["1h", None, "-3ms"]),
        "month": pd.period_range("2026-01", periods=3, freq="M"),
        "days": pd.Categorical(pd.to_datetime(["2026-01-01", None, "2026-01-01"])),
        "price": [Decimal("1.10"), dt.date(2026, 1, 1), [1, 2]],
    }
)


def stored(obj):
    return json.loads(data_file(encode(obj)))["value"]


@pytest.mark.parametrize(
    "obj",
    [
        {"a": [1, 2.5, None, True, "é\ud800"], "b": (1, {2}), "c": {1: "x", (1, 2): "y"}},
        {"$": "float", "value": "nan"},
        [WHEN, WHEN.date(), WHEN.time(), dt.timedelta(days=2, microseconds=5), Decimal("0.10")],
        [float("inf"), 10**30],
    ],
)
def test_plain_python_comes_back_equal(obj):
    assert repr(decode(stored(obj))) == repr(obj)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.iloc[:0],
        FRAME.set_index("local"),
        FRAME.set_index(["n", "size"]),
        FRAME.iloc[[2, 0]],
        FRAME.groupby("n").agg({"x": ["min", "max"]}),
        pd.DataFrame([[1, 2]], columns=["a", "a"]),
    ],
)
def test_a_pandas_frame_keeps_its_types_and_index(frame):
    pd.testing.assert_frame_equal(decode(stored(frame)), frame, check_freq=False)


def test_a_series_and_a_type_that_its_name_does_not_restore():
    series = FRAME.set_index("text")["x"]
    pd.testing.assert_series_equal(decode(stored(series)), series)
    node = stored(pd.Series([1, 2]))
    node["value"][0]["dtype"] = "someone's own"
    assert decode(node).tolist() == [1, 2]


def test_polars_keeps_its_types():
    frame = pl.DataFrame(
        {
            "n": pl.Series([1, None], dtype=pl.Int8),
            "x": [1.5, float("inf")],
            "size": pl.Series(["l", "s"], dtype=pl.Enum(["s", "l"])),
            "kind": pl.Series(["a", None], dtype=pl.Categorical),
            "at": pl.Series([WHEN, None]).dt.convert_time_zone("Asia/Tokyo"),
            "took": [dt.timedelta(1), None],
            "day": [WHEN.date(), None],
            "many": [[1], [2, 3]],
        }
    )
    back = decode(stored(frame))
    assert back.equals(frame) and back.schema == frame.schema
    assert decode(stored(frame["n"])).equals(frame["n"])


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6, dtype="float32").reshape(2, 3),
        np.zeros((0, 3)),
        np.array(["a", "bc"]),
        np.array(["2026-01-01", "NaT"], "datetime64[ns]"),
        np.array([1, 2], "timedelta64[s]"),
    ],
)
def test_an_array_keeps_its_shape_and_type(array):
    np.testing.assert_array_equal(decode(stored(array)), array, strict=True)


def test_a_page_gets_rows_and_no_tags():
    rows = plain(stored(FRAME[["x", "band", "local", "price"]]))
    assert rows[0] == {
        "x": 0.1,
        "band": "(0, 3]",
        "local": "2026-03-28T00:00:00+01:00",
        "price": 1.1,
    }
    assert [row["x"] for row in rows[1:]] == [None, float("inf")]
    assert plain(stored(pd.Series({"a": 1}))) == [{"value": 1, "index": "a"}]
    totals = FRAME.iloc[:1].groupby("n").agg({"x": ["min"], "n": ["size"]})
    assert plain(stored(totals)) == [{"x min": 0.1, "n size": 1, "n": 1}]
    assert plain(stored(pd.DataFrame([[1, 2]], columns=["a", "a"]))) == [{"a": 1, "a_": 2}]
    assert plain(stored(pl.DataFrame({"a": [1]}))) == [{"a": 1}]
    assert plain(stored({1: "number", "1": "text"})) == {"1": "number", "1_": "text"}
    odd = {1: np.int8(2), "d": np.datetime64("2026-01-01", "ns"), "m": pd.NA, "t": (np.ones(1),)}
    assert plain(stored(odd)) == {"1": 2, "d": "2026-01-01T00:00:00", "m": None, "t": [[1.0]]}


@pytest.mark.parametrize("obj", [object(), [len], b"x", np.array([1j]), pd.Series([object()])])
def test_what_has_no_form_as_data_is_refused(obj):
    with pytest.raises(UsageError, match="An app cannot be given"):
        encode(obj)
