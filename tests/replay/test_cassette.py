"""Recording, replaying and matching."""

import os
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import call, entries, listed, py, python, results, unreachable
from support.server import KEY

from peterlite import (
    BlockedError,
    ConfigError,
    Deny,
    FakeModel,
    NotRecordedError,
    PeterWarning,
    Provider,
    ProviderError,
    UsageError,
    cassette,
    peter,
    tool,
)

PATH = Path("cassettes/c.jsonl")


def record(*replies, prompt="Go.", objects=(), replay=None, **options):
    with cassette(PATH, replay=replay):
        return peter(prompt, *objects, model=FakeModel(replies), **{"mode": "auto", **options})


def replay(prompt="Go.", objects=(), approvals=False, **options):
    with cassette(PATH, replay="replay", approvals=approvals):
        return peter(prompt, *objects, **{"mode": "auto", **options})


@pytest.mark.parametrize("api", ["openai-chat", "anthropic"])
def test_a_run_on_a_frame_records_over_http_and_its_code_runs_again_on_replay(server, api):
    def analyse(model):
        cars = pd.DataFrame({"mpg": [21.0, 30.0, 15.0], "make": ["a", "b", "a"]})
        s = peter("Mean mpg by make.", cars, model=model, mode="auto", returns=dict[str, float])
        return s.ask("Drop the thirsty ones."), cars

    server.script = [
        py("peter.result(cars.groupby('make').mpg.mean().to_dict())"),
        "18 and 30.",
        py("cars.drop(cars.index[cars.mpg < 20], inplace=True)"),
        "Dropped one.",
    ]
    with cassette(PATH) as recording:
        live, _ = analyse(server.model(api))
    before = PATH.read_bytes(), PATH.stat().st_mtime_ns
    for mode in ("replay", "auto"):
        with cassette(PATH, replay=mode) as replaying:
            again, cars = analyse(server.model(api, api_key=pytest.fail))
        assert (again.text, again.usage, len(cars)) == ("Dropped one.", live.usage, 2)
        assert (live.replayed, again.replayed, again.model) == (False, True, "corp/m")
        assert (recording.recorded, replaying.replayed, replaying.recorded) == (4, 4, 0)
    assert len(server.requests) == 4
    assert (PATH.read_bytes(), PATH.stat().st_mtime_ns) == before
    assert listed("cassettes") == ["c.jsonl"]


def test_the_file_is_small_and_readable():
    record(*[py(f"x = {n}") for n in range(200)], "Fini é.", budget={"steps": None})
    text = PATH.read_text("utf-8")
    assert len(text.encode()) < 150_000
    assert len(entries(PATH)) == 201
    assert text.count('"code": "x = 7"') == 1
    assert "Fini é." in text
    assert "You are peter" not in text


def test_odd_text_survives():
    odd = "a\u2028b\x00\ud83d\r\n"
    record(odd, prompt=odd)
    assert replay(odd).text == odd


def test_keys_never_reach_the_file(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-from-environment")
    leak = f"{KEY} sk-ant-from-environment gateway-header-value"
    server.script = [py(f"print('{leak}'); '{leak}'"), f"It is {leak}"]
    model = server.model(headers={"Authorization": "Bearer gateway-header-value"})
    with cassette(PATH), pytest.warns(PeterWarning, match="holds a secret"):
        peter(f"Show {leak}", model=model, mode="auto", system=leak)
    for secret in leak.split():
        assert secret not in PATH.read_text()
    with cassette(PATH, replay="replay"):
        assert "[secret:" in peter(f"Show {leak}", mode="auto", system=leak).text


def test_our_own_wording_is_not_matched_on(monkeypatch):
    record(py("print(len(xs))"), "One.", objects=[[1]], workspace={"xs": [1], "noise": 1})
    monkeypatch.setattr("peterlite._agent.prompt.WITH_PYTHON", "Reworded.")
    monkeypatch.setattr("peterlite._agent.prompt.tagged", lambda *parts: "Reworded.")
    monkeypatch.setattr("peterlite._workspace.output.Outputs.shorten", lambda *parts: "Reworded.")
    assert replay(objects=[[1]], workspace={"xs": [1]}).text == "One."


def lookup(key: str):
    """Find."""


@pytest.mark.parametrize(
    ("change", "diff"),
    [
        (
            {"prompt": "Find the median age."},
            "- prompt: Find the mean age.\n  + prompt: Find the median age.",
        ),
        ({"system": "Be terse."}, "+ system: Be terse."),
        ({"returns": float}, "+ returns: float"),
        ({"tools": [lookup]}, "+ tools: lookup(key): Find."),
        ({"model": Provider("openai").model("x")}, "- model: fake\n  + model: openai/x"),
        ({"objects": [pd.DataFrame({"years": [1]})]}, "+ objects.item.table: years: number"),
        ({"objects": [pd.DataFrame({"age": ["1"]})]}, "+ objects.item.table: age: other"),
    ],
)
def test_a_miss_shows_the_nearest_conversation_and_how_to_record(change, diff):
    same = {"prompt": "Find the mean age.", "objects": [pd.DataFrame({"age": [1]})]}
    record("A joke.", prompt="Tell a joke.")
    record("One.", **same)
    with pytest.raises(NotRecordedError) as raised:
        replay(**{**same, **change})
    message = str(raised.value)
    assert diff in message
    assert "at line 3" in message
    assert "replay='auto'" in message
    assert "joke" not in message
    assert raised.value.session.status == "error"


def test_a_diff_of_a_long_prompt_shows_the_place():
    record("ok", prompt="word " * 500 + "mean" + " word" * 500)
    with pytest.raises(NotRecordedError, match=r"(?s)word mean word.*word median word") as raised:
        replay("word " * 500 + "median" + " word" * 500)
    assert len(str(raised.value)) < 1200


def test_identical_conversations_are_counted():
    with cassette(PATH):
        [peter("Roll.", model=FakeModel([face])) for face in "314"]
    with cassette(PATH, replay="replay"):
        assert [peter("Roll.").text for _ in range(3)] == list("314")
        with pytest.raises(NotRecordedError, match="recorded 3 time"):
            peter("Roll.")


def test_a_follow_up_belongs_to_its_conversation():
    with cassette(PATH):
        for city in ("Oslo", "Lima"):
            peter(city, model=FakeModel(["ok", f"In {city}."])).ask("Where?")
    with cassette(PATH, replay="replay"):
        assert peter("Lima").ask("Where?").text == "In Lima."
        with pytest.raises(NotRecordedError):
            peter("Where?")


def test_a_session_can_cross_cassettes():
    for model in (FakeModel(["One.", py("x = 1; eval(str(0))"), "Two."]), unreachable()):
        with cassette("a.jsonl"):
            s = peter("First.", model=model)
        with cassette("b.jsonl"), pytest.raises(BlockedError):
            s.ask("Second.")
        with cassette("c.jsonl"):
            assert s.approve().wait().text == "Two."


def test_a_nested_call_replays_and_its_miss_is_not_swallowed():
    steps = [py("print(peter(inner).text)"), "Inner answer.", "Outer answer."]
    record(*steps, workspace={"inner": "Inner."})
    assert results(replay(workspace={"inner": "Inner."})) == ["Inner answer."]
    with pytest.raises(NotRecordedError):
        replay("Inner.")
    with (
        cassette(PATH, replay="replay", drift="ignore"),
        pytest.raises(NotRecordedError, match="Else"),
    ):
        peter("Go.", mode="auto", workspace={"inner": "Else."})


def test_a_recording_that_ends_early_says_so_and_auto_completes_it():
    with pytest.raises(ProviderError):
        record(py("x = 1"), ProviderError("Down."))
    with pytest.raises(NotRecordedError, match="ends after 1 step"):
        replay()
    assert record("Done.").workspace["x"] == 1
    assert replay().text == "Done."


def test_record_rewrites_what_was_asked_again_and_keeps_the_rest():
    record(py("1"), "Old.")
    record("Other.", prompt="Other.")
    record("New.", replay="record")
    assert [entry["reply"]["text"] for entry in entries(PATH)] == ["Other.", "New."]


def test_off_neither_reads_nor_writes():
    PATH.parent.mkdir()
    PATH.write_text("damaged")
    assert record("Live.", replay="off").text == "Live."
    assert PATH.read_text() == "damaged"


def test_nothing_is_created_until_something_is_recorded():
    with cassette(PATH):
        pass
    assert os.listdir() == []


def test_the_path_is_fixed_when_the_cassette_is_made():
    Path("sub").mkdir()
    home = Path.cwd()
    record(py("import os; os.chdir('sub')"), "ok")
    assert len(entries(home / PATH)) == 2


def test_the_environment_can_forbid_every_live_call(server, monkeypatch):
    record("Recorded.")
    monkeypatch.setenv("PETERLITE_REPLAY", "replay")
    for mode in ("record", "off", "auto"):
        assert record("Live.", replay=mode).text == "Recorded."
    with pytest.raises(NotRecordedError, match="no cassette is open"):
        peter("Go.", model=server.model())
    assert peter("Go.", model=FakeModel(["Fake."])).text == "Fake."
    assert server.connections == []
    monkeypatch.setenv("PETERLITE_REPLAY", "record")
    assert record("Live.", replay="auto").text == "Recorded."
    assert record("Live.").text == "Live."
    monkeypatch.setenv("PETERLITE_REPLAY", "repaly")
    with pytest.raises(ConfigError, match="Did you mean 'replay'"):
        peter("Go.", model=FakeModel([]))


def test_the_environment_can_name_a_cassette_for_a_process():
    code = "import sys; from peterlite import *\n"
    code += "print(peter('Go.', model=FakeModel(sys.argv[1:])).text)"
    printed = [
        python(
            "-c", code, text, env={"PETERLITE_CASSETTE": str(PATH), "PETERLITE_REPLAY": mode}
        ).stdout
        for text, mode in (("a", "auto"), ("b", "auto"), ("c", "record"), ("d", "replay"))
    ]
    assert "".join(printed).split() == ["a", "a", "c", "c"]


@pytest.mark.parametrize("options", [{"replay": "replya"}, {"drift": "raise"}, {"ignore": ["("]}])
def test_wrong_options(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        cassette(PATH, **options)


def test_a_recorded_approval_counts_only_when_asked_for_and_only_for_the_same_code():
    record(py("x = 1; eval(str(0))"), "ok", mode="manual", approve=lambda approval: True)
    with pytest.raises(BlockedError, match="approvals=True"):
        replay(mode="manual")
    assert replay(mode="manual", approvals=True).workspace["x"] == 1
    PATH.write_text(PATH.read_text().replace("x = 1", "x = 2"))
    with pytest.raises(BlockedError):
        replay(mode="manual", approvals=True)


@pytest.mark.parametrize("mode", ["manual", "auto"])
def test_a_recorded_refusal_always_counts(mode):
    record(py("x = 1; eval(str(0))"), "ok", mode="manual", approve=lambda approval: Deny("Not x."))
    s = replay(mode=mode)
    assert results(s) == ["Refused by the user. Not x."]
    assert "x" not in s.workspace


@pytest.mark.filterwarnings("ignore::peterlite.PeterWarning")
def test_a_new_answer_replaces_the_recorded_one():
    record(py("x = 1; eval(str(0))"), "Ran.", mode="manual", approve=lambda approval: True)
    before = PATH.read_bytes()
    record(mode="manual", approve=lambda approval: True)
    assert PATH.read_bytes() == before
    record("Did not.", mode="manual", approve=lambda approval: False)
    assert replay(mode="manual", approvals=True).text == "Did not."
    assert len(entries(PATH)) == 3


def test_a_recorded_tool_is_replayed_instead_of_run():
    answers = iter(["12 degrees"])
    weather = tool(lambda: next(answers), name="weather", recorded=True)
    steps = [call("weather"), call("weather"), "Mild."]
    live = record(*steps, tools=[weather])
    answers = iter(["never asked"])
    assert results(replay(tools=[weather])) == results(live) == ["12 degrees", "StopIteration: "]
    lines = PATH.read_text().splitlines(keepends=True)
    PATH.write_text("".join(line for line in lines if '"kind"' not in line))
    with pytest.raises(NotRecordedError, match="no result for this call"):
        replay(tools=[weather])
    assert next(answers) == "never asked"


def test_replay_needs_no_dependency_and_no_site():
    record(py("print(sum(item))"), "Six.", objects=[[1, 2, 3]])
    code = (
        "from peterlite import *\n"
        f"with cassette({str(PATH)!r}, replay='replay'):\n"
        "    print(peter('Go.', [1, 2, 3], mode='auto').messages[2].text)"
    )
    assert python("-S", "-c", code, executable=sys.executable).stdout == "6\n"
