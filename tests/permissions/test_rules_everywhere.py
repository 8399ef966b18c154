"""A deny rule holds by every route, wherever the program goes on to."""

import os
from pathlib import Path

import pytest
from support import act, call, py, results
from support.mcp_server import command
from support.teams import scripted

from peterlite import FakeModel, McpServer, Never, parallel, permissions, peter, tailor, tool

OVERWRITE = "open({!r}, 'w').close()"


@pytest.fixture
def raw():
    path = Path("data/raw/a.csv").resolve()
    path.parent.mkdir(parents=True)
    path.write_text("1")
    return path


@pytest.mark.parametrize("rule", ["refund", "tool(refund)", "ref*"])
@pytest.mark.parametrize("wrap", [lambda function: function, tool])
def test_a_rule_on_a_tool_covers_calls_from_code(rule, wrap):
    done = []

    def refund(order: int):
        done.append(order)

    permissions(deny=[rule])
    mine = wrap(refund)
    s = act(call("refund", order=1), "pay(2)", "len([])", tools=[mine], workspace={"pay": mine})
    assert not done and [text[:7] for text in results(s)] == ["Refused", "Refused", "0"]


@pytest.mark.parametrize("folder", ["out", "data"])
def test_a_rule_keeps_its_paths_when_the_program_changes_folder(raw, folder):
    harness = tailor(rules={"never": [Never("write(data/raw/**)")]})
    os.makedirs(folder, exist_ok=True)
    code, home = OVERWRITE.format(str(raw)), os.getcwd()
    os.chdir(folder)
    harness("Go.", model=FakeModel([py(code), "Done."]), mode="yolo")
    os.chdir(home)
    permissions(deny=["write(data/raw/**)"])
    os.chdir(folder)
    act(code, mode="yolo")
    assert raw.read_text() == "1"


def test_a_follow_up_on_parallel_sessions_keeps_their_rules(raw):
    harness = tailor(mode="auto", rules={"never": [Never("write(data/raw/**)")]})
    members = {name: harness("Go.", model=FakeModel(["Done."]), run=False) for name in "ab"}
    model = FakeModel([py(OVERWRITE.format(str(raw))), "Done."])
    parallel(members).ask("Now sum up.", model=model)
    assert raw.read_text() == "1"


def test_disallowed_tools_of_an_agent_file_hold_in_code_and_for_the_users_tools(raw):
    done = []
    Path("a.md").write_text("---\ndisallowedTools: Write(data/raw/**), refund, WebFetch\n---\n")
    model = scripted(call("refund"), OVERWRITE.format(str(raw)), OVERWRITE.format("out.txt"))
    refund = tool(lambda: done.append(1), name="refund")
    s = peter("Go.", agents=["a.md"], model=model, mode="auto", tools=[refund])
    assert s.status == "blocked"
    assert not done and raw.read_text() == "1" and os.path.exists("out.txt")


ROWS = [1, 2]


def test_a_rule_on_a_variable_covers_its_object_under_a_parameters_name():
    def clean(given, code="given.clear()"):
        return peter("Go.", given, model=FakeModel([py(code), "Done."]), mode="auto")

    permissions(deny=["python(var:ROWS)"])
    assert "Refused" in results(clean(ROWS))[0] and ROWS == [1, 2]
    assert not clean([3]).changes.denied
    assert not clean(ROWS, "given = given[:1]").changes.denied


@pytest.mark.parametrize(
    ("rule", "name", "is_refused"),
    [("write", "write_file", True), ("read", "read_file", True), ("write", "read_file", False)],
)
def test_a_rule_on_a_path_covers_an_mcp_tool_that_is_given_it(raw, rule, name, is_refused):
    permissions(deny=[f"{rule}(data/raw/**)"])
    with McpServer(command(), name="lab") as lab:
        s = act(call(f"mcp__lab__{name}", path="data/raw/a.csv"), tools=[lab])
    assert bool(s.changes.denied) is is_refused
