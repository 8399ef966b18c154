"""A replay never hides a change, and is not upset by what changes on every run."""

import os
from datetime import datetime
from pathlib import Path

import pandas as pd
import pytest
from support import act, entries, py, results, unreachable

from peterlite import DriftError, FakeModel, PeterWarning, cassette, peter
from peterlite._replay import noise


def run(*objects, replies=None, workspace=None, **options):
    model = FakeModel(replies) if replies else unreachable()
    with cassette("c.jsonl", **{"replay": "auto" if replies else "replay", **options}):
        return peter("Go.", *objects, model=model, mode="auto", workspace=workspace)


def table():
    return pd.DataFrame({"n": range(5000), "x": 0.5, "s": "a", "t": pd.Timestamp("2020-01-01")})


@pytest.mark.parametrize(
    ("column", "value"),
    [("n", -1), ("n", None), ("x", 0.5 + 1e-16), ("s", "b"), ("t", pd.Timestamp("2020-01-02"))],
)
def test_one_edited_cell_is_drift_before_any_code_runs(column, value):
    run(table(), replies=[py("print(len(item))"), "5000 rows."])
    edited = [table()]
    edited[0].loc[3217, column] = value
    with pytest.raises(DriftError, match="The data differs in: item") as raised:
        run(edited[0])
    assert results(raised.value.session) == []


def test_what_the_code_reads_counts_and_what_it_only_assigns_does_not():
    steps = [py("out = 1"), py("out += len(rates)"), "Done."]
    run(replies=steps, workspace={"rates": [1, 2], "out": "stale", "other": 1})
    assert run(workspace={"rates": [1, 2], "other": 2}).text == "Done."
    for workspace in ({"rates": [1, 3]}, {}):
        with pytest.raises(DriftError, match="rates"):
            run(workspace=workspace)
        assert workspace["out"] == 1


def test_data_is_hashed_once_per_prompt_and_only_under_a_cassette(monkeypatch):
    hashed = []
    monkeypatch.setattr(
        "peterlite._workspace.fingerprint.try_fingerprint",
        lambda obj, method: (hashed.append(obj) or "2:", None),
    )
    steps = [py("len(item)"), py("item[0]"), "ok"]
    peter("Go.", [1], model=FakeModel(steps), mode="auto")
    assert hashed == []
    run([1], replies=steps)
    assert hashed == [[1]]


def test_the_agents_own_results_drift_only_if_someone_changes_them():
    def converse(model, meddle=False):
        with cassette("c.jsonl", replay="replay" if model is None else "auto"):
            s = peter("Fit.", model=model, mode="auto")
            if meddle:
                s.workspace["fit"].append(0)
            return s.ask("Use it.")

    converse(
        FakeModel([py("import random; fit = [random.random()]"), "ok", py("fit[0] < 1"), "Yes."])
    )
    assert converse(None).text == "Yes."
    with pytest.raises(DriftError, match="fit"):
        converse(None, meddle=True)


STEPS = [py("log.append(1)"), py("import os; print('total', os.total)"), "It is 10."]


@pytest.fixture
def changed_result(monkeypatch):
    monkeypatch.setattr(os, "total", 10, raising=False)  # a module's variables are not hashed
    run(replies=STEPS, workspace={"log": []})
    os.total = 11


@pytest.mark.usefixtures("changed_result")
class TestADifferentResult:
    def test_replay_raises_with_a_diff(self):
        with pytest.raises(DriftError, match=r"- printed: total 10\n  \+ printed: total 11"):
            run(workspace={"log": []})

    def test_it_can_be_relaxed(self):
        with pytest.warns(PeterWarning, match="total 11"):
            assert run(workspace={"log": []}, drift="warn").text == "It is 10."
        assert run(workspace={"log": []}, drift="ignore").text == "It is 10."
        assert run(workspace={"log": []}, ignore=[r"total \d+"]).text == "It is 10."

    def test_auto_asks_from_that_point_and_runs_nothing_twice(self):
        log = []
        with pytest.warns(PeterWarning, match="Asking the model again"):
            s = run(replies=["It is 11."], workspace={"log": log})
        assert (s.text, s.replayed, log) == ("It is 11.", False, [1])
        assert run(workspace={"log": []}).text == "It is 11."
        assert len(entries("c.jsonl")) == 3

    def test_another_exception_type(self, monkeypatch):
        monkeypatch.delattr(os, "total")
        with pytest.raises(DriftError, match="error: AttributeError"):
            run(workspace={"log": []})


def test_new_data_in_auto_is_recorded_beside_the_old():
    run([1], replies=["One."])
    with pytest.warns(PeterWarning, match="data differs"):
        run([2], replies=["Two."])
    assert [run([n]).text for n in (2, 1)] == ["Two.", "One."]


def test_a_drifted_call_does_not_take_anothers_recording():
    model = FakeModel(lambda request: request.messages[0].text.split("[")[1][0])
    with cassette("c.jsonl"):
        [peter("Go.", [n], model=model) for n in (1, 2)]
    with cassette("c.jsonl", replay="replay", drift="ignore"):
        assert [peter("Go.", [n]).text for n in (9, 1, 2)] == ["1", "1", "2"]


def test_a_follow_up_recorded_after_another_answer_is_drift():
    with cassette("c.jsonl"):
        peter("Roll.", model=FakeModel(["Three."]))
        peter("Roll.", model=FakeModel(["Four.", "Eight."])).ask("Double it.")
    with cassette("c.jsonl", replay="replay"), pytest.raises(DriftError, match="earlier answer"):
        peter("Roll.").ask("Double it.")


def test_another_folder_and_another_moment(tmp_path, monkeypatch):
    code = (
        "import os, datetime, tempfile, time\n"
        "print(os.path.abspath('a.csv'), os.path.expanduser('~/b'), object(), time.time())\n"
        "with tempfile.TemporaryDirectory() as folder: print(folder)\n"
        "print(datetime.datetime.now(), time.ctime()); datetime.datetime.now()"
    )
    run(replies=[py(code), "ok"])
    assert str(tmp_path) not in Path("c.jsonl").read_text()
    (tmp_path / "moved").mkdir()
    os.rename("c.jsonl", "moved/c.jsonl")
    monkeypatch.chdir("moved")
    monkeypatch.setenv("HOME", str(tmp_path / "new home"))
    assert run().replayed


def same(old, new):
    ignored = noise.Noise([], times=True)
    return noise.results_match(
        *([noise.stored_result({"printed": text}, ignored)] for text in (old, new)), ignored
    )


LONG = "".join(f"row {n}\n" for n in range(5000))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("<F at 0x7f00aa10>", "<F at 0x000001A2B3C4D5E6>"),
        ("at 09:15:02 ok", "at 23:59:59.5 ok"),
        ("{'10:30', '11:00'}", "{'11:00', '10:30'}"),
        ("-1.1102230246251565e-16", "0.0"),
        ("{'s': dtype('O')}", "{'s': <StringDtype(storage='python', na_value=nan)>}"),
        ("array([0, ..., 9])", "array([0, ..., 9], shape=(2000,))"),
        ("{'a', 'b', 3}", "{3, 'b', 'a'}"),
        ("{'k': {1, 2}}", "{'k': {2, 1}}"),
        ("[np.float64(1.5), np.True_, np.str_('a)')]", "[1.5, True, 'a)']"),
        ("0.30000000000000004", "0.3"),
        ("mean 2.9999999999999996.", "mean 3.0."),
        ("Index(['a'], dtype='object')", "Index(['a'], dtype='str')"),
        ("s   object\nt   datetime64[ns]\ndtype: object", "s str\nt datetime64[us]\ndtype: object"),
        ("['a' 'b']", "<ArrowStringArray>\n['a', 'b']\nLength: 2, dtype: str"),
        (f"{LONG}at 0x7f00aa10 0.30000000000000004\n{LONG}", f"{LONG}at 0x7f00aa99 0.3\n{LONG}"),
    ],
    ids=lambda text: text[:25],
)
def test_noise_is_set_aside(old, new):
    assert same(old, new)


@pytest.mark.parametrize("spell", [str, repr, datetime.isoformat, datetime.timestamp])
def test_a_reading_of_the_clock_is_set_aside(spell):
    then, now = datetime(2020, 5, 6, 7, 8, 9, 1234), datetime.now().replace(microsecond=4321)
    assert same(f"at {spell(then)} ok", f"at {spell(now)} ok")
    assert not same(f"at {spell(now)} ok", f"at {spell(then)} ok")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("41", "42"),
        ("1.5", "-1.5"),
        ("0.123456", "0.123457"),
        ("1234567890.12", "1234567890.13"),
        ("1712345678.1234", "1712345679"),
        ("10000000000000001", "10000000000000002"),
        ("0.3333333333333333", "0.3333343333333333"),
        ("1e-17", "2e-17"),
        ("0xdeadbeef", "0x00000001"),
        ("12345678901.25", "12345678911.25"),
        ("1150000000.1234", "1250000000.9999"),
        ("2019-03-01 10:00:00", "2019-03-01 18:45:00"),
        ("2020-01-01", "2020-01-02"),
        ("2020-01-01 00:00:00", "2020-01-02 00:00:00"),
        ("0 days 10:00:00", "0 days 11:00:00"),
        ("1:30:00", "1:45:00"),
        ("[1, 2]", "[2, 1]"),
        ("{'a': 1, 'b': 2}", "{'a': 2, 'b': 1}"),
        ("dtype: int64", "dtype: object"),
        (f"{LONG}a{LONG}", f"{LONG}b{LONG}"),
    ],
    ids=lambda text: text[:25],
)
def test_a_real_difference_is_not(old, new):
    assert not same(old, new)


@pytest.mark.parametrize(
    "code", ["total()", "cached()", "shop.total", "eval('sum(d)')", "frame.query('a in @d')"]
)
def test_data_that_the_code_reads_indirectly_is_checked(code):
    source = """
import functools, pandas
frame = pandas.DataFrame({"a": [1]})
def total(): return sum(x for x in d)
cached = functools.cache(lambda: total())
shop = type("Shop", (), {"total": property(lambda self: total())})()
"""

    def run(d, replay):
        exec(source, workspace := {"d": d})
        model = FakeModel([py(f"kept = {code}"), "Done."])
        with cassette("c.jsonl", replay=replay):
            return peter("Go.", model=model, mode="auto", workspace=workspace)

    run([1], "auto")
    assert run([1], "replay").replayed
    with pytest.raises(DriftError, match="differs in: d"):
        run([2], "replay")


def test_a_name_with_combining_marks_is_data_like_any():
    with cassette("c.jsonl"):
        act("len(नाम)", workspace={"नाम": [1]})
    with cassette("c.jsonl", replay="replay"), pytest.raises(DriftError, match="नाम"):
        act("len(नाम)", workspace={"नाम": [2]})


def test_the_order_of_polars_groups_is_no_drift():
    df = pytest.importorskip("polars").DataFrame({"shop": list("abcdefgh") * 2, "n": range(16)})
    run(replies=[py("print(df.group_by('shop').sum())"), "Done."], workspace={"df": df})
    assert all(run(workspace={"df": df}).replayed for _ in range(5))


def test_drift_on_the_same_data_names_the_usual_causes():
    run(replies=[py("import random; print(random.random())"), "Done."], workspace={})
    with pytest.raises(DriftError, match="set a seed"):
        run(workspace={})
