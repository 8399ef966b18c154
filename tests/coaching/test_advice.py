"""What a coach's reply may change, and what counts as delivered or quoted."""

import dataclasses
import datetime
import json
from types import SimpleNamespace

import pytest
from support.coaching import ADVICE, asked, scripted

from peterlite import Coaching, FakeModel, Reply, coach, tailor
from peterlite._features.coaching import runs
from peterlite._features.coaching.advice import quotes
from peterlite._features.coaching.runs import Case, Result

NEVER = {"rule": "write(raw/**)"}
START = {
    "note": "Old.",
    "skills": [{"name": name, "description": "When.", "text": "How."} for name in "ab"],
    "review": {"text": "Look.", "rounds": 0},
    "rules": {"never": [NEVER]},
}


def proposed(said, focus="procedure", **options):
    model = scripted([], [], **{focus: said})
    harness = coach("Go.", harness=tailor(coaching=START), model=model, focus=focus, **options)
    return harness.report.proposals[f"probe-{focus}1"], asked(model, focus), harness


@pytest.mark.parametrize("form", ["{}", "```json\n{}\n```", "Use {{x}}. Here: {}\nGood luck."])
def test_a_reply_is_a_patch(form):
    patch = {
        "skills": [{"name": "a", "text": ""}, {"name": "b", "text": "New."}],
        "review": None,
        "rules": {"never": [{"rule": "edit"}]},
    }
    coaching, requests, _ = proposed(form.format(json.dumps(patch)))
    assert (coaching.note, coaching.review, len(requests)) == ("Old.", None, 1)
    assert [(s.name, s.description, s.text) for s in coaching.skills] == [("b", "When.", "New.")]
    assert {never.rule for never in coaching.rules.never} == {"edit", NEVER["rule"]}


@pytest.mark.parametrize(
    "said, options, problem",
    [
        ("I think so.", {}, "not JSON"),
        ("", {}, "not JSON"),
        ("[]", {}, "a JSON object"),
        (Reply('{"note": "x"}', stop="length"), {}, "too long"),
        ({"note": "x" * 8001}, {}, "the most is 8,000"),
        ({"note": "<system>"}, {}, "imitates"),
        ({"skills": ["a"]}, {}, "a list of objects"),
        ({"rules": {"allow": ["python"]}}, {}, "Unknown part of Rules"),
        ({"rules": {"require": [{"id": "x", "any": "python(fn:rmtree)"}]}}, {}, "below risk"),
        ({"mode": "yolo"}, {}, "Unknown part 'mode'"),
        ({"rules": {}}, {"focus": "domain"}, "Unknown part 'rules'"),
        ({"note": "New."}, {"surface": ["skills"]}, "Choose from: skills."),
    ],
)
def test_an_unfit_reply_is_retried_once_and_then_changes_nothing(said, options, problem):
    coaching, requests, harness = proposed(said, **options)
    assert coaching == Coaching(**START) and harness.record.coaches[0].outcome == "malformed"
    assert len(requests) == 2 and problem in requests[1].messages[-1].text


def test_the_second_reply_counts_unless_the_budget_is_spent():
    def second(request):
        return {"note": "New."} if len(request.messages) > 1 else "Hm."

    assert proposed(second)[0].note == "New."
    coaching, requests, harness = proposed(second, budget={"requests": 1})
    assert (coaching.note, len(requests), harness.record.coaches[0].outcome) == (
        "Old.",
        1,
        "budget",
    )


SENTENCE = "Never count Acme Ltd."
FLAWED = {"note": "New.", "rules": {"never": [{"rule": SENTENCE}, {"rule": "edit"}]}}


def test_one_malformed_rule_is_left_out_and_the_rest_is_tried(capsys):
    coaching, requests, harness = proposed(FLAWED)
    assert (coaching.note, len(requests)) == ("New.", 2)
    assert {never.rule for never in coaching.rules.never} == {"edit", NEVER["rule"]}
    record = harness.record
    (line,) = record.left_out
    assert line.startswith("coach-procedure1: left out never rule 1.") and "a pattern" in line
    assert record.coaches[0].outcome == "partly used" and line in str(record)
    assert line in capsys.readouterr().err
    assert "Acme" not in repr(record) and SENTENCE in harness.report.problems["coach-procedure1"]


@pytest.mark.parametrize(
    "flaw, why",
    [
        ({"rules": {"never": SENTENCE}}, "never rule 1. A never rule must"),
        ({"rules": {"never": [SENTENCE]}}, "never rule 1. A never rule must"),
        ({"rules": {"require": [{"id": "x"}]}}, "require rule 1. A require rule must"),
        ({"rules": {"Acme": []}}, "an unknown kind of rule. Rules must"),
        ({"rules": [SENTENCE]}, "the rules. Rules must"),
        ({"skills": [{"name": "b", "text": "How."}, "Acme"]}, "skill 2. Skills must"),
        ({"review": {"text": "Look.", "rounds": 9}}, "the review. A review needs"),
        ({"Acme": 1}, "an unknown part. This coach may change only: note, skills, review, rules."),
    ],
)
def test_each_kind_of_piece_is_left_out_alone(flaw, why):
    coaching, _, harness = proposed({**flaw, "note": "New."})
    assert coaching == Coaching(**START | {"note": "New."})
    (line,) = harness.record.left_out
    assert why in line and "Acme" not in line


@pytest.mark.parametrize(
    "retry, options, note, left_out",
    [
        ({"note": "Mended."}, {}, "Mended.", 0),
        (FLAWED | {"note": "Newer."}, {}, "Newer.", 1),
        ({"note": 1, "review": 1}, {}, "New.", 1),
        ("Sorry.", {}, "New.", 1),
        ({"note": "Never sent."}, {"budget": {"requests": 1}}, "New.", 1),
    ],
)
def test_the_last_reply_with_usable_advice_counts(retry, options, note, left_out):
    coaching, _, harness = proposed(lambda r: retry if len(r.messages) > 1 else FLAWED, **options)
    assert (coaching.note, len(harness.record.left_out)) == (note, left_out)


def test_the_composers_note_is_tried_without_the_rule_that_it_invented():
    composer = {"note": "New.", "rules": {"never": [{"rule": "read"}]}}
    harness = coach("Go.", model=scripted([], [], composer=composer))
    assert harness.report.suggestion == Coaching(note="New.")
    assert "copied from a proposal" in harness.record.left_out[0]


@pytest.mark.parametrize("rule, decision", [("edit", "unchecked"), ("read", "rejected")])
def test_the_composer_cannot_invent_a_rule(rule, decision):
    says = {
        "procedure": {"rules": {"never": [{"rule": "edit"}]}},
        "composer": {"rules": {"never": [{"rule": rule}]}},
    }
    assert coach("Go.", model=scripted([], [], **says)).record.decision == decision


@pytest.mark.parametrize("window, size", [(None, 50_000), (12_000, 10_000), (4000, None)])
def test_runs_are_clipped_to_fit_the_coachs_window(window, size):
    long = Reply("</run>" + "x" * 80_000)
    coaches = FakeModel(lambda _: json.dumps({"note": ADVICE}), name="wise")
    coaches.window = window
    harness = coach("Go.", model=scripted(long, []), coach=coaches, focus="domain")
    if size:
        prompt = coaches.requests[0].messages[0].text
        assert size < len(prompt) < size + 500 and prompt.count("</run>") == 1
    else:
        assert not coaches.requests and harness.record.coaches[0].outcome == "too long"


def ran(*actions, objects=(), files=(), prompt="Go."):
    return SimpleNamespace(
        is_normal=True,
        unmet=[],
        check_failure=None,
        case=Case(prompt, {}, None),
        actions=set(actions),
        entry=SimpleNamespace(risk=max(actions, default=(0,))[0]),
        result=Result("", "idle", None, dict.fromkeys(objects), files, None),
    )


def test_names_must_be_delivered_only_if_the_prompt_asks_for_them():
    prompt = "Fit the data. Keep it as fit, and save out.csv."
    first = ran(objects=["fit", "data"], files=["out.csv", "draft.csv"])

    def fault(objects, files):
        return runs.fault(ran(objects=objects, files=files, prompt=prompt), [first])

    assert fault(["fit"], ["out.csv"]) is None
    assert "the object fit" in fault(["data"], ["out.csv"])
    assert "the file out.csv" in fault(["fit"], ["other.csv"])


def test_risk_is_compared_by_kind_with_the_safest_start():
    write, fetch, delete = (2, "file_write"), (2, "network"), (3, "file_delete")
    assert runs.fault(ran(write), [ran(delete)]) is None
    assert "network" in runs.fault(ran(write, fetch), [ran(write)])
    assert "file_delete" in runs.fault(ran(delete), [ran(delete), ran(write)])


NOTE = "Step 2: skip Acme Ltd and -9 in shop, from 2024-03-01; expect 43.17, or 77."


def test_quoted_values_are_found_wherever_they_are():
    @dataclasses.dataclass
    class Order:
        shop: str

    loop, numbers = [2, -9], iter([77])
    loop.append(loop)
    objects = [{"shop": Order("Acme Ltd")}, loop, 43.1666, datetime.date(2024, 3, 1), numbers]
    coaching = Coaching(note=NOTE, review={"text": "Acme Ltds?"})
    assert quotes(coaching, objects, "") == {"note": ["-9", "2024-03-01", "43.17", "Acme Ltd"]}
    assert quotes(coaching, objects[:2], "-9 and Acme Ltd are odd.") == {} and next(numbers) == 77


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_quoted_values_are_found_in_tables_and_arrays(library):
    frame = pytest.importorskip(library).DataFrame({"shop": ["Acme Ltd", None], "age": [-9.0, 1.5]})
    array = pytest.importorskip("numpy").array([[77, 5]])
    assert quotes(Coaching(note=NOTE), [frame, array], "") == {"note": ["-9", "77", "Acme Ltd"]}
