"""What goes into a block, and what running it does."""

import runpy
import shutil
import zipfile
from pathlib import Path

import pytest
from support import call, py, python
from support.documents import SCRIPT, as_a_process, change, plain, run, statuses, text, write

from peterlite import (
    BlockedError,
    BudgetError,
    DriftError,
    FakeModel,
    PeterWarning,
    ReplayError,
    UsageError,
    blocks,
    document,
    export,
)
from peterlite._workspace.timeouts import Timeout

DOUBLE = [py("xs[:] = [2 * x for x in xs]\npeter.result(sum(xs))"), "Doubled."]
JOB = "xs = [1, 2]\ns = peter('Double.', xs, ASK)\nseen = s.value"


def record(*replies, source=JOB, **names):
    """Records, and takes the cassette away, so that only the block can answer."""
    write(source)
    names = run(*replies or DOUBLE, **names)
    shutil.rmtree("cassettes")
    return names


def test_a_block_holds_the_code_output_notes_and_answer_but_no_inspection():
    record(py("print(len(xs))"), py("t = sum(xs)\nprint(t)\nxs[9]", note="Sum first."), "It is\n3.")
    lines = text().split("\n")
    assert lines[3].startswith("# >>> peter:")
    assert lines[4:-3] == [
        *("## Note: Sum first.", "t = sum(xs)", "print(t)"),
        *("## Run: The statement after this failed with IndexError, and is left out.", "#> 3"),
        *("## Answer: It is", "## Answer: 3.", '## Columns: {"xs": "list"}'),
    ]
    assert lines[-3:] == [f"# <<< peter:{blocks(SCRIPT)[0].id}", "seen = s.value", ""]


@pytest.mark.parametrize("again", [plain, run])
def test_a_fresh_block_runs_exactly_once_with_no_model(again):
    assert record()["xs"] == [2, 4]
    recorded, names = text(), again()
    s = names["s"]
    assert (names["xs"], names["seen"], s.text, s.replayed) == ([2, 4], 6, "Doubled.", True)
    assert (s.usage.requests, s.status, s.turns, text()) == (0, "idle", 1, recorded)
    assert s.code == DOUBLE[0]["input"]["code"]


def test_on_new_data_the_value_is_new_and_the_text_raises():
    record()
    change("[1, 2]", "[5, 6]")
    names = plain()
    assert names["seen"] == 22
    with pytest.raises(DriftError, match="the data has changed since: xs"):
        assert names["s"].text == "Doubled."


def test_the_text_also_raises_for_variables_and_files_that_the_code_read():
    Path("n.txt").write_text("4")
    code = "t = k * int(open('n.txt').read())"
    record(py(code), "8.", source="k = 2\ns = peter('Multiply.', ASK)")
    assert plain()["s"].text == "8."
    change("k = 2", "k = 3")
    Path("n.txt").write_text("5")
    with pytest.raises(DriftError, match=r"since: \./n\.txt, k"):
        assert plain()["s"].text


@pytest.mark.parametrize(
    "edit", [("Double.", "Treble."), (", xs, ", ", xs, system='Be brief.', "), (", xs, ", ", ys, ")]
)
def test_a_stale_block_is_refused_by_python_and_replaced_by_run(edit):
    record(source="ys = []\n" + JOB)
    change(*edit)
    stale = text()
    assert statuses() == ["stale"]
    with pytest.raises(ReplayError, match=r"line 5: .* python -m peterlite run --write job\.py"):
        plain()
    treble = [py("xs[:] = [3 * x for x in xs]"), "Trebled."]
    assert (run(*treble, write=False)["xs"], text()) == ([3, 6], stale)
    assert run(*treble)["xs"] == plain()["xs"] == [3, 6]
    assert (statuses(), "2 * x" in text()) == (["fresh"], False)


def test_replay_mode_does_not_pass_over_a_stale_block(monkeypatch):
    record()
    change("Double.", "Treble.")
    monkeypatch.setenv("PETERLITE_REPLAY", "replay")
    with pytest.raises(ReplayError, match="stale"):
        run(write=False)


def test_values_in_the_prompt_count_but_the_mode_does_not():
    record(source="xs = [1]\ns = peter(f'Times {n}.', xs, ASK)", n=2)
    change("'auto'", "'manual'")
    assert plain(n=2)["xs"] == [2]
    with pytest.raises(ReplayError, match="stale"):
        plain(n=3)


@pytest.mark.parametrize(
    "statement",
    [
        "s = peter('Double.', xs, ASK).text",
        "s = [peter('Double.', xs, ASK) for _ in 'a']",
        "for _ in 'a':\n    s = peter('Double.', xs, ASK)",
        "s = peter('Double.', xs, workspace={}, ASK)",
        "def main():\n    peter('Double.', xs, ASK)\nmain()",
    ],
)
def test_a_call_that_outgrows_its_block_never_runs_with_it(statement):
    record(source="xs = [1]\ns = peter('Double.', xs, ASK)")
    ask = "model=model, mode='auto'"
    change(f"s = peter('Double.', xs, {ask})", statement.replace("ASK", ask))
    with pytest.raises(ReplayError, match="stale"):
        plain()
    assert (run(*DOUBLE)["xs"], statuses()) == ([2], [])


def test_an_edited_block_runs_as_edited_and_is_replaced_only_when_asked():
    record()
    change("2 * x", "10 * x")
    edited = text()
    assert (statuses(), plain()["seen"], run()["seen"]) == (["edited"], 30, 30)
    with pytest.warns(PeterWarning, match="you edited this block"):
        assert run(again=True)["seen"] == 30
    change("'Double.'", "'Twice.'")
    with pytest.raises(ReplayError, match="--overwrite"):
        run(*DOUBLE)
    assert (statuses(), text()) == (["conflict"], edited.replace("'Double.'", "'Twice.'"))
    assert (run(*DOUBLE, overwrite=True)["seen"], statuses()) == (6, ["fresh"])


def test_record_asks_again_but_a_failure_keeps_the_old_block():
    record()
    good = text()
    change("mode='auto'", "mode='auto', budget={'steps': 1}")
    with pytest.raises(BudgetError):
        run(py("xs.clear()"), py("xs.clear()"), again=True)
    change(", budget={'steps': 1}", "")
    assert text() == good
    assert run(py("xs.reverse()"), "Reversed.", again=True)["xs"] == plain()["xs"] == [2, 1]


def test_a_failed_call_keeps_what_it_ran_and_is_tried_again():
    write(JOB.replace("ASK", "budget={'steps': 1}, ASK"))
    with pytest.raises(BudgetError):
        run(py("xs.append(3)"), "Done.")
    assert (statuses(), "## Run: budget: " in text()) == (["failed"], True)
    with pytest.warns(PeterWarning, match="did not finish"):
        names = plain()
    assert (names["xs"], names["s"].status) == ([1, 2, 3], "budget")
    assert "step" in names["s"].reason
    change("'steps': 1", "'steps': 5")
    assert (run("Done.")["xs"], statuses()) == ([1, 2, 3], ["fresh"])


@pytest.mark.parametrize(
    ("failing", "is_kept"),
    [
        ("xs.append(7)\nxs[99]\nxs.clear()", False),
        ("xs.append(7)\ny = len(xs[99])", False),
        ("xs.append(7); xs[99]", True),
        ("for x in [1, 0]:\n    xs.append(1 / x)", True),
        ("xs.extend(1 / x for x in [1, 0])", True),
        ("xs.append(7); y = (\n1 / 0)", True),
        ("xs, (y, z) = [7], 1", True),
        ("xs = xs[9] = [7]", True),
        ("def (", False),
    ],
)
def test_the_state_after_a_step_that_failed_is_reproduced(failing, is_kept):
    left = record(py("a = 1"), py(failing), py("b = len(xs)"), "Done.")
    names = plain()
    assert (names["xs"], names["b"], "try:" in text()) == (left["xs"], left["b"], is_kept)


def test_a_statement_that_failed_partway_is_not_run_on_other_data():
    failing = py("for n, x in enumerate(xs):\n    xs[n] = 2 * x + 0")
    mending = py("xs[-1] = 2 * int(xs[-1])")
    record(failing, mending, "Doubled.", source="peter('Double.', xs, ASK)", xs=[1, "2"])
    assert plain(xs=[1, "2"])["xs"] == [2, 4]
    with pytest.raises(DriftError, match=r"failed partway.*changed: xs"):
        plain(xs=[1, 2])  # the loop would get to the end, and the last would be doubled twice
    with pytest.raises(UsageError, match="failed partway"):
        export(SCRIPT, "out.py")
    change("xs[-1] = 2 * int(xs[-1])", "")
    change("2 * x + 0", "2 * int(x)")
    assert plain(xs=[1, 2])["xs"] == [2, 4]


@pytest.mark.parametrize(
    ("look", "is_kept"),
    [
        ("print(random.gauss(0, 1))", True),
        ("np.random.rand(2)", True),
        ("print(noise(0, 1))", True),
        ("df.sample(2)", True),
        ("df.sample(2, random_state=0)", False),
    ],
)
def test_a_look_that_draws_random_numbers_stays_so_that_later_draws_are_the_same(look, is_kept):
    source = "import random, numpy as np, pandas as pd\nrandom.seed(1); np.random.seed(1)\n"
    source += "from random import gauss as noise\n"
    source += "df = pd.DataFrame({'a': range(9)})\npeter('Draw.', df, ASK)"
    left = record(py(look), py("drawn = random.random(), np.random.rand()"), "Ok.", source=source)
    assert (plain()["drawn"], look in text()) == (left["drawn"], is_kept)


def test_a_statement_that_timed_out_is_not_run_again():
    record(py("xs.clear()\nwhile True:\n    n = 1\n    raise Timeout"), "Stuck.", Timeout=Timeout)
    with pytest.warns(PeterWarning, match="stopped partway"):
        assert plain()["xs"] == []


def test_columns_that_are_lost_raise_and_other_changes_warn():
    source = "import pandas as pd\ndf = pd.DataFrame(data)\ns = peter('Total.', df, ASK)"
    code = "df['new'] = df.a + df['b']\nbig = df.query('c > 0')"
    data = {"a": [1], "b": [2], "c": [3], "new": [0], "spare": ["x"]}
    record(py(code), "Done.", source=source, data=data)
    for column in "abc":
        with pytest.raises(DriftError, match=f"df has lost the column '{column}'"):
            plain(data={name: data[name] for name in data if name != column})
    with pytest.warns(PeterWarning) as caught:
        assert plain(data={"a": [1.5], "b": [2], "c": [3], "d": [4]})["df"].new[0] == 3.5
    assert str(caught[0].message).endswith(
        "df['a'] was integer and is number; df has lost the column 'new'; "
        "df has lost the column 'spare'; df has a new column 'd'."
    )


@pytest.mark.parametrize(
    ("before", "after"), [([{"a": 1}], [{"b": 1}]), ({"a": [1]}, {"b": [1]})], ids=["rows", "lists"]
)
def test_plain_tables_have_columns_too(before, after):
    record(py("t = 'a' in str(d)"), "Done.", source="peter('Look.', d, ASK)", d=before)
    with pytest.raises(DriftError, match="lost the column 'a'"):
        plain(d=after)
    with pytest.warns(PeterWarning, match="d was a table and is tuple"):
        plain(d=())


def test_an_undone_turn_is_commented_out_and_comes_back_with_redo():
    source = JOB.replace("seen = s.value", "s.undo()")
    assert record(source=source)["xs"] == [1, 2]
    assert (statuses(), "#~ xs[:] = " in text(), plain()["xs"]) == (["undone"], True, [1, 2])
    record(source=source + "\ns.redo()")
    assert (statuses(), "#~" in text()) == (["fresh"], False)


def test_an_undo_added_later_says_that_it_could_not_act():
    record()
    change("seen = s.value", "s.undo()")
    with pytest.warns(PeterWarning, match="undo cannot take it back. It is commented out"):
        run()
    assert (statuses(), plain()["xs"]) == (["undone"], [1, 2])


def test_chains_identical_calls_and_comments_in_between():
    source = """
xs = [1]
peter('Double.', xs, ASK)
peter('Double.', xs, ASK)
s = t = (
    peter('Double.', xs, ASK)  # first
    .ask(f'Add {n}.', xs)
)
seen = s.value
peter(s, 'Double.')
"""
    replies = [*DOUBLE * 3, py("xs.append(1)"), "Added.", *DOUBLE]
    assert record(*replies, source=source, n=1)["xs"] == [16, 2]
    change("\n# >>> ", "\n\n# my remark\nprint('between')\n# >>> ")
    names = plain(n=1)
    assert (names["xs"], names["seen"], names["t"].value) == ([16, 2], None, 18)
    said = [m.text for m in names["s"].messages if m.role == "assistant"]
    assert (said, statuses()) == (["Doubled.", "Added.", "Doubled."], ["fresh"] * 4)
    with pytest.raises(ReplayError, match="stale"):
        plain(n=2)


def test_a_block_that_strayed_from_its_call_is_not_run_beside_it():
    record()
    change("\n# >>> ", "\nprint('between')\n# >>> ")
    change("'Double.'", "'Twice.'")
    assert statuses() == ["detached"]
    with pytest.raises(ReplayError, match="this block has no call"):
        run(*DOUBLE)


def test_code_may_use_the_sessions_name_an_unnamed_object_and_peter_unimported():
    source = "del peter\nimport peterlite\nresult = peterlite.peter('Add.', [1, 2], ASK)"
    record(py("result = sum(item)\npeter.result(result)"), "3.", source=source)
    assert plain()["result"].value == 3


def test_a_typed_value_is_converted_and_checked():
    source = """
import dataclasses
Sum = dataclasses.make_dataclass('Sum', [('n', int)])
s = peter('Add.', xs, returns=Sum, ASK)
"""
    replies = [py("peter.result('no')"), "Hm.", py("peter.result({'n': sum(xs)})"), "Done."]
    record(*replies, source=source, xs=[1])
    assert plain(xs=[2, 3])["s"].value.n == 5
    with pytest.raises(DriftError, match="no longer fits"):
        plain(xs=[0.5])


def test_each_call_of_a_chain_has_its_own_value():
    source = "s = peter('Count.', returns=int, ASK).ask('Name.', returns=str)\ns.undo()"
    left = record(py("peter.result(1)"), "1.", py("peter.result('a')"), "A.", source=source)
    assert plain()["s"].value == left["s"].value == 1


def test_only_a_block_sets_the_value():
    record(source=JOB + "\npeter.result('mine')")
    assert plain()["s"].value == 6


def test_steers_and_written_files_are_kept():
    source = "def steer(e):\n    e.call and e.call.name == 'edit' and e.type == 'tool_end' and "
    source += "e.session.steer('Read it.')\ns = peter('Write.', on_event=steer, ASK)"
    written = call("write", path="out/a.txt", content="one\n# <<< peter:x\n")
    edited = call("edit", path="out/a.txt", old="one", new="two")
    record(written, edited, py("t = open('out/a.txt').read()"), "Done.", source=source)
    shutil.rmtree("out")
    names = plain()
    assert (names["t"], names["s"].text) == ("two\n# <<< peter:x\n", "Done.")
    assert "\n## Steer: Read it.\nt = open" in text()


def test_a_model_that_goes_on_is_told_the_code():
    record()
    change("seen = s.value", "s.ask('And?').text")
    request = plain("Fine.")["model"].requests[0]
    assert "xs[:] = [2 * x" in request.messages[-1].text


@pytest.mark.parametrize(
    "statement",
    [
        "for _ in 'a':\n    peter('Double.', xs, ASK)",
        "def f():\n    peter('Double.', xs, ASK)\nf()",
        "import threading\nt = threading.Thread(target=lambda: peter('Double.', xs, ASK))\n"
        "t.start(); t.join()",
        "peter('Double.', xs, workspace={}, ASK)",
        "peter('Double.', xs, ASK).value",
        "print(peter('Double.', xs, ASK))",
        "peter('Double.', xs, ASK); y = 1",
        "d = {}\nd['s'] = peter('Double.', xs, ASK)",
        "s = peter('Double.', xs, run=False, ASK)\ns.wait()",
    ],
)
def test_every_other_call_replays_from_the_cassette(statement, monkeypatch):
    write(f"xs = [1]\n{statement}")
    before = text()
    assert (run(*DOUBLE)["xs"], text()) == ([2], before)
    monkeypatch.setenv("PETERLITE_REPLAY", "replay")
    assert plain()["xs"] == [2]


def test_a_session_goes_on_from_the_cassette_after_a_block():
    write(JOB + "\nfor _ in 'a':\n    s.ask('Again.')")
    assert run(*DOUBLE * 2)["xs"] == plain()["xs"] == [4, 8]


@pytest.mark.parametrize(
    ("statement", "replies", "why"),
    [
        ("peter('Go.', tools=[grow], ASK)", [call("grow"), "Done."], "the tool grow"),
        (
            "peter('Go.', ASK)",
            [py("xs.append(peter('Two?').value)"), py("peter.result(2)"), "2.", "Done."],
            "only during a run",
        ),
        ("s = peter('Go.', returns=int, ASK)\nxs.append(s.value)", ["2"], "model's words"),
        ("y = 2\ny = peter('Go.', ASK)", [py("xs.append(y)"), "Done."], "reads `y`"),
        (
            "peter('Go.', ASK).ask('Use.', y)",
            [py("y = 2"), "Ok.", py("xs.append(y)"), "Ok."],
            "its chain",
        ),
        (
            "p, peter = peter, 2\np('Go.', ASK)",
            [py("xs.append(peter)"), "Done."],
            "the name `peter`",
        ),
    ],
)
def test_code_that_cannot_stand_in_is_only_shown(statement, replies, why):
    write(f"xs = [1]\ndef grow():\n    'Grow.'\n    xs.append(2)\n{statement}")
    assert run(*replies)["xs"] == [1, 2]
    recorded = text()
    assert (blocks(SCRIPT)[0].kind, why in " ".join(recorded.replace("#", "").split())) == (
        "shown",
        True,
    )
    assert (plain()["xs"], run()["xs"], text()) == ([1, 2], [1, 2], recorded)


def test_what_the_gate_refused_never_runs_from_a_block(tmp_path_factory):
    kept = tmp_path_factory.mktemp("elsewhere") / "kept.txt"
    kept.write_text("mine")
    code = "import os\ntry:\n    os.remove(bytes.fromhex(paths[0]).decode())\nexcept:\n    pass"
    write("peter('Go.', paths, approve=lambda _: False, ASK)")
    run(py(code), "Done.", paths=[bytes(kept).hex()])
    plain(paths=[bytes(kept).hex()])
    assert (kept.exists(), blocks(SCRIPT)[0].kind) == (True, "shown")


def test_secrets_never_land(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", key := "tok-0123456789abcdefghij")
    record(
        py("t = xs[0]\nprint('x' * 70, t)"),
        key,
        source="peter('Go.', xs, approve=lambda _: True, ASK)",
        xs=[key],
    )
    assert (key[:5] in text(), blocks(SCRIPT)[0].kind) == (False, "code")
    write("peter('Go.', approve=lambda _: True, ASK)")
    with pytest.warns(PeterWarning, match="holds a secret"):
        run(py(f"t = {key!r}"), "Done.")
    assert (key[:5] in text(), blocks(SCRIPT)[0].kind) == (False, "shown")


def test_a_call_inside_an_argument_is_not_taken_for_the_statements_own():
    write("hs = [peter]\nxs = [1]\ns = peter('Double.', xs, hs[0]('Hi.', ASK).text, ASK)")
    assert run("Hello.", *DOUBLE)["xs"] == plain()["xs"] == [2]
    assert statuses() == ["fresh"]


def test_a_turn_that_is_approved_later_gets_its_whole_block():
    write("xs = [1]\npeter('Double.', xs, model=model, mode='manual')")
    with document(SCRIPT), as_a_process():
        with pytest.raises(BlockedError) as caught:
            runpy.run_path(str(SCRIPT), {"model": FakeModel(DOUBLE)})
        assert statuses() == []
        caught.value.session.approve().wait()
    assert (statuses(), plain()["xs"]) == (["fresh"], [2])


def test_a_module_in_a_zip_file_replays(monkeypatch):
    record(source=JOB)
    with zipfile.ZipFile("lib.zip", "w") as archive:
        archive.write(SCRIPT, "zipped_job.py")
    monkeypatch.syspath_prepend("lib.zip")
    with as_a_process():
        assert runpy.run_module("zipped_job", {"model": FakeModel([])})["seen"] == 6


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ("agents={'a': Agent(), 'b': Agent()}", ["a", "b"]),
        ("(n for n in range(10)), parallel=2", list(range(10))),
    ],
    ids=["team", "fan-out"],
)
def test_a_teams_code_is_shown_and_its_children_come_back(options, keys, monkeypatch):
    def reply(request):
        return "Done." if request.messages[-1].role == "tool" else py("n = 7\npeter.result(n)")

    write(f"from peterlite import Agent\ns = peter('Count.', {options}, ASK)")
    with as_a_process(), document(SCRIPT):
        runpy.run_path(str(SCRIPT), {"model": FakeModel(reply)})
    recorded = text()
    assert f"## Agent: {keys[1]}\n#~ n = 7\n#~ peter.result(n)\n" in recorded
    assert ("## Agent: and 2 more" in recorded) == (len(keys) == 10)
    monkeypatch.setenv("PETERLITE_REPLAY", "replay")
    for names in (plain(), run()):
        values = {key: child.value for key, child in names["s"].children.items()}
        assert (values, "n" in names, text()) == (dict.fromkeys(keys, 7), False, recorded)


def test_opening_a_skill_does_not_cost_the_block():
    source = "from peterlite import Skill\nskill = Skill('sums', 'How to add.', 'Use sum.')\n"
    source += JOB.replace("ASK", "skills=[skill], ASK")
    record(call("skill", name="sums"), *DOUBLE, source=source)
    assert plain()["seen"] == 6


def test_a_blocks_figures_are_the_sessions():
    source = """import matplotlib.pyplot as plt
plt.subplots()[1].set_title('mine')
s = peter('Plot.', ASK)
titles = [figure.source.axes[0].get_title() for figure in s.figures]
plt.close('all')"""
    plot = py("fig, ax = plt.subplots()\nax.set_title('theirs')")
    assert record(plot, "Drawn.", source=source)["titles"] == ["theirs"]
    assert plain()["titles"] == ["theirs"]


def test_a_block_has_none_of_a_later_blocks_figures():
    source = """import matplotlib.pyplot as plt
a = peter('Plot one.', ASK)
b = peter('Plot two.', ASK)
titles = [[figure.source.axes[0].get_title() for figure in s.figures] for s in (a, b)]
plt.close('all')"""
    one, two = (py(f"fig, ax = plt.subplots()\nax.set_title({title!r})") for title in "AB")
    assert record(one, "Drawn.", two, "Drawn.", source=source)["titles"] == [["A"], ["B"]]
    assert plain()["titles"] == [["A"], ["B"]]


PLOTS = {
    "named": "fig, ax = plt.subplots()\nax.set_title('theirs')",
    "closed": "plt.figure()\nplt.title('theirs')\nplt.savefig('plot.png')\nplt.close()",
    "without pyplot": "fig = plt.Figure()\nfig.subplots().set_title('theirs')",
    "unpickled": "import pickle\nfig = pickle.loads(saved)",
}


@pytest.mark.parametrize("plot", PLOTS.values(), ids=PLOTS)
def test_a_block_has_none_of_the_figures_that_the_script_draws_after_it(plot):
    source = """import pickle
import matplotlib.pyplot as plt
saved = pickle.dumps(plt.Figure().subplots().set_title('theirs').figure)
s = peter('Plot.', ASK)
fig, ax = plt.subplots()
ax.set_title('mine')
plt.close(plt.figure())
titles = [figure.source.axes[0].get_title() for figure in s.figures]
plt.close('all')"""
    assert record(py(plot), "Drawn.", source=source)["titles"] == ["theirs"]
    for names in (plain(), run(), run("Drawn.", refresh=True)):
        assert names["titles"] == ["theirs"]


def test_a_block_that_draws_nothing_has_no_figures():
    source = f"""import matplotlib.pyplot as plt
{JOB}
plt.subplots()
figures = s.figures
plt.close('all')"""
    assert record(source=source)["figures"] == plain()["figures"] == []


def test_a_figure_that_a_block_only_clears_is_not_the_blocks():
    source = """import matplotlib.pyplot as plt
fig = plt.Figure()
s = peter('Plot.', ASK)
figures = s.figures"""
    record(py("fig.clear()\nfig.subplots()"), "Drawn.", source=source)
    assert plain()["figures"] == []


def run_after_a_block(code):
    """Return what `code` prints in a new process, after a block that was replayed."""
    record(source=f"{JOB}\nif 'model' not in globals():\n    exec({code!r})")
    change("model=model, ", "")
    done = python(str(SCRIPT))
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_matplotlib_is_as_usual_after_a_block():
    code = """import pickle, warnings
import matplotlib.figure as module
print(pickle.loads(pickle.dumps(module.__spec__)).name)
with warnings.catch_warnings(record=True) as caught:
    module.Figure(layout='tight', tight_layout=True)
print(caught[0].filename, caught[0].lineno)"""
    assert run_after_a_block(code) == "matplotlib.figure\n<string> 5\n"


def test_a_zipped_library_keeps_its_loader_and_its_keywords_after_a_block():
    source = "class BaseFigure:\n    def __init__(self, figure): print(figure)"
    with zipfile.ZipFile("library.zip", "w") as library:
        library.writestr("plotly/__init__.py", "")
        library.writestr("plotly/basedatatypes.py", source)
    code = """import sys
sys.path.insert(0, 'library.zip')
import plotly.basedatatypes as module
module.BaseFigure(figure=7)
print(type(module.__loader__).__name__, 'exec_module' in vars(module.__loader__))"""
    assert run_after_a_block(code) == "7\nzipimporter False\n"


def test_a_chains_figures_are_those_of_its_last_turn():
    source = """import matplotlib.pyplot as plt
s = peter('Plot one.', ASK).ask('Plot two.')
titles = [figure.source.axes[0].get_title() for figure in s.figures]
plt.close('all')"""
    one, two = (py(f"fig, ax = plt.subplots()\nax.set_title({title!r})") for title in "AB")
    assert record(one, "Drawn.", two, "Drawn.", source=source)["titles"] == ["B"]
    assert plain()["titles"] == ["B"]


@pytest.mark.parametrize(
    ("plot", "title"),
    [
        ("import pandas as pd\nax = pd.DataFrame([1]).plot(title={!r})", "axes[0].get_title()"),
        (
            "import plotly.graph_objects as go\nfig = go.Figure(go.Bar(name={!r}))",
            "data[0].name",
        ),
    ],
    ids=["matplotlib", "plotly"],
)
def test_a_block_that_loads_the_library_has_only_its_own_figures(plot, title):
    source = f"""s = peter('Plot.', ASK)
{plot.format("mine")}
print([figure.source.{title} for figure in s.figures])"""
    record(py(plot.format("theirs")), "Drawn.", source=source)
    change("model=model, ", "")
    done = python(str(SCRIPT))
    assert done.stdout == "['theirs']\n", done.stderr
