"""Secrets in what tools give: real for code, and hidden from models and cassettes."""

import json
from pathlib import Path

import pytest
from support import py, unreachable
from support.mcp_server import command

from peterlite import FakeModel, McpServer, PeterWarning, cassette, peter


@pytest.mark.parametrize(
    "result", [{"password": "Vq7-plum9", "n": 1}, {"csv": "user,password\nana,Vq7-plum9"}]
)
def test_code_gets_the_real_result_of_a_recorded_tool_and_a_replay_warns(result):
    def run(model):
        with McpServer(command(), name="lab") as lab:
            options = {"tools": [lab], "workspace": {}, "mode": "auto"}
            return peter("Fetch.", model=model, **options).workspace

    code = f"found = peter.mcp.lab.raw(content=[], structuredContent={result!r})"
    with cassette("login.jsonl"):
        assert run(FakeModel([py(code), "Done."]))["found"] == result
    records = map(json.loads, Path("login.jsonl").read_text().splitlines())
    assert "plum9" not in str([record.get("note") for record in records])
    with cassette("login.jsonl", replay="replay"), pytest.warns(PeterWarning, match="a secret"):
        replayed = run(unreachable())["found"]
    assert repr(replayed) == repr(result).replace("Vq7-plum9", "[secret:password]")


def test_a_servers_short_secret_is_hidden_under_any_name():
    McpServer(["unused"], secrets={"LAB": "k9x2q"})
    model = FakeModel([py("print(said)"), "Done."])
    peter("Look.", model=model, workspace={"said": "opened with k9x2q"}, mode="auto")
    assert "opened with [secret:LAB]" in model.requests[1].messages[-1].text


def test_a_plain_password_is_hidden_in_the_error_of_code_that_used_it():
    def connect(word):
        raise ConnectionError(f"login failed with {word} on db1")

    model = FakeModel([py("connect(password)"), "Done."])
    peter("Look.", model=model, workspace={"connect": connect, "password": "sunshine"}, mode="yolo")
    assert "failed with [secret:password] on db1" in model.requests[1].messages[-1].text
