"""What users of other agent libraries have run into, end to end. The rest is tested by topic."""

import asyncio
import runpy
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import act, py, python, results

from peterlite import BlockedError, BudgetError, ConfigError, FakeModel, init, peter


@pytest.fixture
def df():
    return pd.DataFrame({"day": range(1000), "g": ["x", "y"] * 500, "a": 1.0})


@pytest.mark.parametrize(
    "code",
    [
        "isinstance(df.shape, tuple)",
        'df.rename(columns={"a": "Cost ratio by system"})',
        'df.dropna().groupby("g").size().pipe(print)',
    ],
)
def test_everyday_code_asks_nothing(code, df):
    assert not act(code, mode="manual", workspace={"df": df}).messages[2].is_error


def test_the_answer_is_not_the_preview(df):
    model = FakeModel([py("peter.result(df)"), "Here."])
    assert len(peter("Return every row.", df, model=model, returns=pd.DataFrame).value) == 1000


def test_a_surprise_reindex_is_reported_and_undone_for_every_alias(df):
    held = {"table": df}
    s = act('df.set_index("day", inplace=True)', workspace={"df": df})
    assert s.changes.mutated == ["df"]
    assert s.undo().complete and "day" in held["table"]


def test_undo_keeps_a_later_edit_by_hand(df):
    s = act("df.loc[0, 'a'] = 9", workspace={"df": df})
    df["mine"] = 1
    assert [item.outcome for item in s.undo().items] == ["conflict"]
    assert "mine" in df


def test_undo_has_no_blind_spot_for_files(df):
    names = ("a.csv", "b.npy", "c.txt")
    for name in names:
        Path(name).write_text("old")
    child = f"subprocess.run([{sys.executable!r}, '-c', 'open(\"c.txt\", \"w\")'])"
    code = f"import subprocess; df.to_csv('a.csv'); np.save('b.npy', [1]); {child}"
    s = act(code, workspace={"df": df, "np": np})
    assert sorted(s.changes.files) == list(names)
    assert s.undo().complete and {Path(name).read_text() for name in names} == {"old"}


def each(code):
    return FakeModel(lambda request: py(code) if len(request.messages) == 1 else "Done.")


def test_sub_agents_share_no_state():
    s = peter("Go.", range(8), parallel=8, model=each("tmp = item; print(tmp)"))
    assert [results(child)[0][0] for child in s.children.values()] == list("01234567")


def test_a_sub_agent_that_may_not_write_does_not_claim_success():
    with pytest.raises(BlockedError, match="north") as raised:
        peter("Go.", {"north": 1}, parallel=1, model=each("open('f', 'w')"))
    assert raised.value.session["north"].status == "blocked"


def test_looping_sub_agents_stop_at_the_budget():
    model = FakeModel(lambda request: py("1"))
    with pytest.raises(BudgetError) as raised:
        peter("Go.", range(4), parallel=4, model=model, budget={"requests": 10})
    assert len(model.requests) == 10
    assert sum(len(results(child)) for child in raised.value.session.children.values()) == 10


def test_a_plain_call_works_inside_a_running_loop(df):
    async def cell():
        return act("peter.result(len(df))", workspace={"df": df}).value

    assert asyncio.run(cell()) == 1000


def test_an_exported_session_reproduces_the_final_state():
    s = act("xs = [1]", "xs.append(2)", "n = len(xs)", "xs.append(3)\nxs[9]", workspace={})
    s.export("kept.py")
    names = runpy.run_path("kept.py")
    assert (names["xs"], names["n"]) == (s.workspace["xs"], 2) == ([1, 2, 3], 2)


def test_a_typo_in_the_policy_stops_a_run_midway(monkeypatch):
    policy, xs = Path("policy.toml"), []
    policy.write_text("deny = ['write(**)']\n")
    monkeypatch.setenv("PETERLITE_POLICY", "policy.toml")

    def spoil(event):
        if event.type == "tool_end":
            policy.write_text("deny = ['write(**)']\n,\n")

    with pytest.raises(ConfigError, match=r"policy\.toml, line 2"):
        act("xs.append(1)", "xs.append(2)", workspace={"xs": xs}, on_event=spoil)
    assert xs == [1]


def test_an_empty_project_and_the_loosest_mode_leave_the_policy_standing(monkeypatch):
    Path("policy.toml").write_text("deny = ['write(**)']\n")
    monkeypatch.setenv("PETERLITE_POLICY", "policy.toml")
    init()
    Path(".peterlite/settings.toml").write_text("[permissions]\ndeny = []\n")
    s = act("open('f', 'w')", mode="yolo")
    assert s.changes.denied and not Path("f").exists()


def test_a_plan_shows_its_code_and_approval_runs_exactly_that():
    df, code = pd.DataFrame({"a": [1, 1]}), "df.drop_duplicates(inplace=True)"
    s = act(code, mode="plan", workspace={"df": df})
    assert (s.pending.input["code"], len(df)) == (code, 2)
    assert (s.approve().wait().code, len(df)) == (code, 1)


def test_with_nobody_to_ask_the_refusal_carries_the_code():
    with pytest.raises(BlockedError, match=r"open\('f', 'w'\)") as raised:
        act("open('f', 'w')", mode="manual")
    assert raised.value.session.pending.input == {"code": "open('f', 'w')"}


def test_read_only_turns_copy_nothing():
    df = pd.DataFrame(np.zeros((1_000_000, 4)))
    s = act("df.shape", workspace={"df": df})
    tracemalloc.start()
    try:
        for _ in range(50):
            s.ask("Look.", model=FakeModel([py("df.head()"), "Seen."]))
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < df.memory_usage().sum() * 0.05


def test_a_question_writes_no_file_and_needs_no_pandas(server):
    server.script = [py("1 + 1"), "Two."]
    code = f"""
import os, sys
sys.modules["pandas"] = sys.modules["numpy"] = None
WRITING, written = os.O_WRONLY | os.O_RDWR | os.O_CREAT, []
def note(event, args):
    if event == "os.mkdir" or event == "open" and args[2] & WRITING:
        written.append(args[0])
sys.addaudithook(note)
from peterlite import Provider, peter
model = Provider("corp", api="openai-chat", base_url={server.url!r}).model("m")
print(peter("Add.", [1], model=model).text, written)
"""
    assert python("-B", "-c", code).stdout == "Two. []\n"
