"""Keys never reach the file, and what is not a key is left alone."""

import os
from pathlib import Path

import pytest
from support import py

from peterlite import FakeModel, PeterWarning, cassette, peter

PATH = Path("c.jsonl")


@pytest.fixture
def key():
    return f"sk-{os.urandom(40).hex()}"  # a new one, because peterlite remembers those it has seen


def record(model, prompt="Go.", **workspace):
    with cassette(PATH):
        peter(prompt, model=model, mode="yolo", workspace=workspace)
    return PATH.read_text()


def test_a_key_that_a_table_cuts_short(key, monkeypatch):
    monkeypatch.setenv("A_API_KEY", key)
    code = "import os, pandas; pandas.Series([os.environ['A_API_KEY']])"
    assert "0    [secret:A_API_KEY]" in record(FakeModel([py(code), "Done."]))


def test_a_key_that_the_code_loads(key, monkeypatch):
    model = FakeModel([py("import os; load(); print(os.environ['A_TOKEN'])"), "Done."])
    assert key not in record(model, load=lambda: monkeypatch.setenv("A_TOKEN", key))


def test_a_key_in_the_address_or_from_a_function(key, server):
    server.script = ["Done."]
    model = server.model(base_url=f"{server.url}?key={key[:30]}", api_key=lambda: key[30:])
    assert "[secret:key] [secret:corp key]" in record(model, f"{key[:30]} {key[30:]}")


def test_a_column_name_in_a_variable_named_like_a_key_is_kept(monkeypatch):
    monkeypatch.setenv("SORT_KEY", "customer_id")
    assert "customer_id = 1" in record(FakeModel([py("customer_id = 1"), "Done."]))


def test_code_that_loses_a_key_is_reported(key, monkeypatch):
    monkeypatch.setenv("A_TOKEN", key)
    with pytest.warns(PeterWarning, match="will replay differently"):
        assert key not in record(FakeModel([py(f"x = {key!r}"), "Done."]))
