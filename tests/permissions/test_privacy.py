"""Secrets stay secret, and with context="schema" so do the data."""

import os
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import act, call, py, results

from peterlite import (
    ConfigError,
    Event,
    FakeModel,
    Reply,
    cassette,
    complete,
    configure,
    init,
    peter,
)

CANARIES = ("Zebulon", "Quixote", "918273", "564738")


def patients():
    return pd.DataFrame(
        {"name": CANARIES[:2], "site": ["north", "south"], "dose": [918273, 564738]}
    )


def everything(model):
    """All that was sent or stored, but for undo's own list of names and files."""
    lines = [line for path in Path().rglob("*.jsonl") for line in path.read_text().splitlines()]
    undos = ('{"type": "checkpoint"', '{"type": "progress"')
    stored = [line for line in lines if not line.startswith(undos)]
    return "\n".join([*map(str, model.requests), *stored])


@pytest.mark.parametrize(
    "step",
    [
        "print(df)",
        "df",
        "visits",
        "df.dose.max()",
        "df.name.tolist()",
        "import sys; sys.stderr.write(df.to_string())",
        "import warnings; warnings.warn(df.name[0])",
        "int(df.name[0])",
        "{}[df.name[0]]",
        "getattr(df, df.name[0])",
        "(lambda: 1)(**dict(zip(df.name, df.dose)))",
        "raise ValueError('x') from KeyError(df.name[0])",
        "wide = df.pivot(index='site', columns='name', values='dose'); wide",
        "df.pivot(index='site', columns=['site', 'name'])",
        "df.set_index('name').T",
        "df.set_index('name').iloc[0]",
        "doses = dict(zip(df.name, df.dose)); doses",
        "[{n: 1} for n in df.name]",
        "lists = {n: [1] for n in df.name}",
        "globals()[df.name[0]] = 1",
        "df.rename(columns={'site': df.name[0]}, inplace=True)",
        "df.name.astype('category')",
        "pl.Series(df.name.tolist(), dtype=pl.Enum(df.name.tolist()))",
        "np.zeros(1, dtype=[(df.name[0], int)])",
        "peter(f'Repeat {df.name[0]}')",
        "open('../' + df.name[0], 'w')",
        "peter.result(df.name[0])",
        call("read", path="patients.csv"),
        call("lookup"),
    ],
    ids=str,
)
def test_no_value_leaves(step, project):
    def lookup():
        raise KeyError(CANARIES[0])

    init()
    df = patients()
    df.to_csv("patients.csv")
    names = {"df": df, "np": np, "pl": pl, "first": CANARIES[0], "ages": {CANARIES[1]: 918273}}
    names["visits"] = {CANARIES[0]: [1, 2], CANARIES[1]: [3]}
    script = [py(step) if isinstance(step, str) else step, "Hm.", py("peter.result(1)"), "Done."]
    model = FakeModel([*script, "Again.", "Anew."])
    options = {"model": model, "mode": "auto", "context": "schema", "workspace": names}
    configure(permissions={"deny": ["write(../*)"]})
    with cassette("c.jsonl"):
        s = peter("Go.", df, names["ages"], returns=int, tools=[lookup], **options)
        s.ask("More.", df, names.get("wide", df))
        peter("Anew.", df, names.get("wide", df), **options)
    assert "dose int64" in model.requests[0].messages[0].text
    assert [canary for canary in CANARIES if canary in everything(model)] == []


def test_the_model_can_still_work():
    df = patients()
    steps = ["by = df.groupby('site').agg(total=('dose', 'sum'))", "df.dsoe", "len(df)()"]
    s = act(*steps, "peter.result(by)", context="schema", workspace={"df": df})
    assert "by: pandas DataFrame, 2 rows x 1 columns: total int64; index site" in results(s)[0]
    assert "has no attribute 'dsoe'" in results(s)[1]
    assert "'int' object is not callable" in results(s)[2]
    assert s.value.total.sum() == df.dose.sum()


def test_disclosed_columns_show_their_distinct_values():
    configure(disclose=["site"])
    rows = patients().to_dict("records")
    steps = ["df.pivot(index='name', columns='site', values='dose')", "df.assign(site=df.name)"]
    s = act(*steps, context="schema", workspace={"df": patients(), "rows": rows})
    assert s.messages[0].text.count("distinct values of site: 'north', 'south'") == 2
    assert "north float64, south float64" in results(s)[0]
    assert "Zebulon" not in str(s.messages)


@pytest.mark.parametrize(
    "code",
    [
        "peter('Look.', staff.pivot(columns='name', values='pay'))",
        "wide = staff.set_index('name').T; peter('Look.', wide.to_dict('records'))",
        "staff.columns = [staff.name[0], 'pay']; peter('Look.', staff)",
        "peter('Look.', workspace={staff.name[0]: 1})",
        "def first():\n    'A name.'\n    return staff.name[0]\npeter('Look.', tools=[first])",
    ],
)
def test_a_nested_call_learns_nothing_that_code_made_from_data(code):
    inner = [{"tool": "first", "input": {}}] * ("first" in code)
    model = FakeModel([{"tool": "python", "input": {"code": code}}, *inner, "Seen.", "Done."])
    staff = pd.DataFrame({"name": ["Zebulon"], "pay": [1]})
    s = peter("Go.", model=model, workspace={"staff": staff}, mode="auto", context="schema")
    assert s.text == "Done." and "Zebulon" not in str([r.messages for r in model.requests])


@pytest.fixture
def key(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", f"tok-{os.urandom(12).hex()}")
    return os.environ["SERVICE_TOKEN"]


def test_a_secret_in_a_prompt_is_neither_sent_nor_stored(key):
    init()
    model = FakeModel(["a", "b", "c"])
    with cassette("c.jsonl"):
        peter(f"Use {key}.", model=model, system=f"It is {key}.").steer(key).wait()
        complete(key, model=model, system=key)
    assert key not in everything(model)
    assert model.requests[0].messages[0].text == "Use [secret:SERVICE_TOKEN]."


def test_a_secret_split_across_chunks(key):
    class Echo:
        name = "echo"

        def stream(self, request):
            yield from (Event("text", letter) for letter in f"It is {key}, not tok-")
            yield Reply(f"It is {key}, not tok-")

    shown = []
    s = peter("Go.", model=Echo(), on_event=lambda e: e.type == "text" and shown.append(e.text))
    assert "".join(shown) == s.text == "It is [secret:SERVICE_TOKEN], not tok-"


def test_a_secret_in_a_traceback(key):
    def model(request):
        raise RuntimeError("refused") from ValueError(key)

    with pytest.raises(RuntimeError) as raised:
        peter("Go.", model=FakeModel(model))
    assert key not in "".join(traceback.format_exception(raised.value))


def test_a_secret_in_earlier_code_is_not_sent_again(key):
    model = FakeModel([{"tool": "python", "input": {"code": f"x = {key!r}"}}, "Done."])
    peter("Go.", model=model, workspace={}, mode="yolo")
    assert "x = '[secret:SERVICE_TOKEN]'" in str(model.requests[-1].messages[1].tool_calls)


def test_complete_stops_at_a_policy_that_cannot_be_read(monkeypatch, tmp_path):
    monkeypatch.setenv("PETERLITE_POLICY", str(tmp_path / "missing.toml"))
    with pytest.raises(ConfigError, match="policy"):
        complete("Hi.", model=FakeModel(["Hello."]))
