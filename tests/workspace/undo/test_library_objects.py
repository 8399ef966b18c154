"""Arrays, frames, sparse matrices and estimators."""

import tracemalloc
import warnings

import pytest
from support.turns import READS, UNKNOWN, limited, outcomes, redo, turn, undo

from peterlite._core.risk import Effect, summed
from peterlite._workspace.fingerprint import fingerprint
from peterlite._workspace.undo import irreversible_effects, libraries

np, pd = pytest.importorskip("numpy"), pytest.importorskip("pandas")
pandas_3 = pytest.mark.skipif(not libraries.copies_on_write(), reason="needs copy-on-write")


def round_trip(workspace, code, mutated=("x",)):
    def picture():
        return [
            (id(obj), fingerprint(obj), repr(obj), repr(getattr(obj, "attrs", "")))
            for obj in map(workspace.get, mutated)
        ]

    before = picture()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        done = turn(workspace, code)
    after = picture()
    assert sorted(done.changes.mutated) == sorted(mutated)
    assert before != after
    for move, expected in [(undo, before), (redo, after), (undo, before)]:
        assert move(done).complete
        assert picture() == expected


@pytest.mark.parametrize(
    ("made", "code"),
    [
        ("np.array([1.0, np.nan])", "x *= 2"),
        ("np.arange(6).reshape(2, 3).T", "x.sort(axis=0); x[0] = 9"),
        ("np.arange(20)[::3]", "x[1] = 0; x.flags.writeable = False"),
        ("np.arange(6)", "x.resize((2, 3))"),
        ("np.array(5)", "x[...] = 1"),
        ("np.array([[1], {}], dtype=object)", "x[0].append(2); x[1] = 0"),
        ("np.zeros(2, [('a', 'i1'), ('b', 'f8')])", "x['b'] = 1"),
        ("np.array(['2020'], 'M8[D]')", "x += 1"),
        ("np.ma.array([1, 2], mask=[0, 0])", "x[0] = np.ma.masked; x[1] = 5"),
    ],
)
def test_arrays(made, code):
    round_trip({"np": np, "x": eval(made)}, code)


def test_views_see_the_old_state_and_only_those_that_changed_are_named():
    base = np.arange(10)
    workspace = {"base": base, "head": base[:3], "tail": base[5:], "odd": base[1::2]}
    round_trip(workspace, "base[1] = 50", ["base", "head", "odd"])
    done = turn(workspace, "head[:] = -1", "base[:] = -2", "tail[:] = -3")
    assert undo(done).complete
    assert base.tolist() == list(range(10))


def table():
    return pd.DataFrame(
        {
            "n": [3.0, None, 1.0],
            "m": pd.array([1, None, 3], "Int64"),
            "c": pd.Categorical(list("aba")),
            "s": list("xyz"),
            "t": pd.date_range("2020", periods=3, tz="UTC"),
            "cell": [[1], [2], []],
        },
        index=[5, 6, 7],
    )


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    "code",
    [
        "x.set_index('t', inplace=True)",
        "x.dropna(inplace=True); x['new'] = 1",
        "x.loc[5, ['n', 'm', 'c', 's']] = [0, 0, 'b', 'q']",
        "x.loc[5, 'n'] = 0; del x['n']",
        "x.columns = list('abcdef')",
        "x.index.name = 'id'",
        "x['c'] = x['c'].cat.reorder_categories(['b', 'a']); x['n'] = x['n'].astype('f4') + 1",
        "x.attrs['unit'] = 'kg'",
        "x.at[5, 'cell'].append(9)",
        "x['n'].array[0] = 9",
        "x['m'].values[0] = 9",
        "x['c'].values[0] = 'b'",
    ],
)
def test_frames(code, is_large, monkeypatch):
    monkeypatch.setattr(libraries, "_SMALL", 0 if is_large else 1000)
    round_trip({"x": table()}, code)


@pytest.mark.parametrize("code", ["x.array[0] = 'q'", "x.name = 'other'", "x.iloc[1] = 'q'"])
def test_series(code):
    round_trip({"x": table()["s"].copy()}, code)


def test_writes_past_copy_on_write_through_a_function_an_estimator_or_an_array(monkeypatch):
    preprocessing = pytest.importorskip("sklearn.preprocessing")
    monkeypatch.setattr(libraries, "_SMALL", 0)
    cells = np.arange(6.0).reshape(3, 2)
    workspace = {"x": pd.DataFrame(cells, copy=False), "cells": cells}
    exec("def poke(df): df[0].array[0] = 9", workspace)
    round_trip(workspace, "poke(x)", ["x", "cells"])
    round_trip(workspace, "cells[0] = 7", ["x", "cells"])
    workspace["scale"] = preprocessing.StandardScaler(copy=False)
    trial = np.ones((3, 2))  # some versions of scikit-learn copy a frame whatever they are told
    preprocessing.StandardScaler(copy=False).fit_transform(pd.DataFrame(trial, copy=False))
    written = [] if trial.all() else ["x", "cells"]
    round_trip(workspace, "scale.fit_transform(x);", [*written, "scale"])


def test_a_restored_frame_can_be_edited_without_harm_to_older_turns():
    workspace = {"df": (df := table())}
    first, second = turn(workspace, "df['k'] = 1"), turn(workspace, "df.loc[5, 'n'] = 0")
    undo(second)
    df.loc[6, "n"] = 5
    assert outcomes(undo(first)) == {"df": "conflict"}
    assert df.loc[6, "n"] == 5
    assert undo(first, force=True).complete
    pd.testing.assert_frame_equal(df, table())


@pytest.mark.parametrize("code", ["df['k'] = 1", "df = df.dropna().copy()"])
def test_a_column_that_the_user_added_is_not_lost_but_reading_is_no_conflict(code):
    done = turn(workspace := {"df": table()}, code)
    workspace["df"].describe(), workspace["df"].values, workspace["df"]._consolidate_inplace()
    assert undo(done, preview=True).complete
    workspace["df"]["mine"] = 1
    assert outcomes(undo(done)) == {"df": "conflict"}
    assert "mine" in workspace["df"]


def test_the_receipt_shows_sizes():
    workspace = {"df": pd.DataFrame(np.zeros((1000, 5)))}
    done = turn(workspace, "df['k'] = df.loc[1000] = 1.0")
    assert str(done.changes) == "df  mutated  1000x5 -> 1001x6: 1 row added; added k"


@pytest.mark.parametrize("form", ["csr", "csc", "lil", "dok"])
def test_sparse_matrices(form):
    sparse = pytest.importorskip("scipy.sparse")
    round_trip({"x": sparse.csr_matrix(np.eye(3)).asformat(form)}, "x[0, 2] = 4; x[1, 1] = 7")


def test_a_fitted_forest_predicts_as_before():
    ensemble = pytest.importorskip("sklearn.ensemble")
    rows, y = np.arange(8.0).reshape(-1, 1), np.arange(8.0)
    fit = ensemble.RandomForestRegressor(2, random_state=0).fit(rows, y)
    workspace, before = {"fit": fit, "rows": rows, "y": y}, fit.predict(rows).tolist()
    assert list(irreversible_effects(workspace, "fit.fit(rows, -y)", UNKNOWN)) == []
    assert not turn(workspace, "fit.predict(rows)").changes
    assert outcomes(undo(turn(workspace, "fit.fit(rows, -y)"))) == {"fit": "restored"}
    assert fit.predict(rows).tolist() == before


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_generator_draws_the_same_again(make):
    workspace = {"rng": make(1)}
    assert undo(turn(workspace, "rng.normal(size=3)", risk=READS)).complete
    assert workspace["rng"].normal() == make(1).normal()


@pytest.mark.parametrize("code", ["x[0, 'a'] = 9", "x.drop_in_place('a');"])
def test_polars(code):
    polars = pytest.importorskip("polars")
    round_trip({"x": polars.DataFrame({"a": [1, 2], "b": [3, 4]})}, code)


def test_an_array_over_budget_counts_only_if_it_changed():
    workspace = {"x": np.zeros(200_000)}
    with limited(memory_mb=1):
        assert undo(turn(workspace, "x.sum()")).complete
        done = turn(workspace, "x.put(7, 1)")
    assert (done.changes.mutated, outcomes(undo(done))) == (["x"], {"x": "not restored"})


@pandas_3
def test_a_large_frame_costs_only_the_column_that_changed():
    df = pd.DataFrame(np.ones((100_000, 40)))
    workspace, column = {"df": df}, 800_000
    turn(workspace, "df[1] = 5.0")  # imports
    tracemalloc.start()
    try:
        with limited(memory_mb=4):
            turns = [turn(workspace, "top = df.head(); df[2].values.shape") for _ in range(10)]
            assert tracemalloc.get_traced_memory()[1] < column
            turns.append(turn(workspace, "df[0] = 2.0"))
        assert tracemalloc.get_traced_memory()[0] < 2 * column
    finally:
        tracemalloc.stop()
    assert undo(turns[-1]).complete
    assert df[0].sum() == 100_000


def test_replacing_a_frame_that_is_over_budget_is_foreseen():
    workspace = {"df": pd.DataFrame(np.ones((100_000, 6)))}
    risk = summed([Effect(2, "object_write", "rebinds df", name="df")])
    assert list(irreversible_effects(workspace, "df = None", risk)) == []
    with limited(memory_mb=1):
        assert "too large to undo" in next(iter(irreversible_effects(workspace, "df = None", risk)))
        assert outcomes(undo(turn(workspace, "df = None"))) == {"df": "not restored"}
