"""The format of what leaves the sandbox: values survive it, and other bytes are refused."""

import collections
import datetime as dt
import json
import random
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest

from peterlite._features.sandbox.plain_data import NotPlain, dumps, loads

STANDARD = [
    *(None, True, 2**80, -0.0, float("inf"), 1j, "\ud800é", b"\0", Decimal("1.10")),
    *([1, (2, {3})], {(1, 2): frozenset({4}), "list": ["dict"]}, dt.timedelta(-1, 2, 3)),
    *(dt.date(2024, 2, 29), dt.time(1, 2), dt.datetime(2024, 1, 1, tzinfo=dt.timezone.utc)),
    UUID(int=1),
]


def again(value):
    return loads(dumps(value, exact=True))


def framed(node, buffers=b""):
    text = json.dumps(node).encode()
    return len(text).to_bytes(8, "big") + text + buffers


def test_standard_values_keep_their_types():
    assert repr(again(STANDARD)) == repr(STANDARD)


def test_another_class_is_simplified_only_on_request():
    assert loads(dumps(Path("a"))) == "a"
    counts = collections.Counter("aab")
    assert loads(dumps(counts)) == {"a": 2, "b": 1}
    with pytest.raises(NotPlain, match="a Counter is not plain data"):
        again(counts)


def test_too_much_is_refused():
    endless = []
    endless.append(endless)
    for value in (endless, "x" * 2000, [b"x" * 600] * 2, range(10**12)):
        with pytest.raises(NotPlain):
            dumps(value, room=1000)


def test_arrays_survive():
    np = pytest.importorskip("numpy")
    for value in (
        *(np.arange(6).reshape(2, 3).T, np.zeros((0, 3)), np.array(["é", "bc"]), np.float32(1.5)),
        *(np.array([[1, "a"]], object), np.datetime64("2024-01-01"), np.bool_(True), np.array(3)),
    ):
        assert repr(again(value)) == repr(value)


def test_pandas_frames_survive():
    pd = pytest.importorskip("pandas")
    times = pd.date_range("2024-03-30", periods=3)
    df = pd.DataFrame(
        {
            "float": [1.5, None, 3],
            "text": ["a", None, "c"],
            "objects": pd.Series(["a", "b", "c"], dtype=object),
            "mixed": [[1], {"a": 2}, Decimal(1)],
            "nullable": pd.array([2**60 + 1, None, 3], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "time": times,
            "zoned": times.tz_localize("UTC").tz_convert("Europe/Paris"),
            "gap": times - times[0],
            "month": times.to_period("M"),
            "bin": pd.cut([1, 5, 9], 2),
            "kind": pd.Categorical(["x", "y", None], ordered=True),
        }
    )
    for frame in (
        *(df, df[:0], df[[]], df[["float", "float"]], df.set_index(times), df.set_index("zoned")),
        *(df.set_index(["month", "text"]), df.set_index("bin"), df.describe()),
        df.groupby("objects").agg({"float": ["min", "max"]}),
    ):
        pd.testing.assert_frame_equal(again(frame), frame)
    pd.testing.assert_series_equal(again(df.iloc[1]), df.iloc[1])
    pd.testing.assert_series_equal(loads(dumps(df.dtypes)), df.dtypes.astype(str).astype(object))


def test_polars_frames_survive():
    pl = pytest.importorskip("polars")
    df = pl.DataFrame(
        {
            "small": pl.Series([1, None], dtype=pl.UInt8),
            "text": ["a", None],
            "kind": pl.Series(["a", "b"], dtype=pl.Categorical),
            "level": pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"])),
            "day": [dt.date(2024, 1, 1), None],
            "clock": [dt.time(1, 2), None],
            "time": pl.Series([1, 2]).cast(pl.Datetime("ns", "Europe/Paris")),
            "money": [Decimal("1.10"), None],
            "nested": [[dt.date(2024, 1, 1)], []],
        }
    )
    assert again(df).equals(df)
    assert again(df).schema == df.schema


@pytest.mark.parametrize(
    "data",
    [
        b"",
        framed(["eval", "1"]),
        framed({"a": 1}),
        framed(["bytes", 10**12]),
        framed(["decimal", "1e999999999"]),
        framed(["image", ["bytes", 5], "image/png"], b"<svg>"),
        framed(["array", ["bytes", 8], "|O", ["tuple", 1]], bytes(8)),
        framed(["array", ["bytes", 0], "<f8", ["tuple", 10**12, 0]]),
        framed(["range_index", 0, 10**12, 1, None]),
        framed(["datetime", "2024-01-01", "../../etc/hosts", 0]),
        framed(["set", *(n * (2**61 - 1) for n in range(100))]),
        (10**5).to_bytes(8, "big") + b"[" * 10**5,
    ],
    ids=range(12),
)
def test_other_bytes_are_refused(data):
    with pytest.raises(NotPlain):
        loads(data)


def test_damaged_bytes_give_a_value_or_one_kind_of_error():
    rng, sound, refused = random.Random(1), dumps(STANDARD), 0
    for _ in range(500):
        data = bytearray(sound)
        data[rng.randrange(len(data))] = rng.randrange(128)
        try:
            loads(bytes(data))
        except NotPlain:
            refused += 1
    assert 0 < refused < 500


@pytest.mark.parametrize(
    "figure",
    [
        {"layout": {"images": [{"source": "//127.0.0.1/a.png"}]}},
        {"layout": {"map_style": "http://127.0.0.1/style.json"}},
        {"layout": {"map": {"layers": [{"source": ["http://127.0.0.1/{z}"]}]}}},
        {"layout": {"template": {"layout": {"images": [{"source": "file:///a.png"}]}}}},
        {"data": [{"type": "choropleth", "geojson": "http://127.0.0.1/a.json"}]},
        {"layout": {"width": "<script>"}},
        {"layout": {"width": "<script>", "_validate": False}},
    ],
)
def test_a_plotly_figure_is_checked_in_the_host(figure):
    pytest.importorskip("plotly")
    empty = {"data": [], "layout": {}}
    assert loads(framed(["plotly", json.dumps(empty)])).data == ()
    with pytest.raises(NotPlain):
        loads(framed(["plotly", json.dumps(empty | figure)]))
