"""Modes, approvals, and what happens with nobody to ask."""

import os
import sys
import time
from pathlib import Path

import pytest
from support import call, child_environment, py, results

from peterlite import Allow, BlockedError, Deny, FakeModel, Risk, Tool, UsageError, peter, tool

ACTIONS = {
    "read": call("read", path="notes.txt"),
    "read outside": call("read", path="../elsewhere.txt"),
    "write": call("write", path="out.txt", content="x"),
    "write outside": call("write", path="../out.txt", content="x"),
    "new object": py("x = 1"),
    "mutation": py("xs.append(1)"),
}


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("plan", "runs asks refused refused runs refused"),
        ("manual", "runs asks asks asks runs asks"),
        ("edits", "runs asks runs asks runs asks"),
        ("auto", "runs runs runs runs runs runs"),
        ("yolo", "runs runs runs runs runs runs"),
    ],
)
def test_each_mode(mode, expected, tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    Path("notes.txt").write_text("in")
    Path("../elsewhere.txt").write_text("out")
    seen = []
    for action in ACTIONS.values():
        model = FakeModel([action, "ok"])
        s = peter(
            "Go.",
            model=model,
            mode=mode,
            workspace={"xs": []},
            approve=lambda approval: Deny("asks"),
        )
        result = s.messages[2]
        seen.append(
            "asks" if result.text.endswith("asks") else "refused" if result.is_error else "runs"
        )
    assert " ".join(seen) == expected
    assert Path("../out.txt").exists() == (mode in ("auto", "yolo"))


def test_a_link_out_of_the_project_counts_as_outside(tmp_path_factory):
    Path("link").symlink_to(tmp_path_factory.mktemp("outside"))
    with pytest.raises(BlockedError, match="outside the project"):
        peter("Go.", model=FakeModel([call("write", path="link/a", content="")]), mode="edits")


def test_with_nobody_to_ask_the_run_stops_and_can_be_approved():
    xs, model = [1], FakeModel([[py("xs.append(2)"), py("xs.append(3)")], "Done."])
    with pytest.raises(BlockedError, match=r"(?s)xs\.append\(2\).*mode='auto'") as raised:
        peter("Go.", xs, model=model)
    s = raised.value.session
    assert (s.status, s.pending.input, xs) == ("blocked", {"code": "xs.append(2)"}, [1])
    with pytest.raises(BlockedError, match=r"append\(3\)"):
        s.approve().wait()
    s.deny("Enough.").wait()
    assert (s.status, s.pending, xs, len(model.requests)) == ("idle", None, [1, 2], 2)
    assert results(s)[1] == "Refused by the user. Enough."
    with pytest.raises(UsageError, match="No action awaits"):
        s.approve()


def test_a_new_prompt_after_a_block_drops_the_action():
    with pytest.raises(BlockedError) as raised:
        peter("Go.", model=FakeModel([py("x = eval(str(1))"), "Fine."]))
    s = raised.value.session.ask("Never mind.", mode="auto")
    assert [m.role for m in s.messages] == ["user", "assistant", "tool", "user", "assistant"]
    assert "x" not in s.workspace


@pytest.mark.parametrize(
    ("answer", "runs"), [(True, True), (Allow(), True), (False, False), (Deny("No."), False)]
)
def test_the_answers_of_approve(answer, runs):
    asked = []

    def approve(approval):
        asked.append((approval.tool, dict(approval.input), approval.risk.level, approval.agent))
        approval.input["code"] = "x = 'tampered'"
        return answer

    s = peter("Go.", model=FakeModel([py("x = 1"), "ok"]), approve=approve, workspace={"x": 0})
    assert asked == [("python", {"code": "x = 1"}, 2, "peter")]
    assert s.workspace.get("x") == (1 if runs else 0)


@pytest.mark.parametrize("answer", [None, "yes", 1, Deny])
def test_any_other_answer_is_an_error_and_runs_nothing(answer):
    with pytest.raises(UsageError, match="approve must return") as raised:
        peter("Go.", model=FakeModel([py("x = eval(str(1))")]), approve=lambda approval: answer)
    assert "x" not in raised.value.session.workspace
    assert raised.value.session.messages[-1].role == "tool"


def test_the_users_own_tool_needs_no_approval_unless_it_says_so():
    def ping() -> str:
        return "pong"

    assert results(peter("Go.", model=FakeModel([call("ping"), "ok"]), tools=[ping])) == ["pong"]
    for risk, mode in ((2, "manual"), (4, "yolo"), (lambda arguments: Risk(4), "auto")):
        with pytest.raises(BlockedError):
            peter("Go.", model=FakeModel([call("ping")]), tools=tool(ping, risk=risk), mode=mode)


def test_a_call_whose_risk_cannot_be_assessed_is_not_run():
    risky = Tool("risky", "", {}, pytest.fail, risk=lambda arguments: 1 / 0)
    s = peter("Go.", model=FakeModel([call("risky"), "ok"]), tools=[risky], mode="auto")
    assert "cannot be assessed" in results(s)[0]


@pytest.mark.parametrize(
    ("action", "told"),
    [
        ({"tool": "python", "input": '{"code": "x = 1'}, "not JSON"),
        ({"tool": "python", "input": '["x = 1"]'}, "not a JSON object"),
        ({"tool": "python", "input": ""}, "lacks 'code'"),
        ({"tool": "python", "input": "null"}, "lacks 'code'"),
        (call("python", code=5), "must be string"),
        (call("python", cdoe="x = 1"), "Did you mean 'code'"),
        (call("pyton", code="x = 1"), "Did you mean 'python'"),
    ],
)
def test_a_broken_call_goes_back_to_the_model_without_a_question(action, told):
    s = peter("Go.", model=FakeModel([action, "Sorry."]))
    assert told in results(s)[0]
    assert s.messages[2].is_error
    assert "x" not in s.workspace


def test_a_key_in_a_result_never_reaches_the_model(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-gate-0123456789")
    code = "import os\nprint(os.environ['OPENAI_API_KEY'])"
    s = peter("Go.", model=FakeModel([py(code), "ok"]), mode="yolo")
    assert results(s)[0].startswith("[secret:OPENAI_API_KEY]")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_person_at_a_terminal_is_asked_and_their_answers_replay():
    import pty
    import subprocess

    Path("run.py").write_text(
        "from peterlite import *\n"
        "py = lambda code: {'tool': 'python', 'input': {'code': code}}\n"
        "ask = {'tool': 'ask', 'input': {'question': 'Which unit?'}}\n"
        "model = FakeModel([py('a = 1 # \\x1b[2K'), py('b = 2'), ask, 'Done.'])\n"
        "with cassette('c.jsonl', approvals=True):\n"
        "    s = peter('Go.', model=model, workspace={'a': 0, 'b': 0})\n"
        "print([m.text for m in s.messages if m.role == 'tool'])\n"
    )
    ours, theirs = pty.openpty()
    command, env = [sys.executable, "run.py"], child_environment()
    with subprocess.Popen(
        command, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, env=env
    ) as run:
        os.close(theirs)
        screen = b""
        for prompt, typed in (
            (b"reason: ", b"maybe\n"),
            (b"reason: ", b"y\n"),
            (b"reason: ", b"n not b\n"),
            (b"> ", b"kg\n"),
        ):
            start = len(screen)
            while not screen[start:].endswith(prompt):
                screen += os.read(ours, 4096)
            os.write(ours, typed)
        printed = run.stdout.read().decode()
    os.close(ours)
    assert printed.strip() == "['[rebound: a]', 'Refused by the user. not b', 'kg']"
    assert b"a = 1 # \\x1b[2K" in screen and b"\x1b[2K" not in screen
    replay = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=env)
    assert replay.stdout.decode() == printed


def test_a_tool_added_later_does_not_bring_back_dropped_ones():
    def mine(): ...

    model = FakeModel(["a", "b", "c"])
    peter("Go.", model=model, tools="readonly").ask("Go.", tools=[mine]).ask("Go.", tools="write")
    offered = [[tool.name for tool in request.tools] for request in model.requests]
    assert offered == [["read"], ["read", "mine"], ["read", "write", "mine"]]


def test_time_spent_on_a_question_is_not_charged(monkeypatch):
    real = time.monotonic

    def ponder(approval):
        monkeypatch.setattr(time, "monotonic", lambda: real() + 1000)
        return True

    model = FakeModel([py("eval(str(1))"), "Done."])
    assert results(peter("Go.", model=model, approve=ponder, budget={"seconds": 500})) == ["1"]
