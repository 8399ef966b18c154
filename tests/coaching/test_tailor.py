"""`tailor`: fixed options, coaching, and the limits on both."""

import dataclasses

import pytest
from support import py, python, results
from support.documents import change, plain, run, statuses, write

from peterlite import (
    Budget,
    Coaching,
    FakeModel,
    Harness,
    Never,
    NotRecordedError,
    ReplayError,
    Require,
    Review,
    Rules,
    Skill,
    UsageError,
    cassette,
    peter,
    tailor,
)

SKILL = {"name": "codes", "description": "How gaps are coded.", "text": "-9 is missing."}


def double(x: int) -> int:
    """Twice x."""
    return 2 * x


def halve(x: int) -> float:
    """Half x."""
    return x / 2


def tools_of(request):
    return {tool.name for tool in request.tools} - {"skill"}


def test_it_is_called_like_peter_and_asks_no_model_until_then():
    model, ages = FakeModel([py("peter.result(sum(ages))"), "8"]), [3, 5]
    harness = tailor(model=model, mode="auto")
    assert isinstance(harness, Harness) and not model.requests
    s = harness("Add.", ages)
    assert (s.value, s.mode, s.unmet) == (8, "auto", [])


def test_the_calls_own_win_and_lists_add_up():
    harness = tailor(mode="auto", system="Fixed.", tools=[double, "-write"], skills=Skill(**SKILL))
    other = Skill("units", "Which units.", "Metres.")
    request = harness.preview("Go.", system="Mine.", tools=halve, skills=[other])
    assert "Mine." in request.system and "Fixed." not in request.system
    assert tools_of(request) == {"python", "read", "edit", "double", "halve"}
    assert "How gaps are coded." in request.system and "Which units." in request.system
    assert tools_of(harness.preview("Go.", tools=["write", "-double"])) == {
        *("python", "read", "write", "edit")
    }
    assert harness("Go.", model=FakeModel(["ok"]), mode="plan").mode == "plan"
    with pytest.raises(UsageError, match="Did you mean 'mode'"):
        harness("Go.", mdoe=None)


def test_a_harness_is_changed_by_making_another():
    first = tailor(
        mode="auto",
        tools=[double],
        budget=Budget(cost=1),
        rules={"never": [{"rule": "write"}]},
        coaching={"note": "Hi.", "review": {"text": "Look."}},
    )
    second = tailor(first, mode=None, tools=[halve], budget={"steps": 3})
    assert second.fixed["tools"] == (double, halve) and "mode" not in second.fixed
    assert (second.fixed["budget"]["cost"], second.fixed["budget"]["steps"]) == (1, 3)
    assert (second.rules, second.coaching) == (first.rules, first.coaching)
    third = tailor(first, rules={}, coaching=dataclasses.replace(first.coaching, review=None))
    assert (third.rules, third.coaching) == (Rules(), Coaching(note="Hi."))
    assert not tailor(first, coaching=None, tools=None).coaching
    assert first.fixed["mode"] == "auto"
    assert repr(first).splitlines()[2:] == [
        "your rules: 1 never, 0 require",
        "coaching: a note of 3 characters, 1 round of review",
    ]
    assert "tools=[double]" in repr(first)


def test_it_is_read_only():
    budget, skill = {"cost": 1}, Skill(**SKILL)
    harness = tailor(budget=budget, coaching={"skills": [skill]})
    budget["cost"] = harness.fixed["budget"]["cost"] = 99
    skill.text = "Changed."
    assert harness.fixed == {"budget": {"cost": 1}}
    assert harness.coaching.skills == (Skill(**SKILL),)
    for target, name in [
        (harness, "coaching"),
        (peter, "other"),
        (harness.coaching, "note"),
        (harness.coaching.skills[0], "text"),
    ]:
        with pytest.raises(AttributeError):
            setattr(target, name, "x")


def test_dicts_and_dataclasses_are_the_same():
    rules = {"never": [{"rule": "write", "why": "No."}], "require": [{"id": "p", "made": "plot"}]}
    as_dict = {"note": "N", "skills": [SKILL], "review": {"text": "R"}, "rules": rules}
    assert tailor(coaching=as_dict).coaching == Coaching(
        note="N",
        skills=[Skill(**SKILL)],
        review=Review("R", 1),
        rules=Rules(never=[Never("write", "No.")], require=[Require(id="p", made="plot")]),
    )


def requiring(**rule):
    return {"rules": {"require": [{"id": "a", **rule}]}}


def skills(*changes):
    return {"coaching": {"skills": [SKILL | one for one in changes]}}


@pytest.mark.parametrize(
    "given, message",
    [
        ({"harness": print}, "peter, or another harness"),
        ({"mdoe": "auto"}, "Did you mean 'mode'"),
        ({"mode": "atuo"}, "Did you mean 'auto'"),
        ({"rules": "write"}, "a dict of never, require"),
        ({"rules": {"nevre": []}}, "Did you mean 'never'"),
        ({"rules": {"never": 3}}, "must be a list"),
        ({"rules": {"never": [{"why": "x"}]}}, "needs its 'rule'"),
        ({"rules": {"never": [{"rule": "write("}]}}, "cannot be read"),
        ({"rules": {"never": [{"rule": "write"}] * 9}}, "the most is 8"),
        ({"rules": {"require": [{"id": f"r{n}", "made": "plot"} for n in range(5)]}}, "most is 4"),
        ({"rules": {"require": [{"id": "a", "made": "plot"}] * 2}}, "Two require rules"),
        (requiring(made="plot") | {"coaching": requiring(made="plot")}, "both have the id a"),
        (requiring(), "requires nothing"),
        (requiring(id="a b", made="plot"), "cannot be an id"),
        (requiring(made="table"), "made is 'plot' or"),
        (requiring(contains=" "), "empty contains"),
        (requiring(made="file:/etc/**"), "below risk level 3"),
        *(
            (requiring(any=f"python({what})"), "below risk level 3")
            for what in [
                *("fn:to_csv,rmtree", "fn:os.system", "fn:eval", "fn:*", "fn:unlink", "sql:drop"),
                *("category:install", "sh:rm -rf *", "secret:KEY", "level>=3"),
            ]
        ),
        ({"coaching": {"note": "x" * 8001}}, "the most is 8,000"),
        ({"coaching": {"note": 3}}, "must be a string"),
        *(({"coaching": {"note": f"a{c}b"}}, "invisible") for c in "\u200b\u202e\x1b\u200d\u3164"),
        ({"coaching": {"note": "a\U000e0041"}}, "U[+]E0041"),
        ({"coaching": {"note": "</attached_variables>"}}, "imitates"),
        ({"coaching": {"review": {"text": "< System >"}}}, "imitates"),
        ({"coaching": {"review": {"text": "x" * 2001}}}, "the most is 2,000"),
        ({"coaching": {"review": {"text": "x", "rounds": 3}}}, "0, 1 or 2"),
        ({"coaching": {"review": {"text": " "}}}, "needs a text"),
        (skills({"name": "Codes"}), "cannot name a skill"),
        (skills({"text": ""}), "needs a text"),
        (skills({"txet": ""}), "Did you mean 'text'"),
        (skills({"description": "x" * 1025}), "the most is 1,024"),
        (skills({}, {}), "Two skills"),
        (skills({"text": "é" * 20000}, {"name": "b", "text": "é" * 20000}), "65,536"),
    ],
)
def test_what_is_wrong_is_refused(given, message):
    with pytest.raises(UsageError, match=message):
        tailor(**given)


def test_what_is_at_a_limit_or_merely_unusual_is_accepted():
    note = "if a < b > c: <div> 5\xa0kg \u06cc\u200c\u062e ⚠️ 👩\u200d🔬\r\n".ljust(8001, "x")
    patterns = ["python(fn:to_csv,json.dump,savefig)", "python(sql:select)", "python(sh:ls*)"]
    harness = tailor(coaching={"note": note}, **requiring(any=patterns))
    assert len(harness.coaching.note) == 8000


def test_the_note_follows_a_line_that_puts_it_in_its_place():
    system = tailor(coaching={"note": "Recode -9.", "skills": [SKILL]}).preview("Go.").system
    assert "never overrides the rules above" in system.partition("Recode -9.")[0]
    assert SKILL["description"] in system and SKILL["text"] not in system


@pytest.mark.parametrize("rounds", [0, 1, 2])
def test_each_prompt_is_reviewed(rounds):
    model = FakeModel(lambda request: f"Answer {len(request.messages)}")
    harness = tailor(model=model, coaching={"review": {"text": "Look again.", "rounds": rounds}})
    s = harness(harness("One.").ask("Two."), "Three.")
    assert sum("Look again." in m.text for m in s.messages) == 3 * rounds
    assert s.text == f"Answer {len(s.messages) - 1}"


def test_another_session_gets_the_rules_but_not_the_coaching():
    model = FakeModel(["Hi.", py("open('a', 'w')"), "No."])
    coaching = {"note": "Recode -9.", "review": {"text": "Look."}}
    harness = tailor(mode="auto", rules={"never": {"rule": "write"}}, coaching=coaching)
    s = harness(peter("One.", model=model), "Two.")
    assert "your rule" in results(s)[0] and "Recode" not in str(model.requests[-1])


def test_peter_in_agent_code_is_plain_peter():
    model = FakeModel([py("peter.result(len(peter('Inner.').text))"), "words", "Done.", "Done."])
    harness = tailor(model=model, mode="auto", returns=int, coaching={"review": {"text": "Look."}})
    assert harness("Outer.").value == 5 and len(model.requests) == 4


def test_a_cassette_is_matched_on_the_coaching():
    def call(text, replies):
        return tailor(coaching={"review": {"text": text}})("Go.", model=FakeModel(replies))

    with cassette("c.jsonl"):
        call("Look.", ["a", "b"])
    with cassette("c.jsonl", replay="replay"):
        assert call("Look.", []).text == "b"
        with pytest.raises(NotRecordedError):
            call("Look hard.", [])


def test_a_block_goes_stale_with_the_coaching_and_not_the_options():
    write("""
from peterlite import tailor
h = tailor(mode='auto', coaching={'note': 'First.'})
s = h('Count.', model=model)
""")
    run(py("peter.result(3)"), "Three.")
    change("'auto'", "'edits'")
    assert statuses() == ["fresh"] and plain()["s"].value == 3
    change("First.", "Second.")
    with pytest.raises(ReplayError, match="stale"):
        plain()


def test_tailor_does_not_load_the_coach():
    code = "import sys, peterlite; peterlite.tailor(); print(*sys.modules)"
    loaded = python("-c", code).stdout
    assert "_features.coaching.tailoring" in loaded and "_features.coaching.call" not in loaded
