"""Data diffs, the questions that show them, the agent's own variables, and figures."""

import sqlite3
import threading
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sqlalchemy as sa
from support import act, results

from peterlite import Allow, BlockedError, Deny, UsageError, cassette, risk


def frame():
    columns = {"id": [1, 2, 3, 4], "age": [30.0, None, 50.0, None], "town": list("dbca")}
    return pd.DataFrame(columns)


def told(diff):
    return {name: value for name, value in vars(diff).items() if value and name != "examples"}


def asking(*steps, answer=True, **options):
    asked = []
    s = act(*steps, mode="manual", approve=lambda a: asked.append(a) or answer, **options)
    return s, asked


FILLED = {"cells_changed": {"age": 2}, "nulls_filled": {"age": 2}}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("df['age'] = df['age'].fillna(0)", FILLED),
        ("df.fillna({'age': 0}, inplace=True)", FILLED),
        ("df = df.fillna({'age': 0})", FILLED),
        ("df.loc[0, 'age'] = None", {"cells_changed": {"age": 1}, "nulls_made": {"age": 1}}),
        ("df = df.dropna()", {"rows_removed": 2}),
        ("df.loc[9] = [5, 1.0, 'e']", {"rows_added": 1}),
        ("df = pd.concat([df, df[:1]], ignore_index=True)", {"rows_added": 1}),
        ("df = df.sort_values('town')", {"is_reordered": True}),
        ("df = df[df.id > 2].assign(id=0)", {"rows_removed": 2, "cells_changed": {"id": 2}}),
        ("df['id'] = df['id'].astype(float)", {"columns_retyped": ["id"]}),
        ("df['town'] = df['town'].astype('category')", {"columns_retyped": ["town"]}),
        ("df = df.rename(columns={'age': 'years'})", {"columns_renamed": {"age": "years"}}),
        ("df['n'] = 0; del df['id']", {"columns_added": ["n"], "columns_removed": ["id"]}),
        ("df = df.set_index('town')", {"columns_removed": ["town"], "is_relabelled": True}),
        ("df.index += 1", {"is_relabelled": True}),
        ("df.index = list('wxyz')", {"is_relabelled": True}),
        ("df = df[['town', 'id', 'age']]", {"are_columns_reordered": True}),
        (
            "df = df.assign(town=list('abcd')).reset_index(drop=True)",
            {"cells_changed": {"town": 2}},
        ),
        (
            "df.loc[0, 'town'] = 'z'; df.loc[4] = [5, 1.0, 'e']",
            {"rows_added": 1, "cells_changed": {"town": 1}},
        ),
    ],
)
def test_a_pandas_diff(code, expected):
    assert told(act(code, workspace={"df": frame(), "pd": pd}).changes.tables["df"]) == expected


@pytest.mark.parametrize(
    "code",
    [
        "df = df.dropna().reset_index(drop=True)",
        "df = df.sort_values('town', ignore_index=True)",
        "df = pd.concat([df[1:], df])",
        "df = pd.concat([df[1:], df[:1].assign(id=9, age=1.0, town='z')], ignore_index=True)",
        "df = df.melt()",
    ],
)
def test_rows_that_cannot_be_matched_are_not_guessed(code):
    diff = act(code, workspace={"df": frame(), "pd": pd}).changes.tables["df"]
    assert "cannot be matched" in str(diff) and diff.cells_changed == {}


@pytest.mark.parametrize(
    ("make", "code"),
    [
        (pd.DataFrame, "df = df.sort_values(['year', 'x'], ignore_index=True)"),
        (pd.DataFrame, "df = df.sort_values(['year', 'x'], ignore_index=True).eval('y = y * 2')"),
        (lambda d: pd.DataFrame(d).set_index("year"), "df = df.sort_values(['year', 'x'])"),
        (pd.DataFrame, "df = df[df.x != 4].reset_index(drop=True)"),
        (pl.DataFrame, "df = df.sort('year', 'x')"),
        (
            lambda d: pd.DataFrame(d).iloc[[0, 2, 1, 3]],
            "df = df.groupby('year', as_index=False).sum()",
        ),
    ],
)
def test_a_column_that_was_already_sorted_does_not_match_the_rows(make, code):
    df = make({"year": [1, 1, 2, 2], "x": [2, 1, 4, 3], "y": [5, 6, 7, 8]})
    diff = act(code, workspace={"df": df}).changes.tables["df"]
    assert diff.unmatched and diff.cells_changed == {}


@pytest.mark.parametrize(
    ("make", "code", "line"),
    [
        (lambda: pd.Series([1, 2**53 + 1]), "x = x.astype(float)", "changed values (1 cell)"),
        (lambda: pl.Series("n", [1, 2**53 + 1]), "x = x.cast(float)", "changed n (1 cell)"),
        (lambda: pd.Series([1, 2], name="a"), "x = (x * 3).rename('b')", "a to b; changed b (2"),
        (lambda: pd.DataFrame({"c": [[[1]], [[2]]]}), "x.c[0][0].append(1)", "changed c (1 cell)"),
        (lambda: np.array([0, 2, 2**53 + 1]), "x = x.astype(float)", "float64, 1 changed"),
        (lambda: pd.Series(["2024-01-05"], dtype=object), "x = x.astype('M8[s]')", "(1 cell)"),
        (lambda: np.array([0, 2]), "x = x / 2", "float64, 1 changed"),
        (lambda: [{"n": 1}, {"n": 2}], "x = [dict(r) for r in x if r['n'] > 1]", ": 1 removed"),
    ],
)
def test_a_change_that_is_easy_to_miss_is_counted(make, code, line):
    assert line in repr(act(code, workspace={"x": make()}).changes)


@pytest.mark.parametrize(
    ("made", "edit"),
    [
        ("import collections; x = collections.Counter('aab')", lambda x: x.update("z")),
        ("import types; x = types.SimpleNamespace(n=1)", lambda x: setattr(x, "n", 2)),
        ("class Box: pass\nx = Box()", lambda x: setattr(x, "n", 2)),
    ],
)
@pytest.mark.parametrize("is_edited", [False, True])
def test_any_kind_of_data_that_the_user_edits_becomes_theirs(made, edit, is_edited):
    workspace = {}
    act(made, workspace=workspace)
    if is_edited:
        edit(workspace["x"])
    assert len(asking("x = None", workspace=workspace)[1]) == is_edited


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("df = df.fill_null(0)", FILLED),
        ("df[0, 'id'] = 7", {"cells_changed": {"id": 1}}),
        ("df = df.head(3)", {"rows_removed": 1}),
        ("df = df.rename({'id': 'key'})", {"columns_renamed": {"id": "key"}}),
        (
            "df = df.drop_nulls()",
            {
                "rows_removed": 2,
                "unmatched": "they have no labels, and seem to have moved",
            },
        ),
    ],
)
def test_a_polars_diff(code, expected):
    assert (
        told(act(code, workspace={"df": pl.from_pandas(frame())}).changes.tables["df"]) == expected
    )


def test_a_diff_spans_the_turn_and_puts_the_users_data_first():
    steps = ("import math\nn = 0\nages *= 2", "ages[0] = 30.0\nm = 1")
    s = act(*steps, workspace={"ages": frame()["age"].copy()})
    assert str(s.changes).splitlines() == [
        "ages  mutated  4 values: changed age (1 cell)",
        "  age, row 2: 50.0 -> 100.0",
        "n, m  created  the agent's own; imported math",
    ]
    assert "[ages: changed age (2 cells)]" in results(s)[0]


def test_a_model_that_may_see_no_values_gets_no_diff():
    s = act("df['age'] = 0.0", workspace={"df": frame()}, context="schema")
    assert "cell" not in results(s)[0] and s.changes.tables["df"].cells_changed == {"age": 4}


@pytest.mark.parametrize(
    ("make", "code", "line"),
    [
        (lambda: np.array([1, np.nan, 3]), "x[2] = 0", "3 values: 1 changed"),
        (lambda: [1, 2], "x += [3, 4]; x.remove(1)", "2 added, 1 removed"),
        (lambda: [2, 1], "x.sort()", "reordered"),
        (lambda: [{"a": 1}, {"a": 2}], "x[1]['a'] = 3", "1 object in it changed"),
        (lambda: {"a": 1, "b": 2}, "x.update(a=0, c=3)", "1 added, 1 replaced"),
        (
            lambda: Path("t.txt").write_text("a\nb\n"),
            "peter.write('t.txt', 'a\\nc\\nd')",
            "2 lines added, 1 line removed",
        ),
    ],
)
def test_other_data_gets_a_line(make, code, line):
    assert line in str(act(code, workspace={"x": make()}).changes)


@pytest.mark.parametrize("engine", ["sqlite3", "duckdb"])
def test_a_database_table_gets_a_line(engine):
    con = pytest.importorskip(engine).connect(":memory:")
    con.execute("create table t as select 1 as n union all select 2 union all select 3")
    steps = (
        "con.execute('update t set n = 0 where n > 1')",
        "con.execute('delete from t where n = 1')",
    )
    assert "t: 2 rows changed, 1 row removed" in str(act(*steps, workspace={"con": con}).changes)


def test_the_question_shows_the_effect_and_a_yes_does_not_run_the_code_again():
    df, seen = frame(), []

    def approve(approval):
        seen.append((approval.changes.tables["df"].cells_changed, df.equals(frame())))
        seen.append(approval.changes.tables["df"].examples[0].after)
        return True

    code = "import os\ndf['id'] = int.from_bytes(os.urandom(4), 'big') + 9\nprint('ran')"
    s = act(code, workspace={"df": df}, mode="manual", approve=approve)
    assert seen == [({"id": 4}, True), str(df["id"][0])] and results(s)[0].startswith("ran")
    assert s.undo().complete and df.equals(frame())


def test_a_no_leaves_no_trace_and_hides_the_output():
    import matplotlib.pyplot as plt

    workspace, before = {"df": frame(), "plt": plt}, plt.get_fignums()
    code = "plt.plot([1])\nnew = 1\ndf['id'] = 0\nprint('seen')\npeter.result(new)"
    s, asked = asking(code, answer=Deny("Keep it."), workspace=workspace)
    assert workspace["df"].equals(frame()) and "new" not in workspace and len(asked) == 1
    assert (s.value, s.figures, plt.get_fignums(), s.code) == (None, [], before, "")
    assert "seen" not in results(s)[0] and "Keep it." in results(s)[0]


def test_code_is_not_tried_on_what_another_thread_is_using():
    rows, started, done = [], threading.Event(), threading.Event()

    def work():
        rows.append("host")
        started.set()
        done.wait()

    thread = threading.Thread(target=work)
    thread.start()
    started.wait()
    try:
        _, asked = asking("rows.clear()", answer=False, workspace={"rows": rows})
    finally:
        done.set()
        thread.join()
    assert [approval.changes for approval in asked] == [None] and rows == ["host"]


def test_reading_through_pipe_asks_nothing():
    assert not asking("df.pipe(lambda d: d[d.age > 2]).id.sum()", workspace={"df": frame()})[1]
    assert risk("df.pipe(lambda d: d.pop('age'))", workspace={"df": frame()}).level == 2


def test_code_that_changes_nothing_after_all_is_not_asked_about():
    assert asking("df.drop_duplicates(inplace=True)", workspace={"df": frame()})[1] == []


@pytest.mark.parametrize("more", ["df.to_csv('o.csv')", "peter.write('o.csv', 'x')"])
def test_code_that_also_writes_a_file_asks_before_it_runs(more):
    df = frame()
    _, asked = asking(f"df['id'] = 0\n{more}", answer=False, workspace={"df": df})
    assert (
        [a.changes for a in asked] == [None] and df.equals(frame()) and not Path("o.csv").exists()
    )


def test_a_yes_to_an_outdated_diff_asks_again():
    xs = [2, 1]
    with pytest.raises(BlockedError) as blocked:
        act("xs.sort()\npeter.result(xs[0])", workspace={"xs": xs}, mode="manual")
    s = blocked.value.session
    assert s.value is None
    xs.append(0)
    with pytest.raises(BlockedError):
        s.approve().wait()
    assert xs == [2, 1, 0]
    assert (s.approve().wait().value, xs) == (0, [0, 1, 2])


@pytest.mark.parametrize(
    ("answer", "left"), [(True, [1, 2]), (False, [2, 1]), (Allow(code="xs.pop()"), [2])]
)
def test_answers_and_edits_replay(answer, left):
    for options in ({"approve": lambda _: answer}, {}):
        xs = [2, 1]
        with cassette("c.jsonl", approvals=True):
            s = act("xs.sort()", workspace={"xs": xs}, mode="manual", **options)
        assert xs == left
    assert s.replayed


def test_only_code_can_be_edited():
    with pytest.raises(UsageError, match="code="):
        asking({"tool": "write", "input": {"path": "a", "content": ""}}, answer=Allow(code="1"))


def test_always_grants_only_what_was_shown():
    asked, workspace = [], {"xs": [1], "ys": [1]}

    def always(approval):
        asked.append(approval.rules)
        return Allow(approval.rules)

    act(
        "xs.append(2)",
        "xs.append(3)",
        "ys.append(2)",
        workspace=workspace,
        mode="manual",
        approve=always,
    )
    assert asked == [("python(var:xs)",), ("python(var:ys)",)]


def test_the_agents_variables_are_its_own_across_sessions_and_undo():
    workspace = {"df": frame()}
    asking("for col in df: pass\nclean = df.dropna()\nnames = list(df)", workspace=workspace)
    change = "for col in ['id']: clean[col] = 0\nnames.pop()"
    s, asked = asking(change, workspace=workspace)
    s.undo()
    assert asked + asking(change, "del col", workspace=workspace)[1] == []


@pytest.mark.parametrize(
    "take_up",
    [
        lambda ws: ws.update(made=[5]),
        lambda ws: ws["made"].append(5),
        lambda ws: ws.update(mine=ws["made"]),
        lambda ws: act(workspace=ws).ask("Look.", ws["made"], run=False),
        lambda ws: act("peter.result(made)", workspace=ws),
    ],
)
def test_a_variable_that_the_user_takes_up_is_protected(take_up):
    workspace = {}
    act("made = [1]", workspace=workspace)
    take_up(workspace)
    assert len(asking("made.clear()", answer=False, workspace=workspace)[1]) == 1
    assert workspace["made"]


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ("v = df", "v['id'] = 0", "df"),
        ("v = a[1:]", "v += 1", "a"),
        ("v = [r for r in rows if r['n'] > 4000]", "v[0]['n'] = 0", "rows"),
    ],
)
def test_aliases_and_views_stay_the_users(first, second, name):
    workspace = {"df": frame(), "a": np.ones(3), "rows": [{"n": n} for n in range(5000)]}
    _, asked = asking(first, second, answer=False, workspace=workspace)
    assert [a.rules for a in asked] == [(f"python(var:{name})",)]
    assert workspace["df"].equals(frame()) and workspace["a"].sum() == 3
    assert workspace["rows"][4001] == {"n": 4001}


@pytest.fixture
def engine():
    with sqlite3.connect("shop.db") as con:
        con.execute("create table t as select 7 as n")
    con.close()
    yield (made := sa.create_engine("sqlite:///shop.db"))
    made.dispose()


@pytest.mark.parametrize(
    "code",
    [
        "with engine.connect() as c:\n    print(c.execute(sa.text('select n from t')).scalar())",
        "with engine.begin() as c:\n    print([r.n for r in c.exec_driver_sql('select n from t')])",
        "q = sa.text('select n + :m from t')\nprint(pd.read_sql(q, engine, params={'m': 0}))",
        "print(engine.connect().scalars(sa.text('select n from t')).all())",
        "print(pd.read_sql('t', sa.create_engine('sqlite:///shop.db')))",
        "print(peter.sql('select n from t where n > :m', engine, params={'m': 0}))",
        "import duckdb\nprint(duckdb.sql('select 7').df())",
    ],
)
def test_reading_a_database_asks_nothing(engine, code):
    s, asked = asking(code, workspace={"engine": engine, "sa": sa, "pd": pd})
    assert asked == [] and "7" in results(s)[0] and not s.changes.unchecked


def test_writing_through_an_engine_asks_and_is_undone(engine):
    for method in ("execute", "scalar"):
        code = f"engine.connect().{method}(sa.text('delete from t'))"
        assert (
            "deletes from a database (DELETE)" in risk(code, {"engine": engine, "sa": sa}).findings
        )
    s, asked = asking("peter.sql('delete from t', engine)", workspace={"engine": engine})
    assert len(asked) == 1 and pd.read_sql("t", engine).empty
    assert s.undo().complete and len(pd.read_sql("t", engine)) == 1


def test_the_last_turns_figures_save_at_full_size():
    from PIL import Image

    code = (
        "import matplotlib.pyplot as plt\nplt.figure(figsize=(12, 9)).gca().plot([1])\nplt.close()"
    )
    s = act(code, "import plotly.graph_objects as go\ngo.Figure(go.Bar(y=[1]));")
    drawn, interactive = s.figures
    with Image.open(drawn.save("a.png")) as image:
        assert image.size == (1200, 900)
    assert "image/png" in drawn._repr_mimebundle_()
    assert interactive.save("b").name == "b.html"
    assert "application/vnd.plotly.v1+json" in interactive._repr_mimebundle_()


@pytest.mark.parametrize("context", ["summary", "schema"])
def test_a_diffs_examples_hold_no_secret(context):
    key = "sk-ant-api03-" + "aB3dE5gH7j" * 9
    df = pd.DataFrame({"password": ["hunter2xyz"], "note": [key], "pay": [98765]})
    with pytest.raises(BlockedError) as blocked:
        act("df.loc[0] = ['x', 'y', 1]", workspace={"df": df}, mode="manual", context=context)
    s = blocked.value.session
    told = f"{s.pending} {s.reason} {s.dumps()}"
    assert "98765" in str(s.pending) and "hunter2" not in told and key[:20] not in told
    assert ("98765" in s.dumps()) == (context == "summary")


@pytest.mark.parametrize(
    "options", [{"mode": "auto"}, {"mode": "manual", "approve": lambda approval: True}]
)
def test_a_recorded_edit_replays_whoever_approves(options):
    edit = Allow(code="df['age'] = df.age.fillna(-1)")
    for given in ({"mode": "manual", "approve": lambda approval: edit}, options):
        df = frame()
        with cassette("c.jsonl"):
            s = act("df.dropna(inplace=True)", workspace={"df": df}, **given)
        assert list(df.age) == [30, -1, 50, -1]
    assert s.replayed


@pytest.mark.parametrize("result", ["{'t': w}", "(1, [w])"])
def test_what_is_handed_back_inside_a_container_is_the_users(result):
    workspace = {"df": frame()}
    act(f"w = df.copy(); peter.result({result})", workspace=workspace)
    assert asking("w.dropna(inplace=True)", workspace=workspace)[1]


@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_model_that_the_user_fits_becomes_theirs(is_fitted):
    workspace = {}
    act("from sklearn.linear_model import Ridge; m = Ridge()", workspace=workspace)
    if is_fitted:
        workspace["m"].fit([[1], [2]], [1, 2])
    assert len(asking("m = Ridge(alpha=3)", workspace=workspace)[1]) == is_fitted


def test_always_does_not_extend_to_a_later_alias_or_to_computed_sql():
    workspace, asked = {"df": frame(), "raw": frame(), "con": sqlite3.connect(":memory:")}, []

    def approve(approval):
        asked.append(approval.rules)
        return Allow(approval.rules) if len(asked) == 1 else False

    steps = ["df['z'] = 1", "df = raw", "df.dropna(inplace=True)", "con.execute(repr(df))"]
    act(*steps, workspace=workspace, mode="manual", approve=approve)
    assert asked == [("python(var:df)",), ("python(var:raw)",), ()] and len(workspace["raw"]) == 4


def test_rebinding_a_table_to_its_equal_asks_nothing():
    s, asked = asking("df = df[df.id > 0].drop_duplicates()", workspace={"df": frame()})
    assert not asked and s.changes.rebound == ["df"]


@pytest.mark.parametrize(
    "steps",
    [
        ["duck.sql('select 1').show()"],
        ["rel = duck.sql('select 1')", "rel.df()"],
        ["con.execute('PRAGMA user_version').fetchone()"],
        ["con.execute('  select 1 '.strip()).fetchall()"],
        ["import textwrap; con.execute(textwrap.dedent('  select 1')).fetchall()"],
    ],
)
def test_other_ways_to_read_a_database_ask_nothing(steps):
    workspace = {"duck": duckdb.connect(), "con": sqlite3.connect(":memory:")}
    assert asking(*steps, workspace=workspace)[1] == []


def test_a_write_through_the_helper_is_asked_about_once_and_committed():
    con = sqlite3.connect(":memory:")
    con.executescript("create table t (n); insert into t values (1)")
    s, asked = asking("peter.sql('update t set n = n + 1', con)", workspace={"con": con})
    assert (len(asked), con.execute("select n from t").fetchall()) == (1, [(2,)])
    assert "not committed" not in str(s.changes)
    s, _ = asking("con.execute('delete from t')", workspace={"con": con})
    assert "t: 1 row removed; not committed" in str(s.changes)


@pytest.mark.parametrize("mode", ["manual", "auto"])
def test_a_step_that_is_run_again_keeps_an_earlier_steps_uncommitted_rows(mode):
    db = sqlite3.connect(":memory:")
    db.execute("create table t (a)")
    steps = ["db.execute('insert into t values (2)')", "peter.sql('insert into t values (3)', db)"]
    s = act(*steps, mode=mode, approve=lambda _: True, workspace={"db": db})
    assert db.execute("select * from t").fetchall() == [(2,), (3,)]
    assert "not committed" in str(s.changes) and "not committed" in results(s)[1]
    assert s.undo().complete and not db.in_transaction
    assert not db.execute("select * from t").fetchall()
    db.close()


def test_a_write_in_the_users_transaction_is_not_called_committed():
    db = sqlite3.connect(":memory:")
    db.execute("create table t (a)")
    db.execute("insert into t values (1)")
    s = act("peter.sql('insert into t values (2)', db)", workspace={"db": db})
    assert "not committed" in str(s.changes)
    db.close()


@pytest.mark.parametrize("first", ["drop(index=0)", "sort_values('town')"])
def test_rows_that_were_numbered_anew_and_then_filtered_have_no_changed_cells(first):
    code = f"df = df.{first}.reset_index(drop=True)\ndf = df[df.id != 3]"
    diff = act(code, workspace={"df": frame()}).changes.tables["df"]
    assert diff.unmatched and not diff.cells_changed


@pytest.mark.parametrize("code", ["d['jan'] = d['jan'].dropna()", "d['jan'].dropna(inplace=True)"])
def test_the_receipt_shows_rows_lost_from_a_dict_of_frames(code):
    s = act(code, workspace={"d": {"dec": frame(), "jan": frame()}})
    assert "in jan: 2 rows removed" in str(s.changes) and "dec" not in str(s.changes)


def test_an_array_that_changed_through_a_view_is_not_said_to_be_the_same():
    whole = np.arange(6.0)
    s = act("part += 1", workspace={"whole": whole, "part": whole[:3]})
    assert "whole" in s.changes.mutated and "0 changed" not in str(s.changes)


@pytest.mark.parametrize(
    "code",
    [
        "df = df[1:].reset_index(drop=True)\ndf['name'] = df.name.str.strip()\ndf = df[df.qty > 0]",
        "df = df.dropna().reset_index(drop=True)\ndf['id'] = range(len(df))",
        "df['price'] = df.price.round(1)\ndf.index = df.index + 1",
        "df = df.select(pl.col('price').round(1), pl.col('name').str.strip_chars()).sort('price')",
    ],
)
def test_rows_that_have_moved_and_been_edited_are_not_paired_wrongly(code):
    n = np.arange(60)
    price = np.where(n % 10, n * 37 % 101 + 0.123, np.nan)
    df = pd.DataFrame({"id": n, "name": [f" n{k}" for k in n], "price": price, "qty": n * 5 % 13})
    if "pl." in code:
        df = pl.from_pandas(df)
    assert act(code, workspace={"df": df, "pl": pl}).changes.tables["df"].unmatched


def test_cleaning_a_table_of_few_values_is_counted():
    df = pd.DataFrame({"sex": list("FfmM") * 25, "says": ["Yes", "yes", "no", "No", None] * 20})
    code = "df = df.dropna().apply(lambda column: column.str.lower())"
    assert act(code, workspace={"df": df}).changes.tables["df"].cells_changed == {
        "sex": 40,
        "says": 40,
    }


def test_cleaned_labels_are_no_new_rows():
    df = pd.DataFrame({"v": [1, None, 3]}, index=["a", "b ", "c"])
    diff = act("df = df.rename(str.strip).fillna(0)", workspace={"df": df}).changes.tables["df"]
    assert (diff.rows_added, diff.is_relabelled, diff.cells_changed) == (0, True, {"v": 1})


def test_a_queue_that_has_moved_up_is_not_all_replaced():
    s = act("rows.pop(0); rows.append({})", workspace={"rows": [{"n": n} for n in range(9)]})
    assert "1 added, 1 removed" in str(s.changes)


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("db.executescript('delete from t where id = 1; vacuum')", "t: 1 row removed"),
        ("db.executescript('alter table t add x; delete from t where id > 1')", "4 -> 1 row"),
    ],
)
def test_rows_lost_from_a_database_are_counted(code, said):
    db = sqlite3.connect(":memory:")
    frame().to_sql("t", db, index=False)
    assert said in str(act(code, workspace={"db": db}).changes)
    db.close()


def test_a_backup_over_a_database_is_undone():
    db = sqlite3.connect("x.db")
    frame().to_sql("t", db, index=False)
    code = "old, new = map(sqlite3.connect, ['x.db', ':memory:'])\nnew.execute('create table u(a)')"
    code += "\nnew.backup(old)\nold.close()\nnew.close()"
    s = act(code, workspace={"sqlite3": sqlite3}, mode="yolo")
    assert s.changes.files == ["x.db"] and s.undo().complete
    assert db.execute("select count(*) from t").fetchall() == [(4,)]
    db.close()


@pytest.mark.parametrize("change", ["clip(2, 5)", "shift(1)"])
def test_an_edit_that_gives_a_column_its_own_values_is_counted(change):
    df = pl.DataFrame({"id": range(6), "x": range(1, 7), "lists": [[1]] * 6})
    s = act(f"df = df.with_columns(pl.col('x').{change})", workspace={"df": df, "pl": pl})
    assert s.changes.tables["df"].cells_changed == {"x": 2 if "clip" in change else 6}


@pytest.mark.parametrize(
    ("code", "is_matched"),
    [
        ("df = df.reverse().cast(pl.String)", False),
        ("df = df.sort('a').select(pl.all() * 10)", False),
        ("df = df.select(pl.all() * 10)", True),
        ("df = df.cast(pl.String)", True),
        ("df = df.sort('a').with_columns(pl.col('a', 'b') * 10)", False),
    ],
)
def test_polars_rows_that_moved_while_every_column_changed_are_not_paired(code, is_matched):
    columns = {"a": [33, 2, 10, 4, 7], "b": [5, 9, 1, 8, 6], "year": [0] * 5}
    workspace = {"pl": pl, "df": pl.DataFrame(columns)}
    diff = act(code, workspace=workspace).changes.tables["df"]
    assert diff.cells_changed.get("a") == (5 if is_matched else None)
    assert bool(diff.unmatched) != is_matched
