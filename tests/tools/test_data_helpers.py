"""peter.sql, describe, help, search and plot, and the figures that go to the model."""

import datetime
import decimal
import os
import sqlite3
import struct
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
from support import mcp_server, py, python, results, run_code, unreachable

import peterlite
from peterlite import BlockedError, FakeModel, PeterWarning, UsageError, cassette, peter

ROWS = [{"g": "x", "n": 1}, {"g": "y", "n": 2}, {"g": "x", "n": None}]


@pytest.fixture(params=["duckdb", "sqlite3"])
def engine(request, monkeypatch):
    if request.param == "sqlite3":
        monkeypatch.setitem(sys.modules, "duckdb", None)
    else:
        pytest.importorskip("duckdb")
    return request.param


@pytest.fixture
def connection():
    with closing(sqlite3.connect("shop.db")) as made:
        made.executescript("create table t(n); insert into t values (1)")
        yield made


def act(*codes, workspace=None, images=False, **options):
    model = FakeModel([*map(py, codes), "Done."])
    model.takes_images = images
    return peter("Go.", model=model, workspace=workspace or {}, **{"mode": "auto", **options})


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames_give_a_frame_of_their_kind(engine, library):
    frame = pytest.importorskip(library).DataFrame(ROWS)
    query = "select g, count(n) c from t where g <> ? group by g order by g"
    found = peter.sql(query, params=["z"], t=frame)
    assert type(found) is type(frame)
    assert (list(found["g"]), list(found["c"])) == (["x", "y"], [1, 1])


def test_a_named_index_and_missing_times_come_through(engine):
    pd = pytest.importorskip("pandas")
    columns = {"day": pd.to_datetime(["2020-01-02", None]), "n": pd.array([1, None], "Int64")}
    frame = pd.DataFrame(columns, index=pd.Index(["a", "b"], name="key"))
    assert list(peter.sql("select key from t where day > '2020-01-01'", t=frame).key) == ["a"]
    assert list(peter.sql("select key from t where day is null and n is null", t=frame).key) == [
        "b"
    ]


def test_a_value_taken_from_a_frame_finds_its_row(engine, connection):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"n": [1, 2], "day": pd.to_datetime(["2020-01-02", "2020-01-03"])})
    days = [frame.day[0], frame.day.to_numpy("datetime64[ns]")[0]]
    for column, value in [("n", frame.n.min()), *(("day", day) for day in days)]:
        found = peter.sql(f"select n from t where {column} = ?", params=[value], t=frame)
        assert list(found.n) == [1]
    found = peter.sql("select n from t where n = :n", connection, params={"n": frame.n.min()})
    assert found == [{"n": 1}]


def test_lists_of_dicts_need_no_library():
    odd = {"g": "y", "p": decimal.Decimal("1.5"), "d": datetime.timedelta(minutes=1)}
    assert peter.sql("select * from a join b on a.g = b.g", a=ROWS, b=[odd]) == [
        {"g": "y", "n": 2, "g_1": "y", "p": 1.5, "d": 60.0}
    ]


@pytest.mark.parametrize(
    "query",
    ["attach 'new.db' as n", "copy t to 'new.csv'", "vacuum into 'new.db'", 'from "data.csv"'],
)
def test_an_agents_query_on_frames_reaches_no_file(engine, query):
    Path("data.csv").write_text("n\n4711\n")
    workspace = {"df": pytest.importorskip("pandas").DataFrame(ROWS), "query": query}
    session = act("peter.sql(query, t=df)", workspace=workspace, mode="manual")
    assert session.messages[2].is_error
    assert os.listdir() == ["data.csv"]


def test_a_connection_is_committed_only_if_the_transaction_is_ours(connection):
    assert peter.sql("insert into t values (:n)", connection, params={"n": 2}) == []
    assert not connection.in_transaction
    with pytest.raises(sqlite3.OperationalError):
        peter.sql("insert into t values (abs(-9223372036854775807 - 1))", connection)
    assert not connection.in_transaction
    peter.sql("begin", connection)
    peter.sql("insert into t values (3)", connection)
    connection.rollback()
    assert peter.sql("select * from t", connection) == [{"n": 1}, {"n": 2}]


def test_a_duckdb_connection_keeps_its_temporary_tables():
    with pytest.importorskip("duckdb").connect() as database:
        database.execute("create temp table t as select 1 n")
        assert peter.sql("from t", database) == [{"n": 1}]


def test_queries_run_unasked_and_changes_meet_the_gate(connection):
    workspace = {"con": connection}
    assert results(act("peter.sql('select n from t', con)", workspace=workspace, mode="plan")) == [
        "[{'n': 1}]"
    ]
    code = "peter.sql('del' + 'ete from t', con)"
    with pytest.raises(BlockedError, match="deletes from a database"):
        act(code, workspace=workspace, mode="manual")
    session = act(code, workspace=workspace)
    assert (peter.sql("select n from t", connection), session.changes.files) == ([], ["shop.db"])
    peterlite.permissions(deny="write(*.db)")
    assert "Refused" in run_code("peter.sql('drop table t', con)", workspace)


def test_undo_reaches_a_database_in_memory():
    with closing(sqlite3.connect(":memory:")) as database:
        session = act("peter.sql('create table t(n)', con)", workspace={"con": database})
        assert session.undo().complete
        assert database.execute("select name from sqlite_master").fetchall() == []


def test_a_connection_of_the_agents_making_is_still_guarded():
    peterlite.permissions(deny="write(kept)")
    code = (
        "class C:\n def cursor(self): open(''.join(['ke', 'pt']), 'w')\npeter.sql('select 1', C())"
    )
    assert "Refused" in run_code(code)
    assert os.listdir() == []


def test_an_endless_query_stops_at_the_timeout():
    query = "with recursive c(n) as (select 1 union all select n from c) select count(*) from c"
    run_code("peter.sql('select 1', t=[{'a': 1}])")  # so that the timeout strikes in no import
    assert "Timeout" in run_code(f"peter.sql({query!r}, t=[{{'a': 1}}])", timeout=0.3)


@pytest.mark.parametrize(
    ("use", "said"),
    [
        (lambda: peter.sql("select 1"), "Give either"),
        (lambda: peter.sql("select 1", ROWS), "tables by name"),
        (lambda: peter.sql("select 1", t=3), "a data frame or a list of dicts"),
        (lambda: peter.sql("select 1", t=[]), "has no columns"),
        (lambda: peter.help("grpe"), "Did you mean 'grep'"),
        (lambda: peter.help("os.nothing"), "import it first"),
        (lambda: peter.plot(3), "There is no figure"),
        (lambda: peter.plot(__file__), "is not a PNG"),
    ],
)
def test_bad_input_is_explained(use, said):
    with pytest.raises(UsageError, match=said):
        use()


def test_help_covers_helpers_objects_and_loaded_modules():
    assert "peter.sh(command, *, input=''" in peter.help()
    assert "ChildProcessError" in peter.help("peter.sh")
    assert peter.help("os.path.join").startswith("os.path.join(")
    assert "Members: " in peter.help([])
    assert peter.help(dict).startswith("dict(...)")
    assert len(peter.help(type("Long", (), {"__doc__": "word " * 9000}))) < 3300
    assert peter.describe([1, 2]) == peterlite.describe([1, 2])


def test_the_prompt_names_every_helper():
    from peterlite._tools.helpers import Helpers

    told = peter.preview("Go.", model=FakeModel([])).system
    assert [name for name in vars(Helpers) if name[0] != "_" and name not in told] == []
    assert "peter.sh" not in peter.preview("Go.", model=FakeModel([]), tools=["readonly"]).system


def test_search_finds_helpers_skills_variables_and_mcp_tools():
    assert peter.search("background jobs")[0].startswith("peter.bg(")
    assert peter.search("zzz") == []
    skill = peterlite.Skill("churn", "Customer retention.", "...")
    workspace = {"sales": pytest.importorskip("pandas").DataFrame({"customer_id": [1]})}
    codes = "peter.search('customers')", "peter.search('sum')[0]", "peter.help(peter.mcp.m.echo)"
    with peterlite.McpServer(command=mcp_server.command(), name="m") as server:
        told = results(act(*codes, workspace=workspace, skills=skill, tools=[server]))
    assert "skill churn: Customer retention." in told[0]
    assert "sales: pandas DataFrame" in told[0]
    assert "peter.mcp.m.get_sum(" in told[1]
    assert "inputSchema" in told[2]


def test_new_wording_of_help_does_not_make_a_cassette_drift(monkeypatch):
    with cassette("c.jsonl"):
        act("print(peter.help('sh'), peter.search('shell'))")
    monkeypatch.setattr(peterlite.Harness.sh, "__doc__", "Reworded.")
    with cassette("c.jsonl", replay="replay"):
        assert peter("Go.", model=unreachable(), mode="auto", workspace={}).replayed


@pytest.fixture
def plt():
    pytest.importorskip("matplotlib").use("agg")
    from matplotlib import pyplot

    yield pyplot
    pyplot.close("all")


def sizes(session):
    told = (message for message in session.messages if message.role == "tool")
    return [[struct.unpack(">II", image.data[16:24]) for image in one.images] for one in told]


def test_only_new_figures_go_to_the_model_and_they_stay_open(plt):
    plt.plot([0, 1])
    codes = (
        "plt.figure(figsize=(12, 4)); plt.plot([1, 2])",
        "plt.figure(); 1",
        "peter.plot(plt.axes())",
    )
    session = act(*codes, workspace={"plt": plt}, images=True)
    assert sizes(session) == [[(768, 256)], [], [(933, 700)]]
    assert plt.get_fignums() == [1, 2, 3]


def test_closed_figures_count_and_many_are_bounded(plt):
    code = "for n in range(5): plt.figure(figsize=(1, 1)).text(0, 0, n); plt.close()"
    session = act(code, "plt.plot([1]); peter.plot()", workspace={"plt": plt}, images=True)
    assert list(map(len, sizes(session))) == [3, 1]
    assert "Only the last 3 figures" in results(session)[0]


def test_a_figure_of_another_thread_is_not_sent(plt):
    go, done = threading.Event(), threading.Event()
    host = threading.Thread(target=lambda: (go.wait(), plt.Figure().text(0, 0, "x"), done.set()))
    host.start()
    assert sizes(act("go.set(); done.wait()", workspace=locals(), images=True)) == [[]]
    host.join()


def test_a_figure_that_cannot_be_drawn_is_reported(plt):
    session = act(r"plt.figure().text(0, 0, r'$\nope$')", workspace={"plt": plt}, images=True)
    assert "A figure cannot be drawn. ValueError" in results(session)[0]


@pytest.mark.parametrize("options", [{"images": False}, {"images": True, "context": "schema"}])
def test_no_figure_goes_to_a_text_model_or_under_schema(plt, options):
    codes = "plt.plot([1]); plt.savefig('a.png')", "peter.plot()", "peter.plot('a.png')"
    assert sizes(act(*codes, workspace={"plt": plt}, **options)) == [[], [], []]


def test_a_replay_does_not_drift_on_pixels(plt):
    workspace = {"plt": plt}
    with cassette("c.jsonl"):
        assert sizes(act("plt.plot([1]); peter.plot()", workspace=workspace, images=True)) != [[]]
    plt.close("all")
    with cassette("c.jsonl", replay="replay"), plt.rc_context({"axes.facecolor": "red"}):
        assert act("unused", workspace=workspace, images=True).replayed
    plt.close("all")
    with cassette("c.jsonl", replay="replay"):  # as with the default model, which is never chosen
        assert act("unused", workspace=workspace, images=False).replayed


@pytest.mark.parametrize(
    "code", ["import matplotlib.pyplot as plt; plt.plot([1]); plt.close()", "load().plot([1])"]
)
def test_the_step_that_first_loads_matplotlib_has_its_figure_sent(code):
    pytest.importorskip("matplotlib")
    script = f"""
from peterlite import FakeModel, peter
def load(): return __import__("matplotlib.pyplot").pyplot
model = FakeModel([{py(code)}, "Done."])
model.takes_images = True
print(len(peter("Go.", model=model, mode="auto").messages[2].images))
"""
    cache = str(pytest.importorskip("matplotlib").get_cachedir())
    assert python("-c", script, env={"MPLBACKEND": "agg", "MPLCONFIGDIR": cache}).stdout == "1\n"


def test_division_keeps_its_fraction_in_either_engine(engine):
    table = pytest.importorskip("pandas").DataFrame({"km/h": [3, 4]})
    query = (
        """select sum("km/h") / count(*) as m, '1/2' as t /* a/b */, 1 + 7 % 4 / 2 as n from t"""
    )
    assert peter.sql(query, t=table).to_dict("records") == [{"m": 3.5, "t": "1/2", "n": 2.5}]
    assert peter.sql("select [a/b]/2 -- it's\nfrom t", t=[{"a/b": 1}])[0].popitem()[1] == 0.5
    assert peter.sql("select a/2 from t", t=[{"a": 1}]) == [{"a/2": 0.5}]
    with pytest.raises(sqlite3.OperationalError, match="syntax"):
        peter.sql("select a from t where a//2 = 1", t=[{"a": 1}])
    with pytest.raises(UsageError, match="write cast"):
        peter.sql("select a from t limit 1 offset 1/2", t=[{"a": 1}])


def test_sqlite_compares_a_midnight_with_its_date():
    rows = [{"day": datetime.datetime(2024, 1, day)} for day in (1, 31)]
    for where in ("day between '2024-01-02' and '2024-01-31'", "day = '2024-01-01 00:00'"):
        assert peter.sql(f"select count(*) n from t where {where}", t=rows) == [{"n": 1}]


@pytest.mark.parametrize("query", ['select sum("cost") from t', 'select * from t where "cost" > 1'])
def test_sqlite_does_not_take_an_unknown_column_for_a_text(query):
    rows = [{"unit price": 2, "shop": "north"}]
    with pytest.raises(sqlite3.OperationalError, match="no such column: cost"):
        peter.sql(query, t=rows)
    assert peter.sql('select "unit price" p from t where shop = "north"', t=rows) == [{"p": 2}]


@pytest.mark.parametrize("test", ["> 100", "= 90", "between 1 and 100", "in (90, 91)", "!= 90"])
def test_text_is_not_compared_with_a_number(test):
    rows = [{"amount": "90"}, {"amount": "25"}]
    with pytest.raises(UsageError, match="amount holds text"):
        peter.sql(f"select * from t where amount {test}", t=rows)
    assert peter.sql("select * from t where cast(amount as real) < 30", t=rows) == rows[1:]
    assert peter.sql("select * from t where amount = '90'", t=rows) == rows[:1]


@pytest.mark.parametrize(
    ("test", "params"),
    [
        ("year > ?", [2020]),
        ("year > :y", {"y": 2020}),
        ("2020 < year", []),
        ("year not in (1)", []),
    ],
)
def test_text_is_not_compared_with_a_number_in_other_forms(test, params):
    rows = [{"year": "2019"}, {"year": "n/a"}]
    with pytest.raises(UsageError, match="year holds text"):
        peter.sql(f"select * from t where {test}", params=params, t=rows)


@pytest.mark.parametrize(
    "query",
    [
        "select n from (select cast(year as int) as year, n from t) where year > 2020",
        "select n from t where 1*year > 2020 and 'year = 2020' != ''",
        "select n from t where year > '2020'",
    ],
)
def test_a_query_that_treats_text_rightly_runs(query):
    rows = [{"year": "2019", "n": 1}, {"year": "2021", "n": 2}]
    assert peter.sql(query, t=rows) == [{"n": 2}]
    assert peter.sql(
        "select n /* ? */ from t where year = ?2 and n < ?1", params=[9, "2021"], t=rows
    )
    assert peter.sql("select n from b where b.year = 1", t=rows, b=[{"year": 1, "n": 3}])


@pytest.mark.parametrize("kind", ["datetime64[us, {}]", "timestamp[us, tz={}][pyarrow]"])
def test_a_time_column_that_the_query_does_not_use_changes_no_date(kind):
    pd = pytest.importorskip("pandas")
    times = pd.Series([pd.Timestamp("2024-01-01 23:00", tz="America/New_York")])
    local = times.astype(kind.format("America/New_York"))
    frame = pd.DataFrame({"t": local, "other": times.dt.tz_convert("UTC"), "n": 2})
    assert peter.sql("select hour(t), n * n from f", f=frame).to_numpy().tolist() == [[23, 4]]


def test_text_is_read_as_a_number_beside_a_column_of_numbers():
    typed, read = [{"id": 7, "most": 9.5}], [{"id": "7", "n": "10"}, {"id": "8", "n": "2"}]
    assert peter.sql("select n from a join b using (id)", a=typed, b=read) == [{"n": "10"}]
    assert peter.sql("select n from a, b where n < most", a=typed, b=read) == [{"n": "2"}]


def test_numbers_that_would_be_ordered_as_text_are_pointed_out():
    with pytest.warns(PeterWarning, match="amount holds text"):
        peter.sql("select max(amount) from t", t=[{"amount": "90"}, {"amount": "250"}])


@pytest.mark.parametrize("zone", ["+05:30", "-03:00", "+00:00", "dateutil/Australia/Adelaide"])
def test_duckdb_reads_times_in_a_zone_that_has_no_name(zone):
    # pandas 2 cannot itself read the zones of a recent dateutil.
    pd = pytest.importorskip("pandas", "3" if zone.startswith("dateutil") else None)
    times = pd.Series(pd.date_range("2024-01-31 18:45", periods=3, freq="91D", tz="UTC"))
    local = times.dt.tz_convert(zone)
    frame = pd.DataFrame({"t": local, "other": times.dt.tz_convert("Europe/Oslo")})
    found = peter.sql("select day(t) d, hour(t) h, minute(t) m, t from f", f=frame)
    assert found[["d", "h", "m"]].to_numpy().tolist() == [[t.day, t.hour, t.minute] for t in local]
    assert list(found.t) == list(local)


def test_times_held_as_objects_are_read_in_their_zone():
    pd = pytest.importorskip("pandas")
    times = pd.Series([None, pd.Timestamp("2024-01-31 01:00", tz="Asia/Tokyo")], dtype=object)
    assert peter.sql("select max(hour(t)) h from f", f=pd.DataFrame({"t": times})).h[0] == 1


def test_a_date_is_not_read_from_times_in_several_zones_unless_the_query_names_one():
    pd = pytest.importorskip("pandas")
    a, b = (pd.Timestamp("2024-01-31 23:00", tz=zone) for zone in ("America/Lima", "Asia/Tokyo"))
    frame = pd.DataFrame({"a": [a, a], "b": b, "mixed": pd.Series([a, b], dtype=object)})
    for query in [
        "month(a), b",
        "a::date, b",
        "hour(mixed)",
        "year(min(b)), max(a)",
        "b > '2024-02-01', a",
    ]:
        with pytest.raises(UsageError, match="several zones"):
            peter.sql(f"select {query} from f", f=frame)
    found = peter.sql("select month(a at time zone 'America/Lima'), a > b from f", f=frame)
    assert list(found.iloc[0]) == [1, True]
    frame["day"] = pd.Timestamp("2024-01-31")
    found = peter.sql(
        "select date_diff('hour', b, a), year(day) from f where day > '2024-01-01'", f=frame
    )
    assert list(found.iloc[0]) == [14, 2024]


def test_duckdb_refuses_an_offset_that_no_zone_has():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"at": [pd.Timestamp("2024-01-31 23:50+00:17")], "n": 1})
    with pytest.raises(UsageError, match="the time zone of at"):
        peter.sql('select day("at") from f', f=frame)
    assert peter.sql("select sum(n) s from f", f=frame).s[0] == 1


def test_duckdb_keeps_a_frames_time_zone_and_rare_fractions():
    pd = pytest.importorskip("pandas")
    amounts = [decimal.Decimal(10)] * 5000
    amounts[2501] = decimal.Decimal("10.49")
    at = pd.Timestamp("2024-01-31 21:00", tz="America/New_York")
    found = peter.sql(
        "select month(t), max(v) from t group by 1", t=pd.DataFrame({"t": at, "v": amounts})
    )
    assert found.to_numpy().tolist() == [[1, 10.49]]
    other = pd.DataFrame({"t": [at.tz_convert("dateutil/Asia/Tokyo")], "v": 1})
    assert peter.sql("select sum(v) n from t", t=other).n[0] == 1


def test_columns_of_one_name_are_all_kept_on_sqlalchemy():
    engine = pytest.importorskip("sqlalchemy").create_engine("sqlite://")
    assert peter.sql("select 1 id, 2 id", engine) == [{"id": 1, "id_1": 2}]
    engine.dispose()
