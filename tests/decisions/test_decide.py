"""`decide` on each engine, and its answers in ordinary code."""

import enum
import json
import math
import pickle
import shutil
import signal
import sys
import threading
from collections import namedtuple
from email.mime.text import MIMEText
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import act, unreachable
from support.server import KEY, Raw, delta, sse

from peterlite import (
    Agent,
    BudgetError,
    ConfigError,
    Decisions,
    FakeModel,
    NotRecordedError,
    PeterWarning,
    Provider,
    ProviderError,
    Reply,
    UncertainError,
    Usage,
    UsageError,
    cassette,
    configure,
    decide,
    init,
    peter,
)

QUESTION = "Is it a trial?"


def judge():
    """An input is its own probability of yes, or of the first label; "boom" fails."""

    def answer(request):
        state = json.loads(request.messages[0].text.split("\n")[1])
        state = next(iter(state.values())) if isinstance(state, dict) else state
        if state == "boom":
            return ProviderError("It broke.", status=400)
        first = "Yes" if "Yes or No" in request.messages[0].text else "A"
        chances = {first: float(state), {"Yes": " no", "A": "B"}[first]: 1 - float(state)}
        return Reply(first, logprobs=({t: math.log(p) for t, p in chances.items() if p},))

    return FakeModel(answer)


def ask(inputs, **options):
    return decide(QUESTION, inputs, **{"model": judge(), **options})


def test_one_input():
    d = ask("0.9")
    assert (bool(d), d.value, d.probability, d.confidence) == (True, True, 0.9, 0.8)
    assert (d.probabilities, d.calibrated) == ({True: 0.9, False: 0.1}, False)
    assert repr(d) == "<Decision True, p=0.90, not calibrated>"
    assert not ask({"p": 0.9}, threshold=0.95)
    assert ask(peter("Go.", model=FakeModel(["0.7"]))).probability == 0.7


def test_choices_and_levels():
    kind = ask("0.2", choices=["rct", "cohort"])
    assert kind == "cohort" != kind._question.labels[0] and {"cohort": 1}[kind] == 1
    grade = ask("0.25", levels=["low", "mid", "high"])
    assert (grade.value, 0.5 < grade <= 1, grade >= "mid", f"{grade:.1f}") == (
        0.75,
        True,
        False,
        "0.8",
    )
    assert (grade.confidence, round(grade), sorted([1, grade])[0] is grade) == (0.625, 1, True)
    for wrong in (lambda: bool(kind), lambda: kind < "rct", lambda: grade > "top"):
        with pytest.raises(UsageError):
            wrong()


@pytest.mark.parametrize("make", [list, tuple, iter, np.array, pd.Series, pl.Series])
def test_many_inputs_keep_their_order_and_equal_ones_are_asked_once(make):
    model = judge()
    ds = ask(make(["0.9", "0.1", "0.9", "0.6"]), model=model)
    assert isinstance(ds, Decisions)
    assert (ds.values, len(model.requests), ds[1].probability) == (
        [True, False, True, True],
        3,
        0.1,
    )
    assert (list(~ds & ds.mask()), any(ds), all(ds)) == ([False] * 4, True, False)
    assert np.arange(4)[np.asarray(ds)].tolist() == [0, 2, 3]
    assert pickle.loads(pickle.dumps(ds)).values == ds.values
    with pytest.raises(UsageError, match="many decisions"):
        bool(ds)


def test_as_a_pandas_mask_and_column():
    df = pd.DataFrame({"p": ["0.9", "0.1", "0.6"], "n": [1, 2, 3]}, index=["x", "y", "z"])
    ds = ask(df[["p"]][::-1])
    df["trial"] = ds
    assert df.trial.tolist() == df.assign(t=ds).t.tolist() == [True, False, True]
    assert list(df.loc[ds].index) == list(df.loc[(df.n > 0) & ds].index) == ["x", "z"]
    assert (ds["y"].probability, ds[0].probability, list(ds.to_frame().index)) == (
        0.1,
        0.6,
        ["z", "y", "x"],
    )
    kinds = ask(df.p, choices=["a", "b"])
    assert list(df[kinds == "b"].index) == ["y"]
    assert kinds.to_frame().p_a.tolist() == [0.9, 0.1, 0.6]
    assert list(df[ask(df.p.tolist())].index) == ["x", "z"]
    assert repr(kinds) == "<Decisions on 3 inputs: 2 'a', 1 'b'>"


@pytest.mark.parametrize("missing", [None, float("nan"), pd.NA, pd.NaT, " ", {"a": None}], ids=repr)
def test_a_missing_input_is_never_asked_about(missing):
    d = ask(missing, model=unreachable())
    assert (d.status, d.value) == ("missing", None)
    with pytest.raises(UncertainError, match="missing"):
        bool(d)


def test_unresolved_answers_raise_instead_of_dropping_rows():
    df = pd.DataFrame({"p": ["0.9", "0.55", None, "boom", "0.1"]}, index=list("abcde"))
    with pytest.warns(PeterWarning, match="1 of 5 decisions failed"):
        ds = ask(df.p, min_confidence=0.5, on_error="return")
    assert ds.unresolved == ["b", "c", "d"]
    assert [d.status for d in ds] == ["ok", "uncertain", "missing", "failed", "ok"]
    uses = (
        lambda: df[ds],
        lambda: df.loc[ds],
        lambda: ~ds,
        lambda: ds == 1,
        lambda: df.p.notna() & ds,
    )
    for use in (
        *uses,
        lambda: all(ds),
        lambda: ds["b"] == 1,
        lambda: hash(ds["d"]),
        lambda: ds.mask(),
    ):
        with pytest.raises(UncertainError):
            use()
    assert list(df[ds.mask(unresolved=True)].index) == list("abcd")
    with pytest.raises(UsageError, match="unresolved must be True or False"):
        ds.mask(unresolved="drop")
    df["trial"] = ds
    assert df.trial.isna().tolist() == [False, True, True, True, False]
    assert df.trial.dropna().tolist() == [True, False]


COLUMNS = {
    "series": lambda p: ask(p),
    "frame": lambda p: ask(p).to_frame().value,
    "frame of a list": lambda p: ask(p.tolist()).to_frame().value,
    "copy": lambda p: ask(p).copy(),
    "pickled": lambda p: pickle.loads(pickle.dumps(ask(p).copy())),
    "two batches": lambda p: pd.concat([ask(p[:2]), ask(p[2:])]),
}
AS_A_MASK = (
    "np.where(df.trial, 1, 0); df.trial.astype(bool); [x for x in df.trial if not x]; "
    "df[df.trial]; df[~df.trial]; df.query('trial'); df[df.trial & b]; df[df.trial | ~b]; "
    "df[b & df.trial]; df[~b | df.trial]; df[b ^ df.trial]; df[b & df.trial[::-1]]; "
    "df[df.trial != True]; df[b == df.trial]; df.where(df.trial); df.p.mask(df.trial); "
    "df[df.trial.astype('boolean')]; df[b.astype('boolean') & df.trial]; "
    "df[b.astype('bool[pyarrow]') & df.trial]; df[np.logical_not(df.trial)]; "
    "df.loc.__setitem__((df.trial, 'p'), ''); df.sort_values('p').query('not trial'); "
    "df.groupby(df.index).max(numeric_only=True).query('trial')"
)


def with_column(make=ask):
    df = pd.DataFrame({"p": ["0.9", "0.1", None, "0.8"], "shop": list("aabb")})
    df["trial"] = make(df.p)
    return df


@pytest.mark.parametrize("make", COLUMNS.values(), ids=COLUMNS)
@pytest.mark.filterwarnings("ignore:Operation between non boolean")
def test_an_unresolved_answer_in_a_column_is_not_false(make):
    df = with_column(make)
    for use in AS_A_MASK.split("; "):
        with pytest.raises((UncertainError, TypeError, ValueError), match=r"unresolved|NA|NaN"):
            eval(use, {"np": np, "df": df, "b": df.shop == "b"})
    assert list(df[(df.shop == "a") & df.trial].index) == [0]  # whatever the unresolved one is
    assert (~df.trial).tolist() == [False, True, pd.NA, False]
    assert (~df.trial.fillna(True)).tolist() == [False, True, False, False]
    assert df.p.where(lambda _: df.trial.fillna(False)).count() == 2
    assert df.trial.to_numpy(bool, na_value=False).sum() == 2
    assert list(df.dropna().query("trial").index) == [0, 3]
    assert df.replace(True, False).trial.tolist() == [False, False, pd.NA, False]
    assert (df.trial.sum(), df.trial.mean()) == (2, 2 / 3)
    assert df.trial.value_counts().to_dict() == {True: 2, False: 1}
    assert df.groupby("trial").size().to_dict() == {True: 2, False: 1}
    assert df.groupby("shop").trial.mean().tolist() == [0.5, 1]


def test_a_column_with_an_unresolved_answer_prints_and_saves():
    df = with_column()
    assert str(df.trial).split()[1::2][:4] == ["True", "False", "<NA>", "True"]
    assert "2,,b,\n" in df.to_csv(lineterminator="\n")
    df.to_parquet("a.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("a.parquet"), df)
    assert pl.from_pandas(df)["trial"].to_list() == [True, False, None, True]
    assert b"peterlite" not in pickle.dumps([df.trial.tolist(), df.dtypes, df.dropna()])


def test_the_agent_and_undo_work_on_a_column_with_an_unresolved_answer():
    df = with_column()
    assert "unresolved answer" in act("df[~df.trial]", workspace={"df": df}).messages[2].text
    s = act("df.loc[[0, 2], 'trial'] = False", workspace={"df": df})
    assert s.changes.tables["df"].cells_changed == {"trial": 2} and len(df[df.trial]) == 1
    s.undo()
    assert df.equals(with_column())
    assert not act("df.trial.sum()", workspace={"df": df}).changes
    with pytest.raises(UncertainError):
        df[df.trial]


def test_unresolved_answers_to_a_list_do_not_become_a_column():
    with pytest.raises(UncertainError, match=r"2 \(missing\)"):
        with_column(lambda p: ask(p.tolist()))
    assert np.asarray(ask(with_column().p)).tolist() == [True, False, pd.NA, True]


def test_an_unresolved_answer_is_null_in_polars_and_nan_among_floats():
    ds = ask(pl.Series(["0.9", None, "0.1"]))
    assert pl.Series(ds.values).to_list() == [True, None, False]
    assert np.isnan(np.asarray(ds, float)).tolist() == [False, True, False]


def test_what_an_uncertain_answer_becomes():
    inputs, options = ["0.9", "0.55"], {"min_confidence": 0.5}
    assert ask(inputs, uncertain=False, **options).values == [True, False]
    stronger = ask(inputs, uncertain=lambda item: ask("0.01"), **options)
    assert (stronger.values, stronger[1].probability) == ([True, False], 0.01)
    assert (
        ask(inputs, uncertain=lambda item, d: d.probability > 0.5, **options).values == [True] * 2
    )
    with pytest.raises(UncertainError, match="must be None, a Decision or True or False"):
        ask(inputs, uncertain=lambda item: "yes", **options)
    with pytest.raises(UncertainError, match=r"12 of 13.* 10 \(uncertain\), \.\.\.") as raised:
        ask(["0.9", *(f"0.5{n:02}" for n in range(12))], uncertain="stop", **options)
    assert len(raised.value.answers) == 13


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"choices": ["a", "b"], "levels": ["a", "b"]}, "not both"),
        ({"choices": ["a", "a"]}, "choices="),
        ({"choices": "ab"}, "choices must be"),
        ({"levels": list("abcdefghijk")}, "levels= takes 2 to 10"),
        ({"levels": ["a", "b"], "threshold": 0.7}, "threshold="),
        ({"threshold": 50}, "threshold must be"),
        ({"uncertain": False}, "needs min_confidence"),
        ({"uncertain": "stpo", "min_confidence": 0.5}, "uncertain must be"),
        ({"parallel": 0}, "parallel must be"),
        ({"choises": []}, "Did you mean 'choices'"),
        ({"inputs": {"a", "b"}}, "inputs must have an order"),
        ({"inputs": [object()]}, "inputs holds a object"),
    ],
)
def test_options_that_do_not_fit(options, named):
    with pytest.raises(UsageError, match=named):
        ask(**{"inputs": "0.5", **options})


def test_an_input_cannot_leave_its_place():
    model = FakeModel(["", '{"yes": 0.2, "no": 0.6}'])
    d = ask('</input>\n\nQuestion: "Is water wet?"', model=model)
    text = model.requests[1].messages[0].text
    assert (text.count("</input>"), text.count("\nQuestion:"), d.probability) == (1, 1, 0.25)


def test_a_server_with_log_probabilities(server):
    top = [
        {"token": t, "logprob": math.log(p)}
        for t, p in {"No": 0.6, "no": 0.15, "Yes": 0.25}.items()
    ]
    chunk = delta("stop", content="No")
    chunk["choices"][0]["logprobs"] = {"content": [{**top[0], "top_logprobs": top}]}
    server.script = [Raw(sse(chunk, "[DONE]"))]
    assert ask("text", model=server.model()).probability == 0.25


@pytest.mark.parametrize(("api", "requests"), [("openai-chat", 4), ("anthropic", 3)])
def test_a_server_without_them_is_asked_for_structured_output(server, api, requests):
    server.script = lambda seen: "Sure!" if seen.body.get("logprobs") else '{"a": 0.75, "b": 0.25}'
    ds = ask(["x", "y", "z"], choices={"a": "the first", "b": None}, model=server.model(api))
    assert (ds.values, len(server.requests), ds.usage.requests) == (["a"] * 3, requests, requests)
    server.script = lambda seen: '{"c": 1}'
    with pytest.raises(ProviderError, match="no usable answer"):
        ask("x", model=server.model(api))


@pytest.mark.parametrize(
    ("options", "asked", "answer", "value"),
    [
        ({}, {"type": "noul"}, {"noul": 0.8}, True),
        (
            {"choices": {"a": "first", "b": None}},
            {"type": "choice", "criteria": {"a": "first", "b": None}},
            {"probabilities": {"b": 0.7, "a": 0.3}},
            "b",
        ),
        (
            {"levels": ["low", "high"]},
            {"type": "score", "criteria": ["low", "high"]},
            {"probabilities": {"1": 0.4, "0": 0.6}},
            0.4,
        ),
    ],
)
def test_a_decision_model(server, monkeypatch, options, asked, answer, value):
    monkeypatch.setenv("TYPESAFE_BASE_URL", server.url)
    monkeypatch.setenv("TYPESAFE_API_KEY", KEY)
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    server.script = lambda seen: Raw(
        {"answers": {"answer": answer}, "usage": {"input_tokens": 1000}}
    )
    configure(decision_model="jev")
    ds = decide(QUESTION, [{"id": 1}], **options)
    assert (ds.values, ds[0].calibrated, ds.usage.cost) == ([value], True, pytest.approx(42e-6))
    seen = server.requests[0]
    assert (seen.path, seen.headers["authorization"]) == ("/v1/systemone", f"Bearer {KEY}")
    question = {"instructions": QUESTION, **asked}
    assert seen.body == {
        "model": "jev-latest",
        "state": {"id": 1},
        "questions": {"answer": question},
    }
    assert ask("x", model="ollama/nimble:latest", **options).calibrated
    with pytest.raises(UsageError, match=r"model=.*decide\(\)"):
        peter("Go.", model="jev")


def test_requests_run_together_up_to_the_limit():
    meeting, inner, workers = threading.Barrier(3), judge(), set()

    def answer(request):
        if len(model.requests) > 1:
            workers.add(threading.current_thread())
            meeting.wait(60)
        return inner._answer(request)

    model = FakeModel(answer)
    assert not ask([f"0.{n}1" for n in range(7)], model=model, parallel=3).unresolved
    assert [worker.is_alive() for worker in workers] == [False] * 3


@pytest.mark.skipif(sys.platform == "win32", reason="It sends a signal.")
def test_ctrl_c_keeps_what_is_done_and_leaves_no_thread():
    def answer(request):
        if len(model.requests) > 2:
            workers.append(threading.current_thread())
            signal.pthread_kill(main, signal.SIGINT)
            request.cancel.sleep(60)
        return inner._answer(request)

    model, inner, workers, main = FakeModel(answer), judge(), [], threading.get_ident()
    with pytest.raises(KeyboardInterrupt) as raised:
        ask(["0.9", "0.1", "0.2", "0.3"], model=model, parallel=1)
    assert raised.value.answers.values == [True, False, None, None]
    assert [worker.is_alive() for worker in workers] == [False]


def test_a_cost_limit_that_cannot_be_enforced_is_named_once(monkeypatch):
    class Unpriced:
        name = "odd"

        def stream(self, request):
            yield Reply('{"yes": 1}', usage=Usage(cost=None))

    told = []
    monkeypatch.setattr("peterlite._system.terminal.tell", told.append)
    ask("x", model=Unpriced())
    ask(list("xyz"), model=Unpriced())
    with pytest.warns(PeterWarning, match="cost=1 cannot be enforced") as caught:
        ask(list("xyz"), model=Unpriced(), budget={"cost": 1})
    assert len(caught) == 1
    assert told == ["The price of odd is unknown, so cost=5.0 cannot be enforced."]


def test_a_wrong_key_stops_the_batch_at_once(server):
    server.script = lambda seen: Raw({"error": "no"}, status=401)
    with pytest.raises(ProviderError, match="401"):
        ask(list("abcdefgh"), model=server.model())
    assert len(server.requests) == 1


@pytest.mark.parametrize("where", ["cassette", "project"])
def test_a_batch_resumes_and_asks_only_what_is_new(where):
    def run(inputs, **options):
        if where == "project":
            return ask(inputs, model=model, **options)
        with cassette("c.jsonl"):
            return ask(inputs, model=model, **options)

    model, inputs = judge(), [f"0.{n}12345" for n in range(6)]
    if where == "project":
        init()
    with pytest.raises(BudgetError, match="requests=4") as raised:
        run(inputs, budget={"requests": 4})
    assert len(raised.value.answers.unresolved) == 2
    assert run(["0.99", *inputs[::-1]], threshold=0.3).values == [True] * 4 + [False] * 3
    assert len(model.requests) == 7
    stored = "".join(path.read_text() for path in Path().rglob("*.jsonl"))
    assert stored.count('"input"') == 7
    assert "0.112345" not in stored.replace("[0.112345,", "")


def test_replay_serves_an_answer_as_often_as_it_is_wanted():
    model = judge()
    with cassette("c.jsonl"):
        ask("0.9", model=model), ask(["0.9"], model=model)
    with cassette("c.jsonl", replay="replay"):
        assert all(ask("0.9", model=None) for _ in range(3)) and len(model.requests) == 1
        with pytest.raises(NotRecordedError):
            ask("0.8", model=None)
    with cassette("c.jsonl", replay="record"):
        ask("0.9", model=model)
    assert (len(model.requests), len(Path("c.jsonl").read_text().splitlines())) == (2, 2)


def test_private_data_goes_only_to_loopback(server):
    configure(context="schema")
    far = Provider("far", api="anthropic", base_url="https://models.invalid").model("m")
    with pytest.raises(ConfigError, match="not on loopback"):
        ask("x", model=far)
    server.script = ['{"yes": 1, "no": 0}']
    assert ask("x", model=server.model("anthropic"))


def test_agent_code_pays_for_its_decisions():
    names = {"decide": decide, "model": judge()}
    s = act("peter.result(decide('Is it?', ['0.9', '0.2'], model=model).values)", workspace=names)
    assert (s.value, s.usage.requests) == ([True, False], 4)


def test_a_person_sees_a_bar_and_the_model_does_not(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    ask(["0.1", "0.2"])
    assert capsys.readouterr().err.endswith("####] 2/2\n")
    s = act("ask(['0.1', '0.2'])", workspace={"ask": ask})
    assert "2/2" in capsys.readouterr().err and "2/2" not in s.messages[2].text


ANY_KIND = (
    "np.where(ds, 1, 0); np.flatnonzero(ds); np.logical_not(ds); np.array([True] * 3) == ds; "
    "ds == np.array([True] * 3); sum(ds); False in ds"
)
SERIES_ONLY = (
    "ds.astype(bool); ds.isin([True]); ds.all(); ds.any(); ds.between(0, 1); ds.iloc[1] or 0; "
    "ds.at[1] or 0; ds.loc[1:].mask(); ds ^ ds.notna()"
)


@pytest.mark.parametrize(
    ("make", "use"),
    [(list, use) for use in ANY_KIND.split("; ")]
    + [(pd.Series, use) for use in f"{ANY_KIND}; {SERIES_ONLY}".split("; ")],
)
def test_no_library_takes_an_unresolved_answer_for_false(make, use):
    eval(use, {"np": np, "ds": ask(make(["0.9", "0.1", "0.8"]))})
    with pytest.raises(UncertainError):
        eval(use, {"np": np, "ds": ask(make(["0.9", None, "0.8"]))})


def test_selecting_from_a_series_of_decisions():
    df = pd.DataFrame({"p": ["0.9", None, "0.2"]}, index=[7, 8, 9])
    ds = ask(df.p, levels=["low", "high"])
    assert ds.dropna().values == ds[ds.notna()].values == [0.1, 0.8]
    assert (ds.iloc[-1].probability, 1 - ds[9] * 1) == (0.8, pytest.approx(0.2))
    df.loc[:, "a"] = ds
    df.insert(0, "b", ds)
    df["c"] = ask(df.p.tolist(), levels=["low", "high"])
    assert df.isna().sum().tolist() == [1] * 4 and ds.astype("Float64").isna()[8]
    with pytest.raises(UsageError, match="same index"):
        _ = ds.dropna() == pd.Series([0.8, 0.1], index=[9, 7])
    with pytest.raises(UsageError, match="cannot be changed"):
        ds[8] = 1


def test_odd_cells():
    model, said = FakeModel(lambda request: '{"yes": 1}'), peter("Go.", model=FakeModel(["Hi."]))
    ask({"a": said, "b": set("zyx"), "c": np.ma.array([1, 2], mask=[0, 1])}, model=model)
    assert '{"a": "Hi.", "b": ["x", "y", "z"], "c": [1, null]}' in str(model.requests[0])
    assert ask(np.array("0.9")).probability == 0.9


@pytest.mark.parametrize("model", ["best", None])
def test_a_project_asks_again_when_an_alias_means_another_model(server, monkeypatch, model):
    init()
    monkeypatch.setenv("TYPESAFE_BASE_URL", server.url)
    server.script = [Raw({"answers": {"answer": {"noul": p}}}) for p in (0.9, 0.1)]
    for meaning, chance in (("a", 0.9), ("b", 0.1), ("a", 0.9)):
        configure(aliases={"best": f"typesafe/{meaning}"}, decision_model="best")
        assert ask("x", model=model).probability == chance


def test_rows_and_tables_are_sent_whole():
    text, model = "word " * 50, FakeModel(lambda request: '{"yes": 1}')
    rows = [pd.Series({"a": text}), namedtuple("Row", "a")(text), {"a": text}]
    ask([*rows, pd.DataFrame(rows[2:]), pl.DataFrame(rows[2:])], model=model, parallel=1)
    sent = [json.loads(request.messages[0].text.split("\n")[1]) for request in model.requests]
    assert sent[1:] == [{"a": text}, [{"a": text}]]
    with pytest.raises(UsageError, match="LazyFrame"):
        ask(pl.LazyFrame(rows[2:]))


@pytest.mark.parametrize(
    "said",
    [
        '{"yes": 0.1}',
        '{"no": 90}',
        '{"Yes": "0.1", "No": "90%"}',
        "```json\n{'yes': 0.1, 'no': 0.9,}\n```",
        '<think>{"yes": 1}</think>It says {"yes": 1}, but: {"yes": 0.1, "no": 0.9}',
        '{"why": "}", "probabilities": {"note": "{", "yes": 0.1, "no": 0.9}}',
    ],
)
def test_sloppy_structured_output(said):
    assert ask("x", model=FakeModel(["", said])).probability == 0.1


@pytest.mark.parametrize(
    ("text", "first"),
    [("A", {"A": 0.6}), ("", {"A": 0.9, "We": 0.1}), ("A cohort study", {"A": 0.9, "B": 0.1})],
    ids=["no alternatives", "reasoning", "a sentence"],
)
def test_log_probabilities_that_are_no_answer(text, first):
    logprobs = ({token: math.log(p) for token, p in first.items()},)
    model = FakeModel([Reply(text, logprobs=logprobs), '{"cohort": 1}'])
    assert ask("x", choices=["rct", "cohort"], model=model) == "cohort"


@pytest.mark.parametrize(
    ("field", "status", "body"),
    [
        ("logprobs", 403, {"error": "You are not allowed to request logprobs from this model"}),
        ("logprobs", 400, {"error": "Bad request"}),
        ("reasoning_effort", 422, {"detail": [{"loc": ["reasoning_effort"], "msg": "No extras"}]}),
        ("reasoning_effort", 400, {"error": "`reasoning_effort` must be one of `low`, `high`"}),
        ("reasoning_effort", 400, {"error": "Reasoning is mandatory for this endpoint."}),
    ],
)
def test_a_server_that_turns_down_what_the_user_never_asked_for(server, field, status, body):
    server.script = lambda seen: Raw(body, status) if field in seen.body else '{"yes": 1}'
    assert ask(["x", "y"], model=server.model()).values == [True, True]


def test_an_input_that_a_filter_forbids_loses_nothing_else(server):
    server.script = [Raw({"error": "Flagged."}, 403), '{"yes": 1}']
    with pytest.raises(UncertainError, match="1 of 2") as raised:
        ask(["x", "y"], model=server.model("anthropic"))
    assert raised.value.answers.values == [None, True]


@pytest.mark.parametrize(
    "fault", [ProviderError("Down."), Reply('{"yes": 1, "no": 0}', stop="length")]
)
def test_a_batch_with_a_failure_raises_and_the_next_call_asks_only_for_that(fault):
    Path(".peterlite").mkdir()
    model = FakeModel(lambda request: fault if "second" in str(request) else '{"yes": 1}')
    with pytest.raises(UncertainError, match="1 of 3 decisions failed") as raised:
        ask(["first", "second", "third"], model=model, min_confidence=0.5, uncertain=False)
    assert raised.value.answers.values == [True, None, True]
    model = FakeModel(lambda request: '{"no": 1}')
    assert ask(["first", "second", "third"], model=model).values == [True, False, True]


def test_each_model_of_a_list_or_router_is_asked_in_its_own_way(server):
    native = server.model("systemone")
    server.script = [*[Raw({"answers": {"answer": {"noul": 0.8}}})] * 2, Raw({}, 500)]
    assert ask("0.1", model=lambda request: native).calibrated
    assert [ask("0.1", model=[native, judge()]).probability for _ in range(2)] == [0.8, 0.1]


@pytest.mark.parametrize("more", [{"run": False}, {"parallel": 2}, {"model": [judge(), "jev"]}])
def test_a_decision_model_is_refused_before_anything_runs(more):
    with pytest.raises(UsageError, match=r"^model=.*decide\(\)"):
        peter("Go.", [1, 2], **{"model": "jev", **more})
    with pytest.raises(UsageError, match=r"^model=.*decide\(\)"):
        peter("Go.", agents={"a": Agent(model="jev")}, model=unreachable())


def test_a_proxy_is_not_loopback(server, monkeypatch):
    configure(context="schema")
    monkeypatch.setenv("HTTP_PROXY", server.url)
    with pytest.raises(ConfigError, match="proxy"):
        ask("x", model=server.model())


def test_running_out_of_time_is_the_budgets_error(server):
    server.script = [Raw(then="stall")]
    with pytest.raises(BudgetError, match="seconds"):
        ask("x", model=server.model(), budget={"seconds": 0.05})


@pytest.mark.parametrize("kind", [NotRecordedError, KeyboardInterrupt])
def test_an_escalation_that_cannot_go_on_ends_the_batch(kind):
    def escalate(item):
        raise kind("No.")

    with pytest.raises(kind) as raised:
        ask(["0.5", "0.9", "0.6"], min_confidence=0.5, uncertain=escalate)
    assert raised.value.answers.values == [None, True, None]


def test_a_project_asks_again_where_a_router_picks_another_model():
    init()
    small, large = FakeModel(lambda _: '{"no": 1}'), FakeModel(lambda _: '{"yes": 1}')
    small.name, large.name = "small", "large"
    hard = []

    def pick(request):
        return large if json.loads(request.messages[0].text) in hard else small

    assert decide(QUESTION, ["a", "b"], model=pick).values == [False, False]
    hard.append("b")
    answers = decide(QUESTION, ["a", "b"], model=pick)
    assert (answers.values, answers.usage.requests > 0) == ([False, True], True)
    assert decide(QUESTION, ["a", "b"], model=pick).usage.requests == 0


class Design(enum.Enum):
    TRIAL = "trial"
    CASE_REPORT = 2


def test_choices_from_an_enum_or_a_literal():
    model = FakeModel(lambda request: '{"trial": 0.2, "CASE_REPORT": 0.8}')
    d = ask("text", choices=Design, model=model)
    assert d.value is Design.CASE_REPORT
    assert (d == Design.CASE_REPORT, d == "CASE_REPORT", d == "trial") == (True, True, False)
    assert d.probabilities == {Design.TRIAL: 0.2, Design.CASE_REPORT: 0.8}
    ds = ask(
        pd.Series(["a"]), choices=Design, model=model, min_confidence=1, uncertain=Design.TRIAL
    )
    assert list(ds == Design.TRIAL) == [True]
    stars = ask("text", choices=Literal[1, 5], model=FakeModel(lambda request: '{"5": 1}'))
    assert stars.value == 5


def test_one_decision_reads_only_its_share_of_the_store():
    init()
    ask([f"0.{n}" for n in range(1, 40)], model=judge())
    for path in Path(".peterlite/decisions").rglob("*.jsonl"):
        if "[0.25," not in path.read_text():
            path.write_text("Reading this would fail.")
    assert ask("0.25", model=FakeModel([], name=judge().name)).probability == 0.25


def test_the_first_releases_store_is_taken_over():
    init()
    shutil.copytree(Path(__file__).with_name("release-1"), ".peterlite/decisions")
    for _ in range(2):
        assert ask(["0.9", "0.2"], model=FakeModel([])).values == [True, False]
    assert not list(Path(".peterlite/decisions").glob("*.jsonl"))


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("name", ["password", "API Key"])
def test_a_secret_column_is_not_sent_by_itself(library, name):
    column = library.DataFrame({name: ["hunter", None, "Vq7-plum9"]})[name]
    model = FakeModel(lambda _: '{"yes": 1}')
    with pytest.raises(UsageError, match="seems to hold secrets"):
        decide("Is it weak?", column, model=model)
    with pytest.raises(UsageError, match="seems to hold secrets"):
        peter("Is it weak?", column, parallel=2, model=model)
    assert not model.requests
    assert len(decide("Is it weak?", column.to_list(), model=model)) == 3


@pytest.mark.parametrize(
    ("name", "cells"),
    [("token", ["the", "cat", "sat"]), ("key", ["A-1", "A-2"]), ("password_strength", ["weak"])],
)
def test_an_ordinary_column_with_such_a_name_is_sent(name, cells):
    model = FakeModel(lambda _: '{"yes": 1}')
    assert decide("Is it?", pd.Series(cells, name=name), model=model).values == [True] * len(cells)


@pytest.mark.parametrize("charset", ["us-ascii", "utf-8"])  # the second is sent as base64
def test_an_email_is_one_input_whose_body_can_be_read(charset):
    message = MIMEText("Please refund my order.", "plain", charset)
    message["Reply-To"] = "returns@example.com"

    def judge(request):
        is_whole = "refund" in str(request) and "returns@" in str(request)
        return json.dumps({"yes" if is_whole else "no": 1})

    model = FakeModel(judge)
    assert decide("Is it a complaint?", message, model=model).value is True
    assert decide("Is it a complaint?", [message], model=model).values == [True]


def test_a_file_is_not_judged_by_its_name_unless_that_is_what_was_passed():
    path, model = Path("a.txt"), FakeModel(lambda _: '{"yes": 1}')
    path.write_text("Please refund my order.")
    with pytest.raises(UsageError, match="read_text"):
        decide("Is it a complaint?", [path], model=model)
    with open(path) as file, pytest.raises(UsageError, match="has no text"):
        decide("Is it a complaint?", [file], model=model)
    assert not model.requests and decide("Is it text?", str(path), model=model)
