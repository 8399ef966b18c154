"""`coach`: what is kept and rejected, where it runs, and how it stops and replays."""

import datetime
import os
import re
import runpy
import signal
import sys
import threading
from pathlib import Path

import pytest
from support import py, results, unreachable
from support.coaching import ADVICE, NAIVE, RIGHT, asked, labels, role, scripted
from support.documents import as_a_process, change, plain, text, write

from peterlite import (
    DriftError,
    Event,
    FakeModel,
    PlanLimitError,
    ProviderError,
    Reply,
    UsageError,
    cassette,
    coach,
    configure,
    document,
    export,
    peter,
    tailor,
)

TASK = "Return the mean age."
SAVE = "\nopen('mean.txt', 'w').close()"


def is_right(result):
    return result.value == 4343.5


def coached(model, prompt=TASK, ages=(3434, -9, 5253), **options):
    """With the one coach that has advice, since each run that has code costs a process."""
    ages = list(ages)
    return coach(prompt, ages, **{"model": model, "mode": "auto", "focus": "domain", **options})


def talking(**says):
    """Its runs have no code."""
    return scripted([], [], **says)


def told(harness, name):
    return [m.text for m in harness.report.transcripts[name] if m.role == "tool"]


def test_a_skills_name_is_taken_as_a_model_writes_it():
    skill = {"name": "Missing_Ages rule", "description": "For ages.", "text": ADVICE}
    harness = coached(talking(domain={"skills": [skill]}, composer={"skills": [skill]}))
    assert [one.name for one in harness.report.suggestion.skills] == ["missing-ages-rule"]


def test_coaching_that_helps_is_kept(capsys):
    model, ages = scripted(), [3434, -9, 5253]
    start = tailor(mode="auto", rules={"never": [{"rule": "python(category:network)"}]})
    harness = coach(TASK, ages, harness=start, check=is_right, model=model, budget={"cost": 1})
    record = harness.record
    assert (record.decision, harness.coaching.note, record.quotes) == ("kept", ADVICE, ())
    assert (harness.fixed, harness.rules) == ({"mode": "auto"}, start.rules)
    assert [run.name for run in record.runs] == [
        *("start1", "probe-procedure1", "probe-domain1", "final1")
    ]
    assert [(run.outcome, run.turns, run.risk) for run in record.runs[::3]] == [
        *(("ended normally", 2, 0), ("ended normally", 2, 1))
    ]
    assert all(entry.tokens for entry in (*record.runs, *record.coaches))
    assert "3434" in str(harness.report) and "3434" not in f"{record} {record!r} {harness}"
    ages = [10, -9, 20]
    assert harness(TASK, ages, model=model).value == 15 and start.record is None

    coaches = asked(model, "procedure", "domain", "composer")
    assert len(coaches) == 3 and not any("is_right" in str(r) for r in coaches)
    assert ADVICE not in str(asked(model, "procedure")[0]) and NAIVE in str(coaches[0])
    first, *progress = capsys.readouterr().err.splitlines()
    assert "4 runs of the task with fake and 3 coach sessions" in first and "cost=1" in first
    assert progress[0].startswith("  start1: ended normally") and ADVICE in "".join(progress)


CUT = Reply("So", stop="length")
SAVED = tailor(rules={"require": [{"id": "sorted", "any": "python(fn:sorted)"}]})


@pytest.mark.parametrize(
    "naive, with_advice, options, reason",
    [
        ([], ProviderError("Down."), {}, "did not end normally (error)"),
        ([], CUT, {}, "did not end normally (cut off)"),
        ([], SAVE, {"mode": "manual"}, "did not end normally (blocked)"),
        ([], [{"tool": "no", "input": {}}] * 3, {"budget": {"steps": 2}}, "normally (budget)"),
        (NAIVE, [], {}, "did not deliver a value"),
        ("mean = 1", [], {}, "did not deliver any object"),
        (SAVE, [], {}, "did not deliver any file"),
        ([], Reply(""), {}, "did not deliver any text"),
        ([], SAVE, {}, "riskier kind of action (file_write, level 2)"),
        ([], "if not ages: sorted(ages)", {"harness": SAVED}, "not meet the require rule sorted"),
        ([], NAIVE, {"check": is_right}, "failed check"),
        ([], [], {"check": lambda r: r.objects["secret"]}, "failed check, which raised KeyError."),
    ],
)
def test_each_way_of_being_rejected(naive, with_advice, options, reason):
    # Only the final run is given the advice, which spares the probe a process.
    model = scripted(naive, with_advice, domain={}, composer={"note": ADVICE})
    harness = coached(model, **options)
    assert harness.record.decision == "rejected" and reason in harness.record.reason
    assert not harness.coaching and harness.report.proposals["final1"].note == ADVICE


def test_a_require_rule_is_met_in_a_run_and_check_sees_what_it_made():
    def check(r):
        seen.append((r.text, r.status, r.objects, r.files, (r.folder / "a").read_text()))
        return True

    seen, code = [], "import os\nkept = sorted(ages)\nopen('a', 'w').write('1')"
    record = coached(scripted(code, code), harness=SAVED, check=check).record
    assert (record.decision, "no better" in record.reason) == ("rejected", True)
    assert seen == [("Done.", "idle", {"kept": [-9, 3434, 5253]}, ["a"], "1")] * 3


@pytest.mark.parametrize("k", [1, 2])
def test_a_tie_keeps_nothing(k):
    harness = coached(talking(composer={"note": "Bananas are yellow."}), check=bool, k=k)
    assert harness.record.decision == "rejected" and not harness.coaching


@pytest.mark.parametrize("passes", [True, False])
def test_a_tie_on_held_out_cases_keeps_nothing_even_if_the_task_went_better(passes):
    model, case = scripted([], Reply("Right.")), (TASK, [1], lambda _: passes)
    harness = coached(model, check=lambda r: r.text == "Right.", holdout=[case])
    assert (harness.record.decision, harness.record.holdout) == ("rejected", (1, passes, passes))
    assert not harness.coaching


def test_a_provider_failure_in_a_starting_run_is_no_win_for_the_coaching():
    starts = iter([Reply("Wrong."), ProviderError("Down.")])
    model = scripted(lambda request: next(starts), Reply("Right."))
    case = (TASK, [1], lambda r: r.text == "Right.")
    harness = coached(model, check=case[2], holdout=[case])
    assert harness.record.holdout == (1, 0, 1) and "provider failed" in harness.record.reason
    assert not harness.coaching


def test_without_a_check_coaching_is_only_suggested(capsys):
    harness = coached(scripted(Reply("Right."), Reply("Wrong.")))
    assert harness.record.decision == "unchecked" and not harness.coaching
    assert tailor(harness, coaching=harness.report.suggestion).coaching.note == ADVICE
    assert ADVICE in capsys.readouterr().err


def test_the_composer_is_told_which_runs_were_right_and_no_more():
    def check(result):
        assert result.text == "Yes.", "The answer is 4343.5"
        return True

    model = scripted(Reply("No."), Reply("Yes."))
    assert coached(model, check=check, focus=None).record.decision == "kept"
    shown = asked(model, "composer")[0].messages[0].text
    assert re.findall(r"<run>\n([\w-]+):.*\n.*check: (\w+)", shown) == [
        ("start1", "failed"),
        ("probe-procedure1", "failed"),
        ("probe-domain1", "passed"),
    ]
    assert "4343.5" not in shown


def test_the_composer_may_keep_the_starting_coaching():
    record = coached(talking(composer={})).record
    assert record.decision == "rejected" and "unchanged" in record.reason and len(record.runs) == 3


@pytest.mark.parametrize("strategy", ["parallel", "sequential"])
@pytest.mark.parametrize("k, focus", [(1, ["speed"]), (3, ["procedure", "domain", "units"])])
def test_it_makes_exactly_what_it_announces(strategy, k, focus, capsys):
    model = talking(composer={"note": ADVICE})
    record = coached(model, k=k, focus=focus, strategy=strategy).record
    runs, sessions = k * (2 + len(focus)), k * (1 + len(focus))
    judges = k > 1 and strategy == "parallel"
    assert len(asked(model, "run")) == len({run.name for run in record.runs}) == runs
    assert len(model.requests) - runs == len(record.coaches) == sessions + judges
    first = capsys.readouterr().err.splitlines()[0]
    assert f"{runs} runs" in first and f"{sessions} coach" in first and ("judge" in first) == judges
    assert any(f"Your focus: {focus[-1]}" in request.system for request in model.requests)
    probes = len(focus) * (k if strategy == "parallel" else 1)
    assert {str(r).count("<run>\nprobe") for r in asked(model, "composer")} == {probes}


def test_each_round_builds_on_the_one_before():
    def add(request):
        return {"note": "more " * (request.messages[0].text.split("<run>")[0].count("more") + 1)}

    harness = coached(talking(composer=add), k=3, strategy="sequential")
    assert harness.report.suggestion.note == "more more more "
    assert "final3" in harness.record.reason


@pytest.mark.parametrize("works", [True, False])
def test_a_blind_judge_picks_among_those_that_pass(works):
    def judge(request):
        best = next(label for label, shown in labels(request).items() if "answer 1" in shown)
        return {"best": best if works else "Z"}

    def answer(request):
        return Reply(f"answer {request.system.split('Variant ')[1][0]}")

    numbers = iter("123")
    model = scripted(
        [], answer, domain={}, composer=lambda _: {"note": f"{ADVICE} Variant {next(numbers)}"},
        judge=judge,
    )  # fmt: skip
    harness = coached(model, k=3, check=lambda r: r.text in ("answer 1", "answer 2"))
    proposals = harness.report.proposals
    first = next(c for n, c in proposals.items() if "final" in n and c.note[-1] != "3")
    assert harness.coaching.note[-1] == ("1" if works else first.note[-1])
    request = asked(model, "judge")[0]
    assert len(labels(request)) == 2 and "Variant" not in str(request)
    assert "final" not in str(request)


def test_a_run_has_a_process_copies_and_a_folder_and_cannot_leave(tmp_path):
    Path("private").write_text("Mine.")
    steps = [
        "import os\nages.clear()\nos.getpid(), os.listdir(), 'is_right' in dir()",
        f"open({str(tmp_path / 'out')[::-1]!r}[::-1], 'w')",
        {"tool": "write", "input": {"path": "../out", "content": ""}},
        "import subprocess, sys\nsubprocess.run([sys.executable, '-m', 'pip', 'install', '-h'])",
        "os.chdir('..')",
        f"open({str(tmp_path / 'private')!r}).read()",
        "import tempfile\ntempfile.NamedTemporaryFile().write(b'ok'), os.getcwd()",
    ]
    ages, start = [1], tailor(rules={"never": [{"rule": "read(./private)"}]}, approve=bool)
    model = scripted(steps, [])
    harness = coach(TASK, ages, harness=start, model=model, mode="yolo", focus="domain")
    first, *refused, last = told(harness, "start1")
    pid, listed, sees_ours = eval(first.splitlines()[0])
    assert (listed, sees_ours, ages) == ([], False, [1]) and pid != os.getpid()
    assert ["coaching run" in why for why in refused] == [True] * 4 + [False]
    assert "your rule" in refused[-1] and not Path("out").exists()
    written, folder = eval(last.splitlines()[0])
    assert written == 2 and not os.path.exists(folder) and harness.fixed["approve"] is bool


def test_it_stops_if_no_starting_run_can_finish():
    model = scripted(SAVE)
    harness = coached(model, mode="manual", harness=tailor(approve=lambda _: True))
    assert harness.record.decision == "stopped" and "mode='auto'" in harness.record.reason
    assert len(model.requests) == 1 and "mean.txt" in harness.report.problems["start1"]


RESET = datetime.datetime(2030, 1, 2, 3, 4, tzinfo=datetime.timezone.utc)


@pytest.mark.parametrize("who", ["run", "domain"])
def test_a_plan_limit_stops_it(who):
    limit = PlanLimitError("Used up.", resets_at=RESET)
    model = scripted(limit, []) if who == "run" else talking(domain=limit)
    model.subscription = True
    harness = coached(model, k=5, harness=tailor(coaching={"note": "Old."}))
    assert (harness.record.decision, harness.record.resets_at) == ("stopped", RESET)
    assert "2030-01-02 03:04 UTC" in harness.record.reason and harness.coaching.note == "Old."
    assert len(asked(model, who)) <= 2 and not asked(model, "composer")


def test_on_a_plan_two_run_at_once_and_paid_usage_stops_it(capsys):
    class Plan:
        name, subscription, active, most = "plan", True, 0, 0

        def stream(self, request):
            with lock:
                self.active += 1
                self.most = max(self.most, self.active)
            pair.wait()
            third.wait(0.02)  # room for another to start, if it may
            with lock:
                self.active -= 1
            if role(request) != "run":
                limit = PlanLimitError("At its limit.", resets_at=noon)
                yield Event("notice", "It goes on at a price.", is_error=True, _limit=limit)
            yield Reply("{}")

    lock, pair, third = threading.Lock(), threading.Barrier(2, timeout=20), threading.Event()
    model, noon = Plan(), datetime.datetime(2030, 1, 1, 12, tzinfo=datetime.timezone.utc)
    record = coached(model, k=4).record
    assert record.resets_at == noon
    assert (model.most, record.decision, len(record.coaches)) == (2, "stopped", 2)
    assert "2 at a time" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="It sends a signal.")
def test_ctrl_c_leaves_no_process_behind():
    def interrupt(event):
        if event.type == "tool_end" and not pids:
            pid, folder = eval(event.text.splitlines()[0])
            pids.append((pid, folder))
        elif event.type == "tool_start" and pids:
            threading.Timer(0.2, signal.pthread_kill, (main, signal.SIGINT)).start()

    pids, main = [], threading.get_ident()
    model = scripted(["import os, time\nos.getpid(), os.getcwd()", "time.sleep(60)"])
    with pytest.raises(KeyboardInterrupt):
        coached(model, on_event=interrupt)
    with pytest.raises(ProcessLookupError):
        os.kill(pids[0][0], 0)
    assert not os.path.exists(pids[0][1])


@pytest.mark.parametrize("want, decision, scores", [(15, "kept", (0, 1)), (7, "rejected", (1, 0))])
def test_held_out_cases_are_scored_and_never_shown(want, decision, scores):
    model = scripted(domain={}, composer={"note": ADVICE})
    case = ("The unseen mean.", [10, -9, 20], lambda r: r.value == want)
    harness = coached(model, check=is_right, holdout=[case])
    assert (harness.record.decision, harness.record.holdout) == (decision, (1, *scores))
    assert bool(harness.coaching) == (decision == "kept") and len(harness.record.runs) == 5
    assert not any("unseen" in str(r) for r in asked(model, "domain", "composer"))


def test_held_out_objects_can_be_given_in_each_form():
    other, model = {1, 2}, talking()
    forms = [[[1]], {"named": 1}, other, None]
    ages, cases = [3], [{"objects": form, "check": bool} for form in forms]
    coach(TASK, ages, model=model, focus="domain", holdout=cases)
    notes = {request.messages[0].text.partition(":")[0] for request in asked(model, "run")[3:]}
    assert {note.split()[-1] for note in notes} == {"ages", "named", "other", "age."}


def test_quoted_data_is_flagged_but_kept_out_of_the_record(capsys):
    harness = coached(talking(composer={"note": "Ages such as 5253 are fine."}))
    assert (harness.record.quotes, harness.report.quoted) == (("note",), ("5253",))
    assert "values from your data are in its note" in capsys.readouterr().err
    assert "5253" not in repr(harness.record)


def test_under_schema_no_model_is_shown_a_value():
    model = scripted([], RIGHT, domain={}, composer={"note": ADVICE})
    assert coached(model, context="schema", k=2, check=is_right).record.decision == "kept"
    assert asked(model, "judge")
    assert not any(value in str(r) for r in model.requests for value in ("3434", "4343"))


def test_a_whole_call_replays_offline():
    model = scripted(
        coached=f"import os; print(os.getcwd())\n{RIGHT}", domain={}, composer={"note": ADVICE}
    )
    with cassette("c.jsonl"):
        first = coached(model, check=is_right)
    with cassette("c.jsonl", replay="replay"):
        again = coached(unreachable(), check=is_right)
    assert (again.coaching, again.record) == (first.coaching, first.record) and first.coaching
    with cassette("c.jsonl", replay="replay"), pytest.raises(DriftError):
        coached(unreachable(), ages=[1, 2])


@pytest.mark.parametrize("uses_parts", [True, False])
def test_partly_malformed_advice_replays_as_it_was_used_when_recorded(monkeypatch, uses_parts):
    flawed = {"note": ADVICE, "rules": {"never": [{"rule": "Never count the children."}]}}
    with cassette("c.jsonl"), monkeypatch.context() as patch:
        if not uses_parts:  # as in the first release
            patch.setattr("peterlite._core.loop.ReplayContext.as_recorded", lambda *_: False)
        first = coached(scripted(domain=flawed), check=is_right)
    with cassette("c.jsonl", replay="replay"):
        again = coached(unreachable(), check=is_right)
    assert (again.coaching, again.record) == (first.coaching, first.record)
    assert bool(first.coaching) == uses_parts


def test_like_runs_and_the_judge_replay_each_from_its_own_recording():
    count = iter(range(100))

    def numbered(_):
        return Reply(f"Answer {next(count)}")

    model = scripted(numbered, numbered, composer=lambda _: {"note": f"Note {next(count)}"})
    with cassette("c.jsonl"):
        first = coached(model, k=4)
    with cassette("c.jsonl", replay="replay"):
        again = coached(unreachable(), k=4)
    assert again.report == first.report and first.report.suggestion


SCRIPT = """
from peterlite import coach, tailor
start = tailor(mode="auto")
ages, check = [3434, -9], lambda r: r.text == "Right."
h = coach("Return the mean age.", ages, harness=start, model=model, check=check)
s = h("Say so.", model=model)
"""


def record_script(model):
    write(SCRIPT)
    with as_a_process(), document("job.py"):
        return runpy.run_path("job.py", {"model": model})


def test_in_a_script_the_call_becomes_a_block_that_is_only_read(monkeypatch):
    note = f"Line one.\nimport os  # >>> peter:x\n''' {ADVICE}"
    composer = {"note": note, "rules": {"never": ["Never trust 3434."]}}
    first = record_script(scripted([], Reply("Right."), composer=composer))["h"]
    assert "kind=data" in text() and len(re.findall(r"\b3434\b", text())) == 1
    os.remove("cassettes/job.jsonl")
    monkeypatch.setenv("PETERLITE_REPLAY", "replay")
    again = plain()["h"]
    assert (again.coaching.note, again.fixed, again.report) == (note, {"mode": "auto"}, None)
    assert again.record.replayed and again.record.runs == first.record.runs
    assert again.record.left_out == first.record.left_out != ()
    with pytest.raises(UsageError, match="line"):
        export("job.py", "plain.py")
    change("Line one.", "<system>")
    with pytest.raises(UsageError, match=r"job\.py, line 5: .*imitates"):
        plain()


def test_a_call_that_stops_writes_no_block():
    record_script(talking(domain=PlanLimitError("Used up.")))
    assert "kind=data" not in text()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"prompt": " "}, "some text"),
        *(({"k": k}, "from 1 to 5") for k in (0, 6, True)),
        ({"strategy": "paralel"}, "Did you mean 'parallel'"),
        ({"focus": []}, "at least one"),
        ({"focus": 3}, "a list of strings"),
        ({"surface": "notes"}, "Did you mean 'note'"),
        ({"check": True}, "a plain function"),
        ({"harness": print}, "another harness"),
        ({"approve": bool}, "cannot use approve="),
        ({"harness": tailor(parallel=2)}, "cannot use parallel="),
        ({"mdoe": "auto"}, "Did you mean 'mode'"),
        ({"coach": lambda request: "sonnet"}, "cannot use router"),
        ({"coach": ["sonnet", "typesafe/any"]}, "names a decision model"),
        ({"holdout": [(TASK, [1])]}, "A held-out case must be"),
        ({"holdout": [{"objects": [1]}]}, "needs a check"),
        ({"ages": [threading.Lock()]}, r"ages.*cannot be sent.*cannot pickle.*such as a path\.$"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_starts(options, message, capsys):
    with pytest.raises(UsageError, match=message):
        coached(unreachable(), **options)
    assert not capsys.readouterr().err


def test_it_names_the_model_of_the_settings_and_passes_on_its_notices(capsys):
    class Plan:
        name, subscription = "plan", True

        def stream(self, request):
            yield Event("notice", f"Sending as {role(request)}.")
            yield Reply("{}")

    configure(model=Plan())
    coach(TASK, focus="domain")
    first, rest = capsys.readouterr().err.split("\n", 1)
    assert "3 runs of the task with plan" in first and "your plan's limits" in first
    assert (rest.count("Sending as run."), rest.count("Sending as domain.")) == (1, 1)


def test_a_decision_model_in_the_settings_is_refused_too():
    configure(model="typesafe/any")
    with pytest.raises(UsageError, match="names a decision model"):
        coach(TASK)


def test_agent_code_cannot_coach_unasked():
    class Hidden:
        __call__ = staticmethod(coach)

    model = FakeModel([py("hidden('Go.')"), "No."])
    s = peter(
        "Go.", model=model, mode="auto", workspace={"hidden": Hidden()}, approve=lambda _: False
    )
    assert "through coach" in results(s)[0]


def test_if_it_may_its_runs_keep_its_rules():
    workspace = {"coach": coach, "inner": scripted(SAVE, [])}
    model = FakeModel([py("h = coach('Go.', model=inner, mode='yolo', focus='domain')"), "Done."])
    strict = tailor(rules={"never": [{"rule": "write(mean.txt)"}]})
    strict("Go.", model=model, mode="yolo", workspace=workspace)
    assert "your rule" in told(workspace["h"], "start1")[0]


def test_a_sub_agent_of_a_run_works_in_its_folder_and_cannot_leave(tmp_path):
    outside = py(f"open({str(tmp_path / 'out')[::-1]!r}[::-1], 'w')")
    inner = [outside, py("open('in.txt', 'w').close(); peter.result(7)"), "Done."]

    def reply(request):
        if not request.tools:
            return '{"note": "Delegate."}'
        outer = [py("peter.result(peter('Inner.').value)"), "Done."]
        steps = inner if request.messages[0].text.endswith("Inner.") else outer
        return steps[len(request.messages) // 2]

    start = tailor(rules={"require": [{"id": "saved", "made": "file:in.txt"}]})
    seen = []
    harness = coached(FakeModel(reply), harness=start, mode="yolo", check=seen.append)
    assert [(result.value, result.files) for result in seen] == [(7, ["in.txt"])] * 3, (
        harness.record
    )
    assert not (tmp_path / "out").exists()


def test_a_run_can_import_a_module_that_has_no_cached_bytecode(tmp_path, monkeypatch):
    (tmp_path / "uncached.py").write_text("ANSWER = 7\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    seen = []
    coached(scripted("import uncached; peter.result(uncached.ANSWER)", []), check=seen.append)
    assert seen[0].value == 7
