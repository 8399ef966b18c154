"""`never` holds wherever code runs, and `require` is met only by what really ran."""

import gc
import os
import sys
from pathlib import Path

import pytest
from support import call, py, results

from peterlite import (
    Agent,
    BlockedError,
    BudgetError,
    ConfigError,
    FakeModel,
    permissions,
    peter,
    resume,
    tailor,
)

pytestmark = pytest.mark.filterwarnings("ignore:Required, but not done")
RAW = {"never": [{"rule": "write(raw/**)", "why": "Raw data are read-only."}]}
DUMP = {"any": "python(fn:json.dumps)"}


@pytest.fixture(autouse=True)
def raw():
    Path("raw").mkdir()


@pytest.mark.parametrize("mode", ["plan", "manual", "edits", "auto", "yolo"])
def test_never_refuses_in_every_mode_whatever_allows_it(mode):
    permissions(allow="write(**)")
    model = FakeModel([py("open('raw/a', 'w')"), call("write", path="raw/a", content=""), "No."])
    s = tailor(rules=RAW)("Go.", model=model, mode=mode, approve=lambda _: True)
    assert all("your rule" in r and "Raw data are read-only." in r for r in results(s))
    assert len(results(s)) == 2 and not Path("raw/a").exists()


def test_never_holds_for_a_computed_path_a_sub_agent_and_a_later_prompt():
    step = py("open(''.join(reversed('a/war')), 'w')")
    model = FakeModel([step, py("peter('Inner.')"), step, "No.", "No.", step, "No."])
    tailor(coaching={"rules": RAW})("Go.", model=model, mode="yolo").ask("Again.")
    told = [model.requests[n].messages[-1].text for n in (1, 3, 6)]
    assert all("the coaching rule" in text for text in told) and not Path("raw/a").exists()
    peter("Go.", model=FakeModel([step, "Done."]), mode="yolo")
    assert Path("raw/a").exists()


def requiring(rule, *steps, **options):
    replies = iter([py(step) if isinstance(step, str) else step for step in steps])
    harness = tailor(mode="auto", rules={"require": [{"id": "it", "text": "Do it.", **rule}]})
    return harness("Go.", model=FakeModel(lambda _: next(replies, None) or "Done."), **options)


def reminders(s):
    return sum(m.role == "user" and "Do it." in m.text for m in s.messages)


@pytest.mark.parametrize(
    "rule, steps",
    [
        (DUMP, ["import json; json.dumps(1)"]),
        (DUMP, ["from json import dumps as d", "[d(n) for n in range(2)]"]),
        (DUMP, ["import json\nx = json.dumps(1) + 1"]),
        (DUMP, ["import json\nfor n in (1, 0):\n    json.dumps(1 / n)"]),
        (DUMP, ["def f():\n    import json\n    return json.dumps(1)", "f()"]),
        (DUMP, ["peter('Inner.')", "import json; json.dumps(1)"]),
        (DUMP | {"contains": 'indent = "\\t"'}, ["import json; json.dumps(1, indent='\\t')"]),
        ({"contains": "assert"}, ["assert 1"]),
        ({"contains": ["1e-3", "a, b = 1, 2"]}, ["tolerance = 1e-3; a, b = 1, 2"]),
        ({"made": "file:out/**"}, ["import os; os.mkdir('out'); open('tuo'[::-1] + '/a', 'w')"]),
        ({"made": "file:*.csv"}, [call("write", path="a.csv", content="1")]),
        ({"made": "plot"}, ["open('a.svg', 'w').close()"]),
        ({"any": ["edit", "read(*.csv)"]}, ["open('a.csv', 'w')", call("read", path="a.csv")]),
        ({"any": "python(category:file_write)"}, ["open('a', 'w').close()"]),
    ],
)
def test_require_is_met(rule, steps):
    s = requiring(rule, *steps)
    assert (s.unmet, reminders(s), s.reason) == ([], 0, None)


@pytest.mark.parametrize(
    "rule, steps",
    [
        (DUMP, []),
        (DUMP, ["import json  # json.dumps(1)\nprint('json.dumps(1)')"]),
        (DUMP, ["import json\n1 / 0\njson.dumps(1)"]),
        (DUMP, ["import json\nif len([]):\n    json.dumps(1)"]),
        (DUMP, ["import json\nprint(len([]) and json.dumps(1))"]),
        (DUMP, ["import json\ndef f():\n    json.dumps(1)"]),
        (DUMP, ["import json\ndef f(x):\n    if x:\n        json.dumps(1)", "f(0)"]),
        (DUMP, ["import json\ntry:\n    json.dumps(json)\nexcept TypeError:\n    pass"]),
        (DUMP, ["import json\njson.dumps(1"]),
        (DUMP | {"contains": "indent"}, ["import json; json.dumps(1)  # indent"]),
        ({"contains": "assert"}, ["assert 0"]),
        ({"made": "file:out/**"}, ["open('out/a', 'w')"]),
        ({"made": "file:*.csv"}, ["open('a.csv', 'w').close()", "import os; os.remove('a.csv')"]),
        ({"made": "plot"}, ["x = 1"]),
        ({"any": "read"}, [call("read", path="missing")]),
    ],
)
def test_require_reminds_twice_and_is_then_reported(rule, steps):
    heard = []
    s = requiring(rule, *steps, on_event=heard.append)
    assert (s.status, s.unmet, reminders(s)) == ("idle", ["it"], 2)
    assert [e.text for e in heard if e.type == "notice" and e.is_error] == [s.reason]
    assert s.reason == "Required, but not done: it."


def test_a_reminder_can_be_heeded_and_each_prompt_starts_afresh():
    s = requiring(DUMP, None, "import json; json.dumps(1)")
    assert (s.unmet, reminders(s)) == ([], 1)
    assert s.ask("More.").unmet == ["it"]


@pytest.mark.parametrize(
    "code, unmet",
    [
        ("with open('a.txt', 'w') as f: f.write('1')", []),
        ('peter.script(\'open("a.txt", "w").write("1")\', \'python\')', []),
        ("open('a.txt', 'a').close()", ["it"]),
    ],
)
def test_a_file_counts_when_a_second_run_writes_it_just_as_it_was(code, unmet):
    Path("a.txt").write_text("1")
    os.utime("a.txt", (0, 0))
    assert requiring({"made": "file:a.txt"}, code).unmet == unmet


def test_a_rule_that_two_harnesses_bring_is_one_rule():
    s = requiring(DUMP)
    again = tailor(rules={"require": [{"id": "it", "text": "Do it.", **DUMP}]})
    assert (again(s, "More.").unmet, reminders(s)) == (["it"], 4)


def test_what_is_unmet_outlives_a_fork_and_the_process():
    Path(".peterlite").mkdir()
    s = requiring(DUMP)
    assert s.fork().unmet == ["it"]
    id = s.id
    del s
    gc.collect()
    assert resume(id).unmet == ["it"]


def dumps_if(word):
    def reply(request):
        is_due = len(request.messages) == 1 and word in request.messages[0].text
        return py("import json; json.dumps(1)") if is_due else "Done."

    return FakeModel(reply)


REVIEWED = {
    "rules": {"require": [{"id": "it", "text": "Do it.", **DUMP}]},
    "review": {"text": "Hm"},
}


def reviews(s):
    return sum("Before you finish: Hm" in m.text for m in s.messages)


def test_each_child_of_a_fan_out_is_held_to_the_rules_and_reviewed():
    s = tailor(mode="auto", coaching=REVIEWED)(
        "Go.", ["keen", "idle"], parallel=2, model=dumps_if("keen")
    )
    found = [(child.unmet, reminders(child), reviews(child)) for child in s.children.values()]
    assert found == [([], 0, 1), (["it"], 2, 1)]
    assert (s.unmet, s.reason) == (["it"], "Required, but not done: it.")


@pytest.mark.parametrize("backend", ["thread", "process"])
@pytest.mark.parametrize("doer, unmet", [("'a'", []), ("nobody", ["it"])])
def test_any_member_meets_a_rule_for_the_team(backend, doer, unmet):
    harness = tailor(mode="auto", coaching=REVIEWED, agents={"a": Agent(), "b": Agent()})
    s = harness("Go.", model=dumps_if(doer), backend=backend)
    assert (s.unmet, bool(s.reason)) == (unmet, bool(unmet))
    assert [(reminders(child), reviews(child)) for child in s.children.values()] == [(0, 1)] * 2


def test_tracing_leaves_annotations_as_they_were_written():
    code = "from __future__ import annotations\ndef f(x: g(1)) -> g(2): pass\nf.__annotations__"
    assert results(requiring(DUMP, code))[0].startswith("{'x': 'g(1)', 'return': 'g(2)'}")


def test_refused_code_does_not_count():
    permissions(deny="write")
    assert requiring(DUMP, "import json; open('a', 'w').write(json.dumps(1))").unmet == ["it"]


def test_a_run_that_is_cut_short_reports_it_too_and_a_plan_does_not():
    with pytest.raises(BudgetError) as caught:
        requiring(DUMP, "1", "2", budget={"steps": 1})
    assert caught.value.session.unmet == ["it"]
    assert reminders(requiring(DUMP, mode="plan")) == 0


def test_methods_of_real_tables():
    frame = pytest.importorskip("pandas").DataFrame({"a": [1]})
    rule = {"any": "python(fn:DataFrame.to_csv)"}
    assert requiring(rule, "df.to_csv('a.csv')", workspace={"df": frame}).unmet == []
    assert requiring(rule, "df.to_json('a.csv')", workspace={"df": frame}).unmet == ["it"]


def test_traced_code_behaves_as_it_would_have():
    code = f'''from __future__ import annotations
from __future__ import division
import enum
class Kind(enum.Enum):
    "Kinds."
    A = int("1")
class Text(str):
    def upper(self):
        return super().upper() + locals()["self"]
def numbers():
    """Numbers."""
    global seen
    seen = yield len("ab")
    yield from range(1)
match len("a"):
    case 1: version = f"{{max({sys.version_info[0]}, 0)}}"
Kind.__doc__, Kind.A.value, Text("a").upper(), numbers.__doc__, list(numbers()), version'''
    expected = "('Kinds.', 1, 'Aa', 'Numbers.', [2, 0], '3')"
    assert results(requiring(DUMP, code))[0].startswith(expected)
    assert "line 3: 1 / 0" in results(requiring(DUMP, "x = 1\ny = len([])\n1 / 0"))[0]


@pytest.mark.parametrize(
    "code",
    [
        "import peterlite; made = peterlite.tailor(h, rules=None)",
        "made = h.load('h.toml')",
        "made = hidden()",
        "made = h = peter",
    ],
)
def test_agent_code_cannot_make_or_rebind_a_harness_unasked(code):
    class Hidden:
        __call__ = staticmethod(tailor)

    harness = tailor(rules=RAW)
    harness.save("h.toml")
    workspace = {"h": harness, "hidden": Hidden()}
    with pytest.raises(BlockedError):
        harness("Go.", model=FakeModel([py(code)]), mode="auto", workspace=workspace)
    assert "made" not in workspace and workspace["h"] is harness


def test_a_never_rule_that_would_protect_nothing_is_named():
    def run(rule):
        harness = tailor(rules={"never": [{"rule": rule, "why": "Raw data."}]})
        return harness("Go.", model=FakeModel(["Done."]))

    Path("data/source").mkdir(parents=True)
    with pytest.raises(ConfigError, match="Did you mean write"):
        run("wirte")
    with pytest.raises(ConfigError, match="Did you mean source"):
        run("write(data/suorce/**)")
